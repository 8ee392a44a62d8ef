"""The lines of a text manifest, in bounded memory."""

from collections.abc import Iterator
from pathlib import Path

MAX_LINE = 100_000  # characters in a table's row; ten minutes of speech have about 10,000
MAX_JSON_LINE = 10_000_000  # JSON rows may carry word times and the like

_BLOCK = 1 << 16


def read_lines(path: Path, encoding: str, limit: int) -> Iterator[str]:
    """Without their ends. A line of more than `limit` characters is cut soon after that.

    Undecodable bytes become lone surrogates, or U+FFFD.
    """
    errors = "replace" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    with path.open(encoding=encoding, errors=errors) as file:
        unfinished = ""
        while block := file.read(_BLOCK):
            lines = block.split("\n")
            lines[0] = unfinished + lines[0] if len(unfinished) <= limit else unfinished
            unfinished = lines.pop()
            yield from lines
        if unfinished:
            yield unfinished
