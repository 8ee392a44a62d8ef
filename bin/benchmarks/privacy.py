#!/usr/bin/env python3
"""What keeping transcripts private costs a scorer, and how many of them it still gives back.

usage: privacy.py MODEL TRAIN.csv DEV.csv

An exact and a private scorer of the training text are each tuned on the dev set as ds-train does.
A sentence chains if the scorer holds each of its longest n-grams. Only those of five words or more
that occur once count, and the dev set's show how many chain without having been in the text.
"""

import logging
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from deepspeech_pt._native import ngram
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.corpus.transcripts import read_sentences
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.scorer_draft import ScorerDraft, draft_scorer, make_scorer
from deepspeech_pt.evaluation.trials import Sample, Trials
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.scorer.building import CountedText


def chained(model: ngram.Model, sentences: list[list[str]]) -> str:
    count = sum(
        all(n == min(at + 2, model.order) for at, (_, n) in enumerate(model.score_sentence(units)))
        for units in sentences
    )
    return f"{count} of {len(sentences)}"


def main(model_path: Path, train_file: Path, dev_file: Path, folder: Path) -> None:
    model = open_acoustic_model(model_path)
    alphabet, rules = model.description.alphabet, model.description.text_rules
    train, dev = (
        load_set([file], model.description, CheckSettings(), name=file.name)
        for file in (train_file, dev_file)
    )
    samples = [Sample(frames, dev.row(n).transcript or "") for n, frames in outputs_of(model, dev)]
    texts = [[index.row(n).transcript or "" for n in range(len(index))] for index in (train, dev)]
    counts = Counter(texts[0] + texts[1])
    singles = [[s for s in text if counts[s] == 1 and len(s.split()) >= 5] for text in texts]
    exact = CountedText(read_sentences([train_file]), alphabet, rules, "the text")
    drafts = {
        "Exact": ScorerDraft(exact, folder / "exact.scorer"),
        "Private": draft_scorer([train_file], train, model.description, folder / "private.scorer"),
    }
    print(f"None: {Trials(samples, alphabet, None, {}).measure().rates}")
    for name, draft in drafts.items():
        if not (scorer := make_scorer(draft, samples)):
            print(f"{name}: does not help")
            continue
        rates = Trials(samples, alphabet, scorer, {}).measure().rates
        print(f"{name}: {rates}, order {scorer.order}")
        for part, sentences in zip(("train", "dev"), singles, strict=True):
            units = [list(s) if alphabet.bytes_mode else s.split() for s in sentences]
            line = f"  {part} sentences that chain: {chained(scorer.model, units)}"
            if scorer.spelling:
                spelt = [[c.encode().hex() for c in alphabet.split(f" {s} ")] for s in sentences]
                line += (
                    f", in the character LM {chained(ngram.Model(scorer.spelling.letters), spelt)}"
                )
            print(line)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch, verbosity(logging.ERROR):
        main(*map(Path, sys.argv[1:]), Path(scratch))
