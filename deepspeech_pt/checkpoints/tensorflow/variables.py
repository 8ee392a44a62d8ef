"""DeepSpeech's variables and alphabets, as its files name and lay them out, to and from ours."""

import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.tensorflow.containers import require
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.text.alphabet import Alphabet

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
HIDDEN_LAYERS = ("layer_1", "layer_2", "layer_3", "layer_5")
_PRIVATE_USE = 0xF0000


STACKED_FRAMES = 2 * DeepSpeech.context + 1
COEFFICIENTS = FeatureSettings().width

Variables = Mapping[str, Floats]

_OUR_KEYS = {
    **{
        f"{layer}/{theirs}": f"{layer}.{ours}"
        for layer in HIDDEN_LAYERS
        for theirs, ours in {
            "weights": "linear.weight",
            "bias": "linear.bias",
            "LayerNorm/gamma": "norm.weight",
            "LayerNorm/beta": "norm.bias",
        }.items()
    },
    "layer_6/weights": "layer_6.weight",
    "layer_6/bias": "layer_6.bias",
}
VARIABLE_NAMES = (*_OUR_KEYS, f"{LSTM}/kernel", f"{LSTM}/bias")
_ANY_LAYERS_VARIABLE = re.compile(r"(layer_|cudnn_lstm/).*/(weights|bias|kernel|gamma|beta)")
_TRANSPOSE_BAND = 64  # rows


def is_variable(name: str) -> bool:
    """Also of layers that a fork has added, so that `measure` can refuse those."""
    return bool(_ANY_LAYERS_VARIABLE.fullmatch(name))


def variable_shapes(n_hidden: int, labels: int, layer_norm: bool) -> dict[str, tuple[int, ...]]:
    shapes = {f"{LSTM}/kernel": (2 * n_hidden, 4 * n_hidden), f"{LSTM}/bias": (4 * n_hidden,)}
    for layer in HIDDEN_LAYERS:
        inputs = STACKED_FRAMES * COEFFICIENTS if layer == "layer_1" else n_hidden
        shapes[f"{layer}/weights"] = (inputs, n_hidden)
        vectors = ["bias", "LayerNorm/gamma", "LayerNorm/beta"] if layer_norm else ["bias"]
        shapes |= {f"{layer}/{vector}": (n_hidden,) for vector in vectors}
    return shapes | {"layer_6/weights": (n_hidden, labels + 1), "layer_6/bias": (labels + 1,)}


def measure(variables: Variables) -> tuple[DeepSpeech, int]:
    """The network's sizes and its number of labels, once every variable is seen to fit them."""
    for name in ("layer_1/bias", "layer_6/bias"):
        require(name in variables and variables[name].size, f"it has no {name}")
    n_hidden, labels = variables["layer_1/bias"].size, variables["layer_6/bias"].size - 1
    layer_norm = any("/LayerNorm/" in name for name in variables)
    shapes = variable_shapes(n_hidden, labels, layer_norm)
    for name, shape in shapes.items():
        require(name in variables, f"it has no {name}")
        found = variables[name]
        require(found.shape == shape, f"{name} has the shape {found.shape}, not {shape}")
        require(found.dtype == np.float32, f"{name} is not float32")
    for name in variables:
        require(name in shapes, f"{name} is no part of DeepSpeech's network")
    return DeepSpeech(n_hidden, layer_norm), labels


def to_parameters(variables: Variables) -> dict[str, Floats]:
    """Our keys and layouts for whichever variables are there. Adam's moments convert alike."""
    found = {
        key: transposed(variables[name]) for name, key in _OUR_KEYS.items() if name in variables
    }
    if (kernel := variables.get(f"{LSTM}/kernel")) is not None:
        for key, rows in zip(("ih", "hh"), np.split(kernel, 2), strict=True):
            found[f"lstm.weight_{key}_l0"] = _swap_gates(transposed(rows))
    if (bias := variables.get(f"{LSTM}/bias")) is not None:
        found["lstm.bias_ih_l0"] = _swap_gates(bias)
    return found


def to_weights(variables: Variables) -> dict[str, Floats]:
    """DeepSpeech does not normalise its features, and its LSTM has one bias."""
    return to_parameters(variables) | {
        "feature_mean": np.zeros(COEFFICIENTS, np.float32),
        "feature_scale": np.ones(COEFFICIENTS, np.float32),
        "lstm.bias_hh_l0": np.zeros_like(variables[f"{LSTM}/bias"]),
    }


