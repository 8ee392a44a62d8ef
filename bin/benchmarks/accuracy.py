#!/usr/bin/env python3
"""Time to accuracy on real speech: whole `ds-train` processes beside Coqui STT's trainer.

Needs `bin/install-peers.sh .peers --with-trainer` and a clone of FSDD: see sources.py.
"""

import argparse
import csv
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from sources import DIGITS, ROOT, corpus

OURS = [Path(sys.executable).with_name("ds-train"), "--recipe", "adamw"]
COQUI = [
    *(ROOT / ".peers/bin/python", "-m", "coqui_stt_training.train"),
    *("--shuffle_batches", "true", "--beam_width", 32, "--skip_batch_test", "true"),
]
ENGLISH = ["--alphabet_config_path", ROOT / "data/alphabet.txt"]
# Chosen on dev. So short a run needs no more restraint than Coqui's defaults have.
SHORT = ["--epochs", 3, "--dropout_rate", 0.05, "--augment", "none"]


class Result(NamedTuple):
    seconds: float
    wer: float
    cer: float


def run(
    title: str, command: list[object], folder: Path | None = None, peer: Result | None = None
) -> Result:
    started = time.perf_counter()
    words = [str(word) for word in command + (["--checkpoint_dir", folder] if folder else [])]
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started
    if not (found := re.search(r"Test on .* - WER: ([\d.]+), CER: ([\d.]+)", process.stdout)):
        sys.exit(f"{' '.join(words)} failed:\n{process.stderr[-2000:]}")
    result = Result(seconds, float(found[1]), float(found[2]))
    share = f", {seconds / peer.seconds:.3f} of Coqui's" if peer else ""
    print(f"{title:34} WER {result.wer:6.1%}  CER {result.cer:6.1%}  {seconds:4.0f} s{share}")
    sys.stdout.flush()
    return result


def digits(work: Path) -> None:
    fsdd = corpus("fsdd")
    flags = [*ENGLISH, "--audio_sample_rate", 8000, "--n_hidden", 256]
    for name in ("train", "dev", "test"):
        flags += [f"--{name}_files", fsdd / f"{name}.csv", f"--{name}_batch_size", 32]
    peer = run("FSDD, Coqui STT", [*COQUI, *flags, "--epochs", 25], work / "coqui-fsdd")
    run("FSDD, a short run", [*OURS, *flags, *SHORT], work / "short", peer)
    scored = [*OURS, "--test_files", fsdd / "test.csv", "--scorer", _digits_scorer(work)]
    plain, with_scorer = [], []
    for seed in (1, 2, 3):
        command, folder = [*OURS, *flags, "--epochs", 25, "--random_seed", seed], work / f"{seed}"
        plain.append(run(f"FSDD, seed {seed}", command, folder, peer))
        with_scorer.append(run("  tested with the scorer", scored, folder))
    seconds, wer, _ = map(statistics.mean, zip(*plain, strict=True))
    print(
        f"FSDD, mean: WER {wer:.2%}, {statistics.mean(r.wer for r in with_scorer):.2%} with the "
        f"scorer, in {seconds / peer.seconds:.3f} of Coqui's time"
    )


def english(work: Path) -> None:
    flags = [*_prompts("en"), *ENGLISH]
    peer = run("English prompts, Coqui STT", [*COQUI, *flags], work / "coqui-en")
    run("English prompts", [*OURS, *flags], work / "run-en", peer)


def languages(work: Path) -> None:
    for language in ("ru", "fr", "es", "it"):
        run(f"Prompts, {language}", [*OURS, *_prompts(language)], work / f"run-{language}")
    if not (work / "run-en").exists():
        run("English prompts", [*OURS, *_prompts("en"), *ENGLISH], work / "run-en")
    tuning = ["--load_checkpoint_dir", work / "run-en", "--drop_source_layers", 1]
    run("Prompts, ru, from English", [*OURS, *_prompts("ru"), *tuning], work / "run-en-ru")


def dropped(work: Path) -> None:
    """Rates for --drop_source_layers, scored on an eighth of the training rows."""
    if not (work / "run-en").exists():
        run("English prompts", [*OURS, *_prompts("en"), *ENGLISH], work / "run-en")
    with (manifest := corpus("asterisk-ru") / "train.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    flags = [
        *_prompts("ru")[4:],
        "--load_checkpoint_dir",
        work / "run-en",
        "--drop_source_layers",
        1,
    ]
    for name in ("train", "test"):
        kept = (row for n, row in enumerate(rows) if (n % 8 == 0) == (name == "test"))
        with (part := work / f"ru-{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *([manifest.parent / r[0], *r[1:]] for r in kept)])
        flags += [f"--{name}_files", part]
    for rate in (0.00075, 0.00225, 0.003):
        run(f"Held-out ru, rate {rate}", [*OURS, *flags, "--learning_rate", rate], work / f"{rate}")


def _digits_scorer(work: Path) -> Path:
    (text := work / "digits.txt").write_text("\n".join(DIGITS))
    flags = ["--input_txt", text, "--package", work / "digits.scorer", "--closed_vocabulary"]
    command = [OURS[0].with_name("ds-scorer"), "build", *flags, *ENGLISH, "--arpa_order", "2"]
    subprocess.run(command, check=True, capture_output=True)
    return work / "digits.scorer"


def _prompts(language: str) -> list[object]:
    prompts = corpus(f"asterisk-{language}")
    return [
        *("--train_files", prompts / "train.csv", "--test_files", prompts / "dev.csv"),
        *("--n_hidden", 256, "--train_batch_size", 8, "--epochs", 30),
    ]


def main() -> None:
    parts = {part.__name__: part for part in (digits, english, languages, dropped)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--keep", type=Path, help="An empty folder to keep the models in.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
