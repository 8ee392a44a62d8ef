#!/usr/bin/env python3
"""A frozen encoder's speed as ds-train runs it, beside transformers, in processor time on one core.

usage: encoding.py RUN DEV.csv

RUN is a run with a frozen Whisper or w2v-BERT. For each rounding that this CPU has, the error is
the encodings' distance from float32's, in deviations of a channel, and the CER that of the run's
head on them, greedily. transformers gets one window: 30 s of speech for Whisper, and else 10.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.checkpoint import read_newest
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.encoder_cache import EncoderCache
from deepspeech_pt.models.devices import quick_roundings
from deepspeech_pt.text.error_rates import char_distance, char_length
from deepspeech_pt.training.stages.encode import encoder_of, fill

CPU, RATE = torch.device("cpu"), 16000


def ours(
    stored: StoredModel, index: CorpusIndex, rounding: Rounding | None, folder: Path
) -> tuple[float, float, Any]:
    """Times real time, the CER, and all the frames."""
    cache = EncoderCache.of(stored, folder, rounding)
    assert cache
    network, started = encoder_of(stored, cache, CPU), time.process_time()
    fill(cache, network, [(index, 1.0, np.argsort(-index.samples))])
    speed = index.samples.sum() / RATE / (time.process_time() - started)
    errors, length, frames = 0, 0, []
    for row in index.rows():
        output = cache.read(row.clip, 1.0)
        assert output and row.transcript
        frames.append(torch.tensor(output.frames).float())
        lengths = torch.tensor([cache.sizes.fewest_input_frames(len(output.frames))])
        path = network.from_encoder_outputs(frames[-1][None], lengths)[0].argmax(1)
        labels, alphabet = path.unique_consecutive().tolist(), stored.description.alphabet
        text = alphabet.decode([label for label in labels if label != alphabet.blank])
        errors += char_distance(row.transcript, " ".join(text.split()))
        length += char_length(row.transcript)
    return speed, errors / length, torch.cat(frames)


def theirs(sizes: Encoder, speech: Any, dtype: torch.dtype) -> float:
    library: Any = transformers
    is_whisper, name = sizes.model_type == "whisper", sizes.pretrained
    layers = {"encoder_layers" if is_whisper else "num_hidden_layers": sizes.encoder_layers}
    model = library.AutoModel.from_pretrained(name, dtype=dtype, **layers)
    extractor, seconds = (
        library.AutoFeatureExtractor.from_pretrained(name),
        30 if is_whisper else 10,
    )
    times = []
    for _ in range(3):
        started = time.process_time()
        inputs = extractor(speech[: seconds * RATE], sampling_rate=RATE, return_tensors="pt")
        (model.encoder if is_whisper else model)(inputs.input_features.to(dtype))
        times.append(time.process_time() - started)
    return seconds / min(times)


@torch.no_grad()
def main(run: Path, manifest: Path, folder: Path) -> None:
    torch.set_num_threads(1)
    stored = read_newest(run, ("best", "latest")).model
    sizes = stored.description.architecture
    assert isinstance(sizes, Encoder)
    index = load_set([manifest], stored.description, CheckSettings(), name=manifest.name)
    quick = quick_roundings(CPU)
    exact = None
    for rounding in (None, *(r for r in sizes.roundings if r in quick or (quick and r == "int7"))):
        speed, cer, frames = ours(stored, index, rounding, folder)
        exact = frames if exact is None else exact
        error = ((frames - exact).std(0) / exact.std(0)).mean()
        print(
            f"{rounding or 'float32'}: {speed:.1f} times real time, "
            f"error {error:.3f}, CER {cer:.2%}"
        )
    speech = np.concatenate([load(row.clip, RATE) for row in index.rows()])
    for dtype in (torch.float32, *[torch.bfloat16] * ("bfloat16" in quick)):
        print(f"transformers in {dtype}: {theirs(sizes, speech, dtype):.1f} times real time")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as work:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(work))
