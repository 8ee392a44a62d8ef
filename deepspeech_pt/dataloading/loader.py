"""Turns row numbers into padded batches ahead of the model, in a thread or in processes."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from dataclasses import dataclass
from itertools import islice
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn_from_any_rank
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.check import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.cache import FeatureCache


@dataclass(frozen=True)
class Request:
    """The rows of one step, in the pieces that pass through the network together."""

    index: CorpusIndex
    pieces: Sequence[Ints]
    epoch: int | None = None  # None: no augmentation
    progress: float = 0.0  # through the run, from 0 to 1


@dataclass(frozen=True)
class Batch:
    rows: Ints  # [batch]
    inputs: Floats  # [batch, frames, width]
    lengths: Ints  # [batch], in input frames
    labels: Ints  # every row's labels, joined
    label_lengths: Ints  # [batch]

    def part(self, first: int, end: int) -> "Batch":
        """Those clips, padded as they were."""
        clips = slice(first, end)
        labels = self.labels[self.label_lengths[:first].sum() : self.label_lengths[:end].sum()]
        rows, inputs, lengths = self.rows[clips], self.inputs[clips], self.lengths[clips]
        return Batch(rows, inputs, lengths, labels, self.label_lengths[clips])


@dataclass(frozen=True)
class Delivery:
    batches: Sequence[Batch]
    failures: Sequence[tuple[Row, str]]  # rows that went bad after the check, and why


class BatchMaker:
    def __init__(
        self,
        description: ModelDescription,
        augmenter: Augmenter | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        self._description, self._augmenter, self._cache = description, augmenter, cache
        self._extract = FeatureExtractor(description.features)

    def __call__(self, request: Request) -> Delivery:
        batches, failures = [], []
        for piece in request.pieces:
            examples = {}
            for number in piece.tolist():
                row = request.index.row(number)
                try:
                    examples[number] = self._example(row, number, request)
                except InputError as error:
                    failures.append((row, str(error)))
            if examples:
                batches.append(padded_batch(examples))
        return Delivery(batches, failures)

    def _example(self, row: Row, number: int, request: Request) -> tuple[Floats, list[int]]:
        labels = self._description.alphabet.encode(row.transcript or "")
        needed = max(frames_needed(labels), 1)
        architecture = self._description.architecture
        fewest = architecture.fewest_input_frames(needed)
        if self._augmenter is None or request.epoch is None:
            features = self._plain_features(row)
        elif self._augmenter.changes_audio:
            features = self._augmenter.from_samples(
                self._samples(row), (request.epoch, number), request.progress, fewest
            )
        else:
            features = self._augmenter.from_features(
                self._plain_features(row), (request.epoch, number), request.progress, fewest
            )
        if architecture.output_frames(len(features)) < needed:
            raise InputError(f"{row.clip} has become too short for its transcript.")
        if not np.isfinite(features).all():
            raise InputError(f"{row.clip} gives features that are not finite.")
        return features, labels

    def _plain_features(self, row: Row) -> Floats:
        def compute() -> Floats:
            return self._extract(self._samples(row))

        return self._cache.get(row.clip, compute) if self._cache else compute()

    def _samples(self, row: Row) -> Floats:
        return load(row.clip, self._description.features.sample_rate)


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
            self._executor, self._make = _Processes(processes, maker), _make_in_process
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


class _Processes(ProcessPoolExecutor):
    """The standard pool waits for ever if a process is killed halfway through sending a batch."""

    def __init__(self, count: int, maker: BatchMaker) -> None:
        super().__init__(count, multiprocessing.get_context("spawn"), _start_process, (maker,))
        self._ended = threading.Event()
        parts = self._processes, self._result_queue
        threading.Thread(target=self._end_the_pipe_after_a_death, args=parts, daemon=True).start()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._ended.set()

    def _end_the_pipe_after_a_death(self, by_id: Mapping[int, BaseProcess], results: Any) -> None:
        """The pool finds itself broken once nothing can write to the pipe that it is reading."""
        while not self._ended.wait(1):
            processes = list(by_id.values())
            has_death = connection.wait([process.sentinel for process in processes], 0)
            if has_death and not self._ended.wait(1):
                for process in processes:
                    process.kill()
                # Taken away first, or the pool would close it too, at the same moment.
                writer, results._writer = results._writer, results._reader
                writer.close()
                return


def exit_with_parent() -> None:
    """Leave Ctrl-C to the parent process, which saves first; and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def padded_batch(examples: dict[int, tuple[Floats, list[int]]]) -> Batch:
    features, labels = zip(*examples.values(), strict=True)
    lengths = np.array([len(clip) for clip in features], np.int64)
    inputs = np.zeros((len(features), lengths.max(), features[0].shape[1]), features[0].dtype)
    for padded, clip in zip(inputs, features, strict=True):
        padded[: len(clip)] = clip
    return Batch(
        np.array(list(examples), np.int64),
        inputs,
        lengths,
        np.array([label for row in labels for label in row], np.int64),
        np.array([len(row) for row in labels], np.int64),
    )


def _start_process(maker: BatchMaker) -> None:
    exit_with_parent()
    _maker_of_this_process.append(maker)


def _make_in_process(request: Request) -> Delivery:
    return _maker_of_this_process[0](request)
