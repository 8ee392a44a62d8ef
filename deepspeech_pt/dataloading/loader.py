"""Prepares batches ahead of the model, in a thread or in processes."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from itertools import islice
from typing import Self

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn_from_any_rank
from deepspeech_pt.dataloading.batches import BatchMaker, Delivery, Request

_maker_of_this_process: list[BatchMaker] = []


class Loader:
    """Processes are always spawned, as on Windows and macOS, and send batches through pipes.

    So they do not inherit the trainer's threads and memory, and need no room in /dev/shm.
    """

    def __init__(self, maker: BatchMaker, processes: int = 0) -> None:
        self._named: set[str] = set()
        self._ahead = 2 * max(processes, 1)
        self._executor: Executor
        self._make: Callable[[Request], Delivery]
        if processes:
            spawn = multiprocessing.get_context("spawn")
            self._executor = ProcessPoolExecutor(processes, spawn, _start_process, (maker,))
            self._make = _make_in_process
        else:
            self._executor, self._make = ThreadPoolExecutor(1, "loader"), maker

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def deliver(self, requests: Iterable[Request]) -> Iterator[Delivery]:
        """Deliveries in the order of the requests. Each row that fails is named once."""
        waiting = iter(requests)
        pending: deque[Future[Delivery]] = deque()
        try:
            while True:
                for request in islice(waiting, self._ahead + 1 - len(pending)):
                    pending.append(self._executor.submit(self._make, request))
                if not pending:
                    return
                delivery = pending.popleft().result()
                self._name_failures(delivery)
                yield delivery
        except BrokenExecutor as error:
            raise InputError(
                "A loader process died. If memory ran out, lower --loader_processes. If a script "
                'calls train(), put the call under `if __name__ == "__main__":`.'
            ) from error
        finally:
            for future in pending:
                future.cancel()

    def _name_failures(self, delivery: Delivery) -> None:
        for row, reason in delivery.failures:
            place = f"{row.manifest}, line {row.line}"
            if place not in self._named:
                self._named.add(place)
                warn_from_any_rank(f"Skipping {place}, which was usable at the start: {reason}")


def exit_with_parent() -> None:
    """Leave Ctrl-C to the parent process, which saves first; and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_process(maker: BatchMaker) -> None:
    exit_with_parent()
    os.environ["OMP_NUM_THREADS"] = "1"  # for torchaudio, should an augmentation import it
    _maker_of_this_process.append(maker)


def _make_in_process(request: Request) -> Delivery:
    return _maker_of_this_process[0](request)
