"""From text to a scorer: normalise, count, estimate and write."""

import gzip
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.base.atomic import (
    all_or_none,
    atomic_path,
    require_writable_file,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.scorer.cleaning import MARKER, Cleaner
from deepspeech_pt.scorer.content import pieces_of
from deepspeech_pt.scorer.estimator import Estimator
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.settings import (
    CHARACTER_LM_ORDER,
    BuildSettings,
    EstimationSettings,
    needs_character_lm,
)
from deepspeech_pt.scorer.spelling import SAMPLED_CHARACTERS, Spelling, SpeltText, TextSample
from deepspeech_pt.scorer.trailer import SentenceSample, Trailer
from deepspeech_pt.scorer.vocabulary import (
    SPACE_MARKER,
    Acceptor,
    scores_characters,
    spellable,
    warn_of_unspellable,
)
from deepspeech_pt.scorer.workspace import scratch_for
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census
from deepspeech_pt.text.files import Block
from deepspeech_pt.text.rules import TextRules

_FIRST_WORD = 3  # in a corpus, after <unk>, <s> and </s>
_CHARACTERS_FOR_AN_ALPHABET = 500_000
_CHARACTERS_OF_A_LARGE_SAMPLE, _ORDER_FOR_A_LARGE_SAMPLE = 2 * SAMPLED_CHARACTERS, 9


def build_scorer(
    blocks: Iterable[Block], alphabet: Alphabet | None, rules: TextRules, settings: BuildSettings
) -> list[Path]:
    """Write the files that the settings ask for, and return their paths."""
    outputs, estimation = _checked_outputs(settings), settings.estimation
    source = str(settings.input_txt[0]) if len(settings.input_txt) == 1 else "--input_txt"
    text = CountedText(blocks, alphabet, rules, source, estimation, scratch_for(outputs))
    table = text.estimate(estimation.arpa_order)
    _note_changed_order(table, estimation.arpa_order)

    trie = text.trie_of(table)
    with all_or_none():
        if settings.package:
            closed = bool(settings.decoding.closed_vocabulary)
            spelling = None if closed else _chosen_spelling(text, estimation.spelling_order)
            alpha, beta = settings.decoding.weights()
            scorer = text.scorer(settings.package, trie, spelling, closed)
            write_scorer(replace(scorer, alpha=alpha, beta=beta))
        if settings.arpa:
            _write_arpa(table, settings.arpa)
        if settings.output_dir:
            binary, word_list = _parts_in(settings.output_dir, estimation.top_k)
            with atomic_path(binary) as partial, partial.open("wb") as file:
                file.writelines(pieces_of(trie))
            words = (SPACE_MARKER if word == " " else word for word in text.vocabulary)
            write_atomically(word_list, "".join(f"{word}\n" for word in words))
    counts = ngram.Model(trie).counts
    note(f"The model has {', '.join(f'{c:,} {n}-grams' for n, c in enumerate(counts, 1))}.")
    return outputs


class CountedText:
    """A text that has been read, checked and counted, from which scorers of any order are made.

    `source` names it in messages. A text too large for memory has nameless files in `scratch`.
    """

    _sampled_characters = SAMPLED_CHARACTERS  # for the character LM

    def __init__(
        self,
        blocks: Iterable[Block],
        alphabet: Alphabet | None,
        rules: TextRules,
        source: str,
        settings: EstimationSettings = EstimationSettings(),  # noqa: B008
        scratch: Path | None = None,
    ) -> None:
        self._rules, self._any_alphabet = rules, alphabet is None
        if alphabet is None:
            alphabet, blocks = _provisional_alphabet(iter(blocks), rules)
        self._estimator = Estimator(_units(alphabet), settings, scratch)
        self._corpus, self._sample = self._estimator.corpus, TextSample(self._sampled_characters)
        self._count(blocks, Cleaner(alphabet, rules))
        if self._any_alphabet:
            alphabet = _final_alphabet(alphabet, self._corpus.words()[_FIRST_WORD:])
        self.alphabet = alphabet
        self.vocabulary = _choose_vocabulary(self._corpus, alphabet, settings, source)

    @property
    def unseen_share(self) -> float:
        """Good and Turing's estimate of the words of a new text that this one lacks."""
        counts = self._corpus.counts()[_FIRST_WORD:]
        return float(np.sum(counts == 1) / counts.sum())

    def estimate(self, order: int) -> ngram.Table:
        return self._estimator.estimate(list(self.vocabulary.values()), order)

    def trie_of(self, table: ngram.Table) -> NDArray[np.uint8]:
        return self._estimator.trie_of(table)

    def spelling(self, order: int | None = None) -> Spelling | None:
        """None for a scorer of characters, which has no words to spell."""
        if scores_characters(self.alphabet):
            return None
        texts = self._spelt_texts()
        is_large = sum(map(len, texts[0].sentences)) > _CHARACTERS_OF_A_LARGE_SAMPLE
        order = order or (_ORDER_FOR_A_LARGE_SAMPLE if is_large else CHARACTER_LM_ORDER)
        return Spelling.mixed(texts, self.alphabet, order, self._dev_sentences())

    def scorer(
        self, path: Path, trie: NDArray[np.uint8], spelling: Spelling | None, closed: bool = False
    ) -> Scorer:
        """One that is not yet written."""
        sentences = SentenceSample.of(self._corpus, len(trie))
        penalty = 0.0 if spelling else None
        trailer = Trailer(
            self.alphabet, self._any_alphabet, closed, penalty, self._rules, sentences, spelling
        )
        model, bytes_mode = ngram.Model(trie), self.alphabet.bytes_mode
        parts = path, trie, model, trailer, self._acceptor
        return Scorer(*parts, bytes_mode=bytes_mode, all_sentences=self._sentences)

    @cached_property
    def _sentences(self) -> SentenceSample:
        return SentenceSample.of(self._corpus, file_bytes=2**40)

    @cached_property
    def _acceptor(self) -> Acceptor:
        return Acceptor.of_words(self.vocabulary, self.alphabet)

    def _count(self, blocks: Iterable[Block], cleaner: Cleaner) -> None:
        with progress("Reading the text", 100) as advance:
            shown = 0.0
            for block in blocks:
                self._add(cleaner(block), block.source)
                advance(100 * max(block.done - shown, 0))
                shown = max(block.done, shown)
        cleaner.report()

    def _add(self, text: str, source: Path | None) -> None:
        self._estimator.add(text)
        self._sample.add(text)

    def _spelt_texts(self) -> list[SpeltText]:
        return [SpeltText(self._sample.sentences() or list(self.vocabulary))]

    def _dev_sentences(self) -> Sequence[str]:
        return ()


def _checked_outputs(settings: BuildSettings) -> list[Path]:
    named = [("--package", settings.package), ("--arpa", settings.arpa)]
    if folder := settings.output_dir:
        named += [("--output_dir", part) for part in _parts_in(folder, settings.estimation.top_k)]
    inputs = [*settings.input_txt, settings.text.alphabet_config_path, settings.checkpoint_dir]
    taken = {path.resolve() for path in (*inputs, settings.text.text_replacements) if path}
    outputs = []
    for flag, path in named:
        if not path:
            continue
        if path.resolve() in taken:
            raise InputError(
                f"{flag} would overwrite {path}, which is in use. Choose another name."
            )
        require_writable_file(path, flag)
        taken.add(path.resolve())
        outputs.append(path)
    return outputs


def _parts_in(folder: Path, top_k: int | None) -> tuple[Path, Path]:
    return folder / "lm.binary", folder / (f"vocab-{top_k}.txt" if top_k else "vocab.txt")


def _units(alphabet: Alphabet) -> ngram.Units:
    if alphabet.bytes_mode:
        return ngram.Units.CHARACTERS_AND_SPACES
    has_words = alphabet.space is not None or alphabet.long_labels  # Cleaner parts such labels
    return ngram.Units.WORDS if has_words else ngram.Units.CHARACTERS


def _choose_vocabulary(
    corpus: ngram.Corpus, alphabet: Alphabet, settings: EstimationSettings, source: str
) -> dict[str, int]:
    """The words to keep, commonest first, with their numbers in the corpus."""
    words, counts = corpus.words(), corpus.counts()
    ranking = np.argsort(-counts[_FIRST_WORD:], kind="stable") + _FIRST_WORD
    number_of = {words[number]: number for number in ranking.tolist()}
    if corpus.overlong_words:
        warn(
            f"Left out {corpus.overlong_words:,} words of over {ngram.LONGEST_WORD:,} bytes from "
            f"{source}. For a script without spaces, use --bytes_output_mode."
        )
    if not number_of:
        raise InputError(f"{source} has no words. Give text with one sentence on each line.")
    found = list(number_of)
    if not (spelt := spellable(found, alphabet)) or spelt == [" "]:
        raise InputError(
            f"The alphabet spells none of the words in {source}, such as "
            f"{', '.join(repr(word[:40]) for word in found[:3])}. Check the text and the alphabet."
        )
    kept = set(spelt) if len(spelt) < len(found) else number_of
    warn_of_unspellable([word for word in found if word not in kept], len(found), source)

    numbers = np.array([number_of[word] for word in spelt[: settings.top_k]])
    numbers = numbers[counts[numbers] > settings.thresholds()[0]]
    if not len(numbers):
        raise InputError(f"--arpa_prune drops every word of {source}. Start it with 0.")
    total = counts[_FIRST_WORD:].sum()
    noun = "characters" if scores_characters(alphabet) else "words"
    note(
        f"Read {counts[_FIRST_WORD - 1]:,} sentences of {total:,} {noun}. The vocabulary of "
        f"{len(numbers):,} covers {counts[numbers].sum() / total:.2%} of them."
    )
    return {words[number]: number for number in numbers.tolist()}


def _chosen_spelling(text: CountedText, order: int | None) -> Spelling | None:
    if order and scores_characters(text.alphabet):
        note("--spelling_order has no effect: this scorer's words are single characters.")
    if order is not None:
        return text.spelling(order) if order else None
    if not needs_character_lm(len(text.vocabulary), text.unseen_share):
        return None
    if spelling := text.spelling():
        note(
            f"About {text.unseen_share:.0%} of the words of a new text will be new to it, so the "
            "scorer has a character LM to spell them (--spelling_order)."
        )
    return spelling


def _note_changed_order(table: ngram.Table, wanted: int) -> None:
    if table.order > wanted:
        note(f"KenLM's format has no order {wanted}, so the model's order is {table.order}.")
    elif table.order < wanted:
        note(
            f"There are no {table.order + 1}-grams to keep, so the model's order is {table.order}."
        )


def _write_arpa(table: ngram.Table, target: Path) -> None:
    with atomic_path(target) as partial, partial.open("wb") as file:
        if target.suffix.lower() != ".gz":
            return table.write_arpa(file.write)
        with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
            return table.write_arpa(packed.write)


def _provisional_alphabet(
    blocks: Iterator[Block], rules: TextRules
) -> tuple[Alphabet, Iterator[Block]]:
    """What training would derive from the start of this text, plus a space; and the text again."""
    census, sample = Census(rules), []
    for block in blocks:
        sample.append(block)
        for line in MARKER.sub(" ", block.text).split("\n"):
            if line:
                census.add(line)
        if sum(len(taken.text) for taken in sample) >= _CHARACTERS_FOR_AN_ALPHABET:
            break
    labels = census.alphabet().labels if census.has_labels() else string.ascii_lowercase
    return Alphabet(tuple(sorted({" ", *labels}))), chain(sample, blocks)


def _final_alphabet(provisional: Alphabet, words: list[str]) -> Alphabet:
    """With the letters that came later. English gets the order of DeepSpeech's own models."""
    characters = set("".join(words))
    letters = {c for c in characters if unicodedata.category(c)[0] in "LM"}
    labels = {" "} | letters | (characters & set(provisional.labels))
    english = f" {string.ascii_lowercase}'"
    return Alphabet(tuple(english if labels.issubset(english) else sorted(labels)))
