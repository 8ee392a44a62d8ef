"""ds-align on recordings joined from a corpus's clips, beside ctc-segmentation (from PyPI).

The model is trained on the corpus's first quarter of an hour. Times are CPU seconds.
"""

import argparse
import csv
import importlib.util
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import sources
from numpy.lib.stride_tricks import sliding_window_view
from processes import SCRIPTS, cost_of
from rapidfuzz.distance import Levenshtein

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks, load
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.alignment import align
from deepspeech_pt.inference.emissions import Emissions
from deepspeech_pt.text.sentences import sentences_of
from deepspeech_pt.transcription.aligning.rows import cuts_of
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs

RATE = 16_000
TOLERANCE = 0.25  # seconds
NOISE_DB = 20  # below each clip's own level


class Spoken(NamedTuple):
    start: float
    end: float
    text: str


def rows_of(manifest):
    with manifest.open(encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return [(manifest.parent / row["wav_filename"], row["transcript"]) for row in rows]


def speech_of(samples):
    """To 0.1 s around what is within 25 dB of the clip's loudest."""
    hop = RATE // 50
    powers = np.square(np.diff(samples[: len(samples) // hop * hop], prepend=0)).reshape(-1, hop)
    steady = np.median(sliding_window_view(np.pad(powers.mean(axis=1), 4), 9), axis=1)  # no clicks
    loud = np.flatnonzero(steady >= steady.max() * 10**-2.5)
    return slice(max(loud[0] - 5, 0) * hop, min((loud[-1] + 6) * hop, len(samples)))


def join(rows, path, trim=True):
    """Pauses of 0.2 to 2.5 s, most of them short, and low-pitched noise throughout."""
    generator, spoken = np.random.default_rng(0), []
    noise = np.convolve(generator.standard_normal(60 * RATE), 0.9 ** np.arange(40))
    noise *= 0.05 / noise.std() * 10 ** (-NOISE_DB / 20)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for audio, text in rows:
            speech = speech_of(clip := load(Clip(audio), RATE))
            if trim:  # the pauses are then the added ones
                clip, speech = clip[speech], slice(0, speech.stop - speech.start)
            pause = int(0.2 * 12.5 ** generator.random() * RATE)
            part = np.pad(clip * (0.05 / clip[speech].std()), (pause, 0))
            start, first = (file.frames + pause) / RATE, generator.integers(20 * RATE)
            file.write((part + noise[first : first + len(part)]).clip(-1, 1))
            spoken.append(Spoken(start + speech.start / RATE, start + speech.stop / RATE, text))
    return spoken


def right_edges(spoken, number, start, end):
    if start is None or number is None:
        return False, False
    before = spoken[number - 1].end if number else 0
    after = spoken[number + 1].start if number + 1 < len(spoken) else np.inf
    return (
        before - TOLERANCE <= start <= spoken[number].start + TOLERANCE,
        spoken[number].end - TOLERANCE <= end <= after + TOLERANCE,
    )


def is_right(spoken, start, end, text):
    """Whether a row holds just the clips that its text names."""
    inside = [n for n, each in enumerate(spoken) if start < (each.start + each.end) / 2 < end]
    return (
        " ".join(spoken[n].text for n in inside) == text
        and right_edges(spoken, inside[0], start, end)[0]
        and right_edges(spoken, inside[-1], start, end)[1]
    )


def peer_times(recorded, lines):
    import ctc_segmentation as peer

    description, alphabet = recorded.description, recorded.description.alphabet
    frames = int(recorded.duration / description.seconds_per_output_frame)
    log_probs = np.full((frames, len(alphabet) + 1), -20, np.float32)
    log_probs[:, 0] = 0  # its blank comes first
    for first, part in recorded:
        log_probs[first : first + len(part)] = np.roll(part, 1, axis=1)[: frames - first]
    config = peer.CtcSegmentationParameters(index_duration=description.seconds_per_output_frame)
    config.char_list = ["<blank>", *alphabet.labels]
    known = ["".join(c for c in line if c in alphabet.labels) for line in lines]
    labels, begins = peer.prepare_token_list(config, [np.add(alphabet.encode(t), 1) for t in known])
    started = time.process_time()
    timings, probabilities, _ = peer.ctc_segmentation(config, log_probs, labels)
    seconds = time.process_time() - started
    found = peer.determine_utterance_segments(config, begins, probabilities, timings, lines)
    return [(start, end) for start, end, _ in found], seconds


class Recorded:
    """A recording's emissions, computed once for several texts."""

    def __init__(self, acoustic, audio):
        emissions = Emissions(acoustic, blocks(audio, acoustic.description.features.sample_rate))
        self.description, self.windows = acoustic.description, list(emissions)
        self.speech, self.duration = emissions.speech, emissions.duration

    def __iter__(self):
        return iter(self.windows)

    def align(self, lines):
        description = self.description
        sentences = sentences_of(lines, description.alphabet, description.text_rules)
        alignment = align(description, self, sentences)
        cuts = cuts_of(alignment, description, AlignmentOutputs())
        return alignment.lines(lines), [cut for cut in cuts if not cut.reason]


def compare(recorded, spoken, text):
    """`text` pairs each line with its clip's number, or with None if it is not spoken."""
    description, lines = recorded.description, [line for line, _ in text]
    started = time.process_time()
    timed, rows = recorded.align(lines)
    ours = [(line.start, line.end) for line in timed], time.process_time() - started
    heard = " ".join(filter(None, (greedy_text(w, description.alphabet) for _, w in recorded)))
    said = " ".join(each.text for each in spoken)
    error_rate = Levenshtein.distance(heard, said) / len(said)
    print(f"  {recorded.duration / 60:.0f} min, greedy CER {error_rate:.1%}")
    results = {"ds-align": ours}
    if importlib.util.find_spec("ctc_segmentation"):
        results["ctc-segmentation"] = peer_times(recorded, lines)
    for name, (times, seconds) in results.items():
        edges = np.array(
            [right_edges(spoken, n, *t) for (_, n), t in zip(text, times, strict=True)]
        )
        is_spoken = [number is not None for _, number in text]
        is_timed = [start is not None for start, _ in times]
        print(
            f"  {name}: {edges[is_spoken].mean():.1%} of boundaries right, "
            f"{edges[is_spoken].all(axis=1).mean():.1%} of {sum(is_spoken)} spoken lines found, "
            f"{1 - edges[is_timed].all(axis=1).mean():.1%} of timed lines wrong; {seconds:.2f} s"
        )
    wrong = sum(not is_right(spoken, row.start, row.end, row.text) for row in rows)
    print(f"  {len(rows)} rows written, {wrong} wrong")


def omissions(recorded, spoken):
    """Each line of three words or more lacks two in one of three texts, for each place."""
    generator, sound = random.Random(0), []
    whole = recorded.align([each.text for each in spoken])[0]
    for place in ("start", "middle", "end"):
        kept, lacking = [], []
        for turn in range(3):
            lines, gone = [each.text for each in spoken], {}
            for number in range(turn, len(lines), 3):
                words = lines[number].split()
                if len(words) > 2 + (place == "middle"):
                    inside = generator.randint(1, max(len(words) - 3, 1))
                    first = {"start": 0, "middle": inside, "end": len(words) - 2}[place]
                    lines[number] = " ".join(words[:first] + words[first + 2 :])
                    gone[number] = [(w.start + w.end) / 2 for w in whole[number].words[first:][:2]]
            rows = recorded.align(lines)[1]
            for number, clip in enumerate(spoken):
                middle = (clip.start + clip.end) / 2
                if number not in gone:
                    holding = [row for row in rows if row.start < middle < row.end]
                    sound.append(any(is_right(spoken, r.start, r.end, r.text) for r in holding))
                    continue
                own, times = [row for row in rows if row.line == number + 1], gone[number]
                kept.append(bool(own))
                lacking.append(any(r.start < t < r.end for r in own for t in times or [middle]))
        print(
            f"  at the {place}: {np.mean(kept):.1%} of {len(kept)} such lines kept, "
            f"{np.mean(lacking):.1%} with a missing word in the row's audio"
        )
    print(f"  {np.mean(sound):.1%} of the sound lines kept, in rows that are right")


def accuracy(acoustic, clips, others, work, trim):
    print("The text as it is spoken:")
    spoken = join(clips, audio := work / "plain.wav", trim)
    compare(
        recorded := Recorded(acoustic, audio), spoken, [(s.text, n) for n, s in enumerate(spoken)]
    )

    print("Two words missing from every third line:")
    omissions(recorded, spoken)

    print("A ten-minute preamble, a tenth of the lines missing, and a tenth unspoken:")
    count = min(round(600 / spoken[-1].end * len(clips)), len(others) // 2)
    spoken = join(others[:count] + clips, audio := work / "mismatched.wav", trim)
    generator, text = random.Random(0), []
    for number in range(count, len(spoken)):
        if generator.random() < 0.1:
            text.append((generator.choice(others[count:])[1], None))
        if generator.random() >= 0.1:
            text.append((spoken[number].text, number))
    compare(Recorded(acoustic, audio), spoken, text)


def train(folder, minutes, corpus, *manifests):
    flags = ["--model", "auto", "--max_minutes", minutes, "--train_files", *manifests]
    flags += ["--dev_files", corpus / "dev.csv", "--test_files", corpus / "test.csv"]
    flags += ["--checkpoint_dir", folder / "run", "--export_dir", folder / "export"]
    command = [SCRIPTS / "ds-train", *map(str, flags)]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    print(f"Trained on {folder.name}:", re.search("^WER .*", said, re.MULTILINE)[0], flush=True)
    return folder / "export"


def gain(corpus, model, rest, work, minutes):
    """The whole loop: align the rest of the training set as one recording, and train again."""
    spoken = join(rest, audio := work / "rest.wav", trim=False)
    audio.with_suffix(".txt").write_text("".join(f"{text}\n" for _, text in rest), "utf-8")
    cost = cost_of(SCRIPTS / "ds-align", "--model", model, audio, "--output_dir", work)
    with (work / "rest.csv").open(encoding="utf-8") as file:
        rows = [
            (start := float(row["offset"]), start + float(row["duration"]), row["transcript"])
            for row in csv.DictReader(file)
        ]
    print(
        f"{spoken[-1].end / 3600:.2f} h aligned in {cost.megabytes:.0f} MB: {len(rows)} rows for "
        f"{len(rest)} lines, {sum(not is_right(spoken, *row) for row in rows)} wrong",
        flush=True,
    )
    train(work / "aligned", minutes, corpus, corpus / "train-small.csv", work / "rest.csv")
    train(work / "original", minutes, corpus, corpus / "train.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "corpus", nargs="?", default="mboshi", choices=["mboshi", "an4", "cs", "nl", "demo"]
    )
    parser.add_argument("--model", type=Path, help="an export trained on train-small.csv")
    parser.add_argument("--minutes", type=float, default=4, help="for each training run")
    parser.add_argument("--set", default="test", help="the clips to join: dev, to choose settings")
    parser.add_argument("--gain", action="store_true", help="measure the whole loop instead")
    parser.add_argument("--untrimmed", action="store_true", help="keep each clip's own silence")
    arguments = parser.parse_args()
    minutes = arguments.minutes
    if arguments.corpus == "demo":
        corpus = sources.ROOT / "data" / "demo"
        rest = rows_of(small := corpus / "train.csv")
    else:
        corpus = sources.corpus(arguments.corpus)
        rest = rows_of(corpus / "train.csv")[len(rows_of(small := corpus / "train-small.csv")) :]
    with tempfile.TemporaryDirectory() as work:
        model = arguments.model or train(Path(work, "train-small"), minutes, corpus, small)
        if arguments.gain:
            gain(corpus, model, rest, Path(work), minutes)
        else:
            clips = rows_of(corpus / f"{arguments.set}.csv")
            acoustic = open_acoustic_model(model, threads=1)
            accuracy(acoustic, clips, rest, Path(work), not arguments.untrimmed)


if __name__ == "__main__":
    main()
