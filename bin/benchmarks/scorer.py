#!/usr/bin/env python3
"""Build a scorer from 5.4 million words, beside DeepSpeech's pipeline.

The text is Debian's dict-gcide. The pipeline needs `bin/install-peers.sh .peers --with-trainer`,
KenLM's programs and DeepSpeech's data/lm/generate_lm.py; without them only ours is measured.
"""

import argparse
import tempfile
from pathlib import Path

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
    flags = parser.parse_args()
    if bool(flags.generate_lm) != bool(flags.kenlm_bins):
        parser.error("--generate_lm and --kenlm_bins go together")
    with tempfile.TemporaryDirectory() as scratch:
        work, package = Path(scratch), Path(scratch, "lm.scorer")
        show("ours, a tenth of the lines", ours(tenth_of(gcide(), work), package), package)
        text = gcide()
        show("ours", cost := ours(text, package), package)
        if flags.generate_lm:
            peer = theirs(text, package, flags.generate_lm, flags.kenlm_bins)
            show("DeepSpeech's pipeline", peer, package)
            print(f"Ours is {peer.seconds / cost.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
