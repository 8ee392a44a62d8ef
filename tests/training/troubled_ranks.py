"""`ds-train` on two ranks, of which rank 1 fails in the third epoch.

Rank 0 then waits where no exception can reach it, as it would inside NCCL.
"""

import sys
import time

import torch.distributed as dist

from deepspeech_pt.cli.train import main
from deepspeech_pt.training import distributed
from deepspeech_pt.training.step import TrainingStep

distributed._SECONDS_TO_UNWIND = 0.2
take = TrainingStep.take


def take_for_two_epochs(self, micro_batches, rows, lr, step):
    if step == 4 and not dist.get_rank():
        time.sleep(600)
    elif step == 4:
        raise ValueError("a fault of its own")
    return take(self, micro_batches, rows, lr, step)


TrainingStep.take = take_for_two_epochs

if __name__ == "__main__":
    sys.exit(main())
