#!/usr/bin/env python3
"""Every command, Python call and server route, on a short input and a large one.

A time runs from the start of the process, or of the request. The speech is Mboshi's: "short" is one
clip, or 20 rows where a job needs a set, and "large" is an hour of them. Unless --work holds one, a
small streaming Conformer is first trained on other clips, for two minutes.
"""

import argparse
import asyncio
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import soundfile
from processes import SCRIPTS, cost_of
from serving import HOST, RATE, upload
from sources import corpus
from websockets.asyncio.client import connect
from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncTcpClient

from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows

ROWS = {"short": 20, "large": 1150}
MODEL, RUN = "../export", "../run"
TRAIN = "--train_files rows.csv --dev_files ../short/rows.csv --model auto --epochs 1"

# Each runs in the folder of its size, after those above it. "out" is removed before each.
COMMANDS = {
    "ds-import folder": "clips --output_dir out",
    "ds-import segments": "talk.srt --output_dir out --dev_share 0 --test_share 0",
    "ds-import split": "rows.csv --output_dir out",
    "ds-import pack": "rows.csv --output_dir out",
    "ds-check": "rows.csv",
    "ds-scorer build": f"--input_txt rows.csv --checkpoint_dir {RUN} --package lm.scorer",
    "ds-scorer info": "lm.scorer",
    "ds-scorer tune": f"--model {MODEL} --scorer ../other.scorer --dev_files rows.csv --dry_run",
    "ds-transcribe": f"--model {MODEL} --audio talk.wav",
    "ds-transcribe --model ../run": "--audio talk.wav",
    "ds-transcribe --test_files rows.csv": f"--model {MODEL} --test_output_file a.json",
    "ds-transcribe --decoder greedy --test_files rows.csv": f"--model {MODEL} --scorer none "
    "--test_output_file b.json",
    "ds-compare": "a.json b.json",
    "ds-align": f"--model {MODEL} --audio talk.wav --text talk.txt --output_dir out",
    "ds-search": f"--model {MODEL} --audio talk.wav --query ngá --limit 5",
    "ds-search --limit 5": f"--model {MODEL} --audio talk.wav --query obia",  # from its index
    "ds-train": f"{TRAIN} --checkpoint_dir out",
    "ds-train --test_files rows.csv": f"--checkpoint_dir {RUN}",
    "ds-pretrain": "--train_files rows.csv --max_steps 5 --checkpoint_dir out",
    "ds-export": f"--checkpoint_dir {RUN} --export_dir out",
    "ds-export --export_quantize": f"--checkpoint_dir {RUN} --export_dir out",
    "ds-export --export_format hub": f"--checkpoint_dir {RUN} --export_dir out",
}
CALLS = {
    "Model.stt": "model.stt('talk.wav')",
    "Model.sttBatch": "model.sttBatch(glob.glob('clips/*.wav'))",
    "Model.sttSegments": "list(model.sttSegments('talk.wav'))",
    "Model.align": "model.align('talk.wav', open('talk.txt', encoding='utf-8').read())",
    "Stream": "fed(model.createStream()).finishStream()",
    "Stream.takeKeywords": "fed(model.createStream(keywords=['ngá obia'])).takeKeywords()",
}
WITH_MODEL = f"""
import glob, soundfile, deepspeech_pt
model = deepspeech_pt.Model({MODEL!r})
def fed(stream):
    for block in soundfile.blocks('talk.wav', 5120, dtype='int16'):
        stream.feedAudioContent(block)
    return stream
"""
TRAIN_CALL = """
import deepspeech_pt, pandas
table, dev = (pandas.read_csv(f) for f in ('rows.csv', '../short/rows.csv'))
deepspeech_pt.train(train_files=table, dev_files=dev, model='auto', epochs=1, checkpoint_dir='out')
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keeps the model and the inputs between runs")
    parser.add_argument("--only", default="", help="a pattern for the jobs' names")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (flags.work or Path(scratch)).resolve()
        if not (work / "export").exists():
            prepare(corpus("mboshi"), work)
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        print(f"{'':54}{'short':>16}{'large':>16}")
        for name, words in jobs():
            if re.search(flags.only, name):
                print(f"{name:54}", *(timed(words, work / size) for size in ROWS), flush=True)
        if re.search(flags.only, "ds-serve ds-workbench"):
            servers(work)
        os.chdir(Path.home())


def prepare(mboshi: Path, work: Path) -> None:
    rows = list(read_rows(mboshi / "train.csv"))[::-1]  # train-small.csv has its first rows
    for size, count in ROWS.items():
        (clips := work / size / "clips").mkdir(parents=True)
        taken, rows = rows[:count], rows[count:]
        with (work / size / "rows.csv").open("w", encoding="utf-8", newline="") as file:
            (table := csv.writer(file)).writerow(["wav_filename", "transcript"])
            for row in taken:
                clip = Path(shutil.copy(row.clip.path, clips))
                clip.with_suffix(".txt").write_text(row.transcript, "utf-8")
                table.writerow([clip, row.transcript])
        write_talk(taken if size == "large" else taken[:1], work / size / "talk.wav")
    command = [SCRIPTS / "ds-train", "--model", "auto", "--streaming", "--max_minutes", "2"]
    command += ["--train_files", mboshi / "train-small.csv", "--dev_files", mboshi / "dev.csv"]
    command += ["--checkpoint_dir", work / "run", "--export_dir", work / "export"]
    cost_of(*command)
    flags = ["--input_txt", mboshi / "train-small.csv", "--checkpoint_dir", work / "run"]
    cost_of(SCRIPTS / "ds-scorer", "build", *flags, "--package", work / "other.scorer")


def write_talk(rows: list, path: Path) -> None:
    """The clips as one recording, with its text and its subtitles."""

    def stamp(samples: int) -> str:
        return f"{time.strftime('%T', time.gmtime(samples // RATE))},{samples % RATE // 16:03}"

    cues = []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for number, row in enumerate(rows, 1):
            start = file.frames
            file.write(load(row.clip, RATE))
            cues.append(f"{number}\n{stamp(start)} --> {stamp(file.frames)}\n{row.transcript}\n")
    path.with_suffix(".srt").write_text("\n".join(cues), "utf-8")
    path.with_suffix(".txt").write_text("\n".join(row.transcript for row in rows), "utf-8")


def jobs() -> Iterator[tuple[str, list[object]]]:
    for name, rest in COMMANDS.items():
        command, *words = f"{name} {rest}".split()
        yield name, [SCRIPTS / command, *words]
    for name, call in CALLS.items():
        yield name, [sys.executable, "-c", WITH_MODEL + call]
    yield "train", [sys.executable, "-c", TRAIN_CALL]


def timed(words: list[object], folder: Path) -> str:
    os.chdir(folder)
    shutil.rmtree("out", ignore_errors=True)
    seconds, megabytes = cost_of(*words)
    return f"{seconds:6.2f} s{megabytes:5.0f} MB"


def servers(work: Path) -> None:
    talks = [soundfile.read(work / size / "talk.wav", dtype="int16")[0] for size in ROWS]
    for command, *words in (
        ["ds-workbench", work / "project"],
        ["ds-serve", "--model", work / "export", "--wyoming_port", "0"],
    ):
        started, pipes = time.perf_counter(), {"stdout": -1, "stderr": subprocess.STDOUT}
        with psutil.Popen([SCRIPTS / command, *words, "--port", "0"], text=True, **pipes) as server:
            try:
                found = (re.search(r"://[\d.]+:(\d+)", line) for line in server.stdout)
                ports = (int(match[1]) for match in found if match)
                wyoming_port = next(ports) if command == "ds-serve" else 0
                (page := HTTPConnection(HOST, port := next(ports))).request("GET", "/")
                page.getresponse().read()
                print(
                    f"{command + ', to its first answer':54} {time.perf_counter() - started:6.2f} s"
                )
                if wyoming_port:
                    routes(port, wyoming_port, talks)
            finally:
                server.terminate()


def routes(port: int, wyoming_port: int, talks: list[np.ndarray]) -> None:
    def pieces(samples: np.ndarray) -> Iterator[bytes]:
        return (samples[at : at + 8000].tobytes() for at in range(0, len(samples), 8000))

    async def vosk(samples: np.ndarray) -> None:
        async with connect(f"ws://{HOST}:{port}", proxy=None) as client:
            await client.send(json.dumps({"config": {"sample_rate": RATE}}))
            for message in [*pieces(samples), '{"eof": 1}']:
                await client.send(message)
                await client.recv()

    async def wyoming(samples: np.ndarray) -> None:
        async with AsyncTcpClient(HOST, wyoming_port) as client:
            for piece in pieces(samples):
                await client.write_event(AudioChunk(RATE, 2, 1, piece).event())
            await client.write_event(AudioStop().event())
            assert (await client.read_event()).type == "transcript"

    clients = {
        "POST /v1/audio/transcriptions": lambda samples: upload(port, samples),
        "Vosk's WebSocket": lambda samples: asyncio.run(vosk(samples)),
        "Wyoming": lambda samples: asyncio.run(wyoming(samples)),
    }
    for name, client in clients.items():
        print(f"{name:54}", end="")
        for samples in talks:
            started = time.perf_counter()
            client(samples)
            print(f" {time.perf_counter() - started:6.2f} s{'':8}", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
