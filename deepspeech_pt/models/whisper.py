"""Whisper's encoder (Radford et al., 2022), at the cost of the clip and not of 30 s.

Whisper has only heard whole windows. It parks its spare attention in their pauses, and tells the
language from all their speech. So the rest of a clip's window is a context: keys and values that
were computed once, in whisper_context.py. A clip longer than the window takes several.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.models.encoders import Layer, MelPower, SpeechEncoder, hide
from deepspeech_pt.models.network import NEVER_ATTENDED, attend


class WhisperEncoder(SpeechEncoder):
    context: Tensor  # [layers, keys then values, heads, clusters or window, width / heads]
    context_counts: Tensor  # [layers, heads, clusters]: the frames that each stands for

    def __init__(self, sizes: Encoder) -> None:
        super().__init__(sizes)
        config = sizes.config
        width, heads = config["d_model"], config["encoder_attention_heads"]
        self._window = window = config["max_source_positions"]
        scale = {"min_frequency": 0, "norm": "slaney", "mel_scale": "slaney"}
        self.mel = MelPower(np.diag(np.hanning(401)[:-1]), 400, config["num_mel_bins"], **scale)
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(window, width).requires_grad_(False)
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config["encoder_layers"]))
        layers, size = len(self.layers), sizes.context_clusters or window
        self.register_buffer("context", torch.zeros(layers, 2, heads, size, width // heads))
        counts = torch.ones(layers, heads, size)
        self.register_buffer("context_counts", counts, persistent=bool(sizes.context_clusters))

    def latents(self, samples: Tensor, lengths: Tensor) -> Tensor:
        # Frames are centred, with the start mirrored. The last ones hear silence, as in Whisper.
        padded = functional.pad(samples, (0, 1000))
        padded = torch.cat([padded[:, 1:201].flip(1), padded], 1)
        log_mel = self.mel(padded).clamp(min=1e-10).log10()
        floor = log_mel.amax((1, 2), keepdim=True) - 8
        hidden = functional.gelu(self.conv1((torch.maximum(log_mel, floor) + 4) / 4))
        latents = functional.gelu(self.conv2(hidden)).transpose(1, 2)
        return latents.narrow(1, 0, (samples.shape[1] + 319) // 320)

    def states(
        self, latents: Tensor, frames: Tensor, masked: Tensor | None, done: int = 0
    ) -> Iterator[Tensor]:
        hidden, is_real = hide(latents, frames, masked, latents.new_zeros(()))
        (batch, total, width), window = hidden.shape, self._window
        span = torch.sym_min(total, window)  # type: ignore[no-untyped-call]
        count = (total + window - 1) // window
        missing = count * span - total
        hidden = functional.pad(hidden, (0, 0, 0, missing)).reshape(batch * count, span, width)
        is_heard = functional.pad(is_real.float(), (0, missing)).reshape(batch * count, 1, 1, span)
        # A clip takes the place of the context's first frames, or of that share of each cluster.
        is_left = functional.pad(1 - is_heard, (0, window - span), value=1)
        if self.sizes.context_clusters:
            is_left = is_left.mean(3, keepdim=True)
        layers: list[Layer] = [
            partial(layer, context=context, counts=(is_heard, is_left * counts[:, None]))
            for layer, context, counts in zip(
                self.layers, self.context, self.context_counts, strict=True
            )
        ]
        if not done:
            hidden = hidden + self.embed_positions.weight.narrow(0, 0, span)
        for state in self._through(layers[done:], hidden):
            yield state.reshape(batch, count * span, width).narrow(1, 0, total)

    def parts(self) -> list[nn.Module]:
        return [self.conv1, self.conv2, *self.layers]

    @torch.no_grad()
    def keys_and_values(self, samples: Tensor) -> Tensor:
        """Of a whole window, as a context without clusters has them."""
        hidden = self.latents(samples[None], torch.tensor([len(samples)]))
        hidden, found = hidden + self.embed_positions.weight, []
        layer: Any
        for layer in self.layers:
            found.append(torch.cat(layer.projections(hidden)[1:]))
            if len(found) < len(self.layers):
                hidden = layer(hidden)
        return torch.stack(found)


class _Layer(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, self._heads = config["d_model"], config["encoder_attention_heads"]
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({n: nn.Linear(width, width, n != "k_proj") for n in names})
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, config["encoder_ffn_dim"])
        self.fc2 = nn.Linear(config["encoder_ffn_dim"], width)

    def projections(self, hidden: Tensor) -> list[Tensor]:
        """Queries, keys and values: [batch, heads, frames, width / heads]."""
        normalised, size = self.self_attn_layer_norm(hidden), self.fc1.in_features // self._heads
        projected = (self.self_attn[f"{name}_proj"](normalised) for name in "qkv")
        return [p.unflatten(2, (self._heads, size)).transpose(1, 2) for p in projected]

    def forward(
        self, hidden: Tensor, context: Tensor | None = None, counts: Sequence[Tensor] = ()
    ) -> Tensor:
        """Attention counts each key so many times: first the clips' own, then the context's."""
        (queries, keys, values), bias = self.projections(hidden), None
        if context is not None:
            kept = context.to(keys.dtype)[:, None].expand(-1, hidden.shape[0], -1, -1, -1)
            keys, values = torch.cat([keys, kept[0]], 2), torch.cat([values, kept[1]], 2)
            times = torch.cat([part.expand(-1, self._heads, -1, -1) for part in counts], 3)
            bias = torch.where(times > 0, times.log(), NEVER_ATTENDED).to(keys.dtype)
        found = attend(queries, keys, values, bias)
        hidden = hidden + self.self_attn["out_proj"](found.transpose(1, 2).flatten(2))
        output: Tensor = hidden + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(hidden))))
        return output
