"""`--model auto`: chooses what the flags leave open, from the data, the device and the time."""

import math
from dataclasses import replace

from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import Conformer, Encoder
from deepspeech_pt.dataloading.sampler import default_batch_seconds
from deepspeech_pt.training.allowance import capped_flat_start
from deepspeech_pt.training.auto_encoder import advise_an_encoder, choose_encoder_route
from deepspeech_pt.training.choices import HOURS_OF_PLENTY, Choices
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.recipes import Flags

_HOURS_FOR_MEDIUM, _HOURS_FOR_LARGE = 5, 200  # on a GPU
_HOURS_FOR_SMALL, _NARROW = 0.5, 96  # units for less than that
_WIDE, _FEWEST_EPOCHS_IF_WIDE = 192, 8
_RATE_WITH_PLENTY = 1.5  # as a multiple of the usual one
_LIGHT_RESTRAINT = {"masked_share": 0.05, "dropout_rate": 0.0}
_FEWEST_EPOCHS_TO_SPLICE = 25  # it doubles their cost
_HOURS_SOON_MEMORISED = 1.5  # more need more epochs before splices pay
_BATCH_SECONDS_OF_ONE_HOUR, _FEWEST_BATCH_SECONDS = 10, 8  # an hour of speech over all epochs
_HOURS_TO_DO_WITHOUT_PRETRAINING = 10
_EPOCHS_OF_ONE_HOUR, _FEWEST_EPOCHS, _MOST_EPOCHS = 50, 20, 200
_MOST_EPOCHS_FACTOR = 8  # with --max_minutes, which may be far more than a small corpus can use


def choose(auto: Choices) -> tuple[Start, Flags]:
    """The start with its network, and values for the recipe's flags that are absent.

    The same command chooses the same again, and a resumed run keeps its network.
    """
    held_out = auto.sets.dev if auto.sets.split else None
    hours = auto.seconds(auto.sets.train, held_out, auto.sets.unlabelled) / 3600
    if auto.start.weights == "fresh":
        _choose_conformer(auto, hours)
    elif isinstance(auto.sizes, Encoder):
        choose_encoder_route(auto, auto.sizes)
    sizes = auto.sizes
    if not (auto.flags.keys() & {"epochs", "max_steps"} or sizes.has_lora):
        _choose_epochs(auto, hours)
    if isinstance(sizes, Conformer) and not auto.start.fine_tuning:
        _choose_batches(auto, hours, sizes)
        if auto.past.is_finished and "learning_rate" not in auto.flags:
            _choose_rate_to_go_on(auto, sizes)
    if hours < _HOURS_TO_DO_WITHOUT_PRETRAINING and not (
        auto.start.fine_tuning or isinstance(sizes, Encoder)
    ):
        advise_an_encoder(auto)
    amount = f"{hours:.1f} hours" if hours >= 2 else f"{60 * hours:.0f} minutes"
    heading = f"--model auto, for {amount} of speech on {auto.allowance.device.type}:"
    note("\n  ".join([heading, *auto.reasons]))
    return auto.start, auto.chosen


def _choose_conformer(auto: Choices, hours: float) -> None:
    flags, reason = (
        auto.model,
        "A small conformer: many steps gain more than many weights would.",
    )
    if flags.preset or flags.n_hidden or flags.n_layers:
        reason = "A conformer of the size that you gave."
    elif hours < _HOURS_FOR_SMALL:
        flags = replace(flags, n_hidden=_NARROW)
        reason = f"A conformer of only {_NARROW} units: a wider one memorises so little speech."
    elif auto.allowance.device.type != "cpu" and hours >= _HOURS_FOR_MEDIUM:
        flags = replace(flags, preset="medium" if hours < _HOURS_FOR_LARGE else "large")
        reason = f"A {flags.preset} conformer: there is speech enough, and a GPU."
    elif (
        hours >= HOURS_OF_PLENTY
        and auto.allowance.conformer_hours(_WIDE) / hours >= _FEWEST_EPOCHS_IF_WIDE
    ):
        flags = replace(flags, n_hidden=_WIDE)
        reason = f"A conformer of {_WIDE} units: there is speech enough, and time."
    auto.take(architecture_from(flags), reason)


def _choose_rate_to_go_on(auto: Choices, sizes: Conformer) -> None:
    """As if all commands were one schedule. At its first rate it forgets within 1,000 steps."""
    state, length = auto.past.state, auto.chosen | auto.flags
    shares = []
    if epochs := length.get("epochs"):
        new = epochs * auto.seconds(auto.sets.train) / 60
        shares.append(new / (new + state.epoch * state.transcribed_minutes))
    if minutes := length.get("max_minutes"):
        shares.append(minutes / (minutes + state.seconds / 60))
    if steps := length.get("max_steps"):
        shares.append(1 - state.step / steps)
    usual = sizes.recipe()
    rate = max(usual.learning_rate * min(shares, default=1), usual.fine_tuning_learning_rate)
    auto.chosen["learning_rate"] = float(f"{rate:.2g}")
    auto.reasons.append("A lower rate than at first, so that it keeps what it has learnt.")


def _choose_epochs(auto: Choices, hours: float) -> None:
    usual, sizes = _EPOCHS_OF_ONE_HOUR / math.sqrt(hours), auto.sizes
    if isinstance(sizes, Encoder) and sizes.n_hidden > Encoder.n_hidden:  # which learns sooner
        usual /= 2
    epochs = min(max(round(usual), _FEWEST_EPOCHS), _MOST_EPOCHS)
    reason = f"{epochs} epochs: less speech needs more. --max_minutes sets a time instead."
    if minutes := auto.flags.get("max_minutes"):
        epochs *= _MOST_EPOCHS_FACTOR
        reason = f"As many epochs as fit in {minutes:g} minutes, up to {epochs}."
    auto.chosen["epochs"] = epochs
    auto.reasons.append(reason)


def _choose_batches(auto: Choices, hours: float, sizes: Conformer) -> None:
    choices, epochs = (
        auto.chosen,
        max((auto.chosen | auto.flags).get("epochs", math.inf), 1),
    )
    if steps := auto.flags.get("max_steps"):
        seconds = auto.flags.get("batch_seconds") or default_batch_seconds(3600 * hours)
        epochs = min(epochs, steps * seconds / 3600 / hours)
    epochs = min(epochs, auto.allowance.conformer_hours(sizes.n_hidden) / hours)
    fewest = _FEWEST_EPOCHS_TO_SPLICE * max(hours / _HOURS_SOON_MEMORISED, 1)
    choices["splice"] = auto.flags.get("splice", float(epochs >= fewest))
    choices |= capped_flat_start(auto.sizes.recipe().flat_start, hours, epochs)
    if hours >= HOURS_OF_PLENTY and sizes.preset == "small" and not choices["splice"]:
        choices |= _LIGHT_RESTRAINT
        choices["learning_rate"] = round(_RATE_WITH_PLENTY * sizes.recipe().learning_rate, 5)
        auto.reasons.append("Light masks and a high rate: it has no time to memorise.")
    reason = "The usual batches"
    if auto.may_size_batches:
        # A longer run can afford fewer steps for each hour, and so spends less on Muon.
        seconds = _BATCH_SECONDS_OF_ONE_HOUR * (hours * epochs) ** (1 / 3)
        seconds /= 2 if choices["splice"] else 1  # the second pass doubles a batch
        choices["batch_seconds"] = max(round(seconds), _FEWEST_BATCH_SECONDS)
        reason = "Small batches, for many steps"
    splices = ", with spliced clips against memorising" * bool(choices["splice"])
    auto.reasons.append(f"{reason}{splices}.")
