"""What every command shares: help, version, and turning a user's mistake into exit status 2."""

import io
import os
import shutil
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from deepspeech_pt.base.atomic import guarding_files
from deepspeech_pt.base.errors import (
    InputError,
    Interrupted,
    explain_os_error,
    suggestion,
)
from deepspeech_pt.base.progress import warn
from deepspeech_pt.base.settings import (
    REQUIRED,
    Flag,
    check_paths,
    flags_by_spelling,
    flags_of,
    settings_from,
)
from deepspeech_pt.cli.flags import read_flags
from deepspeech_pt.text.files import EncodingFlags, using_encoding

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
        arguments = sys.argv[1:] if arguments is None else arguments
        return _report_mistakes(self.name, lambda: self._run(arguments))

    def _run(self, arguments: Sequence[str]) -> int | None:
        if _HELP.intersection(arguments) or not arguments:
            print(self._help("--helpfull" in arguments), file=None if arguments else sys.stderr)
            return 0 if arguments else 2
        if "--version" in arguments:
            return _print_version()
        known = flags_by_spelling(self.settings_type) | flags_by_spelling(EncodingFlags)
        given = read_flags(arguments, known, self.positional)
        if sys.getfilesystemencoding() == "ascii" and not "".join(arguments).isascii():
            warn("The locale is ASCII, so a path may not be found. If so, set PYTHONUTF8=1.")
        with guarding_files(), _stopping_on_sigterm(), using_encoding(given.pop("encoding", None)):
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
            sections.append("--helpfull adds the flags that are kept for older command lines.")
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
    from importlib.metadata import version

    print(f"deepspeech_pt {version('deepspeech_pt')}")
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
