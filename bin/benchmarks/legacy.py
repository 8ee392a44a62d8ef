#!/usr/bin/env python3
"""Load and re-export a 2048-unit checkpoint of Coqui's, then time both exports in each client.

Needs `bin/install-peers.sh .peers --with-trainer`. WORK keeps Coqui's files between runs.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.export.legacy import write_legacy

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".peers" / "bin"
SPEECH = ROOT / "tests" / "fixtures" / "mfcc" / "speech_16000.wav"

# Alternates between the models, and prints each one's best speed in times real time.
CLIENT = """
import importlib, sys, time, wave, numpy
client, recording, *paths = sys.argv[1:]
samples = numpy.tile(numpy.frombuffer(wave.open(recording).readframes(10**9), numpy.int16), 3)
models = [importlib.import_module(client).Model(path) for path in paths]
def speed(model):
    model.setBeamWidth(1)
    started = time.perf_counter()
    model.stt(samples)
    return len(samples) / model.sampleRate() / (time.perf_counter() - started)
print(*map(max, zip(*[[speed(model) for model in models] for _ in range(3)])))
"""


def peer_python(*arguments: object) -> str:
    path = f"{PEERS}{os.pathsep}{os.environ['PATH']}"  # TensorFlow's converter is found there
    command = [str(word) for word in (PEERS / "python", *arguments)]
    options = {"env": os.environ | {"PATH": path}, "stderr": subprocess.DEVNULL}
    return subprocess.check_output(command, text=True, **options)


def make_coquis_files(work: Path) -> None:
    manifest = work / "one.csv"
    manifest.write_text(f"wav_filename,wav_filesize,transcript\n{SPEECH},1,please call\n")
    flags = ["--checkpoint_dir", work / "checkpoint", "--n_hidden", 2048]
    flags += ["--alphabet_config_path", ROOT / "data" / "alphabet.txt"]
    training = ["--train_files", manifest, "--epochs", 1, "--summary_dir", work / "summaries"]
    peer_python("-m", "coqui_stt_training.train", *flags, *training, "--skip_batch_test", "true")
    for tflite in ("false", "true"):
        export = ["--export_dir", work, "--export_tflite", tflite]
        peer_python("-m", "coqui_stt_training.export", *flags, *export)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="WORK")
    work = parser.parse_args().work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "output_graph.tflite").exists():
        make_coquis_files(work)

    for name in ("output_graph.pb", "output_graph.tflite", "checkpoint"):
        started = time.perf_counter()
        stored = load_model(work / name)
        print(f"read {name}: {time.perf_counter() - started:.1f} s", flush=True)
    for suffix, client in [("pb", "deepspeech"), ("tflite", "stt")]:
        ours, theirs = work / f"ours.{suffix}", work / f"output_graph.{suffix}"
        started = time.perf_counter()
        write_legacy(stored, suffix, ours, beam_width=500, n_steps=16, quantize=True)
        print(f"write and verify .{suffix}: {time.perf_counter() - started:.1f} s")
        our_speed, their_speed = map(
            float, peer_python("-c", CLIENT, client, SPEECH, ours, theirs).split()
        )
        print(
            f"{client}, x real time: ours {our_speed:.2f} ({ours.stat().st_size / 1e6:.0f} MB), "
            f"Coqui's {their_speed:.2f} ({theirs.stat().st_size / 1e6:.0f} MB), "
            f"ratio {our_speed / their_speed:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
