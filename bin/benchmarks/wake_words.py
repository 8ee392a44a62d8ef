#!/usr/bin/env python3
"""How many wake words are heard, how soon, and how many false alarms; beside pocketsphinx.

The folder is speechocean762 (github.com/jimbozhang/speechocean762). Of the speakers of its test
set, every sixth is dev, on whom the settings of both programs were chosen, and half are the test.
A speaker's clips are one stream. The phrases are drawn from the pairs of words that they say, and
pocketsphinx's forced alignment says when. It needs `pip install pocketsphinx`.
"""

import argparse
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pocketsphinx
import soundfile

from deepspeech_pt.decoding.keywords import typed_keywords
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.keyword_stream import KeywordStream
from deepspeech_pt.inference.settings import KEYWORD_THRESHOLD

RATE, BLOCK = 16000, 1600
PHRASES, FEWEST_LETTERS = 200, 9  # as "hey jarvis" has
IN_TIME = 0.7  # seconds


class Clip(NamedTuple):
    text: str
    start: float  # in its speaker's stream
    end: float
    phrase_ends: dict[str, float]


def speakers_of(folder: Path, name: str) -> list[list[tuple[np.ndarray, str]]]:
    text, file, who = (
        dict(line.split(None, 1) for line in (folder / "test" / table).read_text().splitlines())
        for table in ("text", "wav.scp", "utt2spk")
    )
    speakers = sorted(set(who.values()))
    return [
        [
            (soundfile.read(folder / file[clip], dtype="int16")[0], text[clip].lower())
            for clip in text
            if who[clip] == speaker
        ]
        for speaker in (speakers[::6] if name == "dev" else speakers[1::2])
    ]


def prepared(folder: Path, name: str) -> tuple[list[str], list[tuple[np.ndarray, list[Clip]]]]:
    speakers, aligner = speakers_of(folder, name), pocketsphinx.Decoder(lm=None, loglevel="FATAL")
    known = {t for own in speakers for _, t in own if all(map(aligner.lookup_word, t.split()))}
    pairs = {f"{a} {b}" for text in known for a, b in pairwise(text.split())}
    phrases = sorted(pair for pair in pairs if len(pair) > FEWEST_LETTERS)
    phrases, streams = random.Random(0).sample(phrases, PHRASES), []
    for own in speakers:
        clips, now = [], 0.0
        for samples, text in own:
            said = [p for p in phrases if f" {p} " in f" {text} " and text in known]
            ends = word_ends(aligner, samples, text) if said else {}
            times = {phrase: now + ends[phrase] for phrase in said if phrase in ends}
            clips.append(Clip(text, now, now := now + len(samples) / RATE, times))
        streams.append((np.concatenate([samples for samples, _ in own]), clips))
    return phrases, streams


def word_ends(aligner: pocketsphinx.Decoder, samples: np.ndarray, text: str) -> dict[str, float]:
    """Of each pair of words. Empty where the clip cannot be aligned."""
    aligner.set_align_text(text)
    aligner.start_utt()
    aligner.process_raw(samples.tobytes(), full_utt=True)
    aligner.end_utt()
    words = [(s.word.partition("(")[0], s.end_frame) for s in aligner.seg() or ()]
    words = [(word, end) for word, end in words if word in text.split()]
    return {f"{a} {b}": (end + 1) / 100 for (a, _), (b, end) in pairwise(words)}


def ours(acoustic, phrases: list[str], threshold: float, samples: np.ndarray):
    """Each hit's phrase and end, and when it was reported."""
    keywords = typed_keywords(phrases, acoustic.description)
    stream = KeywordStream(acoustic, keywords, RATE, threshold)
    for start in range(0, len(samples), BLOCK):
        for hit in stream.feed(samples[start : start + BLOCK] / np.float32(32768)):
            yield hit.text, hit.end_time, (start + BLOCK) / RATE
    yield from ((hit.text, hit.end_time, len(samples) / RATE) for hit in stream.finish())


def sphinx(phrases: list[str], strictness: float, samples: np.ndarray):
    """With its own English model. Its threshold falls by six decades for each phone."""
    decoder, reported_to = pocketsphinx.Decoder(lm=None, loglevel="FATAL"), defaultdict(int)
    with tempfile.NamedTemporaryFile("w") as listing:
        for phrase in phrases:
            phones = sum(len(decoder.lookup_word(word).split()) for word in phrase.split())
            exponent = max(strictness - 6 * phones, -45)
            print(f"{phrase} /{10**exponent:g}/", file=listing, flush=True)
        decoder.add_kws("phrases", listing.name)
    decoder.activate_search("phrases")
    decoder.start_utt()
    for start in range(0, len(samples), BLOCK):
        decoder.process_raw(samples[start : start + BLOCK].tobytes())
        for hit in sorted(decoder.seg() or (), key=lambda hit: hit.end_frame):
            if hit.start_frame >= reported_to[phrase := hit.word.strip()]:
                reported_to[phrase] = hit.end_frame
                yield phrase, hit.end_frame / 100, (start + BLOCK) / RATE


def figures(streams: list[tuple[np.ndarray, list[Clip]]], listen) -> str:
    delays, alarms, started = [], Counter(), time.process_time()
    for samples, clips in streams:
        hits = list(listen(samples))
        for clip in clips:
            own = [hit for hit in hits if clip.start < hit[1] <= clip.end]
            alarms.update(phrase for phrase, *_ in own if f" {phrase} " not in f" {clip.text} ")
            delays += [
                min((now - end for text, _, now in own if text == phrase), default=math.inf)
                for phrase, end in clip.phrase_ends.items()
            ]
    seconds, delay = sum(clips[-1].end for _, clips in streams), np.array(delays)
    hours, heard = seconds / 3600, delay[np.isfinite(delay)]
    return (
        f"{len(heard) / len(delay):.1%} of {len(delay)} heard, {np.mean(delay <= IN_TIME):.1%} "
        f"within {IN_TIME} s (median {np.median(heard):.2f} s); "
        f"{alarms.total() / PHRASES / hours:.2f} false alarms a phrase and hour, over one for "
        f"{sum(count > hours for count in alarms.values()) / PHRASES:.0%} of phrases; "
        f"{seconds / (time.process_time() - started):.0f} x real time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="of English")
    parser.add_argument("--set", choices=["dev", "test"], default="test")
    parser.add_argument("--thresholds", type=float, nargs="*", default=[KEYWORD_THRESHOLD])
    parser.add_argument(
        "--sphinx", type=float, nargs="*", default=[38.5], help="higher is stricter"
    )
    arguments = parser.parse_args()
    phrases, streams = prepared(arguments.folder, arguments.set)
    minutes = sum(clips[-1].end for _, clips in streams) / 60
    print(f"{PHRASES} phrases, in {minutes:.0f} minutes of {len(streams)} new speakers:")
    acoustic = open_acoustic_model(arguments.model, threads=1)
    for value in arguments.thresholds:
        found = figures(streams, lambda audio, value=value: ours(acoustic, phrases, value, audio))
        print(f"  At {value}: {found}", flush=True)
    for value in arguments.sphinx:
        found = figures(streams, lambda audio, value=value: sphinx(phrases, value, audio))
        print(f"  pocketsphinx at {value}: {found}", flush=True)


if __name__ == "__main__":
    main()
