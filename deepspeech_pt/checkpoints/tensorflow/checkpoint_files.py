"""Finds the checkpoint that a folder of DeepSpeech's or Coqui's trainer offers."""

import codecs
import re
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn

Preference = Literal["auto", "best", "last"]

_POINTERS = {"best": "best_dev_checkpoint", "last": "checkpoint"}
_PART = re.compile(r"([^.].*)\.(?:index|data-\d{5}-of-\d{5})")
_POINTED_PATH = re.compile(rb'^[^\w"]*model_checkpoint_path:\s*"(.*)"', re.MULTILINE)


def holds_legacy_checkpoint(path: Path) -> bool:
    """A pointer alone counts, so that training never starts afresh where files were lost."""
    pointers = (_pointed_name(path / pointer) for pointer in _POINTERS.values())
    return bool(named_index(path) or checkpoint_names(path) or any(pointers))


def checkpoint_names(folder: Path) -> list[str]:
    """Of the checkpoints with at least one file in the folder, the highest step last."""
    matches = (_PART.fullmatch(file.name) for file in folder.glob("*.*") if file.is_file())
    return sorted({match[1] for match in matches if match}, key=lambda name: (_step(name), name))


def named_index(path: Path) -> Path | None:
    """The index of a checkpoint that `path` names: by one of its files, or by their stem."""
    match = _PART.fullmatch(path.name)
    name = match[1] if match else path.name
    if path.is_dir() or name not in checkpoint_names(path.parent):
        return None
    return path.with_name(f"{name}.index")


def choose_index(folder: Path, prefer: Preference) -> Path:
    names = checkpoint_names(folder)
    if not names:
        pointer = next(folder / name for name in _POINTERS.values() if _pointed_name(folder / name))
        raise InputError(
            f"{pointer} names {_pointed_name(pointer)}, but its .index and .data files are not in "
            f"{folder}. Copy them there, or train from scratch with --load_train init."
        )
    for kind in ["best", "last"] if prefer == "auto" else [prefer]:
        pointer = folder / _POINTERS[kind]
        pointed = _pointed_name(pointer)
        if pointed in names:
            return folder / f"{pointed}.index"
        if others := [name for name in names if name.startswith("best_dev") == (kind == "best")]:
            if pointer.is_file():
                warn(f"{pointer} names no checkpoint that is in {folder}. Using {others[-1]}.")
            return folder / f"{others[-1]}.index"
    raise InputError(
        f"{folder} holds no {prefer} checkpoint, only {', '.join(names)}. "
        "Set --load_train or --load_evaluate to auto."
    )


def _pointed_name(pointer: Path) -> str | None:
    """Only the last part counts: the rest is usually a folder on someone else's machine."""
    match = _POINTED_PATH.search(pointer.read_bytes()) if pointer.is_file() else None
    if not match:
        return None
    escaped = re.split(rb"/|\\(?![0-3][0-7]{2})", match[1])[-1]
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="replace")


def _step(name: str) -> int:
    digits = name.rpartition("-")[2]
    return int(digits) if digits.isdecimal() else -1
