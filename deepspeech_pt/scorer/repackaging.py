"""From an existing language model and a vocabulary to a scorer."""

from dataclasses import replace

from deepspeech_pt.base.atomic import require_writable_file
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.scorer.package import write_package
from deepspeech_pt.scorer.reader import open_verified
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.settings import PackageSettings
from deepspeech_pt.scorer.units import MARKERS, SPACE_MARKER
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import read_text


def package_model(settings: PackageSettings) -> None:
    """What --lm records, if it is a scorer, is kept unless a flag changes it."""
    require_writable_file(settings.package, "--package")
    scorer = open_verified(settings.lm)
    inputs = [settings.vocab, settings.alphabet, None if scorer.stored_acceptor else settings.lm]
    if settings.package.resolve() in {path.resolve() for path in inputs if path}:
        raise InputError(f"--package would overwrite {settings.package}. Choose another name.")

    alphabet = _given_alphabet(settings)
    words = _words(scorer, alphabet, settings)
    _check_known(words, scorer, settings)
    alphabet = alphabet or scorer.trailer.alphabet or _inferred_alphabet(words, settings)
    closed = settings.decoding.closed_vocabulary
    trailer = replace(
        scorer.trailer,
        alphabet=alphabet,
        any_alphabet=scorer.trailer.any_alphabet and not _given_alphabet(settings),
        closed_vocabulary=scorer.closed_vocabulary if closed is None else closed,
    )
    acceptor = scorer.respell(words, alphabet)
    weights = settings.decoding.weights(scorer.alpha, scorer.beta)
    write_package(settings.package, scorer.model_bytes, acceptor, trailer, *weights)
    note(f"The vocabulary has {acceptor.word_count:,} words.")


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
        words = scorer.words(stored) or []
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
