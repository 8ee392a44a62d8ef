"""Writes scorer packages, and makes one from an existing language model."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from pathlib import Path

from deepspeech_pt.base.atomic import atomic_path, require_writable_file
from deepspeech_pt.base.checksums import crc32c, file_sha256
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.scorer.content import pieces_of
from deepspeech_pt.scorer.reader import (
    MAX_WEIGHT,
    PACKAGE_HEADER,
    PACKAGE_MAGIC,
    PACKAGE_VERSION,
    open_scorer,
    open_verified,
)
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.settings import PackageSettings
from deepspeech_pt.scorer.trailer import closing_bytes, trailer_bytes
from deepspeech_pt.scorer.vocabulary import (
    MARKERS,
    SPACE_MARKER,
    Acceptor,
    acceptor_pieces,
    spellable,
)
from deepspeech_pt.scorer.workspace import Workspace, scratch_for
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import read_text
from deepspeech_pt.text.rules import TextRules

_HAS_WORDS_AT = 100


def write_scorer(scorer: Scorer) -> None:
    """To its path. It must have a vocabulary of its own."""
    with atomic_path(scorer.path) as partial:
        _write(partial, _pieces(scorer))


def write_weights(path: Path, weights: Weights) -> None:
    """Change a package's default weights. Whoever has it open keeps the earlier file."""
    if not all(abs(weight) <= MAX_WEIGHT for weight in astuple(weights)):
        raise InputError(f"A scorer's weights must be numbers within ±{MAX_WEIGHT:,.0f}.")
    scorer = open_scorer(path).with_weights(weights)
    if not scorer.stored_acceptor:
        raise InputError(
            f"{path} is a bare language model, which has no place for weights. Make it a scorer "
            "with `ds-scorer package`."
        )
    tuned_from = *scorer.trailer.tuned_from, file_sha256(path)  # so that its export still knows it
    scorer = replace(scorer, trailer=replace(scorer.trailer, tuned_from=tuned_from))
    with atomic_path(path.resolve()) as partial:
        _write(partial, _pieces(scorer))
        del scorer  # Windows cannot replace a file that is mapped


def package_model(settings: PackageSettings) -> None:
    """What --lm records, if it is a scorer, is kept unless a flag changes it."""
    require_writable_file(settings.package, "--package")
    alphabet = _given_alphabet(settings)  # a mistake in it should not wait for a large model
    workspace = Workspace(settings.trie, scratch_for([settings.package]))
    scorer = open_verified(settings.lm, workspace)
    inputs = [settings.vocab, settings.alphabet, None if scorer.stored_acceptor else settings.lm]
    if settings.package.resolve() in {path.resolve() for path in inputs if path}:
        raise InputError(f"--package would overwrite {settings.package}. Choose another name.")

    words = _words(scorer, alphabet, settings)
    _check_known(words, scorer, settings)
    alphabet = alphabet or scorer.trailer.alphabet or _inferred_alphabet(words, settings)
    closed = settings.decoding.closed_vocabulary
    matched = scorer.match(words, alphabet, scorer.text_rules)
    if matched.is_respelt and not scorer.stored_acceptor and not closed:
        scorer = scorer.with_character_lm(scorer.matched_character_lm(words, alphabet, TextRules()))
    as_stored, usable = spellable(words, alphabet), set().union(*matched.variants.values())
    trailer = replace(
        scorer.trailer,
        alphabet=alphabet,
        any_alphabet=scorer.trailer.any_alphabet and not _given_alphabet(settings),
        closed_vocabulary=scorer.closed_vocabulary if closed is None else closed,
        other_words=tuple(sorted(usable.difference(as_stored))),
    )
    acceptor = Acceptor.of_words(as_stored or matched.spellings, alphabet)  # none may be empty
    weights = settings.decoding.weights(scorer.alpha, scorer.beta)
    parts = scorer.model_bytes, scorer.model, trailer, acceptor
    write_scorer(Scorer(settings.package, *parts, None, alphabet.bytes_mode, *weights))
    note(f"The vocabulary has {len(words) - len(matched.lost):,} words.")


def model_pieces(scorer: Scorer) -> Iterator[bytes]:
    """A KenLM binary that lists no words."""
    yield bytes(scorer.model_bytes[:_HAS_WORDS_AT]) + b"\0"
    yield from pieces_of(scorer.model_bytes, _HAS_WORDS_AT + 1)


def _pieces(scorer: Scorer) -> Iterator[bytes]:
    assert scorer.stored_acceptor
    model_bytes, weights = scorer.model_bytes, (scorer.alpha, scorer.beta)
    yield from model_pieces(scorer)
    yield PACKAGE_HEADER.pack(PACKAGE_MAGIC, PACKAGE_VERSION, scorer.bytes_mode, *weights)
    yield from acceptor_pieces(scorer.stored_acceptor, len(model_bytes) + PACKAGE_HEADER.size)
    yield trailer_bytes(scorer.trailer)


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    with path.open("wb") as file:

        def written(piece: bytes) -> bytes:
            file.write(piece)
            return piece

        file.write(closing_bytes(crc32c(map(written, pieces))))


def _given_alphabet(settings: PackageSettings) -> Alphabet | None:
    if settings.force_bytes_output_mode:
        return Alphabet.of_bytes()
    return Alphabet.from_file(settings.alphabet) if settings.alphabet else None


def _words(scorer: Scorer, alphabet: Alphabet | None, settings: PackageSettings) -> list[str]:
    if settings.vocab:
        listed = dict.fromkeys(read_text(settings.vocab).replace("\ufeff", "").split())
        words = [" " if word == SPACE_MARKER else word for word in listed if word not in MARKERS]
    elif scorer.stored_acceptor:
        stored = scorer.trailer.alphabet or (Alphabet.of_bytes() if scorer.bytes_mode else alphabet)
        if not stored:
            raise InputError(f"{scorer.path} does not record its alphabet. Give --alphabet.")
        scorer.check_fits(stored)
        words = scorer.stored_words(stored)
    elif scorer.word_list is not None:
        words = scorer.word_list
    else:
        raise InputError(f"{scorer.path} does not list its words. Give them with --vocab.")
    if not words:
        raise InputError(f"{settings.vocab or scorer.path} has no words. Check the file.")
    return words


def _check_known(words: list[str], scorer: Scorer, settings: PackageSettings) -> None:
    unknown = [word for word in words if not scorer.model.index(word)]
    examples = ", ".join(repr(word[:40]) for word in unknown[:5])
    source = settings.vocab or "its vocabulary"
    if len(unknown) == len(words):
        raise InputError(
            f"{scorer.path} has none of the words in {source}, such as {examples}. Give the "
            "vocabulary that the model was made with."
        )
    if unknown:
        warn(f"{scorer.path} lacks {len(unknown):,} of the words in {source}, such as {examples}.")


def _inferred_alphabet(words: list[str], settings: PackageSettings) -> Alphabet:
    if settings.force_bytes_output_mode is False or any(len(word) > 1 for word in words):
        raise InputError("--alphabet is required, unless --force_bytes_output_mode is given.")
    note("Each word is one character and there is no --alphabet, so the scorer is for bytes mode.")
    return Alphabet.of_bytes()
