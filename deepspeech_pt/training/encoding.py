"""Runs a frozen encoder once for each clip and speed, and feeds the head from what it gave."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np
import soxr
import torch

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.check import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.cache import entry_path, read_entry, write_entry
from deepspeech_pt.dataloading.loader import Batch, BatchMaker, Delivery, Request, padded_batch
from deepspeech_pt.dataloading.sampler import Budget, share_of, shortening, split_to_fit
from deepspeech_pt.models.encoder_head import EncoderNetwork
from deepspeech_pt.training.data import Sets
from deepspeech_pt.training.devices import in_parts, is_quick_in_bfloat16, naming_long_clips
from deepspeech_pt.training.distributed import World

FOLDER_NAME = "encodings"  # beside the checkpoints, unless --feature_cache names another
_VERSION = 2  # raise it when an encoder's results change
SECONDS_AT_ONCE = {"cpu": 12, "cuda": 120, "mps": 30}  # more gains a CPU nothing
_UNEVENNESS, _FRAMES_OF_A_PACE = 0.15, 12  # the deviation of its logarithm, and how long it lasts
_LESS_ROOM = (
    "Make room, give fewer --speeds, or name a folder on another disk with --feature_cache."
)


def encoded_batches(
    stored: StoredModel,
    sets: Sets,
    speeds: Sequence[float],
    seed: int,
    folder: Path,
    world: World,
    may_round: bool = False,
) -> BatchMaker:
    """Encodes what `folder` lacks of the sets that each epoch reads.

    Model-labelled rows keep their own speed: there are hours of them, which take long enough.
    `may_round` allows bfloat16, on a CPU that is quicker in it.
    """
    cache, transcribed = EncodingCache.of(stored, folder), 0
    parts = [_Part(index, len(index), [1.0]) for index in (sets.dev, *sets.metrics) if index]
    if sets.train:
        transcribed = len(sets.train) - sets.model_labelled
        parts.insert(0, _Part(sets.train, transcribed, speeds))
    _fill(cache, stored, parts, world, may_round and is_quick_in_bfloat16(world.device))
    return EncodedBatchMaker(stored.description, cache, speeds, transcribed, seed)


class _Part(NamedTuple):
    rows: CorpusIndex
    varied: int  # how many of the first rows take the speeds
    speeds: Sequence[float]


@dataclass(frozen=True)
class EncodingCache:
    """One file of float16 values for each clip and speed, named by all that they depend on."""

    folder: Path
    sizes: Encoder
    fingerprint: str  # of the encoder

    @classmethod
    def of(cls, stored: StoredModel, folder: Path) -> "EncodingCache":
        sizes = stored.description.architecture
        assert isinstance(sizes, Encoder)
        # The context follows from its samples, but its last bits differ between machines.
        keys = sorted(k for k in stored.weights if k.startswith("encoder.") and "context" not in k)
        sums = [google_crc32c.value(stored.weights[key].tobytes()) for key in keys]
        facts = sums, sorted(sizes.config.items()), sizes.normalize_audio, sizes.mixed_layers
        text = ascii((facts, sizes.context_checksum, _VERSION))
        return cls(folder, sizes, hashlib.blake2b(text.encode()).hexdigest())

    def read(self, clip: Clip, speed: float) -> Floats | None:
        with suppress(OSError):
            if values := read_entry(self._entry(clip, speed)):
                return np.frombuffer(values, "<f2").reshape(-1, self.sizes.encoding_width)
        return None

    def write(self, clip: Clip, speed: float, encoding: Floats) -> None:
        try:
            write_entry(self._entry(clip, speed), encoding.astype("<f2").tobytes())
        except OSError as error:
            raise InputError(
                f"Could not keep the encoding of {clip} in {self.folder}: {error.strerror}. "
                f"{_LESS_ROOM} A rerun goes on from here."
            ) from error

    def _entry(self, clip: Clip, speed: float) -> Path:
        return entry_path(self.folder, clip, (self.fingerprint, float(speed)))


class EncodedBatchMaker(BatchMaker):
    """Rows that the cache lacks, such as a test set's, come as waveforms for the whole network."""

    def __init__(
        self,
        description: ModelDescription,
        cache: EncodingCache,
        speeds: Sequence[float] = (1.0,),
        varied_rows: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(description)
        self._encodings, self._speeds = cache, sorted(speeds)
        self._varied_rows, self._seed = varied_rows, seed

    def __call__(self, request: Request) -> Delivery:
        found = [(piece, self._encoded(request, piece)) for piece in request.pieces]
        rest = super().__call__(replace(request, pieces=[p for p, batch in found if not batch]))
        return Delivery([*(batch for _, batch in found if batch), *rest.batches], rest.failures)

    def _encoded(self, request: Request, piece: Ints) -> Batch | None:
        examples, speeds = {}, self._speeds
        for number in piece.tolist():
            row, speed = request.index.row(number), 1.0
            if request.epoch is not None and number < self._varied_rows:
                # The sampler has batched it by this draw.
                draw = (shortening(self._seed, request.epoch, number) + 1) / 2
                speed = speeds[min(int(draw * len(speeds)), len(speeds) - 1)]
                speed = _possible(speed, request.index, number, self._description)
            if (encoding := self._encodings.read(row.clip, speed)) is None:
                return None
            if request.epoch is not None:
                encoding = _at_an_uneven_pace(encoding, [self._seed, request.epoch, number])
            examples[number] = encoding, self._description.alphabet.encode(row.transcript or "")
        batch, fewest = padded_batch(examples), self._description.architecture.fewest_input_frames
        return replace(batch, lengths=np.array([fewest(n) for n in batch.lengths.tolist()]))


def _at_an_uneven_pace(encoding: Floats, seed: Sequence[int]) -> Floats:
    """Drops frames in some stretches and repeats them in others. The length stays."""
    count = len(encoding)
    turns = np.random.default_rng(seed).normal(0, _UNEVENNESS, count // _FRAMES_OF_A_PACE + 2)
    paces = np.exp(np.interp(np.linspace(0, len(turns) - 1, count), range(len(turns)), turns))
    middles = (paces.cumsum() - paces / 2) / paces.sum()
    paced: Floats = encoding[(count * middles).astype(np.intp)]
    return paced


def _fill(
    cache: EncodingCache, stored: StoredModel, parts: Sequence[_Part], world: World, rounds: bool
) -> None:
    """Each rank takes a share."""
    description = stored.description
    rate = description.features.sample_rate
    jobs = [job for part in parts for job in _missing(part, cache, description, world)]
    samples = sum(float(index.samples[rows].sum()) / speed for index, speed, rows in jobs)
    if total := sum(world.gather(samples)):
        size = total / cache.sizes.stride * cache.sizes.encoding_width * 2
        _require_room(cache.folder, size)
        note(
            f"Encoding {total / rate / 60:.1f} minutes of audio, speeds included, into "
            f"{size / 1e6:,.1f} MB in {cache.folder}. Delete that when training is done."
        )
    if samples:
        network = EncoderNetwork(description)
        network.load_pretrained(stored.weights)
        network.eval().to(world.device)
        budget = Budget(samples=SECONDS_AT_ONCE[world.device.type] * rate)
        precision = torch.autocast("cpu", enabled=rounds and network.encoder.round_to_bfloat16())
        with precision, progress("Encoding", samples / rate) as advance:
            for index, speed, rows in jobs:
                for piece in split_to_fit(rows, index.samples, budget):
                    encode = partial(_encode, network, index, speed, cache, world.device)
                    with naming_long_clips(index, world.device):
                        advance(sum(in_parts(encode, piece.tolist())) / speed / rate)
    world.gather(None)


def _missing(
    part: _Part, cache: EncodingCache, description: ModelDescription, world: World
) -> Iterator[tuple[CorpusIndex, float, Ints]]:
    """This rank's rows that are not whole in the cache, longest first, for each speed."""
    index, varied, speeds = part
    mine = share_of(np.arange(len(index)), index.samples, world.rank, world.size)
    for speed in sorted({*speeds, 1.0}):

        def is_missing(number: int, speed: float = speed) -> bool:
            wanted = speeds if number < varied else [1.0]
            used = (_possible(each, index, number, description) for each in wanted)
            return speed in used and cache.read(index.row(number).clip, speed) is None

        yield index, speed, mine[np.fromiter(map(is_missing, map(int, mine)), bool, len(mine))]


def _possible(
    speed: float, index: CorpusIndex, number: int, description: ModelDescription
) -> float:
    """A clip that would be too short for its transcript keeps its own speed."""
    if speed <= 1:
        return speed
    needed = frames_needed(description.alphabet.encode(index.row(number).transcript or ""))
    fits = description.output_frames(int(index.samples[number] / speed) - 2) >= max(needed, 1)
    return speed if fits else 1.0


@torch.no_grad()
def _encode(
    network: EncoderNetwork,
    index: CorpusIndex,
    speed: float,
    cache: EncodingCache,
    device: torch.device,
    rows: Sequence[int],
) -> int:
    """Returns how many samples the rows have."""
    rate, waveforms = network.description.features.sample_rate, {}
    done = int(index.samples[list(rows)].sum())
    for clip in (index.row(number).clip for number in rows):
        with suppress(InputError):  # the loader names a row that has gone bad since the check
            samples = load(clip, rate)
            played = samples if speed == 1 else soxr.resample(samples, speed * rate, rate)
            if network.sizes.output_frames(len(played)):
                waveforms[clip] = torch.tensor(played)
    if not waveforms:
        return done
    lengths = torch.tensor([len(waveform) for waveform in waveforms.values()])
    padded = torch.nn.utils.rnn.pad_sequence(list(waveforms.values()), batch_first=True)
    encodings = network.encode(padded.to(device), lengths).half().cpu().numpy()
    frames = network.output_frames(lengths).tolist()
    for clip, encoding, count in zip(waveforms, encodings, frames, strict=True):
        cache.write(clip, speed, encoding[:count])
    return done


def _require_room(folder: Path, size: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The encodings need {size / 1e6:,.1f} MB in {folder}, and its disk has "
            f"{free / 1e6:,.1f} MB free. {_LESS_ROOM}"
        )
