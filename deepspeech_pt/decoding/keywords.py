"""Finds words and phrases in log-probabilities. native/keywords/spotter.h has the method.

The constants were chosen on dev rows of Mboshi, Czech and English, with models of 4% to 47% CER.
"""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import keywords as native
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.decoder import Decoder, is_unspaced
from deepspeech_pt.text.alphabet import Alphabet, describe_character
from deepspeech_pt.text.normaliser import Normaliser

_LONGEST_KEYWORD, _MOST_KEYWORDS = 200, 5000  # characters, and in a list
_MOST_SPELLINGS = 16
_EXAMPLE_SPELLINGS, _NATS_PER_LETTER = 8, 2.0  # the second evens out spellings of unlike lengths

# A network of little speech is too sure of its letters, and favours the common ones. A letter that
# it adds is weaker evidence against a keyword than one that it lacks.
_TEMPERATURE, _PRIOR_WEIGHT, _BLANK_WEIGHT = 1.15, 0.45, 0.65
_LOWEST = -255 / native.COSTS_PER_NAT
_SURE_BLANK, _MOST_POOLED = math.log(0.97), 4  # so many such frames share a record

# Costs, in nats.
_MISSING_EDGE = 3.0
_PER_SECOND, _PER_SECOND_SQUARED = 0.5, 4.0  # of a record, so that no hit spans a long pause

# A score is 0.5 at a cost of _EVEN * letters ** _GROWTH, and its odds go as the cost ** -_SLOPE.
_EVEN, _GROWTH, _SLOPE, _OFFSET = 0.52, 1.3, 4.0, 0.5

Records = NDArray[np.uint8]  # [records, bytes]


class Keyword(NamedTuple):
    text: str  # as it was given
    spellings: Sequence[tuple[list[int], float]]  # each one's labels and weight
    letters: float
    open_start: bool = False  # it may begin inside a word
    open_end: bool = False

    def score(self, probability: float) -> float:
        cost = max(_OFFSET - math.log(probability), 0)
        return float(1 / (1 + (cost / self._even) ** _SLOPE))

    def least_probability(self, score: float) -> float:
        cost = self._even * (1 / score - 1) ** (1 / _SLOPE) if score else math.inf
        return math.exp(_OFFSET - cost)

    @property
    def _even(self) -> float:
        return float(_EVEN * self.letters**_GROWTH)


def typed_keywords(texts: Iterable[str], model: ModelDescription) -> list[Keyword]:
    """Each once. A `*` at either end lets it begin or end inside a word."""
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else []
    if not listed or not all(isinstance(text, str) for text in listed):
        raise InputError("keywords must be a list of texts, as in ['hey computer'].")
    if len(listed) > _MOST_KEYWORDS:
        raise InputError(f"There may be {_MOST_KEYWORDS:,} keywords at a time. Give fewer.")
    normalise = Normaliser(model.alphabet, model.text_rules)
    return [_typed(str(text), model.alphabet, normalise) for text in dict.fromkeys(listed)]


def _typed(text: str, alphabet: Alphabet, normalise: Normaliser) -> Keyword:
    if len(text) > _LONGEST_KEYWORD:
        raise InputError(f"{text[:40]!r}... has over {_LONGEST_KEYWORD} characters. Shorten it.")
    typed = " ".join(text.split())
    bare = typed if "*" in alphabet.labels and not alphabet.bytes_mode else typed.strip("*")
    cases = (bare, bare.lower(), bare.capitalize(), bare.title(), bare.upper())
    forms = list(dict.fromkeys(" ".join(normalise(case).split()) for case in cases))
    if not (known := [form for form in forms if not alphabet.unknown(form)]):
        raise InputError(
            f"The model cannot spell {text!r}: its alphabet has no "
            f"{describe_character(alphabet.unknown(forms[0])[0][0])}. Write it as it is spoken, "
            "in the model's letters."
        )
    if not known[0]:
        raise InputError(f"{text!r} has no letters to search for. Give a word.")
    spelt = dict.fromkeys(each for form in known if form for each in normalise.spellings(form))
    spellings = [(alphabet.encode(each), 1.0) for each in list(spelt)[:_MOST_SPELLINGS]]
    ends = (
        typed[end] != bare[end] or alphabet.space is None or is_unspaced(known[0][end])
        for end in (0, -1)
    )
    return Keyword(text, spellings, _letters(known[0], alphabet), *ends)


def spoken_keyword(name: str, log_probs: Floats, alphabet: Alphabet) -> Keyword:
    """The likeliest spellings of an example. The model's mistakes in it tend to come again."""
    heard = Decoder(alphabet, None, 64).decode_batch([log_probs], _EXAMPLE_SPELLINGS)[0]
    if not 0 < len(heard[0].text) <= _LONGEST_KEYWORD:
        raise InputError(
            f"{name}: the model hears {'too many' if heard[0].text else 'no'} letters in it. Give "
            "a clip of one word or a few."
        )
    heard = [each for each in heard if each.text]
    letters = np.array([_letters(each.text, alphabet) for each in heard])
    shares = np.exp(_log_softmax(np.array([[each.score for each in heard]], np.float32))[0])
    weights = shares * np.exp(_NATS_PER_LETTER * (letters - letters.max()))
    spellings = [
        (alphabet.encode(each.text), weight)
        for each, weight in zip(heard, (weights / weights.sum()).tolist(), strict=True)
    ]
    return Keyword(name, spellings, float(weights @ letters / weights.sum()), True, True)


