"""What a model got right and wrong on a set of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import char_distance, word_distance

Emission = tuple[int, Floats, float]  # row number, log-probabilities, CTC loss

_ROWS_DECODED_TOGETHER = 32
FEWEST_WORDS_IN_A_LEAK = 4  # shorter sentences recur in any text


@dataclass(frozen=True)
class RowResult:
    row: Row
    reference: str
    hypothesis: str
    loss: float
    word_distance: int
    char_distance: int

    @classmethod
    def compare(cls, row: Row, hypothesis: str, loss: float) -> "RowResult":
        reference = row.transcript or ""
        words, chars = word_distance(reference, hypothesis), char_distance(reference, hypothesis)
        return cls(row, reference, hypothesis, loss, words, chars)

    @property
    def word_length(self) -> int:
        return len(self.reference.split())

    @property
    def char_length(self) -> int:
        return len(self.reference)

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
class SetResult:
    name: str
    rows: Sequence[RowResult]
    left_out: int = 0
    coverage: ScorerCoverage | None = None
    without_scorer: "SetResult | None" = None

    @property
    def wer(self) -> float:
        return _ratio((row.word_distance, row.word_length) for row in self.rows)

    @property
    def cer(self) -> float:
        return _ratio((row.char_distance, row.char_length) for row in self.rows)

    @property
    def cer_without_spaces(self) -> float:
        pairs = [(r.reference.replace(" ", ""), r.hypothesis.replace(" ", "")) for r in self.rows]
        return _ratio((char_distance(*pair), len(pair[0])) for pair in pairs)

    @property
    def loss(self) -> float:
        return _ratio((row.loss, 1) for row in self.rows)

    @property
    def empty_share(self) -> float:
        return _ratio((not row.hypothesis.strip(), 1) for row in self.rows)


def score_rows(
    index: CorpusIndex,
    emissions: Iterable[Emission],
    decoder: AnyDecoder,
    plain: AnyDecoder | None = None,
) -> SetResult:
    """Rows come back in the manifest's order. One with no emission counts as left out.

    `plain`, a decoder with no scorer, decodes them too.
    """
    decoders = [decoder, plain] if plain else [decoder]
    scored: list[dict[int, RowResult]] = [{} for _ in decoders]
    remaining = iter(emissions)
    with progress(f"Testing on {index.name}", len(index)) as advance:
        while group := list(islice(remaining, _ROWS_DECODED_TOGETHER)):
            for each, results in zip(decoders, scored, strict=True):
                decoded = each.decode_batch([log_probs for _, log_probs, _ in group])
                for (number, _, loss), (best, *_) in zip(group, decoded, strict=True):
                    results[number] = RowResult.compare(index.row(number), best.text, loss)
            advance(len(group))
    rows, *plain_rows = ([results[number] for number in sorted(results)] for results in scored)
    coverage = _coverage(rows, decoder.scorer, decoder.alphabet) if decoder.scorer else None
    without = SetResult(index.name, plain_rows[0]) if plain else None
    return SetResult(index.name, rows, index.left_out + len(index) - len(rows), coverage, without)


def _coverage(rows: Sequence[RowResult], scorer: Scorer, alphabet: Alphabet) -> ScorerCoverage:
    words = [word for row in rows for word in row.reference.split()]
    known = {word: scorer.knows(word, alphabet) for word in set(words)}
    long_enough = [row.reference for row in rows if row.word_length >= FEWEST_WORDS_IN_A_LEAK]
    return ScorerCoverage(
        _ratio((not known[word], 1) for word in words),
        sum(map(scorer.has_seen, long_enough)),
    )


def _ratio(parts: Iterable[tuple[float, int]]) -> float:
    pairs = list(parts)
    return sum(amount for amount, _ in pairs) / max(sum(size for _, size in pairs), 1)
