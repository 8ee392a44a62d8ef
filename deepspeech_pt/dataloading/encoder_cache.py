"""A frozen encoder's output for each clip and speed, kept on disk, and batches made of it."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.arrays import EncoderOutput, Floats
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.check import frames_needed
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.dataloading.batches import BatchDataset, Indices
from deepspeech_pt.dataloading.cache import entry_path, read_entry, write_entry
from deepspeech_pt.dataloading.sampler import shortening

FOLDER_NAME = "encodings"  # beside the checkpoints, unless --feature_cache names another
_VERSION = 3  # raise it when an encoder's results change
_UNEVENNESS, _FRAMES_OF_A_PACE = 0.15, 12  # the deviation of its logarithm, and how long it lasts


@dataclass(frozen=True)
class EncoderCache:
    """One file of float16 values for each clip and speed, named by all that they depend on."""

    folder: Path
    sizes: Encoder
    fingerprint: str  # of the encoder
    rounding: Rounding | None

    @classmethod
    def of(
        cls, stored: StoredModel, folder: Path, rounding: Rounding | None
    ) -> "EncoderCache | None":
        """None unless the encoder is frozen."""
        sizes = stored.description.architecture
        if not (isinstance(sizes, Encoder) and sizes.freeze_encoder):
            return None
        # The context follows from its samples, but its last bits differ between machines.
        keys = sorted(k for k in stored.weights if k.startswith("encoder.") and "context" not in k)
        sums = [google_crc32c.value(stored.weights[key].tobytes()) for key in keys]
        facts = sums, sorted(sizes.config.items()), sizes.normalize_audio, sizes.mixed_layers
        context = sizes.context_checksum, sizes.context_clusters
        text = ascii((facts, sizes.head, context, rounding, _VERSION))
        return cls(folder, sizes, hashlib.blake2b(text.encode()).hexdigest(), rounding)

    def get(self, clip: Clip, compute: Callable[[], Floats]) -> Floats | EncoderOutput:
        """`compute` gives the waveform, for the whole network."""
        return self.read(clip, 1.0) or compute()

    def read(self, clip: Clip, speed: float) -> EncoderOutput | None:
        with suppress(OSError):
            if values := read_entry(self._entry(clip, speed)):
                frames = np.frombuffer(values, "<f2").reshape(-1, self.sizes.encoding_width)
                return EncoderOutput(frames, self.sizes.fewest_input_frames(len(frames)))
        return None

    def write(self, clip: Clip, speed: float, frames: Floats) -> None:
        write_entry(self._entry(clip, speed), frames.astype("<f2").tobytes())

    def _entry(self, clip: Clip, speed: float) -> Path:
        return entry_path(self.folder, clip, (self.fingerprint, float(speed)))


class EncodedDataset(BatchDataset):
    """Only the first `varied_rows` take the speeds. A row that the cache lacks comes as audio."""

    def __init__(
        self,
        index: CorpusIndex,
        description: ModelDescription,
        cache: EncoderCache,
        speeds: Sequence[float] = (1.0,),
        varied_rows: int = 0,
        seed: int = 0,
    ) -> None:
        super().__init__(index, description)
        self.cache, self._speeds = cache, sorted(speeds)
        self._varied_rows, self._seed = varied_rows, seed

    def speeds_of(self, number: int) -> list[float]:
        """In place of one that would leave too few frames for the transcript, a row has its own."""
        if number >= self._varied_rows:
            return [1.0]
        row, samples, *_ = self.index.entry(number)
        needed = max(frames_needed(self.description.alphabet.encode(row.transcript or "")), 1)
        frames = self.description.output_frames
        return [
            s if s <= 1 or frames(int(samples / s) - 2) >= needed else 1.0 for s in self._speeds
        ]

    def _inputs(
        self, row: Row, number: int, draw: int, needed: int, indices: Indices
    ) -> Floats | EncoderOutput:
        speeds, epoch = self.speeds_of(number), indices.epoch or 0
        place = (shortening(self._seed, epoch, draw) + 1) / 2  # the sampler has batched it by this
        if found := self.cache.read(
            row.clip, speeds[min(int(place * len(speeds)), len(speeds) - 1)]
        ):
            return found._replace(
                frames=_at_an_uneven_pace(found.frames, [self._seed, epoch, draw])
            )
        return super()._inputs(row, number, draw, needed, indices)


def _at_an_uneven_pace(frames: Floats, seed: Sequence[int]) -> Floats:
    """Drops frames in some stretches and repeats them in others. The length stays."""
    count = len(frames)
    turns = np.random.default_rng(seed).normal(0, _UNEVENNESS, count // _FRAMES_OF_A_PACE + 2)
    paces = np.exp(np.interp(np.linspace(0, len(turns) - 1, count), range(len(turns)), turns))
    middles = (paces.cumsum() - paces / 2) / paces.sum()
    paced: Floats = frames[(count * middles).astype(np.intp)]
    return paced
