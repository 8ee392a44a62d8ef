"""Checkpoints on disk.

A checkpoint folder holds `latest-N` and `best-N` folders, numbered in the order of writing. Each
has `checkpoint.json`, `weights.safetensors` and, if training can resume from it,
`trainer.safetensors`. `heard.safetensors` knows the audio that it has learnt from. Weights
that a run never changes lie once beside them, in a `frozen-CRC.safetensors` that `checkpoint.json`
names by its checksum.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import google_crc32c
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from deepspeech_pt.base.atomic import atomic_path, move, remove_atomically
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.config.migration import current_keys
from deepspeech_pt.config.model import ModelDescription, StoredModel

FORMAT_VERSION = 1

Kind = Literal["latest", "best"]
Preference = Literal["auto", "best", "last"]
Arrays = Mapping[str, NDArray[Any]]

_INDEX, _WEIGHTS, _TRAINER = "checkpoint.json", "weights.safetensors", "trainer.safetensors"
_FROZEN, _HEARD = "frozen", "heard.safetensors"
_frozen_in_use: WeakValueDictionary[tuple[Path, str], NDArray[Any]] = WeakValueDictionary()


class DamagedCheckpointError(InputError):
    def __init__(self, file: Path, reason: object) -> None:
        super().__init__(f"{file} is damaged ({reason}). Restore it from a copy.")


@dataclass(frozen=True)
class Checkpoint:
    model: StoredModel
    state: Mapping[str, Any]  # the trainer's, as JSON values
    trainer_arrays: Arrays


def write_checkpoint(
    folder: Path,
    kind: Kind,
    description: ModelDescription,
    weights: Arrays,
    state: Mapping[str, Any] | None = None,
    trainer_arrays: Arrays | None = None,
    keep: int = 1,
    frozen: int | None = None,
    heard: Arrays | None = None,
) -> Path:
    """Add a checkpoint, then remove all but the newest `keep` of its kind (0 keeps all).

    `frozen` is what `write_frozen` gave for the rest of the weights.
    """
    earlier = list_checkpoints(folder, kind)
    target = folder / f"{kind}-{_number(earlier[0]) + 1 if earlier else 1:06}"
    with atomic_path(target) as partial:
        fill_checkpoint(partial, description, weights, state, trainer_arrays, frozen, heard)
    for old in earlier[keep - 1 :] if keep else []:
        with suppress(PermissionError):  # being read, on Windows; the next save tries again
            remove_atomically(old)
    return target


def fill_checkpoint(
    folder: Path,
    description: ModelDescription,
    weights: Arrays,
    state: Mapping[str, Any] | None = None,
    trainer_arrays: Arrays | None = None,
    frozen: int | None = None,
    heard: Arrays | None = None,
) -> None:
    files = {_WEIGHTS: weights, _TRAINER: trainer_arrays or {}, _HEARD: heard or {}}
    files = {name: arrays for name, arrays in files.items() if arrays or name == _WEIGHTS}
    folder.mkdir()
    for name, arrays in files.items():
        save_arrays(folder / name, arrays)
    index: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "description": description.to_json(),
        "state": state or {},
        "crc32c": {name: file_checksum(folder / name) for name in files},
    }
    if frozen is not None:
        index["crc32c"][_FROZEN] = frozen
    index["crc32c_of_index"] = _index_checksum(index)
    (folder / _INDEX).write_text(json.dumps(index, indent=1), encoding="utf-8")


def write_frozen(folder: Path, weights: Arrays) -> int:
    """Returns the file's checksum. The same weights give the same file, so it replaces itself."""
    with atomic_path(unnamed := folder / f"{_FROZEN}.safetensors") as partial:
        save_arrays(partial, weights)
    checksum = file_checksum(unnamed)
    move(unnamed, _frozen_file(folder, checksum))
    return checksum


