"""Reads the small text files that people type: alphabets, replacements, flag files."""

import codecs
from pathlib import Path

from deepspeech_pt.base.errors import InputError, explain_os_error


def read_text(path: Path) -> str:
    """The file's text, from UTF-8 or UTF-16, with every line end as a newline."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(explain_os_error(error)) from error
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
