"""Keeps a worker running while it has work, and knows what it is doing."""

import json
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from deepspeech_pt.workbench import worker
from deepspeech_pt.workbench.project import Project

_PAUSE = 0.3  # seconds
_MOST_CRASHES = 3  # in one job
_CRASHED = "The work broke off three times, perhaps for want of memory. The terminal may say more."


class Supervisor:
    def __init__(self, project: Project, role: str, has_work: Callable[[], object]) -> None:
        self.status: dict[str, Any] = {}
        self._project, self._role, self._has_work = project, role, has_work
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def interrupt(self) -> None:
        """A trainer saves first."""
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def close(self) -> None:
        self._is_closed.set()
        while self._thread.is_alive():
            self.interrupt()
            self._thread.join(_PAUSE)

    def _run(self) -> None:
        crashes = Counter[tuple[str, int]]()
        while not self._is_closed.is_set():
            with suppress(sqlite3.Error, OSError):  # a full disk: it is tried again
                if self._has_work() and (job := self._crashed_job()):
                    crashes[job] += 1
                    if crashes[job] >= _MOST_CRASHES:
                        worker.give_up(self._project, *job, _CRASHED)
            self._is_closed.wait(_PAUSE)

    def _crashed_job(self) -> tuple[str, int] | None:
        """Runs the worker to its end."""
        folder = str(self._project.folder)
        command = [sys.executable, "-P", "-m", worker.__name__, self._role, folder]
        pipe = subprocess.PIPE
        # In a session of its own, since Ctrl-C is for the server, which then ends it in order.
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
            assert process.stdout
            self._process = process
            for line in process.stdout:
                self.status = json.loads(line)
            process.wait()
        job, self.status = self.status.get("job"), {}
        return (job[0], job[1]) if job and process.returncode else None
