#!/usr/bin/env python3
"""Int8 exports beside float32 ones, on one clip and on a batch. The weights are untrained.

The clips are the demo's. Each figure is the median of five runs in turns, features included.
"""

import argparse
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sources import ENGLISH, ROOT

from deepspeech_pt.audio.reading import load
from deepspeech_pt.config.architectures import Conformer, DeepSpeech, Encoder, Jasper, QuartzNet
from deepspeech_pt.config.encoder_families import network_config
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.export.onnx_file import network_graph
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.runtime import OnnxRuntime
from deepspeech_pt.models.network import build_network
from deepspeech_pt.text.alphabet import Alphabet

MODELS = {
    "deepspeech-672": DeepSpeech(672),
    "deepspeech-2048": DeepSpeech(2048),
    "conformer-medium": Conformer("medium"),
    "conformer-medium-streaming": Conformer("medium", streaming=True),
    "quartznet-15x5": QuartzNet("15x5"),
    "jasper-320": Jasper(n_hidden=320),
    "wav2vec2-base": Encoder("linear", config=network_config({}, "base")),
}


def compare(name: str, clips: list[np.ndarray], scratch: Path) -> None:
    sizes, threads = MODELS[name], len(os.sched_getaffinity(0))
    description = ModelDescription(sizes, Alphabet.from_file(ENGLISH), sizes.default_features)
    torch.manual_seed(0)
    weights = {key: value.numpy() for key, value in build_network(description).state_dict().items()}
    stored, models = StoredModel(description, weights, scratch), []
    for int8 in (False, True):
        graph = network_graph(stored, int8).SerializeToString()
        runtime = OnnxRuntime(graph, replace(stored, is_int8=int8), threads)
        models.append(AcousticModel(stored, runtime))
    # On one core, processor time is the same thing, and other work disturbs it less.
    clock = time.perf_counter if threads > 1 else time.process_time
    line = f"{name:27} {sum(array.size for array in weights.values()) / 1e6:3.0f} M weights"
    for title, batch in {"a clip": [np.concatenate(clips[:2])], "a batch": clips}.items():
        seconds = [[], []]
        for _ in range(5):
            for model, times in zip(models, seconds, strict=True):
                started = clock()
                found = model.log_probs_batch(batch)
                times.append(clock() - started)
        full, small = (sum(map(len, batch)) / 16000 / statistics.median(each) for each in seconds)
        line += f" | {title}: {full:4.0f} and {small:4.0f} x real time, {small / full:.2f}"
    moved = np.abs(found[1] - models[1].log_probs(clips[1])).max()
    print(f"{line} | in a batch, int8 moves by {moved:.1g}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().only
    clips = [load(row.clip, 16000) for row in read_rows(ROOT / "data" / "demo" / "test.csv")][:6]
    print(f"{len(clips)} clips, {sum(map(len, clips)) / 16000:.0f} s; float32, int8, their ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            compare(name, clips, Path(scratch))


if __name__ == "__main__":
    main()
