"""DeepSpeech's variables, under TensorFlow's names and layouts, to and from our weights."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.checkpoints.tensorflow.containers import require
from deepspeech_pt.config.architectures import DeepSpeech

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
HIDDEN_LAYERS = ("layer_1", "layer_2", "layer_3", "layer_5")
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
