"""ds-pretrain"""

import sys
import time
from functools import partial

from deepspeech_pt.base.atomic import require_writable_folder
from deepspeech_pt.base.control import Control
from deepspeech_pt.base.installed import require
from deepspeech_pt.cli.command import Command
from deepspeech_pt.text.files import keeping_encoding
from deepspeech_pt.training.settings import PretrainSettings


def _pretrain(settings: PretrainSettings) -> None:
    started = time.monotonic()
    require("transformers")
    for flag in ("export_dir", "summary_dir"):
        if folder := getattr(settings, flag):
            require_writable_folder(folder, f"--{flag}")

    from deepspeech_pt.training.distributed import launch
    from deepspeech_pt.training.pretraining import pretrain

    with (control := Control()).taking_signals():
        work = keeping_encoding(partial(pretrain, settings, started))
        print(launch(work, settings.hardware, control))


COMMAND = Command(
    "ds-pretrain",
    "Pretrain wav2vec 2.0 on audio without transcripts, and print what to give ds-train as "
    "--pretrained. Run the same command again to resume.",
    "ds-pretrain --train_files recordings/ --dev_files held-out/ --epochs 20 \\\n"
    "  --checkpoint_dir pretrained",
    PretrainSettings,
    _pretrain,
)


def main() -> int:
    return COMMAND.run()


if __name__ == "__main__":  # for `torchrun -m`
    sys.exit(main())
