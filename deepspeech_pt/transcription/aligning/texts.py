"""Reads a text to align as lines, from plain text, subtitles, a web page or a document."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.importers.captions import read_captions
from deepspeech_pt.text.files import MAX_TYPED_BYTES, given_encoding, read_text, text_encoding

if TYPE_CHECKING:
    from anydoc import Block, Inline

_PAGE_SUFFIXES = (".html", ".htm", ".xhtml")
DOCUMENT_SUFFIXES = (".docx", ".doc", ".odt", ".rtf", ".epub", *_PAGE_SUFFIXES)
SUBTITLE_SUFFIXES = (".srt", ".vtt")

_DOCUMENT = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF")  # how one starts
_PAGE = re.compile(rb"(?i)\W{0,99}(xml[^>]*>\s*<!?)?(doctype html|html[\s>])")
_CUE_TIMES = re.compile(rb"(?m)^[\d:]{4,9}[.,]\d{1,3} --> \d")
_UNREAD_TAGS = {"head", "script", "style", "template", "nav", "rt", "rp", "del", "s"}
_BLOCK_TAGS = {
    *("article", "aside", "blockquote", "br", "caption", "dd", "div", "dt", "figcaption", "footer"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "header", "hr", "li", "p", "pre", "section", "tr"),
}


def read_lines(path: Path) -> list[str]:
    """A cue keeps its line's number in the file. A document has a line for each paragraph."""
    # A pipe can be read only once, and `read_text` refuses a file that is too large.
    try:
        is_whole = path.is_file() and path.stat().st_size <= MAX_TYPED_BYTES
        content = path.read_bytes() if is_whole else b""
    except OSError as error:
        raise InputError(explain_os_error(error)) from error
    if content.startswith(_DOCUMENT):
        return _tidied(_document_text(path, content))
    if content and (path.suffix.lower() in _PAGE_SUFFIXES or _PAGE.match(content)):
        return _tidied(_page_text(content))
    if content and (path.suffix.lower() in SUBTITLE_SUFFIXES or _CUE_TIMES.search(content)):
        return _cue_lines(path)
    return read_text(path).split("\n")


def _tidied(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _cue_lines(path: Path) -> list[str]:
    lines: list[str] = []
    for cue in read_captions(path, speaker_labels=False).annotations:
        lines += [""] * (cue.line - len(lines))
        lines.append(f"[{cue.speaker}]: {cue.text}" if cue.speaker else cue.text)
    return lines


def _document_text(path: Path, content: bytes) -> str:
    """Its body, without footnotes, pictures, lists' numbers and what is struck out."""
    import anydoc

    kind = anydoc.format_from_bytes(content) or anydoc.format_from_path(path)
    if f".{kind}" not in DOCUMENT_SUFFIXES:
        what = f"a file of type {kind.upper()}" if kind else "an archive or an unknown document"
        raise InputError(f"{path} is {what}. Save its text as plain text or as a Word document.")
    try:
        return "\n".join(_paragraphs(anydoc.to_document(content, kind).blocks))
    except anydoc.ConvertError as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as plain text.") from None


def _paragraphs(blocks: Iterable["Block"]) -> Iterator[str]:
    for block in blocks:
        if block.list:
            yield from _paragraphs(each for item in block.list.items for each in item.blocks)
        elif block.table:
            for row in block.table.grid:
                cells = (slot.cell.blocks for slot in row if slot.cell)
                yield "\t".join("\n".join(_paragraphs(cell)) for cell in cells)
        elif block.blocks:
            yield from _paragraphs(block.blocks)
        else:
            yield block.text or "".join(map(_inline_text, block.content or ()))


def _inline_text(inline: "Inline") -> str:
    if inline.kind == "line_break":
        return "\n"
    if inline.style and inline.style.strike:
        return ""
    return inline.text or "".join(map(_inline_text, inline.content or ()))


def _page_text(content: bytes) -> str:
    import bs4

    encoding = text_encoding(content) if given_encoding() else None  # or else the page's own
    with warnings.catch_warnings(action="ignore"):  # about XHTML, which it reads well
        page = bs4.BeautifulSoup(content, "html.parser", from_encoding=encoding)
    parts: list[str] = []
    pending: list[tuple[bs4.element.PageElement | None, bool]] = [
        (page, False)
    ]  # None ends a block
    while pending:
        node, keeps_lines = pending.pop()
        if node is None:
            parts.append("\n")
        elif type(node) is bs4.element.NavigableString:
            parts.append(node if keeps_lines else re.sub(r"[ \t\r\n]+", " ", node))
        elif isinstance(node, bs4.Tag) and node.name not in _UNREAD_TAGS:
            is_block = node.name in _BLOCK_TAGS
            parts.append("\n" if is_block else "\t" if node.name in ("td", "th") else "")
            pending += [(None, False)] * is_block
            pending += [(each, keeps_lines or node.name == "pre") for each in node.contents[::-1]]
    return "".join(parts)
