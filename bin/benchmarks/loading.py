#!/usr/bin/env python3
"""Seconds of audio that one core turns into padded batches in a second, beside lhotse's loader.

Both read FLAC from tar shards (ours, and lhotse's Shar), bucket clips of 2 to 16 s into batches of
200 s, and compute 80 log-mels every 10 ms, under torch's DataLoader with no worker. lhotse also
gets the plain files, and its faster result counts. The audio is the synthetic demo speech in noise.
"""

import argparse
import csv
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import lhotse
import numpy as np
import soundfile
import torch
from lhotse import dataset as theirs
from processes import SCRIPTS
from throughput import ALPHABET, RATE, write_corpus
from torch.utils.data import DataLoader

from deepspeech_pt import Alphabet
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter, speed_spread
from deepspeech_pt.dataloading.batches import BatchDataset, Indices
from deepspeech_pt.dataloading.loader import prefetched
from deepspeech_pt.dataloading.sampler import Budget, plan_epoch

CLIPS, BATCH_SECONDS, FRAMES_A_SECOND = 400, 200, 100
DESCRIPTION = ModelDescription(
    Conformer(), Alphabet.from_file(ALPHABET), Conformer.default_features
)
RECIPES = {
    "None": (),
    "Speed and masks": ("speed", "masks"),
    "Speed, noise and masks": ("speed", "noise", "masks"),
}


def write_flac(work: Path) -> list[tuple[Path, str]]:
    """Digital silence would be unusually quick to decode."""
    random, rows = np.random.default_rng(0), []
    with write_corpus(work / "clips", random.uniform(2, 16, CLIPS)).open() as manifest:
        for row in csv.DictReader(manifest):
            samples = soundfile.read(wav := Path(row["wav_filename"]))[0]
            samples += random.normal(0, 0.002, len(samples))
            soundfile.write(wav.with_suffix(".flac"), samples, RATE)
            rows.append((wav.with_suffix(".flac"), row["transcript"]))
    (work / "noise").mkdir()
    for number in range(20):
        soundfile.write(work / "noise" / f"{number}.flac", random.normal(0, 0.1, 10 * RATE), RATE)
    return rows


def pack(work: Path, rows: list[tuple[Path, str]]) -> None:
    (work / "train.csv").write_text("path,text\n" + "".join(f"{a},{text}\n" for a, text in rows))
    command = ["pack", work / "train.csv", "--output_dir", work / "shards", "--shard_megabytes=20"]
    subprocess.run([SCRIPTS / "ds-import", *command], check=True, capture_output=True)
    cuts = [lhotse.Recording.from_file(audio).to_cut() for audio, _ in rows]
    for cut, (_, text) in zip(cuts, rows, strict=True):
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text)]
    (work / "shar").mkdir()
    lhotse.CutSet.from_cuts(cuts).to_shar(work / "shar", {"recording": "flac"}, shard_size=100)
    lhotse.CutSet.from_cuts(cuts).to_file(work / "cuts.jsonl.gz")


def our_epoch(work: Path, recipe: tuple[str, ...]) -> Iterator[int]:
    """The real frames of each batch."""
    specs = {
        "speed": ["speed[p=0.67,factor=1~0.1]"],
        "noise": [f"overlay[p=0.5,source={work / 'noise'},snr=15~5]"],
        "masks": ["frequency_mask[n=2,size=43~43]", "time_mask[n=10,size=70~70]"],
    }
    augmentations = parse_augmentations([spec for name in recipe for spec in specs[name]])
    index = load_set([work / "shards/train-*.tar"], DESCRIPTION, CheckSettings(), name="train")
    dataset = BatchDataset(index, DESCRIPTION, Augmenter(DESCRIPTION, augmentations, 0))
    budget = Budget(samples=BATCH_SECONDS * RATE)
    batches = plan_epoch(index.samples, budget, 0, 0, True, speed_spread(augmentations))
    for loaded in prefetched(dataset, (Indices([rows], 0) for rows in batches)):
        assert not loaded.lost
        yield sum(int(batch.lengths.sum()) for batch in loaded.micro_batches)


def their_epoch(work: Path, recipe: tuple[str, ...], is_sharded: bool) -> Iterator[int]:
    if is_sharded:
        cuts = lhotse.CutSet.from_shar(in_dir=work / "shar", shuffle_shards=True)
    else:
        cuts = lhotse.CutSet.from_jsonl_lazy(work / "cuts.jsonl.gz")
    noise = [lhotse.Recording.from_file(file).to_cut() for file in (work / "noise").iterdir()]
    on_cuts = {
        "speed": theirs.PerturbSpeed([0.9, 1.1], p=0.67),
        "noise": theirs.CutMix(
            lhotse.CutSet.from_cuts(noise), snr=(10, 20), p=0.5, pad_to_longest=False
        ),
    }
    masks = theirs.SpecAugment(time_warp_factor=None, p=1)  # 2 bands, and 10 spans for 15% at most
    dataset = theirs.K2SpeechRecognitionDataset(
        cut_transforms=[on_cuts[name] for name in recipe if name in on_cuts],
        input_transforms=[masks] * ("masks" in recipe),
        input_strategy=theirs.OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(num_filters=80))),
    )
    sampler = theirs.DynamicBucketingSampler(
        cuts, max_duration=BATCH_SECONDS, shuffle=True, duration_bins=list(range(4, 16, 2))
    )
    for batch in DataLoader(dataset, sampler=sampler, batch_size=None):
        yield int(batch["supervisions"]["num_frames"].sum())


def speed(epoch: Callable[[], Iterator[int]]) -> float:
    started = time.process_time()
    return sum(epoch()) / FRAMES_A_SECOND / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="after one that warms up")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPSPEECH_PT_CACHE"] = str((work := Path(scratch)) / "cache")
        pack(work, write_flac(work))
        for name, recipe in RECIPES.items():
            entrants = [partial(our_epoch, work, recipe)]
            entrants += [partial(their_epoch, work, recipe, sharded) for sharded in (True, False)]
            speeds = [list(map(speed, entrants)) for _ in range(1 + rounds)][1:]
            ours, *peer = map(statistics.median, zip(*speeds, strict=True))
            print(
                f"{name}: ours {ours:,.0f} times real time; lhotse {lhotse.__version__} "
                f"{peer[0]:,.0f} from shards and {peer[1]:,.0f} from files; "
                f"{ours / max(peer):.1f} times as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()
