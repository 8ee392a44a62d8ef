"""What a model got right and wrong on a set of rows, and how sure those figures are."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deepspeech_pt._native import alignment
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.decoding.greedy import GreedyDecoder
from deepspeech_pt.decoding.joint import JointDecoder, decode_clips
from deepspeech_pt.decoding.phrases import PhraseDecoder
from deepspeech_pt.decoding.whisper import SAMPLE_RATE
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import Edits, char_distance, char_length, word_edits
from deepspeech_pt.text.rules import Replacer, TextRules

_ROWS_DECODED_TOGETHER = 32
_RESAMPLES = 1000
_FEWEST_SPEAKERS_RESAMPLED = 10  # with fewer, resampling them gives too narrow an interval
_SPEAKERS_SHOWN = 12


class Estimate(NamedTuple):
    """A rate and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True)
class RowResult:
    row: Row
    reference: str
    hypothesis: str
    loss: float
    word_edits: Edits
    char_distance: int

    @classmethod
    def compare(cls, row: Row, hypothesis: str, loss: float) -> "RowResult":
        reference = row.transcript or ""
        words, chars = word_edits(reference, hypothesis), char_distance(reference, hypothesis)
        return cls(row, reference, hypothesis, loss, words, chars)

    @property
    def word_distance(self) -> int:
        return sum(self.word_edits)

    @property
    def word_length(self) -> int:
        return len(self.reference.split())

    @property
    def char_length(self) -> int:
        return char_length(self.reference)

    @property
    def wer(self) -> float:
        return self.word_distance / max(self.word_length, 1)

    @property
    def cer(self) -> float:
        return self.char_distance / max(self.char_length, 1)


@dataclass(frozen=True)
class ScorerCoverage:
    unknown_word_share: float
    sentences_seen: int  # test sentences that the scorer's text appears to hold


@dataclass(frozen=True)
class Standing:
    """How new a set's rows are to the model."""

    heard: int = 0  # rows that were left out, since it has learnt from their audio
    is_training_error: bool = False  # it has learnt from them all, and they stayed
    speakers: int = 0  # that can be told from those of training
    known_speakers: frozenset[str] = frozenset()  # those of them that training has too
    is_agreement: bool = False  # a model wrote the transcripts

    @property
    def is_accuracy(self) -> bool:
        return not (self.is_training_error or self.is_agreement)

    @property
    def voices(self) -> Literal["new", "in training", "unknown"]:
        if self.is_training_error or self.known_speakers:
            return "in training"
        return "new" if self.speakers else "unknown"

    def __str__(self) -> str:
        """For after a figure."""
        if self.is_training_error:
            return "This is training error: the model has learnt from all of this audio."
        if self.is_agreement:
            return "This is agreement with the model that labelled these rows, not accuracy."
        voices = "The speakers are not known, so their voices may be in training too."
        if self.speakers:
            known, total = len(self.known_speakers), self.speakers
            voices = (
                f"{known} of the {total} voices are also in training, "
                "so expect more errors on new ones."
            )
            if known == total:
                voices = "These voices are also in training, so expect more errors on new ones."
            elif not known:
                these = f"these {total} speakers" if total > 1 else "this speaker"
                voices = f"The model has never heard {these}."
        heard = f" {self.heard:,} more rows were left out, as it has learnt from their audio."
        return voices + heard * bool(self.heard)


