"""A Conformer (Gulati et al., 2020), cut down to what pays for its time on little speech.

Activations are [batch, frames, units], at a frame for every four of the input. Each of those frames
gives two of output. Whole clips and streams take one path: a clip starts from the initial state.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.models.network import (
    NEVER_ATTENDED,
    BatchTensors,
    Dropout,
    Network,
    attend,
    sent_to,
    within_lengths,
)
from deepspeech_pt.models.regularisers import alignment_shares, shuffled_in_pieces, with_vtlp

_SUBSAMPLING = 4
_CHUNK = Conformer.chunk // _SUBSAMPLING

# Log-mel values are natural logarithms of power.
_FLOOR = 10  # below the speech's level: 43 dB. Digital silence and a quiet room then look alike
_CENTRE, _SPREAD = -2, 3  # of values less their band's mean over the speech
_REMEMBERED = 0.9  # of a stream's means, from one chunk to the next

_LONGEST_TIME_MASK = 10  # input frames
_FREQUENCY_MASKS, _WIDEST_FREQUENCY_MASK = 2, 8
_MEAN_PIECE = 12  # frames between the cuts of a splice


class ConformerNetwork(Network):
    slopes: Tensor  # [heads]: how fast attention falls with distance
    trains_in_bfloat16 = True
    _masked_share = _voice_variation = _splice = 0.0

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        sizes = description.architecture
        assert isinstance(sizes, Conformer)
        layout, units = sizes.layout, sizes.n_hidden
        self._sizes = sizes
        slopes = [0.5 * 16 ** (-head / (layout.heads - 1)) for head in range(layout.heads)]
        self.register_buffer("slopes", torch.tensor(slopes), persistent=False)
        self.dropout = Dropout(0)
        self.subsampling = _Subsampling(description.features.width, layout.channels, units)
        self.blocks = nn.ModuleList(
            _Block(sizes, layout.kernel, attends=number % layout.attention_every == 0)
            for number in range(1, sizes.n_layers + 1)
        )
        self.upsampling = nn.Sequential(nn.LayerNorm(units), nn.Linear(units, 2 * units), nn.SiLU())
        self.output = nn.Linear(units, len(description.alphabet) + 1)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        log_probs = self._from_start(self._normalised_clips(inputs), lengths)
        return log_probs[:, : (inputs.shape[1] + 1) // 2]

    def initial_state(self, batch: int) -> list[Tensor]:
        """The running means, then each layer's view of the past, in the order of their use."""
        bands, past = self.description.features.width, self._sizes.attended_chunks[0] * _CHUNK
        shapes = [(1, 2), (1, bands + 1), (_SUBSAMPLING, bands), (past, 1)]
        for block in self.blocks:
            shapes.append((self._sizes.layout.kernel // 2, self._sizes.n_hidden))
            if block.attention:
                shapes.append((past, 2 * self._sizes.n_hidden))
        return [self.output.bias.new_zeros(batch, *shape) for shape in shapes]

    def step(self, inputs: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        means, past = _Cache(state[:2]), _Cache(state[2:])
        normalised = _normalised(inputs, means)
        log_probs = self._encode(normalised, torch.ones_like(inputs[:, ::_SUBSAMPLING, :1]), past)
        return log_probs, means.new + past.new

    def auxiliary_loss(
        self, batch: BatchTensors, log_probs: Tensor, losses: Tensor
    ) -> Tensor | None:
        """Cuts the clips at random, shuffles the pieces, and asks for the same labels again.

        With little speech a network learns its sentences by heart; here only the sounds remain.
        """
        if not self._splice:
            return None
        inputs, lengths = batch.inputs, batch.lengths
        targets = alignment_shares(log_probs, losses)
        frames = inputs.shape[1] // _SUBSAMPLING
        order = shuffled_in_pieces(within_lengths(lengths // _SUBSAMPLING, frames), _MEAN_PIECE)
        if not order.numel():
            return None
        order = sent_to(order, inputs.device)

        def spliced(values: Tensor, per_frame: int) -> Tensor:
            rows = values[:, : frames * per_frame].reshape(len(values) * frames, -1)
            return rows[order].view(len(order), -1, values.shape[2])

        pieces = spliced(self._normalised_clips(inputs), _SUBSAMPLING)
        again = self._from_start(pieces, torch.full((len(pieces),), pieces.shape[1]))
        return -self._splice * (spliced(targets, 2) * again[:, : 2 * order.shape[1]]).sum()

    def layers(self) -> list[nn.Module]:
        return [self.subsampling, *self.blocks, self.upsampling, self.output]

    def configure(self, recipe: Recipe) -> None:
        self.dropout.p = recipe.dropout_rate
        self._masked_share = recipe.masked_share or 0
        self._voice_variation, self._splice = recipe.voice_variation or 0, recipe.splice or 0

    def _normalised_clips(self, inputs: Tensor) -> Tensor:
        if self._sizes.streaming:
            means = _Cache(self.initial_state(inputs.shape[0]))
            normalised = _normalised(_filled_up(inputs, Conformer.chunk), means)
        else:
            normalised = _normalised(inputs, None)
        if self.training and self._voice_variation:
            is_real = normalised.abs().amax(2, keepdim=True).sign()
            return with_vtlp(normalised, self._voice_variation) * is_real
        return normalised

    def _from_start(self, normalised: Tensor, lengths: Tensor) -> Tensor:
        if self.training and self._masked_share:
            normalised = _masked(normalised, self._masked_share)
        # A stream does not know where its clip ends, so it takes its last chunk as all real.
        unit = Conformer.chunk if self._sizes.streaming else _SUBSAMPLING
        normalised, lengths = _filled_up(normalised, unit), (lengths + unit - 1) // unit * unit
        is_real = within_lengths(lengths // _SUBSAMPLING, normalised.shape[1] // _SUBSAMPLING)
        past = _Cache(self.initial_state(normalised.shape[0])[2:])
        return self._encode(
            normalised, sent_to(is_real[..., None].float(), normalised.device), past
        )

    def _encode(self, normalised: Tensor, is_real: Tensor, past: "_Cache") -> Tensor:
        hidden = self.dropout(self.subsampling(past.before(normalised)))
        bias = _attention_bias(past.before(is_real), self.slopes, self._sizes, self.training)
        for block in self.blocks:
            hidden = block(hidden, is_real, bias, past, self.dropout)
        doubled = self.upsampling(hidden).reshape(hidden.shape[0], -1, self._sizes.n_hidden)
        logits: Tensor = self.output(doubled)
        return logits.float().log_softmax(-1)


class ConvolutionBlocks(nn.ModuleList):
    """Blocks without attention, for whole clips whose frames already know their context."""

    def __init__(self, sizes: Conformer, kernel: int) -> None:
        super().__init__(_Block(sizes, kernel, attends=False) for _ in range(sizes.n_layers))
        self._past_shape = kernel // 2, sizes.n_hidden

    def forward(self, hidden: Tensor, is_real: Tensor, dropout: nn.Module) -> Tensor:
        past = _Cache([hidden.new_zeros(hidden.shape[0], *self._past_shape)] * len(self))
        for block in self:
            hidden = block(hidden, is_real, None, past, dropout)
        return hidden


class _Cache:
    """Hands out a state's parts in order, and collects those of the next state."""

    def __init__(self, state: Sequence[Tensor]) -> None:
        self.old: Iterator[Tensor] = iter(state)
        self.new: list[Tensor] = []

    def before(self, frames: Tensor) -> Tensor:
        """The frames that were kept, then these."""
        kept = next(self.old)
        joined = torch.cat([kept.to(frames.dtype), frames], 1)
        self.new.append(joined[:, -int(kept.shape[1]) :])
        return joined


class _Subsampling(nn.Module):
    """Takes four frames of the past besides its input, and looks no further ahead."""

    def __init__(self, bands: int, channels: int, units: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, channels // 2, (4, 5), 2, (0, 2))
        self.second = nn.Conv2d(channels // 2, channels, 3, 2, (0, 1))
        self.projection = nn.Linear(bands // 4 * channels, units)
        self.norm = nn.LayerNorm(units)

    def forward(self, frames: Tensor) -> Tensor:
        image = frames[..., None].permute(0, 3, 1, 2)  # channels last, the CPU's fast layout
        image = self.second(self.first(image).relu_()).relu_()
        hidden: Tensor = self.norm(self.projection(image.permute(0, 2, 3, 1).flatten(2)))
        return hidden


class _Block(nn.Module):
    def __init__(self, sizes: Conformer, kernel: int, attends: bool) -> None:
        super().__init__()
        units, inner = sizes.n_hidden, sizes.layout.expansion * sizes.n_hidden
        self.convolution = _Convolution(units, kernel, sizes.streaming)
        self.attention = _Attention(sizes) if attends else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(units),
            nn.Linear(units, inner, bias=False),
            nn.SiLU(),
            nn.Linear(inner, units, bias=False),
        )

    def forward(
        self, hidden: Tensor, is_real: Tensor, bias: Tensor, past: _Cache, dropout: nn.Module
    ) -> Tensor:
        hidden = hidden + dropout(self.convolution(hidden, is_real, past))
        if self.attention:
            hidden = hidden + dropout(self.attention(hidden, bias, past))
        return torch.add(hidden, dropout(self.feed_forward(hidden)))


class _Convolution(nn.Module):
    """In a stream it sees ahead only to the end of the chunk (Li et al., 2023)."""

    def __init__(self, units: int, kernel: int, streaming: bool) -> None:
        super().__init__()
        self._reach, self._streaming = kernel // 2, streaming
        self.gate = nn.Sequential(
            nn.LayerNorm(units), nn.Linear(units, 2 * units, bias=False), nn.GLU()
        )
        # Time is the height: on a CPU the gradient then takes half as long as along the width.
        self.filter = nn.Conv2d(units, units, (kernel, 1), groups=units)
        self.mix = nn.Sequential(
            nn.LayerNorm(units), nn.SiLU(), nn.Linear(units, units, bias=False)
        )

    def forward(self, hidden: Tensor, is_real: Tensor, past: _Cache) -> Tensor:
        gated = past.before(self.gate(hidden) * is_real)
        if self._streaming:
            gated = _windows(functional.pad(gated, (0, 0, _CHUNK - self._reach, 0)), 1)
            gated = gated[:, _CHUNK - self._reach :]
        column = functional.pad(gated, (0, 0, 0, self._reach))[:, :, None].permute(0, 3, 1, 2)
        filtered = self.filter(column)
        mixed: Tensor = self.mix(filtered.permute(0, 2, 3, 1).reshape(hidden.shape))
        return mixed


class _Attention(nn.Module):
    """Each chunk attends to a few around it.

    Training masks one matrix for the clip, which is quicker. Otherwise each chunk gets its own
    window of keys, so that time and memory grow only as the clip does.
    """

    def __init__(self, sizes: Conformer) -> None:
        super().__init__()
        units, self._sizes = sizes.n_hidden, sizes
        self.norm = nn.LayerNorm(units)
        self.queries = nn.Linear(units, units, bias=False)
        self.keys_and_values = nn.Linear(units, 2 * units, bias=False)
        self.mix = nn.Linear(units, units, bias=False)

    def forward(self, hidden: Tensor, bias: Tensor, past: _Cache) -> Tensor:
        normalised, heads, units = self.norm(hidden), self._sizes.layout.heads, self._sizes.n_hidden
        queries, memory = self.queries(normalised), self.keys_and_values(normalised)
        if self.training:
            next(past.old)
        else:
            queries = _windows(_filled_up(queries, _CHUNK), 0)
            memory = _attended(past.before(memory), self._sizes)
        queries, keys, values = (
            part.reshape(part.shape[0], -1, heads, units // heads).transpose(1, 2)
            for part in (queries, *memory.split(units, 2))
        )
        found = attend(queries, keys, values, bias.to(keys.dtype))
        joined = found.transpose(1, 2).reshape(hidden.shape[0], -1, units)
        mixed: Tensor = self.mix(joined[:, : hidden.shape[1]])
        return mixed


def _attention_bias(is_real: Tensor, slopes: Tensor, sizes: Conformer, all_at_once: bool) -> Tensor:
    """[clips or chunks, heads, queries, keys], from `is_real` with its past.

    Each head's scores fall with distance at a rate of its own (Press et al., 2022). The
    convolutions tell before from after.
    """
    before, after = sizes.attended_chunks
    device = is_real.device
    if all_at_once:
        is_real = is_real[:, before * _CHUNK :]
        queries = keys = torch.arange(is_real.shape[1], device=device)
    else:
        is_real = _attended(is_real, sizes)
        queries = torch.arange(_CHUNK, device=device)
        keys = torch.arange(-before * _CHUNK, (after + 1) * _CHUNK, device=device)
    bias = -(keys - queries[:, None]).abs() * slopes[:, None, None]
    if all_at_once:
        chunks_ahead = keys // _CHUNK - queries[:, None] // _CHUNK
        bias = bias + NEVER_ATTENDED * ((chunks_ahead < -before) | (chunks_ahead > after))
    return bias + NEVER_ATTENDED * (1 - is_real[:, None, None, :, 0])


def _attended(frames_with_past: Tensor, sizes: Conformer) -> Tensor:
    before, after = sizes.attended_chunks
    filled = functional.pad(_filled_up(frames_with_past, _CHUNK), (0, 0, 0, after * _CHUNK))
    return _windows(filled, before + after)


def _windows(frames: Tensor, more: int) -> Tensor:
    """Each run of `1 + more` chunks as a clip of its own."""
    chunks = frames.reshape(frames.shape[0], -1, _CHUNK, frames.shape[2])
    shifted = [chunks[:, first : first - more or None] for first in range(more + 1)]
    return torch.cat(shifted, 2).flatten(0, 1)


def _filled_up(frames: Tensor, multiple: int) -> Tensor:
    count = frames.shape[1]
    return functional.pad(frames, (0, 0, 0, (count + multiple - 1) // multiple * multiple - count))


def _normalised(inputs: Tensor, running: _Cache | None) -> Tensor:
    """Takes out the level and the microphone, by means over the clip or over a stream's past.

    Frames count by their amplitude, so that pauses do not shift the means. Frames of zeros are
    padding, and stay zeros.
    """
    is_real = (inputs.abs().amax(2, keepdim=True) > 0).to(inputs.dtype)
    energy = inputs.logsumexp(2, keepdim=True) - math.log(int(inputs.shape[2]))
    weights = (energy / 2).exp() * is_real
    floor = _weighted_mean(energy, weights, running) - _FLOOR
    floored = floor + functional.softplus(inputs - floor)
    return (floored - _weighted_mean(floored, weights, running) - _CENTRE) / _SPREAD * is_real


def _weighted_mean(values: Tensor, weights: Tensor, running: _Cache | None) -> Tensor:
    terms = torch.cat([values * weights, weights], 2)
    batch, width = terms.shape[0], int(terms.shape[2])
    if running is None:
        sums = terms.sum(1, keepdim=True)
    else:
        chunks = terms.reshape(batch, -1, Conformer.chunk, width).sum(2)
        sums = _fading_sums(next(running.old), chunks, _REMEMBERED)
        running.new.append(sums[:, -1:])
        sums = sums[:, :, None].expand(-1, -1, Conformer.chunk, -1).reshape(batch, -1, width)
    return sums[..., :-1] / (sums[..., -1:] + 1e-12)


def _fading_sums(total: Tensor, chunks: Tensor, kept: float) -> Tensor:
    """One chunk after another, so that no bit depends on where a stream was cut."""
    if torch.compiler.is_exporting():  # export/capture.py writes the loop
        return torch.onnx.ops.symbolic(
            "loops::FadingSums",
            (total[:, 0], chunks),
            {"kept": kept},
            dtype=chunks.dtype,
            shape=chunks.shape,
        )
    sums = []
    for number in range(chunks.shape[1]):
        total = kept * total + chunks[:, number : number + 1]
        sums.append(total)
    return torch.cat(sums, 1)


def _masked(clips: Tensor, share: float) -> Tensor:
    """SpecAugment (Park et al., 2019), with short spans: a letter lasts under 100 ms."""
    count, frames, bands = clips.shape

    def kept(size: int, spans: int, longest: int) -> Tensor:
        widths = torch.randint(longest + 1, (count, spans, 1), device=clips.device)
        starts = torch.rand(count, spans, 1, device=clips.device) * (size - widths + 1)
        offsets = torch.arange(size, device=clips.device) - starts.floor()
        return ((offsets < 0) | (offsets >= widths)).all(1)

    in_time = kept(frames, round(2 * share * frames / _LONGEST_TIME_MASK), _LONGEST_TIME_MASK)
    in_frequency = kept(bands, _FREQUENCY_MASKS, _WIDEST_FREQUENCY_MASK)
    return (clips * in_time[:, :, None].float()).mul_(in_frequency[:, None].float())
