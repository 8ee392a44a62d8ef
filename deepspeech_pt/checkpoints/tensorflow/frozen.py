"""What DeepSpeech's three export formats have in common, to and from a stored model.

The formats have no checksums. Our own exports add a seal: one more constant, with the model's
description and a checksum. For other files we can only check that the content is plausible.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.checksums import crc32c
from deepspeech_pt.checkpoints.exported import ScorerRecord
from deepspeech_pt.checkpoints.tensorflow.containers import require
from deepspeech_pt.checkpoints.tensorflow.variables import (
    COEFFICIENTS,
    STACKED_FRAMES,
    deserialise_alphabet,
    fold_normalisation,
    measure,
    serialise_alphabet,
    to_variables,
    to_weights,
)
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import ModelDescription, StoredModel

METADATA_PREFIX = "metadata_"
LAYER_NORM_EPSILON = 1e-12
MEL_CHANNELS, LOWEST_FREQUENCY = 40, 20.0

_GRAPH_VERSION, _OLDEST_GRAPH_VERSION = 6, 5
_SEAL = "deepspeech_pt"
# The client rounds a layer's inputs to one scale, and the first coefficients are far the largest.
# So the graph shrinks them, and their int8 weights grow to match.
_LIFTER = np.minimum(np.arange(1, COEFFICIENTS + 1, dtype=np.float32) / 8, 1)
INPUT_SCALES = {"layer_1/weights": np.tile(_LIFTER, STACKED_FRAMES)}
_INT8_PEAK = 127
_LARGEST_WEIGHT = 1e6
_ZERO_RUN = 128  # weights: a disk sector


@dataclass(frozen=True)
class Quantised:
    steps: NDArray[np.int8]
    scale: np.float32
    input_scales: Floats | None = None  # one for each row

    def as_floats(self) -> Floats:
        values: Floats = self.steps * self.scale
        return values if self.input_scales is None else values * self.input_scales[:, None]


@dataclass(frozen=True)
class FrontEnd:
    """The settings of the graph's AudioSpectrogram and Mfcc operations."""

    sample_rate: int
    window_samples: int
    step_samples: int
    upper_frequency: float


@dataclass(frozen=True)
class FrozenModel:
    variables: Mapping[str, Floats | Quantised]  # TensorFlow's names and layouts
    relu_clip: float
    front_end: FrontEnd
    metadata: Mapping[str, int | bytes]  # named without METADATA_PREFIX

    def size_of(self, name: str) -> int:
        values = self.variables[name]
        return (values.steps if isinstance(values, Quantised) else values).size


def freeze(
    stored: StoredModel,
    beam_width: int,
    quantize: bool,
    language: str | None,
    scorer: ScorerRecord | None = None,
) -> FrozenModel:
    description, features = stored.description, stored.description.features
    assert isinstance(description.architecture, DeepSpeech)
    # Every matrix: even one small float32 product wakes the client's threads, which then spin.
    variables = {
        name: _quantise(values, INPUT_SCALES.get(name)) if quantize and values.ndim == 2 else values
        for name, values in to_variables(fold_normalisation(stored.weights)).items()
    }
    document = json.dumps(description.to_json() | {"scorer": scorer and asdict(scorer)}).encode()
    metadata: dict[str, int | bytes] = {
        _SEAL: _checksum(document, to_weights(_as_floats(variables))) + document,
        **({"language": language.encode()} if language else {}),
        "version": _GRAPH_VERSION,
        "sample_rate": features.sample_rate,
        "feature_win_len": int(features.win_len),
        "feature_win_step": int(features.win_step),
        "beam_width": beam_width,
        "alphabet": serialise_alphabet(description.alphabet),
    }
    front_end = FrontEnd(
        features.sample_rate,
        features.window_samples,
        features.step_samples,
        features.upper_frequency or features.sample_rate / 2,
    )
    return FrozenModel(variables, description.architecture.relu_clip, front_end, metadata)


