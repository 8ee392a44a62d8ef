"""The checked sets of one run, and what feeds them to the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.cache import FeatureCache
from deepspeech_pt.dataloading.loader import BatchMaker, Loader
from deepspeech_pt.training.settings import DataSettings, TrainSettings
from deepspeech_pt.training.team import Team

_MOST_DEFAULT_PROCESSES = 8


@dataclass(frozen=True)
class Sets:
    train: CorpusIndex | None
    dev: CorpusIndex | None
    metrics: Sequence[CorpusIndex]
    tests: Sequence[CorpusIndex]

    def require_same_on_every_rank(self, team: Team) -> None:
        mine = [index.fingerprint for index in (self.train, self.dev, *self.metrics) if index]
        for rank, theirs in enumerate(everyone := team.gather(mine)):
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
        if data.dev_files:
            dev = load(data.dev_files, "dev", data.limit_dev, data.reverse_dev)
        metrics = [load([file], name) for name, file in _numbered("metrics", data.metrics_files)]
    tests = [
        load([file], name, data.limit_test, data.reverse_test)
        for name, file in _numbered("test", data.test_files)
    ]
    return Sets(train, dev, metrics, tests)


def open_loader(
    data: DataSettings, description: ModelDescription, team: Team, augmenter: Augmenter | None
) -> Loader:
    cache = FeatureCache(data.feature_cache, description.features) if data.feature_cache else None
    if cache and augmenter and augmenter.changes_audio:
        note(
            "Augmentation changes the training audio in each epoch, so --feature_cache serves "
            "only the other sets. With --augment none it serves all."
        )
    processes = data.loader_processes
    if processes is None:
        spare_cores = core_count() // team.size - 1
        on_cpu = team.device.type == "cpu"
        processes = 0 if on_cpu else min(max(spare_cores, 0), _MOST_DEFAULT_PROCESSES)
    return Loader(BatchMaker(description, augmenter, cache), processes)


def _numbered(name: str, files: Sequence[Path]) -> list[tuple[str, Path]]:
    return [(f"{name}{n}" if len(files) > 1 else name, file) for n, file in enumerate(files, 1)]
