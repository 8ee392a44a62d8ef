"""Carries on in smaller parts when a device's memory runs out."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from deepspeech_pt.base.errors import NoRoomError

T = TypeVar("T")
Item = TypeVar("Item")

# Only torch's CUDA allocator has an exception of its own.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|_ALLOC(ATION)?_FAIL")


def is_out_of_memory(error: BaseException) -> bool:
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or bool(_NO_MEMORY.search(str(error)))


def unless_out_of_memory(work: Callable[[], T]) -> T | None:
    """None if memory ran out. What `work` held is then free again."""
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    torch.cuda.empty_cache()  # here, where the traceback no longer holds the tensors
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
    return None


def in_parts(work: Callable[[Sequence[Item]], T], items: Sequence[Item]) -> Iterator[T]:
    """The result for all items at once or, where memory runs out twice, for each half in turn."""
    for _ in range(2):
        if (result := unless_out_of_memory(lambda: work(items))) is not None:
            yield result
            return
    if len(items) == 1:
        raise NoRoomError(
            "The device's memory is full. Close other programs, or give --device cpu."
        )
    yield from in_parts(work, items[: len(items) // 2])
    yield from in_parts(work, items[len(items) // 2 :])
