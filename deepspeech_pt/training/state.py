"""Everything about a run, besides its tensors, that a resumed run needs to be the same run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from deepspeech_pt.base.progress import note
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.sampler import default_batch_seconds
from deepspeech_pt.training.settings import DEFAULT_EPOCHS, BatchSettings, RecipeFlags

_UNTIL_TIME_IS_UP = 10**6  # epochs


@dataclass
class RunState:
    # How the run began, so that the same command resumes it and does not begin again.
    origin: str | None = None
    load_mode: str = "auto"
    dropped_layers: int = 0
    fine_tuning: bool = False
    speeds: list[float] | None = None  # those that --model auto chose for a frozen encoder

    # A stage is what one command sets out to do: from first_epoch to end_epoch, on one schedule.
    stage: int = 0
    round: int = 0  # of self-training, each of which is a stage
    first_epoch: int = 0
    end_epoch: int = 0
    time_share: float = 0.0  # of the stage's --max_minutes that is used
    stopped_early: bool = False  # by the dev loss or by the clock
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
    best_cer: float | None = None
    epochs_without_improvement: int = 0
    empty_share: float | None = None  # of the outputs, when these weights were last scored
    history: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "RunState":
        known = {f.name: document[f.name] for f in fields(cls) if f.name in document}
        return cls(**known, stage=document.get("leg", 0))

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        document["leg"] = document.pop("stage")  # its name in the checkpoint format
        return document

    @property
    def is_trained(self) -> bool:
        return self.stopped_early or self.epoch >= self.end_epoch

    def best(self, score: str) -> float | None:
        return self.best_cer if score == "cer" else self.best_loss

    def begin_stage(self, epochs: int) -> None:
        if self.stopped_early:
            self.epochs_without_improvement = 0
        self.stage += 1
        self.first_epoch, self.end_epoch = self.epoch, self.epoch + epochs
        self.stopped_early, self.time_share = False, 0.0

    def begin_epoch(self, epoch: int) -> None:
        self.epoch, self.batch, self.loss_sum, self.loss_rows = epoch, 0, 0.0, 0

    def progress_at(self, batch: float, batches: int) -> float:
        """The share of this stage that is done after `batch` of this epoch's `batches`."""
        done = self.epoch - self.first_epoch + batch / batches
        return max(done / (self.end_epoch - self.first_epoch), self.time_share)


def epochs_of(flags: RecipeFlags) -> int:
    usual = _UNTIL_TIME_IS_UP if flags.max_minutes else DEFAULT_EPOCHS
    return usual if flags.epochs is None else flags.epochs


def set_epochs(state: RunState, flags: RecipeFlags, is_finished: bool) -> None:
    epochs = epochs_of(flags)
    if not flags.max_minutes:
        state.time_share = 0.0
    if not state.stage or is_finished:
        state.begin_stage(epochs)
        if state.epoch:
            more = (
                f"{flags.max_minutes:g} more minutes"
                if flags.max_minutes
                else f"{epochs} more epochs"
            )
            note(f"That run had finished, so this one trains {more}.")
    elif state.first_epoch + epochs != state.end_epoch:
        if _UNTIL_TIME_IS_UP not in (epochs, before := state.end_epoch - state.first_epoch):
            note(f"--epochs changes the interrupted run from {before} epochs to {epochs}.")
        state.end_epoch = state.first_epoch + epochs


def set_learning_rate(state: RunState, recipe: Recipe, is_explicit: bool, reset: bool) -> Recipe:
    """A resumed run keeps its rate unless another is given."""
    is_new = is_explicit and recipe.learning_rate != state.learning_rate
    if state.learning_rate is None or is_new or reset:
        state.learning_rate, state.plateau_scale = recipe.learning_rate, 1.0
    return replace(recipe, learning_rate=state.learning_rate)


def set_batches(
    state: RunState,
    settings: BatchSettings,
    index: CorpusIndex,
    sample_rate: int,
    ranks: int,
    seed: int,
    shuffled: bool,
) -> None:
    """The saved budget holds while the flags and rows do, however many ranks there are now."""
    before = _plan_of(state)
    flags: list[float | None] = [
        settings.train_batch_size,
        settings.batch_seconds,
        settings.accumulate_steps,
    ]
    if flags != state.batch_flags or index.fingerprint != state.train_fingerprint:
        rows, seconds = settings.train_batch_size, settings.batch_seconds
        if not (rows or seconds):
            seconds = default_batch_seconds(int(index.samples.sum()) / sample_rate)
        steps = settings.accumulate_steps
        state.batch_rows = rows * ranks * steps if rows else None
        state.batch_samples = round(seconds * sample_rate) * steps if seconds else None
    state.batch_flags, state.train_fingerprint = flags, index.fingerprint
    state.seed, state.shuffled = seed, shuffled
    if state.batch and _plan_of(state) != before:
        note(f"The rows or batches have changed, so epoch {state.epoch + 1} starts again.")
        state.begin_epoch(state.epoch)


def set_dev_set(state: RunState, dev: CorpusIndex | None) -> None:
    """Losses on different dev sets cannot be compared."""
    fingerprint = dev.fingerprint if dev else None
    if fingerprint != state.dev_fingerprint:
        state.dev_fingerprint, state.best_loss, state.best_cer = fingerprint, None, None
        state.epochs_without_improvement = 0


def _plan_of(state: RunState) -> tuple[object, ...]:
    return (
        state.train_fingerprint,
        state.batch_rows,
        state.batch_samples,
        state.seed,
        state.shuffled,
    )
