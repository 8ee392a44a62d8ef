"""Training from Python."""

import logging
from functools import partial
from typing import Any

from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.training.outcome import Outcome
from deepspeech_pt.training.preflight import check_command, with_automatic_split
from deepspeech_pt.training.settings import TrainSettings

_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)


def train(**flags: Any) -> Outcome:
    """Train, test and export as `ds-train` does. The arguments are its flags.

    A mistake in them, or in the data, raises `InputError`.
    """
    return train_with(settings_from(TrainSettings, flags))


def train_with(settings: TrainSettings) -> Outcome:
    with verbosity(_LOG_LEVELS[settings.output.log_level], settings.output.show_progressbar):
        check_command(settings)
        settings = with_automatic_split(settings)

        # These load torch, which takes seconds that a mistake above should not cost.
        from deepspeech_pt.training.launch import run_in_team
        from deepspeech_pt.training.run import run

        alone = not settings.data.train_files
        return run_in_team(partial(run, settings), settings.hardware, alone)
