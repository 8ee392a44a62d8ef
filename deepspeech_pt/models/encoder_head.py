"""A speech encoder under the heads that write text."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.architectures import Conformer, Encoder
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.conformer import ConvolutionBlocks
from deepspeech_pt.models.devices import half_type
from deepspeech_pt.models.encoders import (
    SpeechEncoder,
    Wav2Vec2BertEncoder,
    Wav2Vec2Encoder,
    WavLMEncoder,
    masked_spans,
)
from deepspeech_pt.models.lora import Lora
from deepspeech_pt.models.network import (
    BatchTensors,
    Dropout,
    EncodedTensors,
    Network,
    TrainingPass,
    sent_to,
    within_lengths,
)
from deepspeech_pt.models.whisper import WhisperEncoder

_FAMILIES: dict[str, type[SpeechEncoder]] = {  # by transformers' model_type
    "whisper": WhisperEncoder,
    "wav2vec2": Wav2Vec2Encoder,
    "hubert": Wav2Vec2Encoder,
    "wavlm": WavLMEncoder,
    "wav2vec2-bert": Wav2Vec2BertEncoder,
}
_MIX_GAIN = 3  # lets the mix move as fast as the other weights do
_SHIFT = 0.1  # the deviation of a random offset for each clip and channel, as another voice has
_LONGEST_MASK = 5  # frames of the head's input, while the encoder has no masks
_MASKED_FOR_LORA = 0.2  # of the frames
_EPSILON = 1e-5
_KERNEL = 5  # pairs of frames. With a wider one the head learns its sentences by heart
_BLANK_LEAD = 2.0  # the blank's first bias: most frames are blanks
# Of a published layer's logits, once training begins. At their full size the head cannot overrule
# them, and ends with twice the errors.
_PUBLISHED_GAIN = 0.3
_MOST_DRAWN = 1 << 16  # weights in a tensor; a larger one is in every published model's file


class _WithoutRandomWeights(TorchFunctionMode):
    """Large weights that will be loaded start as zeros, which take no time and no memory."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "").endswith(("uniform_", "normal_")):
            weights = args[0] if args else kwargs["tensor"]
            if weights.is_cpu and weights.numel() > _MOST_DRAWN:
                weights.data = torch.zeros(()).expand(weights.shape)
                return weights
        return function(*args, **kwargs)


class EncoderNetwork(Network):
    """What all heads share."""

    skips_weights = True

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        assert isinstance(description.architecture, Encoder)
        self.sizes = description.architecture
        with _WithoutRandomWeights() if self.sizes.freeze_encoder else nullcontext():
            self.encoder = _FAMILIES[self.sizes.model_type](self.sizes)

    def tensors_for(self, weights: Mapping[str, Floats]) -> dict[str, Tensor]:
        """A frozen encoder can be gigabytes, so it is not copied."""
        shared = {}
        if self.sizes.freeze_encoder:
            for key, parameter in self.encoder.named_parameters("encoder"):
                if key in weights and weights[key].shape == parameter.shape:
                    shared[key] = parameter.data = torch.from_numpy(weights[key]).float()
        return shared | super().tensors_for({k: v for k, v in weights.items() if k not in shared})

    def layers(self) -> list[nn.Module]:
        return self.encoder.parts()

    def frozen_keys(self) -> set[str]:
        return self.encoder.frozen_keys("encoder.")

    def configure(self, recipe: Recipe) -> None:
        self.encoder.configure(recipe)


class LinearHeadNetwork(EncoderNetwork):
    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        self.dropout = nn.Dropout(0)
        self.output = nn.Linear(self.sizes.width, len(description.alphabet) + 1)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        *_, last = self.encoder.masked_states(inputs[..., 0], lengths)
        logits: Tensor = self.output(self.dropout(self.encoder.output(last, lengths)))
        return logits.float().log_softmax(-1)

    def layers(self) -> list[nn.Module]:
        return [*super().layers(), self.output]

    def configure(self, recipe: Recipe) -> None:
        super().configure(recipe)
        self.dropout.p = recipe.dropout_rate


