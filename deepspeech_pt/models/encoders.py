"""The families of pretrained speech encoders: a waveform in, each layer's frames out.

Weights are named as in `transformers`. The passes through the layers are ours, so that padding
reaches no statistic, all randomness comes from torch's generator, and any clip can be masked.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.int8 import round_to_int8
from deepspeech_pt.models.network import sent_to, within_lengths

_LONGEST_SPAN, _LONGEST_CHANNEL_SPAN = 10, 64  # of a mask, as in fairseq
_EPSILON = 1e-7  # as in transformers' feature extractors
# Output frames. Apple GPUs refuse more before macOS 15.1.
_LONGEST_CONVOLUTION = {"mps": 1 << 16}

Layer = Callable[[Tensor], Tensor]


class SpeechEncoder(nn.Module):
    """Samples are [batch, samples], zero beyond each clip's length. Lengths stay on the CPU."""

    def __init__(self, sizes: Encoder) -> None:
        super().__init__()
        self.sizes, self.recipe = sizes, Recipe()

    def latents(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """What the first layer is given, but for positions: [batch, frames, width]."""
        raise NotImplementedError

    def states(
        self, latents: Tensor, frames: Tensor, masked: Tensor | None, done: int = 0
    ) -> Iterator[Tensor]:
        """Each layer's output. They do not see the frames that `masked` marks.

        If some layers are `done`, `latents` are the output of the last of those.
        """
        raise NotImplementedError

    def output(self, last: Tensor, lengths: Tensor) -> Tensor:
        """What a published output layer is given, from the last layer's output."""
        raise NotImplementedError

    def parts(self) -> list[nn.Module]:
        """From input to output. The first is what --freeze_feature_encoder freezes."""
        raise NotImplementedError

    def round_to(self, rounding: Rounding | None) -> None:
        """For a frozen encoder, with one of its `roundings`. In bfloat16 it needs autocast too."""
        if rounding == "bfloat16":
            for linear in (part for part in self.modules() if isinstance(part, nn.Linear)):
                linear.bfloat16()
        elif rounding:
            round_to_int8(self, weight_bits=8 if rounding == "int8" else 7)

    def configure(self, recipe: Recipe) -> None:
        self.recipe = recipe
        if recipe.freeze_feature_encoder:
            self.parts()[0].requires_grad_(False)
        if recipe.adapters_only:
            for name, parameter in self.named_parameters():
                parameter.requires_grad_(".adapter_layer." in name)
        for name, module in self.named_modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0 if name.endswith("intermediate_dropout") else recipe.dropout_rate

    def frozen_keys(self, prefix: str) -> set[str]:
        """Empty unless all of it is frozen, or all but its adapters."""
        state = self.state_dict(prefix=prefix, keep_vars=True)
        frozen = {key for key, tensor in state.items() if not tensor.requires_grad}
        return frozen if self.recipe.adapters_only or len(frozen) == len(state) else set()

    def masked_states(self, samples: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        """`states`, with the recipe's masks in training."""
        latents, masked = self.latents(samples, lengths), None
        frames: Any = self.sizes.layer_frames(lengths)  # type: ignore[type-var]
        if self.training and (share := self.recipe.masked_channel_share):
            batch, _, width = latents.shape
            channels = masked_spans(
                torch.full((batch,), width), width, share, _LONGEST_CHANNEL_SPAN
            )
            latents = latents * sent_to(~channels[:, None], latents.device)
        if self.training and (share := self.recipe.masked_share):
            masked = masked_spans(frames, latents.shape[1], share)
        return self.states(latents, frames, masked)

    def _through(self, layers: list[Layer], hidden: Tensor) -> Iterator[Tensor]:
        for layer in layers:
            if not (self.training and torch.rand(()) < (self.recipe.layer_drop or 0)):
                hidden = self._run(layer, hidden)
            yield hidden

    def _run(self, layer: Layer, hidden: Tensor) -> Tensor:
        if self.training and self.recipe.gradient_checkpointing:
            layer = partial(checkpoint, layer, use_reentrant=False)
        return layer(hidden)


class Wav2Vec2Encoder(SpeechEncoder):
    """wav2vec 2.0 (Baevski et al., 2020), XLS-R and MMS; and HuBERT, which has the same layers."""

    def __init__(self, sizes: Encoder) -> None:
        super().__init__(sizes)
        model = _transformers_model(sizes)
        self.masked_spec_embed, self.encoder = model.masked_spec_embed, model.encoder
        self.feature_extractor = model.feature_extractor
        self.feature_projection = model.feature_projection

    def convolved(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """[batch, frames, channels], before the projection."""
        hidden = samples[:, None]
        if self.sizes.normalize_audio:
            hidden = _standardised(hidden, lengths, _EPSILON)
        for layer in self.feature_extractor.conv_layers:
            hidden = self._run(partial(_convolve, layer, lengths), hidden)
        return hidden.transpose(1, 2)

    def latents(self, samples: Tensor, lengths: Tensor) -> Tensor:
        return _first(self.feature_projection(self.convolved(samples, lengths)))

    def states(
        self, latents: Tensor, frames: Tensor, masked: Tensor | None, done: int = 0
    ) -> Iterator[Tensor]:
        hidden, is_real = hide(latents, frames, masked, self.masked_spec_embed)
        if done:
            return self._through(self._layers(is_real)[done:], hidden)
        hidden = hidden + self.encoder.pos_conv_embed(hidden)
        if not self.sizes.config["do_stable_layer_norm"]:
            hidden = self.encoder.layer_norm(hidden)
        return self._through(self._layers(is_real), self.encoder.dropout(hidden))

    def output(self, last: Tensor, lengths: Tensor) -> Tensor:
        normalises_last = self.sizes.config["do_stable_layer_norm"]
        return _first(self.encoder.layer_norm(last)) if normalises_last else last

    def parts(self) -> list[nn.Module]:
        below = [self.feature_extractor, self.feature_projection, self.encoder.pos_conv_embed]
        return [*below, *self.encoder.layers]

    def _layers(self, is_real: Tensor) -> list[Layer]:
        return _called(self.encoder.layers, attention_mask=_key_bias(is_real))


class WavLMEncoder(Wav2Vec2Encoder):
    """WavLM (Chen et al., 2022) adds a bias by distance, which its first layer holds for all."""

    def _layers(self, is_real: Tensor) -> list[Layer]:
        layers = self.encoder.layers
        # Early versions' `compute_bias` counts on the CPU, and waits for the copy.
        places, first = torch.arange(is_real.shape[1], device=is_real.device), layers[0].attention
        buckets = first._relative_positions_bucket(places - places[:, None])
        by_distance = first.rel_attn_embed(buckets).permute(2, 0, 1)
        return [partial(self._layer, layer, by_distance, _key_bias(is_real)) for layer in layers]

    def _layer(self, layer: Any, by_distance: Tensor, bias: Tensor, hidden: Tensor) -> Tensor:
        """transformers' own takes padding only in a form that torch has deprecated."""
        attention, normalises_first = layer.attention, self.sizes.config["do_stable_layer_norm"]

        def by_head(values: Tensor) -> Tensor:
            shape = values.shape[0], -1, attention.num_heads, attention.head_dim
            return values.reshape(shape).transpose(1, 2)

        given = layer.layer_norm(hidden) if normalises_first else hidden
        gates = attention.gru_rel_pos_linear(by_head(given))
        update, reset = (half.sum(3, keepdim=True).sigmoid() for half in gates.split(4, 3))
        bias = bias + (update * (reset * attention.gru_rel_pos_const - 1) + 2) * by_distance
        queries, keys, values = (by_head(getattr(attention, f"{n}_proj")(given)) for n in "qkv")
        found = functional.scaled_dot_product_attention(queries, keys, values, bias)
        hidden = hidden + layer.dropout(attention.out_proj(found.transpose(1, 2).flatten(2)))
        if normalises_first:
            return _first(hidden + layer.feed_forward(layer.final_layer_norm(hidden)))
        hidden = layer.layer_norm(hidden)
        return _first(layer.final_layer_norm(hidden + layer.feed_forward(hidden)))


class Wav2Vec2BertEncoder(SpeechEncoder):
    """w2v-BERT 2.0 (Seamless Communication, 2023): a Conformer on pairs of Kaldi's log-mels."""

    def __init__(self, sizes: Encoder) -> None:
        super().__init__(sizes)
        model = _transformers_model(sizes)
        self.masked_spec_embed, self.encoder = model.masked_spec_embed, model.encoder
        self.feature_projection, self.adapter = model.feature_projection, model.adapter
        # Kaldi's steps on a frame are all linear: mean removal, pre-emphasis, Povey's window.
        emphasis = np.eye(400) - 0.97 * np.eye(400, k=-1)
        emphasis[0, 0] = 0.03
        steps = np.hanning(400)[:, None] ** 0.85 * emphasis @ (np.eye(400) - 1 / 400) * 2**15
        bands = sizes.config["feature_projection_input_dim"] // 2
        scale = {"mel_scale": "kaldi", "triangularize_in_mel_space": True}
        self.mel = MelPower(steps, 512, bands, min_frequency=20, **scale)

    def latents(self, samples: Tensor, lengths: Tensor) -> Tensor:
        log_mel = self.mel(samples).clamp(min=torch.finfo(torch.float32).eps).log()
        frames = _standardised(log_mel, (lengths - 240) // 160, _EPSILON, lost=1).transpose(1, 2)
        pairs = torch.cat([frames[:, :-1:2], frames[:, 1::2]], 2)
        return _first(self.feature_projection(pairs))

    def states(
        self, latents: Tensor, frames: Tensor, masked: Tensor | None, done: int = 0
    ) -> Iterator[Tensor]:
        hidden, is_real = hide(latents, frames, masked, self.masked_spec_embed)
        # Its convolutions look only back, so they need no mask.
        layers = _called(self.encoder.layers, attention_mask=_key_bias(is_real))
        return self._through(layers[done:], self.encoder.dropout(hidden))

    def output(self, last: Tensor, lengths: Tensor) -> Tensor:
        """transformers' own pass through the adapter lets padding into its convolutions."""
        if self.adapter is None:
            return last
        (block,), frames = self.adapter.layers, self.sizes.layer_frames(cast(Any, lengths))
        is_real = within_lengths(sent_to(frames, last.device), last.shape[1])

        def halved(norm: nn.Module, convolution: nn.Module) -> Tensor:
            given = (norm(last) * is_real[..., None]).transpose(1, 2)
            return functional.glu(convolution(given), 1).transpose(1, 2)

        given = halved(block.self_attn_layer_norm, block.self_attn_conv)
        found = _first(block.self_attn(given, attention_mask=_key_bias(is_real[:, ::2])))
        hidden: Tensor = halved(
            block.residual_layer_norm, block.residual_conv
        ) + block.self_attn_dropout(found)
        return hidden + _first(block.ffn(block.ffn_layer_norm(hidden)))

    def parts(self) -> list[nn.Module]:
        return [self.feature_projection, *self.encoder.layers, *filter(None, [self.adapter])]


class MelPower(nn.Module):
    """[batch, bands, frames] of 25 ms every 10, by products that any ONNX runtime has."""

    basis: Tensor
    filters: Tensor

    def __init__(self, steps: ArrayLike, points: int, bands: int, **scale: Any) -> None:
        """`steps` [400, 400] is what is done to a frame before its Fourier transform."""
        super().__init__()
        require("transformers")
        from transformers.audio_utils import mel_filter_bank

        waves = np.fft.rfft(np.asarray(steps), points, axis=0)
        filters = mel_filter_bank(
            len(waves), bands, max_frequency=8000, sampling_rate=16000, **scale
        )
        for name, matrix in {"basis": np.r_[waves.real, waves.imag], "filters": filters.T}.items():
            self.register_buffer(name, torch.tensor(matrix, dtype=torch.float32), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        hops = functional.pad(samples, (0, 80))
        hops = hops[:, : hops.shape[1] // 160 * 160].reshape(samples.shape[0], -1, 160)
        frames = torch.cat([hops[:, :-2], hops[:, 1:-1], hops[:, 2:, :80]], 2)
        # Speech spans 80 dB, so these stay in float32. An int8 export spares a left operand.
        with torch.autocast(samples.device.type, enabled=False):
            squares = (self.basis @ frames.transpose(1, 2)).square()
            bins = int(self.filters.shape[1])
            return self.filters @ (squares[:, :bins] + squares[:, bins:])


def masked_spans(frames: Tensor, width: int, share: float, longest: int = _LONGEST_SPAN) -> Tensor:
    """[batch, width]: spans that cover at most `share` of each clip, shorter in a short one."""
    masked = torch.zeros(len(frames), width, dtype=torch.bool)
    for row, length in zip(masked, frames.tolist(), strict=True):
        if budget := int(share * length):
            count = math.ceil(budget / longest)
            span = budget // count
            # Each span takes one place among the frames that stay visible, so none overlap.
            places = torch.randperm(length - count * (span - 1))[:count].sort().values
            starts = places + torch.arange(count) * (span - 1)
            row[starts[:, None] + torch.arange(span)] = True
    return masked


def _transformers_model(sizes: Encoder) -> Any:
    require("transformers")
    import transformers

    settings = {**sizes.config, "attention_dropout": 0.0}
    library: Any = transformers
    try:
        return library.AutoModel.from_config(library.AutoConfig.for_model(**settings))
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{sizes.pretrained or '--preset'}: transformers cannot build that configuration "
            f"({error}). Mend it."
        ) from error


def hide(
    latents: Tensor, frames: Tensor, masked: Tensor | None, stand_in: Tensor
) -> tuple[Tensor, Tensor]:
    """The latents with masked frames replaced and padding zeroed, and which frames are real."""
    if masked is not None:
        latents = torch.where(sent_to(masked, latents.device)[..., None], stand_in, latents)
    is_real = sent_to(within_lengths(frames, latents.shape[1]), latents.device)
    return latents.masked_fill(~is_real[..., None], 0), is_real


def _key_bias(is_real: Tensor) -> Tensor:
    return torch.where(is_real, 0.0, -math.inf)[:, None, None, :]


def _called(layers: nn.ModuleList, **arguments: Tensor) -> list[Layer]:
    def call(layer: nn.Module, hidden: Tensor) -> Tensor:
        return _first(layer(hidden, **arguments))

    return [partial(call, layer) for layer in layers]


def _first(outputs: Any) -> Tensor:
    """Whether transformers returns a tuple depends on the family and on its version."""
    result: Tensor = outputs[0] if isinstance(outputs, tuple) else outputs
    return result


def _convolve(layer: Any, samples: Tensor, hidden: Tensor) -> Tensor:
    """Only the first layer can have a group norm, whose statistics must be each clip's own."""
    (kernel,), (stride,) = layer.conv.kernel_size, layer.conv.stride
    norm = getattr(layer, "layer_norm", None)
    in_time = layer.conv if isinstance(norm, nn.GroupNorm) else layer
    if most := _LONGEST_CONVOLUTION.get(hidden.device.type):
        starts = range(0, hidden.shape[2] - kernel + 1, most * stride)
        pieces = [hidden[..., start : start + (most - 1) * stride + kernel] for start in starts]
        hidden = torch.cat([in_time(piece) for piece in pieces], 2)
    else:
        hidden = in_time(hidden)
    if isinstance(norm, nn.GroupNorm):
        hidden = _standardised(hidden, (samples - kernel) // stride + 1, norm.eps)
        hidden = layer.activation(hidden * norm.weight[:, None] + norm.bias[:, None])
    return hidden


def _standardised(signals: Tensor, lengths: Tensor, epsilon: float, lost: int = 0) -> Tensor:
    """[batch, channels, time], each at zero mean and unit variance over its own length.

    `lost` is the variance's lost degrees of freedom.
    """
    lengths = sent_to(lengths, signals.device)
    is_real = within_lengths(lengths, signals.shape[2])[:, None].float()
    count = lengths[:, None, None].float()
    centred = (signals - (signals * is_real).sum(2, keepdim=True) / count) * is_real
    variance = (centred * centred).sum(2, keepdim=True) / (count - lost)
    return centred * torch.rsqrt(variance + epsilon)
