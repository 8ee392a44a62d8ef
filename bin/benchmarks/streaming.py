#!/usr/bin/env python3
"""Peak memory of train() on a streamed datasets.IterableDataset, and on one ten times larger.

The clips are five seconds of noise, made as they are asked for. Each run takes 20 steps.
"""

import argparse
import os
import sys
import tempfile

from processes import cost_of

TRAIN = """
import sys
import datasets, numpy
from deepspeech_pt import train

def items(count):
    for seed in range(count):
        samples = numpy.random.default_rng(seed).integers(-9000, 9000, 80_000) / 32768
        yield {"audio": {"array": samples, "sampling_rate": 16000}, "sentence": "some noise"}

stream = datasets.IterableDataset.from_generator(items, gen_kwargs={"count": int(sys.argv[1])})
train(train_files=stream, checkpoint_dir=sys.argv[2], n_hidden=32, train_batch_size=8, max_steps=20)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    rows = parser.parse_args().rows
    for count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as work:
            os.environ["DEEPSPEECH_PT_CACHE"] = f"{work}/cache"
            cost = cost_of(sys.executable, "-c", TRAIN, count, f"{work}/run")
        size = f"{count:,} clips, {count * 5 / 3600:.1f} hours, {count * 0.16:,.0f} MB as WAV"
        print(f"{size}: {cost.seconds:.0f} s, {cost.megabytes:.0f} MB peak", flush=True)


if __name__ == "__main__":
    main()
