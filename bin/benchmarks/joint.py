#!/usr/bin/env python3
"""Joint decoding beside faster-whisper in int8, at the same beam: speed and errors.

Both transcribe a manifest's clips one by one, and then the same clips joined into one recording.
The peer is converted from the Whisper that the export was trained from. Loading is not timed.

Needs `pip install faster-whisper`, and an export from `ds-train --pretrained WHISPER --language`.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.exported import read_info
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.whisper import SAMPLE_RATE
from deepspeech_pt.decoding.whisper_search import BEAM_WIDTH
from deepspeech_pt.text.error_rates import word_distance
from deepspeech_pt.text.normaliser import Normaliser

PAUSE = np.zeros(SAMPLE_RATE // 2, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="its .onnx file")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--threads", type=int, default=2)
    flags = parser.parse_args()

    info, ours = read_info(flags.export), Model(flags.export, threads=flags.threads)
    spelt = Normaliser(ours.alphabet, info.description.text_rules)
    with tempfile.TemporaryDirectory() as folder:
        converter = TransformersConverter(info.card["base_model"], copy_files=["tokenizer.json"])
        converter.convert(folder, quantization="int8", force=True)
        peer = WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=flags.threads)

    def theirs(samples: np.ndarray) -> str:
        segments, _ = peer.transcribe(samples, info.joint.language, beam_size=BEAM_WIDTH)
        return " ".join(segment.text for segment in segments)

    def ours_in_segments(samples: np.ndarray) -> str:
        return " ".join(segment.text for segment in ours.sttSegments(samples))

    rows = list(read_rows(flags.manifest, labelled=True))[: flags.rows]
    clips = [(load(row.clip, SAMPLE_RATE), spelt(row.transcript)) for row in rows]
    joined = np.concatenate([part for samples, _ in clips for part in (samples, PAUSE)])
    whole = [(joined, " ".join(text for _, text in clips))]

    def measure(name: str, transcribe: Callable[[np.ndarray], str], cases: list) -> None:
        began, used = time.perf_counter(), time.process_time()
        errors = sum(word_distance(text, spelt(transcribe(samples))) for samples, text in cases)
        wall, used = time.perf_counter() - began, time.process_time() - used
        seconds = sum(len(samples) for samples, _ in cases) / SAMPLE_RATE
        print(
            f"{name}: {seconds / wall:.1f} times real time, {seconds / used:.1f} for a second of "
            f"processor time, WER {errors / len(whole[0][1].split()):.1%}",
            flush=True,
        )

    measure("Clips, joint", ours.stt, clips)
    measure("Clips, faster-whisper", theirs, clips)
    measure("One recording, joint", ours_in_segments, whole)
    measure("One recording, faster-whisper", theirs, whole)


if __name__ == "__main__":
    main()
