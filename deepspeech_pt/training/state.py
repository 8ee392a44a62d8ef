"""Everything about a run, besides its tensors, that a resumed run needs to be the same run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass
class RunState:
    # How the run began, so that the same command resumes it and does not begin again.
    origin: str | None = None
    load_mode: str = "auto"
    dropped_layers: int = 0
    fine_tuning: bool = False

    # A leg is what one command sets out to do: from first_epoch to end_epoch, on one schedule.
    leg: int = 0
    first_epoch: int = 0
    end_epoch: int = 0
    stopped_early: bool = False
    learning_rate: float | None = None
    plateau_scale: float = 1.0

    # With the seed, these fix the batches and every random draw.
    seed: int = 0
    shuffled: bool = True
    train_fingerprint: str | None = None
    batch_flags: list[float | None] = field(default_factory=list)
    batch_rows: int | None = None
    batch_samples: int | None = None
    epoch: int = 0
    batch: int = 0  # batches done in this epoch
    step: int = 0

    loss_sum: float = 0.0  # over this epoch so far
    loss_rows: int = 0
    skipped_in_a_row: int = 0
    loss_scaler: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    dev_fingerprint: str | None = None
    best_loss: float | None = None
    epochs_without_improvement: int = 0
    empty_share: float | None = None  # of the outputs, when these weights were last scored
    history: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "RunState":
        return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})

    @property
    def is_trained(self) -> bool:
        return self.stopped_early or self.epoch >= self.end_epoch

    def begin_leg(self, epochs: int) -> None:
        if self.stopped_early:
            self.epochs_without_improvement = 0
        self.leg += 1
        self.first_epoch, self.end_epoch = self.epoch, self.epoch + epochs
        self.stopped_early = False

    def begin_epoch(self, epoch: int) -> None:
        self.epoch, self.batch, self.loss_sum, self.loss_rows = epoch, 0, 0.0, 0

    def progress_at(self, batch: float, batches: int) -> float:
        """The share of this leg that is done after `batch` of this epoch's `batches`."""
        done = self.epoch - self.first_epoch + batch / batches
        return done / (self.end_epoch - self.first_epoch)
