"""Stock Whisper as one file beside a model: a zip of two ONNX graphs and a vocabulary."""

import json
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError

FORMAT_VERSION = 1
WHISPER_SUFFIX = ".whisper"
IN_A_RUN, RECORD_IN_A_RUN = f"stock{WHISPER_SUFFIX}", "joint.json"

Graph = Literal["encoder.onnx", "decoder.onnx"]  # export/whisper_graphs.py describes them

_HEADER = "whisper.json"


@dataclass(frozen=True)
class JointWeights:
    """A text scores (1 - ctc) ln P_whisper + ctc ln P_ctc + scorer * the scorer's + bonus * labels.

    With all three at zero it is stock Whisper's.
    """

    ctc: float = 0
    scorer: float = 0
    bonus: float = 0

    def __post_init__(self) -> None:
        if not (0 <= self.ctc < 1 and 0 <= self.scorer <= 100 and abs(self.bonus) <= 100):
            raise ValueError(f"{self} is out of range")

    @property
    def is_stock(self) -> bool:
        return self == JointWeights()


@dataclass(frozen=True)
class JointRecord:
    """How a model decodes with its Whisper."""

    language: str
    weights: JointWeights

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "JointRecord":
        weights = {name: float(weight) for name, weight in dict(document["weights"]).items()}
        return cls(str(document["language"]), JointWeights(**weights))


@dataclass(frozen=True)
class WhisperHeader:
    name: str  # of the published model
    tokens: list[bytes]  # those that are text. The next one ends the text
    # By language. Of several, the second token names it. "No speech" is the last token less one.
    prompts: dict[str, list[int]]
    suppressed: list[int]  # such as brackets and notes of music
    frames: int  # in its window
    positions: int  # for the prompt and the text
    # Groups of frames whose silence is alike, the most typical first. With none, all are computed.
    silence: list[list[int]] = field(default_factory=list)


def write_whisper(file: Path, header: WhisperHeader, graphs: Mapping[Graph, bytes]) -> None:
    tokens = [token.hex() for token in header.tokens]
    document = asdict(header) | {"tokens": tokens, "format_version": FORMAT_VERSION}
    with atomic_path(file) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in [(_HEADER, json.dumps(document).encode()), *graphs.items()]:
            archive.writestr(zipfile.ZipInfo(name), content)  # undated, so always the same


def copy_whisper(source: Path, target: Path) -> Path:
    for name in get_args(Graph):
        read_part(source, name)  # which checks it
    with atomic_path(target) as partial:
        shutil.copyfile(source, partial)
    return target


def read_header(file: Path) -> WhisperHeader:
    content = read_part(file, _HEADER)
    try:
        document = json.loads(content)
        if document.pop("format_version") <= FORMAT_VERSION:
            tokens = list(map(bytes.fromhex, document["tokens"]))
            return WhisperHeader(**document | {"tokens": tokens})
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged ({error!r}). Copy it again.") from error
    raise InputError(f"{file} was written by a newer deepspeech_pt. Upgrade to open it.")


def read_part(file: Path, name: str) -> bytes:
    if not file.is_file():
        raise InputError(
            f"{file} is missing. Copy it with the model. --ctc_weight 1 does without it."
        )
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.read(name)
    except Exception as error:  # zipfile's errors share no narrower base
        raise InputError(f"{file} is damaged ({error}). Copy it again.") from error
