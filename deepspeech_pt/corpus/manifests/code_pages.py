"""Settles a text manifest's encoding: Unicode, or a Windows code page that fits the alphabet."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import Path

from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.files import unicode_encoding
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules

_SINGLE_BYTE = [f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 1258, 874)]
_DOUBLE_BYTE = ["cp932", "cp936", "cp949", "cp950"]


def read_in_fitting_encoding(
    path: Path,
    read: Callable[[str], Iterator[Row]],
    alphabet: Alphabet | None,
    rules: TextRules | None,
) -> Iterator[Row]:
    with path.open("rb") as file:
        head = file.read(256)
    encoding = unicode_encoding(head)
    is_open_question = encoding == "utf-8" and not head.startswith(codecs.BOM_UTF8)
    if is_open_question and alphabet and not alphabet.bytes_mode and not _is_mostly_utf8(path):
        encoding = _fitting_code_page(read, alphabet, Normaliser(alphabet, rules)) or encoding
        if encoding != "utf-8":
            note(f"{path} is not UTF-8. Read as Windows-{encoding[2:]}, it fits the alphabet.")
    return read(encoding)


def _is_mostly_utf8(path: Path) -> bool:
    """A UTF-8 file with a damaged row has more valid non-ASCII characters than invalid bytes."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    valid = invalid = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            if not block.isascii():
                text = decoder.decode(block)
                invalid += (lost := text.count("\ufffd"))
                valid += len(text) - len(text.encode("ascii", "ignore")) - lost
        invalid += len(decoder.decode(b"", final=True))
    return not invalid or valid > 2 * invalid


def _fitting_code_page(
    read: Callable[[str], Iterator[Row]], alphabet: Alphabet, normalise: Normaliser
) -> str | None:
    """The page that yields the most letters, unless another yields as many with different text."""
    pages = [page for page in _SINGLE_BYTE + _DOUBLE_BYTE if _is_plausible(page, alphabet)]
    fits = {page: fit for page in pages if (fit := _fit(read(page), alphabet, normalise))}
    if not fits:
        return None
    best = max(fits, key=lambda page: fits[page][0])
    rivals = {fit for fit in fits.values() if fit[0] == fits[best][0]}
    return best if len(rivals) == 1 else None


def _is_plausible(page: str, alphabet: Alphabet) -> bool:
    """Otherwise a stray letter could pass as another script's punctuation, and be dropped."""
    beyond_ascii = "".join(label for label in alphabet.labels if not label.isascii())
    return page == "cp1252" or bool(beyond_ascii.encode(page, "ignore"))


def _fit(rows: Iterator[Row], alphabet: Alphabet, normalise: Normaliser) -> tuple[int, int] | None:
    """A reading's count of non-ASCII labels, and a hash of its text. None if it does not fit."""
    letters = digest = 0
    for row in rows:
        if row.problem == "encoding":
            return None
        if row.transcript and not row.transcript.isascii():
            text = normalise(row.transcript)
            if not "".join(alphabet.unknown(text)).isascii():
                return None
            letters += len(text) - len(text.encode("ascii", "ignore"))
            digest = hash((digest, text))
    return letters, digest