class ConformerHeadNetwork(EncoderNetwork):
    """A few blocks on a learnt mix of the encoder's layers.

    The encoder's output is [batch, frames, `encoding_width`]. It holds each mixed layer, normalised
    frame by frame, then what any published output layer is given, the mean and deviation that the
    first mixed layer had, and last the frame's log power, which guides the flat start. It is the
    published encoder's: with LoRA, the layers above that first one run again.

    The blocks' logits are added to a published layer's. They start at zero, so the untrained
    network is the published model.
    """

    published_gain: Tensor
    trains_in_bfloat16 = True
    _adversarial = 0.0

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        sizes, units = self.sizes, self.sizes.n_hidden
        self._encoder_learns = not sizes.freeze_encoder
        if sizes.freeze_encoder:
            self.encoder.requires_grad_(False)
        upper = self.encoder.parts()[sizes.mixed_layers[0] - sizes.encoder_layers :]
        self.lora = nn.ModuleList(
            Lora(layer, sizes.lora_rank)
            for layer in nn.ModuleList(upper if sizes.has_lora else []).modules()
            if isinstance(layer, nn.Linear) and layer.in_features >= sizes.width
        )
        self.input_dropout, self.dropout = Dropout(0), Dropout(0)
        self.mix = _Mix(len(sizes.mixed_layers), sizes.width)
        self.projection = nn.Linear(sizes.width, units)
        # As in the Conformer, the blocks run on pairs of frames.
        self.pairing = nn.Sequential(nn.Linear(2 * units, units), nn.LayerNorm(units))
        self.blocks = ConvolutionBlocks(Conformer(n_hidden=units, n_layers=sizes.n_layers), _KERNEL)
        self.upsampling = nn.Sequential(nn.LayerNorm(units), nn.Linear(units, 2 * units), nn.SiLU())
        self.output = nn.Linear(units, len(description.alphabet) + 1)
        if sizes.has_linear_layer:
            for parameter in self.output.parameters():
                nn.init.zeros_(parameter)
            # A part of `output`, so that it gains or loses labels with it.
            self.output.add_module("published", nn.Linear(sizes.width, self.output.out_features))
            self.output.get_submodule("published").requires_grad_(not sizes.freeze_encoder)
            self.register_buffer("published_gain", torch.ones(1))
        else:
            nn.init.constant_(self.output.bias[-1:], _BLANK_LEAD)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        outputs = self._layers_of(inputs[..., 0], lengths)[0]
        return self._head(self.mix(outputs), lengths, self._published_logits(outputs))

    def from_encoder_outputs(self, outputs: Tensor, lengths: Tensor) -> Tensor:
        if self.lora:  # as rounded as the outputs are, so that scoring takes a fraction of an epoch
            may_round = self.encoder.recipe.automatic_mixed_precision is not False
            half = half_type(outputs.device, None, may_round)
            with torch.autocast(outputs.device.type, half) if half else nullcontext():
                outputs = self._upper_layers_of(outputs, lengths)
        return self._head(self.mix(outputs), lengths, self._published_logits(outputs))

    def training_pass(self, batch: BatchTensors, with_auxiliary: bool) -> TrainingPass:
        inputs, lengths = batch.inputs, batch.lengths
        is_encoded = isinstance(batch, EncodedTensors)
        if self.lora and self.sizes.freeze_encoder:
            encoded = inputs if is_encoded else self.encode(inputs[..., 0], lengths)
            outputs = self._upper_layers_of(encoded, lengths)
        else:
            outputs = inputs if is_encoded else self._layers_of(inputs[..., 0], lengths)[0]
        mixed, published = self.mix(outputs), self._published_logits(outputs)
        is_adversarial = with_auxiliary and self._adversarial
        log_probs = self._head(
            mixed.requires_grad_() if is_adversarial else mixed, lengths, published
        )
        losses = self.loss(log_probs, *batch[1:])
        auxiliary = None
        if is_adversarial:
            moved = self._moved(mixed, lengths, losses)
            auxiliary = self.loss(self._head(moved, lengths, published), *batch[1:]).sum()
        return TrainingPass(losses, log_probs, auxiliary)

    def _moved(self, mixed: Tensor, lengths: Tensor, losses: Tensor) -> Tensor:
        """Each clip, moved up its own gradient for a second pass (Miyato et al., 2017).

        Among hundreds of channels a head finds some that happen to fit a few minutes of speech.
        Random noise hardly touches those few, and this aims at them.
        """
        (gradient,) = torch.autograd.grad(losses.sum(), mixed, retain_graph=True)
        values = sent_to(self.output_frames(lengths) * mixed.shape[2], mixed.device)
        size = torch.linalg.vector_norm(gradient, dim=(1, 2)) / values.sqrt() + 1e-9
        start = mixed if self.lora else mixed.detach()
        return start.addcmul(gradient, (self._adversarial / size)[:, None, None])

    def encode(self, samples: Tensor, lengths: Tensor) -> Tensor:
        layers, first = self._layers_of(samples, lengths)
        variance, mean = torch.var_mean(first.float(), 2, correction=0, keepdim=True)
        power = functional.avg_pool1d(samples**2, self.sizes.stride, ceil_mode=True)
        log_power = (power[:, : layers.shape[1], None] + 1e-10).log()
        return torch.cat([layers, mean, (variance + _EPSILON).sqrt(), log_power], 2)

    def layers(self) -> list[nn.Module]:
        first = nn.ModuleList([self.lora, self.mix, self.projection])
        head = [first, self.pairing, *self.blocks, self.upsampling, self.output]
        return [*super().layers(), *head]

    def pretrained_keys(self) -> set[str]:
        return {
            key for key in self.state_dict() if key.startswith(("encoder.", "output.published."))
        }

    def set_input_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        channels = self.mix.mean.numel()
        self.mix.mean.copy_(mean[:channels].view_as(self.mix.mean))
        self.mix.deviation.copy_(deviation[:channels].view_as(self.mix.deviation))

    def configure(self, recipe: Recipe) -> None:
        super().configure(recipe)
        self._adversarial = recipe.adversarial or 0
        self.dropout.p = recipe.dropout_rate
        self.input_dropout.p = min(1.5 * recipe.dropout_rate, 0.5)

    def set_progress(self, progress: float) -> None:
        head_only = self.encoder.recipe.head_only
        self._encoder_learns = not self.sizes.freeze_encoder and progress >= (head_only or 0)
        if self.sizes.has_linear_layer:
            self.published_gain.fill_(_PUBLISHED_GAIN)

    def _published_logits(self, outputs: Tensor) -> Tensor | None:
        if not self.sizes.has_linear_layer:
            return None
        given = outputs[..., self.mix.mean.numel() :][..., : self.sizes.width]
        logits: Tensor = self.output.get_submodule("published")(given.float())
        return logits * self.published_gain

    def _head(self, mixed: Tensor, lengths: Tensor, published: Tensor | None = None) -> Tensor:
        (batch, total, _), frames = mixed.shape, self.output_frames(lengths)
        is_heard = is_real = within_lengths(sent_to(frames, mixed.device), total)
        if self.training:
            mixed = mixed + _SHIFT * torch.randn_like(mixed[:, :1])
        if self.training and self.input_dropout.p and not self._encoder_learns:
            masked = masked_spans(frames, total, self.input_dropout.p, _LONGEST_MASK)
            is_heard = is_real & sent_to(~masked, mixed.device)
        hidden = self.projection(self.input_dropout(mixed)) * is_heard[..., None]
        units, count = self.sizes.n_hidden, (total + 1) // 2
        pairs = functional.pad(hidden, (0, 0, 0, 2 * count - total)).reshape(
            batch, count, 2 * units
        )
        hidden = self.blocks(self.pairing(pairs), is_real[:, ::2, None].float(), self.dropout)
        doubled = self.upsampling(hidden).reshape(batch, 2 * count, units).narrow(1, 0, total)
        logits: Tensor = self.output(self.dropout(doubled)).float()
        return (logits if published is None else logits + published).log_softmax(-1)

    def _layers_of(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Also the first mixed layer, as it was before it was normalised."""
        learns = self.training and self._encoder_learns
        self.encoder.train(learns)
        with torch.set_grad_enabled(learns and torch.is_grad_enabled()):
            mixed = []
            for number, state in enumerate(self.encoder.masked_states(samples, lengths), 1):
                if number in self.sizes.mixed_layers:
                    mixed.append(state[:, :: self.sizes.pooling])
            found = list(map(self._normalised, mixed))
            if self.sizes.has_linear_layer:
                found.append(self.encoder.output(state, lengths))
            return torch.cat(found, 2), mixed[0]

    def _upper_layers_of(self, outputs: Tensor, lengths: Tensor) -> Tensor:
        (done, *above), frames = self.sizes.mixed_layers, self.output_frames(lengths)
        first = outputs[..., : self.sizes.width].float()
        if self.training:
            masked = masked_spans(frames, first.shape[1], _MASKED_FOR_LORA, _LONGEST_MASK)
            first = torch.where(sent_to(masked[..., None], first.device), self.mix.mean[0], first)
            first = first + _SHIFT * self.mix.deviation[0] * torch.randn_like(first[:, :1])
        hidden = first * outputs[..., -2:-1] + outputs[..., -3:-2]
        states = enumerate(self.encoder.eval().states(hidden, frames, None, done), done + 1)
        return torch.cat([first, *(self._normalised(s) for n, s in states if n in above)], 2)

    def _normalised(self, state: Tensor) -> Tensor:
        return functional.layer_norm(state, (self.sizes.width,), eps=_EPSILON)


class _Mix(nn.Module):
    """Each channel is standardised first: a few of a transformer's are far larger than the rest."""

    mean: Tensor  # [layers, width]
    deviation: Tensor

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers))
        self.register_buffer("mean", torch.zeros(layers, width))
        self.register_buffer("deviation", torch.ones(layers, width))

    def forward(self, layers: Tensor) -> Tensor:
        """Any channels after the layers' are ignored."""
        scales = (_MIX_GAIN * self.logits).softmax(0)[:, None] / self.deviation
        each = torch.split(layers, int(self.mean.shape[1]), 2)
        mixed = torch.addcmul(-(scales * self.mean).sum(0), each[0], scales[0])
        for scale, layer in zip(scales[1:], each[1:], strict=False):
            mixed.addcmul_(layer, scale)
        return mixed