@dataclass(frozen=True)
class SetResult:
    name: str
    rows: Sequence[RowResult]
    left_out: int = 0
    coverage: ScorerCoverage | None = None
    without_scorer: "SetResult | None" = None
    decoder: str = ""  # in words
    replacer: Callable[[str], str] | None = None  # that ran on the outputs
    standing: Standing = Standing()
    stock: "SetResult | None" = None  # Whisper's, on the same rows

    @property
    def has_replacements(self) -> bool:
        return self.replacer is not None

    @property
    def wer(self) -> float:
        return _ratio((row.word_distance, row.word_length) for row in self.rows)

    @property
    def cer(self) -> float:
        return _ratio((row.char_distance, row.char_length) for row in self.rows)

    @property
    def word_edits(self) -> Edits:
        return Edits(*map(sum, zip(*(row.word_edits for row in self.rows), strict=True)))

    @property
    def word_length(self) -> int:
        return sum(row.word_length for row in self.rows)

    @property
    def cer_without_spaces(self) -> float:
        pairs = [(r.reference.replace(" ", ""), r.hypothesis.replace(" ", "")) for r in self.rows]
        return _ratio((char_distance(*pair), char_length(pair[0])) for pair in pairs)

    @property
    def loss(self) -> float:
        """A row that is too fast for the model has none."""
        return _ratio((row.loss, 1) for row in self.rows if math.isfinite(row.loss))

    @property
    def empty_share(self) -> float:
        return _ratio((not row.hypothesis.strip(), 1) for row in self.rows)

    @cached_property
    def speakers(self) -> dict[str, list[RowResult]]:
        """Empty unless there are several."""
        found: dict[str, list[RowResult]] = {}
        for result in self.rows:
            found.setdefault(result.row.speaker or "unknown", []).append(result)
        return found if len(found) > 1 else {}

    @property
    def resampled(self) -> str:
        """One speaker's errors go together (Liu and Peng 2020), so whole speakers if possible."""
        are_known = all(result.row.speaker for result in self.rows)
        return (
            "speakers" if are_known and len(self.speakers) >= _FEWEST_SPEAKERS_RESAMPLED else "rows"
        )

    @cached_property
    def estimates(self) -> list[Estimate]:
        """Of WER and CER."""
        by_speaker = self.resampled == "speakers"
        groups = self.speakers.values() if by_speaker else ([row] for row in self.rows)
        counts = [
            [(r.word_distance, r.char_distance, r.word_length, r.char_length) for r in group]
            for group in groups
        ]
        errors, lengths = np.hsplit(np.array([np.sum(group, 0) for group in counts]), 2)
        return bootstrap(errors, lengths)

    def records(self) -> Iterator[dict[str, Any]]:
        """One for each row. DeepSpeech's keys come first."""
        for result in self.rows:
            row = result.row
            yield {
                "wav_filename": str(row.clip),
                "src": result.reference,
                "res": result.hypothesis,
                "loss": result.loss if math.isfinite(result.loss) else None,
                "wer": result.wer,
                "cer": result.cer,
                "word_distance": result.word_distance,
                "word_length": result.word_length,
                "char_distance": result.char_distance,
                "char_length": result.char_length,
                **result.word_edits._asdict(),
                "utterance_id": row.utterance_id,
                "speaker": row.speaker,
                "set": self.name,
                "voice_in_training": self.standing.is_training_error
                or row.speaker in self.standing.known_speakers,
            }

    def worst_speakers(self) -> list["SetResult"]:
        parts = [SetResult(name, rows) for name, rows in self.speakers.items()]
        return sorted(parts, key=lambda part: -part.cer)[:_SPEAKERS_SHOWN]

    def rescored(
        self, for_scoring: Sequence[tuple[str, str]], rules: TextRules, trained: TextRules
    ) -> "SetResult":
        """`for_scoring` run on both sides. The references have been through `rules`, so the
        outputs go through those of them that the model was not `trained` with.
        """
        new = [pair for pair in rules.replacements if pair not in trained.replacements]
        if not (new or for_scoring):
            return self
        on_outputs, on_both = scoring_replacer(new), scoring_replacer(for_scoring)

        def replacer(output: str) -> str:
            return on_both(on_outputs(output))

        rows = [
            RowResult.compare(
                r.row._replace(transcript=on_both(r.reference)),
                replacer(r.hypothesis),
                r.loss,
            )
            for r in self.rows
        ]
        plain = self.without_scorer and self.without_scorer.rescored(for_scoring, rules, trained)
        stock = self.stock and self.stock.rescored(for_scoring, rules, rules)
        return replace(self, rows=rows, without_scorer=plain, stock=stock, replacer=replacer)


def score_rows(
    index: CorpusIndex,
    outputs: Iterable[tuple[int, Floats]],
    decoder: AnyDecoder,
    plain: AnyDecoder | None = None,
) -> SetResult:
    """Rows come back in the manifest's order.

    `plain`, a decoder with no scorer, decodes them too.
    """
    decoders = [decoder, plain] if plain else [decoder]
    scored: list[dict[int, RowResult]] = [{} for _ in decoders]
    remaining = iter(outputs)
    with progress(f"Testing on {index.name}", len(index)) as advance:
        while group := list(islice(remaining, _ROWS_DECODED_TOGETHER)):
            numbers, clips = zip(*group, strict=True)
            rows_read = [index.row(number) for number in numbers]
            losses = [
                row_loss(*pair, decoder.alphabet) for pair in zip(rows_read, clips, strict=True)
            ]
            for each, results in zip(decoders, scored, strict=True):
                audio = (load(row.clip, SAMPLE_RATE) for row in rows_read)
                texts = [best.text for best, *_ in decode_clips(each, audio, clips)]
                compared = map(RowResult.compare, rows_read, texts, losses)
                results.update(zip(numbers, compared, strict=True))
            advance(len(group))
    rows, *plain_rows = ([results[number] for number in sorted(results)] for results in scored)
    coverage = _coverage(rows, decoder.scorer, decoder.alphabet) if decoder.scorer else None
    without = SetResult(index.name, plain_rows[0]) if plain else None
    return SetResult(index.name, rows, index.left_out, coverage, without, in_words(decoder))


