"""Runs a written export, and compares it with the torch network that it was made from."""

from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.exported import read_onnx
from deepspeech_pt.checkpoints.tensorflow.variables import fold_normalisation, to_variables
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.runtime import TorchRuntime

_PROBE_SECONDS = (1.3, 0.7)  # two lengths, so that the batch holds padding
_STREAM_PIECES = 3

# The error allowed in the log-probabilities: a share of how much they vary over time, plus a
# floor for a model whose output hardly varies. Wrong or misplaced weights give a share near 1.
_FLOAT_TOLERANCE = (0.002, 1e-4)
_INT8_TOLERANCE = (0.5, 0.03)  # wav2vec 2.0 is unsure of the probes, and reaches a share of 0.3
_LOG_FLOOR = -60  # a graph that gives probabilities loses those near e^-100


def verify_onnx(stored: StoredModel, quantized: bool, file: Path) -> None:
    """Reload the file as a user would, and run it batched and, if it can, streamed."""
    exported, reference = AcousticModel(read_onnx(file)), in_torch(stored)
    if exported.description != stored.description:
        raise _mismatch("it describes another model", stored, "ONNX", quantized=False)
    clips = probes(stored.description)
    # A captured graph is likeliest to fail at the shortest length.
    clips.append(clips[0][-stored.description.fewest_samples :])
    expected = [whole(reference, clip) for clip in clips]
    found = exported.log_probs_batch(clips)
    if exported.streams:
        expected.append(expected[0])
        found.append(_streamed(exported, clips[0]))
    require_match(found, expected, stored, "ONNX", quantized)


def probes(description: ModelDescription) -> list[Floats]:
    return [_speech_like(seconds, description.features.sample_rate) for seconds in _PROBE_SECONDS]


def require_match(
    found: list[Floats],
    expected: list[Floats],
    stored: StoredModel,
    format: str,
    quantized: bool,
    roughly: bool = False,
) -> None:
    tolerance = _INT8_TOLERANCE if quantized or roughly else _FLOAT_TOLERANCE
    if problem := _difference(found, expected, *tolerance):
        raise _mismatch(problem, stored, format, quantized)


def _mismatch(problem: str, stored: StoredModel, format: str, quantized: bool) -> InputError:
    remedy = "Export it without --export_quantize." if quantized else "Please report this."
    return InputError(
        f"The {format} export does not match {stored.source}: {problem}. It was not kept. {remedy}"
    )


def verify_legacy(file: Path, stored: StoredModel, n_steps: int, quantized: bool) -> float:
    """Run a .pb, .pbmm or .tflite. Returns how far its probabilities moved, from 0 to 1.

    With int8 weights, each must be the nearest step to the original, and the graph must compute
    what the network does with those weights.
    """
    from deepspeech_pt.checkpoints.tensorflow.exports import read_legacy_export
    from deepspeech_pt.checkpoints.tensorflow.interpreter import Interpreter

    written, features = read_legacy_export(file), stored.description.features
    seconds = max(_PROBE_SECONDS[1], 1.5 * n_steps * features.step_samples / features.sample_rate)
    clip = _speech_like(seconds + features.win_len / 1000, features.sample_rate)
    original = whole(in_torch(stored), clip)
    expected = np.maximum(whole(in_torch(written), clip) if quantized else original, _LOG_FLOOR)
    try:
        found = Interpreter(file.read_bytes()).probabilities(clip, features.step_samples)
        log_probs = np.log(np.maximum(found, np.exp(_LOG_FLOOR)))
        problem = _difference([log_probs], [expected], *_FLOAT_TOLERANCE)
    except (LookupError, ValueError) as error:
        problem = f"its graph does not run ({error!r})"
    if written.description != stored.description:
        problem = "it describes another model"
    if problem := problem or (_misrounded(written, stored) if quantized else ""):
        raise InputError(
            f"The {file.suffix} export does not match {stored.source}: {problem}. It was not kept. "
            "Export as onnx, and please report this."
        )
    return float(np.abs(found - np.exp(original)).sum(axis=-1).mean() / 2)


def in_torch(stored: StoredModel) -> AcousticModel:
    with torch.random.fork_rng(devices=[]):  # building a network draws weights
        return AcousticModel(stored, TorchRuntime.of(stored))


def _misrounded(written: StoredModel, stored: StoredModel) -> str:
    from deepspeech_pt.checkpoints.tensorflow.frozen import INPUT_SCALES

    found = to_variables(written.weights)
    for name, values in to_variables(fold_normalisation(stored.weights)).items():
        scales = INPUT_SCALES[name][:, None] if name in INPUT_SCALES else 1
        step = np.abs(values / scales).max() / 127
        if not np.abs((found[name] - values) / scales).max() <= 0.501 * step:
            return f"{name} is more than half an int8 step from the original"
    return ""


def _difference(found: list[Floats], expected: list[Floats], share: float, floor: float) -> str:
    if [part.shape for part in found] != [part.shape for part in expected]:
        return "its output has another shape"
    ours, theirs = np.concatenate(found), np.concatenate(expected)
    error = np.sqrt(np.mean(np.square(ours - theirs)))
    allowed = share * np.sqrt(theirs.var(axis=0).mean()) + floor
    if error <= allowed:  # false for NaN
        return ""
    return f"log-probabilities differ by {error:.3g}, where {allowed:.3g} is allowed"


def whole(model: AcousticModel, clip: Floats) -> Floats:
    """As training sees it, and so never in steps."""
    features = model.features(clip)
    return model.runtime.run(features[None], np.array([len(features)])).squeeze(0)


def _streamed(model: AcousticModel, clip: Floats) -> Floats:
    stream, parts = model.stream(), []
    for piece in np.array_split(clip, _STREAM_PIECES):
        stream.feed(piece)
        parts.append(stream.take())
    return np.concatenate([*parts, stream.rest()])


def _speech_like(seconds: float, rate: int) -> Floats:
    """Syllables of a gliding voice with moving formants, between bursts of noise."""
    time = np.arange(int(seconds * rate)) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * time / seconds)
    harmonics = np.arange(1, 26)[:, None]
    formants = [550 + 250 * np.sin(9 * time), 1600 + 600 * np.cos(13 * time)]
    gains = sum(1 / (1 + ((harmonics * pitch - formant) / 120) ** 2) for formant in formants)
    voice = np.sum(gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / rate), axis=0)
    syllables = np.sin(2 * np.pi * 3 * time)
    noise = np.random.default_rng(0).standard_normal(len(time))
    mixed = 0.1 * voice * syllables.clip(0) + noise * (0.002 - 0.02 * syllables.clip(None, 0))
    samples: Floats = mixed.astype(np.float32)
    return samples
