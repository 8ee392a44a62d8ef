"""One example in a manifest, what its audio measures, and what can be wrong with it."""

from pathlib import Path
from typing import Literal, NamedTuple

from deepspeech_pt.audio.clip import AudioProblem, Clip

SET_NAMES = ("train", "dev", "test")
COPY_SUFFIX = ".rows"  # of the manifest of data that was in memory, which is named as in Python
MODEL_LABELLED = "model-labelled"  # starts the name of a manifest whose text no person has checked

Problem = (
    AudioProblem
    | Literal["too_short", "too_long", "empty_transcript", "alphabet", "encoding", "malformed"]
    | Literal["draft"]
)


# new(Row, fields) takes a third of the time of Row(*fields), for code that runs on every row.
new = tuple.__new__


class Row(NamedTuple):
    manifest: Path
    line: int  # from 1; in an archive, the example's number; in memory, its index
    clip: Clip
    transcript: str | None
    speaker: str | None = None
    problem: Problem | None = None  # a reader sets it on a row that it cannot make out
    detail: str = ""
    part: str | None = None  # of its corpus, such as test-clean
    id: str | None = None  # as its corpus names the utterance

    @property
    def place(self) -> str:
        if Path(self.manifest).suffix == COPY_SUFFIX:
            return f"{self.manifest.stem}[{self.line}]"
        return f"{self.manifest}, line {self.line}"

    @property
    def utterance_id(self) -> str:
        return self.id or clip_name(self.clip)


def manifest_name(manifest: Path) -> str:
    is_copy = manifest.suffix == COPY_SUFFIX
    return manifest.stem.removesuffix(".iloc") if is_copy else str(manifest)


def clip_name(clip: Clip) -> str:
    """Such as talk-channel1-00012500, with the offset in milliseconds."""
    stem = Path(clip.member.name if clip.member else clip.file).stem
    offset = f"-{round(clip.offset * 1000):08}" if clip.is_segment else ""
    channel = "" if clip.channel is None else f"-channel{clip.channel}"
    return f"{stem}{channel}{offset}"


class Measurement(NamedTuple):
    """The same for every model, so that it can be remembered with the file."""

    samples: int = 0  # at the clip's own rate; of a too_long clip, as many as were decoded
    rate: int = 0
    channels: int = 0
    format: str = ""
    digest: int = 0  # of the samples, so equal for lossless copies; 0 for silence
    remarks: str = ""  # the audio reader's, one a line
    recording: int = 0  # as in `Identity`
    problem: Problem | None = None
    detail: str = ""
    may_pass: bool = False  # the fault lies with the disk or the machine, not with the file

    @property
    def seconds(self) -> float:
        return self.samples / self.rate if self.rate else 0.0


def bad_row(manifest: Path, line: int, detail: str, problem: Problem = "malformed") -> Row:
    """A row from which not even the audio's name could be read."""
    return Row(manifest, line, Clip(""), None, None, problem, detail)


def describe_problem(row: Row) -> str:
    audio = f" {row.clip}:" if row.clip.file else ""
    return f"{row.place}: {row.problem}:{audio} {row.detail}"
