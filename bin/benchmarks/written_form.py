#!/usr/bin/env python3
"""The accuracy of capitals and the F1 of sentence ends, beside a capital first and a stop last.

The folder has Common Voice's dataset/validated.tsv, and dev.csv and test.csv of its clips. The form
is learnt from the other sentences. It is given a set's true words, timed by aligning each clip with
--model. Five clips make a passage, with pauses between them that are drawn from 0.2 to 1.2 s. The
trivial rule takes each stretch between pauses for a sentence. Settings were chosen with --set dev.
"""

import argparse
import csv
import math
import random
import re
from itertools import pairwise
from pathlib import Path

from deepspeech_pt import Model
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.alignment import force_align, label_frames
from deepspeech_pt.inference.rewriting import Rewriter
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.written_counts import learn_written_form
from deepspeech_pt.text.written_form import ENDS_A_SENTENCE

FRAME = 0.02  # seconds
CLIPS_IN_A_PASSAGE, PASSES = 5, 10

Timed = list[tuple[str, WordMetadata]]  # each word as typed, and as the model gives it


def timed(model: Model, clip: Path, sentence: str) -> Timed:
    normalise, pairs = Normaliser(model.alphabet), []
    for typed in re.sub(r"(?<=\w)[-—–](?=\w)", " ", sentence).split():
        pairs += [(typed, word) for word in normalise(typed).split()]
    text = " ".join(word for _, word in pairs)
    path = force_align(model.log_probs(clip), model.alphabet.encode(text))
    starts, stops = (frames * FRAME for frames in label_frames(path, len(text)))
    spans = (found.span() for found in re.finditer(r"\S+", text))
    return [
        (typed, WordMetadata(word, starts[a] - starts[0], stops[b - 1] - starts[0]))
        for (typed, word), (a, b) in zip(pairs, spans, strict=True)
    ]


def passages(clips: list[Timed], size: int) -> list[Timed]:
    rng, made = random.Random(0), []
    for _ in range(PASSES if size > 1 else 1):
        shuffled = rng.sample(clips, len(clips))
        for first in range(0, len(clips), size):
            passage, now = [], 0.0
            for clip in shuffled[first : first + size]:
                passage += [
                    (typed, WordMetadata(w.text, now + w.start_time, now + w.end_time))
                    for typed, w in clip
                ]
                now = passage[-1][1].end_time + rng.uniform(0.2, 1.2)
            made.append(passage)
    return made


def trivial(words: list[WordMetadata], pause: float) -> list[str]:
    ends = [b.start_time - a.end_time >= pause for a, b in pairwise(words)] + [True]
    return [
        (word.text.capitalize() if opens else word.text) + "." * bool(closes)
        for word, opens, closes in zip(words, [True, *ends], ends, strict=False)
    ]


def figures(made: list[Timed], write) -> tuple[float, float, float]:
    """The share of words with the right capitals, the F1 of ends, and the share of right marks."""
    cased = count = right = given = wanted = same = 0
    for passage in made:
        for (typed, _), text in zip(passage, write([word for _, word in passage]), strict=True):
            cased += re.sub(r"\W", "", typed) == re.sub(r"\W", "", text)
            is_title = re.fullmatch(r"(Mrs?|Dr|St)\.", text) or re.fullmatch(
                r"(Mrs?|Dr|St)\.", typed
            )
            true, found = (not is_title and ENDS_A_SENTENCE.search(t) for t in (typed, text))
            count, given, wanted = count + 1, given + bool(found), wanted + bool(true)
            right += bool(true and found)
            same += bool(true and found and true[1] == found[1])
    return cased / count, 2 * right / (given + wanted), same / right


def prepared(folder: Path, name: str, model: Model) -> tuple[list[str], list[Timed]]:
    with (folder / "dataset" / "validated.tsv").open(encoding="utf-8", newline="") as lines:
        rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        typed = {row["path"]: row["sentence"] for row in rows}
    sets = {s: [row.clip.path for row in read_rows(folder / f"{s}.csv")] for s in ("dev", "test")}
    held_out = {typed[clip.name] for clips in sets.values() for clip in clips}
    text = [sentence for sentence in dict.fromkeys(typed.values()) if sentence not in held_out]
    return text, [timed(model, clip, typed[clip.name]) for clip in sets[name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="of English, with 20 ms frames")
    parser.add_argument("--set", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    model = Model(arguments.model, threads=1)
    text, clips = prepared(arguments.folder, arguments.set, model)
    ways = {
        "Trivial, for the whole": lambda words: trivial(words, math.inf),
        "Trivial, from pauses of 0.3 s": lambda words: trivial(words, 0.3),
        "Trivial, from pauses of 0.5 s": lambda words: trivial(words, 0.5),
    }
    for size in (600, len(text)):
        rewrite = Rewriter(learn_written_form(text[:size], model.alphabet, TextRules()))
        ways[f"Learnt from {size:,} sentences"] = lambda words, rewrite=rewrite: [
            word.text for word in rewrite([Segment(0, 0, words)])[0].words
        ]
    print(f"{len(clips)} clips. Capitals, F1 of ends, and right marks: in passages; a clip alone.")
    for title, write in ways.items():
        found = (figures(passages(clips, size), write) for size in (CLIPS_IN_A_PASSAGE, 1))
        print(f"  {title:32}", " | ".join("{:6.1%} {:6.1%} {:6.1%}".format(*f) for f in found))


if __name__ == "__main__":
    main()
