"""Settings are frozen dataclasses. Their fields are the flags, for commands and for Python alike.

A field made by `setting` is one flag. A field that holds another dataclass is a group of flags,
titled by the first line of that class's docstring. Flag names are flat and unique.
"""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from deepspeech_pt.base.atomic import protect, require_writable_file
from deepspeech_pt.base.errors import InputError, suggestion

T = TypeVar("T")
Use = Literal["read", "write", "update"]

REQUIRED: Any = MISSING
BOOLEAN_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "1"], True),
    **dict.fromkeys(["false", "f", "no", "0"], False),
}
# Manifests name more inputs than flags do, and no flag writes these.
_RECORDING_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4", ".webm"}


def setting(
    default: Any,
    help: str,
    *,
    aliases: tuple[str, ...] = (),
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    hidden: bool = False,
    split_commas: bool = True,
    use: Use = "read",
) -> Any:
    """Declare a flag. Its type is bool, int, float, str, Path, a Literal, or a tuple of one.

    By convention `None` means "not given", so that a checkpoint or a recipe can supply the value.
    A file that a Path flag names is never replaced, unless its `use` is "write", for an output, or
    "update", for an input that the command is meant to change. Folders need no `use`.
    """
    options = {
        "help": help,
        "aliases": aliases,
        "at_least": at_least,
        "above": above,
        "at_most": at_most,
        "hidden": hidden,
        "split_commas": split_commas,
        "use": use,
    }
    return dataclasses.field(default=default, metadata=options, kw_only=True)


@dataclass(frozen=True)
class Flag:
    name: str
    group: str
    kind: Any  # the type of one value
    is_list: bool
    default: Any
    help: str
    aliases: tuple[str, ...]
    at_least: float | None
    above: float | None
    at_most: float | None
    hidden: bool
    split_commas: bool
    use: Use

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def convert(self, given: object) -> Any:
        """Turn text or a Python value into this flag's type. Empty means the default."""
        if given is None or (isinstance(given, str) and not given):
            return self.default
        if not self.is_list:
            return self._convert_one(given)
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        values = tuple(self._convert_one(part) for item in items for part in self._split(item))
        return values or self.default

    def _split(self, item: object) -> list[object]:
        if not isinstance(item, str):
            return [item]
        if not self.split_commas or (self.kind is Path and os.path.lexists(item) and item):
            return [item] if item else []
        return [part.strip() for part in item.split(",") if part.strip()]

    def _convert_one(self, given: object) -> Any:
        text = str(given)
        if self.kind is bool:
            if text.lower() not in BOOLEAN_WORDS:
                raise self._refusal(given, "true or false")
            return BOOLEAN_WORDS[text.lower()]
        if self.kind in (int, float):
            return self._convert_number(given)
        if self.kind is Path:
            if not isinstance(given, str | os.PathLike) or "\0" in text:
                raise self._refusal(given, "a path")
            return typed_path(given)
        if self.choices and text not in self.choices:
            raise self._refusal(given, "one of " + ", ".join(self.choices))
        return text

    def _convert_number(self, given: object) -> float:
        wanted = "a whole number" if self.kind is int else "a number"
        if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
            raise self._refusal(given, wanted)
        try:
            number = float(given)
        except (ValueError, OverflowError):
            raise self._refusal(given, wanted) from None
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            raise self._refusal(given, wanted)
        if self.at_least is not None and number < self.at_least:
            raise self._refusal(given, f"{wanted} of at least {self.at_least:g}")
        if self.above is not None and number <= self.above:
            raise self._refusal(given, f"{wanted} above {self.above:g}")
        if self.at_most is not None and number > self.at_most:
            raise self._refusal(given, f"{wanted} of at most {self.at_most:g}")
        return int(number) if self.kind is int else number

    def _refusal(self, given: object, wanted: str) -> InputError:
        return InputError(f"--{self.name} must be {wanted}, not {given!r}.")


def typed_path(given: str | os.PathLike[str]) -> Path:
    """`./a/b` stays a path, where `a/b` could be a model's name on the hub."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises on "~name")
    is_dotted = os.fspath(given).startswith(("./", ".\\")) and len(path.parts) == 2
    return path.absolute() if is_dotted and not os.path.lexists(path.parts[0]) else path


def flags_of(settings_type: type) -> list[Flag]:
    flags = []
    group = (settings_type.__doc__ or "").strip().splitlines()[0].rstrip(".")
    hints = typing.get_type_hints(settings_type)
    for field in dataclasses.fields(settings_type):
        kind = hints[field.name]
        if _is_group(kind):
            flags += flags_of(kind)
            continue
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kind = typing.get_args(kind)[0]
        is_list = typing.get_origin(kind) is tuple
        kind = typing.get_args(kind)[0] if is_list else kind
        flags.append(Flag(field.name, group, kind, is_list, field.default, **field.metadata))
    return flags


def values_of(settings: Any) -> list[tuple[Flag, Any]]:
    def flat(group: Any) -> Iterator[Any]:
        for field in dataclasses.fields(group):
            value = getattr(group, field.name)
            yield from flat(value) if _is_group(value) else [value]

    return list(zip(flags_of(type(settings)), flat(settings), strict=True))


def flags_by_spelling(settings_type: type) -> dict[str, Flag]:
    return {name: flag for flag in flags_of(settings_type) for name in (flag.name, *flag.aliases)}


def settings_from(settings_type: type[T], given: Mapping[str, object]) -> T:
    """Build and validate settings from a flat mapping of flag names or aliases to values."""
    known = flags_by_spelling(settings_type)
    values = {flag.name: flag.default for flag in known.values()}
    for name, value in given.items():
        if name not in known:
            raise InputError(f"There is no flag --{name}.{suggestion(name, known, '--')}")
        flag = known[name]
        if (converted := flag.convert(value)) is not flag.default:
            values[flag.name] = converted
    for name, value in values.items():
        if value is REQUIRED:
            raise InputError(f"--{name} is required. {known[name].help}")
    return _assemble(settings_type, values)


def check_paths(settings: object) -> None:
    """Inside `guarding_files`: protect every input, and refuse now an output that cannot be."""
    paths = list(_paths_in(settings))
    for flag, use, path in paths:
        if use == "read":
            protect(path, flag)
    written: dict[Path, str] = {}
    for flag, use, path in paths:
        if use != "write":
            continue
        require_writable_file(path, flag)
        if path.is_file() and path.suffix.lower() in _RECORDING_SUFFIXES:
            raise InputError(f"{flag} would overwrite the recording {path}. Choose another path.")
        if (other := written.setdefault(path.resolve(), flag)) != flag:
            raise InputError(f"{flag} would overwrite {path}, which {other} writes. Rename one.")


def _paths_in(settings: Any) -> Iterator[tuple[str, Use, Path]]:
    for flag, value in values_of(settings):
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, Path):
                yield f"--{flag.name}", flag.use, item


def _assemble(settings_type: type[T], values: Mapping[str, object]) -> T:
    return settings_type(
        **{
            name: _assemble(kind, values) if _is_group(kind) else values[name]
            for name, kind in typing.get_type_hints(settings_type).items()
        }
    )


def _is_group(kind: object) -> bool:
    return dataclasses.is_dataclass(kind)
