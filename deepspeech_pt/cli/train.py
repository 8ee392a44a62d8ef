"""ds-train"""

import sys

from deepspeech_pt.cli.command import Command
from deepspeech_pt.training.api import train_with
from deepspeech_pt.training.settings import TrainSettings


def _train(settings: TrainSettings) -> None:
    train_with(settings)


COMMAND = Command(
    "ds-train",
    "Train, test and export a speech recogniser. Run the same command again to resume.",
    "ds-train --train_files train.csv --dev_files dev.csv --test_files test.csv \\\n"
    "  --n_hidden 512 --epochs 30 --checkpoint_dir checkpoints --export_dir export",
    TrainSettings,
    _train,
)


def main() -> int:
    return COMMAND.run()


if __name__ == "__main__":  # for `torchrun -m`
    sys.exit(main())
