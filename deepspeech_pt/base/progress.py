"""Notes and progress on standard error: bars on a terminal, plain lines in a log."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Protocol

from deepspeech_pt.base.control import current_control

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_EVENTS = 30, 0.2


class _Shown(NamedTuple):
    level: int = logging.INFO
    progress: bool = True
    is_other_rank: bool = False


_USUALLY = _Shown()
_shown: ContextVar[_Shown] = ContextVar("shown", default=_USUALLY)


def note(message: str) -> None:
    if _say(logging.INFO, message):
        current_control().report("note", message)


def warn(message: str) -> None:
    if _say(logging.WARNING, f"Warning: {message}"):
        current_control().report("warning", message)


def warn_from_any_rank(message: str) -> None:
    """For what only this process knows."""
    with _showing(is_other_rank=False):
        warn(message)


def as_other_rank() -> AbstractContextManager[None]:
    """Leave to the main rank the messages that every rank would repeat."""
    return _showing(is_other_rank=True)


def verbosity(level: int, show_progress: bool = True) -> AbstractContextManager[None]:
    """In this thread, show only messages of at least this `logging` level."""
    return _showing(level=level, progress=show_progress)


@contextmanager
def _showing(**changes: Any) -> Iterator[None]:
    token = _shown.set(_shown.get()._replace(**changes))
    try:
        yield
    finally:
        _shown.reset(token)


def _is_shown(level: int) -> bool:
    return level >= _shown.get().level and not _shown.get().is_other_rank


def _say(level: int, line: str) -> bool:
    if is_shown := _is_shown(level):
        print(line, file=sys.stderr, flush=True)
    return is_shown


class Advance(Protocol):
    def __call__(self, amount: float = 1, status: str = "") -> None: ...


@contextmanager
def progress(title: str, total: float | None, done: float = 0) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done. Quick jobs log nothing.

    Within a stage, that function is also where a request to stop is answered.
    """
    control, reported_at = current_control(), -math.inf

    def advance(amount: float = 1, status: str = "") -> None:
        nonlocal done, reported_at
        show(amount, status)
        done += amount
        if control.callbacks and time.monotonic() > reported_at + _SECONDS_BETWEEN_EVENTS:
            reported_at = time.monotonic()
            control.report("progress", title, done=done, total=total or 0)
        control.stop_if_asked()

    with _display(title, total, done) as show:
        yield advance


@contextmanager
def _display(title: str, total: float | None, done: float) -> Iterator[Advance]:
    is_shown = _shown.get().progress and _is_shown(logging.INFO)
    is_shown = is_shown and not current_control().shows_progress
    if not (is_shown and sys.stderr.isatty()):
        yield _PlainLines(partial(_say, logging.INFO) if is_shown else str, title, total, done)
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=total, completed=int(done), status="")

        def advance(amount: float = 1, status: str = "") -> None:
            bar.update(task, advance=amount, status=status)

        yield advance


class _PlainLines:
    def __init__(
        self, write: Callable[[str], object], title: str, total: float | None, done: float
    ) -> None:
        self._write, self._title, self._total = write, title, total
        self._done_before = self._done = done
        self._started = self._last_line = time.monotonic()

    def __call__(self, amount: float = 1, status: str = "") -> None:
        self._done += amount
        now = time.monotonic()
        if now - self._last_line < _SECONDS_BETWEEN_LINES or self._done == self._done_before:
            return
        self._last_line = now
        position = f"{self._done:,.0f} done"
        if self._total:
            pace = (now - self._started) / (self._done - self._done_before)
            left = timedelta(seconds=round(pace * max(self._total - self._done, 0)))
            position = f"{self._done / self._total:.0%}, {left} left"
        self._write(f"{self._title}: {position}" + (f", {status}" if status else ""))
