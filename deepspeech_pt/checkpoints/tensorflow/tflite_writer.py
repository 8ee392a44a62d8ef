"""Writes a .tflite for the stt client, with the LSTM unrolled as Coqui's exporter does."""

from pathlib import Path

import numpy as np
from tflite import ActivationFunctionType

from deepspeech_pt.checkpoints.tensorflow.frozen import (
    LAYER_NORM_EPSILON,
    LOWEST_FREQUENCY,
    MEL_CHANNELS,
    METADATA_PREFIX,
    FrontEnd,
    FrozenModel,
    Quantised,
)
from deepspeech_pt.checkpoints.tensorflow.tflite_builder import LiteGraph, Tensor
from deepspeech_pt.checkpoints.tensorflow.variables import COEFFICIENTS, LSTM, STACKED_FRAMES


def write_tflite(frozen: FrozenModel, file: Path, n_steps: int) -> None:
    graph = _Network(frozen)
    _add_front_end(graph, frozen.front_end)
    windows = graph.input("input_node", 1, n_steps, STACKED_FRAMES, COEFFICIENTS)
    hidden = graph.reshape(windows, n_steps, STACKED_FRAMES * COEFFICIENTS)
    for layer in ("layer_1", "layer_2", "layer_3"):
        hidden = _hidden_layer(graph, layer, hidden)
    hidden = _hidden_layer(graph, "layer_5", _lstm(graph, hidden))
    scores = graph.linear(hidden, "layer_6/weights", "layer_6/bias")
    graph.outputs.append(graph.apply("SOFTMAX", scores, name="logits", Beta=1.0))
    # Strings come last: the interpreter allocates nothing for operations after the first of them.
    for name, value in sorted(frozen.metadata.items(), key=lambda item: isinstance(item[1], bytes)):
        # The client runs the operation that yields each of these, so a bare constant will not do.
        constant = graph.text(value) if isinstance(value, bytes) else graph.integers([value])
        graph.outputs.append(graph.reshape(constant, 1, name=METADATA_PREFIX + name))
    file.write_bytes(graph.serialised())


class _Network(LiteGraph):
    """Each method adds an operation or a constant and returns its result."""

    def __init__(self, frozen: FrozenModel) -> None:
        super().__init__()
        self.relu_clip = frozen.relu_clip
        self.variables = {
            name: self.constant(values.steps.T, name, float(values.scale))
            if isinstance(values, Quantised)
            else self.constant(values.T, name)
            for name, values in frozen.variables.items()
        }

    def input(self, name: str, *shape: int) -> Tensor:
        self.inputs.append(self.tensor(shape, name))
        return self.inputs[-1]

    def integers(self, values: int | list[int]) -> Tensor:
        return self.constant(np.array(values, np.int32))

    def number(self, value: float) -> Tensor:
        return self.constant(np.array(value, np.float32))

    def apply(
        self,
        operation: str,
        *inputs: Tensor,
        shape: tuple[int, ...] = (),
        name: str = "",
        **options: object,
    ) -> Tensor:
        """The result has the first input's type, and by default its shape."""
        result = self.tensor(shape or inputs[0].shape, name, inputs[0].kind)
        self.add(operation, inputs, [result], **options)
        return result

    def reshape(self, source: Tensor, *shape: int, name: str = "") -> Tensor:
        return self.apply("RESHAPE", source, self.integers(list(shape)), shape=shape, name=name)

    def linear(self, source: Tensor, matrix: str, bias: str, rectify: bool = False) -> Tensor:
        return self.apply(
            "FULLY_CONNECTED",
            source,
            self.variables[matrix],
            self.variables[bias],
            shape=(source.shape[0], *self.variables[bias].shape),
            FusedActivationFunction=(
                ActivationFunctionType.RELU if rectify else ActivationFunctionType.NONE
            ),
        )

    def split(self, source: Tensor, parts: int, axis: int) -> list[Tensor]:
        shape = tuple(size // parts if at == axis else size for at, size in enumerate(source.shape))
        results = [self.tensor(shape) for _ in range(parts)]
        self.add("SPLIT", [self.integers(axis), source], results, NumSplits=parts)
        return results

    def join(self, parts: list[Tensor], axis: int) -> Tensor:
        shape = tuple(
            size * len(parts) if at == axis else size for at, size in enumerate(parts[0].shape)
        )
        return self.apply("CONCATENATION", *parts, shape=shape, Axis=axis)

    def row_means(self, source: Tensor) -> Tensor:
        shape = (source.shape[0], 1)
        return self.apply("MEAN", source, self.integers([1]), shape=shape, KeepDims=True)


def _add_front_end(graph: _Network, front_end: FrontEnd) -> None:
    window = front_end.window_samples
    spectrogram = graph.apply(
        "AudioSpectrogram",
        graph.reshape(graph.input("input_samples", window), window, 1),
        shape=(1, 1, (1 << (window - 1).bit_length()) // 2 + 1),
        window_size=window,
        stride=front_end.step_samples,
        magnitude_squared=True,
    )
    coefficients = graph.apply(
        "Mfcc",
        spectrogram,
        graph.integers(front_end.sample_rate),
        shape=(1, 1, COEFFICIENTS),
        lower_frequency_limit=LOWEST_FREQUENCY,
        upper_frequency_limit=float(front_end.upper_frequency),
        filterbank_channel_count=MEL_CHANNELS,
        dct_coefficient_count=COEFFICIENTS,
    )
    graph.outputs.append(graph.reshape(coefficients, 1, COEFFICIENTS, name="mfccs"))


def _hidden_layer(graph: _Network, layer: str, source: Tensor) -> Tensor:
    rectified = graph.linear(source, f"{layer}/weights", f"{layer}/bias", rectify=True)
    clipped = graph.apply("MINIMUM", rectified, graph.number(graph.relu_clip))
    if f"{layer}/LayerNorm/gamma" not in graph.variables:
        return clipped
    centred = graph.apply("SUB", clipped, graph.row_means(clipped))
    variance = graph.row_means(graph.apply("MUL", centred, centred))
    floored = graph.apply("ADD", variance, graph.number(LAYER_NORM_EPSILON))
    standard = graph.apply("MUL", centred, graph.apply("RSQRT", floored))
    scaled = graph.apply("MUL", standard, graph.variables[f"{layer}/LayerNorm/gamma"])
    return graph.apply("ADD", scaled, graph.variables[f"{layer}/LayerNorm/beta"])


def _lstm(graph: _Network, source: Tensor) -> Tensor:
    n_steps, units = source.shape
    cell, state = (graph.input(f"previous_state_{part}", 1, units) for part in "ch")
    states = []
    for frame in graph.split(source, n_steps, axis=0):
        gates = graph.linear(graph.join([frame, state], axis=1), f"{LSTM}/kernel", f"{LSTM}/bias")
        admit, candidate, keep, emit = graph.split(gates, 4, axis=1)
        kept = graph.apply("MUL", graph.apply("LOGISTIC", keep), cell)
        new = graph.apply("MUL", graph.apply("LOGISTIC", admit), graph.apply("TANH", candidate))
        cell = graph.apply("ADD", kept, new)
        state = graph.apply("MUL", graph.apply("LOGISTIC", emit), graph.apply("TANH", cell))
        states.append(state)
    graph.outputs.append(graph.reshape(cell, 1, units, name="new_state_c"))
    graph.outputs.append(graph.reshape(state, 1, units, name="new_state_h"))
    return graph.join(states, axis=0)
