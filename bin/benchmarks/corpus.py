#!/usr/bin/env python3
"""Large corpora: a million rows beside pandas, a second start, memory as the hours grow,
segments of long compressed recordings, and a corpus that gains rows.

The audio is the synthetic demo speech, and the million rows share its few hundred files.
"""

import argparse
import csv
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pandas as pd
import psutil
import soundfile
from processes import SCRIPTS, cost_of

from deepspeech_pt import Alphabet
from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.audio.reading import load
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus import measuring
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import SET_NAMES
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.text.normaliser import Normaliser

ROOT = Path(__file__).resolve().parents[2]
DEMO, ENGLISH = ROOT / "data" / "demo", ROOT / "data" / "alphabet.txt"
DESCRIPTION = ModelDescription(DeepSpeech(), Alphabet.from_file(ENGLISH), FeatureSettings())
TINY = ["--alphabet_config_path", ENGLISH, "--n_hidden", 16, "--train_batch_size", 16]
COMPRESSED = {  # the container, its options, and the codec
    "MP3": ("mp3", {}, "libmp3lame"),
    "M4A": ("mp4", {}, "aac"),
    "AAC": ("adts", {}, "aac"),
    "WebM from a browser": ("webm", {"live": "1"}, "libopus"),
    "Ogg Opus": ("ogg", {}, "libopus"),
}


def demo_rows() -> list[tuple[Path, str]]:
    with (DEMO / "train.csv").open() as file:
        return [(DEMO / row["wav_filename"], row["transcript"]) for row in csv.DictReader(file)]


def write_manifest(path: Path, rows: Iterable[tuple[Path, str]]) -> Path:
    with path.open("w") as file:
        file.write("wav_filename,wav_filesize,transcript\n")
        file.writelines(f"{audio},0,{text}\n" for audio, text in rows)
    return path


def million_rows(work: Path) -> Path:
    """No two transcripts in a row are alike, and all need normalising."""
    rows = demo_rows()
    words = sorted({word for _, text in rows for word in text.split()})
    repeated = zip(islice(cycle(rows), 10**6), cycle(words), strict=False)
    varied = ((audio, f"{word.title()} {text}.") for (audio, text), word in repeated)
    return write_manifest(work / "million.csv", varied)


def hours_of_files(work: Path, hours: int) -> Path:
    (folder := work / f"{hours}-hours").mkdir(exist_ok=True)
    clips = [(*soundfile.read(audio, dtype="int16"), text) for audio, text in demo_rows()]
    rows, seconds = [], 0.0
    for number, (samples, rate, text) in enumerate(cycle(clips)):
        soundfile.write(audio := folder / f"{number}.flac", samples, rate)
        rows.append((audio, text))
        if (seconds := seconds + len(samples) / rate) >= 3600 * hours:
            break
    return write_manifest(folder / "train.csv", rows)


def segments_of_a_recording(work: Path, kind: str, minutes: int) -> Path:
    """Rows of 4 s. One minute is encoded, and its packets are repeated."""
    container, options, codec = COMPRESSED[kind]
    speech = np.concatenate([soundfile.read(a, dtype="float32")[0] for a, _ in demo_rows()[:40]])
    frame = av.AudioFrame.from_ndarray(speech[None, : 60 * 16000], "flt", "mono")
    frame.sample_rate, frame.pts = 16000, 0
    with av.open(audio := work / f"{kind}-{minutes}", "w", container, options) as output:
        stream = output.add_stream(codec, 16000, layout="mono")
        minute, ticks = stream.encode(frame), 0
        for packet in minutes * minute:
            copy = av.Packet(bytes(packet))
            copy.stream, copy.time_base, copy.duration = stream, packet.time_base, packet.duration
            copy.pts = copy.dts = ticks
            ticks += packet.duration
            output.mux(copy)
    rows = "".join(f"{audio.name},a,{4 * row},3.9\n" for row in range(88 * minutes // 6))
    (manifest := audio.with_suffix(".csv")).write_text(f"path,text,offset,duration\n{rows}")
    return manifest


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def cpu_seconds_of(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def seconds_to_load(manifest: Path) -> float:
    return seconds_of(lambda: load_set([manifest], DESCRIPTION, CheckSettings(), name="train"))


def megabytes_in_training(manifest: Path) -> float:
    """The peak proportional set size of the run and its two loaders, over its first minute."""
    command = [SCRIPTS / "ds-train", "--train_files", manifest, *TINY, "--epochs", 1000]
    command += ["--loader_processes", 2, "--checkpoint_dir", manifest.with_suffix(".run")]
    run, peak = psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL), 0
    for _ in range(120):
        time.sleep(0.5)
        with suppress(psutil.NoSuchProcess):
            processes = [run, *run.children(recursive=True)]
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))
    if run.poll() is not None:
        raise SystemExit(f"{' '.join(map(str, command))} ended early")
    run.terminate()
    run.wait()
    return peak / 1e6


