#!/usr/bin/env python3
"""Whether a long recording under a steady sound is transcribed as well as its clips are.

A set's clips are joined with pauses of 0.5 to 1.5 s, and a tone or noise is added at a ratio to
their mean power. The clips are then cut from that same audio. Without --model, a small Conformer
and a streaming one are trained on AN4. The VAD's settings were chosen with --set dev.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein
from sources import corpus
from transcription import trained

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import load
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings

RATE = 16000
# Each partial's frequency and amplitude. The organ's harmonics beat, as equal temperament's do.
TONES = {
    "tone": {1000: 1},
    "chord": {261.6: 1, 329.6: 1, 392: 1},
    "organ": {note * n: 1 / n for note in (196, 246.94, 293.66) for n in range(1, 5)},
    "hum": {50.03 * n: 1 / n for n in range(1, 40)},
}
SLOPES = {"white": 0, "pink": 0.5, "brown": 1}  # of amplitude, from 20 Hz
RATIOS = (20, 10, 0, -6)  # dB


def steady(kind: str, length: int) -> np.ndarray:
    """At unit power."""
    rng = np.random.default_rng(0)
    if kind in TONES:
        phase = 2 * np.pi * np.arange(length) / RATE
        sound = sum(a * np.sin(f * phase + rng.uniform(0, 7)) for f, a in TONES[kind].items())
    else:
        size = 1 << length.bit_length()
        gains = np.maximum(np.fft.rfftfreq(size, 1 / RATE), 20) ** -SLOPES[kind]
        sound = np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) * gains)[:length]
    return (sound / sound.std()).astype(np.float32)


def joined(clips: list[np.ndarray], gaps: Iterable[float]) -> tuple[np.ndarray, list[slice]]:
    pauses = [np.zeros(int(gap * RATE), np.float32) for gap in gaps]
    parts = [part for pair in zip(pauses, clips, strict=False) for part in pair]
    spans = list(pairwise(np.cumsum([0, *map(len, parts)])))[1::2]
    return np.concatenate([*parts, pauses[0]]), [slice(*span) for span in spans]


def as_file(model: Model, audio: np.ndarray) -> list[str]:
    return [segment.text for segment in model.sttSegments(audio)]


def as_live(model: Model, audio: np.ndarray) -> list[str]:
    stream = model.createStream(min_pause=0.5)
    for start in range(0, len(audio), RATE // 10):
        stream.feedAudioContent(audio[start : start + RATE // 10])
    return [*(utterance.text for utterance in stream.takeUtterances()), stream.finishStream()]


def error_rate(truths: list[str], texts: list[str], units: Callable = list) -> float:
    truth, text = (units(" ".join(filter(None, each))) for each in (truths, texts))
    return 100 * Levenshtein.distance(truth, text) / len(truth)


def share_heard(clean: np.ndarray, noisy: np.ndarray) -> float:
    """Of the speech's energy, what reaches the network from a file."""
    segments = split_at_pauses([noisy], RATE, PauseSettings())
    heard = (clean[each.start : each.start + len(each.samples)] for each in segments)
    return 100 * sum(np.square(part).sum() for part in heard) / np.square(clean).sum()


def under_steady_sounds(model: Model, clips: list[np.ndarray], truths: list[str]) -> None:
    clean, spans = joined(clips, np.random.default_rng(0).uniform(0.5, 1.5, len(clips)))
    level, used, missed = np.concatenate(clips).std(), np.zeros(3), 0
    ways = [lambda m, audio: m.sttBatch([audio[span] for span in spans]), as_file, as_live]
    print("  sound   dB | CER: clips   file   live | limit | speech heard")
    for kind in ("none", *TONES, *SLOPES):
        sound = 0 if kind == "none" else steady(kind, len(clean))
        for ratio in [0] if kind == "none" else RATIOS:
            noisy, rates = clean + np.float32(level * 10 ** (-ratio / 20)) * sound, []
            for number, way in enumerate(ways):
                started = time.process_time()
                texts = way(model, noisy)
                used[number] += time.process_time() - started
                rates.append(error_rate(truths, texts))
            limit = 1.1 * rates[0] + 2
            missed += sum(rate > limit for rate in rates)
            cells = " ".join(f"{rate:5.1f}{'!' if rate > limit else ' '}" for rate in rates)
            heard = share_heard(clean, noisy)
            print(f"  {kind:6} {ratio:3} |     {cells} | {limit:5.1f} | {heard:5.1f}%", flush=True)
    print(f"  Over the limit, which is the clips' CER, a tenth more and 2 points: {missed}.")
    print("  Processor time: clips {:.1f} s, file {:.1f} s, live {:.1f} s.".format(*used))


def without_speech(model: Model) -> None:
    words = np.zeros(3, int)
    for kind in (*TONES, *SLOPES):
        sound = steady(kind, 120 * RATE) / 100
        texts = model.sttBatch(np.split(sound, 40)), as_file(model, sound), as_live(model, sound)
        words += [len(" ".join(each).split()) for each in texts]
    print(
        "  Words in 2 min of each sound alone: {} in 3 s clips, {} in files, {} live.".format(
            *words
        )
    )


def taken_whole(model: Model, clips: list[np.ndarray], truths: list[str]) -> None:
    groups = [joined(clips[n : n + 5], [0.6] * 5)[0] for n in range(0, len(clips), 5)]
    rates = [error_rate(truths, model.sttBatch(each), str.split) for each in (clips, groups)]
    print("  WER: {:.1f}% of clips, {:.1f}% of five at a time, 0.6 s apart.".format(*rates))


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, nargs="+", help="exports of 16 kHz models of AN4")
    parser.add_argument("--set", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    rows = list(read_rows(corpus("an4") / f"{arguments.set}.csv"))
    clips, truths = [load(row.clip, RATE) for row in rows], [row.transcript for row in rows]
    paths = arguments.model or [trained(scratch / "a"), trained(scratch / "b", "--streaming")]
    for path in paths:
        print(f"{path}, on AN4's {len(clips)} {arguments.set} clips:")
        model = Model(path, threads=1)
        under_steady_sounds(model, clips, truths)
        without_speech(model)
        taken_whole(model, clips, truths)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
