#!/usr/bin/env python3
"""Each architecture on FSDD: accuracy, training time, and the size and speed of its exports.

Needs a clone of FSDD (see sources.py), and downloads facebook/wav2vec2-base-960h.
"""

import argparse
import csv
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from accuracy import ENGLISH, run
from processes import SCRIPTS
from sources import ROOT, corpus

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows

FSDD, TRAIN = corpus("fsdd"), SCRIPTS / "ds-train"
TEST = ["--test_files", FSDD / "test.csv"]
DEV = ["--dev_files", FSDD / "dev.csv"]
FROM_SCRATCH = [*ENGLISH, "--train_files", FSDD / "train.csv", *DEV, *TEST]
FROM_SCRATCH += ["--audio_sample_rate", 8000, "--train_batch_size", 32, "--epochs", 25]
PRETRAINED = ["--model", "wav2vec2", "--pretrained", "facebook/wav2vec2-base-960h", *ENGLISH]


def part_of_training_set(work: Path, every: int) -> Path:
    with (FSDD / "train.csv").open() as file:
        header, *rows = csv.reader(file)
    with (part := work / f"every-{every}.csv").open("w") as file:
        csv.writer(file).writerows([header, *([FSDD / r[0], *r[1:]] for r in rows[::every])])
    return part


def times_real_time(export: Path) -> float:
    """The network and its features, on a 10 s clip."""
    model = Model(export)
    rate = model.sampleRate()
    speech = [load(row.clip, rate) for row in read_rows(ROOT / "data" / "demo" / "test.csv")]
    clip, seconds = np.concatenate(speech)[: 10 * rate], []
    for _ in range(5):
        started = time.perf_counter()
        model.log_probs(clip)
        seconds.append(time.perf_counter() - started)
    return 10 / np.median(seconds)


def compare_exports(folder: Path) -> None:
    for name, flags in {"float32": [], "int8": ["--export_quantize"]}.items():
        export, results = folder / name / "output_graph.onnx", folder / f"{name}.json"
        for command in (
            ["ds-export", "--checkpoint_dir", folder, "--export_dir", export.parent, *flags],
            ["ds-transcribe", "--model", export, *TEST, "--test_output_file", results],
        ):
            subprocess.run([SCRIPTS / command[0], *command[1:]], check=True, capture_output=True)
        rows = json.loads(results.read_text())
        wer = sum(row["word_distance"] for row in rows) / sum(row["word_length"] for row in rows)
        print(
            f"  {name:8} WER {wer:6.1%} {export.stat().st_size / 1e6:7.2f} MB "
            f"{times_real_time(export):6.0f} x real time",
            flush=True,
        )


def from_scratch(name: str, work: Path) -> None:
    size = ["--n_hidden", 256] if name == "deepspeech" else ["--preset", "small"]
    run(name, [TRAIN, "--model", name, *size, *FROM_SCRATCH], work / name)
    compare_exports(work / name)


def wav2vec2(work: Path) -> None:
    run("wav2vec2, untouched", [TRAIN, *PRETRAINED, *TEST])
    rows = ["--train_files", part_of_training_set(work, every=7), "--epochs", 3]
    run("wav2vec2, on a seventh of the rows", [TRAIN, *PRETRAINED, *TEST, *rows], work / "tuned")
    compare_exports(work / "tuned")


def main() -> None:
    names = ["deepspeech", "jasper", "quartznet", "wav2vec2"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--keep", type=Path, help="An empty folder to keep the models in.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.keep or Path(scratch)
        for name in arguments.only:
            wav2vec2(work) if name == "wav2vec2" else from_scratch(name, work)


if __name__ == "__main__":
    main()
