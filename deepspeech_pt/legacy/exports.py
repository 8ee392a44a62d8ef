"""Opens a .pb, .pbmm or .tflite model, told apart by content."""

from pathlib import Path

from deepspeech_pt.legacy.damage import reporting_damage, require
from deepspeech_pt.legacy.frozen import FrozenModel, StoredExport, thaw
from deepspeech_pt.legacy.graph_reader import read_pb, read_pbmm
from deepspeech_pt.legacy.memmapped import is_memmapped
from deepspeech_pt.legacy.tflite_reader import read_tflite


def read_legacy_export(file: Path) -> StoredExport:
    with reporting_damage(file, "a DeepSpeech or Coqui STT model"):
        return thaw(_read_frozen(file), file)


def _read_frozen(file: Path) -> FrozenModel:
    content = file.read_bytes()
    require(content, "it is empty")
    require(
        not content.startswith(b"version https://git-lfs"),
        "it is a Git LFS pointer: git lfs pull fetches the model",
    )
    if content[4:8] == b"TFL3":
        return read_tflite(content)
    return read_pbmm(content) if is_memmapped(content) else read_pb(content)
