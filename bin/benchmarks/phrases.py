#!/usr/bin/env python3
"""Five spoken digits as a phrase list, on FSDD's test set; and the time that a long list takes.

The model has 256 units, and is trained first unless one is given.
"""

import argparse
import csv
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from sources import DIGITS, ENGLISH, corpus

from deepspeech_pt import Model, train
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.decoding.phrases import PhraseDecoder


def trained(fsdd: Path, work: Path) -> Path:
    flags = {"n_hidden": 256, "audio_sample_rate": 8000, "train_batch_size": 32, "epochs": 25}
    sets = {"train_files": fsdd / "train.csv", "dev_files": fsdd / "dev.csv"}
    train(**sets, alphabet_config_path=ENGLISH, checkpoint_dir=work, **flags)
    return work


def main(work: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a model of those digits")
    given, fsdd = parser.parse_args().model, corpus("fsdd")
    model = Model(given or trained(fsdd, work), threads=1)
    with (fsdd / "test.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    said = np.array([row["transcript"] for row in rows])
    outputs = [model.log_probs(fsdd / row["wav_filename"]) for row in rows]
    greedy = np.array([greedy_text(output, model.alphabet) for output in outputs])
    print(f"Greedy decoding: {(greedy == said).mean():.1%} right")
    for phrases in (DIGITS[:5], DIGITS[5:], DIGITS[::2], DIGITS[1::2]):
        decoder, listed = PhraseDecoder(model.alphabet, phrases), np.isin(said, phrases)
        heard = np.array([best.text for (best,) in decoder.decode_batch(outputs)])
        right, empty = (heard == said)[listed].mean(), (heard == "")[~listed].mean()
        print(f"{' '.join(phrases)}: {right:.1%} right, {empty:.1%} of the others empty")

    rng = random.Random(0)
    words = ["".join(rng.choices(model.alphabet.labels[1:27], k=5)) for _ in range(4000)]
    phrases = [" ".join(words[start::1000]) for start in range(1000)]
    started = time.process_time()
    model.createStream(phrases=phrases)
    print(
        f"1,000 phrases of 23 characters: ready in {1000 * (time.process_time() - started):.0f} ms"
    )
    decoder, frames = PhraseDecoder(model.alphabet, phrases), np.concatenate(outputs)[:1000]
    started = time.process_time()
    decoder.decode(frames)
    print(f"Their search: {1000 * (time.process_time() - started) / len(frames):.2f} ms a frame")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
