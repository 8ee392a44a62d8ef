#!/usr/bin/env python3
"""How well ds-search finds a set's words in its clips, and how fast it searches 100 hours.

Without --model, a Conformer is trained for four minutes on Mboshi's train-small.csv. The settings
were chosen with --set dev, and on training rows that the model had not heard.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
from processes import SCRIPTS, cost_of
from sources import corpus

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.alignment import force_align, label_frames
from deepspeech_pt.search import index
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.transcription.recordings import find_recordings

FEWEST_LETTERS = 6
MARGIN = 0.08  # seconds around an example's outer letters


def search(model: Path, manifest: Path, work: Path, *flags: object) -> dict[str, list[dict]]:
    command = [SCRIPTS / "ds-search", "--model", model, "--audio", manifest, "--index_dir", work]
    done = subprocess.run(
        [*map(str, [*command, "--json", *flags])], capture_output=True, check=True
    )
    hits = defaultdict(list)
    for hit in map(json.loads, done.stdout.splitlines()):
        hits[hit["query"]].append(hit)
    return hits


def average_precision(hits: list[dict], right: set[str], left_out: str = "") -> float:
    """Of the clips, each at the rank of its best hit."""
    ranked = [name for name in dict.fromkeys(hit["audio"] for hit in hits) if name != left_out]
    ranks = [rank for rank, name in enumerate(ranked, 1) if name in right]
    return sum(found / rank for found, rank in enumerate(ranks, 1)) / len(right - {left_out})


def mean_of(values: list[float]) -> str:
    return f"{np.mean(values):.1%} (standard error {np.std(values) / len(values) ** 0.5:.1%})"


def accuracy(path: Path, manifest: Path, work: Path) -> None:
    model, description = Model(path, threads=1), load_model(path, wanted=RUNNABLE).description
    normalise = Normaliser(description.alphabet, description.text_rules)
    rows = {str(row.clip): row for row in read_rows(manifest, labelled=True)}
    said = {name: normalise(row.transcript).split() for name, row in rows.items()}
    places = defaultdict(Counter)
    for name, words in said.items():
        for word in words:
            if len(word) >= FEWEST_LETTERS and not model.alphabet.unknown(word):
                places[word][name] += 1
    total = sum(counts.total() for counts in places.values())
    print(f"{len(places)} words of {FEWEST_LETTERS} letters or more, in {len(rows)} clips:")

    hits = search(path, manifest, work, "--limit", 200, "--query", *places)
    precisions = [average_precision(hits[word], set(places[word])) for word in places]
    print(f"  Typed: mean average precision {mean_of(precisions)}")
    by_default = search(path, manifest, work, "--query", *places)
    written = defaultdict(list)
    for name, text in zip(
        rows, model.sttBatch(row.clip.path for row in rows.values()), strict=True
    ):
        for word in filter(places.__contains__, text.split()):
            written[word].append({"audio": name})
    for title, found in {"At the default threshold": by_default, "In transcripts": written}.items():
        counts = {word: Counter(hit["audio"] for hit in own) for word, own in found.items()}
        right = sum((own & places[word]).total() for word, own in counts.items())
        given = sum(own.total() for own in counts.values())
        print(f"  {title}: {right / given:.1%} of {given} are right, {right / total:.1%} are found")

    examples = {}
    for word in (word for word in places if len(places[word]) > 1):
        name, rate = next(iter(places[word])), model.sampleRate()
        text, samples = " ".join(said[name]), load(rows[name].clip, rate)
        if model.alphabet.unknown(text):
            continue
        labels, before = model.alphabet.encode(text), text[: f" {text} ".index(f" {word} ")]
        starts, stops = label_frames(force_align(model.log_probs(samples), labels), len(labels))
        first, last = (len(model.alphabet.encode(each)) for each in (before, before + word))
        start, end = (
            np.array([starts[first], stops[last - 1]]) * description.seconds_per_output_frame
        )
        cut = samples[max(int((start - MARGIN) * rate), 0) : int((end + MARGIN) * rate)]
        if model.stt(cut):
            soundfile.write(file := work / f"{len(examples)}.wav", cut, rate)
            examples[str(file)] = word, name
    spoken = search(path, manifest, work, "--limit", 200, "--example", *examples)
    print(f"  {len(examples)} of them that come again, in the other clips than the example's:")
    for title in ("spoken", "typed"):
        precisions = [
            average_precision(
                spoken[file] if title == "spoken" else hits[word], set(places[word]), name
            )
            for file, (word, name) in examples.items()
        ]
        print(f"    {title}: {mean_of(precisions)}")


def hundred_hours(path: Path, manifest: Path, work: Path, minutes: float) -> None:
    """The network hears one recording of joined clips, whose records stand for all the others'."""
    stored, count = load_model(path, wanted=RUNNABLE), round(6000 / minutes)
    rate, rows = stored.description.features.sample_rate, list(read_rows(manifest, labelled=True))
    joined = np.concatenate([load(row.clip, rate) for row in rows])
    soundfile.write(work / "joined.flac", np.resize(joined, round(60 * minutes * rate)), rate)
    with (listing := work / "archive.jsonl").open("w") as lines:
        for number in range(count):
            (work / f"{number}.flac").symlink_to("joined.flac")
            row = {"audio_filepath": f"{number}.flac", "offset": number / 1e7}
            print(json.dumps(row), file=lines)
    searched, started = index.SearchIndex(stored, work, threads=1), processor_time("SELF")
    heard = index._heard(searched.acoustic, next(find_recordings([listing])), None)
    speed = 60 * minutes / (processor_time("SELF") - started)
    with mock.patch.multiple(index, _heard=lambda *_: heard, file_sha256=lambda _: "the same"):
        searched.tracks(find_recordings([listing]), print)
    size = searched.file.stat().st_size / 1e8
    print(
        f"100 hours in {count:,} files: {size:.1f} MB an hour, indexed at {speed:.0f} x real time."
    )
    words = [word for row in rows for word in row.transcript.split() if len(word) == 8]
    command = [SCRIPTS / "ds-search", "--model", path, "--audio", listing, "--index_dir", work]
    for title, flags in {
        "A word": ["--query", words[0]],
        "Its 100 best": ["--query", words[0], "--limit", 100],
        "Ten words": ["--query", *random.Random(0).sample(sorted(set(words)), 10)],
    }.items():
        started = processor_time("CHILDREN")
        seconds, megabytes = cost_of(*command, *flags)
        used = processor_time("CHILDREN") - started
        print(f"  {title}: {seconds:.2f} s, {used:.2f} s of processor time, {megabytes:.0f} MB")


def processor_time(whose: str) -> float:
    return sum(resource.getrusage(getattr(resource, f"RUSAGE_{whose}"))[:2])


def main(work: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an export")
    parser.add_argument("--corpus", type=Path, help="a folder with its sets. Default: Mboshi")
    parser.add_argument("--set", choices=["dev", "test"], default="test")
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--minutes", type=float, default=10, help="of each file in the 100 hours")
    arguments = parser.parse_args()
    folder, model = arguments.corpus or corpus("mboshi"), arguments.model or work / "export"
    if not arguments.model:
        cost_of(
            *(SCRIPTS / "ds-train", "--model", "auto", "--max_minutes", 4, "--export_dir", model),
            *("--train_files", folder / "train-small.csv", "--dev_files", folder / "dev.csv"),
            *("--checkpoint_dir", work / "run"),
        )
    manifest = folder / f"{arguments.set}.csv"
    if arguments.only != "speed":
        accuracy(model, manifest, work)
    if arguments.only != "accuracy":
        (work / "archive").mkdir()
        hundred_hours(model, manifest, work / "archive", arguments.minutes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
