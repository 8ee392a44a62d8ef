"""Runs a frozen encoder once for each clip and speed, and caches what it gives."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import soxr
import torch

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError, NoRoomError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.checkpoints.checkpoint import read_newest
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.encoder_cache import EncodedDataset, EncoderCache
from deepspeech_pt.dataloading.sampler import Budget, share_of, split_to_fit
from deepspeech_pt.evaluation.outputs import too_long_for_memory
from deepspeech_pt.models.encoder_head import ConformerHeadNetwork
from deepspeech_pt.models.lora import with_lora
from deepspeech_pt.models.network import padded_for, restore_network
from deepspeech_pt.models.out_of_memory import in_parts
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.plan import Round
from deepspeech_pt.training.run import Run, stage

_SECONDS_AT_ONCE = {"cpu": 12, "cuda": 120, "mps": 30}  # more gains a CPU nothing
_LESS_ROOM = (
    "Make room, give fewer --speeds, or name a folder on another disk with --feature_cache."
)

Job = tuple[CorpusIndex, float, Ints]  # rows, longest first, to encode at that speed


@stage
def encode(run: Run, this: Round, world: World) -> None:
    """Each rank takes a share of what the cache lacks of the sets that an epoch reads."""
    if not run.plan.description.architecture.has_frozen_encoder:
        return
    stored = world.from_main(lambda: read_newest(run.folder.path, ("latest",)).model)
    cache, sets, description = run.encoder_cache(stored), run.sets, stored.description
    assert cache
    scored = (
        EncodedDataset(index, description, cache) for index in (sets.dev, *sets.metrics) if index
    )

    def my_share() -> Iterator[Job]:
        for each in (run.encoded_training_set(cache, this.recipe), *scored):
            rows = share_of(np.arange(len(each.index)), each.index.samples, world.rank, world.size)
            yield from missing_from(each, rows)

    jobs = world.each(lambda: list(my_share()))
    if total := sum(world.gather(samples := _samples_of(jobs))):
        size, rate = require_room(cache, total), description.features.sample_rate
        note(
            f"Encoding {total / rate / 60:.1f} minutes of audio, speeds included, into "
            f"{size / 1e6:,.1f} MB in {cache.folder}. Delete that when training is done."
        )
        world.each(
            lambda: fill(cache, encoder_of(stored, cache, run.device), jobs) if samples else None
        )


def missing_from(dataset: EncodedDataset, rows: Ints) -> Iterator[Job]:
    by_speed: dict[float, list[int]] = {}
    for number in rows.tolist():
        for speed in set(dataset.speeds_of(number)):
            if not dataset.cache.read(dataset.index.row(number).clip, speed):
                by_speed.setdefault(speed, []).append(number)
    return ((dataset.index, speed, np.array(by_speed[speed])) for speed in sorted(by_speed))


def encoder_of(
    stored: StoredModel, cache: EncoderCache, device: torch.device
) -> ConformerHeadNetwork:
    network = restore_network(with_lora(stored, 0)).to(device)
    assert isinstance(network, ConformerHeadNetwork)
    network.encoder.round_to(cache.rounding)
    return network


def fill(cache: EncoderCache, network: ConformerHeadNetwork, jobs: Sequence[Job]) -> None:
    rate, device = network.description.features.sample_rate, network.output.weight.device
    budget = Budget(samples=_SECONDS_AT_ONCE[device.type] * rate)
    with (
        torch.autocast("cpu", enabled=cache.rounding == "bfloat16"),
        progress("Encoding", _samples_of(jobs) / rate) as advance,
    ):
        for index, speed, rows in jobs:
            for batch in split_to_fit(rows, index.samples, budget):
                try:
                    advance(
                        sum(
                            in_parts(partial(_encode, network, index, speed, cache), batch.tolist())
                        )
                        / speed
                        / rate
                    )
                except NoRoomError as error:
                    raise too_long_for_memory(index, batch[0]) from error


def require_room(cache: EncoderCache, samples: float) -> float:
    size = samples / cache.sizes.stride * cache.sizes.encoding_width * 2
    cache.folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(cache.folder).free):
        raise InputError(
            f"The encoder's outputs need {size / 1e6:,.1f} MB in {cache.folder}, and its disk has "
            f"{free / 1e6:,.1f} MB free. {_LESS_ROOM}"
        )
    return size


def _samples_of(jobs: Iterable[Job]) -> float:
    return sum(float(index.samples[rows].sum()) / speed for index, speed, rows in jobs)


@torch.no_grad()
def _encode(
    network: ConformerHeadNetwork,
    index: CorpusIndex,
    speed: float,
    cache: EncoderCache,
    rows: Sequence[int],
) -> int:
    """Returns how many samples the rows have."""
    rate, device, waveforms = (
        network.description.features.sample_rate,
        network.output.weight.device,
        {},
    )
    for number in rows:
        with suppress(InputError):  # whoever needs a row that has gone bad names it
            samples = load(clip := index.unchanged_row(number).clip, rate)
            played = samples if speed == 1 else soxr.resample(samples, speed * rate, rate)
            if network.sizes.output_frames(len(played)):
                waveforms[clip] = torch.tensor(played)
    if waveforms:
        lengths = torch.tensor([len(waveform) for waveform in waveforms.values()])
        padded = torch.nn.utils.rnn.pad_sequence(list(waveforms.values()), batch_first=True)
        outputs = network.encode(padded_for(padded[..., None].to(device), device)[..., 0], lengths)
        counts = network.output_frames(lengths).tolist()
        for clip, output, count in zip(
            waveforms, outputs.half().cpu().numpy(), counts, strict=True
        ):
            try:
                cache.write(clip, speed, output[:count])
            except OSError as error:
                raise InputError(
                    f"Could not keep the encoder's output for {clip} in {cache.folder}: "
                    f"{error.strerror}. {_LESS_ROOM} A rerun goes on from here."
                ) from error
    return int(index.samples[list(rows)].sum())
