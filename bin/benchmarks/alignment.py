"""ds-align on recordings joined from a corpus's clips, beside ctc-segmentation (from PyPI).

CORPUS holds train.csv, train-small.csv (its first rows), dev.csv and test.csv. MODEL is a
checkpoint folder trained on train-small.csv. Times are CPU seconds.
"""

import argparse
import csv
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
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


def trimmed(samples):
    """To 0.1 s around what is within 25 dB of its loudest: the pauses are then the added ones."""
    hop = RATE // 50
    powers = np.square(np.diff(samples[: len(samples) // hop * hop], prepend=0)).reshape(-1, hop)
    steady = np.median(sliding_window_view(np.pad(powers.mean(axis=1), 4), 9), axis=1)  # no clicks
    loud = np.flatnonzero(steady >= steady.max() * 10**-2.5)
    return samples[max(loud[0] - 5, 0) * hop : (loud[-1] + 6) * hop]


def join(rows, path):
    """Pauses of 0.2 to 2.5 s, most of them short, and low-pitched noise throughout."""
    generator, spoken = np.random.default_rng(0), []
    noise = np.convolve(generator.standard_normal(60 * RATE), 0.9 ** np.arange(40))
    noise *= 0.05 / noise.std() * 10 ** (-NOISE_DB / 20)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for audio, text in rows:
            clip = trimmed(load(Clip(audio), RATE))
            pause = int(0.2 * 12.5 ** generator.random() * RATE)
            part = np.pad(clip * (0.05 / clip.std()), (pause, 0))
            start, first = (file.frames + pause) / RATE, generator.integers(20 * RATE)
            file.write((part + noise[first : first + len(part)]).clip(-1, 1))
            spoken.append(Spoken(start, file.frames / RATE, text))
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


def write_true_rows(spoken, audio, manifest):
    with manifest.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["wav_filename", "transcript", "offset", "duration"])
        table.writerows((audio, text, start, end - start) for start, end, text in spoken)


def gain(corpus, model, rest, work, epochs):
    """The whole loop: align the rest of the training set as one recording, and train further."""
    spoken = join(rest, audio := work / "rest.wav")
    audio.with_suffix(".txt").write_text("".join(f"{text}\n" for _, text in rest), "utf-8")
    export = [SCRIPTS / "ds-export", "--checkpoint_dir", model, "--export_dir", work / "export"]
    subprocess.run(export, check=True)
    cost = cost_of(SCRIPTS / "ds-align", "--model", work / "export", audio, "--output_dir", work)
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
    test = ["--test_files", corpus / "test.csv", "--decoder", "greedy", "--report_count", 0]
    small = corpus / "train-small.csv"
    write_true_rows(spoken, audio, work / "true.csv")
    for name, files in {
        "aligned": [small, work / "rest.csv"],
        "true": [small, work / "true.csv"],
        "original": [corpus / "train.csv"],
    }.items():
        print(f"Trained further with the {name} clips:", flush=True)
        flags = ["--load_checkpoint_dir", model, "--save_checkpoint_dir", work / name]
        flags += [
            "--train_files",
            *files,
            "--epochs",
            epochs,
            "--splice",
            0,
            "--learning_rate",
            0.005,
            *test,
        ]
        subprocess.run([SCRIPTS / "ds-train", *map(str, flags)], check=True)
    print("Before:", flush=True)
    subprocess.run(
        [SCRIPTS / "ds-transcribe", "--model", work / "export", *map(str, test)], check=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--set", default="test", help="the clips to join: dev, to choose settings")
    parser.add_argument("--gain", type=int, metavar="EPOCHS", help="measure the loop instead")
    arguments = parser.parse_args()
    corpus = arguments.corpus
    rest = rows_of(corpus / "train.csv")[len(rows_of(corpus / "train-small.csv")) :]
    with tempfile.TemporaryDirectory() as work:
        if arguments.gain:
            gain(corpus, arguments.model, rest, Path(work), arguments.gain)
        else:
            clips = rows_of(corpus / f"{arguments.set}.csv")
            accuracy(open_acoustic_model(arguments.model, threads=1), clips, rest, Path(work))


if __name__ == "__main__":
    main()
