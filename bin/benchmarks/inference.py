#!/usr/bin/env python3
"""Streaming speed beside Coqui's `stt`, start-up time, and memory on long recordings.

All three use a 256-unit DeepSpeech network, which is first trained on the demo corpus. For the
speed it is widened to 2048 units by repeating each unit. That changes no output, so both sides
decode a trained model's real emissions.

Needs Linux and `bin/install-peers.sh .peers --with-trainer`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from legacy import make_coquis_files
from processes import SCRIPTS, cost_of

from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.export.exporter import export_model
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.text.error_rates import char_distance

ROOT = Path(__file__).resolve().parents[2]
DEMO, ALPHABET = ROOT / "data" / "demo", ROOT / "data" / "alphabet.txt"
PEER_PYTHON = ROOT / ".peers" / "bin" / "python"
UNITS, STREAMED_CLIPS, ROUNDS = 2048, 4, 5

# Both sides run this. For each line of input it streams every clip in 320 ms chunks.
CLIENT = """
import importlib, json, sys, time, numpy
package, path, scorer, clips = sys.argv[1:]
model = importlib.import_module(package).Model(path)
model.enableExternalScorer(scorer)
clips, chunk = list(numpy.load(clips).values()), model.sampleRate() * 320 // 1000
def streamed(clip):
    stream = model.createStream()
    for start in range(0, len(clip), chunk):
        stream.feedAudioContent(clip[start : start + chunk])
    return stream.finishStream().strip()
streamed(clips[0][: 2 * chunk])
print(flush=True)
for line in sys.stdin:
    model.setBeamWidth(int(line))
    started, cpu = time.perf_counter(), time.process_time()
    text = " ".join(map(streamed, clips))
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu
    speed = sum(map(len, clips)) / model.sampleRate() / wall
    print(json.dumps({"speed": speed, "cores": cpu / wall, "text": text}), flush=True)