def thaw(frozen: FrozenModel, source: Path) -> StoredModel:
    """Raises Damage."""
    require(_number(frozen, "version") >= _OLDEST_GRAPH_VERSION, "it is older than release 0.6")
    variables = _as_floats(frozen.variables)
    sizes, labels = measure(variables)
    alphabet = deserialise_alphabet(_text(frozen, "alphabet"))
    require(len(alphabet) == labels, "its alphabet does not fit its output layer")
    require(0 < frozen.relu_clip < np.inf, "its ReLU ceiling is not a positive number")
    description = ModelDescription(
        replace(sizes, relu_clip=frozen.relu_clip), alphabet, _features(frozen)
    )
    weights = to_weights(variables)
    if _SEAL in frozen.metadata:
        checksum, document = _text(frozen, _SEAL)[:8], _text(frozen, _SEAL)[8:]
        require(checksum == _checksum(document, weights), "its checksum is wrong")
        description = ModelDescription.from_json(json.loads(document), source)
    else:
        for name, values in frozen.variables.items():
            require(_is_plausible(values), f"{name} holds values that no training gives")
    beam_width = _number(frozen, "beam_width") if "beam_width" in frozen.metadata else 0
    return StoredModel(description, weights, source, beam_width=max(beam_width, 0) or None)


def scorer_record(frozen: FrozenModel) -> ScorerRecord | None:
    is_ours = _SEAL in frozen.metadata
    return ScorerRecord.within(json.loads(_text(frozen, _SEAL)[8:])) if is_ours else None


def one_relu_clip(ceilings: list[np.float32]) -> float:
    """As it was typed: the shortest decimal that gives this float32."""
    require(len(set(ceilings)) == 1, "its layers do not share one ReLU ceiling")
    return float(str(ceilings[0]))


def _features(frozen: FrozenModel) -> FeatureSettings:
    front_end, rate = frozen.front_end, _number(frozen, "sample_rate")
    features = FeatureSettings(
        sample_rate=rate,
        win_len=_number(frozen, "feature_win_len"),
        win_step=_number(frozen, "feature_win_step"),
        upper_frequency=None
        if front_end.upper_frequency == rate / 2
        else front_end.upper_frequency,
    )
    require(
        front_end.sample_rate == rate
        and abs(front_end.window_samples - features.window_samples) <= 1
        and abs(front_end.step_samples - features.step_samples) <= 1,
        "its feature settings contradict each other",
    )
    return features


def _number(frozen: FrozenModel, name: str) -> int:
    value = frozen.metadata.get(name)
    require(isinstance(value, int), f"it has no {METADATA_PREFIX}{name}")
    return cast(int, value)


def _text(frozen: FrozenModel, name: str) -> bytes:
    value = frozen.metadata.get(name)
    require(isinstance(value, bytes), f"it has no {METADATA_PREFIX}{name}")
    return cast(bytes, value)


def _quantise(values: Floats, input_scales: Floats | None) -> Quantised:
    values = values if input_scales is None else values / input_scales[:, None]
    scale = np.float32(np.abs(values).max() / _INT8_PEAK or 1)
    return Quantised(np.rint(values / scale).astype(np.int8), scale, input_scales)


def _as_floats(variables: Mapping[str, Floats | Quantised]) -> dict[str, Floats]:
    with np.errstate(all="ignore"):  # a damaged scale is reported later
        return {
            name: values.as_floats() if isinstance(values, Quantised) else values
            for name, values in variables.items()
        }


def _is_plausible(values: Floats | Quantised) -> bool:
    """Random bytes give huge floats or the unused -128; an unfinished download leaves zeros."""
    if isinstance(values, Quantised):
        return bool(values.steps.min() >= -_INT8_PEAK and 0 < values.scale < _LARGEST_WEIGHT)
    if not (values.min() > -_LARGEST_WEIGHT and values.max() < _LARGEST_WEIGHT):
        return False
    stored_order = values.ravel("K")
    runs = stored_order[: len(stored_order) // _ZERO_RUN * _ZERO_RUN].reshape(-1, _ZERO_RUN)
    return values.ndim == 1 or bool(runs.any(axis=1).all())


def _checksum(document: bytes, weights: Mapping[str, Floats]) -> bytes:
    pieces = chain([document], (weights[key].tobytes() for key in sorted(weights)))
    return f"{crc32c(pieces):08x}".encode()
