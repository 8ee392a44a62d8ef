"""`--model auto`: fills in the flags that were left out, from the data, device and time."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex, subset
from deepspeech_pt.training.data import Sets
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.initialization import Start, pretrained_for_training
from deepspeech_pt.training.settings import TrainSettings

_DEV_SHARE, _FEWEST_DEV_ROWS, _MOST_DEV_ROWS = 0.05, 20, 500
_FEWEST_ROWS = 10
_HOURS_FOR_MEDIUM, _HOURS_FOR_LARGE = 5, 200  # on a GPU
_HOURS_FOR_SMALL, _NARROW = 0.5, 96  # units for less than that
_CPU_HOURS_A_MINUTE = 3.3  # of speech, that one core trains on
_FEWEST_EPOCHS_TO_SPLICE = 25  # it doubles their cost
_HOURS_SOON_MEMORISED = 1.5  # more need more epochs before splices pay
_MOST_HOURS_OF_FLAT_START = 7  # of speech over all epochs. It only has to find the timing
_BATCH_SECONDS_OF_ONE_HOUR, _FEWEST_BATCH_SECONDS = 10, 8  # an hour of speech over all epochs
_HOURS_TO_DO_WITHOUT_PRETRAINING = 10
_BYTES_TO_FINE_TUNE, _BYTES_WITH_ADAPTERS = 32, 12  # of a GPU for each weight, with a batch's needs
_CPU_FLOPS, _MOST_USEFUL_THREADS = 65e9, 8  # of one core. Not timed, so that a rerun chooses alike
_SHARE_FOR_ENCODING = 0.65  # of --max_minutes, at most
_HOURS_FOR_ONE_SPEED = 2
_BATCH_SECONDS_IN_ROUNDS = 22  # of a head, whose few epochs in each round need many steps
_EPOCHS_OF_ONE_HOUR, _FEWEST_EPOCHS, _MOST_EPOCHS = 50, 20, 200
_MOST_EPOCHS_FACTOR = 8  # with --max_minutes, which may be far more than a small corpus can use


def with_choices(
    settings: TrainSettings, start: Start, sets: Sets, world: World, scratch: Path
) -> tuple[TrainSettings, Start, Sets]:
    """The same command chooses the same again, and a resumed run keeps its network.

    `scratch` is this rank's own, and lasts as long as the run.
    """
    assert sets.train
    rate = start.description.features.sample_rate
    speech = filter(None, (sets.train, sets.unlabelled))
    hours = sum(int(index.samples.sum()) for index in speech) / rate / 3600
    choices = []
    if not start.source:
        flags, reason = _network_for(settings.model, hours, world)
        description = replace(start.description, architecture=architecture_from(flags))
        start = replace(start, description=description)
        choices.append(reason)
    elif start.description.architecture.adds_head:
        settings, start, reasons = _with_encoder_route(settings, start, sets, world)
        choices += reasons
    if settings.recipe.epochs is None:
        epochs, reason = _epochs_for(hours, settings.recipe.max_minutes)
        settings = replace(settings, recipe=replace(settings.recipe, epochs=epochs))
        choices.append(reason)
    usual = start.description.architecture.recipe()
    if usual.splice is not None and not start.state.fine_tuning:
        settings, reason = _with_batches(settings, usual, hours, world)
        choices.append(reason)
    if not sets.dev:
        train, dev = _hold_out(sets.train, scratch)
        sets = replace(sets, train=train, dev=dev)
        choices.append(f"Holding out {len(dev):,} rows, as there are no --dev_files.")
    if settings.tunes_scorer:
        settings = _with_training_text(settings, sets, scratch)
        choices.append("Making a scorer of the training text, and of any --scorer_text.")
    is_pretrained = start.state.fine_tuning or start.description.architecture.adds_head
    if hours < _HOURS_TO_DO_WITHOUT_PRETRAINING and not is_pretrained:
        choices.append(
            "Downloading nothing. With this little speech a pretrained encoder usually makes far "
            "fewer errors, in a larger and slower model: add --pretrained openai/whisper-small."
        )
    amount = f"{hours:.1f} hours" if hours >= 2 else f"{60 * hours:.0f} minutes"
    heading = f"--model auto, for {amount} of speech on {world.device.type}:"
    note("\n  ".join([heading, *choices]))
    return settings, start, sets


def _network_for(flags: ModelFlags, hours: float, world: World) -> tuple[ModelFlags, str]:
    if flags.preset or flags.n_hidden or flags.n_layers:
        return flags, "A conformer of the size that you gave."
    if hours < _HOURS_FOR_SMALL:
        reason = (
            f"A small conformer of only {_NARROW} units: a wider one memorises so little speech."
        )
        return replace(flags, n_hidden=_NARROW), reason
    if world.device.type == "cpu" or hours < _HOURS_FOR_MEDIUM:
        return flags, "A small conformer: many steps gain more than many weights would."
    preset = "medium" if hours < _HOURS_FOR_LARGE else "large"
    reason = f"A {preset} conformer: there is speech enough, and a GPU."
    return replace(flags, preset=preset), reason


def _with_encoder_route(
    settings: TrainSettings, start: Start, sets: Sets, world: World
) -> tuple[TrainSettings, Start, list[str]]:
    sizes, flags, recipe = start.description.architecture, settings.model, settings.recipe
    assert isinstance(sizes, Encoder) and start.source and sets.train
    weights = sum(array.size for array in start.source.weights.values())
    is_open = start.is_new_run and not start.state.fine_tuning
    if is_open and flags.freeze_encoder is None:
        needed = weights * (_BYTES_WITH_ADAPTERS if sizes.has_adapters else _BYTES_TO_FINE_TUNE)
        is_cuda = world.device.type == "cuda"
        room = torch.cuda.get_device_properties(world.device).total_memory if is_cuda else 0
        freezes = bool(recipe.speeds) or needed > min(world.gather(room))
        sizes = replace(sizes, freeze_encoder=freezes)
        start = replace(start, description=replace(start.description, architecture=sizes))
    if not sizes.freeze_encoder:
        return settings, start, ["Fine-tuning the encoder, after its head has learnt alone."]

    reasons = ["Freezing the encoder, so that it runs only once for each clip."]
    rate = start.description.features.sample_rate
    train = int(sets.train.samples.sum()) / rate
    scored = (index for index in (sets.dev, *sets.metrics, *sets.tests) if index)
    others = sum(int(index.samples.sum()) for index in scored) / rate
    affordable = math.inf  # seconds of audio
    if recipe.max_minutes and world.device.type == "cpu":
        flops = _CPU_FLOPS * min(torch.get_num_threads(), _MOST_USEFUL_THREADS) * world.size
        cost = 2 * weights / start.description.seconds_per_output_frame / min(world.gather(flops))
        affordable = _SHARE_FOR_ENCODING * 60 * recipe.max_minutes / cost
    batches = settings.batches
    is_sized = batches.train_batch_size or batches.batch_seconds
    if sets.unlabelled and world.device.type == "cpu" and not is_sized:
        batches = replace(batches, batch_seconds=_BATCH_SECONDS_IN_ROUNDS)
        settings = replace(settings, batches=batches)
    if recipe.speeds is None:
        usual = sizes.recipe().speeds or ()
        varies = train < 3600 * _HOURS_FOR_ONE_SPEED and len(usual) * train + others <= affordable
        speeds = start.state.speeds = start.state.speeds or list(usual if varies else [1.0])
        settings = replace(settings, recipe=replace(recipe, speeds=tuple(speeds)))
        reasons.append(
            f"{len(speeds)} speeds, against memorising."
            if len(speeds) > 1
            else "One speed: more would cost too much time or disk."
        )
    share = affordable / (len(settings.recipe.speeds or ()) * train + others)
    if share < 1 and is_open and not flags.encoder_layers:
        layers = max(int(share * sizes.encoder_layers), math.ceil(sizes.encoder_layers / 3))
        reasons.append(f"Only {layers} of its {sizes.encoder_layers} layers, to end in time.")
        flags, alphabet = replace(flags, encoder_layers=layers), start.description.alphabet
        stored = pretrained_for_training(replace(flags, freeze_encoder=True), lambda _: alphabet)
        start = replace(start, description=stored.description, source=stored)
    return settings, start, reasons


def _with_batches(
    settings: TrainSettings, usual: Recipe, hours: float, world: World
) -> tuple[TrainSettings, str]:
    recipe, batches, on_cpu = settings.recipe, settings.batches, world.device.type == "cpu"
    assert recipe.epochs is not None
    epochs: float = recipe.epochs
    if recipe.max_minutes and on_cpu:
        epochs = min(epochs, recipe.max_minutes * _CPU_HOURS_A_MINUTE / hours)
    if recipe.splice is None:
        fewest = _FEWEST_EPOCHS_TO_SPLICE * max(hours / _HOURS_SOON_MEMORISED, 1)
        recipe = replace(recipe, splice=float(epochs >= fewest))
    if recipe.flat_start is None and usual.flat_start * hours * epochs > _MOST_HOURS_OF_FLAT_START:
        recipe = replace(recipe, flat_start=round(_MOST_HOURS_OF_FLAT_START / hours / epochs, 4))
    if on_cpu and not (batches.train_batch_size or batches.batch_seconds):
        # A longer run can afford fewer steps for each hour, and so spends less on Muon.
        seconds = _BATCH_SECONDS_OF_ONE_HOUR * (hours * epochs) ** (1 / 3)
        seconds /= 2 if recipe.splice else 1  # the second pass doubles a batch
        batches = replace(batches, batch_seconds=max(round(seconds), _FEWEST_BATCH_SECONDS))
    reason = "Small batches, for many steps" if batches != settings.batches else "The usual batches"
    reason += ", with spliced clips against memorising." if recipe.splice else "."
    return replace(settings, recipe=recipe, batches=batches), reason


def _epochs_for(hours: float, minutes: float | None) -> tuple[int, str]:
    epochs = min(max(round(_EPOCHS_OF_ONE_HOUR / math.sqrt(hours)), _FEWEST_EPOCHS), _MOST_EPOCHS)
    if not minutes:
        return (
            epochs,
            f"{epochs} epochs: less speech needs more. --max_minutes sets a time instead.",
        )
    epochs *= _MOST_EPOCHS_FACTOR
    return epochs, f"As many epochs as fit in {minutes:g} minutes, up to {epochs}."


def _hold_out(index: CorpusIndex, scratch: Path) -> tuple[CorpusIndex, CorpusIndex]:
    """By each clip's name, so that the order of the rows and their folder make no difference."""
    if len(index) < _FEWEST_ROWS:
        raise InputError(
            f"--model auto cannot hold a dev set out of {len(index)} rows. Add rows, or give "
            "--dev_files."
        )
    count = max(round(_DEV_SHARE * len(index)), min(_FEWEST_DEV_ROWS, len(index) // 5))
    clips = (index.row(number).clip for number in range(len(index)))
    names = (ascii(clip._replace(file=clip.path.name)).encode() for clip in clips)
    order = np.argsort([hashlib.sha256(name).hexdigest() for name in names], kind="stable")
    dev, train = np.split(order, [min(count, _MOST_DEV_ROWS)])
    return (
        subset([(index, np.sort(train))], index.name, scratch),
        subset([(index, np.sort(dev))], "dev", scratch),
    )


def _with_training_text(settings: TrainSettings, sets: Sets, folder: Path) -> TrainSettings:
    """The manifests themselves would bring the rows that are held out."""
    assert sets.train
    data, file = settings.data, folder / "training-text.txt"
    rows = map(sets.train.row, range(len(sets.train)))
    write_atomically(file, "".join(f"{row.transcript}\n" for row in rows))
    others = (path for path in data.scorer_text if path not in data.train_files)
    return replace(settings, data=replace(data, scorer_text=(file, *others)))
