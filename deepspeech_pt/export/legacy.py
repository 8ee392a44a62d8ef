"""Exports for the original clients: .pb and .pbmm for deepspeech, .tflite for stt."""

import math
from pathlib import Path

import numpy as np

from deepspeech_pt.base.atomic import atomic_path
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.exported import ScorerRecord
from deepspeech_pt.checkpoints.tensorflow.frozen import freeze
from deepspeech_pt.checkpoints.tensorflow.graph_writer import write_pb, write_pbmm
from deepspeech_pt.checkpoints.tensorflow.tflite_writer import write_tflite
from deepspeech_pt.checkpoints.tensorflow.variables import variable_shapes
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.export.verification import verify_legacy

_MOST_BYTES = 2**31 - 2**24  # of one protobuf or flatbuffer, less room for the graph
_MOST_LABELS = 2**16 - 1
_MOST_UNROLLED_STEPS = 1024
_INT8_WARNING = 0.1  # mean distance from the checkpoint's probabilities, from 0 to 1


def check_legacy(
    description: ModelDescription, format: str, n_steps: int, batch_size: int = 1
) -> None:
    """Refuses what the format cannot hold or its client cannot run."""
    sizes = description.architecture
    if format not in sizes.export_formats:
        raise _refusal(format, f"holds DeepSpeech's network only, not {sizes.name}")
    assert isinstance(sizes, DeepSpeech)
    shapes = variable_shapes(sizes.n_hidden, len(description.alphabet), sizes.layer_norm)
    if format != "pbmm" and 4 * sum(map(math.prod, shapes.values())) > _MOST_BYTES:
        raise _refusal(format, f"holds 2 GB at most, too little for {sizes.n_hidden} units")
    if len(description.alphabet) > _MOST_LABELS:
        raise _refusal(format, f"holds {_MOST_LABELS} labels at most")
    if not 1 <= n_steps <= _MOST_UNROLLED_STEPS:
        raise _refusal(format, f"needs --n_steps from 1 to {_MOST_UNROLLED_STEPS}")
    if batch_size < 1 or (format == "tflite" and batch_size != 1):
        raise _refusal(format, f"cannot have --export_batch_size {batch_size}")
    features = description.features
    for flag, ms, samples in [
        ("--feature_win_len", features.win_len, features.window_samples),
        ("--feature_win_step", features.win_step, features.step_samples),
    ]:
        if ms != int(ms):
            raise _refusal(format, f"holds whole milliseconds only, not {flag} {ms:g}")
        if (in_client := int(features.sample_rate * (ms / 1000))) != samples:
            raise _refusal(format, f"would run {flag} {ms:g} as {in_client} samples, not {samples}")


def write_legacy(
    stored: StoredModel,
    format: str,
    target: Path,
    beam_width: int,
    n_steps: int,
    quantize: bool,
    *,
    batch_size: int = 1,
    language: str | None = None,
    scorer: ScorerRecord | None = None,
) -> None:
    """`quantize` applies to "tflite" only. `target` is replaced once the new file is verified."""
    check_legacy(stored.description, format, n_steps, batch_size)
    if not all(np.isfinite(array).all() for array in stored.weights.values()):
        raise InputError(f"{stored.source} holds NaN or infinity. Export an earlier checkpoint.")
    quantize = quantize and format == "tflite"
    frozen = freeze(stored, beam_width, quantize, language, scorer)
    with atomic_path(target) as partial:
        if format == "tflite":
            write_tflite(frozen, partial, n_steps)
        else:
            {"pb": write_pb, "pbmm": write_pbmm}[format](frozen, partial, n_steps, batch_size)
        del frozen
        distance = verify_legacy(partial, stored, n_steps, quantize)
    if distance > _INT8_WARNING:
        warn(
            f"With int8 weights the probabilities of {target} move by {distance:.2f}. Test it, "
            "or export it with --noexport_quantize."
        )
    if batch_size != 1:
        warn(f"{target} takes batches of {batch_size}, so the deepspeech client cannot run it.")


def _refusal(format: str, reason: str) -> InputError:
    return InputError(f"A .{format} model {reason}. Change that, or use --export_format onnx.")
