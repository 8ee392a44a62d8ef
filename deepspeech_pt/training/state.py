"""Everything about a run, besides its tensors and its plan, that resuming needs."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.sampler import Budget


@dataclass
class RunState:
    # How the run began, so that the same command resumes it and does not begin again.
    origin: str | None = None
    load_mode: str = "auto"
    dropped_layers: int = 0
    fine_tuning: bool = False
    speeds: list[float] | None = None  # at which a frozen encoder's outputs were cached

    transcribed_minutes: float = 0.0  # of the speech that it last trained on
    model_labelled_minutes: float = 0.0

    # A leg is one schedule, from first_epoch to end_epoch: a command's, or one of its rounds'.
    leg: int = 0
    round: int = 0
    labels_from: str | None = None  # the plan's, when this leg began
    first_epoch: int = 0
    end_epoch: int = 0
    first_step: int = 0
    end_step: int | None = None  # with --max_steps
    max_minutes: float | None = None
    time_share: float = 0.0  # of those minutes, that is used
    stopped_early: bool = False  # by the dev loss or by the clock
    learning_rate: float | None = None
    plateau_scale: float = 1.0

    # With the seed, these fix the batches and every random draw.
    seed: int = 0
    shuffled: bool = True
    weights: list[float] = field(default_factory=list)
    train_fingerprint: str | None = None  # of the rows that this epoch was planned on
    batch_flags: list[float | None] = field(default_factory=list)
    batch_rows: int | None = None
    batch_samples: int | None = None
    epoch: int = 0
    batch: int = 0  # batches done in this epoch
    epoch_batches: int = 0
    step: int = 0

    loss_sum: float = 0.0  # over this epoch so far
    loss_rows: int = 0
    recent: list[list[float]] = field(default_factory=list)  # steps' loss sums, rows and norms
    skipped_in_a_row: int = 0
    loss_scaler: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    dev_fingerprint: str | None = None
    best_loss: float | None = None
    best_cer: float | None = None
    epochs_without_improvement: int = 0
    empty_share: float | None = None  # of the outputs, when these weights were last scored
    history: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "RunState":
        return cls(**{f.name: document[f.name] for f in fields(cls) if f.name in document})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def is_trained(self) -> bool:
        has_steps_left = not self.is_out_of_steps or self.batch > 0  # its epoch has yet to be ended
        return self.stopped_early or self.epoch >= self.end_epoch or not has_steps_left

    @property
    def is_out_of_steps(self) -> bool:
        return self.end_step is not None and self.step >= self.end_step

    @property
    def budget(self) -> Budget:
        return Budget(self.batch_rows, self.batch_samples)

    def best(self, score: str) -> float | None:
        return self.best_cer if score == "cer" else self.best_loss

    def begin_epoch(self, epoch: int) -> None:
        self.epoch, self.batch, self.loss_sum, self.loss_rows = epoch, 0, 0.0, 0

    def progress_at(self, epoch: int, share: float, steps: float) -> float:
        """The share of this leg that is done after that share of an epoch, and so many steps."""
        done = (epoch - self.first_epoch + share) / (self.end_epoch - self.first_epoch)
        if self.end_step:
            done = max(done, (steps - self.first_step) / max(self.end_step - self.first_step, 1))
        return min(max(done, self.time_share), 1)

    def follow(self, leg: int, recipe: Recipe, part: float = 1) -> None:
        """Begins that leg, or goes on with it for as long as the recipe now says.

        It gets that `part` of the steps that are left.
        """
        if leg != self.leg:
            if self.stopped_early:
                self.epochs_without_improvement = 0
            self.begin_epoch(self.epoch)
            self.leg, self.first_epoch, self.first_step = leg, self.epoch, self.step
            self.stopped_early, self.time_share = False, 0.0
        elif self.time_share and recipe.max_minutes != self.max_minutes:
            used = self.time_share * (self.max_minutes or recipe.max_minutes or 0)
            was_cut_short = self.time_share >= 1
            self.time_share = min(used / recipe.max_minutes, 1) if recipe.max_minutes else 0.0
            self.stopped_early &= not was_cut_short or self.time_share >= 1
        self.end_epoch, self.max_minutes = self.first_epoch + recipe.epochs, recipe.max_minutes
        steps = recipe.max_steps
        self.end_step = steps and self.first_step + math.ceil(part * (steps - self.first_step))
        if recipe.learning_rate != self.learning_rate:
            self.learning_rate, self.plateau_scale = recipe.learning_rate, 1.0
        self.speeds = list(recipe.speeds or ()) or None

    def set_dev_set(self, dev: CorpusIndex | None) -> None:
        """Losses on different dev sets cannot be compared."""
        fingerprint = dev.fingerprint if dev else None
        if fingerprint != self.dev_fingerprint:
            self.dev_fingerprint, self.best_loss, self.best_cer = fingerprint, None, None
            self.epochs_without_improvement = 0
