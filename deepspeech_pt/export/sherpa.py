"""model.onnx and tokens.txt for sherpa-onnx, which runs on phones, in browsers and on a Pi."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from deepspeech_pt.audio.reading import resample
from deepspeech_pt.base.atomic import all_or_none, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.exported import SHERPA_KEY, tokens_file
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.export import sherpa_graphs as graphs
from deepspeech_pt.export.onnx_file import network_graph, save_verified
from deepspeech_pt.export.verification import in_torch, probes, require_match, whole
from deepspeech_pt.text.alphabet import Alphabet

_MOST_PHASES = 640  # of the resampling filter, whose size grows as their square
_DROPPED_SYMBOLS = ("SIL", "</s>")  # sherpa-onnx leaves them out of the text


def check_sherpa(description: ModelDescription) -> None:
    rate = description.features.sample_rate
    phases = rate // math.gcd(rate, graphs.SHERPA_RATE)
    if rate < graphs.SHERPA_RATE and phases > _MOST_PHASES and not streams(description):
        raise InputError(
            f"A sherpa model cannot resample to {rate} Hz. Make --audio_sample_rate a multiple of "
            "25, or use --export_format onnx."
        )


def streams(description: ModelDescription) -> bool:
    """There a stream's features come of its filter banks, and of nothing else."""
    features, chunking = description.features, description.architecture.chunking
    return bool(
        chunking
        and not (chunking.history or chunking.look_ahead)
        and description.architecture.stride == 2
        and (features.kind, features.win_len, features.win_step)
        == (graphs.NEMO.kind, graphs.NEMO.win_len, graphs.NEMO.win_step)
    )


def how_to_load(description: ModelDescription) -> str:
    files, rate = "model='model.onnx', tokens='tokens.txt'", graphs.input_rate(description)
    if streams(description):
        files += f", sample_rate={rate}" * (rate != graphs.SHERPA_RATE)
        version = "That needs sherpa-onnx 2.0.1 or later. " * (rate != graphs.SHERPA_RATE)
        return (
            f"Load it with sherpa_onnx.OnlineRecognizer.from_nemo_ctc({files}). "
            f"{version}End a stream with 0.7 s of zeros."
        )
    text = f"Load it with sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc({files})."
    if rate != graphs.SHERPA_RATE:
        text += f" Give it audio at {rate} Hz, and tell accept_waveform that the rate is 16000."
    if (share := description.seconds_per_output_frame / graphs.CLIP_FRAME) < 0.999:
        text += f" Multiply its timestamps by {share:.4g}."
    return text


def write_sherpa(
    stored: StoredModel, target: Path, quantize: bool, card: Mapping[str, str]
) -> None:
    description = stored.description
    network = network_graph(stored, quantize)
    metadata = {**card, SHERPA_KEY: how_to_load(description)}
    if streams(description):
        metadata |= _stream_metadata(description, graphs.state_shapes(network))
        graph, verify = graphs.streaming_graph(network, description), _verify_stream
    else:
        graph, verify = graphs.whole_clip_graph(network, description), _verify_clips
    del network
    with all_or_none():
        save_verified(graph, metadata, target, partial(verify, stored, quantize))
        write_atomically(tokens_file(target), tokens_text(description.alphabet))
    if graphs.input_rate(description) != graphs.SHERPA_RATE:
        warn(
            f"This model needs audio at {graphs.input_rate(description)} Hz, and sherpa-onnx's "
            "ready-made apps give 16000. Train with --audio_sample_rate 16000 to use those."
        )


def tokens_text(alphabet: Alphabet) -> str:
    """Of two lines with one symbol or one number, sherpa-onnx looks up the first."""
    unused = len(alphabet) + 1
    if alphabet.bytes_mode:  # it reads <0xNN> as a byte only if all 256 are listed, in order
        symbols = [(f"<0x{byte:02X}>", byte) for byte in range(256)]
    else:
        symbols = [(name, unused) for name in _DROPPED_SYMBOLS if name in alphabet.labels]
        for number, label in enumerate(alphabet.labels, 1):
            symbols.append((re.sub(r"\s", "▁", label, flags=re.ASCII), number))
        # It takes an alphabet whose highest byte is 0xC6, as in ƙ or ơ, for byte-level BPE.
        if max(b"".join(symbol.removeprefix("▁").encode() for symbol, _ in symbols)) == 0xC6:
            symbols.append(("<∅>", unused))
    return "".join(f"{symbol} {number}\n" for symbol, number in [("<blk>", 0), *symbols])


