#!/usr/bin/env python3
"""Mboshi grown in six imports, with the same two commands each time, beside one run from nothing.

The third import brings a new letter. Both get the same minutes in all, on one thread.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
from pathlib import Path

import soundfile
from processes import SCRIPTS
from sources import corpus

from deepspeech_pt.corpus.manifests import read_rows

MINUTES_OF_SPEECH = 15, 30, 60, 110, 170, 1000
LATE_LETTER, ITS_IMPORT = "έ", 3


def run(work: Path, command: str) -> None:
    name, *words = command.split()
    with (work / "log").open("a") as log:
        status = subprocess.run([SCRIPTS / name, *words], cwd=work, stdout=log, stderr=log)
    if status.returncode:
        raise SystemExit((work / "log").read_text()[-2000:])


def trained(work: Path, name: str, minutes: float) -> str:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run(
        work,
        f"ds-train --model auto --max_minutes {minutes} --threads 1 --checkpoint_dir {name} "
        "--train_files corpus/train.csv --dev_files corpus/dev.csv --test_files corpus/test.csv "
        f"--export_dir {name}-model --test_output_file test.json",
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    rows = json.loads((work / "test.json").read_text())
    cer = sum(row["char_distance"] for row in rows) / sum(row["char_length"] for row in rows)
    return f"test CER {cer:.1%} on {len(rows)} rows, {seconds:.0f} s of processor time"


def main(work: Path, minutes: float) -> None:
    waiting = list(read_rows(corpus("mboshi") / "train.csv"))
    random.Random(0).shuffle(waiting)
    (recordings := work / "recordings").mkdir()
    seconds = 0.0
    for number, wanted in enumerate(MINUTES_OF_SPEECH, 1):
        for row in list(waiting):
            audio, text = Path(row.clip.file), row.transcript or ""
            if seconds < 60 * wanted and (number >= ITS_IMPORT or LATE_LETTER not in text):
                (recordings / audio.name).symlink_to(audio.resolve())
                (recordings / audio.name).with_suffix(".txt").write_text(text, "utf-8")
                seconds += soundfile.info(audio).duration
                waiting.remove(row)
        run(work, "ds-import folder recordings --output_dir corpus")
        print(f"{seconds / 60:.0f} minutes: {trained(work, 'grown', minutes)}", flush=True)
    print(f"From nothing: {trained(work, 'fresh', minutes * len(MINUTES_OF_SPEECH))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="for each of the six runs")
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().minutes)
