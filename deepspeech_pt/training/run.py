"""What a stage is given."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from deepspeech_pt import __version__
from deepspeech_pt.base.atomic import scratch_beside
from deepspeech_pt.base.clock import Clock
from deepspeech_pt.base.control import Control
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import values_of
from deepspeech_pt.config.architectures import Architecture, Encoder
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.cache import FeatureCache
from deepspeech_pt.dataloading.encoder_cache import FOLDER_NAME, EncodedDataset, EncoderCache
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.evaluation.outputs import InputCache, outputs_of, rows_within
from deepspeech_pt.evaluation.results import SetResult, Standing, score_rows
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.runtime import TorchRuntime
from deepspeech_pt.models.devices import quickest_rounding
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.sets import Sets, Split, load_sets, with_unheard_rows
from deepspeech_pt.training.settings import PretrainSettings, TrainSettings

P = ParamSpec("P")
T = TypeVar("T")
Settings = TypeVar("Settings", TrainSettings, PretrainSettings)

_SECONDS_TO_COMPARE, _SECONDS_TO_TELL_DEAFNESS = 1200, 120
_OWN_TO_A_RANK = (
    "device",
    "threads",
    "loader_processes",
    "check_workers",
    "log_level",
    "show_progressbar",
)


@dataclass(frozen=True)
class Run:
    plan: RunPlan
    folder: RunFolder
    sets: Sets  # the plan's manifests, as this machine has checked them
    device: torch.device
    scratch: Path  # lasts as long as the command
    clock: Clock
    control: Control
    reserved_seconds: float = 0  # of --max_minutes, for later stages

    @classmethod
    def for_testing(
        cls, plan: RunPlan, sets: Sets, device: torch.device, control: Control
    ) -> "Run":
        """It needs no scratch folder, and its own may be read-only."""
        return cls(
            plan, RunFolder(plan.folder), sets, device, plan.folder, Clock(monotonic()), control
        )

    @property
    def seconds_left(self) -> float:
        limit = 60 * (self.plan.recipe.max_minutes or float("inf"))
        return limit - self.reserved_seconds - self.clock.seconds()

    def judging_rows(self) -> CorpusIndex:
        """Of the dev set, or else the training set: enough to judge a model by, and soon done."""
        index = self.sets.dev or self.sets.train
        assert index
        seconds = _SECONDS_TO_COMPARE if self.sets.dev else _SECONDS_TO_TELL_DEAFNESS
        return index.only(rows_within(index, seconds * self.plan.description.features.sample_rate))

    def judged(
        self, model: AcousticModel, decoder: AnyDecoder, cache: InputCache | None
    ) -> SetResult:
        index = self.judging_rows()
        result = score_rows(index, outputs_of(model, index, None, cache), decoder)
        return replace(
            result, standing=self.sets.standings.get(index.name, Standing(is_training_error=True))
        )

    def acoustic_model(self, stored: StoredModel) -> AcousticModel:
        runtime = None if stored.is_onnx else TorchRuntime.of(stored, str(self.device))
        return AcousticModel(stored, runtime)

    def encoder_cache(self, stored: StoredModel, beside: Path | None = None) -> EncoderCache | None:
        folder = self.plan.data.feature_cache or (beside or self.folder.path) / FOLDER_NAME
        return EncoderCache.of(stored, folder, self.rounding_of(stored.description.architecture))

    def rounding_of(self, sizes: Architecture) -> Rounding | None:
        """That an encoder runs in while it is frozen."""
        among = sizes.roundings if isinstance(sizes, Encoder) else ()
        return quickest_rounding(self.device, self.plan.recipe.automatic_mixed_precision, among)

    def with_encoded_share(self, share: float) -> "Run":
        """Drawn by the clips' names, so that a larger share holds a smaller one."""
        train, mix = self.sets.train, self.sets.mix
        assert train
        transcribed = len(train) - self.sets.pseudo_labelled
        lots = [
            zlib.crc32(ascii(row.clip._replace(file=row.clip.path.name)).encode())
            for row in islice(train.rows(), transcribed)
        ]
        parts = []
        for first, end in mix.bounds if mix else pairwise([0, transcribed, len(train)]):
            order = np.argsort(lots[first:end], kind="stable")[: math.ceil(share * (end - first))]
            parts.append(first + np.sort(order) if first < transcribed else np.arange(first, end))
        mix = mix and mix._replace(sizes=list(map(len, parts)))
        sets = replace(self.sets, train=train.only(np.concatenate(parts)), mix=mix)
        return replace(self, sets=sets)

    def encoded_training_set(self, cache: EncoderCache, recipe: Recipe) -> EncodedDataset:
        """Pseudo-labelled rows keep their own speed: there are hours of them."""
        train = self.sets.train
        assert train
        varied = len(train) - self.sets.pseudo_labelled
        return EncodedDataset(
            train, self.plan.description, cache, recipe.speeds or (1.0,), varied, recipe.random_seed
        )

    def feature_cache(self) -> FeatureCache | None:
        folder = self.plan.data.feature_cache
        return FeatureCache(folder, self.plan.description.features) if folder else None


