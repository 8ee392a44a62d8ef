"""The processes that train together. One process alone is a team too."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from deepspeech_pt.base.errors import InputError, explain_os_error

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Every rank must make the same calls in the same order.

    Rank 0 leads: it alone reads and writes checkpoints, so machines need no shared disk.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    talk: Any = None  # a gloo group, so that agreeing on something never waits for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values = [value] * self.size
        dist.all_gather_object(values, value, self.talk)
        return values

    def maximum(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return list(numbers)
        agreed = torch.tensor(numbers)
        dist.all_reduce(agreed, dist.ReduceOp.MAX, self.talk)
        return agreed.tolist()

    def copy_from_leader(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run on the leader alone. Every rank gets the result, or the user's mistake."""
        if self.size == 1:
            return work()
        outcome = [_attempt(work) if self.leads else None]
        dist.broadcast_object_list(outcome, 0, self.talk)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return cast(T, outcome[0])

    def leader_first(self, work: Callable[[], T]) -> T:
        """Run on the leader, then on the others, which may find its work cached."""
        if self.size == 1:
            return work()
        outcome = None
        for is_my_turn in (self.leads, not self.leads):
            if is_my_turn:
                outcome = _attempt(work)
            for mistake in self.gather(outcome if isinstance(outcome, InputError) else None):
                if mistake:
                    raise mistake
        return cast(T, outcome)


def _attempt(work: Callable[[], T]) -> T | InputError:
    try:
        return work()
    except InputError as error:
        return InputError(str(error))
    except OSError as error:
        return InputError(explain_os_error(error))
