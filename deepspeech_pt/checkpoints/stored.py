"""The one place that decides which model a path holds, and opens it. Needs no torch."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from deepspeech_pt.base.atomic import errors_naming, protect
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import (
    Kind,
    Preference,
    holds_checkpoint,
    list_checkpoints,
    read_newest,
    run_folder,
)
from deepspeech_pt.checkpoints.exported import SHERPA_FILE, is_for_sherpa, read_onnx
from deepspeech_pt.checkpoints.hub import fetched, is_hub_name
from deepspeech_pt.checkpoints.whisper_file import WHISPER_SUFFIX
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import StoredModel

Storage = Literal["checkpoint", "onnx", "tensorflow_checkpoint", "tensorflow_export"]

CHECKPOINTS: tuple[Storage, ...] = ("checkpoint", "tensorflow_checkpoint")
WITH_WEIGHTS: tuple[Storage, ...] = (*CHECKPOINTS, "tensorflow_export")
RUNNABLE: tuple[Storage, ...] = (*WITH_WEIGHTS, "onnx")

_KINDS: dict[Preference, tuple[Kind, ...]] = {
    "auto": ("best", "latest"),
    "best": ("best",),
    "last": ("latest",),
}
WEIGHTS_SUFFIX = ".checkpoint"  # of the folder in an export that can be trained on
_TENSORFLOW_SUFFIXES = (".pb", ".pbmm", ".tflite")  # the one with exact weights first
WRITTEN_SUFFIX, RUN_WRITTEN_FORM = ".written", "transcripts.written"
_COMPANIONS = (".scorer", ".heard", WHISPER_SUFFIX, WRITTEN_SUFFIX)
_PACKED_SUFFIXES = (".onnx", ".onnx.data", *_TENSORFLOW_SUFFIXES, *_COMPANIONS)
# Of a checkpoint folder, ours or TensorFlow's.
_PARTS = (
    "checkpoint.json",
    "*.safetensors",
    "*/checkpoint.json",
    "*/*.safetensors",
    "*.index",
    "*.data-*",
)


class Location(NamedTuple):
    storage: Storage
    path: Path


def locate(path: Path, wanted: Collection[Storage] = RUNNABLE) -> Location | None:
    """The model at a path, whole or not. Of the exports in a folder, only the `wanted` count."""
    path = unpacked(path, with_weights="onnx" not in wanted)
    if holds_checkpoint(path):  # ours outranks DeepSpeech's: it was fine-tuned from it, in place
        return Location("checkpoint", path)
    if "onnx" in wanted and (file := _only_model(path, (".onnx",))):
        return Location("onnx", file)
    if folder := _only_model(path, (WEIGHTS_SUFFIX,)):
        return Location("checkpoint", folder)
    if path.suffix.lower() == ".onnx" and path.is_file():
        return Location("onnx", path)
    # TensorFlow's readers bring protobuf, which would add a fifth to a short transcription.
    from deepspeech_pt.checkpoints.tensorflow.checkpoint import holds_legacy_checkpoint

    if holds_legacy_checkpoint(path):
        return Location("tensorflow_checkpoint", path)
    if path.is_file():
        return Location("onnx" if _is_onnx(path) else "tensorflow_export", path)
    if "tensorflow_export" in wanted and (file := _only_model(path, _TENSORFLOW_SUFFIXES)):
        return Location("tensorflow_export", file)
    if is_for_sherpa(path / SHERPA_FILE):  # whose reader says what it is for
        return Location("onnx", path / SHERPA_FILE)
    return None


def load_model(
    path: Path,
    flags: ModelFlags | None = None,
    prefer: Preference = "auto",
    *,
    wanted: Collection[Storage] = WITH_WEIGHTS,
    any_alphabet: bool = False,
) -> StoredModel:
    """`flags` supply only what a DeepSpeech checkpoint does not record about itself.

    With `any_alphabet` the output layer is about to be replaced, so the flags may name the new
    alphabet. If the old one cannot be found, its labels are placeholders.
    """
    protect(path, "the model")
    found = locate(path, wanted)
    if is_published(path, wanted):
        raise InputError(f"{path} is a model of transformers. Give it as --pretrained.")
    if not found and is_hub_name(path):
        raise InputError(f"{path} on Hugging Face holds no export of ours. Check the name.")
    if not (found or path.exists()):
        raise InputError(f"The model {path} does not exist. Check the path.")
    storage, path = found or Location("checkpoint", path)  # whose reader says what is missing
    for file in [path, *(file for part in _PARTS for file in path.glob(part))]:
        protect(file, "the model")
    stored = _read(storage, path, flags, prefer, wanted, any_alphabet)
    is_run = storage == "checkpoint" and path.suffix != WEIGHTS_SUFFIX
    file = (
        run_folder(path) / RUN_WRITTEN_FORM
        if is_run
        else path.parent / (path.stem + WRITTEN_SUFFIX)
    )
    return replace(stored, written_form=file) if file.is_file() else stored


def _read(
    storage: Storage,
    path: Path,
    flags: ModelFlags | None,
    prefer: Preference,
    wanted: Collection[Storage],
    any_alphabet: bool,
) -> StoredModel:
    if storage == "checkpoint":
        return require_recogniser(read_newest(path, _KINDS[prefer]).model)
    if storage == "tensorflow_checkpoint":
        from deepspeech_pt.checkpoints.tensorflow.checkpoint import read_legacy_checkpoint

        return read_legacy_checkpoint(path, flags or ModelFlags(), prefer, any_alphabet)
    if storage == "tensorflow_export":
        from deepspeech_pt.checkpoints.tensorflow.exports import read_legacy_export

        return read_legacy_export(path)
    if storage not in wanted:
        raise InputError(
            f"{path} is already an export. Give the checkpoint that it came from, "
            "or an export made with --export_format hub."
        )
    return read_onnx(path)


def is_published(path: Path, wanted: Collection[Storage] = RUNNABLE) -> bool:
    """Whether it is a model of transformers, whose folder may hold ONNX files of its own."""
    folder = unpacked(path, with_weights="onnx" not in wanted)
    is_ours = holds_checkpoint(folder) or any(folder.glob("output_graph.*"))
    has_weights = (
        is_hub_name(path) or any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
    )
    return os.path.isfile(folder / "config.json") and has_weights and not is_ours  # noqa: PTH113


def model_source(path: Path) -> Path:
    """A run's newest checkpoint, which has learnt from the most; or an export's file."""
    if holds_checkpoint(path):
        return next(
            iter([*list_checkpoints(path, "latest"), *list_checkpoints(path, "best")]), path
        )
    return load_model(path, wanted=RUNNABLE).source


def model_checksum(path: Path) -> int:
    """Of the weights, wherever they lie."""
    stored = load_model(path, wanted=RUNNABLE)
    return file_checksum(stored.source) if stored.is_onnx else weights_checksum(stored)


def weights_checksum(stored: StoredModel) -> int:
    sums = [zlib.crc32(each.tobytes()) for _, each in sorted(stored.weights.items())]
    return zlib.crc32(b"".join(b"%d " % each for each in sums))


def unpacked(path: Path, with_weights: bool = False) -> Path:
    """A local folder for a name on the hub, or for a zip: that one lasts as long as the process."""
    if is_hub_name(path):
        return fetched(path.as_posix(), with_weights)
    if path.suffix.lower() != ".zip" or not path.is_file():
        return path
    version = (status := path.stat()).st_size, status.st_mtime_ns
    return next(Path(_unpack(path.absolute(), with_weights, *version).name).iterdir())


@cache
def _unpack(file: Path, with_weights: bool, *_version: int) -> "TemporaryDirectory[str]":
    scratch = TemporaryDirectory(prefix="deepspeech_pt-", ignore_cleanup_errors=True)
    (folder := Path(scratch.name, file.name)).mkdir()
    try:
        with errors_naming(folder, folder), zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                *_, parent, name = "", "", *PureWindowsPath(member.filename).parts
                name += ".scorer" * name.endswith((".arpa", ".arpa.gz", ".binary"))
                is_weights = with_weights and parent.endswith(WEIGHTS_SUFFIX)
                if name.startswith(".") or not (is_weights or name.endswith(_PACKED_SUFFIXES)):
                    continue
                if is_weights:  # all else is flat, though it may have been zipped in a folder
                    (folder / parent).mkdir(exist_ok=True)
                    name = f"{parent}/{name}"
                if (folder / name).exists():
                    raise InputError(f"{file} holds {name} twice. Unpack it, and give one.")
                with archive.open(member) as packed, (folder / name).open("wb") as copy:
                    shutil.copyfileobj(packed, copy)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{file} cannot be unpacked ({error}). Copy it again.") from error
    if all(part.suffix in _COMPANIONS for part in folder.iterdir()):
        raise InputError(f"{file} holds no exported model. Unpack it, and give the folder inside.")
    return scratch


def require_recogniser(stored: StoredModel) -> StoredModel:
    if not stored.description.writes_text:
        raise InputError(
            f"{stored.source} comes from ds-pretrain, and cannot write text yet. Fine-tune it with "
            "ds-train --pretrained, in a --checkpoint_dir of its own."
        )
    return stored


def _is_onnx(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(1) == b"\x08"  # the tag of its IR version


def _only_model(folder: Path, suffixes: tuple[str, ...]) -> Path | None:
    """One model may be there in several formats."""
    files = [file for suffix in suffixes for file in sorted(folder.glob(f"[!.]*{suffix}"))]
    files = [file for file in files if not is_for_sherpa(file)]
    if len({file.stem for file in files}) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"{folder} holds several models: {names}. Give the path of one.")
    return files[0] if files else None
