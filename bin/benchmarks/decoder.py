#!/usr/bin/env python3
"""Decode wav2vec 2.0's outputs for noisy prompts beside ds_ctcdecoder and pyctcdecode, at beam 500.

Given a model of your own, instead compare default pruning with none on its outputs, with no scorer
and with one built from its training text. Needs `bin/install-peers.sh .peers`.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import kenlm
import numpy as np
import pyctcdecode
from sources import ENGLISH, ROOT, emissions, gcide

from deepspeech_pt import Alphabet, Decoder
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.text.error_rates import word_distance

BEAM, ALPHA, BETA = 500, 0.93, 1.18
ROUNDS = 15

DS_CTCDECODER = """
import json, sys, time, numpy, ds_ctcdecoder as ds
emissions, labels, path, beam, alpha, beta = sys.argv[1:]
data = numpy.load(emissions)
batch = numpy.split(numpy.exp(data["log_probs"].astype(float)), data["lengths"].cumsum()[:-1])
alphabet = ds.Alphabet(labels)
scorer = ds.Scorer(float(alpha), float(beta), path, alphabet)
started = time.process_time()
texts = [ds.ctc_beam_search_decoder(p, alphabet, int(beam), scorer=scorer)[0][1] for p in batch]
print(json.dumps([texts, time.process_time() - started]))
"""


class Run(NamedTuple):
    texts: list[str]
    seconds: float

    def wer(self, transcripts: Sequence[str]) -> float:
        errors = sum(map(word_distance, transcripts, self.texts))
        return 100 * errors / sum(len(transcript.split()) for transcript in transcripts)


def timed(decode: Callable[[Floats], str], batch: Sequence[Floats], rounds: int = 1) -> Run:
    """One utterance after another, on one thread. The time is the median round's, on the CPU."""
    times = []
    for _ in range(rounds):
        started = time.process_time()
        texts = [decode(log_probs) for log_probs in batch]
        times.append(time.process_time() - started)
    return Run(texts, statistics.median(times))


def ours(decoder: Decoder, batch: Sequence[Floats], rounds: int = 1) -> Run:
    return timed(lambda log_probs: decoder.decode(log_probs)[0].text, batch, rounds)


def run_ds_ctcdecoder(outputs: Path, scorer: Path) -> Run:
    command = [ROOT / ".peers" / "bin" / "python", "-c", DS_CTCDECODER, outputs, ENGLISH, scorer]
    return Run(*json.loads(subprocess.check_output([*command, *map(str, (BEAM, ALPHA, BETA))])))


def run_pyctcdecode(scorer: Path, alphabet: Alphabet, batch: Sequence[Floats]) -> Run:
    words = open_scorer(scorer).words(alphabet)
    decoder = pyctcdecode.BeamSearchDecoderCTC(
        pyctcdecode.Alphabet.build_alphabet([*alphabet.labels, ""]),
        pyctcdecode.LanguageModel(kenlm.Model(str(scorer)), words, ALPHA, BETA),
    )
    return timed(partial(decoder.decode, beam_width=BEAM), batch, rounds=3)


def gain_of_two_cores(decoder: Decoder, batch: Sequence[Floats]) -> float:
    def seconds(threads: int) -> float:
        started = time.perf_counter()
        decoder.decode_batch(batch, threads=threads)
        return time.perf_counter() - started

    return statistics.median(seconds(1) / seconds(2) for _ in range(ROUNDS))


def print_table(runs: dict[str, Run], transcripts: Sequence[str], unit: str) -> None:
    print(f"{'':30}{'WER':>8}{'seconds':>10}{'time ratio':>12}")
    for name, run in runs.items():
        ratio = run.seconds / runs[unit].seconds
        print(f"{name:30}{run.wer(transcripts):7.2f}%{run.seconds:10.3f}{ratio:12.1f}")


def compare_with_peers(outputs: Path, scorer: Path) -> None:
    data, alphabet = np.load(outputs), Alphabet.from_file(ENGLISH)
    batch = np.split(data["log_probs"].astype(np.float32), data["lengths"].cumsum()[:-1])
    decoder = Decoder(alphabet, scorer, BEAM, ALPHA, BETA)
    runs = {
        "greedy": timed(partial(greedy_text, alphabet=alphabet), batch),
        "ours": ours(decoder, batch, ROUNDS),
        "ours, no pruning": ours(
            Decoder(alphabet, scorer, BEAM, ALPHA, BETA, beam_margin=math.inf), batch
        ),
        "ds_ctcdecoder": run_ds_ctcdecoder(outputs, scorer),
        "pyctcdecode": run_pyctcdecode(scorer, alphabet, batch),
    }
    print_table(runs, data["transcripts"].tolist(), unit="ours")
    print(f"A batch on two cores: {gain_of_two_cores(decoder, batch):.2f} times as fast as on one")


def compare_pruning(model_path: Path, scorer: Path, test_files: Sequence[Path]) -> None:
    model = open_acoustic_model(model_path)
    alphabet = model.description.alphabet
    index = load_set(test_files, model.description, CheckSettings(), name="test")
    numbers, batch = zip(*outputs_of(model, index), strict=True)
    runs = {"greedy": timed(partial(greedy_text, alphabet=alphabet), batch)}
    for name, path in (("no scorer", None), ("scorer", scorer)):
        unpruned = Decoder(alphabet, path, BEAM, beam_margin=math.inf, cutoff_top_n=2**16)
        runs[name] = ours(Decoder(alphabet, path, BEAM), batch)
        runs[f"{name}, no pruning"] = ours(unpruned, batch)
    print_table(runs, [index.row(number).transcript or "" for number in numbers], unit="scorer")


def build_scorer(package: Path, *flags: object) -> Path:
    command = [Path(sys.executable).with_name("ds-scorer"), "build", "--package", package, *flags]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return package


def gcide_scorer(work: Path) -> Path:
    flags = ["--alphabet_config_path", ENGLISH, "--arpa_order", 5, "--arpa_prune", "0|0|1"]
    return build_scorer(work / "gcide.scorer", "--input_txt", gcide(), *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scorer", type=Path, help="default: built from Debian's dict-gcide")
    parser.add_argument("--emissions", type=Path, help="default: made by sources.py")
    parser.add_argument("--model", type=Path, help="an export or a checkpoint folder")
    parser.add_argument("--train_files", type=Path, nargs="+", help="what it was trained on")
    parser.add_argument("--test_files", type=Path, nargs="+", help="rows that it has not seen")
    flags = parser.parse_args()
    own = flags.model, flags.train_files, flags.test_files
    if any(own) and not all(own):
        parser.error("--model, --train_files and --test_files go together")

    with tempfile.TemporaryDirectory() as folder:
        if not flags.model:
            scorer = flags.scorer or gcide_scorer(Path(folder))
            compare_with_peers(flags.emissions or emissions(), scorer)
        else:
            source = ["--checkpoint_dir", flags.model, "--input_txt", *flags.train_files]
            print(f"\n{flags.model}:")
            scorer = build_scorer(Path(folder, "own.scorer"), *source)
            compare_pruning(flags.model, scorer, flags.test_files)


if __name__ == "__main__":
    main()
