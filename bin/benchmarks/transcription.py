#!/usr/bin/env python3
"""Transcribing a test set with an export and its scorer, beside faster-whisper tiny in int8.

bin/benchmark.sh installs the peer, whose model is converted from openai/whisper-tiny.
Both read the same files on the same cores. Without --model, a small Conformer is trained on AN4.
First it times the naming of outputs, for many clips of one name.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile
from processes import SCRIPTS
from sources import corpus

from deepspeech_pt.corpus.manifests import read_rows

# Its quickest settings: greedy, one temperature, no timestamps, and the language given.
PEER = """
import json, os, sys, time
from faster_whisper import WhisperModel
folder, language, *files = sys.argv[1:]
model = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
options = {"language": language, "beam_size": 1, "temperature": 0, "without_timestamps": True}
started = time.perf_counter()
texts = ["".join(part.text for part in model.transcribe(file, **options)[0]) for file in files]
print(json.dumps([time.perf_counter() - started, texts]))
"""
OURS = """
import json, sys, time
from deepspeech_pt import Model
model, started = Model(sys.argv[1]), time.perf_counter()
texts = model.sttBatch(sys.argv[2:])
print(json.dumps([time.perf_counter() - started, texts]))
"""


def timed(*command: object) -> tuple[float, float, str]:
    """A process's seconds on the clock and on the processor, and its output."""
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    started, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output(list(map(str, command)), text=True, env=env)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return time.perf_counter() - started, used, output


def convert_whisper(model: Path) -> None:
    from ctranslate2.converters import TransformersConverter  # vad.py imports this file without it

    files = ["tokenizer.json", "preprocessor_config.json"]
    converter = TransformersConverter("openai/whisper-tiny", copy_files=files)
    converter.convert(str(model), quantization="int8")


def trained(work: Path, *more: str) -> Path:
    flags = [*more, "--model", "auto", "--max_minutes", 2, "--checkpoint_dir", work / "checkpoints"]
    flags += [f"--{name}_files={corpus('an4') / name}.csv" for name in ("train", "dev")]
    timed(SCRIPTS / "ds-train", *flags, "--export_dir", work / "export")
    return work / "export"


def namesakes(model: Path, work: Path) -> None:
    """s0/a.wav, s1/a.wav and so on, each into a file of its own."""
    used = []
    for count in (300, 3000):
        names = [f"s{number}/a.wav" for number in range(count)]
        for name in names:
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(work / name, [0.0] * 160, 16000)
        (manifest := work / "namesakes.csv").write_text("\n".join(["wav_filename", *names]))
        flags = ["--model", model, "--audio", manifest, "--output_dir", work / f"out{count}"]
        used.append(timed(SCRIPTS / "ds-transcribe", *flags)[1])
    print(
        f"Clips of one name: {used[0]:.2f} s of processor time for 300, {used[1]:.2f} s for 3,000: "
        f"{used[1] / used[0]:.1f} times as long."
    )


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an export folder with its scorer")
    parser.add_argument("--test_file", type=Path, help="default: AN4's")
    parser.add_argument("--language", default="en", help="Whisper's code for that of the set")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--nopeer", action="store_true", help="time only the clips of one name")
    arguments = parser.parse_args()
    model = arguments.model or trained(scratch)
    namesakes(model, scratch / "namesakes")
    if arguments.nopeer:
        return
    convert_whisper(whisper := scratch / "whisper-tiny")
    manifest = arguments.test_file or corpus("an4") / "test.csv"
    files = [row.clip.path for row in read_rows(manifest)]
    audio = sum(soundfile.info(file).duration for file in files)
    print(f"{len(files)} clips, {audio:.0f} s, on {len(os.sched_getaffinity(0))} core(s):")

    commands = {
        "faster-whisper": [sys.executable, "-c", PEER, whisper, arguments.language, *files],
        "Model.sttBatch": [sys.executable, "-c", OURS, model, *files],
        "ds-transcribe": [SCRIPTS / "ds-transcribe", "--model", model, "--test_files", manifest],
    }
    runs = {name: [] for name in commands}
    for _ in range(arguments.rounds):  # in turns, so that a drifting machine slows all alike
        for name, command in commands.items():
            runs[name].append(timed(*command))
    theirs = statistics.median(run[0] for run in runs["faster-whisper"])
    for name, results in runs.items():
        seconds, used = (statistics.median(run[n] for run in results) for n in (0, 1))
        line = f"  {name:15} whole process {seconds:6.2f} s, {theirs / seconds:4.1f} times as fast"
        line += f" ({used:.2f} s of processor time)"
        if name != "ds-transcribe":
            working = statistics.median(json.loads(run[2])[0] for run in results)
            line += f"; once loaded, {audio / working:.0f} x real time"
        print(line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