def to_variables(weights: Mapping[str, Floats]) -> dict[str, Floats]:
    """The feature normalisation must already be folded into `weights`. Matrices are views."""
    kernel = np.hstack([weights["lstm.weight_ih_l0"], weights["lstm.weight_hh_l0"]])
    return {name: weights[key].T for name, key in _OUR_KEYS.items() if key in weights} | {
        f"{LSTM}/kernel": _swap_gates(kernel).T,
        f"{LSTM}/bias": _swap_gates(weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]),
    }


def fold_normalisation(weights: Mapping[str, Floats]) -> dict[str, Floats]:
    """The same function, with the features' mean and scale moved into the first layer."""
    mean, scale = weights["feature_mean"], weights["feature_scale"]
    kernel = weights["layer_1.linear.weight"].astype(np.float64)  # [units, stacked frames * width]
    stacked_frames = kernel.shape[1] // len(mean)
    kernel *= np.tile(scale, stacked_frames)
    bias = weights["layer_1.linear.bias"] - kernel @ np.tile(mean, stacked_frames)
    return {
        **weights,
        "feature_mean": np.zeros_like(mean),
        "feature_scale": np.ones_like(scale),
        "layer_1.linear.weight": kernel.astype(np.float32),
        "layer_1.linear.bias": bias.astype(np.float32),
    }


def transposed(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous copy of `array.T`, made in bands: NumPy's own copy thrashes the cache."""
    if array.T.flags.c_contiguous:
        return array.T.copy()
    result = np.empty(array.T.shape, array.dtype)
    for start in range(0, len(array), _TRANSPOSE_BAND):
        result[..., start : start + _TRANSPOSE_BAND] = array[start : start + _TRANSPOSE_BAND].T
    return result


def _swap_gates(rows: Floats) -> Floats:
    """Between TensorFlow's order (input, cell, forget, output) and torch's, either way."""
    first, second, third, last = np.split(rows, 4)
    return np.concatenate([first, third, second, last])


_STRAY_LINE = re.compile(r"[\s\ufeff]")


def serialise_alphabet(alphabet: Alphabet) -> bytes:
    return struct.pack("<H", len(alphabet)) + b"".join(
        struct.pack("<HH", index, len(label)) + label
        for index, label in enumerate(alphabet.label_bytes)
    )


def deserialise_alphabet(content: bytes) -> Alphabet:
    (count,), position = struct.unpack_from("<H", content), 2
    by_index = {}  # written in the order of a hash table
    for _ in range(count):
        index, length = struct.unpack_from("<HH", content, position)
        position += 4 + length
        by_index[index] = content[position - length : position]
    is_whole = position == len(content) and sorted(by_index) == list(range(count))
    require(is_whole, "its alphabet is incomplete")
    labels = tuple(by_index[index] for index in range(count))
    if labels == Alphabet.of_bytes().label_bytes:
        return Alphabet.of_bytes()
    return _without_dead_labels([label.decode() for label in labels])


def alphabet_as_trained(file: Path, labels: int) -> Alphabet | None:
    """The reading of `file` that has this many labels, if there is one.

    DeepSpeech made a label of any line but a comment: a repeated one, a comment behind a byte-order
    mark, and until 0.7 an empty one.
    """
    with suppress(InputError):
        if len(alphabet := Alphabet.from_file(file)) == labels:
            return alphabet
    with suppress(UnicodeDecodeError):
        lines = file.read_text(encoding="utf-8").removesuffix("\n").split("\n")
        listed = ["#" if line == "\\#" else line for line in lines if not line.startswith("#")]
        for reading in ([line for line in listed if line], listed):
            if len(reading) == labels:
                return _without_dead_labels(reading)
    return None


def english_alphabet() -> Alphabet:
    """The default of DeepSpeech's trainer, and the alphabet of the released English models."""
    return Alphabet(tuple(" abcdefghijklmnopqrstuvwxyz'"))


def placeholder_alphabet(labels: int) -> Alphabet:
    """For an output layer whose labels are unknown."""
    return Alphabet(tuple(map(_placeholder, range(labels))))


def _without_dead_labels(labels: Sequence[str]) -> Alphabet:
    """No transcript reached a stray line, nor any but the last of a repeated one.

    They keep their places, because a scorer knows labels by their numbers.
    """
    trained = {
        label: index
        for index, label in enumerate(labels)
        if len(label) == 1 or (label and not _STRAY_LINE.search(label))
    }
    return Alphabet(
        tuple(
            label if trained.get(label) == index else _placeholder(index)
            for index, label in enumerate(labels)
        )
    )


def _placeholder(index: int) -> str:
    """A character that no transcript holds."""
    return chr(_PRIVATE_USE + index)
