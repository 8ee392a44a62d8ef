"""A run's checked sets, their loader, and batches as tensors on a device."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import Arrays
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.cache import FeatureCache
from deepspeech_pt.dataloading.loader import Batch, BatchMaker, Loader
from deepspeech_pt.models.network import BatchTensors, sent_to
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.settings import DataSettings, TrainSettings

_MOST_DEFAULT_PROCESSES = 8
_LARGEST_DEFAULT_CACHE = 10**9  # bytes


@dataclass(frozen=True)
class Sets:
    train: CorpusIndex | None
    dev: CorpusIndex | None
    metrics: Sequence[CorpusIndex]
    tests: Sequence[CorpusIndex]
    unlabelled: CorpusIndex | None = None
    model_labelled: int = 0  # how many of the last rows of `train` are

    def require_same_on_every_rank(self, world: World) -> None:
        mine = [index.fingerprint for index in (self.train, self.dev, *self.metrics) if index]
        for rank, theirs in enumerate(everyone := world.gather(mine)):
            if theirs != everyone[0]:
                raise InputError(
                    f"Rank {rank} finds other usable rows than rank 0 does. Give every machine "
                    "the same manifests and audio; ds-check on each shows the difference."
                )


def load_sets(settings: TrainSettings, description: ModelDescription, lists: Path | None) -> Sets:
    """Unusable rows are listed in the folder `lists`."""
    data = settings.data

    def load(
        files: Sequence[Path], name: str, limit: int = 0, reverse: bool = False
    ) -> CorpusIndex:
        return load_set(
            files,
            description,
            settings.check,
            name=name,
            list_folder=lists,
            limit=limit,
            reverse=reverse,
        )

    train = dev = None
    metrics = []
    if data.train_files:
        train = load(data.train_files, "train", data.limit_train, data.reverse_train)
        metrics = [load([file], name) for name, file in _numbered("metrics", data.metrics_files)]
    if data.dev_files and (data.train_files or data.scorer_text):
        dev = load(data.dev_files, "dev", data.limit_dev, data.reverse_dev)
    tests = [
        load([file], name, data.limit_test, data.reverse_test)
        for name, file in _numbered("test", data.test_files)
    ]
    return Sets(train, dev, metrics, tests)


@contextmanager
def open_loader(
    data: DataSettings,
    description: ModelDescription,
    world: World,
    augmenter: Augmenter | None,
    train_set: CorpusIndex | None = None,
    maker: BatchMaker | None = None,
) -> Iterator[Loader]:
    folder = data.feature_cache
    if folder and augmenter and augmenter.changes_audio:
        note(
            "Augmentation changes the training audio in each epoch, so --feature_cache serves "
            "only the other sets. With --augment none it serves all."
        )
    processes = data.loader_processes
    if processes is None:
        spare_cores = core_count() // world.size - 1
        on_cpu = world.device.type == "cpu"
        processes = 0 if on_cpu else min(max(spare_cores, 0), _MOST_DEFAULT_PROCESSES)
    with ExitStack() as stack:
        # On a CPU, decoding compressed audio again takes up to half as long as the step.
        is_reused = augmenter and augmenter.stages == {"features"} and not processes
        if is_reused and train_set and not folder:
            values = (
                description.features.frames_in(train_set.samples).sum() * description.features.width
            )
            if 4 * values <= _LARGEST_DEFAULT_CACHE:
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="ds-features-")))
        cache = FeatureCache(folder, description.features) if folder else None
        maker = maker or BatchMaker(description, augmenter, cache)
        yield stack.enter_context(Loader(maker, processes))


def _numbered(name: str, files: Sequence[Path]) -> list[tuple[str, Path]]:
    return [(f"{name}{n}" if len(files) > 1 else name, file) for n, file in enumerate(files, 1)]


def to_device(batch: Batch, device: torch.device) -> BatchTensors:
    inputs, labels = torch.from_numpy(batch.inputs), torch.from_numpy(batch.labels)
    return BatchTensors(
        sent_to(inputs, device),
        torch.from_numpy(batch.lengths),
        sent_to(labels, device) if device.type == "cuda" else labels,  # to where the loss is
        torch.from_numpy(batch.label_lengths),
    )


def placeholder_batch(description: ModelDescription, rows: int, samples: int) -> Batch:
    """Noise with one label a row, for trying a size or for a rank that has no rows."""
    frames = description.features.frames_in(samples)
    shape = (rows, frames, description.features.width)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    ones = np.ones(rows, np.int64)
    return Batch(-ones, inputs, frames * ones, 0 * ones, ones)


def to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {key: tensor.detach().cpu().contiguous().numpy() for key, tensor in tensors.items()}