@contextmanager
def opened_run(
    make_plan: Callable[[Settings, RunFolder, World, Path], tuple[RunPlan, Sets]],
    settings: Settings,
    path: Path,
    world: World,
    control: Control,
    started: float,
) -> Iterator[Run]:
    """The main rank claims the folder and makes the plan. The others check their own rows."""
    folder, clock = RunFolder(path, settings.checkpoints.max_to_keep), Clock(started)
    _require_same_version(world)
    _require_same_flags(settings, world)
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        scratch = stack.enter_context(scratch_beside(path / "scratch"))
        made = world.on_main(lambda: make_plan(settings, folder, world, scratch))
        split = made and made[1].split and made[1].split[1:]
        shared = world.from_main(lambda: made and (made[0], made[1].learnt, split))
        assert shared
        plan, learnt, split = shared
        plan = replace(
            plan, folder=path, data=replace(settings.data, scorer_text=plan.data.scorer_text)
        )

        def own_sets() -> Sets:
            if made:
                return made[1]
            sets = load_sets(plan, scratch)
            if split and sets.train:
                sets = replace(sets, split=Split(sets.train, *split))
            return with_unheard_rows(plan, sets, learnt)

        sets = world.one_here_first(own_sets)
        for rank, found in enumerate(rows := world.gather(sets.fingerprints)):
            if found != rows[0]:
                raise InputError(
                    f"Rank {rank} finds other usable rows than rank 0 does. Give every machine "
                    "the same manifests and audio; ds-check on each shows the difference."
                )
        yield Run(plan, folder, sets, world.device, scratch, clock, control)


def _require_same_version(world: World) -> None:
    for rank, version in enumerate(versions := world.gather(__version__)):
        if version != versions[0]:
            raise InputError(
                f"Rank {rank} has deepspeech_pt {version}, and rank 0 has {versions[0]}. "
                "Install the same version on every machine."
            )


def _require_same_flags(settings: object, world: World) -> None:
    """Paths may differ between machines, but not whether they are given."""
    mine = {
        name: bool(value) if flag.kind is Path else value
        for flag, value in values_of(settings)
        if (name := flag.name) not in _OWN_TO_A_RANK
    }
    first, *others = world.gather(mine)
    for rank, theirs in enumerate(others, 1):
        for name in (name for name in mine if theirs[name] != first[name]):
            raise InputError(f"Rank {rank} has another --{name} than rank 0. Give all one command.")


def stage(work: Callable[Concatenate[Run, P], T]) -> Callable[Concatenate[Run, P], T]:
    """Its notes and progress go to the run's callbacks, and the run's event stops it."""

    @wraps(work)
    def watched(run: Run, /, *arguments: P.args, **options: P.kwargs) -> T:
        with run.control.stage(work.__name__):
            return work(run, *arguments, **options)

    return watched