def _letters(text: str, alphabet: Alphabet) -> float:
    """An ideograph or a syllable says as much as two letters."""
    return len(alphabet.split(text)) + sum(unicodedata.east_asian_width(c) == "W" for c in text)


def spotter_for(
    keywords: Sequence[Keyword], model: ModelDescription, threshold: float
) -> native.Spotter:
    """`take` gives rows of a keyword's number, its first frame, its end and its probability."""
    seconds = np.arange(256) * model.seconds_per_output_frame
    return native.Spotter(
        [
            (number, labels, weight, keyword.open_start, keyword.open_end)
            for number, keyword in enumerate(keywords)
            for labels, weight in keyword.spellings
        ],
        [keyword.least_probability(threshold) for keyword in keywords],
        blank=model.alphabet.blank,
        edges=_edges(model.alphabet),
        missing_edge=math.exp(-_MISSING_EDGE),
        decay=np.exp(-_PER_SECOND * seconds - _PER_SECOND_SQUARED * seconds**2).tolist(),
    )


def _edges(alphabet: Alphabet) -> list[int]:
    """The labels that part words, the space first."""
    return [alphabet.labels.index(mark) for mark in " ,.;?" if mark in alphabet.labels]


def label_prior(log_probs: Floats) -> Floats:
    """The sum over the frames. Its mean shows which labels the network leans to in this audio."""
    total: Floats = np.maximum(log_probs[:, :-1], _LOWEST).sum(axis=0)
    return total


def records_of(log_probs: Floats, prior: Floats | None = None) -> Records:
    """A stream gives its mean `label_prior` so far, and gets a record for each frame."""
    log_probs = np.maximum(np.nan_to_num(log_probs, nan=-30), -30)
    leaning = label_prior(log_probs) / max(len(log_probs), 1) if prior is None else prior
    labels, blank = log_probs[:, :-1], log_probs[:, -1:]
    any_label = np.log(np.exp(labels).sum(axis=1, keepdims=True))
    evened = (labels - _PRIOR_WEIGHT * leaning) / _TEMPERATURE
    labels = _log_softmax(evened.astype(np.float32)) + any_label
    blank, spans = blank * _BLANK_WEIGHT, np.ones(len(blank), int)
    if prior is None and len(log_probs):
        is_sure, frames = log_probs[:, -1] > _SURE_BLANK, np.arange(len(blank))
        into_run = frames - 1 - np.maximum.accumulate(np.where(is_sure, -1, frames))
        starts = np.flatnonzero(~is_sure | (into_run % _MOST_POOLED == 0))
        labels = np.log(np.add.reduceat(np.exp(labels), starts))
        blank = np.add.reduceat(blank, starts)
        spans = np.diff(starts, append=len(frames))
    return _packed(np.hstack([labels, blank]), spans)


def pause_records(frames: int, alphabet: Alphabet) -> Records:
    """For what the network did not hear. It begins and ends with a word's edge."""
    whole, rest = divmod(max(frames, 0), 255)
    spans = np.array([0, *[255] * whole, *[rest] * bool(rest), 0] if frames > 0 else [0])
    scores = np.full((2, len(alphabet) + 1), _LOWEST, np.float32)
    scores[:, alphabet.blank] = scores[1, _edges(alphabet)[:1]] = 0
    records: Records = _packed(scores, np.zeros(2, int))[(spans == 0).astype(int)]
    records[:, native.CLASSES + 1] = spans
    return records


def _packed(scores: Floats, spans: NDArray[np.int_]) -> Records:
    count = scores.shape[1]
    if count > native.CLASSES:
        order = np.argpartition(-scores, native.CLASSES - 1, axis=1)
        classes, others = np.split(order, [native.CLASSES], axis=1)
        rest = np.log(np.exp(np.take_along_axis(scores, others, 1)).mean(axis=1, keepdims=True))
    else:
        classes = np.tile(np.arange(native.CLASSES) % count, (len(scores), 1))
        rest = np.full((len(scores), 1), _LOWEST, np.float32)
    kept = np.hstack([np.take_along_axis(scores, classes, 1), rest])
    costs = np.rint(kept.clip(_LOWEST, 0) * -native.COSTS_PER_NAT)
    high_bytes = [classes >> 8] if count > 256 else []
    return np.column_stack([costs, spans, classes & 255, *high_bytes]).astype(np.uint8, order="C")


def _log_softmax(scores: Floats) -> Floats:
    scores = scores - scores.max(axis=1, keepdims=True)
    normalised: Floats = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return normalised
