"""Measures clips: here while the job is small, then in worker processes.

The workers are fresh interpreters that run only `serve`. Those of `multiprocessing` would run the
caller's script again under the spawn start method, and forking is unsafe once torch has threads.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.corpus.measuring import Measurement, measure

_SECONDS_BEFORE_WORKERS = 1.0  # several times what starting them costs
_MAX_DEFAULT_WORKERS = 16
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Workers:
    def __init__(self, count: int | None, max_seconds: float) -> None:
        self.count = count or min(core_count(), _MAX_DEFAULT_WORKERS)
        self._max_seconds = max_seconds
        self._seconds_spent_here = 0.0
        self._threads = ThreadPoolExecutor(self.count)  # each waits on one process
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._is_closed = False

    def submit(self, clips: list[Clip]) -> Future[list[Measurement]]:
        if clips and self.count > 1 and self._seconds_spent_here >= _SECONDS_BEFORE_WORKERS:
            return self._threads.submit(self._measure_apart, clips)
        started = time.monotonic()
        done: Future[list[Measurement]] = Future()
        done.set_result([measure(clip, self._max_seconds) for clip in clips])
        self._seconds_spent_here += time.monotonic() - started
        return done

    def close(self) -> None:
        self._is_closed = True
        for process in list(self._processes.values()):
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes.values():
            _reap(process)

    def _measure_apart(self, clips: list[Clip]) -> list[Measurement]:
        if self._is_closed:
            return []
        thread = threading.get_ident()
        if thread not in self._processes:
            if (started := _start_worker()) is None:
                return [measure(clip, self._max_seconds) for clip in clips]
            self._processes[thread] = started
        process = self._processes[thread]
        assert process.stdin and process.stdout
        try:
            pickle.dump((clips, self._max_seconds), process.stdin)
            process.stdin.flush()
            return list(pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            _reap(self._processes.pop(thread))
        if len(clips) == 1:
            detail = "the decoder crashed on it. Convert it to WAV or FLAC."
            return [Measurement(problem="unreadable", detail=detail, may_pass=True)]
        return [result for clip in clips for result in self._measure_apart([clip])]


def serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the replies
    replies.write(b"!")
    replies.flush()
    with suppress(EOFError, BrokenPipeError):
        while True:
            clips, max_seconds = pickle.load(requests)
            pickle.dump([measure(clip, max_seconds) for clip in clips], replies)
            replies.flush()


def _start_worker() -> subprocess.Popen[bytes] | None:
    """None where no interpreter can be started, as in a frozen application."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    except OSError:
        return None
    if process.stdout and process.stdout.read(1) == b"!":
        return process
    _reap(process)
    return None


def _reap(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
