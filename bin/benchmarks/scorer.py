#!/usr/bin/env python3
"""Build a scorer from 5.4 million words, beside DeepSpeech's pipeline.

The text is Debian's dict-gcide. The pipeline needs `bin/install-peers.sh .peers --with-trainer`,
KenLM's programs and DeepSpeech's data/lm/generate_lm.py; without them only ours is measured.
With --words, build one from that much synthetic text instead, within --memory. With --arpa
too, measure packaging that model from its ARPA file, and loading both.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import SCRIPTS, Cost, cost_of
from sources import ENGLISH, ROOT, gcide

MODEL = ["--arpa_order", 5, "--arpa_prune", "0|0|1", "--top_k", 500_000]
MODEL += ["--binary_a_bits", 255, "--binary_q_bits", 8]

# What generate_scorer_package does, through the same C++, which only 0.7's binding exposes.
PACKAGE = """
import shutil, sys
sys.path.insert(0, sys.argv.pop(1))
import ds_ctcdecoder as ds
labels, model, vocabulary, package = sys.argv[1:]
scorer = ds.Scorer()
alphabet = ds.Alphabet()
alphabet.init(labels.encode())
scorer.set_alphabet(alphabet)
scorer.set_utf8_mode(False)
scorer.reset_params(0.93, 1.18)
scorer.load_lm(model)
scorer.fill_dictionary([word.encode() for word in open(vocabulary).read().split()])
shutil.copy(model, package)
scorer.save_dictionary(package, True)
"""


def tenth_of(text: Path, work: Path) -> Path:
    (path := work / "tenth.txt").write_bytes(b"".join(text.read_bytes().splitlines(True)[::10]))
    return path


def synthetic_text(path: Path, words_wanted: int) -> Path:
    """Walks through the dictionary's text, and after most words jumps to another use of that word.

    One word in 200 is replaced by any word with an ending, so that the vocabulary grows too.
    """
    numbers: dict[bytes, int] = {b"\n": 0}
    words = gcide().read_bytes().replace(b"\n", b" \n ").split(b" ")[:-1]
    text = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int32)
    spelt = [word + ending for ending in (b" ", b"ish ", b"ling ", b"wise ") for word in numbers]
    spelt[:: len(numbers)] = [b"\n"] * 4
    uses, counts = np.argsort(text, kind="stable").astype(np.int32), np.bincount(text)
    starts, generator = counts.cumsum() - counts, np.random.default_rng(0)
    with path.open("wb") as file:
        while words_wanted > 0:
            places, steps = generator.choice(uses[: counts[0]], 2000), []
            for _ in range(500):
                word = text[(places := (places + 1) % len(text))]
                other = uses[starts[word] + generator.integers(counts[word])]
                places = np.where(generator.random(len(places)) < 0.7, other, places)
                steps.append(word)
            walks = np.array([*steps, np.zeros_like(word)]).T.ravel()
            words_wanted -= np.count_nonzero(walks)
            replaced = generator.integers(len(walks), size=len(walks) // 200)
            rare = generator.integers(len(numbers), len(spelt), len(replaced))
            walks[replaced] = np.where(walks[replaced] > 0, rare, 0)
            file.write(b"".join(map(spelt.__getitem__, walks.tolist())))
    return path


def large(work: Path, words: int, memory: str, prune: str) -> None:
    text, package = synthetic_text(work / "large.txt", words), work / "large.scorer"
    flags = ["--input_txt", text, "--package", package, "--alphabet_config_path", ENGLISH]
    flags += ["--max_arpa_memory", memory, "--arpa_prune", prune]
    before = os.times()
    show(f"{words:,} words", cost_of(SCRIPTS / "ds-scorer", "build", *flags), package)
    print(f"{sum(os.times()[2:4]) - sum(before[2:4]):.0f} s of that on the CPU", flush=True)
    subprocess.run([SCRIPTS / "ds-scorer", "info", package], check=True)


def from_arpa(work: Path, words: int, memory: str, prune: str) -> None:
    text, arpa = synthetic_text(work / "large.txt", words), work / "large.arpa"
    alphabet, package = ["--alphabet_config_path", ENGLISH], work / "large.scorer"
    flags = ["--input_txt", text, "--arpa", arpa, "--arpa_prune", prune, "--max_arpa_memory", "2G"]
    cost_of(SCRIPTS / "ds-scorer", "build", *flags, *alphabet)
    flags = ["--lm", arpa, "--package", package, "--max_arpa_memory", memory, *alphabet]
    load = "import sys, deepspeech_pt.scorer.reader as r; r.open_scorer(sys.argv[1])"
    for title, file, command in [
        ("packaging", package, [SCRIPTS / "ds-scorer", "package", *flags]),
        ("loading the ARPA file", arpa, [sys.executable, "-c", load, arpa]),
        ("loading the scorer", package, [sys.executable, "-c", load, package]),
    ]:
        before = os.times()
        show(title, cost_of(*command), file)
        print(f"{sum(os.times()[2:4]) - sum(before[2:4]):.1f} s of that on the CPU", flush=True)
    subprocess.run([SCRIPTS / "ds-scorer", "info", package], check=True)


def ours(text: Path, package: Path) -> Cost:
    files = ["--input_txt", text, "--package", package, "--alphabet_config_path", ENGLISH]
    return sorted(cost_of(SCRIPTS / "ds-scorer", "build", *files, *MODEL) for _ in range(3))[1]


def theirs(text: Path, package: Path, script: Path, programs: Path) -> Cost:
    python, work = ROOT / ".peers" / "bin" / "python", package.parent
    flags = ["--input_txt", text, "--output_dir", work, "--kenlm_bins", programs, *MODEL]
    model = cost_of(python, script, *flags, "--max_arpa_memory", "1G", "--binary_type", "trie")
    files = ENGLISH, work / "lm.binary", work / "vocab-500000.txt", package
    binding = work / "binding"
    cost_of(
        python, "-m", "pip", "install", "--no-deps", "--target", binding, "ds-ctcdecoder==0.7.4"
    )
    packaging = cost_of(python, "-c", PACKAGE, binding, *files)
    print(f"generate_lm.py took {model.seconds:.1f} s and packaging {packaging.seconds:.1f} s")
    return Cost(model.seconds + packaging.seconds, max(model.megabytes, packaging.megabytes))


def show(title: str, cost: Cost, package: Path) -> None:
    size = package.stat().st_size / 1e6
    print(f"{title:26}{cost.seconds:6.2f} s {cost.megabytes:5.0f} MB peak {size:6.2f} MB file")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generate_lm", type=Path, help="DeepSpeech's script")
    parser.add_argument("--kenlm_bins", type=Path, help="the folder of lmplz and build_binary")
    parser.add_argument("--words", type=int, help="such as 200_000_000")
    parser.add_argument("--arpa", action="store_true")
    parser.add_argument("--memory", default="2G")
    parser.add_argument("--prune", default="0|0|1")
    flags = parser.parse_args()
    if bool(flags.generate_lm) != bool(flags.kenlm_bins):
        parser.error("--generate_lm and --kenlm_bins go together")
    with tempfile.TemporaryDirectory() as scratch:
        work, package = Path(scratch), Path(scratch, "lm.scorer")
        if flags.words:
            (from_arpa if flags.arpa else large)(work, flags.words, flags.memory, flags.prune)
            return
        show("ours, a tenth of the lines", ours(tenth_of(gcide(), work), package), package)
        text = gcide()
        show("ours", cost := ours(text, package), package)
        if flags.generate_lm:
            peer = theirs(text, package, flags.generate_lm, flags.kenlm_bins)
            show("DeepSpeech's pipeline", peer, package)
            print(f"Ours is {peer.seconds / cost.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
