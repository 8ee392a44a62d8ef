"""Where a run begins: checks the flags before any work is done, then starts every rank."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

from platformdirs import user_data_path

from deepspeech_pt.base.atomic import guarding_files, require_writable_folder
from deepspeech_pt.base.clock import Clock
from deepspeech_pt.base.control import Callback, Control, StopEvent
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require
from deepspeech_pt.base.progress import note, verbosity, warn
from deepspeech_pt.base.settings import check_paths, settings_from
from deepspeech_pt.text.files import keeping_encoding, using_encoding
from deepspeech_pt.training.settings import DataSettings, TrainSettings

if TYPE_CHECKING:
    from deepspeech_pt.training.distributed import World
    from deepspeech_pt.training.given_data import GivenData
    from deepspeech_pt.training.result import TrainResult

_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


def train(
    *, callbacks: Sequence[Callback] = (), stop: StopEvent | None = None, **flags: Any
) -> "TrainResult":
    """Train, test and export as `ds-train` does. The other arguments are its flags.

    A set may also be a DataFrame, a `datasets.Dataset` or a torch Dataset.
    Each callback is given every event of the stages. Setting `stop`, a `threading.Event`, saves
    the run and raises `KeyboardInterrupt`. A mistake in the flags or the data raises `InputError`.
    """
    from deepspeech_pt.training.given_data import GivenData
    from deepspeech_pt.training.notebook import LiveView, is_in_notebook

    if not (isinstance(callbacks, Sequence) and all(map(callable, callbacks))):
        raise InputError("callbacks must be a list of functions, each of which takes an event.")
    with using_encoding(flags.pop("encoding", None)):
        settings = settings_from(TrainSettings, (given := GivenData()).take_from(flags))
        is_live = settings.output.show_progressbar and is_in_notebook()
        control = Control([*callbacks, LiveView()] if is_live else callbacks, stop)
        control.shows_progress = is_live
        return train_with(settings, control, given)


def train_with(
    settings: TrainSettings, control: Control, given: "GivenData | None" = None
) -> "TrainResult":
    """A call from Python has `given`, and with no folder is a run of its own. The command has one
    usual run.
    """
    started, data, folders = time.monotonic(), settings.data, settings.checkpoints
    shown = _LOG_LEVELS[settings.output.log_level], settings.output.show_progressbar
    require("torch")
    with guarding_files(), verbosity(*shown), control.taking_signals():
        check_paths(settings)
        trains = bool(data.train_files or data.auto_input_dataset or data.teacher)
        _check_flags(settings, trains)
        folder = folders.save_checkpoint_dir or folders.checkpoint_dir
        folder = folder or _usual_folder(given is not None, trains)
        # torchrun's ranks meet first, since they would not wait for one whose data comes slowly.
        later = given if given and int(os.environ.get("WORLD_SIZE", "1")) > 1 else None
        if not later:
            settings = replace(settings, data=_with_manifests(data, given, folder, control))

        # This loads torch, which takes seconds that a mistake above should not cost.
        from deepspeech_pt.training.distributed import launch

        work = keeping_encoding(partial(_on_rank, settings, later, folder, started, shown))
        return launch(work, settings.hardware, control, alone=not trains)


def _with_manifests(
    data: DataSettings, given: "GivenData | None", folder: Path, control: Control
) -> DataSettings:
    if given:
        with control.stage("copy"):
            data = given.copied(data)
    if data.auto_input_dataset:
        from deepspeech_pt.importers.auto_input import split_for_training

        train, dev, test = split_for_training(data.auto_input_dataset, folder)
        data = replace(data, train_files=train, dev_files=dev, test_files=test)
    return data


def _on_rank(
    settings: TrainSettings,
    given: "GivenData | None",
    folder: Path,
    started: float,
    shown: tuple[int, bool],
    world: "World",
    control: Control,
) -> "TrainResult":
    from deepspeech_pt.training.pipeline import finish, run_stages
    from deepspeech_pt.training.planning import plan_testing, plan_training
    from deepspeech_pt.training.result import TrainResult
    from deepspeech_pt.training.run import Run, opened_run
    from deepspeech_pt.training.run_folder import RunFolder

    with guarding_files(), verbosity(*shown):
        if given:
            data = world.each(partial(_with_manifests, settings.data, given, folder, control))
            settings = replace(settings, data=data)
        check_paths(settings)  # a spawned rank has yet to protect the inputs
        if settings.data.teacher and not settings.data.train_files:
            from deepspeech_pt.training.whisper_teacher import with_teachers_rows

            with control.stage("pseudo_label"):
                label = partial(with_teachers_rows, settings, RunFolder(folder), Clock(started))
                taught = world.from_main(label)
            settings = replace(settings, data=taught.data, model=taught.model)
        if settings.data.train_files:
            with opened_run(plan_training, settings, folder, world, control, started) as run:
                return run_stages(run, world)
        if not world.is_main:
            return TrainResult()
        return finish(Run.for_testing(*plan_testing(settings, folder), world.device, control))


def _usual_folder(is_call: bool, trains: bool) -> Path:
    root = user_data_path("deepspeech_pt", appauthor=False)
    if not is_call:
        return root / "checkpoints"
    if trains:
        require_writable_folder(root / "runs", "checkpoint_dir")
        return Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=root / "runs"))
    earlier = [*root.glob("checkpoints/latest-*"), *root.glob("runs/*/latest-*")]
    return max(
        earlier, key=lambda path: path.stat().st_mtime_ns, default=root / "checkpoints/none"
    ).parent


def _check_flags(settings: TrainSettings, trains: bool) -> None:
    data, output = settings.data, settings.output
    for line in settings.legacy.notes():
        note(line)
    jobs = (
        data.test_files,
        data.scorer_text,
        data.language,
        settings.export.export_dir,
        output.one_shot_infer,
    )
    if not (trains or any(jobs)):
        raise InputError("Nothing to do. Give --train_files, --test_files or --export_dir.")
    if data.auto_input_dataset and (data.train_files or data.dev_files or data.test_files):
        raise InputError(
            "--auto_input_dataset makes the three sets itself. Remove it, or remove "
            "--train_files, --dev_files and --test_files."
        )
    if data.train_weights and len(data.train_weights) != len(data.train_files):
        raise InputError(
            f"--train_weights has {len(data.train_weights)} numbers, and --train_files "
            f"{len(data.train_files)} sets. Give a number for each set, and put a pattern for a "
            "set's shards in quotes."
        )
    if data.teacher and not data.unlabelled_files:
        raise InputError("--teacher needs --unlabelled_files, the audio for it to label.")
    if data.unlabelled_files and not trains:
        raise InputError("--unlabelled_files needs --train_files too: some transcribed rows.")
    if output.write_augmented and not trains:
        raise InputError("--write_augmented needs --train_files, the clips to augment.")
    if not trains and (
        (data.dev_files and not (data.scorer_text or data.language)) or data.metrics_files
    ):
        warn("--dev_files and --metrics_files are scored only in training. Use --test_files.")
    if settings.report.test_output_file and not (data.test_files or data.auto_input_dataset):
        warn("--test_output_file is not written without --test_files.")
    for name in settings.decoder.scorer_choices() if data.scorer_text else ():
        raise InputError(
            f"--scorer_text makes a scorer and chooses how to use it, so it cannot go with "
            f"--{name}. Remove one of the two."
        )
    if output.one_shot_infer and not output.one_shot_infer.is_file():
        raise InputError(f"--one_shot_infer: {output.one_shot_infer} is no file. Check the path.")
    folders = {"--summary_dir": output.summary_dir, "--feature_cache": data.feature_cache}
    for flag, folder in folders.items():
        if folder:
            require_writable_folder(folder, flag)
