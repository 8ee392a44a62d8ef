"""`ds-train` on two ranks, of which rank 1 is short of memory and fails in the third epoch.

Rank 0 then waits where no exception can reach it, as it would inside NCCL.
"""

import sys
import time

import torch

from deepspeech_pt.cli.train import main
from deepspeech_pt.training import distributed, optimizer

optimizer._BUCKET_BYTES = 1000
distributed._SECONDS_TO_UNWIND = 1
learn, update = optimizer.Optimizer._learn, optimizer.Optimizer.update


def learn_in_little_memory(self, batch, weight):
    def fail(_):
        assert self._exchange._sent, "some gradients should be on their way by now"
        hook.remove()
        raise torch.OutOfMemoryError

    if self._world.rank == 1 and len(batch.rows) > 1 and self._exchange.is_last_part:
        hook = self.network.layer_1.linear.weight.register_hook(fail)
    return learn(self, batch, weight)


def update_for_two_epochs(self, pieces, rows, rate, step):
    if step == 4 and self._world.is_main:
        time.sleep(600)
    elif step == 4:
        raise ValueError("a fault of its own")
    return update(self, pieces, rows, rate, step)


optimizer.Optimizer._learn = learn_in_little_memory
optimizer.Optimizer.update = update_for_two_epochs

if __name__ == "__main__":
    sys.exit(main())
