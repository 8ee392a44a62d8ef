"""From text to a scorer."""

import gzip
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from deepspeech_pt._native import ngram
from deepspeech_pt.base.atomic import atomic_path, require_writable_file, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.scorer.acceptor import Acceptor
from deepspeech_pt.scorer.cleaning import Cleaner, final_alphabet, provisional_alphabet
from deepspeech_pt.scorer.estimation import Estimator
from deepspeech_pt.scorer.package import write_package
from deepspeech_pt.scorer.sentences import SentenceSample
from deepspeech_pt.scorer.settings import BuildSettings
from deepspeech_pt.scorer.trailer import Trailer
from deepspeech_pt.scorer.units import SPACE_MARKER, spellable, warn_of_unspellable
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.source import Block

_FIRST_WORD = 3  # in a corpus, after <unk>, <s> and </s>


def build_scorer(
    blocks: Iterable[Block], alphabet: Alphabet | None, rules: TextRules, settings: BuildSettings
) -> list[Path]:
    """Write the files that the settings ask for, and return their paths."""
    outputs = _checked_outputs(settings)
    any_alphabet = alphabet is None
    if alphabet is None:
        alphabet, blocks = provisional_alphabet(iter(blocks), rules)
    beside = outputs[0].parent if settings.estimation.kenlm_bins else None
    with tempfile.TemporaryDirectory(prefix=".ds-scorer-", dir=beside) as scratch:
        estimator = Estimator(_units(alphabet), settings.estimation, Path(scratch))
        _count(iter(blocks), Cleaner(alphabet, rules), estimator)
        corpus = estimator.corpus
        if any_alphabet:
            alphabet = final_alphabet(alphabet, corpus.words()[_FIRST_WORD:])
        vocabulary = _choose_vocabulary(corpus, alphabet, settings)
        table = estimator.estimate(list(vocabulary.values()))
    _note_changed_order(table, settings.estimation.arpa_order)

    trie = table.to_trie(settings.estimation.binary_q_bits, settings.estimation.binary_a_bits)
    if settings.package:
        trailer = Trailer(
            alphabet,
            any_alphabet,
            bool(settings.decoding.closed_vocabulary),
            text_rules=rules,
            sentences=SentenceSample.of(corpus, len(trie)),
        )
        acceptor = Acceptor.of_words(vocabulary, alphabet)
        write_package(settings.package, trie, acceptor, trailer, *settings.decoding.weights())
    if settings.arpa:
        _write_arpa(table, settings.arpa)
    if settings.output_dir:
        binary, word_list = _parts_in(settings.output_dir, settings.estimation.top_k)
        write_atomically(binary, trie.tobytes())
        words = (SPACE_MARKER if word == " " else word for word in vocabulary)
        write_atomically(word_list, "".join(f"{word}\n" for word in words))
    counts = ngram.Model(trie).counts
    note(f"The model has {', '.join(f'{c:,} {n}-grams' for n, c in enumerate(counts, 1))}.")
    return outputs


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
    return ngram.Units.CHARACTERS if alphabet.space is None else ngram.Units.WORDS


def _count(blocks: Iterator[Block], cleaner: Cleaner, estimator: Estimator) -> None:
    with progress("Reading the text", 100) as advance:
        shown = 0.0
        for block in blocks:
            estimator.add(cleaner(block), block.done)
            advance(100 * max(block.done - shown, 0))
            shown = max(block.done, shown)
    cleaner.report()


def _choose_vocabulary(
    corpus: ngram.Corpus, alphabet: Alphabet, settings: BuildSettings
) -> dict[str, int]:
    """The words to keep, commonest first, with their numbers in the corpus."""
    source = str(settings.input_txt[0]) if len(settings.input_txt) == 1 else "--input_txt"
    words, counts = corpus.words(), corpus.counts()
    ranking = np.argsort(-counts[_FIRST_WORD:], kind="stable") + _FIRST_WORD
    number_of = {words[number]: number for number in ranking.tolist()}
    if not number_of:
        raise InputError(f"{source} has no words. Give text with one sentence on each line.")
    found = list(number_of)
    if not (spelt := spellable(found, alphabet)) or spelt == [" "]:
        raise InputError(
            f"The alphabet spells none of the words in {source}, such as "
            f"{', '.join(repr(word[:40]) for word in found[:3])}. Check the text and the alphabet."
        )
    warn_of_unspellable(found, spelt, source)

    numbers = np.array([number_of[word] for word in spelt[: settings.estimation.top_k]])
    numbers = numbers[counts[numbers] > settings.estimation.thresholds()[0]]
    if not len(numbers):
        raise InputError(f"--arpa_prune drops every word of {source}. Start it with 0.")
    total = counts[_FIRST_WORD:].sum()
    noun = "words" if _units(alphabet) == ngram.Units.WORDS else "characters"
    note(
        f"Read {counts[_FIRST_WORD - 1]:,} sentences of {total:,} {noun}. The vocabulary of "
        f"{len(numbers):,} covers {counts[numbers].sum() / total:.2%} of them."
    )
    return {words[number]: number for number in numbers.tolist()}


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
