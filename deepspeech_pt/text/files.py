"""Reads the small text files that people type: alphabets, replacements, flag files."""

import codecs
from pathlib import Path

from deepspeech_pt.base.errors import InputError, explain_os_error

MAX_TYPED_BYTES = 256 << 20


def unicode_encoding(head: bytes) -> str:
    """Which form of Unicode a file that starts with these bytes is in. Keeps a byte-order mark."""
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"):
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    # Without a mark, UTF-16 shows in its ASCII characters: a zero byte, always on the same side.
    even, odd = head[0:256:2].count(0), head[1:256:2].count(0)
    if abs(even - odd) > len(head[:256]) / 16 and b"\0\0\0" not in head[:256]:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def decode_text(content: bytes, source: object) -> str:
    """Text from any form of Unicode, with every line end as a newline."""
    encoding = unicode_encoding(content)
    try:
        text = codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{source}, line {line}: not {encoding[:6].upper()}. Save the file as UTF-8."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(1 << 16)
            content += file.read(MAX_TYPED_BYTES) if len(content) == 1 << 16 else b""
    except OSError as error:
        raise InputError(explain_os_error(error)) from error
    if len(content) > MAX_TYPED_BYTES:
        raise InputError(f"{path} is over {MAX_TYPED_BYTES >> 20} MB. Is it the right file?")
    return decode_text(content, path)
