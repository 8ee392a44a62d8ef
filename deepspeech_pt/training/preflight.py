"""Finds what is wrong with a command before any work is done."""

from dataclasses import replace

from deepspeech_pt.base.atomic import require_writable_file, require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.training.settings import TrainSettings


def check_command(settings: TrainSettings) -> None:
    data, output = settings.data, settings.output
    for line in settings.legacy.notes():
        note(line)
    jobs = (data.train_files, data.test_files, settings.export.export_dir, output.one_shot_infer)
    if not (any(jobs) or data.auto_input_dataset):
        raise InputError("Nothing to do. Give --train_files, --test_files or --export_dir.")
    if data.auto_input_dataset and (data.train_files or data.dev_files or data.test_files):
        raise InputError(
            "--auto_input_dataset makes the three sets itself. Remove it, or remove "
            "--train_files, --dev_files and --test_files."
        )
    _check_flags_have_their_sets(settings)
    if output.one_shot_infer and not output.one_shot_infer.is_file():
        raise InputError(f"--one_shot_infer: {output.one_shot_infer} is no file. Check the path.")
    folders = {"--summary_dir": output.summary_dir, "--feature_cache": data.feature_cache}
    for flag, folder in folders.items():
        if folder:
            require_writable_folder(folder, flag)
    files = {
        "--test_output_file": settings.report.test_output_file,
        "--html_report": output.html_report,
    }
    for flag, file in files.items():
        if file:
            require_writable_file(file, flag)


def with_automatic_split(settings: TrainSettings) -> TrainSettings:
    if not (manifest := settings.data.auto_input_dataset):
        return settings
    from deepspeech_pt.importers.importing import split_for_training

    train, dev, test = split_for_training(manifest, settings.model.text)
    files = replace(settings.data, train_files=(train,), dev_files=(dev,), test_files=(test,))
    return replace(settings, data=files)


def _check_flags_have_their_sets(settings: TrainSettings) -> None:
    data, stopping = settings.data, settings.stopping
    if data.auto_input_dataset:
        return
    if settings.output.write_augmented and not data.train_files:
        raise InputError("--write_augmented needs --train_files, the clips to augment.")
    watches_dev = stopping.early_stop or stopping.uses_old_rule or stopping.reduce_lr_on_plateau
    if data.train_files and watches_dev and not data.dev_files:
        warn("Early stopping and plateaus need --dev_files, so every epoch will run at its rate.")
    if not data.train_files and (data.dev_files or data.metrics_files):
        warn("--dev_files and --metrics_files are scored only in training. Use --test_files.")
    if settings.report.test_output_file and not data.test_files:
        warn("--test_output_file is not written without --test_files.")
