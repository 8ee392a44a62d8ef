"""How a long job is watched and stopped from outside, also from another thread."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol

from deepspeech_pt.base.errors import Interrupted

EventKind = Literal["start", "end", "note", "warning", "progress", "step", "score", "epoch"]

# Slurm's advance warning is one of the last two.
STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
_HAS_MASKS = hasattr(signal, "pthread_sigmask")


@dataclass(frozen=True)
class StageEvent:
    stage: str
    kind: EventKind
    message: str = ""
    values: Mapping[str, float] = field(default_factory=dict)


Callback = Callable[[StageEvent], object]


class StopEvent(Protocol):
    """threading's Event, or multiprocessing's."""

    def is_set(self) -> bool: ...


class Control:
    """Within `stage`, the notes and progress of this thread go to the callbacks too."""

    def __init__(self, callbacks: Sequence[Callback] = (), stop: StopEvent | None = None) -> None:
        self.callbacks, self._stop = callbacks, stop
        self._stage, self._signal_number, self._defers = "", 0, False
        self.shows_progress = False  # one of the callbacks does
        self.signal_elsewhere = 0  # one that another process of the job has received

    @property
    def stop_signal(self) -> int:
        """The signal that asks for a stop, or 0. The event counts as Ctrl-C."""
        is_set = self._stop and self._stop.is_set()
        return self._signal_number or self.signal_elsewhere or (signal.SIGINT if is_set else 0)

    def report(self, kind: EventKind, message: str = "", **values: float) -> None:
        for callback in self.callbacks:
            callback(StageEvent(self._stage, kind, message, values))

    def stop_if_asked(self) -> None:
        if not self._defers and (number := self.stop_signal):
            raise Interrupted("stopped. Run the same command to resume.", number)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.stop_if_asked()
        self._stage, token = name, _current.set(self)
        try:
            self.report("start")
            yield
            self.report("end")
        finally:
            _current.reset(token)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """For work that looks at `stop_signal` itself, so that it can save first."""
        before, self._defers = self._defers, True
        try:
            yield
        finally:
            self._defers = before

    @contextmanager
    def taking_signals(self) -> Iterator[None]:
        """Only the main thread can, and a program that trains in another keeps its own."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = {
            number: signal.signal(number, self._receive)
            for number in STOP_SIGNALS
            if (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN)  # nohup
        }
        try:
            if _HAS_MASKS:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            with _ending_with_torchrun():
                yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _frame: object) -> None:
        if number == self._signal_number == signal.SIGINT:
            raise Interrupted("stopped at once. A rerun resumes from the last checkpoint.", number)
        is_first, self._signal_number = not self._signal_number, number
        if (
            is_first
        ):  # Slurm and torchrun each send one, and the second would cut the clean-up short
            self.stop_if_asked()


@contextmanager
def _ending_with_torchrun() -> Iterator[None]:
    """Its death counts as SIGTERM. Unless it is told to handle them, SIGUSR1 and SIGUSR2 kill it.

    It starts a session for each rank, whose leader may be a wrapper script.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.name != "posix":
        yield
        return
    import psutil

    leader, done = psutil.Process(os.getsid(0) or None), threading.Event()

    def watch(torchrun: int) -> None:
        with suppress(psutil.NoSuchProcess):
            while leader.ppid() == torchrun:
                if done.wait(0.5):
                    return
        os.kill(os.getpid(), signal.SIGTERM)

    (watcher := threading.Thread(target=watch, args=[leader.ppid()], daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def sparing_children() -> Iterator[None]:
    """A terminal and Slurm signal every process. Those started here wait for ours to save."""
    if not _HAS_MASKS:
        yield
        return
    from multiprocessing.resource_tracker import ensure_running

    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        ensure_running()  # which unblocks some
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_NOBODY = Control()
_current: ContextVar[Control] = ContextVar("control", default=_NOBODY)


def current_control() -> Control:
    return _current.get()
