"""ds-train"""

import sys

from deepspeech_pt.base.control import Control
from deepspeech_pt.cli.command import Command
from deepspeech_pt.training.api import train_with
from deepspeech_pt.training.settings import TrainSettings


def _train(settings: TrainSettings) -> None:
    train_with(settings, Control())


COMMAND = Command(
    "ds-train",
    "Train, test and export a speech recogniser. Run the same command again to resume.",
    "ds-train --model auto --max_minutes 20 --train_files train.csv --dev_files dev.csv \\\n"
    "  --test_files test.csv --checkpoint_dir my-run --export_dir my-model",
    TrainSettings,
    _train,
    essentials={
        "train_files": "Manifests to train on.",
        "dev_files": "Manifests that choose the best epoch.",
        "test_files": "Manifests to test on at the end.",
        "auto_input_dataset": "Or one manifest, to be split into the three.",
        "checkpoint_dir": "Where the run is kept and resumed from.",
        "export_dir": "Where the finished model is written.",
        "model": "auto, conformer, deepspeech (default), ...",
        "max_minutes": "End within this time, tested and exported.",
        "epochs": "Passes over the training set.",
        "streaming": "Train a conformer for live audio.",
        "preset": "Its size: small, medium or large.",
        "n_hidden": "The size of a deepspeech network.",
        "pretrained": "Start from this Hugging Face model or folder.",
        "language": "Its code, if that is a Whisper which knows it.",
        "load_checkpoint_dir": "Or from this model, ours or DeepSpeech's.",
        "scorer_text": "Build and tune a language model on this text.",
        "scorer": "Or test with this language model.",
        "alphabet_config_path": "The labels. Default: from the transcripts.",
        "text_replacements": "Lines such as `7 -> seven`, run on all text.",
        "audio_sample_rate": "All audio is resampled to this.",
        "device": "cpu, cuda or mps. Default: every GPU.",
    },
)


def main() -> int:
    return COMMAND.run()


if __name__ == "__main__":  # for `torchrun -m`
    sys.exit(main())