"""


def run(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def widened(stored: StoredModel) -> StoredModel:
    sizes = stored.description.architecture
    times = UNITS // sizes.n_hidden

    def wide(array: np.ndarray) -> np.ndarray:
        if len(array) in (sizes.n_hidden, 4 * sizes.n_hidden):
            array = array.repeat(times, axis=0)
        if array.shape[1:] == (sizes.n_hidden,):
            array = array.repeat(times, axis=1) / np.float32(times)
        return array

    description = replace(stored.description, architecture=replace(sizes, n_hidden=UNITS))
    weights = {name: wide(array) for name, array in stored.weights.items()}
    return replace(stored, description=description, weights=weights)


def prepare(work: Path, checkpoints: Path | None) -> None:
    if not checkpoints:
        checkpoints = work / "checkpoints"
        flags = ["--train_files", DEMO / "train.csv", "--dev_files", DEMO / "dev.csv"]
        flags += ["--alphabet_config_path", ALPHABET, "--n_hidden", 256, "--epochs", 12]
        run(SCRIPTS / "ds-train", *flags, "--checkpoint_dir", checkpoints)
    flags = ["--input_txt", DEMO / "train.csv", "--alphabet_config_path", ALPHABET]
    run(SCRIPTS / "ds-scorer", "build", *flags, "--package", work / "demo.scorer")

    stored = load_model(checkpoints)
    export_model(stored, ExportSettings(export_dir=work, export_file_name="demo"))
    for name, formats in {"float32": ("onnx",), "int8": ("onnx", "tflite")}.items():
        settings = ExportSettings(
            export_dir=work,
            export_format=formats,
            export_quantize=name == "int8",
            export_file_name=name,
        )
        export_model(widened(stored), settings)

    rate = stored.description.features.sample_rate
    floats = [load(row.clip, rate) for row in read_rows(DEMO / "test.csv")]
    clips = [(clip.clip(-1, 1) * 32767).astype(np.int16) for clip in floats]
    np.savez(work / "clips.npz", *clips[:STREAMED_CLIPS])
    soundfile.write(work / "short.wav", clips[0], rate)
    for minutes in (12, 120):
        with soundfile.SoundFile(work / f"{minutes}.wav", "w", rate, 1) as file:
            for clip in cycle(clips):
                file.write(np.pad(clip, (0, rate // 2)))
                if file.frames >= 60 * minutes * rate:
                    break


def start_client(work: Path, model: str, cores: set[int]) -> subprocess.Popen[str]:
    python, package = (
        (PEER_PYTHON, "stt") if "tflite" in model else (sys.executable, "deepspeech_pt")
    )
    client = subprocess.Popen(
        [python, "-c", CLIENT, package, work / model, work / "demo.scorer", work / "clips.npz"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    client.stdout.readline()
    return client


def compare_streams(work: Path, models: list[str], cores: set[int], beam_width: int) -> None:
    clients = {model: start_client(work, model, cores) for model in models}
    results = {model: [] for model in models}
    for _ in range(ROUNDS):  # in turns, so that a drifting machine slows all alike
        for model, client in clients.items():
            print(beam_width, file=client.stdin, flush=True)
            results[model].append(json.loads(client.stdout.readline()))
    speeds = {model: statistics.median(r["speed"] for r in results[model]) for model in models}
    theirs = results[models[0]][0]["text"]
    print(f"Streaming with a scorer, beam {beam_width}, {len(cores)} core(s):")
    for model, client in clients.items():
        client.communicate()
        last, megabytes = results[model][-1], (work / model).stat().st_size / 1e6
        line = (
            f"  {model:13}{megabytes:4.0f} MB {speeds[model]:5.1f} x real time "
            f"{speeds[model] / speeds[models[0]]:5.2f} x stt, {last['cores']:.1f} cores busy"
        )
        if "coqui.tflite" not in models:  # which has other weights
            line += f", {char_distance(theirs, last['text'])} of {len(theirs)} characters differ"
        print(line, flush=True)


def streaming(work: Path) -> None:
    cores, models = os.sched_getaffinity(0), ["int8.tflite", "int8.onnx"]
    compare_streams(work, [*models, "float32.onnx"], cores, beam_width=500)
    compare_streams(work, models, {min(cores)}, beam_width=500)


def networks(work: Path) -> None:
    """With hardly any search, so that a model of Coqui's own export can run, trained or not."""
    cores, models = os.sched_getaffinity(0), ["coqui.tflite", "int8.tflite", "int8.onnx"]
    if not (work / models[0]).exists():
        make_coquis_files(work)
        (work / "output_graph.tflite").rename(work / models[0])
    compare_streams(work, models, cores, beam_width=1)
    compare_streams(work, models, {min(cores)}, beam_width=1)


def start_up(work: Path) -> None:
    command = [SCRIPTS / "ds-transcribe", "--model", work / "demo.onnx", work / "short.wav"]
    for title, scorer in {"no scorer": "none", "a scorer": work / "demo.scorer"}.items():
        seconds = []
        for _ in range(7):
            started = time.perf_counter()
            run(*command, "--scorer", scorer)
            seconds.append(time.perf_counter() - started)
        print(f"One short file, whole process, {title}: {statistics.median(seconds):.2f} s")


def memory(work: Path) -> None:
    command = [SCRIPTS / "ds-transcribe", "--model", work / "demo.onnx", "--json"]
    command += ["--scorer", work / "demo.scorer"]
    short, long = (cost_of(*command, work / f"{minutes}.wav").megabytes for minutes in (12, 120))
    print(
        f"Peak memory: 12 minutes {short:.0f} MB, 2 hours {long:.0f} MB, ratio {long / short:.2f}"
    )


def main() -> None:
    parts = {part.__name__: part for part in (streaming, networks, start_up, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint_dir", type=Path, help="such a network, already trained")
    parser.add_argument("--work", type=Path, help="keeps the models and recordings between runs")
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary, "work")  # earlier exports are kept beside it
        work.mkdir(parents=True, exist_ok=True)
        if not (work / "120.wav").exists():
            prepare(work, arguments.checkpoint_dir)
        for name in arguments.only:
            parts[name](work)


if __name__ == "__main__":
    main()