def in_words(decoder: AnyDecoder) -> str:
    if isinstance(decoder, GreedyDecoder):
        return "greedy decoding"
    if isinstance(decoder, PhraseDecoder):
        return "a phrase list"
    search = "pyctcdecode"
    if isinstance(decoder, JointDecoder):
        search = f"joint search of CTC and {decoder.joint.search.whisper.header.name}"
    elif isinstance(decoder, Decoder):
        search = f"beam search of width {decoder.beam_width}"
    return f"{search} with {decoder.scorer.path.name if decoder.scorer else 'no scorer'}"


def scoring_replacer(pairs: Sequence[tuple[str, str]]) -> Callable[[str], str]:
    """A rule for a combining mark also finds it inside a composed letter."""
    if not pairs:
        return str
    marks = {ord(old): new for old, new in pairs if len(old) == 1 and unicodedata.combining(old)}
    replacer = Replacer(pairs)

    def replaced(text: str) -> str:
        decomposed = unicodedata.normalize("NFD", replacer(text)).translate(marks)
        return " ".join(unicodedata.normalize("NFC", decomposed).split())

    return replaced


def bootstrap(errors: ArrayLike, lengths: ArrayLike) -> list[Estimate]:
    """For each column of [units, rates], by resampling the units (Bisani and Ney 2004)."""
    counts, generator = np.hstack([errors, lengths]).astype(float), np.random.default_rng(0)
    units = len(counts)
    draws = (
        np.bincount(generator.integers(units, size=units), None, units) for _ in range(_RESAMPLES)
    )
    wrong, total = np.hsplit(np.array([counts.sum(0), *(draw @ counts for draw in draws)]), 2)
    rates = wrong / np.maximum(total, 1)
    bounds = np.percentile(rates[1:], [2.5, 97.5], axis=0)
    return [Estimate(*column) for column in np.vstack([rates[0], bounds]).T.tolist()]


def ctc_loss(log_probs: Floats, labels: ArrayLike) -> float:
    """-ln P(labels), in the memory of one frame's states."""
    return alignment.ctc_loss(np.ascontiguousarray(log_probs), np.array(labels, np.int32))


def row_loss(row: Row, log_probs: Floats, alphabet: Alphabet) -> float:
    """Of the transcript without any letters that the alphabet lacks."""
    text = row.transcript or ""
    while unknown := alphabet.unknown(text):
        text = text.translate(dict.fromkeys(map(ord, "".join(unknown))))
    return ctc_loss(log_probs, alphabet.encode(text)) if len(log_probs) else math.inf


def _coverage(rows: Sequence[RowResult], scorer: Scorer, alphabet: Alphabet) -> ScorerCoverage:
    words = [word for row in rows for word in row.reference.split()]
    known = {word: scorer.knows(word, alphabet) for word in set(words)}
    return ScorerCoverage(
        _ratio((not known[word], 1) for word in words),
        scorer.count_leaked(row.reference for row in rows),
    )


def _ratio(parts: Iterable[tuple[float, int]]) -> float:
    pairs = list(parts)
    return sum(amount for amount, _ in pairs) / max(sum(size for _, size in pairs), 1)


@dataclass(frozen=True)
class Figures:
    """What may be told to others of a result."""

    name: str
    rows: int
    decoder: str
    wer: Estimate
    cer: Estimate
    remarks: str
    is_accuracy: bool  # and neither training error nor agreement

    @classmethod
    def of(cls, result: SetResult) -> "Figures":
        replaced = " Replacements ran on both sides first." * result.has_replacements
        wer, cer = result.estimates
        said = f"{result.standing}{replaced}", result.standing.is_accuracy
        return cls(Path(result.name).name, len(result.rows), result.decoder, wer, cer, *said)
