"""Scorers that can be handed on: no transcript in their text can be read back from them.

An n-gram model lists each n-gram of its text, and those of a small text chain into its sentences.
So a transcript counts once, and an n-gram of words or letters that only one has is pruned, unless
it lies within a word. Its probability goes to the back-off, which tells how often its context
occurred, but not with what.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.cleaning import Cleaner
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.spelling import Spelling, SpeltText
from deepspeech_pt.scorer.trailer import SentenceSample
from deepspeech_pt.scorer.vocabulary import scores_characters
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.written_counts import PHRASE

_MOST_PRESUMED = 1_000_000  # lines of plain text that count as transcripts, where none are known


class PrivateText(CountedText):
    """Its transcripts are the manifests' blocks, which must come first, and any line that is one of
    theirs or of `transcripts`. Other text loses nothing, unless there are none to tell it from.
    """

    def __init__(
        self,
        blocks: Iterable[Block],
        transcripts: Iterable[str],
        alphabet: Alphabet,
        rules: TextRules,
        source: str,
        scratch: Path | None = None,
        left_out: Iterable[str] = (),
    ) -> None:
        """The sentences of `left_out` leave the text, unless they are `transcripts` or one word."""
        self._cleaner = _WithholdingCleaner(alphabet, rules, transcripts, left_out)
        super().__init__(blocks, alphabet, rules, source, scratch=scratch)
        if not scores_characters(alphabet):
            self._drop_unshared_phrases()

    @property
    def lines_left_out(self) -> int:
        return self._cleaner.lines_left_out

    def estimate(self, order: int) -> ngram.Table:
        vocabulary = list(self.vocabulary.values())
        return self._estimator.estimate(vocabulary, order, len(self._cleaner.withheld))

    def scorer(
        self, path: Path, trie: NDArray[np.uint8], spelling: Spelling | None, closed: bool = False
    ) -> Scorer:
        """Without the sentences' fingerprints, which would confirm a guess."""
        scorer = super().scorer(path, trie, spelling, closed)
        trailer = replace(scorer.trailer, sentences=SentenceSample(), is_private=True)
        return replace(scorer, trailer=trailer)

    def _count(self, blocks: Iterable[Block], cleaner: Cleaner) -> None:
        super()._count(blocks, self._cleaner)
        self._add("".join(f"{line}\n" for line in self._cleaner.withheld.values()), None)

    def _spelt_texts(self) -> list[SpeltText]:
        ((sentences, _),) = super()._spelt_texts()
        withheld = self._cleaner.withheld
        return [self._with_words(sentences, sum(_key(each) in withheld for each in sentences))]

    def _with_words(self, sentences: Sequence[str], private: int) -> SpeltText:
        """The scorer lists its words anyway, so the letters within one need not be pruned."""
        words = {word for line in sentences[len(sentences) - private :] for word in line.split()}
        return SpeltText([*sorted(words & self.vocabulary.keys()), *sentences], private)

    def _drop_unshared_phrases(self) -> None:
        lines, counts = self._cleaner.withheld.values(), self._corpus.counts()
        found = Counter(word for line in lines for word in set(line.split()))
        for words in map(Counter, map(str.split, lines)):
            for word, count in words.items():
                is_unshared = found[word] == 1 and counts[self.vocabulary.get(word, 0)] == count
                if is_unshared and PHRASE.search(word):
                    del self.vocabulary[word]
        if not self.vocabulary:  # the file needs a word, which the model may take for <unk>
            self.vocabulary[max(self.alphabet.labels)] = 0


class _WithholdingCleaner(Cleaner):
    """Keeps back the transcripts, one of each, for the end of the corpus."""

    def __init__(
        self,
        alphabet: Alphabet,
        rules: TextRules,
        transcripts: Iterable[str],
        left_out: Iterable[str],
    ) -> None:
        super().__init__(alphabet, rules)
        self.withheld: dict[str, str] = {}
        # Replacements may change them again, as they would a copy of them in the text.
        text = "\n".join(transcripts)
        again = Cleaner(alphabet, rules)(Block(text, Path(), is_transcript=True))
        self._known = set(map(_key, f"{text}\n{again}".split("\n"))) - {""}
        self._left_out = {_key(s) for s in left_out if " " in s or PHRASE.search(s)} - self._known
        self.lines_left_out = 0

    def __call__(self, block: Block) -> str:
        others = []
        for line in super().__call__(block).split("\n"):
            if not (key := _key(line)):
                continue
            if key in self._left_out:
                self.lines_left_out += 1
                continue
            if block.is_transcript:
                self._known.add(key)
            is_presumed = not self._known and len(self.withheld) < _MOST_PRESUMED
            if is_presumed or key in self._known or key in self.withheld:
                self.withheld.setdefault(key, line)
            else:
                others.append(f"{line}\n")
        return "".join(others)


def _key(sentence: str) -> str:
    return "".join(sentence.split())
