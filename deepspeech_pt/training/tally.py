"""Reads the outcomes of steps, some steps late so that a GPU never waits for the trainer."""

import math
from collections.abc import Sequence

import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.team import Team

_MOST_SKIPS_IN_A_ROW = 25  # mixed precision skips a dozen while it finds its loss scale
_STEPS_BETWEEN_READINGS = 20


class Tally:
    def __init__(self, state: RunState, index: CorpusIndex, team: Team, scales_loss: bool) -> None:
        self._state, self._index, self._team, self._scales_loss = state, index, team, scales_loss
        self._outcomes: list[torch.Tensor] = []
        self._rows: list[Sequence[int]] = []

    def add(self, outcome: torch.Tensor, rows: Sequence[int]) -> None:
        self._outcomes.append(outcome)
        self._rows.append(rows)
        if len(self._outcomes) >= (1 if outcome.is_cpu else _STEPS_BETWEEN_READINGS):
            self.settle()

    def settle(self) -> None:
        """Bring the state up to date. Every rank calls this at the same steps."""
        if not self._outcomes:
            return
        mine = list(zip(torch.stack(self._outcomes).tolist(), self._rows, strict=True))
        self._outcomes, self._rows = [], []
        for step in zip(*self._team.gather(mine), strict=True):
            loss = sum(outcome[0] for outcome, _ in step)
            rows = [row for _, rows_of_rank in step for row in rows_of_rank]
            if math.isfinite(step[0][0][1]) and math.isfinite(loss):
                self._state.loss_sum += loss
                self._state.loss_rows += len(rows)
                self._state.skipped_in_a_row = 0
            else:
                self._count_skip(rows, is_overflow=self._scales_loss and math.isfinite(loss))

    def end_epoch(self) -> float:
        """The mean loss of the epoch's clips."""
        self.settle()
        if not (self._state.loss_rows or self._scales_loss):
            raise InputError(
                f"Nothing in {self._index.name} could be learned from in a whole epoch: see the "
                "warnings above. Mend that, and rerun to resume."
            )
        return self._state.loss_sum / max(self._state.loss_rows, 1)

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
