"""The decoder of a model that comes with stock Whisper, which must hear the audio too."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import run_folder
from deepspeech_pt.checkpoints.exported import read_info
from deepspeech_pt.checkpoints.stored import WEIGHTS_SUFFIX, locate
from deepspeech_pt.checkpoints.whisper_file import (
    IN_A_RUN,
    RECORD_IN_A_RUN,
    WHISPER_SUFFIX,
    JointRecord,
    JointWeights,
)
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.alignment import force_align, label_frames
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.hypothesis import Character, Hypothesis, hypothesis_of
from deepspeech_pt.decoding.stream import as_count, as_frames
from deepspeech_pt.decoding.whisper import Whisper, samples_of
from deepspeech_pt.decoding.whisper_search import TokenPath, WhisperSearch

if TYPE_CHECKING:
    from deepspeech_pt.decoding.factory import AnyDecoder

_FAINTEST_LETTER = 0.005  # all letters' probability in a frame. In steady sound the VAD leaves less


class Joint(NamedTuple):
    """What a model adds to its CTC search."""

    search: WhisperSearch
    weights: JointWeights

    @property
    def record(self) -> JointRecord:
        return JointRecord(self.search.language, self.weights)


def joint_of_model(
    model: Path,
    description: ModelDescription,
    threads: int | None = None,
    ctc_weight: float | None = None,
) -> Joint | None:
    """What an export names, or what ds-train left with a checkpoint. None at a weight of 1."""
    if ctc_weight == 1 or description.architecture.model != Encoder.name:
        return None
    storage, path = locate(run_folder(model)) or (None, model)
    file, record = path / IN_A_RUN, None
    graph = path.with_suffix(".onnx") if path.suffix == WEIGHTS_SUFFIX else path
    if storage in ("onnx", "checkpoint") and graph.is_file():
        file, record = graph.with_suffix(WHISPER_SUFFIX), read_info(graph).joint
    elif (written := path / RECORD_IN_A_RUN).is_file():
        try:
            record = JointRecord.from_json(json.loads(written.read_bytes()))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{written} is damaged ({error!r}). Copy it again.") from error
    if not record:
        return None
    whisper, rules = Whisper(file, threads), description.text_rules
    weights = record.weights if ctc_weight is None else replace(record.weights, ctc=ctc_weight)
    return Joint(WhisperSearch(whisper, record.language, description.alphabet, rules), weights)


class JointDecoder(Decoder):
    """`decode_audio` is joint. Given only log-probabilities, it is the CTC search that it extends.

    Its frames are Whisper's: one for 320 samples.
    """

    def __init__(self, decoder: Decoder, joint: Joint) -> None:
        vars(self).update(vars(decoder))
        self.joint = joint
        self._start_with(self._boosts)

    def decode_audio(self, samples: Floats, log_probs: Floats, n_best: int = 1) -> list[Hypothesis]:
        """A clip that is longer than Whisper's window has only one hypothesis."""
        frames, count = as_frames(log_probs, self.alphabet), as_count("n_best", n_best)
        found = [
            (window.start, self._ranked(samples_of(window, samples), frames[window], count))
            for window in self.joint.search.whisper.windows(samples)
        ]
        if len(found) == 1:
            return [hypothesis_of(*each) for each in found[0][1]]
        characters: list[Character] = []
        for first, ((part, _), *_) in found:
            if characters and part and self.alphabet.space is not None:
                characters.append(Character(" ", first, first + 1, 1))
            characters += [c._replace(start=first + c.start, end=first + c.end) for c in part]
        return [hypothesis_of(characters, sum(ranked[0][1] for _, ranked in found))]

    def paths(self, samples: Floats, frames: Floats) -> list[TokenPath]:
        """For a clip that fits the window, best first. None where CTC hears no speech."""
        search, weights = self.joint
        silent = [n for n in (self.alphabet.blank, self.alphabet.space) if n is not None]
        if not (np.exp(frames[:, silent]).sum(axis=1) < 1 - _FAINTEST_LETTER).any():
            return []
        if weights.is_stock and not self._boosts:
            return [search.greedy(samples)]
        (guide,) = self.decode(frames)
        if weights.ctc and not guide.text:
            return []
        return search.joint(samples, native.PrefixScorer(self._weighted, frames), guide, weights)

    def _start_with(self, boosts: dict[str, float]) -> None:
        super()._start_with(boosts)
        self._weighted = self._text_model(boosts, self.joint.weights.scorer)

    def _ranked(
        self, samples: Floats, frames: Floats, count: int
    ) -> list[tuple[list[Character], float]]:
        paths = self.paths(samples, frames)[:count]
        if not paths:  # nothing was said, or nothing that Whisper can write was allowed
            paths = [TokenPath(text=h.text, score=h.score) for h in self.decode(frames, count)]
        return [(list(self._timed(path, frames)), path.score) for path in paths]

    def _timed(self, path: TokenPath, frames: Floats) -> Iterator[Character]:
        """By CTC. A character's probability is Whisper's and CTC's, weighted as in the search."""
        search, share = self.joint.search, self.joint.weights.ctc if path.tokens else 1
        units = self.alphabet.split(path.text)
        spellings = [search.labels_of(unit) for unit in units]
        labels = [label for spelling in spellings for label in spelling]
        if labels and (states := force_align(frames, labels)) is not None:
            starts, ends = label_frames(states, len(labels))
        else:  # the frames are too few
            starts = np.arange(len(labels)) * len(frames) // max(len(labels), 1)
            ends = starts + 1
        by_ctc = [frames[a:b, n].max() for a, b, n in zip(starts, ends, labels, strict=True)]
        by_whisper = search.character_log_probs(path) if path.tokens else np.zeros(len(path.text))
        label = offset = start = end = 0
        for unit, spelling in zip(units, spellings, strict=True):
            after = label + len(spelling)
            if spelling:
                start, end = int(starts[label]), int(ends[after - 1])
            log_prob = share and share * sum(by_ctc[label:after])
            log_prob += (1 - share) * by_whisper[offset]
            yield Character(unit, start, max(end, start + 1), math.exp(log_prob))
            label, offset = after, offset + len(unit)


def decode_clips(
    decoder: "AnyDecoder", clips: Iterable[Floats], outputs: Sequence[Floats], n_best: int = 1
) -> list[list[Hypothesis]]:
    """The `clips` that gave the `outputs` are read only if the decoder needs them."""
    if not isinstance(decoder, JointDecoder):
        return decoder.decode_batch(outputs, n_best)
    return [decoder.decode_audio(*pair, n_best) for pair in zip(clips, outputs, strict=True)]
