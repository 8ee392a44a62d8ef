"""Tells a model's lines from a person's, by fingerprints that were taken when they were written.

A copy of the text would not do: an editor's "replace all" would change it too.
"""

import math
import re
import unicodedata
import zlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

HEADING = "ds-transcribe-draft"  # before the fingerprints in a file
DIGEST = re.compile(r"\d{1,9}:[0-9a-f]{8}")

_LISTED = re.compile(rf"(\d{{1,12}})-(\d{{1,12}}):({DIGEST.pattern})")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"))

Line = tuple[float, float, str]  # its start and end in seconds, and its text


class Fingerprint(NamedTuple):
    start: float
    end: float
    digest: str


def digest_of(text: str) -> str:
    """The number of its words, and their checksum. Editors rewrap, and add invisible marks."""
    return _digest(_words(text))


def listed(lines: Iterable[Line]) -> str:
    return " ".join(f"{1000 * a:.0f}-{1000 * b:.0f}:{digest_of(text)}" for a, b, text in lines)


def parsed(listing: str) -> list[Fingerprint]:
    found = _LISTED.findall(listing)
    return [Fingerprint(int(start) / 1000, int(end) / 1000, digest) for start, end, digest in found]


def untouched(lines: Sequence[Line], draft: Sequence[Fingerprint]) -> set[int]:
    """Which of one speaker's lines have the draft's words, though split, joined or retimed."""
    order = sorted(
        (n for n, line in enumerate(lines) if not math.isnan(line[0] + line[1])),
        key=lines.__getitem__,
    )
    found: set[int] = set()
    for shift in {0, _common_shift(lines, draft)} if draft else ():
        moved = sorted(Fingerprint(a + shift, b + shift, digest) for a, b, digest in draft)
        found.update(order[n] for n in _matching([lines[n] for n in order], moved))
    return found


def _matching(lines: Sequence[Line], draft: Sequence[Fingerprint]) -> Iterator[int]:
    """Runs of whole lines that spell a run of the draft's lines, at about their times."""
    split = [_words(text) for _, _, text in lines]
    words, offsets = [word for each in split for word in each], [0, *accumulate(map(len, split))]
    starts, ends = [each.start for each in draft], list(accumulate((e.end for e in draft), max))

    def match_at(position: int, earliest: int) -> tuple[int, int] | None:
        """The words that it reaches to, and the next fingerprint."""
        start, end, _ = lines[bisect_right(offsets, position) - 1]
        for n in range(max(bisect_right(ends, start), earliest), bisect_left(starts, end)):
            first, last, digest = draft[n]
            stop = position + int(digest.partition(":")[0])
            if position < stop <= len(words):
                until = lines[bisect_left(offsets, stop) - 1][1]
                shared = min(last, until) - max(first, start)
                is_near = 4 * shared >= min(last - first, until - start)
                if is_near and _digest(words[position:stop]) == digest:
                    return stop, n + 1
        return None

    for number, position in enumerate(offsets[:-1]):
        earliest = 0
        while position < len(words) and (match := match_at(position, earliest)):
            position, earliest = match
            if offsets[stop := bisect_left(offsets, position)] == position:
                yield from range(number, stop)
                break


def _common_shift(lines: Sequence[Line], draft: Sequence[Fingerprint]) -> float:
    """By which an editor has moved all times."""
    counts = Counter(each.digest for each in draft)
    starts = {each.digest: each.start for each in draft if counts[each.digest] == 1}
    shifts = Counter(
        round(start - starts[digest], 2)
        for start, _, text in lines
        if (digest := digest_of(text)) in starts
    )
    shift, count = max(shifts.items(), key=lambda item: item[1], default=(0.0, 0))
    return shift if count >= min(3, len(lines)) else 0


def _words(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split()


def _digest(words: Sequence[str]) -> str:
    return f"{len(words)}:{zlib.crc32(' '.join(words).encode(errors='replace')):08x}"
