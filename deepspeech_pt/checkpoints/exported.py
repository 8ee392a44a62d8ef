"""What an ONNX export says about itself: one JSON value in its metadata, and a checksum."""

import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.whisper_file import JointRecord
from deepspeech_pt.config.model import ModelDescription, StoredModel

FORMAT_VERSION = 1
DEFAULT_BEAM_WIDTH = 500

PREVIOUS_STATE, NEW_STATE = "previous_state", "new_state"  # how a streaming graph's names start

SHERPA_FILE = "model.onnx"
SHERPA_KEY = "deepspeech_pt_sherpa"  # in place of a description: how sherpa-onnx loads the file

_KEY, _CHECKSUM_KEY = "deepspeech_pt", "deepspeech_pt_crc32c"
_DATA_KEY = "deepspeech_pt_external_data"  # "CRC NAME" of a file of weights beside the graph
_METADATA_FIELD = 14  # of ModelProto


@dataclass(frozen=True)
class ScorerRecord:
    """The scorer that an export is used with. Without a `file`, it is used with none."""

    file: str = ""
    sha256: str = ""
    weights: Mapping[str, float] = field(default_factory=dict)  # they overrule the file's

    @classmethod
    def within(cls, document: Mapping[str, Any]) -> "ScorerRecord | None":
        """None where it says nothing, as those of release 0.2.0 and before."""
        if (entry := document.get("scorer")) is None:
            return None
        weights = {name: float(weight) for name, weight in dict(entry["weights"]).items()}
        return cls(str(entry["file"]), str(entry["sha256"]), weights)


@dataclass(frozen=True)
class ExportInfo:
    description: ModelDescription
    beam_width: int = DEFAULT_BEAM_WIDTH
    quantized: bool = False
    card: Mapping[str, str] = field(default_factory=dict)
    scorer: ScorerRecord | None = ScorerRecord()
    joint: JointRecord | None = None  # then a .whisper file of the same name goes with it

    def to_metadata(self) -> dict[str, str]:
        document = {
            "format_version": FORMAT_VERSION,
            "description": self.description.to_json(),
            "beam_width": self.beam_width,
            "quantized": self.quantized,
            "card": self.card,
            "scorer": self.scorer and asdict(self.scorer),
            "joint": self.joint and asdict(self.joint),
        }
        return {_KEY: json.dumps(document)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: Path) -> "ExportInfo":
        if SHERPA_KEY in metadata:
            raise InputError(
                f"{source} is for sherpa-onnx. {metadata[SHERPA_KEY]} Here, give the checkpoint, "
                "or an export made with --export_format onnx."
            )
        if _KEY not in metadata:
            raise InputError(
                f"{source} is an ONNX file without a deepspeech_pt description: it is cut short, "
                "or another tool wrote it. Copy it again, or make one with ds-export."
            )
        try:
            document = json.loads(metadata[_KEY])
            if document["format_version"] <= FORMAT_VERSION:
                return cls(
                    ModelDescription.from_json(document["description"], source),
                    int(document["beam_width"]),
                    bool(document["quantized"]),
                    dict(document["card"]),
                    ScorerRecord.within(document),
                    JointRecord.from_json(joint) if (joint := document.get("joint")) else None,
                )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{source} is damaged ({error!r}). Copy it again.") from error
        raise InputError(f"{source} was written by a newer deepspeech_pt. Upgrade to open it.")


def write_with_checksum(file: Path, model: bytes) -> None:
    with file.open("wb") as stream:
        stream.writelines([model, _checksum_entry(google_crc32c.value(model))])


def data_file(graph: Path) -> Path:
    """Where the weights go if they pass protobuf's limit of 2 GB."""
    return graph.with_name(f"{graph.name}.data")


def data_metadata(data: Path) -> dict[str, str]:
    return {_DATA_KEY: f"{file_checksum(data):08x} {data.name}"}


def tokens_file(sherpa_model: Path) -> Path:
    return sherpa_model.with_name("tokens.txt")


def is_for_sherpa(file: Path) -> bool:
    try:
        return file.name == SHERPA_FILE and file.is_file() and SHERPA_KEY in _metadata(file)
    except InputError:
        return False


def read_onnx(file: Path) -> StoredModel:
    """Reads the description alone. The `onnx` package would load the weights too."""
    metadata = _metadata(file)
    info = ExportInfo.from_metadata(metadata, file)
    if _CHECKSUM_KEY in metadata and not _has_its_checksum(file):  # release 0.1.0 wrote none
        raise InputError(
            f"{file} is damaged: its checksum is wrong. Copy it again. If you changed it on "
            f"purpose, remove {_CHECKSUM_KEY} from its metadata."
        )
    if entry := metadata.get(_DATA_KEY):
        data = file.parent / Path(entry.partition(" ")[2]).name
        if not data.is_file() or data_metadata(data)[_DATA_KEY] != entry:
            fault = "damaged, or from another export" if data.is_file() else "missing"
            raise InputError(
                f"{data} holds the weights of {file}, and is {fault}. Copy both again."
            )
    language = info.card.get("language")
    return StoredModel(
        info.description,
        {},
        file,
        beam_width=info.beam_width,
        language=language,
        is_onnx=True,
        is_int8=info.quantized,
    )


def read_info(file: Path) -> ExportInfo:
    return ExportInfo.from_metadata(_metadata(file), file)


def _metadata(file: Path) -> dict[str, str]:
    try:
        with file.open("rb") as stream:
            entries = [io.BytesIO(entry) for entry in _fields(stream, _METADATA_FIELD)]
        pairs = [[text.decode() for text in _fields(entry, 1, 2)] for entry in entries]
        return {pair[0]: pair[-1] for pair in pairs}
    except (ValueError, IndexError) as error:
        raise InputError(f"{file} is cut short or damaged. Copy it again.") from error


def _checksum_entry(checksum: int) -> bytes:
    """One more of the model's metadata_props, as protobuf. It ends the file and covers the rest."""

    def encoded(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    pair = encoded(1, _CHECKSUM_KEY.encode()) + encoded(2, b"%08x" % checksum)
    return encoded(_METADATA_FIELD, pair)


def _has_its_checksum(file: Path) -> bool:
    size = len(_checksum_entry(0))
    with file.open("rb") as stream:
        stream.seek(-size, io.SEEK_END)
        return stream.read() == _checksum_entry(file_checksum(file, but_last=size))


def _fields(message: BinaryIO, *numbers: int) -> Iterator[bytes]:
    """Those fields of a protobuf message whose others are integers, or have a length."""
    end = message.seek(0, io.SEEK_END)
    message.seek(0)
    while message.tell() < end:
        (number, wire_type), value = divmod(_varint(message), 8), _varint(message)
        if wire_type not in (0, 2) or (wire_type and value > end - message.tell()):
            raise ValueError(number)
        if wire_type and number in numbers:
            yield message.read(value)
        elif wire_type:
            message.seek(value, io.SEEK_CUR)


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
