#!/usr/bin/env python3
"""ds-serve under load: the delay of live streams, and memory over many requests.

The clients run on the same machine. Unless --model names one, a small streaming Conformer and its
scorer are first trained on AN4, for five minutes.
"""

import argparse
import asyncio
import io
import json
import random
import re
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import soundfile
from processes import SCRIPTS
from sources import corpus
from websockets.asyncio.client import connect
from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncTcpClient

from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows

RATE, HOST = 16000, "127.0.0.1"
MESSAGE_SECONDS, PAUSE_SECONDS = 0.1, 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--streams", type=int, nargs="*", default=[50, 400])
    parser.add_argument("--seconds", type=float, default=15, help="of each stream")
    parser.add_argument("--requests", type=int, default=10_000)
    flags = parser.parse_args()
    an4 = corpus("an4")
    clips = [load(row.clip, RATE) for row in read_rows(an4 / "dev.csv")]
    with tempfile.TemporaryDirectory() as folder:
        command = [SCRIPTS / "ds-serve", "--model", flags.model or trained(an4, Path(folder))]
        command += ["--port", "0", "--wyoming_port", "0", "--max_connections", "1000"]
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                found = (re.search(r"://[\d.]+:(\d+)", line) for line in server.stderr)
                ports = (int(match[1]) for match in found if match)
                wyoming_port, port = next(ports), next(ports)
                for count in flags.streams:
                    asyncio.run(live(server, port, clips, count, flags.seconds, False))
                for count in flags.streams[:1]:
                    asyncio.run(live(server, port, clips, count, flags.seconds, True))
                asyncio.run(memory(server, port, wyoming_port, clips, flags.requests))
            finally:
                server.terminate()


def trained(an4: Path, folder: Path) -> Path:
    command = [SCRIPTS / "ds-train", "--model", "auto", "--streaming", "--max_minutes", "5"]
    command += ["--train_files", an4 / "train.csv", "--dev_files", an4 / "dev.csv"]
    command += ["--checkpoint_dir", folder / "run", "--export_dir", folder / "export"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / "export"


def talk(clips: list[np.ndarray], seconds: float, seed: int) -> np.ndarray:
    """Utterances with pauses between, as int16."""
    rng, parts = random.Random(seed), []
    while sum(map(len, parts)) < seconds * RATE:
        parts += [rng.choice(clips), np.zeros(PAUSE_SECONDS * RATE, np.float32)]
    return (np.concatenate(parts)[: int(seconds * RATE)] * 32767).astype(np.int16)


def upload(port: int, samples: np.ndarray, **fields: str) -> None:
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    part = '--part\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    head = "".join(f"{part.format(name, '')}{value}\r\n" for name, value in fields.items())
    head += part.format("file", '; filename="a.wav"')
    body = head.encode() + file.getvalue() + b"\r\n--part--\r\n"
    connection = HTTPConnection(HOST, port)
    kind = {"Content-Type": "multipart/form-data; boundary=part"}
    connection.request("POST", "/v1/audio/transcriptions", body, kind)
    assert "text" in json.load(connection.getresponse())
    connection.close()


async def live(
    server: psutil.Process,
    port: int,
    clips: list[np.ndarray],
    count: int,
    seconds: float,
    with_uploads: bool,
) -> None:
    """A delay runs from when a message's last sample is spoken, so falling behind counts."""
    delays: list[float] = []
    talks, long = [talk(clips, seconds, seed) for seed in range(count)], talk(clips, 600, 0)

    async def speak(samples: np.ndarray, start: float | None) -> list[str]:
        """With no start, all at once."""
        size, texts = int(MESSAGE_SECONDS * RATE) if start else len(samples), []
        async with connect(f"ws://{HOST}:{port}", proxy=None) as client:
            await client.send(json.dumps({"config": {"sample_rate": RATE}}))
            for first in range(0, len(samples), size):
                due = (start or 0) + (first + size) / RATE
                await asyncio.sleep(due - time.monotonic())
                await client.send(samples[first : first + size].tobytes())
                reply = json.loads(await client.recv())
                assert "error" not in reply
                delays.extend([time.monotonic() - due] if start else [])
                texts += reply.get("text", "").split()
            await client.send('{"eof" : 1}')
            return texts + json.loads(await client.recv())["text"].split()

    started, cpu, uploads = time.monotonic(), sum(server.cpu_times()[:2]), 0
    starts = started + 0.5 + np.random.default_rng(0).uniform(0, 1, count)
    streams = asyncio.gather(*map(speak, talks, starts))
    while with_uploads and not streams.done():
        await asyncio.to_thread(upload, port, long)
        uploads += 1
    texts = await streams
    cores = (sum(server.cpu_times()[:2]) - cpu) / (time.monotonic() - started)
    same = sum([await speak(own, None) == text for own, text in zip(talks, texts, strict=True)])
    median, high = 1000 * np.percentile(delays, [50, 95])
    beside = f" beside {uploads} uploads of 10 minutes" if with_uploads else ""
    print(
        f"{count} streams{beside}: {np.mean(np.array(delays) <= 0.3):.1%} within 300 ms, "
        f"median {median:.0f} ms, 95% within {high:.0f} ms; the server uses {cores:.2f} cores; "
        f"{same} have the text that they have alone",
        flush=True,
    )


async def memory(
    server: psutil.Process, port: int, wyoming_port: int, clips: list[np.ndarray], count: int
) -> None:
    """A third by each protocol, four at a time. Some have lists, and some streams just leave."""

    async def request(number: int) -> None:
        samples = talk(clips, 0.5 + number % 7 / 10, number)
        word = "".join(random.Random(number).choices("aeinorst", k=6))
        if number % 3 == 0:
            fields = {("prompt", "phrases", "hot_words")[number // 3 % 3]: word}
            await asyncio.to_thread(upload, port, samples, **fields)
        elif number % 3 == 1:
            async with connect(f"ws://{HOST}:{port}", proxy=None) as client:
                await client.send(
                    json.dumps({"config": {"sample_rate": RATE, "hot_words": [word]}})
                )
                for message in [samples.tobytes(), '{"eof" : 1}'][: 1 + number % 2]:
                    await client.send(message)
                    assert "error" not in json.loads(await client.recv())
        else:
            async with AsyncTcpClient(HOST, wyoming_port) as home:
                await home.write_event(AudioChunk(RATE, 2, 1, samples.tobytes()).event())
                await home.write_event(AudioStop().event())
                assert (await home.read_event()).type == "transcript"

    for done in range(4, count + 1, 4):
        await asyncio.gather(*map(request, range(done - 4, done)))
        if done % 1000 == 0:
            print(f"After {done:,} requests: {server.memory_info().rss / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
