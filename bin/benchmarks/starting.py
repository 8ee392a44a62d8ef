#!/usr/bin/env python3
"""Ten million rows: the time from a second start to its first step, and each rank's memory.

The rows are separate files, or stretches of 100,000 recordings. Links to one folder of synthetic
speech give them their names. In the first start, which is not timed, each real clip is decoded
once and its copies are given digests of their own, as different audio would have. The later starts
are `ds-train`'s own, and are stopped by a signal after a step, so that they also save.
"""

import argparse
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import islice
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[2]
CLIPS, RATE = 100, 16000


def write_corpus(folder: Path, rows: int, kind: str) -> Path:
    import numpy as np
    import soundfile
    import throughput

    folder.mkdir()
    durations = np.random.default_rng(0).uniform(2, 12, CLIPS).round(2)
    lines = throughput.write_corpus(folder / "clips", durations).read_text().splitlines()[1:]
    texts = [line.split(",")[2] for line in lines]
    heading, tails = "path,text", [f"{number}.wav,{text}" for number, text in enumerate(texts)]
    if kind == "stretches":
        clips = [np.r_[soundfile.read(line.split(",")[0])[0], np.zeros(RATE)] for line in lines]
        soundfile.write(folder / "clips/all.wav", np.concatenate(clips), RATE)
        spans = zip(texts, np.cumsum([0, *map(len, clips)]) / RATE, durations, strict=False)
        heading += ",offset,duration"
        tails = [f"all.wav,{text},{offset:.2f},{seconds}" for text, offset, seconds in spans]
    with (manifest := folder / "train.csv").open("w") as file:
        file.write(f"{heading}\n")
        for part in range(rows // CLIPS):
            (folder / f"part-{part}").symlink_to("clips")
            file.writelines(f"part-{part}/{tail}\n" for tail in tails)
    return manifest


def measured_as_different(rows, _limits):
    from deepspeech_pt.audio.clip import Clip
    from deepspeech_pt.base.cache import stamp_of
    from deepspeech_pt.corpus.measuring import measure

    @cache
    def real(file: str, offset: float, duration: float | None):
        return measure(Clip(file, None, offset, duration), 60), stamp_of(file)

    def copy(row):
        file, _, offset, duration, _ = row.clip
        audio, stamp = real(re.sub(r"part-\d+", "clips", str(file)), offset, duration)
        digest = hash((file, offset))
        return (
            row,
            audio._replace(digest=digest, recording=hash(file) if duration else digest),
            stamp,
        )

    while batch := list(islice(rows, 1000)):
        yield list(map(copy, batch))


def as_rank(is_first: bool) -> int:
    """`ds-train`, which prints its costs."""
    from deepspeech_pt.cli.train import main
    from deepspeech_pt.corpus import check
    from deepspeech_pt.training.step import TrainingStep

    take, costs = TrainingStep.take, {}

    def last_step(*arguments):
        outcome = take(*arguments)
        costs.update(stepped=time.time(), cpu=time.process_time())
        signal.raise_signal(signal.SIGTERM)
        return outcome

    measurer = measured_as_different if is_first else check.measure_batches
    with (
        patch.object(TrainingStep, "take", last_step),
        patch.object(check, "measure_batches", measurer),
    ):
        status = main()
    costs["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps(costs) + "\n", end="", flush=True)
    return status != 128 + signal.SIGTERM


def start(manifest: Path, ranks: int = 1, is_first: bool = False) -> tuple[float, float, float]:
    """The worst rank's seconds, seconds of CPU and peak megabytes, mapped files included."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *torchrun * (ranks > 1), __file__, f"--train_files={manifest}"]
    command += [f"--checkpoint_dir={manifest.with_name('run')}", "--device=cpu", "--threads=1"]
    command += ["--n_hidden=16", "--batch_seconds=200", "--max_steps=1000000"]
    command += [f"--dev_files={manifest.parent / 'clips/train.csv'}"]
    command += [f"--alphabet_config_path={ROOT / 'data/alphabet.txt'}"]
    began, role = time.time(), {"BENCHMARK_START": "first" if is_first else "later"}
    process = subprocess.run(command, env=os.environ | role, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr[-3000:])
    costs = [json.loads(line).values() for line in process.stdout.splitlines()]
    stepped, cpu, megabytes = map(max, zip(*costs, strict=True))
    return stepped - began, cpu, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--only", choices=(kinds := ["files", "stretches"]))
    arguments = parser.parse_args()
    for kind in [arguments.only] if arguments.only else kinds:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["DEEPSPEECH_PT_CACHE"] = str(Path(scratch, "cache"))
            small = write_corpus(Path(scratch, "small"), 10_000, kind)
            large = write_corpus(Path(scratch, "large"), arguments.rows, kind)
            for manifest in (small, large):
                start(manifest, is_first=True)
            for ranks in (1, 4):
                (*_, base), (seconds, cpu, peak) = start(small, ranks), start(large, ranks)
                print(
                    f"{arguments.rows:,} {kind}, ranks: {ranks}. A first step after "
                    f"{seconds:.1f} s ({cpu:.1f} s of a rank's CPU); {peak - base:,.0f} MB more "
                    f"than the {base:,.0f} MB of 10,000 rows",
                    flush=True,
                )


if __name__ == "__main__":
    role = os.environ.get("BENCHMARK_START")
    sys.exit(as_rank(role == "first") if role else main())
