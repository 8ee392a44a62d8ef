#!/usr/bin/env python3
"""Synthesise the demo corpus into data/demo or a given folder. Needs flite and espeak-ng."""

import argparse
import csv
import itertools
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16000
SHORTEST_SECONDS, LONGEST_SECONDS = 1.5, 3.0
CLIPS = {"test": 40, "dev": 24, "train": 316}
FLITE_VOICES = ["awb", "kal16", "rms", "slt"]
VOICES = [*FLITE_VOICES, "espeak"]

WORDS = {
    "name": ["mother", "father", "jack", "mary"],
    "we": ["we", "they", "you"],
    "verb": ["bring", "take", "find", "move", "paint", "wash", "keep"],
    "did": ["found", "left", "dropped", "saw"],
    "the": ["the", "my", "your", "that"],
    "count": ["two", "three", "five", "seven"],
    "kind": ["red", "green", "yellow", "small", "heavy", "quiet"],
    "thing": ["box", "lamp", "chair", "basket", "bottle"],
    "things": ["books", "apples", "eggs", "puzzles"],
    "where": ["in", "near", "behind"],
    "place": ["garden", "kitchen", "window", "river"],
    "when": ["today", "again", "now", "at night", "soon"],
    "will": ["will", "can", "must"],
}
PATTERNS = [
    "please {verb} {the} {kind} {thing} {when}",
    "{verb} {count} {things} and {the} {thing}",
    "{when} {name} {will} {verb} {the} {thing}",
    "{will} {we} {verb} {count} {kind} {things}",
    "{name} {did} {the} {thing} {where} the {place}",
    "{we} {did} {count} {things} {where} {the} {place}",
    "{where} {the} {place} {we} {did} {name}",
    "{the} {thing} is {where} {the} {kind} {place}",
    "is {the} {place} {kind} {when}",
    "{name} and {name} {did} {count} {things} {when}",
    "{kind} {things} {will} keep {where} {the} {thing}",
    "{verb} {the} {thing} {when} please {name}",
]


def sentences(draw: random.Random) -> Iterator[str]:
    """An endless supply in which no sentence comes twice, and no word twice in a sentence."""
    seen = set()
    for pattern in itertools.cycle(PATTERNS):
        slots = [WORDS.get(slot.strip("{}"), [slot]) for slot in pattern.split()]
        words = [draw.choice(choices) for choices in slots]
        if len(set(words)) == len(words) and (sentence := " ".join(words)) not in seen:
            seen.add(sentence)
            yield sentence


def speak(sentence: str, voice: str, pace: float) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        wav = Path(folder) / "speech.wav"
        if voice in FLITE_VOICES:
            stretch = f"duration_stretch={1 / pace:.3f}"
            command = ["flite", "-voice", voice, "--setf", stretch, "-t", sentence, "-o", wav]
        else:
            command = ["espeak-ng", "-v", "en-us", "-s", f"{165 * pace:.0f}", "-w", wav, sentence]
        subprocess.run(command, check=True)
        samples, rate = soundfile.read(wav, dtype="float32")
    return soxr.resample(samples, rate, SAMPLE_RATE)


def clips(draw: random.Random) -> Iterator[tuple[str, str, np.ndarray]]:
    supply = sentences(draw)
    hiss = np.random.default_rng(0)
    for voice in itertools.cycle(VOICES):
        for sentence in supply:
            samples = speak(sentence, voice, pace=draw.uniform(0.95, 1.05))
            if SHORTEST_SECONDS <= len(samples) / SAMPLE_RATE <= LONGEST_SECONDS:
                break
        samples *= draw.uniform(0.5, 0.8) / np.abs(samples).max()
        # Synthesisers pause in exact zeros, which no microphone gives and MFCCs make an outlier.
        yield sentence, voice, samples + hiss.normal(0, 3e-4, len(samples))


def write_set(folder: Path, name: str, supply: Iterator[tuple[str, str, np.ndarray]]) -> None:
    with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        manifest = csv.writer(file, lineterminator="\n")
        manifest.writerow(["wav_filename", "wav_filesize", "transcript"])
        for number, (sentence, voice, samples) in enumerate(itertools.islice(supply, CLIPS[name])):
            clip = f"clips/{name}-{number:03}-{voice}.ogg"
            soundfile.write(folder / clip, samples, SAMPLE_RATE, "VORBIS", compression_level=1)
            manifest.writerow([clip, (folder / clip).stat().st_size, sentence])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent.parent / "data" / "demo"
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    folder = parser.parse_args().folder
    if missing := [tool for tool in ("flite", "espeak-ng") if not shutil.which(tool)]:
        parser.error(f"install {' and '.join(missing)} first")
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    supply = clips(random.Random(0))
    for name in CLIPS:
        write_set(folder, name, supply)


if __name__ == "__main__":
    main()
