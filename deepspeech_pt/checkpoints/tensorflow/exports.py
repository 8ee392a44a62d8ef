"""Opens a .pb, .pbmm or .tflite model, told apart by content."""

from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.tensorflow.damage import reporting_damage, require
from deepspeech_pt.checkpoints.tensorflow.frozen import FrozenModel, StoredExport, thaw
from deepspeech_pt.checkpoints.tensorflow.graph_reader import read_pb, read_pbmm
from deepspeech_pt.checkpoints.tensorflow.memmapped import is_memmapped
from deepspeech_pt.checkpoints.tensorflow.tflite_reader import read_tflite

_ARCHIVE = "an archive. Unpack it, and give the folder or the model inside"
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with git lfs pull",
    b"mmap lm ": "a language model. Give it as the scorer, beside an acoustic model",
    b"\x1f\x8b\x08": _ARCHIVE,
    b"\xfd7zXZ": _ARCHIVE,
    b"PK\x03\x04": _ARCHIVE,
}


def read_legacy_export(file: Path) -> StoredExport:
    content = file.read_bytes()
    for signature, what in _OTHER_FILES.items():
        if content.startswith(signature) and not is_memmapped(content):  # that starts with weights
            raise InputError(f"{file} is {what}.")
    with reporting_damage(file, "a DeepSpeech or Coqui STT model"):
        frozen = _read_frozen(content)
        del content
        return thaw(frozen, file)


def _read_frozen(content: bytes) -> FrozenModel:
    require(content, "it is empty")
    if content[4:8] == b"TFL3":
        return read_tflite(content)
    return read_pbmm(content) if is_memmapped(content) else read_pb(content)
