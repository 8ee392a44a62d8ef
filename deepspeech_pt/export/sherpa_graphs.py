"""Our networks between what sherpa-onnx feeds a model and what it expects back.

It has no loader for our features. One hands over samples, from which the graph computes them. The
other, for streams, hands over filter banks, from which the graph estimates them: NeMo's from
version 2.0.1, and Kaldi's before that.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference.samples import SILENT_PEAK
from deepspeech_pt.models.onnx_builder import GraphBuilder

SHERPA_RATE = 16000
VARIANCE_EPSILON = 1e-5  # that it adds when it scales a clip
CLIP_FRAME, STREAM_FRAME = 0.02, 0.04  # the seconds that it takes a frame of output to last
NEMO = FeatureSettings("log_mel", SHERPA_RATE, win_len=25, win_step=10)
NEMO_BANDS = 80
NEMO_GUARD = 2**-24  # added to each band before its logarithm

_KALDI = replace(NEMO, upper_frequency=SHERPA_RATE / 2 - 400)
_KALDI_FLOOR = 2**-23
_TIED_BANDS = slice(2, 7)  # five of Kaldi's, made of only four bins of the spectrum

_LOUDEST = 0.3  # root mean square. Above it, rounding hides a clip's level
_ZERO_CROSSINGS = 32  # on either side of the resampling filter
_NEVER = -1e4  # as a log-probability
_LOWEST_HERTZ = 20
_MFCC_BANDS = 40
ENERGY_FLOORS = {"mfcc": 1e-12, "log_mel": 1e-6}

_Table = NDArray[np.floating[Any]]


def input_rate(description: ModelDescription) -> int:
    """Of the samples that sherpa-onnx must work on."""
    return max(description.features.sample_rate, SHERPA_RATE)


def whole_clip_graph(network: onnx.ModelProto, description: ModelDescription) -> onnx.ModelProto:
    return _WholeClips(network, description).model()


def streaming_graph(network: onnx.ModelProto, description: ModelDescription) -> onnx.ModelProto:
    return _Stream(network, description).model()


class _Wrapper(GraphBuilder):
    def __init__(self, description: ModelDescription) -> None:
        super().__init__("sherpa")
        self._description, self._classes = description, len(description.alphabet) + 1

    def _pad(self, tensor: str, *before_then_after: int) -> str:
        return self.op("Pad", tensor, self.indices(*before_then_after))

    def _slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", tensor, *map(self.indices, (start, end, axis)))

    def _cast(self, tensor: str, to: int = TensorProto.FLOAT) -> str:
        return self.op("Cast", tensor, to=to)

    def _log(self, energies: str) -> str:
        floor = self.constant(ENERGY_FLOORS[self._description.features.kind])
        return self.op("Log", self.op("Max", energies, floor))

    def _give_scores(self, log_probs: str) -> None:
        """With the blank first, where its search through a graph needs it."""
        order = self.constant(np.roll(np.arange(self._classes), 1), np.int64)
        scores = self.op("Gather", log_probs, order, axis=2)
        self.output("scores", scores, ["batch", "scored_frames", self._classes])


class _WholeClips(_Wrapper):
    """For the loader of Omnilingual ASR."""

    def __init__(self, network: onnx.ModelProto, description: ModelDescription) -> None:
        super().__init__(description)
        settings, traits = description.features, description.architecture
        samples = self._at_its_level(self.input("scaled_samples", [1, "samples"]))
        spread = self.op("Sub", self.op("ReduceMax", samples), self.op("ReduceMin", samples))
        is_audible = self.op("GreaterOrEqual", spread, self.constant(2 * SILENT_PEAK))

        # An error in a graph ends the program, so a clip too short to run is padded, then ignored.
        fewest = self.indices(description.fewest_samples)
        if settings.sample_rate < SHERPA_RATE:
            samples = self._resampled(samples, settings.sample_rate)
        missing = self.op("Max", self.op("Sub", fewest, self._length(samples)), self.indices(0))
        samples = self.op("Pad", samples, self.op("Concat", self.indices(0, 0, 0), missing, axis=0))
        is_long_enough = self.op("Equal", missing, self.indices(0))
        is_usable = self.op("And", self.op("Squeeze", is_audible), is_long_enough)

        features = self._features(samples)
        frames = self._length(features)
        if traits.chunking:
            chunk, history, look_ahead = traits.chunking
            padded = self._pad(features, 0, history, 0, 0, look_ahead + chunk - 1, 0)
            spare = self.op("Add", frames, self.indices(chunk - 1))
            spare = self.op("Mod", spare, self.indices(chunk))
            end = self.op("Sub", self._length(padded), spare)
            window = self.op("Slice", padded, self.indices(0), end, self.indices(1))
            state = [self.constant(np.zeros((1, *shape))) for shape in state_shapes(network)]
            log_probs = self.embed(network.graph, window, *state)[0]
            rounded_up = self.op("Add", frames, self.indices(traits.stride - 1))
            count = self.op("Div", rounded_up, self.indices(traits.stride))
        else:
            log_probs = self.embed(network.graph, features, frames)[0]
            count = self._length(log_probs)
        count = self.op("Where", is_usable, count, self.indices(0))
        self._give_scores(self._retimed(log_probs, count))

    def _length(self, tensor: str) -> str:
        return self.op("Shape", tensor, start=1, end=2)

    def _at_its_level(self, scaled: str) -> str:
        """Most networks need a clip's level, which the scaling all but removes.

        It divides by sqrt(v + epsilon), which leaves a variance of 1 - epsilon / (v + epsilon).
        """
        exact = self._cast(scaled, TensorProto.DOUBLE)
        variance = self.op("ReduceMean", self.op("Mul", exact, exact))
        lacking = self._cast(self.op("Sub", self.constant(1, np.float64), variance))
        lacking = self.op("Max", lacking, self.constant(VARIANCE_EPSILON / _LOUDEST**2))
        divisor = self.op("Sqrt", self.op("Div", self.constant(VARIANCE_EPSILON), lacking))
        return self.op("Mul", scaled, divisor)

    def _resampled(self, samples: str, rate: int) -> str:
        """Down, by a windowed sinc with one filter for each phase."""
        shared = math.gcd(rate, SHERPA_RATE)
        phases, stride = rate // shared, SHERPA_RATE // shared
        reach = math.ceil(_ZERO_CROSSINGS * stride / phases)
        # In samples of the output: [phases, taps].
        offsets = np.arange(-reach, reach + stride) * phases / stride - np.arange(phases)[:, None]
        window = np.cos(np.pi / 2 * np.minimum(abs(offsets) / _ZERO_CROSSINGS, 1)) ** 2
        filters = self.constant((np.sinc(offsets) * window * phases / stride)[:, None])
        padded = self._pad(samples, 0, reach, 0, reach + stride)
        padded = self.op("Unsqueeze", padded, self.indices(1))
        by_phase = self.op("Conv", padded, filters, strides=[stride])
        in_order = self.op("Flatten", self.op("Transpose", by_phase, perm=[0, 2, 1]))
        count = self.op("Mul", self._length(samples), self.indices(2 * phases))
        count = self.op(
            "Div", self.op("Add", count, self.indices(stride)), self.indices(2 * stride)
        )
        return self.op("Slice", in_order, self.indices(0), count, self.indices(1))

    def _features(self, samples: str) -> str:
        """What `FeatureExtractor` gives: [1, frames, width]."""
        settings = self._description.features
        if settings.kind == "waveform":
            return self.op("Unsqueeze", samples, self.indices(2))
        column = self.op("Unsqueeze", samples, self.indices(1))
        parts = self.op("Conv", column, self._fourier_filters(), strides=[settings.step_samples])
        squares = self.op_with_outputs(
            2, "Split", self.op("Mul", parts, parts), axis=1, num_outputs=2
        )
        power = self.op("Transpose", self.op("Add", *squares), perm=[0, 2, 1])
        if settings.kind == "log_mel":
            return self._log(self.product(power, _log_mel_filters(settings)))
        hertz = _bin_frequencies(settings)
        filters = _triangles(_mel(hertz), _mel_edges(_MFCC_BANDS, settings))
        filters[:, : int(1.5 + _LOWEST_HERTZ / hertz[1])] = 0  # as in TensorFlow
        bands = self._log(self.product(self.op("Sqrt", power), filters))
        angles = np.outer(np.arange(settings.width), np.arange(_MFCC_BANDS) + 0.5) / _MFCC_BANDS
        return self.product(bands, np.cos(np.pi * angles) * math.sqrt(2 / _MFCC_BANDS))

    def _fourier_filters(self) -> str:
        """[2 * bins, 1, window]. Made when the graph loads: they would outweigh a small network."""
        settings = self._description.features
        size, places = _fft_size(settings), np.arange(settings.window_samples)
        bins = self.constant(np.arange(size // 2 + 1)[:, None, None], np.int32)
        turns = self.op("Mul", bins, self.constant(places, np.int32))
        turns = self.op("Mod", turns, self.constant(size, np.int32))
        angles = self.op("Mul", self._cast(turns), self.constant(2 * np.pi / size))
        waves = self.op("Concat", self.op("Cos", angles), self.op("Sin", angles), axis=0)
        return self.op("Mul", waves, self.constant(_hann(len(places))))

    def _retimed(self, log_probs: str, count: str) -> str:
        """The first `count` frames, with longer ones repeated, which changes no greedy text."""
        repeats = self.constant(max(self._description.seconds_per_output_frame / CLIP_FRAME, 1))
        slots = self.op("Squeeze", self.op("Round", self.op("Mul", self._cast(count), repeats)))
        middles = self.op("Range", self.constant(0.4999), slots, self.constant(1))
        chosen = self._cast(self.op("Div", middles, repeats), TensorProto.INT64)
        last = self.op("Sub", count, self.indices(1))
        return self.op("Gather", log_probs, self.op("Min", chosen, last), axis=1)


class _Stream(_Wrapper):
    """For the loader of NeMo's streaming models. All our state goes into its first cache."""

    def __init__(self, network: onnx.ModelProto, description: ModelDescription) -> None:
        super().__init__(description)
        chunking, shapes = description.architecture.chunking, state_shapes(network)
        assert chunking
        sizes = [math.prod(shape) for shape in shapes]
        given = self.input("banks", ["batch", NEMO_BANDS, chunking.chunk + 1])
        lengths = self.input("bank_lengths", ["batch"], TensorProto.INT64)
        cache = self.input("cache", ["batch", 1, 1, sum(sizes)])
        unused = self.input("unused_cache", ["batch", 1, 1, 1])
        unused_length = self.input("unused_length", ["batch"], TensorProto.INT64)

        # Their windows start 7.5 ms before ours, so each of ours lies between two of theirs.
        between = np.eye(chunking.chunk + 1)[:-1] / 4 + np.eye(chunking.chunk + 1)[1:] * 3 / 4
        banks = self.op("Transpose", self.product(given, between), perm=[0, 2, 1])
        features = self._log(self._energies(banks, given))
        # Zeros end a stream, and a network hears letters in them. So they become the padding that
        # it was trained with, and may give only blanks and spaces.
        goes_on = self._before_silence(banks, chunking.chunk)
        features = self.op("Mul", features, goes_on)
        parts = self.op_with_outputs(len(sizes), "Split", cache, self.indices(*sizes), axis=3)
        state = [
            self.op("Reshape", part, self.indices(0, *shape))
            for part, shape in zip(parts, shapes, strict=True)
        ]
        log_probs, *state = self.embed(network.graph, features, *state)
        parts = [self.op("Reshape", part, self.indices(0, 1, 1, -1)) for part in state]

        starts = range(0, chunking.chunk, description.architecture.stride)
        has_ended = self.op("Sub", self.constant(1), goes_on)
        has_ended = self.op("Gather", has_ended, self.indices(*starts), axis=1)
        alphabet = description.alphabet
        bans = [_NEVER * (n not in (alphabet.space, alphabet.blank)) for n in range(self._classes)]
        log_probs = self.op("Add", log_probs, self.op("Mul", has_ended, self.constant(bans)))
        self._give_scores(self._every_other(log_probs, len(starts)))
        self.output("ignored_lengths", lengths, ["batch"], TensorProto.INT64)
        self.output("next_cache", self.op("Concat", *parts, axis=3), ["batch", 1, 1, sum(sizes)])
        self.output("next_unused_cache", unused, ["batch", 1, 1, 1])
        self.output("next_unused_length", unused_length, ["batch"], TensorProto.INT64)

    def _energies(self, banks: str, given: str) -> str:
        settings, powers = self._description.features, self.op("Exp", banks)
        guarded = self.op("Sub", powers, self.constant(NEMO_GUARD))
        from_nemo = self.product(guarded, from_nemo_banks(settings))
        if settings.sample_rate > SHERPA_RATE:  # there Kaldi's cannot be told by their bands
            return from_nemo
        from_kaldi = self.product(powers, from_kaldi_banks(settings))
        return self.op("Where", self._are_kaldis(given), from_kaldi, from_nemo)

    def _are_kaldis(self, given: str) -> str:
        """[batch, 1, 1]. Only the banks say which version runs the graph. In each of Kaldi's frames
        a weighted sum of its tied bands is zero, unless one of them is at its floor.
        """
        tied = self._slice(given, 1, _TIED_BANDS.start, _TIED_BANDS.stop)
        tie, powers = (
            np.linalg.svd(_kaldi_filters()[_TIED_BANDS])[0][:, -1:].T,
            self.op("Exp", tied),
        )
        misfit = self.op("Abs", self.op("MatMul", self.constant(tie), powers))
        is_tied = self.op("Less", misfit, self.op("MatMul", self.constant(abs(tie) / 1000), powers))
        lowest = self.op("ReduceMin", tied, self.indices(1))
        above_floor = self.op("Abs", self.op("Sub", lowest, self.constant(math.log(_KALDI_FLOOR))))
        tells = self.op("Or", is_tied, self.op("Less", above_floor, self.constant(1e-4)))
        share = self.op("ReduceMean", self._cast(tells), self.indices(2))
        return self.op("Greater", share, self.constant(0.5))

    def _before_silence(self, banks: str, frames: int) -> str:
        """[batch, frames, 1]: 0 where digital silence lasts to the end of the chunk, or else 1."""
        loudest = self.op("ReduceMax", banks, self.indices(2))
        sounds = self._cast(self.op("Greater", loudest, self.constant(math.log(2.1 * NEMO_GUARD))))
        later = self.constant(np.triu(np.ones((frames, frames))))
        return self.op("Min", self.op("MatMul", later, sounds), self.constant(1))

    def _every_other(self, log_probs: str, frames: int) -> str:
        """Half of the frames, so that times and endpoints are right, with the same greedy text.

        That text needs the first frame of each label, and a blank between equal ones. A chunk that
        needs more than half keeps them, and later times are then a little late.
        """
        best = self.op("ArgMax", log_probs, axis=2, keepdims=0)
        before = self._slice(
            self.op("Pad", best, self.indices(0, 1, 0, 0), self._int(-1)), 1, 0, -1
        )
        is_label = self.op("Less", best, self._int(self._classes - 1))
        # The label that comes next, or -1 if this chunk holds none: [batch, frames].
        later = self.constant(np.triu(np.ones((frames, frames))))
        ahead = self.op("Mul", self.op("Unsqueeze", self._cast(is_label), self.indices(1)), later)
        next_place = self.op("ArgMax", ahead, axis=2, keepdims=0)
        has_next = self._cast(
            self.op("ReduceMax", ahead, self.indices(2), keepdims=0), TensorProto.BOOL
        )
        upcoming = self.op("GatherElements", best, next_place, axis=1)
        upcoming = self.op("Where", has_next, upcoming, self._int(-1))
        is_edge = self.op("Less", self.op("Min", before, upcoming), self._int(0))
        separates = self.op("Or", self.op("Equal", before, upcoming), is_edge)
        is_new = self.op("Not", self.op("Equal", best, before))
        is_needed = self._cast(self.op("And", is_new, self.op("Or", is_label, separates)))

        # After those, the first frame of each pair that has none.
        pairs = np.arange(frames) // 2
        in_pair = self.product(is_needed, np.equal.outer(pairs, pairs).astype(np.float32))
        is_first = self.constant(1 - np.arange(frames) % 2)
        stands_in = self.op("Relu", self.op("Sub", is_first, in_pair))
        rank = self.op("Sum", is_needed, is_needed, stands_in)
        most = self.op("ReduceMax", self.op("ReduceSum", is_needed, self.indices(1)), keepdims=0)
        count = self.op("Max", self._cast(most, TensorProto.INT64), self.indices(frames // 2))
        chosen = self.op_with_outputs(2, "TopK", rank, count)[1]
        in_order = self.op_with_outputs(2, "TopK", chosen, count, largest=0)[0]
        places = self.op("Unsqueeze", in_order, self.indices(2))
        return self.op("GatherND", log_probs, places, batch_dims=1)

    def _int(self, value: int) -> str:
        return self.constant(value, np.int64)


def state_shapes(network: onnx.ModelProto) -> list[list[int]]:
    """Of a graph that streams, without the batch."""
    shapes = [tensor.type.tensor_type.shape.dim[1:] for tensor in network.graph.input[1:]]
    return [[axis.dim_value for axis in shape] for shape in shapes]


def from_nemo_banks(settings: FeatureSettings) -> Floats:
    nemo = replace(NEMO, sample_rate=max(settings.sample_rate, SHERPA_RATE))
    edges = _slaney_edges(NEMO_BANDS, nemo.sample_rate / 2)
    filters = _triangles(_bin_frequencies(nemo), edges) * 2 / (edges[2:] - edges[:-2])[:, None]
    return _from_banks(settings, nemo, filters, _hann(nemo.window_samples), _mel(edges[1:-1]))


def from_kaldi_banks(settings: FeatureSettings) -> Floats:
    window, peaks = np.hanning(_KALDI.window_samples) ** 0.85, _mel_edges(NEMO_BANDS, _KALDI)[1:-1]
    return _from_banks(settings, _KALDI, _kaldi_filters(), window, peaks)


def _from_banks(
    settings: FeatureSettings,
    banks: FeatureSettings,
    filters: _Table,
    window: _Table,
    their_peaks: _Table,
) -> Floats:
    """[our bands, theirs], in power: each of ours lies between the two nearest of theirs.

    Dividing by each band's response to white noise undoes their scale and pre-emphasis.
    """
    impulses = np.eye(banks.window_samples)
    emphasised = impulses - 0.97 * np.hstack([impulses[:, :1], impulses[:, :-1]])
    spectra = np.fft.rfft(emphasised * window, _fft_size(banks))
    theirs = filters @ np.square(abs(spectra)).sum(axis=0) * banks.sample_rate
    gain = float(np.square(_hann(settings.window_samples)).sum()) * settings.sample_rate
    ours = _log_mel_filters(settings).sum(axis=1) * gain
    peaks = _mel_edges(settings.width, settings)[1:-1]
    shares = np.stack([np.interp(peaks, their_peaks, band) for band in np.eye(NEMO_BANDS)], axis=1)
    weights: Floats = (ours[:, None] * shares / theirs).astype(np.float32)
    return weights


def _kaldi_filters() -> _Table:
    return _triangles(_mel(_bin_frequencies(_KALDI)), _mel_edges(NEMO_BANDS, _KALDI))


def _log_mel_filters(settings: FeatureSettings) -> Floats:
    """[bands, bins], from the extractor's own response to each bin."""
    loud = 1e12  # so that its floor is as good as zero
    spectra = np.diag(np.full(_fft_size(settings) // 2 + 1, loud, np.float32))
    log_powers = FeatureExtractor(settings).from_spectrogram(spectra)
    filters: Floats = np.exp(log_powers.T - math.log(loud)).astype(np.float32)
    return filters


def _triangles(bins: _Table, edges: _Table) -> _Table:
    """[bands, bins], from the places of both on one scale."""
    return np.stack([np.interp(bins, edges[n : n + 3], [0, 1, 0]) for n in range(len(edges) - 2)])


def _mel_edges(bands: int, settings: FeatureSettings) -> _Table:
    limits = np.array([_LOWEST_HERTZ, settings.upper_frequency or settings.sample_rate / 2])
    low, high = map(float, _mel(limits))
    return np.linspace(low, high, bands + 2)


def _slaney_edges(bands: int, highest: float) -> _Table:
    """In hertz. The scale has 15 even steps up to 1 kHz, then 27 for each factor of 6.4."""
    steps = np.linspace(0, 15 + 27 * math.log(highest / 1000, 6.4), bands + 2)
    return np.where(steps < 15, steps * 1000 / 15, 1000 * 6.4 ** ((steps - 15) / 27))


def _mel(hertz: _Table) -> _Table:
    return 1127 * np.log1p(hertz / 700)


def _fft_size(settings: FeatureSettings) -> int:
    return 1 << (settings.window_samples - 1).bit_length()


def _bin_frequencies(settings: FeatureSettings) -> _Table:
    return np.fft.rfftfreq(_fft_size(settings), 1 / settings.sample_rate)


def _hann(size: int) -> _Table:
    return np.hanning(size + 1)[:-1]
