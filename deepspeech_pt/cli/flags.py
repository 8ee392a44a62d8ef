"""Reads a command line in every syntax that DeepSpeech's flag library took."""

import re
import shlex
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from deepspeech_pt.base.atomic import protect
from deepspeech_pt.base.errors import InputError, suggestion
from deepspeech_pt.base.settings import BOOLEAN_WORDS, Flag
from deepspeech_pt.text.files import read_text

_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)


def read_flags(
    arguments: Iterable[str], known: Mapping[str, Flag], positional: str | None = None
) -> dict[str, Any]:
    """Map each given flag's main name to its text, or to a list of texts for a list flag.

    A repeated list flag adds to the list, except that the command line replaces what a flag
    file gave. For other flags the last value wins.
    """
    return _read(deque(arguments), known, positional, open_files=())


def _read(
    pending: deque[str],
    known: Mapping[str, Flag],
    positional: str | None,
    open_files: Collection[Path],
) -> dict[str, Any]:
    given: dict[str, Any] = {}
    from_files: set[str] = set()
    while pending:
        word = pending.popleft()
        match = _FLAG.fullmatch(word)
        name = match[1].replace("-", "_") if match else ""
        if match and name == "flagfile":
            path = Path(match[2] or _take_value(name, pending))
            found = _read_flag_file(path, known, open_files)
            given |= found
            from_files |= found.keys()
            continue
        if match:
            flag, texts = _read_flag(name, match[2], pending, known)
        elif positional and (known[positional].is_list or positional not in given):
            flag, texts = known[positional], [word]
        else:
            raise InputError(
                f"{word!r} follows no flag. Put a value with spaces in quotes, or see --help."
            )
        if flag.name in from_files:
            from_files.remove(flag.name)
            del given[flag.name]
        given[flag.name] = [*given.get(flag.name, []), *texts] if flag.is_list else texts[0]
    return given


def _read_flag(
    name: str, attached: str | None, pending: deque[str], known: Mapping[str, Flag]
) -> tuple[Flag, list[str]]:
    if name not in known:
        negated = known.get(name.removeprefix("no").removeprefix("_"))
        if name.startswith("no") and negated and negated.kind is bool and attached is None:
            return negated, ["false"]
        raise InputError(
            f"There is no flag --{name}.{suggestion(name, known, '--') or ' See --help.'}"
        )
    flag = known[name]
    if attached is not None:
        texts = [attached]
    elif flag.kind is bool:
        texts = [pending.popleft() if pending and pending[0].lower() in BOOLEAN_WORDS else "true"]
    else:
        texts = [_take_value(name, pending)]
    while flag.is_list and attached is None and _value_follows(pending):
        texts.append(pending.popleft())
    return flag, texts


def _value_follows(pending: deque[str]) -> bool:
    return bool(pending) and not _FLAG.fullmatch(pending[0])


def _take_value(name: str, pending: deque[str]) -> str:
    if not _value_follows(pending):
        raise InputError(f"--{name} needs a value after it.")
    return pending.popleft()


def _read_flag_file(
    path: Path, known: Mapping[str, Flag], open_files: Collection[Path]
) -> dict[str, Any]:
    if path.resolve() in open_files:
        raise InputError(f"The flag file {path} includes itself. Remove that --flagfile line.")
    protect(path, "--flagfile")
    words: list[str] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if not line or line.startswith(("#", "//")):
            continue
        try:
            words += [line] if _FLAG.fullmatch(line) else _split_keeping_backslashes(line)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Close the quotes.") from None
    try:
        return _read(deque(words), known, None, (*open_files, path.resolve()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _split_keeping_backslashes(line: str) -> list[str]:
    return shlex.split(line.removesuffix("\\").replace("\\", "\\\\"))
