"""The folder that a run saves to, and the signals that ask it to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_data_path

from deepspeech_pt.base.atomic import (
    move,
    remove_partial_writes,
    require_writable_folder,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError, Interrupted
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import (
    Arrays,
    Kind,
    list_checkpoints,
    list_frozen,
    newest_state,
    write_checkpoint,
    write_frozen,
)
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.scorer.settings import TUNED_SCORER
from deepspeech_pt.training.settings import CheckpointSettings
from deepspeech_pt.training.state import RunState


@dataclass(frozen=True)
class RunFolder:
    path: Path
    keep: int
    frozen: int | None = None  # the checksum of the weights that are stored once

    @classmethod
    def of(cls, settings: CheckpointSettings) -> "RunFolder":
        usual = user_data_path("deepspeech_pt", appauthor=False) / "checkpoints"
        path = settings.save_checkpoint_dir or settings.checkpoint_dir or usual
        return cls(path, settings.max_to_keep)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuses a second run. The system frees the lock when its process dies."""
        require_writable_folder(self.path, "--checkpoint_dir")
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is training in {self.path}. Stop it, or choose another "
                "--checkpoint_dir."
            ) from None
        try:
            remove_partial_writes(self.path)
            yield
        finally:
            lock.release()

    def with_frozen(self, weights: Arrays) -> "RunFolder":
        """Stores weights that the run never changes. Checkpoints are then saved without them."""
        with self._saving():
            return replace(self, frozen=write_frozen(self.path, weights))

    def save_latest(
        self, description: ModelDescription, weights: Arrays, state: RunState, trainer: Arrays
    ) -> None:
        self._save("latest", description, weights, state, trainer, self.keep)

    def save_if_best(
        self, description: ModelDescription, weights: Arrays, state: RunState, score: str
    ) -> None:
        """The best on disk has the last word: after a kill it can be newer than the state."""
        on_disk = RunState.from_json(newest_state(self.path, "best") or {})
        is_comparable = on_disk.dev_fingerprint == state.dev_fingerprint
        old, new = on_disk.best(score), state.best(score)
        assert new is not None
        # Error rates tie, at none or all wrong, and then the later model has learnt more.
        wins_tie = score == "cer" and state.step > on_disk.step
        if not is_comparable or old is None or new < old or (new == old and wins_tie):
            self._save("best", description, weights, state, {}, keep=2)

    def is_finished(self, state: RunState) -> bool:
        return state.is_trained and self._finished_mark(state).exists()

    def mark_finished(self, state: RunState) -> None:
        write_atomically(self._finished_mark(state), "")

    def set_aside(self) -> None:
        """Make room for a new run without losing the earlier one."""
        earlier = [
            *self.path.glob(".finished-*"),
            *self.path.glob(TUNED_SCORER),
            *list_checkpoints(self.path, "best"),
            *reversed(list_checkpoints(self.path, "latest")),
            *list_frozen(self.path),
        ]
        if earlier:
            target = next(p for n in count(1) if not (p := self.path / f"earlier-run-{n}").exists())
            target.mkdir()
            for path in earlier:
                move(path, target / path.name)
            note(f"Moved the earlier run's checkpoints to {target}.")

    def _finished_mark(self, state: RunState) -> Path:
        return self.path / f".finished-{state.stage}-{state.step}"

    def _save(
        self,
        kind: Kind,
        description: ModelDescription,
        weights: Arrays,
        state: RunState,
        trainer: Arrays,
        keep: int,
    ) -> None:
        if not all(np.isfinite(array).all() for array in (*weights.values(), *trainer.values())):
            raise InputError(
                f"Training diverged: the weights are no longer finite, so they were not saved. "
                f"Rerun with a lower --learning_rate to resume from {self.path}."
            )
        with self._saving():
            document = state.to_json()
            write_checkpoint(
                self.path, kind, description, weights, document, trainer, keep, self.frozen
            )

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Could not save a checkpoint in {self.path}: {error.strerror}. The earlier "
                "checkpoints are whole. Make room (--max_to_keep helps) and rerun to resume."
            ) from error


class Interrupts:
    """Turns Ctrl-C and SIGTERM into a request that the trainer answers between steps."""

    def __init__(self) -> None:
        self.signal_number = 0  # none yet
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier_handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, _frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise Interrupted("stopped at once. A rerun resumes from the last checkpoint.", number)
        self.signal_number = number
