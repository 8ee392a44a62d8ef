"""Reads users' text files: small typed ones whole, and large ones in blocks of lines."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.base.progress import warn
from deepspeech_pt.base.settings import setting

MAX_TYPED_BYTES = 256 << 20
PIECE_BYTES = 1 << 20
LONGEST_LINE = 1 << 20  # characters; no piece has more, so only a line that spans pieces can

T = TypeVar("T")

_encoding: ContextVar[str] = ContextVar("encoding", default="")

_REMEDY = "Save the file as UTF-8, or name its encoding, as in --encoding cp1252."
_UNDECODED = "\ufffd"
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_MOST_UNDECODED_SHARE = 0.1


class Block(NamedTuple):
    text: str  # one sentence a line
    source: Path
    done: float = 0  # the share of all the input that ends with it; 0 where that is not known
    is_transcript: bool = False


@dataclass(frozen=True)
class EncodingFlags:
    """Text files."""

    encoding: str | None = setting(
        None, "The encoding of those that are not UTF-8, such as cp1251."
    )


@contextmanager
def using_encoding(name: str | None) -> Iterator[None]:
    """Makes --encoding hold for this module's readers, in this thread or task alone."""
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {name} is no known encoding. Give one such as cp1252 or gb18030."
        ) from None
    token = _encoding.set(codecs.lookup(name).name if name else given_encoding())
    try:
        yield
    finally:
        _encoding.reset(token)


def given_encoding() -> str:
    return _encoding.get()


def keeping_encoding(work: Callable[..., T]) -> Callable[..., T]:
    """`work` with the caller's --encoding, for another process or thread. It pickles."""
    return partial(_call_with_encoding, given_encoding(), work)


def _call_with_encoding(name: str, work: Callable[..., T], *arguments: object) -> T:
    with using_encoding(name):
        return work(*arguments)


def read_text(path: Path) -> str:
    """A typed file, such as an alphabet, with every line end as a newline."""
    try:
        with path.open("rb") as file:
            content = file.read(1 << 16)
            content += file.read(MAX_TYPED_BYTES) if len(content) == 1 << 16 else b""
    except OSError as error:
        raise InputError(explain_os_error(error)) from error
    if len(content) > MAX_TYPED_BYTES:
        raise InputError(f"{path} is over {MAX_TYPED_BYTES >> 20} MB. Is it the right file?")
    encoding = text_encoding(content)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{path}, line {line}: not {encoding.upper()}. {_REMEDY}") from None
    # A program on Windows that writes CRLF to a file in text mode doubles the CR.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_text_blocks(path: Path) -> Iterator[Block]:
    """A file or pipe of any size, plain or compressed. `done` is of this file alone."""
    size = path.stat().st_size
    lines = lost = first_lost = 0
    for text, position in _whole_lines(path):
        if _UNDECODED in text:
            first_lost = first_lost or lines + text.count("\n", 0, text.index(_UNDECODED)) + 1
            split = text.split("\n")
            lost += sum(_UNDECODED in line for line in split)
            text = "\n".join("" if _UNDECODED in line else line for line in split)
        lines += text.count("\n")
        yield Block(text, path, position / size if size else 0)
    if lost > _MOST_UNDECODED_SHARE * lines:
        raise InputError(
            f"{path}, line {first_lost}: not UTF-8, like {lost:,} of its {lines:,} lines. "
            + _REMEDY
        )
    if lost:
        warn(
            f"{path}: left out {lost:,} of {lines:,} lines that are not UTF-8. The first is line "
            f"{first_lost}. {_REMEDY}"
        )


def read_pieces(path: Path) -> Iterator[tuple[bytes, int]]:
    """The uncompressed content, with how far into the file each piece ends (0 in a pipe)."""
    from xopen import xopen

    # Without its name, so that the content decides: browsers unpack a download and keep the .gz.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        try:
            with xopen(file, "rb", threads=0) as content:
                while piece := content.read(PIECE_BYTES):
                    yield piece, file.tell() if file.seekable() else 0
        except Exception as error:  # each decompressor has errors of its own
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error


def unicode_encoding(head: bytes) -> str:
    """Which form of Unicode a file that starts with these bytes is in. Keeps a byte-order mark."""
    head = head[:256]
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"):
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    if head.count(0) <= len(head) / 16:
        return "utf-8"
    return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"


def text_encoding(content: bytes) -> str:
    """Unicode where the content is that, or else the --encoding: a command's files may differ."""
    found, given = unicode_encoding(content), given_encoding()
    if not given or found != "utf-8" or content.startswith(codecs.BOM_UTF8):
        return found
    if content.isascii():  # so far, which leaves open all that extend ASCII
        return found if given.startswith("utf-") else given
    return found if _is_mostly_utf8(content) else given


def encoding_of(path: Path) -> str:
    """`text_encoding` for a file of any size."""
    with path.open("rb") as file:
        encoding = unicode_encoding(head := file.read(256))
        if encoding != "utf-8" or not given_encoding():
            return encoding
        file.seek(0)
        lines = iter(lambda: file.readline(PIECE_BYTES), b"")
        sample = b"".join(islice((line for line in lines if not line.isascii()), 1000))
    return text_encoding(sample or head)


def _is_mostly_utf8(content: bytes) -> bool:
    """A UTF-8 file with a damaged row has more valid characters beyond ASCII than invalid bytes."""
    text = content.decode(errors="replace")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return 3 * text.count(_UNDECODED) < max(beyond_ascii, 1)


def _whole_lines(path: Path) -> Iterator[tuple[str, int]]:
    pieces = read_pieces(path)
    head, position = next(pieces, (b"", 0))
    encoding = text_encoding(head)
    start = head[:1024].decode(encoding, "replace")
    if len(_CONTROL.findall(start)) > max(len(start) / 50, 2):
        raise InputError(
            f"{path} is not text. Give UTF-8 text, plain or compressed with gzip, bzip2 or xz."
        )
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    unfinished, number = "", 1
    for piece, position in chain([(head, position)], pieces):  # noqa: B020
        text = unfinished + decoder.decode(piece).replace("\ufeff", "")
        if len(text) > LONGEST_LINE and text.find("\n", 0, LONGEST_LINE + 1) < 0:
            raise InputError(
                f"{path}, line {number}: a line may have {LONGEST_LINE:,} characters. Put one "
                "sentence on each line."
            )
        finished, newline, unfinished = text.rpartition("\n")
        if newline:
            number += finished.count("\n") + 1
            yield finished + newline, position
    if last := unfinished + decoder.decode(b"", final=True):
        yield last.removesuffix("\n") + "\n", position
