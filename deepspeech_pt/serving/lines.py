"""The editor's lines and waveform, as page/lines.js has them, and the files that lines become."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from rapidfuzz.distance import LCSseq

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.writing import manifest_writer, spreadsheet_text
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.settings import TimedFormat

PEAKS_PER_SECOND = 100
LONGEST_TEXT = 5000  # characters in a line
_STATES = ("draft", "edited", "checked", "deleted")
_LATEST = 1e7  # seconds

_Word = tuple[str, float, float, float, bool]  # the fields of WordMetadata


class EditorLine(NamedTuple):
    """`words` are what a model wrote. They lend their times to the words that `text` keeps."""

    start: float
    end: float
    text: str = ""
    words: Sequence[_Word] = ()
    speaker: str = ""
    state: str = "draft"

    @classmethod
    def of(cls, segment: Segment) -> "EditorLine":
        words = [
            (w.text, round(w.start_time, 3), round(w.end_time, 3), w.confidence, w.is_spaced)
            for w in segment.words
        ]
        words = [(*word[:3], round(word[3], 3), word[4]) for word in words]
        return cls(segment.start_time, segment.end_time, segment.text, words, segment.speaker or "")

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "EditorLine":
        words = [
            (text_in(text), _seconds(start), _seconds(end), _seconds(confidence), bool(is_spaced))
            for text, start, end, confidence, is_spaced in given["words"]
        ]
        start, end, state = _seconds(given["start"]), _seconds(given["end"]), given["state"]
        if state not in _STATES or end <= start:
            raise ValueError(state)
        return cls(start, end, text_in(given["text"]), words, text_in(given["speaker"]), state)

    def segment(self) -> Segment:
        words, is_draft = list(self._timed_words()), self.state != "checked"
        return Segment(self.start, self.end, words, self.speaker or None, is_draft=is_draft)

    def row(self, clip: Clip) -> Row:
        """A leading space keeps a clitic such as =ma from being a formula in a spreadsheet."""
        text, speaker = (" " * (spreadsheet_text(c) != c) + c for c in (self.text, self.speaker))
        return Row(Path(), 0, clip, text, speaker or None)

    def _timed_words(self) -> Iterator[WordMetadata]:
        """New words share the time of those that they replace, by their lengths."""
        old = [word for word in self.words if self.start <= (word[1] + word[2]) / 2 <= self.end]
        is_by_letter = not all(word[4] for word in old[1:])
        new = re.findall("( *)([^ ])" if is_by_letter else "( *)([^ ]+)", self.text)
        for tag, first, last, start, stop in _differences(old, [text for _, text in new]):
            if tag == "equal":
                spans = [(word[1], word[2]) for word in old[first:last]]
            else:
                before = old[first - 1][2] if first else self.start
                after = old[last][1] if last < len(old) else self.end
                begin, end = (old[first][1], old[last - 1][2]) if last > first else (before, after)
                letters = [0, *accumulate(len(text) for _, text in new[start:stop])]
                pace = max(end - begin, 0) / max(letters[-1], 1)
                spans = list(pairwise(begin + pace * count for count in letters))
            for (space, text), span in zip(new[start:stop], spans, strict=True):
                begin, end = (min(max(time, self.start), self.end) for time in span)
                yield WordMetadata(text, begin, end, is_spaced=bool(space))


def _differences(old: Sequence[_Word], new: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    was = now = 0
    for first, start, size in LCSseq.opcodes([word[0] for word in old], new).as_matching_blocks():
        yield "replace", was, first, now, start
        yield "equal", first, (was := first + size), start, (now := start + size)


@contextmanager
def parsing(body: bytes) -> Iterator[Any]:
    """The JSON of a page's request. Within the block, a missing or odd field is a refusal."""
    try:
        yield json.loads(body)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"This is no request from the page ({type(error).__name__}).") from None


def text_in(given: object) -> str:
    if not isinstance(given, str) or len(given) > LONGEST_TEXT:
        raise InputError(f"A line is a text of at most {LONGEST_TEXT:,} characters. Split it.")
    given.encode()  # no half of a character
    return given


def _seconds(given: float) -> float:
    if not 0 <= given <= _LATEST:
        raise ValueError(given)
    return float(given)


class PeakMeter:
    """A byte for each hundredth of a second: the square root of its peak, to show quiet sound."""

    def __init__(self, rate: int) -> None:
        self.samples, self.peaks, self._rate = 0, bytearray(), rate

    def measuring(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        for block in filter(len, blocks):
            first, last = (
                at * PEAKS_PER_SECOND // self._rate
                for at in (self.samples, self.samples + len(block) - 1)
            )
            starts = -(np.arange(first, last + 1) * -self._rate // PEAKS_PER_SECOND) - self.samples
            peaks = np.maximum.reduceat(np.abs(block), starts.clip(0)).clip(max=1)
            levels = (255 * np.sqrt(peaks)).astype(np.uint8)
            levels[0] = max([levels[0], *self.peaks[first:]])  # the last block began it
            self.peaks[first:] = levels.tobytes()
            self.samples += len(block)
            yield block


def document(format: str, lines: Sequence[EditorLine], name: str, duration: float) -> bytes:
    """A download, for the folder in which the recording of that `name` lies."""
    if format == "csv":
        return _training_rows(name, lines)
    if format not in get_args(TimedFormat):
        raise InputError(f"There is no format {format[:20]!r}.")
    transcript = Transcript([line.segment() for line in lines], duration, Clip(Path("/", name)))
    return format_named(format).write(transcript, WriteOptions(folder=Path("/"))).encode()


def _training_rows(name: str, lines: Sequence[EditorLine]) -> bytes:
    if not (checked := [line for line in lines if line.state == "checked" and line.text.strip()]):
        raise InputError("No line is checked yet. Correct a line, and press Enter or tick it.")
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "_"))[:-1] + "./" * (spreadsheet_text(name) != name) + name
        with manifest_writer(manifest := Path(folder, "rows.csv")) as add:
            for line in checked:
                add(line.row(Clip(file, None, line.start, line.end - line.start)))
        return manifest.read_bytes()
