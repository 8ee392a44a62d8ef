"""Writes an ONNX graph node by node, in float32 or int8. Needs no torch."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import StoredModel

OPSET = 18
_IR_VERSION = 8

# Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits.
_WEIGHT_LEVELS = 64
LARGEST_GRAPH = 2**31 - 2**24  # bytes: protobuf's limit, less room for the nodes


Shape = Sequence[int | str]


class GraphBuilder:
    """Tensors are passed around by name. Names start with the graph's, so that graphs can nest."""

    def __init__(self, name: str) -> None:
        self.graph = onnx.GraphProto(name=name)

    def input(self, name: str, shape: Shape, kind: int = onnx.TensorProto.FLOAT) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(
        self, name: str, tensor: str, shape: Shape, kind: int = onnx.TensorProto.FLOAT
    ) -> None:
        self.graph.node.append(helper.make_node("Identity", [tensor], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def embed(self, graph: onnx.GraphProto, *inputs: str) -> list[str]:
        """The outputs of another graph, whose names must differ from this one's."""
        for tensor, slot in zip(
            inputs, graph.input, strict=False
        ):  # it may leave the last ones unused
            self.graph.node.append(helper.make_node("Identity", [tensor], [slot.name]))
        self.graph.node.extend(graph.node)
        self.graph.initializer.extend(graph.initializer)
        return [output.name for output in graph.output]

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self.graph.name}/constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def indices(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.graph.name}/{kind}_{len(self.graph.node)}"
        outputs = [f"{name}:{number}" for number in range(count)]
        self.graph.node.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def product(self, inputs: str, weight: ArrayLike) -> str:
        """inputs [..., n] times the transpose of weight [m, n]."""
        return self.op("MatMul", inputs, self.constant(np.transpose(weight)))

    def int8_product(
        self, inputs: str, weight: Floats, *, signed: bool, twice: bool = False
    ) -> str:
        """`product` with one scale for each row of the weight and of the inputs.

        A row is one frame of one clip and integer sums are exact, so the result never depends on
        chunking or on batch neighbours. `twice` also multiplies what rounding left of the inputs,
        which gives them eight more bits.
        """
        weight_scale = np.maximum(np.abs(weight).max(axis=1), 1e-20) / _WEIGHT_LEVELS
        levels = self.constant(np.rint(weight / weight_scale[:, None]).T, np.int8)
        one, zero = self.constant(1), self.constant(128 if signed else 0, np.uint8)
        peak = self.op("ReduceMax", self.op("Abs", inputs) if signed else inputs, self.indices(-1))
        peak = self.op("Max", peak, self.constant(1e-20))
        scale = self.op("Div", peak, self.constant(127 if signed else 255))
        steps = self.op("Div", inputs, scale)
        rounded = self.op("QuantizeLinear", steps, one, zero)
        sums = self.op("MatMulInteger", rounded, levels, zero)
        total = self.op("Cast", sums, to=onnx.TensorProto.FLOAT)
        if twice:
            fine, middle = self.constant(1 / 254), self.constant(128, np.uint8)
            left = self.op("Sub", steps, self.op("DequantizeLinear", rounded, one, zero))
            left = self.op("QuantizeLinear", left, fine, middle)
            sums = self.op("MatMulInteger", left, levels, middle)
            total = self.op("Add", total, self.op("DequantizeLinear", sums, fine))
        return self.op("Mul", self.op("Mul", total, scale), self.constant(weight_scale))

    def model(self) -> onnx.ModelProto:
        return model_of(self.graph)


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="deepspeech_pt"
    )


def require_one_file(parameters: int, quantize: bool) -> None:
    if parameters * (1 if quantize else 4) > LARGEST_GRAPH:
        remedy = "" if quantize else ", or export it with --export_quantize"
        raise InputError(
            f"A model of {parameters / 1e6:,.0f} million weights does not fit ONNX's limit of "
            f"2 GB. Choose a smaller model{remedy}."
        )


def direct_graph(stored: StoredModel, quantize: bool = False) -> onnx.ModelProto:
    """For an architecture with a `graph_builder`."""
    build = resolve_name(f"{__package__}.{stored.description.architecture.graph_builder}")
    require_one_file(sum(array.size for array in stored.weights.values()), quantize)
    try:
        return cast(onnx.ModelProto, build(stored, quantize))
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{stored.source}: the weights do not fit the model that it describes ({error!r}). "
            "Copy it again."
        ) from error
