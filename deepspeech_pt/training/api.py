"""Training from Python: checks the command before any work is done, then starts every rank."""

import logging
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from deepspeech_pt.base.atomic import guarding_files, require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, verbosity, warn
from deepspeech_pt.base.settings import check_paths, settings_from
from deepspeech_pt.text.files import keeping_encoding, using_encoding
from deepspeech_pt.training.settings import TrainSettings

if TYPE_CHECKING:
    from deepspeech_pt.training.finishing import TrainResult

_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


def train(**flags: Any) -> "TrainResult":
    """Train, test and export as `ds-train` does. The arguments are its flags.

    A mistake in them, or in the data, raises `InputError`.
    """
    with using_encoding(flags.pop("encoding", None)):
        return train_with(settings_from(TrainSettings, flags))


def train_with(settings: TrainSettings) -> "TrainResult":
    started = time.monotonic()
    level = _LOG_LEVELS[settings.output.log_level]
    with guarding_files(), verbosity(level, settings.output.show_progressbar):
        check_paths(settings)
        _check_command(settings)
        settings = _with_automatic_split(settings)

        # These load torch, which takes seconds that a mistake above should not cost.
        from deepspeech_pt.training.distributed import run_on_every_rank
        from deepspeech_pt.training.run import run

        alone = not settings.data.train_files
        work = keeping_encoding(partial(run, settings, started))
        return run_on_every_rank(work, settings.hardware, alone)


def _check_command(settings: TrainSettings) -> None:
    data, output = settings.data, settings.output
    for line in settings.legacy.notes():
        note(line)
    jobs = (data.train_files, data.test_files, settings.export.export_dir, output.one_shot_infer)
    if not (any(jobs) or data.auto_input_dataset or data.scorer_text):
        raise InputError("Nothing to do. Give --train_files, --test_files or --export_dir.")
    if data.auto_input_dataset and (data.train_files or data.dev_files or data.test_files):
        raise InputError(
            "--auto_input_dataset makes the three sets itself. Remove it, or remove "
            "--train_files, --dev_files and --test_files."
        )
    _check_flags_have_their_sets(settings)
    _check_scorer_text(settings)
    if output.one_shot_infer and not output.one_shot_infer.is_file():
        raise InputError(f"--one_shot_infer: {output.one_shot_infer} is no file. Check the path.")
    folders = {"--summary_dir": output.summary_dir, "--feature_cache": data.feature_cache}
    for flag, folder in folders.items():
        if folder:
            require_writable_folder(folder, flag)


def _with_automatic_split(settings: TrainSettings) -> TrainSettings:
    if not (manifest := settings.data.auto_input_dataset):
        return settings
    from deepspeech_pt.importers.importing import split_for_training

    train, dev, test = split_for_training(manifest, settings.model.text)
    files = replace(settings.data, train_files=(train,), dev_files=(dev,), test_files=(test,))
    return replace(settings, data=files)


def _check_flags_have_their_sets(settings: TrainSettings) -> None:
    data, stopping = settings.data, settings.stopping
    if data.teacher and not data.unlabelled_files:
        raise InputError("--teacher needs --unlabelled_files, the audio for it to label.")
    if data.auto_input_dataset:
        return
    if data.unlabelled_files and not data.train_files:
        raise InputError("--unlabelled_files needs --train_files too: some transcribed rows.")
    if settings.output.write_augmented and not data.train_files:
        raise InputError("--write_augmented needs --train_files, the clips to augment.")
    if data.train_files and stopping.watches_dev and not settings.has_dev_set:
        warn("Early stopping and plateaus need --dev_files, so every epoch will run at its rate.")
    if not data.train_files and ((data.dev_files and not data.scorer_text) or data.metrics_files):
        warn("--dev_files and --metrics_files are scored only in training. Use --test_files.")
    if settings.report.test_output_file and not data.test_files:
        warn("--test_output_file is not written without --test_files.")


def _check_scorer_text(settings: TrainSettings) -> None:
    data, decoder = settings.data, settings.decoder
    if not data.scorer_text:
        return
    if not settings.has_dev_set:
        raise InputError("--scorer_text needs --dev_files, on which the scorer is tuned.")
    for name in decoder.scorer_choices():
        raise InputError(
            f"--scorer_text makes a scorer and chooses how to use it, so it cannot go with "
            f"--{name}. Remove one of the two."
        )
    from deepspeech_pt.corpus.manifests import expand_patterns

    for file in expand_patterns(data.scorer_text):
        if not file.exists():
            raise InputError(f"--scorer_text: {file} does not exist. Check the path.")
