"""ds-align on recordings joined from a corpus's clips, beside ctc-segmentation (from PyPI).

The model is trained on the corpus's first quarter of an hour. Times are CPU seconds.
"""

import argparse
import csv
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
from deepspeech_pt.decoding.alignment import Aligner
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.inference import alignment
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.settings import AlignmentOutputs
from deepspeech_pt.text.sentences import sentences_of
from deepspeech_pt.transcription.aligning import cuts_of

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


def peer_times(description, windows, frames, lines):
    import ctc_segmentation as peer

    alphabet = description.alphabet
    log_probs = np.full((frames, len(alphabet) + 1), -20, np.float32)
    log_probs[:, 0] = 0  # its blank comes first
    for first, part in windows:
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


def compare(acoustic, audio, spoken, text):
    """`text` pairs each line with its clip's number, or with None if it is not spoken."""
    description, lines = acoustic.description, [line for line, _ in text]
    step, rate = description.seconds_per_output_frame, description.features.sample_rate
    speech, duration = alignment.find_speech(blocks(audio, rate), rate)
    windows = list(alignment.log_probs_in_windows(acoustic, blocks(audio, rate)))
    sentences = sentences_of(lines, description.alphabet, description.text_rules)

    started = time.process_time()
    pauses = alignment.pause_frames(speech, duration, step)
    aligner = Aligner(sentences, description.alphabet, pauses, step)
    for window in windows:
        aligner.add(*window)
    matches = aligner.matches()
    seconds = time.process_time() - started

    around = alignment.Pauses(speech, duration, aligner.letter_frames() * step)
    words = alignment.timed_words(sentences, matches, around, step)
    result = alignment.Alignment(lines, sentences, words, speech, duration)
    ours = [(line.start, line.end) for line in result.lines()], seconds
    heard = " ".join(filter(None, (greedy_text(w, description.alphabet) for _, w in windows)))
    said = " ".join(each.text for each in spoken)
    print(
        f"  {duration / 60:.0f} min, greedy CER {Levenshtein.distance(heard, said) / len(said):.1%}"
    )
    for name, (times, seconds) in {
        "ds-align": ours,
        "ctc-segmentation": peer_times(description, windows, len(pauses), lines),
    }.items():
        pairs = zip(text, times, strict=True)
        edges = np.array([right_edges(spoken, n, *span) for (_, n), span in pairs if n is not None])
        print(
            f"  {name}: {edges.mean():.1%} of boundaries right, {edges.all(axis=1).mean():.1%} of "
            f"{len(edges)} spoken lines found; search {seconds:.2f} s"
        )
    rows = [cut for cut in cuts_of(result, description, AlignmentOutputs()) if not cut.reason]
    wrong = sum(not is_right(spoken, row.start, row.end, row.text) for row in rows)
    print(f"  {len(rows)} rows written, {wrong} wrong")


def accuracy(acoustic, clips, others, work):
    print("The text as it is spoken:")
    spoken = join(clips, audio := work / "plain.wav")
    compare(acoustic, audio, spoken, [(each.text, n) for n, each in enumerate(spoken)])

    print("A ten-minute preamble, a tenth of the lines missing, and a tenth unspoken:")
    count = min(round(600 / spoken[-1].end * len(clips)), len(others) // 2)
    spoken = join(others[:count] + clips, audio := work / "mismatched.wav")
    generator, text = random.Random(0), []
    for number in range(count, len(spoken)):
        if generator.random() < 0.1:
            text.append((generator.choice(others[count:])[1], None))
        if generator.random() >= 0.1:
            text.append((spoken[number].text, number))
    compare(acoustic, audio, spoken, text)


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
        "corpus", nargs="?", default="mboshi", choices=["mboshi", "an4", "cs", "nl"]
    )
    parser.add_argument("--model", type=Path, help="an export trained on train-small.csv")
    parser.add_argument("--minutes", type=float, default=4, help="for each training run")
    parser.add_argument("--set", default="test", help="the clips to join: dev, to choose settings")
    parser.add_argument("--gain", action="store_true", help="measure the whole loop instead")
    arguments = parser.parse_args()
    corpus, minutes = sources.corpus(arguments.corpus), arguments.minutes
    rest = rows_of(corpus / "train.csv")[len(rows_of(small := corpus / "train-small.csv")) :]
    with tempfile.TemporaryDirectory() as work:
        model = arguments.model or train(Path(work, "train-small"), minutes, corpus, small)
        if arguments.gain:
            gain(corpus, model, rest, Path(work), minutes)
        else:
            clips = rows_of(corpus / f"{arguments.set}.csv")
            accuracy(open_acoustic_model(model, threads=1), clips, rest, Path(work))


if __name__ == "__main__":
    main()
