"""The sets that `train()` is given as objects. Among the flags, each has a name in its place."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.in_memory import Needs, copy_of, is_data_set
from deepspeech_pt.training.settings import DataSettings

# An object that is given twice is copied for the first of these.
_NEEDS: dict[str, Needs] = {
    "train_files": "audio and text",
    "auto_input_dataset": "audio and text",
    "dev_files": "audio and text",
    "test_files": "audio and text",
    "metrics_files": "audio and text",
    "unlabelled_files": "audio",
    "scorer_text": "text",
}


@dataclass
class GivenData:
    _sets: dict[Path, tuple[Any, Needs]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._sets)

    def take_from(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The flags with names in place of objects, so that they are checked before any copying."""
        named = dict(flags)
        for flag in _NEEDS:
            if (sets := _sets_in(flag, flags.get(flag))) is None:
                continue
            names = [f"{flag}[{n}]" for n in range(len(sets))] if sets[1:] else [flag]
            paths = [self._name(*each, _NEEDS[flag]) for each in zip(sets, names, strict=False)]
            named[flag] = paths[0] if flag == "auto_input_dataset" and len(paths) == 1 else paths
        return named

    def copied(self, data: DataSettings) -> DataSettings:
        """With the manifests of their copies in place of the names."""
        copies = {
            path: copy_of(given, path.stem, needs) for path, (given, needs) in self._sets.items()
        }
        changed: dict[str, Any] = {}
        for flag in _NEEDS:
            paths = getattr(data, flag)
            is_list = isinstance(paths, tuple)
            changed[flag] = (
                tuple(map(copies.get, paths, paths)) if is_list else copies.get(paths, paths)
            )
        return replace(data, **changed)

    def _name(self, given: Any, name: str, needs: Needs) -> object:
        if not _may_be_data(given):
            return given
        known = (path for path, (other, _) in self._sets.items() if other is given)
        self._sets.setdefault(path := next(known, Path(f"{name}.object")), (given, needs))
        return path


def _may_be_data(value: object) -> bool:
    is_path = isinstance(value, str | bytes | os.PathLike)
    return not is_path and (isinstance(value, Iterable) or is_data_set(value))


def _sets_in(flag: str, value: Any) -> list[Any] | None:
    """Paths and objects. None for a single value that is left to the flag's own check."""
    if isinstance(value, Mapping):
        keys = ", ".join(f"{key!r:.40}" for key in islice(value, 5))
        raise InputError(
            f"{flag} is a dict of {keys}. Give one split, or a DataFrame of its columns."
        )
    if is_data_set(value):
        return [value]
    if not _may_be_data(value):
        return None
    first = list(islice(value, 1))
    items = chain(first, value) if isinstance(value, Iterator) else value
    return [items] if first and _is_item(first[0]) else list(items)


def _is_item(value: object) -> bool:
    """A row of a list or a generator, as against one of several sets."""
    is_row = isinstance(value, tuple) and not any(map(is_data_set, value))
    return is_row or isinstance(value, Mapping)
