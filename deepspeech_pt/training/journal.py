"""The record of a run: a line for each epoch, metrics.jsonl and TensorBoard."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import note
from deepspeech_pt.training.state import RunState


class Journal:
    def __init__(self, folder: Path, summary_dir: Path | None, first_step: int) -> None:
        self._log = folder / "metrics.jsonl"
        self._explained_empty_outputs = False
        self._board = None
        if summary_dir:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(summary_dir), purge_step=first_step + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()

    def plot(self, values: Mapping[str, float], step: int) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)

    def record_epoch(self, state: RunState) -> None:
        record = state.history[-1]
        # Rewritten whole, so that an epoch which a kill made run twice is listed once.
        write_atomically(self._log, "".join(json.dumps(entry) + "\n" for entry in state.history))
        self.plot({key: value for key, value in record.items() if key != "step"}, state.step)
        note(f"Epoch {record['epoch']} of {state.end_epoch}: {_in_words(record)}")
        if (state.empty_share or 0) > 0.5 and not self._explained_empty_outputs:
            self._explained_empty_outputs = True
            note("Empty outputs are normal at first: a CTC model learns the blank before letters.")


def scores_in_words(scores: Mapping[str, float]) -> str:
    forms = {
        "loss": "loss {:.3f}",
        "wer": "WER {:.1%}",
        "cer": "CER {:.1%}",
        "empty": "{:.0%} empty",
    }
    return ", ".join(
        forms.get(name, name + " {:.3g}").format(value)
        for name, value in scores.items()
        if value or name != "empty"
    )


def _in_words(record: Mapping[str, float]) -> str:
    sets: dict[str, dict[str, float]] = {}
    for key, value in record.items():
        if key not in ("epoch", "step", "seconds", "learning_rate"):
            name, _, score = key.rpartition("_")
            sets.setdefault(name, {})[score] = value
    parts = [f"{name} {scores_in_words(scores)}" for name, scores in sets.items()]
    return " | ".join([*parts, f"rate {record['learning_rate']:.2g}", f"{record['seconds']:.0f} s"])