def _stream_metadata(description: ModelDescription, state: list[list[int]]) -> dict[str, str]:
    chunking = description.architecture.chunking
    assert chunking
    values = {
        "window_size": chunking.chunk + 1,
        "chunk_shift": chunking.chunk,
        "subsampling_factor": 2 * description.architecture.stride,
        "vocab_size": len(description.alphabet),
        **{f"cache_last_{kind}_dim{axis}": 1 for kind in ("channel", "time") for axis in (1, 2, 3)},
        "cache_last_channel_dim3": sum(map(math.prod, state)),
    }
    return {key: str(value) for key, value in values.items()}


def _verify_clips(stored: StoredModel, quantized: bool, file: Path) -> None:
    """Feeds the graph as sherpa-onnx does."""
    description, session, reference = stored.description, _session(file), in_torch(stored)
    rate, fed_rate = description.features.sample_rate, graphs.input_rate(description)
    repeats = max(description.seconds_per_output_frame / graphs.CLIP_FRAME, 1)
    found, expected = [], []
    for clip in probes(description):
        clip = resample(clip - clip.mean(), rate, fed_rate)
        scaled = clip / np.sqrt(clip.var() + np.float32(graphs.VARIANCE_EPSILON))
        scores = session.run(None, {"scaled_samples": scaled[None]})[0][0]
        expected.append(whole(reference, resample(clip, fed_rate, rate)))
        slots = ((np.arange(len(expected[-1])) + 0.5) * repeats).astype(int)
        found.append(np.roll(scores[slots[slots < len(scores)]], -1, axis=1))
    # Two resamplers differ near half the rate.
    require_match(found, expected, stored, "sherpa", quantized, roughly=rate != fed_rate)


def _verify_stream(stored: StoredModel, quantized: bool, file: Path) -> None:
    """Each frame that the graph keeps must be one of the network's, from that chunk."""
    description, session, reference = stored.description, _session(file), in_torch(stored)
    assert description.architecture.chunking
    chunk, weights = (
        description.architecture.chunking.chunk,
        graphs.from_nemo_banks(description.features),
    )
    # Banks that a probe's features could have come of.
    power = np.exp(reference.features(np.concatenate(probes(description))))
    banks = np.log(power @ (weights > 0) / (weights.sum(axis=0) + 1e-3) + graphs.NEMO_GUARD)
    power = (np.exp(banks[:-1] / 4 + banks[1:] * 3 / 4) - graphs.NEMO_GUARD) @ weights.T
    features = np.log(np.maximum(power, graphs.ENERGY_FLOORS["log_mel"]))

    names = [tensor.name for tensor in session.get_inputs()]
    caches = [np.zeros((1, *tensor.shape[1:]), np.float32) for tensor in session.get_inputs()[2:4]]
    lengths, state = np.zeros(1, np.int64), reference.runtime.initial_state(1)
    found, nearest = [], []
    for start in range(0, len(banks) - chunk, chunk):
        inputs = [banks[start : start + chunk + 1].T[None], lengths, *caches, lengths]
        scores, _, *caches, _ = session.run(None, dict(zip(names, inputs, strict=True)))
        log_probs, state = reference.runtime.step(features[None, start : start + chunk], state)
        found.append(np.roll(scores[0], -1, axis=1))
        distances = np.square(found[-1][:, None] - log_probs[0]).sum(axis=2)
        nearest.append(log_probs[0, distances.argmin(axis=1)])
    require_match(found, nearest, stored, "sherpa", quantized)


def _session(file: Path) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
