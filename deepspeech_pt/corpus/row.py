"""One example in a manifest, and what can be wrong with it."""

from pathlib import Path
from typing import Literal, NamedTuple

from deepspeech_pt.audio.clip import AudioProblem, Clip

Problem = (
    AudioProblem
    | Literal["too_short", "too_long", "empty_transcript", "alphabet", "encoding", "malformed"]
)


class Row(NamedTuple):
    manifest: Path
    line: int  # from 1; in an archive, the example's number
    clip: Clip
    transcript: str | None
    speaker: str | None = None
    problem: Problem | None = None  # a reader sets it on a row that it cannot make out
    detail: str = ""

    @property
    def place(self) -> str:
        return f"{self.manifest}, line {self.line}"


def bad_row(manifest: Path, line: int, detail: str, problem: Problem = "malformed") -> Row:
    """A row from which not even the audio's name could be read."""
    return Row(manifest, line, Clip(""), None, None, problem, detail)
