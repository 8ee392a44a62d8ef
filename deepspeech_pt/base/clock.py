"""The time that a command has had, without the time that it spent suspended."""

import threading
import time
import weakref

_TICK, _LONGEST_SILENCE = 0.5, 3  # seconds


class Clock:
    """A thread reads it often, so a long silence with no processor time was a suspension."""

    def __init__(self, started: float) -> None:
        """`started` is by `time.monotonic`."""
        self._started, self._lock = started, threading.Lock()
        self._last = time.monotonic(), time.process_time()
        weakref.finalize(self, (dropped := threading.Event()).set)
        threading.Thread(target=_tick, args=(weakref.ref(self), dropped), daemon=True).start()

    def seconds(self) -> float:
        with self._lock:
            (then, used), self._last = self._last, (time.monotonic(), time.process_time())
            now, using = self._last
            if (silence := now - then - (using - used)) > _LONGEST_SILENCE:
                self._started += silence
            return now - self._started


def _tick(reference: "weakref.ref[Clock]", dropped: threading.Event) -> None:
    while not dropped.wait(_TICK) and (clock := reference()):
        clock.seconds()
        del clock
