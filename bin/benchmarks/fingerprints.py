#!/usr/bin/env python3
"""How many test clips are found inside a long recording, and how many other clips are mistaken.

The test clips are joined with random gaps, made quieter, and encoded by the `ffmpeg` command. The
other clips, best of the same speakers and words, are joined in the same way.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.fingerprints import ClipFinder
from deepspeech_pt.corpus.manifests import read_rows

RATE = 16000
FORMATS = {
    "44.1 kHz WAV": "-ar 44100 -f wav",
    "MP3 32 kb/s": "-b:a 32k -f mp3",
    "AAC 24 kb/s": "-b:a 24k -f ipod",
    "Opus 12 kb/s": "-b:a 12k -f opus",
    "GSM": "-ar 8000 -c:a libgsm_ms -f wav",
}


def join(clips: list[Clip], path: Path) -> np.ndarray:
    """The time at which each clip ends."""
    gaps, lengths = np.random.default_rng(0).integers(0, RATE // 2, len(clips)), []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for clip, gap in zip(clips, gaps, strict=True):
            file.write(samples := np.r_[np.zeros(gap), 0.7 * load(clip, RATE)])
            lengths.append(len(samples))
    return np.cumsum(lengths) / RATE


def count_found(finder: ClipFinder, path: Path, ends: np.ndarray) -> int:
    middles = [(start + end) / 2 for start, end in finder.stretches_in(Clip(path))]
    return len(set(np.searchsorted(ends, middles)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path, help="a manifest")
    parser.add_argument("others", type=Path, help="one that shares no audio with it")
    test, others = ([row.clip for row in read_rows(p)] for p in vars(parser.parse_args()).values())
    finder = ClipFinder(test)
    with tempfile.TemporaryDirectory() as scratch:
        joined, encoded = Path(scratch, "joined.wav"), Path(scratch, "encoded")
        ends = join(test, joined)
        for name, flags in FORMATS.items():
            command = ["ffmpeg", "-v", "error", "-y", "-i", joined, *flags.split(), encoded]
            subprocess.run(command, check=True)
            print(f"{name}: found {count_found(finder, encoded, ends)} of {len(test)}", flush=True)
        ends, started = join(others, joined), time.process_time()
        mistaken, seconds = count_found(finder, joined, ends), time.process_time() - started
    print(
        f"Mistook {mistaken} of {len(others):,} other clips, {ends[-1] / 60:.0f} minutes, at "
        f"{ends[-1] / seconds:,.0f} times real time"
    )


if __name__ == "__main__":
    main()
