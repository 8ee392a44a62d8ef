"""Notes and progress on standard error: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

_SECONDS_BETWEEN_LINES = 30


class _StandardError(logging.Handler):
    """Looks the stream up for each record, because a live bar or a notebook may have swapped it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _logger(name: str = "") -> logging.Logger:
    logger = logging.getLogger("deepspeech_pt")
    if not logger.handlers:
        logger.addHandler(_StandardError())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False
    return logger.getChild(name) if name else logger


def note(message: str) -> None:
    _logger().info(message)


def warn(message: str) -> None:
    _logger().warning(message)


def warn_from_any_rank(message: str) -> None:
    """For what only this process knows."""
    _logger("any_rank").warning(message)


@contextmanager
def as_other_rank() -> Iterator[None]:
    """Leave to the main rank the messages that every rank would repeat."""
    own = _logger("any_rank")
    own.setLevel(_logger().level)
    try:
        with verbosity(logging.ERROR):
            yield
    finally:
        own.setLevel(logging.NOTSET)


@contextmanager
def verbosity(level: int, show_progress: bool = True) -> Iterator[None]:
    """Show only messages of at least this `logging` level, for the length of the block."""
    messages, bars = _logger(), _logger("progress")
    before = messages.level, bars.level
    messages.setLevel(level)
    bars.setLevel(level if show_progress else logging.ERROR)
    try:
        yield
    finally:
        messages.setLevel(before[0])
        bars.setLevel(before[1])


class Advance(Protocol):
    def __call__(self, amount: float = 1, status: str = "") -> None: ...


@contextmanager
def progress(title: str, total: float | None, done: float = 0) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done. Quick jobs log nothing."""
    logger = _logger("progress")
    if not (sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)):
        yield _PlainLines(logger.info, title, total, done)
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
        self, write: Callable[[str], None], title: str, total: float | None, done: float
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
