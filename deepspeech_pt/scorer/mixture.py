"""A scorer of several texts, each of which counts by how well it foretells the dev sentences.

Joined, a few transcripts or a page of jargon would drown in a large general text. So the model of
all the sentences is mixed with one of each smaller text, and of each word list.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from deepspeech_pt._native import ngram
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.scorer.cleaning import Cleaner
from deepspeech_pt.scorer.estimator import Estimator
from deepspeech_pt.scorer.interpolation import interpolation_weights
from deepspeech_pt.scorer.private import PrivateText
from deepspeech_pt.scorer.spelling import SpeltText, TextSample
from deepspeech_pt.scorer.vocabulary import scores_characters, spellable, warn_of_unspellable
from deepspeech_pt.scorer.word_lists import WordList, unigram_table
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.rules import TextRules

_MOST_PARTS = 8  # the smallest files. A dev set could not tell the weights of many more
_MOST_TOKENS_IN_A_PART = 20_000_000
_LARGEST_SHARE_OF_A_PART = 0.8  # the model of all the sentences is as good as a larger one's own
_BYTES_TO_MIX, _BYTES_FOR_EACH_MODEL = 60, 24  # for each n-gram


@dataclass
class _Part:
    estimator: Estimator
    sample: TextSample = field(default_factory=TextSample)


class MixedText(PrivateText):
    """The transcripts are one text, and each of `files` is another."""

    _sampled_characters = 16_000_000  # a language of long words needs them, to spell its new ones

    def __init__(
        self,
        blocks: Iterable[Block],
        files: Sequence[Path],
        lists: Sequence[WordList],
        dev: Sequence[str],
        transcripts: Iterable[str],
        alphabet: Alphabet,
        rules: TextRules,
        source: str,
        scratch: Path | None = None,
        left_out: Iterable[str] = (),
    ) -> None:
        """`blocks` hold the sentences of the manifests and of `files`."""
        self._dev, self._weights = dev, list[float]()
        self._apart = [None, *sorted(files, key=lambda file: file.stat().st_size)[:_MOST_PARTS]]
        self._parts: dict[Path | None, _Part] = {}
        by_character = scores_characters(alphabet)
        blocks = iter(blocks)
        first = next(blocks, None) if lists else None
        if lists and (by_character or not first):
            blocks = chain(blocks, *(each.blocks() for each in lists))
            self._apart += [each.path for each in lists if by_character][:_MOST_PARTS]
        blocks = chain([first] if first else [], blocks)
        super().__init__(blocks, transcripts, alphabet, rules, source, scratch, left_out)

        most = _LARGEST_SHARE_OF_A_PART * self._corpus.counts().sum()
        self._parts = {
            name: part
            for name, part in self._parts.items()
            if part.estimator.corpus.counts().sum() <= most and self._numbers_in(part)
        }
        self._lists: dict[Path, dict[str, float]] = {}
        for each in () if by_character else lists:
            self._take_list(each, Cleaner(alphabet, rules))

    def estimate(self, order: int) -> ngram.Table:
        if not (self._parts or self._lists):
            return super().estimate(order)
        size, private = len(self.vocabulary) + 2, len(self._cleaner.withheld)  # <unk> and </s>
        numbers = list(self.vocabulary.values())
        tables = [self._estimator.estimate(numbers, order, private, size)]
        for name, part in self._parts.items():
            numbers = self._numbers_in(part)
            tables.append(part.estimator.estimate(numbers, order, 0 if name else private, size))
        tables += [unigram_table(counts, size) for counts in self._lists.values()]
        needed = sum(tables[0].counts) * (_BYTES_TO_MIX + _BYTES_FOR_EACH_MODEL * len(tables))
        if needed > self._estimator.room:
            warn("There is too little memory to mix so much text, so it is only joined. Use less.")
            return tables[0]
        if not self._weights:
            self._weights = interpolation_weights(tables, self._dev_units())
        return ngram.mix(tables, self._weights)

    @property
    def weights(self) -> dict[str, float]:
        """By each text's name, once a mixture has been estimated."""
        names = ["all the sentences", *(name or "the transcripts" for name in self._parts)]
        return dict(zip(map(str, [*names, *self._lists]), self._weights, strict=False))

    def _spelt_texts(self) -> list[SpeltText]:
        parts = (
            self._with_words(sentences, 0 if name else len(sentences))
            for name, part in self._parts.items()
            if (sentences := part.sample.sentences())
        )
        lists = (SpeltText(TextSample.of_words(counts)) for counts in self._lists.values())
        return [*super()._spelt_texts(), *parts, *lists]

    def _dev_sentences(self) -> Sequence[str]:
        return self._dev

    def _add(self, text: str, source: Path | None) -> None:
        super()._add(text, source)
        if text and source in self._apart:
            if source not in self._parts:
                self._parts[source] = _Part(self._estimator.another())
            part = self._parts[source]
            part.estimator.add(text)
            part.sample.add(text)
            if part.estimator.corpus.counts().sum() > _MOST_TOKENS_IN_A_PART:
                self._apart.remove(source)
                del self._parts[source]

    def _numbers_in(self, part: _Part) -> list[int]:
        words = enumerate(part.estimator.corpus.words())
        return [number for number, word in words if word in self.vocabulary]

    def _take_list(self, listed: WordList, cleaner: Cleaner) -> None:
        counts = listed.counts(cleaner)
        kept = {word: counts[word] for word in spellable(list(counts), self.alphabet)}
        lost = [word for word in counts if word not in kept]
        warn_of_unspellable(lost, len(counts), str(listed.path))
        note(f"{listed.path} is a list of {len(kept):,} words{' with counts' * listed.has_counts}.")
        if kept:
            self._lists[listed.path] = kept
            self.vocabulary = dict.fromkeys(kept, 0) | self.vocabulary

    def _dev_units(self) -> list[list[str]]:
        if not scores_characters(self.alphabet):
            return [sentence.split() for sentence in self._dev]
        return list(map(list if self.alphabet.bytes_mode else self.alphabet.split, self._dev))
