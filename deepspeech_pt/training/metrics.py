"""The training loss, and the record of a run: epoch lines, metrics.jsonl and TensorBoard."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from statistics import fmean

import torch

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.control import current_control
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.state import RunState

_MOST_SKIPS_IN_A_ROW = 25  # mixed precision skips a dozen while it finds its loss scale
_STEPS_BETWEEN_READINGS = _RECENT_STEPS = 20
_FEWEST_STEPS_IN_A_STALL = 500  # the blank alone can take a few hundred to leave
_STALLED_CER = 0.6  # a network that ignores the audio, and writes common letters, gets about 0.65
_LEAST_GAIN = 0.03  # in CER, from twice the steps


class LossMeter:
    """Reads the outcomes of steps some steps late, so that a GPU never waits for the trainer."""

    def __init__(
        self, state: RunState, index: CorpusIndex, world: World, scales_loss: bool
    ) -> None:
        self._state, self._index, self._world, self._scales_loss = state, index, world, scales_loss
        self._outcomes: list[torch.Tensor] = []
        self._steps: list[tuple[int, Sequence[int]]] = []

    def add(self, outcome: torch.Tensor, rows: Sequence[int]) -> None:
        self._outcomes.append(outcome)
        self._steps.append((self._state.step, rows))
        if len(self._outcomes) >= (1 if outcome.is_cpu else _STEPS_BETWEEN_READINGS):
            self.settle()

    def settle(self) -> None:
        """Bring the state up to date. Every rank calls this at the same steps."""
        if not self._outcomes:
            return
        mine = list(zip(torch.stack(self._outcomes).tolist(), self._steps, strict=True))
        self._outcomes, self._steps = [], []
        for ranks in zip(*self._world.gather(mine), strict=True):
            (_, norm), (step, _) = ranks[0]
            loss = sum(outcome[0] for outcome, _ in ranks)
            rows = [row for _, (_, rows_of_rank) in ranks for row in rows_of_rank]
            if math.isfinite(norm) and math.isfinite(loss):
                self._state.loss_sum += loss
                self._state.loss_rows += len(rows)
                self._state.skipped_in_a_row = 0
                self._state.recent = [*self._state.recent, [loss, len(rows), norm]][-_RECENT_STEPS:]
                current_control().report(
                    "step", step=step, loss=loss / len(rows), gradient_norm=norm
                )
            else:
                self._count_skip(rows, is_overflow=self._scales_loss and math.isfinite(loss))

    def recent(self) -> dict[str, float]:
        self.settle()
        if not self._state.recent:
            return {}
        losses, rows, norms = zip(*self._state.recent, strict=True)
        return {"recent_loss": sum(losses) / sum(rows), "gradient_norm": fmean(norms)}

    def mean(self) -> float:
        """Over the epoch's clips so far."""
        self.settle()
        return self._state.loss_sum / max(self._state.loss_rows, 1)

    def end_epoch(self) -> float:
        self.settle()
        if not (self._state.loss_rows or self._scales_loss):
            raise InputError(
                f"Nothing in {self._index.name} could be learned from in a whole epoch: see the "
                "warnings above. Mend that, and rerun to resume."
            )
        return self.mean()

    def _count_skip(self, rows: Sequence[int], is_overflow: bool) -> None:
        self._state.skipped_in_a_row += 1
        files = ", ".join(str(self._index.row(row).clip) for row in rows)
        if self._state.skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW:
            raise InputError(
                f"The gradient was not finite {_MOST_SKIPS_IN_A_ROW} steps in a row, last on "
                f"{files}. Rerun with a lower --learning_rate to resume from the last checkpoint."
            )
        if not is_overflow:
            warn(f"Skipped a step whose gradient was not finite. Its files: {files}")


class MetricsLogger:
    def __init__(self, folder: Path, summary_dir: Path | None, first_step: int) -> None:
        self._log = folder / "metrics.jsonl"
        self._explained_empty_outputs = self._warned_of_stall = False
        self._board = None
        if summary_dir:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(summary_dir), purge_step=first_step + 1)

    def close(self) -> None:
        if self._board:
            self._board.close()

    def plot_step(self, state: RunState, rate: float, *readings: Mapping[str, float]) -> None:
        running = {"running_loss": state.loss_sum / max(state.loss_rows, 1), "step_rate": rate}
        for values in running, *readings:
            self._plot(values, state.step)

    def _plot(self, values: Mapping[str, float], step: int) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)

    def record(self, state: RunState, title: str, seconds_left: float) -> None:
        record = state.history[-1]
        # Rewritten whole, so that an epoch which a kill made run twice is listed once.
        write_atomically(self._log, "".join(json.dumps(entry) + "\n" for entry in state.history))
        self._plot({key: value for key, value in record.items() if key != "step"}, state.step)
        current_control().report("score" if record["epoch"] % 1 else "epoch", title, **record)
        left = "" if state.is_trained else f" | {timedelta(seconds=round(seconds_left))} left"
        note(f"{title}: {_in_words(record)}{left}")
        if not self._warned_of_stall and (cer := _stalled_error(state)):
            self._warned_of_stall = True
            warn(
                f"This run is not learning to recognise speech: its CER stays near {cer:.0%}. "
                "Listen to some rows, to be sure that the transcripts belong to their audio. Then "
                "try --model auto, with --pretrained if you have under an hour of speech. To "
                "keep this network, start it again without --n_hidden or the recipe's flags."
            )
        if (state.empty_share or 0) > 0.5 and not self._explained_empty_outputs:
            self._explained_empty_outputs = True
            note("Empty outputs are normal at first: a CTC model learns the blank before letters.")


def scores_in_words(scores: Mapping[str, float]) -> str:
    forms = {
        "loss": "loss {:.3f}",
        "wer": "greedy WER {:.1%}",
        "cer": "CER {:.1%}",
        "empty": "{:.0%} empty",
    }
    return ", ".join(
        forms.get(name, name + " {:.3g}").format(value)
        for name, value in scores.items()
        if value or name != "empty"
    )


def _stalled_error(state: RunState) -> float | None:
    """The latest error rate, if it is high and the last half of the steps hardly lowered it."""
    errors = [
        (record["step"], cer)
        for record in state.history
        if (cer := record.get("dev_cer", record.get("train_sample_cer"))) is not None
    ]
    if not errors or errors[-1][0] < max(state.step, _FEWEST_STEPS_IN_A_STALL):
        return None
    earlier = [cer for step, cer in errors if step <= state.step / 2]
    best = min(cer for _, cer in errors)
    is_stalled = bool(earlier) and best > max(_STALLED_CER, min(earlier) - _LEAST_GAIN)
    return errors[-1][1] if is_stalled else None


def _in_words(record: Mapping[str, float]) -> str:
    sets: dict[str, dict[str, float]] = {}
    for key, value in record.items():
        name, _, score = key.rpartition("_")
        if name.startswith(("train", "dev", "metrics")):
            sets.setdefault(name, {})[score] = value
    parts = [f"{name} {scores_in_words(scores)}" for name, scores in sets.items()]
    return " | ".join([*parts, f"rate {record['learning_rate']:.2g}", f"{record['seconds']:.0f} s"])
