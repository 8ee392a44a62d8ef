"""What every command shares: reading flags, help, and turning a mistake into exit status 2."""

import atexit
import gc
import io
import os
import re
import shlex
import shutil
import signal
import sys
import textwrap
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, TypeVar

from deepspeech_pt import __version__
from deepspeech_pt.base.atomic import guarding_files, protect
from deepspeech_pt.base.errors import (
    InputError,
    Interrupted,
    explain_os_error,
    suggestion,
)
from deepspeech_pt.base.installed import naming_what_to_install
from deepspeech_pt.base.progress import warn
from deepspeech_pt.base.settings import (
    BOOLEAN_WORDS,
    REQUIRED,
    Flag,
    check_paths,
    flags_by_spelling,
    flags_of,
    settings_from,
)
from deepspeech_pt.text.files import EncodingFlags, read_text, using_encoding

S = TypeVar("S")

_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_PLACEHOLDERS = {"int": "N", "float": "X", "str": "TEXT", "Path": "PATH"}


@dataclass(frozen=True)
class Command(Generic[S]):
    name: str
    summary: str
    example: str
    settings_type: type[S]
    action: Callable[[S], int | None]  # returns the exit status; None is success
    positional: str | None = None  # the flag that takes the words that follow no flag
    # Where there are too many flags for --help: the few that it shows, each in a line.
    essentials: Mapping[str, str] = field(default_factory=dict)

    def run(self, arguments: Sequence[str] | None = None) -> int:
        if arguments is None:  # its own process, whose exit need not search torch's objects
            atexit.register(gc.freeze)
        arguments = sys.argv[1:] if arguments is None else arguments
        return _report_mistakes(self.name, lambda: self._run(arguments))

    def _run(self, arguments: Sequence[str]) -> int | None:
        if _HELP.intersection(arguments) or not arguments:
            print(self._help("--helpfull" in arguments), file=None if arguments else sys.stderr)
            return 0 if arguments else 2
        if "--version" in arguments:
            return _print_version()
        with guarding_files(), _stopping_on_sigterm():
            return self._act(arguments)

    def _act(self, arguments: Sequence[str]) -> int | None:
        known = flags_by_spelling(self.settings_type) | flags_by_spelling(EncodingFlags)
        given = read_flags(arguments, known, self.positional)
        if sys.getfilesystemencoding() == "ascii" and not "".join(arguments).isascii():
            warn("The locale is ASCII, so a path may not be found. If so, set PYTHONUTF8=1.")
        with using_encoding(given.pop("encoding", None)):
            settings = settings_from(self.settings_type, given)
            check_paths(settings)
            return self.action(settings)

    def _help(self, show_hidden: bool) -> str:
        groups: dict[str, list[str]] = {}
        flags = flags_of(self.settings_type) + flags_of(EncodingFlags)
        for flag in flags:
            if show_hidden or not flag.hidden:
                groups.setdefault(flag.group, []).append(_flag_help(flag))
        words = f" {self.positional.upper()}" if self.positional else ""
        sections = [
            f"usage: {self.name}{words} [flags]",
            self.summary,
            "Example:\n" + textwrap.indent(self.example, "  "),
        ]
        if self.essentials and not show_hidden:
            known = flags_by_spelling(self.settings_type)
            lines = [f"{_heading(known[name]):31} {text}" for name, text in self.essentials.items()]
            more = f"--helpfull explains these, and the other {len(flags) - len(lines)} flags."
            return "\n\n".join([*sections, "Main flags:\n" + "\n".join(lines), more])
        sections += [
            *(f"{title}:\n" + "\n".join(lines) for title, lines in groups.items()),
            "Turn a switch off with --noNAME. --flagfile FILE reads flags from a file.",
        ]
        if not show_hidden and any(flag.hidden for flag in flags):
            sections.append(
                "--helpfull adds the fine points, and the flags of older command lines."
            )
        return "\n\n".join(sections)


def run_subcommand(
    name: str, commands: Mapping[str, Command[Any]], arguments: Sequence[str] | None = None
) -> int:
    first, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if first in commands:
        return commands[first].run(rest)
    return _report_mistakes(name, lambda: _print_usage(name, commands, first))


def _print_usage(name: str, commands: Mapping[str, Command[Any]], first: str) -> int:
    if first == "--version":
        return _print_version()
    listing = "\n".join(f"  {word:14}{command.summary}" for word, command in commands.items())
    example = textwrap.indent(next(iter(commands.values())).example, "  ")
    usage = f"usage: {name} COMMAND [flags]\n\n{listing}\n\nExample:\n{example}"
    if first in _HELP:
        print(usage)
        return 0
    if first:
        print(f"{name}: {first!r} is no command.{suggestion(first, commands)}", file=sys.stderr)
    print(usage, file=sys.stderr)
    return 2


def _heading(flag: Flag) -> str:
    value = "|".join(flag.choices) or _PLACEHOLDERS.get(flag.kind.__name__, "")
    return f"  --{flag.name} {value}{'...' if flag.is_list else ''}".rstrip()


def _flag_help(flag: Flag) -> str:
    text = flag.help
    if flag.default is REQUIRED:
        text += " Required."
    elif flag.default:
        shown = ",".join(map(str, flag.default)) if flag.is_list else flag.default
        text += f" Default: {'on' if shown is True else shown}."
    width = min(shutil.get_terminal_size().columns, 100)
    return _heading(flag) + "\n" + textwrap.indent(textwrap.fill(text, max(width - 6, 20)), " " * 6)


def _print_version() -> int:
    print(f"deepspeech_pt {__version__}")
    return 0


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """As on Ctrl-C, so that unfinished files are removed."""

    def stop(number: int, _frame: object) -> None:
        raise Interrupted("terminated.", number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield


def _report_mistakes(name: str, action: Callable[[], int | None]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected stream may default to a code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with naming_what_to_install():
            status = action() or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as interruption:
        print(f"{name}: {str(interruption) or 'interrupted.'}", file=sys.stderr)
        return 128 + getattr(interruption, "signal_number", signal.SIGINT)
    except InputError as error:
        print(f"{name}: {error}", file=sys.stderr)
    except OSError as error:
        print(f"{name}: {explain_os_error(error)}", file=sys.stderr)
    return 2


_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
# What shows a line to be from a shell script: a quoted value, another flag, a comment, a backslash.
_SHELL_SYNTAX = re.compile(r"""^[\w-]+=(["']).*\1$|\s--[A-Za-z]|\s#\s|\s\\$""")


def read_flags(
    arguments: Iterable[str], known: Mapping[str, Flag], positional: str | None = None
) -> dict[str, Any]:
    """Map each given flag's main name to its text, or to a list of texts for a list flag.

    Every syntax of DeepSpeech's flag library is read.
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
            words += _words_of(line)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Close the quotes.") from None
    try:
        return _read(deque(words), known, None, (*open_files, path.resolve()))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _words_of(line: str) -> list[str]:
    """As in DeepSpeech, `--flag=a b` needs no quotes. A backslash escapes nothing."""
    if _FLAG.fullmatch(line) and not _SHELL_SYNTAX.search(line):
        return [line]
    lexer = shlex.shlex(re.sub(r"^([\w-]+)\s+=\s*", r"\1=", line.removesuffix("\\")), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(takewhile(lambda word: word != "#", lexer))
