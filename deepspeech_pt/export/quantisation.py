"""Rewrites a captured ONNX graph for int8 weights."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.models.int8 import FEWEST_TO_ROTATE, MIXED_CHANNELS, hadamard
from deepspeech_pt.models.onnx_builder import GraphBuilder

# Weights in a tensor.
_FEWEST_TO_STORE = 4096  # fewer would cost accuracy and save nothing
_FEWEST_TO_MULTIPLY = 1 << 16  # with fewer, rounding the inputs takes longer than int8 saves
_FEWEST_TO_HALVE = 1 << 19  # more than the transforms of the features, which need their bits

_FLOAT = onnx.TensorProto.FLOAT


def quantise(graph: onnx.GraphProto, *, padded: bool = False) -> None:
    """Large products run in int8. Other weights are only stored small, and run in float32."""
    weights = {t.name: t for t in graph.initializer if math.prod(t.dims) >= _FEWEST_TO_STORE}
    builder = Int8Graph("int8")
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm", "Conv") and node.input[1] in weights:
            node = builder.rewritten(node, numpy_helper.to_array(weights[node.input[1]]))
        elif node.op_type == "ReduceSum" and padded:
            node = builder.exact_sum(node)
        builder.graph.node.append(node)
    used = {name for node in builder.graph.node for name in node.input}
    tables = Int8Graph("tables")  # such as Whisper's context and positions
    for tensor in (tensor for tensor in graph.initializer if tensor.name in used):
        if tensor.data_type == _FLOAT and math.prod(tensor.dims) >= _FEWEST_TO_HALVE:
            values = tables.halved(numpy_helper.to_array(tensor))
            tables.graph.node.append(helper.make_node("Identity", [values], [tensor.name]))
        else:
            tables.graph.initializer.append(tensor)
    del graph.node[:], graph.initializer[:]
    for part in (tables, builder):
        graph.node.extend(part.graph.node)
        graph.initializer.extend(part.graph.initializer)


class Int8Graph(GraphBuilder):
    def rewritten(self, node: onnx.NodeProto, weight: Floats) -> onnx.NodeProto:
        options, is_large = _options(node), weight.size >= _FEWEST_TO_MULTIPLY
        if is_large and node.op_type == "MatMul":
            result = self.rotated_product(node.input[0], weight.T)
        elif is_large and node.op_type == "Gemm":  # of a linear layer, so with no factors
            result = self.rotated_product(
                node.input[0], weight if options.get("transB") else weight.T
            )
            for bias in node.input[2:]:
                result = self.op("Add", result, bias)
        elif is_large and _filters_along_width(weight, options):
            result = self._convolution(node.input[0], weight[:, :, 0], options)
            for bias in node.input[2:]:
                result = self.op("Add", result, self.op("Unsqueeze", bias, self.indices(1, 2)))
        elif is_large:  # such as a waveform's first layers, whose errors all later ones multiply
            node.input[1] = self.halved(weight)
            return node
        else:
            is_by_column = node.op_type != "Conv" and not options.get("transB")
            node.input[1] = self._stored(weight, output_axis=-is_by_column)
            return node
        return helper.make_node("Identity", [result], list(node.output))

    def halved(self, values: Floats) -> str:
        return self.op("Cast", self.constant(values, np.float16), to=_FLOAT)

    def exact_sum(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Padding changes a float32 sum's last bit, which rounding to int8 would blow up."""
        precise = self.op("Cast", node.input[0], to=onnx.TensorProto.DOUBLE)
        total = self.op("ReduceSum", precise, *node.input[1:], **_options(node))
        return helper.make_node("CastLike", [total, node.input[0]], list(node.output))

    def _stored(self, weight: Floats, output_axis: int) -> str:
        """With one scale for each output channel."""
        others = tuple(np.delete(np.arange(weight.ndim), output_axis))
        scale = np.maximum(np.abs(weight).max(axis=others, keepdims=True), 1e-20) / 127
        levels = self.constant(np.rint(weight / scale), np.int8)
        as_floats = self.op("Cast", levels, to=_FLOAT)
        return self.op("Mul", as_floats, self.constant(scale))

    def rotated_product(self, inputs: str, weight: Floats) -> str:
        if weight.shape[1] < FEWEST_TO_ROTATE:
            return self.int8_product(inputs, weight, signed=True)
        rotation = hadamard(math.gcd(weight.shape[1], MIXED_CHANNELS))
        groups = self.op("Reshape", inputs, self.indices(-1, len(rotation)))
        rotated = self.op("Reshape", self.product(groups, rotation), self.op("Shape", inputs))
        weight = (weight.reshape(-1, len(rotation)) @ rotation.T).reshape(weight.shape)
        return self.int8_product(rotated, weight, signed=True)

    def _convolution(self, image: str, weight: Floats, options: dict[str, Any]) -> str:
        """Of [batch, channels, 1, frames], as a product with each frame's window."""
        (_, before, _, after), (_, dilation) = options["pads"], options["dilations"]
        frames = self.op("Transpose", image, perm=[0, 2, 3, 1])
        frames = self.op("Pad", frames, self.indices(0, 0, before, 0, 0, 0, after, 0))
        taps = np.arange(weight.shape[2]) * dilation
        count = self.op("Sub", self.op("Shape", frames, start=2, end=3), self.indices(taps[-1]))
        zero, one = self.constant(0, np.int64), self.constant(1, np.int64)
        starts = self.op("Range", zero, self.op("Squeeze", count), one)
        starts = self.op("Unsqueeze", starts, self.indices(1))
        windows = self.op("Gather", frames, self.op("Add", starts, self.indices(*taps)), axis=2)
        rows = self.op("Reshape", windows, self.indices(0, 0, 0, -1))
        filtered = self.rotated_product(rows, weight.transpose(0, 2, 1).reshape(len(weight), -1))
        return self.op("Transpose", filtered, perm=[0, 3, 1, 2])


def _options(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _filters_along_width(weight: Floats, options: dict[str, Any]) -> bool:
    """Densely, and with no stride: the windows of a waveform would take too much memory."""
    is_flat = weight.ndim == 4 and weight.shape[2] == 1
    return is_flat and options["group"] == 1 and options["strides"] == [1, 1]