def list_frozen(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{_FROZEN}-*.safetensors"))


def list_checkpoints(folder: Path, kind: Kind) -> list[Path]:
    """Newest first."""
    found = [path for path in folder.glob(f"{kind}-*") if re.fullmatch(r"\w+-\d+", path.name)]
    return sorted(found, key=_number, reverse=True)


def holds_checkpoint(folder: Path) -> bool:
    return any(_candidates(folder, ("latest", "best")))


def run_folder(path: Path) -> Path:
    """The folder that holds a `best-N` or `latest-N`. Any other path stays as it is."""
    is_one = re.fullmatch(r"(best|latest)-\d+", path.name) and (path / _INDEX).is_file()
    return path.parent if is_one else path


def newest_state(folder: Path, kind: Kind) -> Mapping[str, Any] | None:
    """The trainer's state in the newest checkpoint that has it whole, without reading weights."""
    for path in list_checkpoints(folder, kind):
        with suppress(DamagedCheckpointError):
            return read_state(path)
    return None


def read_state(checkpoint: Path) -> Mapping[str, Any]:
    return dict(_read_index(checkpoint / _INDEX)["state"])


def read_heard_arrays(checkpoint: Path) -> Arrays:
    checksum = _read_index(checkpoint / _INDEX)["crc32c"].get(_HEARD)
    return {} if checksum is None else _load_arrays(checkpoint / _HEARD, checksum)


def read_description(folder: Path) -> ModelDescription:
    """Of the newest checkpoint that has it whole, without reading weights."""
    for path in _candidates(folder, ("best", "latest")):
        with suppress(DamagedCheckpointError):
            return ModelDescription.from_json(_read_index(path / _INDEX)["description"], path)
    return read_newest(folder, ("best", "latest")).model.description  # which says what is wrong


def read_newest(folder: Path, kinds: tuple[Kind, ...], with_trainer: bool = False) -> Checkpoint:
    """The newest whole checkpoint of the first kind that has one. `folder` may itself be one."""
    damage: list[DamagedCheckpointError] = []
    for path in _candidates(folder, kinds):
        try:
            checkpoint = _read_checkpoint(path, with_trainer)
        except DamagedCheckpointError as error:
            damage.append(error)
            continue
        for passed_over in damage:
            warn(f"{passed_over} Using {path} instead.")
        return checkpoint
    if damage:
        raise damage[0]
    raise InputError(
        f"{folder} holds no {' or '.join(kinds)} checkpoint. Check the path, or train first."
    )


def _candidates(folder: Path, kinds: tuple[Kind, ...]) -> Iterator[Path]:
    if (folder / _INDEX).is_file():
        yield folder
    if len(kinds) > 1 and _trained_without_scoring(folder):
        kinds = ("latest", "best")
    for kind in kinds:
        yield from list_checkpoints(folder, kind)


def _trained_without_scoring(folder: Path) -> bool:
    """Whether training went on with no dev set, which makes an earlier best one out of date."""
    state = newest_state(folder, "latest")
    return state is not None and state.get("dev_fingerprint") is None


def _read_checkpoint(path: Path, with_trainer: bool) -> Checkpoint:
    index = _read_index(path / _INDEX)
    description = ModelDescription.from_json(index["description"], path / _INDEX)
    checksums = index["crc32c"]
    weights = _load_arrays(path / _WEIGHTS, checksums[_WEIGHTS])
    if (frozen := checksums.get(_FROZEN)) is not None:
        if not (file := _frozen_file(path.resolve().parent, frozen)).is_file():
            raise InputError(
                f"{path} needs {file.name} beside it, which holds its frozen encoder. Copy "
                "that file too."
            )
        weights = {**_load_frozen(file, frozen), **weights}
    if with_trainer:  # so that a run never resumes without it
        read_heard_arrays(path)
    wants_trainer = with_trainer and _TRAINER in checksums
    trainer_arrays = _load_arrays(path / _TRAINER, checksums[_TRAINER]) if wants_trainer else {}
    model = StoredModel(description, weights, path, empty_share=index["state"].get("empty_share"))
    return Checkpoint(model, index["state"], trainer_arrays)


def _frozen_file(folder: Path, checksum: int) -> Path:
    return folder / f"{_FROZEN}-{checksum:08x}.safetensors"


def _read_index(file: Path) -> dict[str, Any]:
    try:
        index: dict[str, Any] = json.loads(file.read_bytes())
        is_newer = index["format_version"] > FORMAT_VERSION
        is_whole = is_newer or index.pop("crc32c_of_index") == _index_checksum(index)
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedCheckpointError(file, error) from error
    if is_newer:
        raise InputError(f"{file} was written by a newer deepspeech_pt. Upgrade to open it.")
    if not is_whole:
        raise DamagedCheckpointError(file, "its checksum is wrong")
    parts = [index.get(key) for key in ("description", "state", "crc32c")]
    if not all(isinstance(part, dict) for part in parts) or _WEIGHTS not in index["crc32c"]:
        raise DamagedCheckpointError(file, "a part of it is missing")
    return index


def save_arrays(file: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    """Raises OSError where the disk is at fault."""
    try:
        safetensors.numpy.save_file(dict(arrays), file, metadata)
    except safetensors.SafetensorError as error:
        if not (number := re.search(r"os error (\d+)|code: (\d+)", str(error))):
            raise
        code = int(number[1] or number[2])
        raise OSError(code, os.strerror(code)) from error


def _load_arrays(file: Path, checksum: int) -> Arrays:
    with _checked(file, checksum):
        return current_keys(safetensors.numpy.load_file(file))


def _load_frozen(file: Path, checksum: int) -> Arrays:
    """These can be gigabytes, so checkpoints that are open together share them."""
    arrays = {}
    with _checked(file, checksum), safetensors.safe_open(file, "np") as listing:
        for key in listing.keys():  # noqa: SIM118
            if (array := _frozen_in_use.get((file, key))) is None:
                with safetensors.safe_open(file, "np") as opened:  # whose pages go when it closes
                    array = _frozen_in_use[file, key] = opened.get_tensor(key)
            arrays[key] = array
    return current_keys(arrays)


@contextmanager
def _checked(file: Path, checksum: int) -> Iterator[None]:
    if not file.is_file():
        raise DamagedCheckpointError(file, "it is missing")
    if file_checksum(file) != checksum:
        raise DamagedCheckpointError(file, "its checksum is wrong")
    try:
        yield
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedCheckpointError(file, error) from error


def _index_checksum(index: Mapping[str, Any]) -> int:
    return int(google_crc32c.value(json.dumps(index, sort_keys=True).encode()))


def _number(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])
