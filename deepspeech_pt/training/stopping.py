"""What each epoch's dev loss decides: the best model, plateaus and early stopping."""

from statistics import fmean, pstdev

from deepspeech_pt.base.progress import note
from deepspeech_pt.training.settings import StoppingSettings
from deepspeech_pt.training.state import RunState

_OLD_STEPS, _OLD_THRESHOLD = 4, 0.5  # DeepSpeech 0.6's defaults


def judge_epoch(state: RunState, dev_loss: float, settings: StoppingSettings) -> None:
    """Update the state, whose history already ends with this epoch."""
    best = float("inf") if state.best_loss is None else state.best_loss
    improved = dev_loss < best - settings.es_min_delta
    state.epochs_without_improvement = 0 if improved else state.epochs_without_improvement + 1
    if dev_loss < best:
        state.best_loss = dev_loss

    stalled = state.epochs_without_improvement
    if reason := _reason_to_stop(state, settings):
        state.stopped_early = True
        note(f"Stopping early: {reason}.")
    elif settings.reduce_lr_on_plateau and stalled and stalled % settings.plateau_epochs == 0:
        state.plateau_scale *= settings.plateau_reduction
        note(f"A plateau: the learning rate is now {state.plateau_scale:g} of its schedule.")


def _reason_to_stop(state: RunState, settings: StoppingSettings) -> str | None:
    if settings.uses_old_rule:
        steps = settings.es_steps or _OLD_STEPS
        this_leg = [record for record in state.history if record["epoch"] > state.first_epoch]
        losses = [record["dev_loss"] for record in this_leg if "dev_loss" in record]
        if len(losses) >= steps and _rose_or_flat(losses[-steps:], settings):
            return f"the dev loss rose or was flat over {steps} epochs (--es_steps)"
    elif settings.early_stop and state.epochs_without_improvement >= settings.es_epochs:
        return f"the dev loss has not improved for {settings.es_epochs} epochs (--es_epochs)"
    return None


def _rose_or_flat(losses: list[float], settings: StoppingSettings) -> bool:
    *earlier, last = losses
    change, deviation = (
        _OLD_THRESHOLD if given is None else given
        for given in (settings.es_mean_th, settings.es_std_th)
    )
    is_flat = abs(last - fmean(earlier)) < change and pstdev(earlier) < deviation
    return last > max(earlier) or is_flat
