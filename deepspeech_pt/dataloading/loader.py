"""Makes batches ahead of the network with torch's `DataLoader`, in a thread or in processes."""

import signal
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.control import sparing_children
from deepspeech_pt.base.progress import warn_from_any_rank
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.batches import BatchDataset, Indices, Loaded

_STEPS_AHEAD, _ROWS_LOOKED_FOR = 3, 200


def prefetched(
    dataset: BatchDataset, steps: Iterable[Indices], processes: int = 0
) -> Generator[Loaded, None, None]:
    """Close it when done. Processes are spawned, so they inherit no threads and no memory."""
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=processes,
        collate_fn=Loaded._make,
        worker_init_fn=_ignore_ctrl_c,
        multiprocessing_context="spawn" if processes else None,
        generator=torch.Generator(),  # or it would draw from the network's
    )
    if processes:
        with sparing_children():
            workers: Any = iter(loader)
        try:
            yield from workers
        finally:  # a traceback would keep them, and SIGTERM at our exit would not end them
            workers._shutdown_workers()
        return
    with ThreadPoolExecutor(1, "loader") as thread:
        batches = iter(loader)
        pending = deque(thread.submit(next, batches, None) for _ in range(_STEPS_AHEAD))
        while loaded := pending.popleft().result():
            pending.append(thread.submit(next, batches, None))
            yield loaded


class LostRows:
    """A few rows that go bad are skipped. More than the check would have allowed stop the run."""

    def __init__(self, index: CorpusIndex, most_share: float) -> None:
        self._index, self._most_share = index, most_share
        self._known: set[int] = set()

    def reason_to_stop(self, lost: Mapping[int, str]) -> str | None:
        """Looks all through the set at the first sign, so that no step is taken without a disk."""
        if not (new := [number for number in lost if number not in self._known]):
            return None
        self._known.update(new)
        sample = np.unique(np.linspace(0, len(self._index) - 1, _ROWS_LOOKED_FOR).astype(int))
        gone = np.mean([not stamp_of(self._index.row(int(number)).clip.file) for number in sample])
        share = max(float(gone), len(self._known) / len(self._index))
        if share > self._most_share or share == 1:
            return (
                f"{share:.0%} of the training rows are lost, such as {lost[new[0]]} Bring them "
                "back or, to go on without them, raise --max_unusable."
            )
        for number in new:
            warn_from_any_rank(f"Skipping {lost[number]}")
        return None


def _ignore_ctrl_c(_worker: int) -> None:
    """Windows has no signal masks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
