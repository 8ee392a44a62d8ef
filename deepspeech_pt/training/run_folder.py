"""The folder that a run keeps its plan, its checkpoints and its scorer in."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from deepspeech_pt.base.atomic import (
    move,
    remove_atomically,
    remove_partial_writes,
    require_writable_folder,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import (
    Arrays,
    Checkpoint,
    Kind,
    list_checkpoints,
    list_frozen,
    newest_state,
    read_newest,
    write_checkpoint,
    write_frozen,
)
from deepspeech_pt.checkpoints.stored import RUN_WRITTEN_FORM
from deepspeech_pt.checkpoints.whisper_file import IN_A_RUN, RECORD_IN_A_RUN
from deepspeech_pt.corpus.row import MODEL_LABELLED
from deepspeech_pt.evaluation import progress_log
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.models.network import Network
from deepspeech_pt.scorer.settings import TUNED_SCORER
from deepspeech_pt.training.optimizer import to_arrays
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.untranscribed import LabelFile

FLAGS_HEADING = "# To repeat this run: ds-train --flagfile THIS_FILE --checkpoint_dir NEW_FOLDER"


class RunFolder:
    def __init__(self, path: Path, keep: int = 0) -> None:
        """`keep` is how many latest checkpoints stay; 0 keeps all."""
        self.path, self._keep = path, keep
        self.plan_file, self.scorer_file = path / "plan.json", path / TUNED_SCORER
        self.written_form_file = path / RUN_WRITTEN_FORM
        self.learnt: Learnt | None = None  # for each checkpoint that is saved from now on
        self._frozen: int | None = None  # the checksum of the weights that are stored once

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
            if checkpoints := list_checkpoints(self.path, "latest"):  # so that all agree on it
                for damaged in checkpoints[: checkpoints.index(self.latest().model.source)]:
                    move(damaged, damaged.with_name(f"damaged-{time.time_ns()}-{damaged.name}"))
            yield
        finally:
            lock.release()

    def state(self) -> RunState | None:
        """Of the latest checkpoint, without its weights."""
        document = newest_state(self.path, "latest")
        return None if document is None else RunState.from_json(document)

    @property
    def latest_path(self) -> Path:
        return list_checkpoints(self.path, "latest")[0]

    def latest(self) -> Checkpoint:
        return read_newest(self.path, ("latest",), with_trainer=True)

    def pseudo_labels(self, round_number: int) -> LabelFile:
        return LabelFile(self.path, f"{MODEL_LABELLED}-{round_number}")

    def save_latest(self, network: Network, state: RunState, trainer: Arrays) -> None:
        self._save("latest", network, state, trainer, self._keep)

    def save_best(self, network: Network, state: RunState) -> None:
        self._save("best", network, state, {}, keep=2)

    def save_if_best(self, network: Network, state: RunState, score: str) -> None:
        """The best on disk has the last word: after a kill it can be newer than the state."""
        on_disk = RunState.from_json(newest_state(self.path, "best") or {})
        is_comparable = on_disk.dev_fingerprint == state.dev_fingerprint
        old, new = on_disk.best(score), state.best(score)
        assert new is not None
        # Error rates tie, at none or all wrong, and then the later model has learnt more.
        wins_tie = score == "cer" and state.step > on_disk.step
        if not is_comparable or old is None or new < old or (new == old and wins_tie):
            self.save_best(network, state)

    def is_finished(self, state: RunState) -> bool:
        return state.is_trained and self._finished_mark(state).exists()

    def mark_finished(self, state: RunState) -> None:
        write_atomically(self._finished_mark(state), "")

    def record_flags(self, text: str) -> None:
        """Those of earlier commands that differ stay, as flags-1.txt and so on."""
        file = self.path / "flags.txt"
        if file.exists() and file not in self._flag_files():  # DeepSpeech's, which its model needs
            file = file.with_stem("flags-latest")
        content = text.encode(errors="surrogateescape")
        if file.exists() and file.read_bytes() != content:
            move(
                file, next(p for n in count(1) if not (p := file.with_stem(f"flags-{n}")).exists())
            )
        if not file.exists():  # or it may be this command's --flagfile
            write_atomically(file, content)

    def set_aside(self) -> None:
        """Make room for a new run without losing the earlier one."""
        beside = (self.path / name for name in (progress_log.FILE_NAME, RECORD_IN_A_RUN, IN_A_RUN))
        earlier = [
            *self.path.glob(".finished-*"),
            *filter(Path.exists, [self.scorer_file, self.plan_file, *beside]),
            *self.path.glob("model-labelled-*"),
            *filter(Path.exists, [self.written_form_file]),
            *self._flag_files(),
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

    def discard_first_checkpoint(self) -> None:
        """Of a run that has not begun to train."""
        for path in [
            *list_checkpoints(self.path, "latest"),
            *list_checkpoints(self.path, "best"),
            *list_frozen(self.path),
            *filter(Path.exists, [self.plan_file]),
            *self._flag_files(),
        ]:
            remove_atomically(path)

    def _flag_files(self) -> list[Path]:
        """Those that this program wrote."""
        files = self.path.glob("flags*.txt")
        return [file for file in files if file.read_bytes().startswith(FLAGS_HEADING.encode())]

    def _finished_mark(self, state: RunState) -> Path:
        return self.path / f".finished-{state.leg}-{state.step}"

    def _save(
        self, kind: Kind, network: Network, state: RunState, trainer: Arrays, keep: int
    ) -> None:
        weights = to_arrays(network.changing_state())
        if not all(np.isfinite(array).all() for array in (*weights.values(), *trainer.values())):
            raise InputError(
                f"Training diverged: the weights are no longer finite, so they were not saved. "
                f"Rerun with a lower --learning_rate to resume from {self.path}."
            )
        try:
            if self._frozen is None and (keys := network.frozen_keys()):
                frozen = {key: value for key, value in network.state_dict().items() if key in keys}
                self._frozen = write_frozen(self.path, to_arrays(frozen))
            parts = network.description, weights, state.to_json(), trainer
            heard = self.learnt.to_arrays() if self.learnt else None
            write_checkpoint(self.path, kind, *parts, keep, self._frozen, heard)
        except OSError as error:
            raise InputError(
                f"Could not save a checkpoint in {self.path}: {error.strerror}. The earlier "
                "checkpoints are whole. Make room (--max_to_keep helps) and rerun to resume."
            ) from error
