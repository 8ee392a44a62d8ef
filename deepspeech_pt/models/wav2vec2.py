"""wav2vec 2.0 (Baevski et al., 2020), from the layers of `transformers` and under its weight names.

The passes through those layers are ours, so that padding reaches no statistic, all randomness
comes from torch's generator, and a clip of any length can be masked.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import require_transformers
from deepspeech_pt.config.architectures import Wav2Vec2
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import Network, within_lengths

_LONGEST_SPAN = 10  # frames
_AUDIO_EPSILON = 1e-7  # as in transformers' feature extractor


class Wav2Vec2Encoder(Network):
    """What recognition and pretraining share."""

    skips_parameters = True

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        assert isinstance(description.architecture, Wav2Vec2)
        self.sizes = description.architecture
        self.wav2vec2: Any = _transformers_encoder(self.sizes)
        self.recipe = Recipe()

    def configure(self, recipe: Recipe) -> None:
        self.recipe = recipe
        if recipe.freeze_feature_encoder:
            self.wav2vec2.feature_extractor.requires_grad_(False)
        for name, module in self.named_modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0 if name.endswith("intermediate_dropout") else recipe.dropout_rate

    def layers(self) -> list[nn.Module]:
        model = self.wav2vec2
        below = [model.feature_extractor, model.feature_projection, model.encoder.pos_conv_embed]
        return [*below, *model.encoder.layers]

    def latents(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The convolutions' output [batch, frames, width]: projected, and only normalised."""
        hidden = inputs.transpose(1, 2)
        if self.sizes.normalize_audio:
            hidden = _standardised(hidden, lengths, _AUDIO_EPSILON)
        for layer in self.wav2vec2.feature_extractor.conv_layers:
            hidden = self._run(partial(_convolve, layer), hidden, lengths)
        projected, normalised = self.wav2vec2.feature_projection(hidden.transpose(1, 2))
        return projected, normalised

    def in_context(self, latents: Tensor, frames: Tensor, masked: Tensor | None) -> Tensor:
        """The transformer's output. It does not see the frames that `masked` marks."""
        encoder, device = self.wav2vec2.encoder, latents.device
        if masked is not None:
            masked = masked.to(device, non_blocking=True)
            latents = torch.where(masked[..., None], self.wav2vec2.masked_spec_embed, latents)
        is_padding = ~within_lengths(frames, latents.shape[1]).to(device, non_blocking=True)
        hidden = latents.masked_fill(is_padding[..., None], 0)
        hidden = hidden + encoder.pos_conv_embed(hidden)
        normalises_last = self.sizes.config["do_stable_layer_norm"]
        hidden = encoder.dropout(hidden if normalises_last else encoder.layer_norm(hidden))
        bias = torch.where(is_padding, -math.inf, 0.0)[:, None, None, :]
        for layer in encoder.layers:
            if not (self.training and torch.rand(()) < (self.recipe.layer_drop or 0)):
                hidden = self._run(partial(_transform, layer), hidden, bias)
        outputs: Tensor = encoder.layer_norm(hidden) if normalises_last else hidden
        return outputs

    def _run(self, layer: Any, *inputs: Tensor) -> Tensor:
        if self.training and self.recipe.gradient_checkpointing:
            layer = partial(checkpoint, layer, use_reentrant=False)
        outputs: Tensor = layer(*inputs)
        return outputs


class Wav2Vec2Network(Wav2Vec2Encoder):
    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        self.dropout = nn.Dropout(0)
        self.lm_head = nn.Linear(self.sizes.config["hidden_size"], len(description.alphabet) + 1)
        nn.init.zeros_(self.lm_head.bias)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        latents, frames = self.latents(inputs, lengths)[0], self.output_frames(lengths)
        share = self.recipe.masked_share if self.training else None
        masked = masked_spans(frames, latents.shape[1], share) if share else None
        logits: Tensor = self.lm_head(self.dropout(self.in_context(latents, frames, masked)))
        return logits.float().log_softmax(-1)

    def layers(self) -> list[nn.Module]:
        return [*super().layers(), self.lm_head]


def masked_spans(frames: Tensor, width: int, share: float) -> Tensor:
    """[batch, width]: spans that cover at most `share` of each clip, shorter in a short one."""
    masked = torch.zeros(len(frames), width, dtype=torch.bool)
    for row, length in zip(masked, frames.tolist(), strict=True):
        if budget := int(share * length):
            count = math.ceil(budget / _LONGEST_SPAN)
            span = budget // count
            # Each span takes one place among the frames that stay visible, so none overlap.
            places = torch.randperm(length - count * (span - 1))[:count].sort().values
            starts = places + torch.arange(count) * (span - 1)
            row[starts[:, None] + torch.arange(span)] = True
    return masked


def _transformers_encoder(sizes: Wav2Vec2) -> nn.Module:
    require_transformers()
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    try:
        config = Wav2Vec2Config(**sizes.config, attention_dropout=0.0)
        return Wav2Vec2Model(config)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{sizes.pretrained or sizes.preset}: transformers cannot build that configuration "
            f"({error}). Mend it."
        ) from error


def _convolve(layer: Any, hidden: Tensor, samples: Tensor) -> Tensor:
    """Only the first layer can have a group norm, whose statistics must be each clip's own."""
    norm = getattr(layer, "layer_norm", None)
    if isinstance(norm, nn.GroupNorm):
        frames = (samples - layer.conv.kernel_size[0]) // layer.conv.stride[0] + 1
        hidden = _standardised(layer.conv(hidden), frames, norm.eps)
        layer, hidden = layer.activation, hidden * norm.weight[:, None] + norm.bias[:, None]
    outputs: Tensor = layer(hidden)
    return outputs


def _transform(layer: nn.Module, hidden: Tensor, bias: Tensor) -> Tensor:
    outputs = layer(hidden, attention_mask=bias)
    result: Tensor = outputs[0] if isinstance(outputs, tuple) else outputs  # by its version
    return result


def _standardised(signals: Tensor, lengths: Tensor, epsilon: float) -> Tensor:
    """[batch, channels, time], each at zero mean and unit variance over its own length."""
    lengths = lengths.to(signals.device, non_blocking=True)
    is_real = within_lengths(lengths, signals.shape[2])[:, None].float()
    count = lengths[:, None, None].float()
    centred = (signals - (signals * is_real).sum(2, keepdim=True) / count) * is_real
    return centred * torch.rsqrt((centred * centred).sum(2, keepdim=True) / count + epsilon)