def reading(work: Path, rounds: int = 3) -> None:
    manifest, normalise = million_rows(work), Normaliser(DESCRIPTION.alphabet)
    in_process = CheckSettings(check_workers=1)
    entrants = {
        "pandas": lambda: pd.read_csv(manifest, dtype=str)["transcript"].map(normalise),
        "read": lambda: deque((normalise(row.transcript) for row in read_rows(manifest)), 0),
        "checked": lambda: load_set([manifest], DESCRIPTION, in_process, name="train"),
    }
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, entrant in entrants.items():
            times[name].append(cpu_seconds_of(entrant))
        shutil.rmtree(os.environ["DEEPSPEECH_PT_CACHE"])
    peer = statistics.median(times.pop("pandas"))
    for name, seconds in times.items():
        ours = statistics.median(seconds)
        print(f"A million rows {name}: {ours:.1f} s of CPU, {ours / peer:.1f} times pandas' time")


def starting(work: Path) -> None:
    manifest = million_rows(work)
    first, second = seconds_to_load(manifest), seconds_to_load(manifest)
    print(
        f"A second start on a million rows: {second:.2f} s, {first / second:.0f} times as fast",
        flush=True,
    )
    small = megabytes_in_training(write_manifest(work / "small.csv", demo_rows()))
    large = megabytes_in_training(manifest)
    print(f"  training takes {large:.0f} MB, {large - small:.0f} more than on the demo's rows")


def hours(work: Path) -> None:
    for count in (1, 10):
        manifest = hours_of_files(work, count)
        first, second = seconds_to_load(manifest), seconds_to_load(manifest)
        flags = ["--train_files", manifest, "--checkpoint_dir", manifest.with_suffix(".run")]
        epoch = cost_of(SCRIPTS / "ds-train", *flags, *TINY, "--epochs", 1)
        print(
            f"{count:2} h of FLAC: first check {first:.2f} s, second {second:.3f} s, "
            f"{first / second:.0f} times as fast; an epoch peaks at {epoch.megabytes:.0f} MB"
        )


def segments(work: Path, rounds: int = 3) -> None:
    """Each starts from an empty cache. In a command, the start-up would flatter the ratio."""

    def check(manifest: Path) -> None:
        limits = CheckSettings(check_workers=1, max_unusable=0)
        load_set([manifest], DESCRIPTION, limits, name="train")

    def read_shuffled(manifest: Path) -> None:
        random.Random(0).shuffle(rows := list(read_rows(manifest)))
        deque((load(row.clip, 16000) for row in rows), 0)

    for kind in COMPRESSED:
        manifests = [segments_of_a_recording(work, kind, minutes) for minutes in (6, 60)]
        for title, job in (("checked", check), ("read shuffled", read_shuffled)):
            times = []
            for manifest in rounds * manifests:
                shutil.rmtree(os.environ["DEEPSPEECH_PT_CACHE"], ignore_errors=True)
                times.append(cpu_seconds_of(partial(job, manifest)))
            few, many = statistics.median(times[::2]), statistics.median(times[1::2])
            print(
                f"{kind}, {title}: 88 segments in {few:.2f} s of CPU, 880 in {many:.2f} s, "
                f"{many / few:.1f} times as long",
                flush=True,
            )


def growing(work: Path) -> None:
    """Rows are distinct seconds of noise at 1 kHz. Python's audit hook sees each file opened,
    so no worker process is started.
    """
    random_samples, opened = np.random.default_rng(0), set()

    def note_audio(event: str, details: tuple[object, ...]) -> None:
        if event == "open" and str(details[0]).endswith(".wav"):
            opened.add(Path(str(details[0])).name)

    sys.addaudithook(note_audio)
    manifest, folder, sets = work / "all.csv", work / "sets", {}
    for first, count in ((0, 100_000), (100_000, 101_000)):
        for number in range(first, count):
            soundfile.write(work / f"{number}.wav", random_samples.uniform(-1, 1, 1000), 1000)
        write_manifest(manifest, ((work / f"{number}.wav", "a") for number in range(count)))
        shutil.rmtree(os.environ["DEEPSPEECH_PT_CACHE"], ignore_errors=True)
        opened.clear()
        started = time.process_time()
        with redirect_stdout(sys.stderr), patch.object(measuring, "core_count", lambda: 1):
            COMMANDS["split"].run([str(manifest), f"--output_dir={folder}"])
        seconds, earlier = time.process_time() - started, sets
        sets = {r.clip: name for name in SET_NAMES for r in read_rows(folder / f"{name}.csv")}
        print(
            f"Importing {count - first:,} rows into {first:,}, with no cache: {seconds:.1f} s of "
            f"CPU; {len(opened):,} audio files opened, "
            f"{sum(int(Path(name).stem) < first for name in opened)} of them old; "
            f"{len(earlier.items() - sets.items())} rows moved"
        )


def main() -> None:
    parts = {part.__name__: part for part in (reading, starting, hours, segments, growing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DEEPSPEECH_PT_CACHE"] = str(Path(scratch, "cache"))
        for name in [only] if only else parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
