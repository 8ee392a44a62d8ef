#!/usr/bin/env python3
"""Errors and word times of a model in sherpa-onnx, beside those of our own greedy decoding.

Without a model, a streaming Conformer is trained on the spoken digits for five epochs.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import sherpa_onnx
from sources import corpus

from deepspeech_pt import train
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.export.sherpa import streams, write_sherpa
from deepspeech_pt.export.sherpa_graphs import SHERPA_RATE, input_rate
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.text.error_rates import char_distance, word_distance


def in_sherpa(folder: Path, clips: list[np.ndarray], rate: int, online: bool) -> list[tuple]:
    """Each clip's text, and its labels' times."""
    files = {"model": str(folder / "model.onnx"), "tokens": str(folder / "tokens.txt")}
    results = []
    if online:
        recogniser = sherpa_onnx.OnlineRecognizer.from_nemo_ctc(
            **files, num_threads=1, sample_rate=rate
        )
    else:
        recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(**files)
    for clip in clips:
        stream = recogniser.create_stream()
        if online:
            stream.accept_waveform(rate, np.pad(clip, (0, int(0.7 * rate))))
            stream.input_finished()
            while recogniser.is_ready(stream):
                recogniser.decode_stream(stream)
        else:
            stream.accept_waveform(SHERPA_RATE, clip)
            recogniser.decode_stream(stream)
        result = recogniser.get_result_all(stream) if online else stream.result
        results.append((" ".join(result.text.split()), result.timestamps))
    return results


def error_rates(said: list[str], heard: list[str]) -> str:
    words = sum(map(word_distance, said, heard)) / sum(len(text.split()) for text in said)
    return f"WER {words:.2%}, CER {sum(map(char_distance, said, heard)) / len(''.join(said)):.2%}"


def digits_model(folder: Path) -> Path:
    flags = {"model": "conformer", "streaming": True, "audio_sample_rate": 8000, "epochs": 5}
    train(train_files=corpus("fsdd") / "train.csv", checkpoint_dir=folder, **flags)
    return folder


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint_dir", type=Path, nargs="?")
    parser.add_argument("test_file", type=Path, nargs="?", help="in the model's own spelling")
    arguments = parser.parse_args()
    stored = load_model(arguments.checkpoint_dir or digits_model(scratch))
    rows = list(read_rows(arguments.test_file or corpus("fsdd") / "test.csv"))
    description, said = stored.description, [row.transcript for row in rows]
    model, rate = AcousticModel(stored), input_rate(description)
    outputs = [model.log_probs(load(row.clip, description.features.sample_rate)) for row in rows]
    ours = [" ".join(greedy_text(output, description.alphabet).split()) for output in outputs]
    print(f"Our greedy decoding, {len(rows)} clips: {error_rates(said, ours)}", flush=True)
    starts = [
        np.flatnonzero((best != description.alphabet.blank) & (np.diff(best, prepend=-1) != 0))
        for best in (output.argmax(axis=1) for output in outputs)
    ]
    clips = [load(row.clip, rate) for row in rows]
    for precision in ("float32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            write_sherpa(stored, Path(folder, "model.onnx"), precision == "int8", {})
            started = time.process_time()
            results = in_sherpa(Path(folder), clips, rate, streams(description))
        speed = sum(map(len, clips)) / rate / (time.process_time() - started)
        shifts = [
            np.subtract(times, frames * description.seconds_per_output_frame)
            for (text, times), frames, own in zip(results, starts, ours, strict=True)
            if text == own and len(times) == len(frames)
        ]
        print(
            f"sherpa-onnx, {precision}: {error_rates(said, [text for text, _ in results])}, "
            f"{len(shifts)} clips the same, 95% of their labels within "
            f"{1000 * np.quantile(abs(np.concatenate(shifts)), 0.95):.0f} ms of our times, "
            f"{speed:.0f} x real time",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
