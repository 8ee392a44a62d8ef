"""DeepSpeech's network as an ONNX graph, built straight from its arrays. Needs no torch."""

import numpy as np
import onnx

from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.models.onnx_builder import GraphBuilder

_TO_THE_END = np.iinfo(np.int64).max
_ONNX_GATES = [0, 3, 1, 2]  # input, output, forget, cell, from torch's input, forget, cell, output


def build_graph(stored: StoredModel, quantize: bool) -> onnx.ModelProto:
    """docs/export.md describes the inputs and outputs."""
    return _Graph(stored, quantize).model()


class _Graph(GraphBuilder):
    def __init__(self, stored: StoredModel, quantize: bool) -> None:
        super().__init__("deepspeech")
        description = stored.description
        assert isinstance(description.architecture, DeepSpeech)
        self._sizes, self._weights = description.architecture, stored.weights
        self._quantize = quantize
        self._state_shape: list[int | str] = ["batch", self._sizes.n_hidden]

        features = self.input(
            "features", ["batch", "frames_with_context", description.features.width]
        )
        cell = self.input("previous_state_c", self._state_shape)
        state = self.input("previous_state_h", self._state_shape)
        # Coefficients differ widely in size, so that eight bits would lose the small ones.
        hidden = self._dense("layer_1", self._stacked(features), signed=True, twice=True)
        for layer in ("layer_2", "layer_3"):
            hidden = self._dense(layer, hidden, signed=self._sizes.layer_norm)
        hidden, cell, state = (self._int8_lstm if quantize else self._lstm)(hidden, cell, state)
        hidden = self._dense("layer_5", hidden, signed=True)
        logits = self._linear("layer_6", hidden, signed=self._sizes.layer_norm)
        log_probs = self.op("Transpose", self.op("LogSoftmax", logits, axis=2), perm=[1, 0, 2])
        self.output("log_probs", log_probs, ["batch", "frames", len(description.alphabet) + 1])
        self.output("new_state_c", cell, self._state_shape)
        self.output("new_state_h", state, self._state_shape)

    def _stacked(self, features: str) -> str:
        """Each normalised frame with its context: [frames, batch, (2 * context + 1) * width]."""
        centred = self.op("Sub", features, self.constant(self._weights["feature_mean"]))
        scaled = self.op("Mul", centred, self.constant(self._weights["feature_scale"]))
        frames = self.op("Transpose", scaled, perm=[1, 0, 2])
        span = 2 * self._sizes.context
        shifted = [
            self.op("Slice", frames, self.indices(shift), self.indices(shift - span or _TO_THE_END))
            for shift in range(span + 1)
        ]
        return self.op("Concat", *shifted, axis=2)

    def _linear(self, name: str, inputs: str, signed: bool, twice: bool = False) -> str:
        weight = self._weights[f"{name}.weight"]
        if self._quantize:
            product = self.int8_product(inputs, weight, signed=signed, twice=twice)
        else:
            product = self.product(inputs, weight)
        return self.op("Add", product, self.constant(self._weights[f"{name}.bias"]))

    def _dense(self, name: str, inputs: str, signed: bool, twice: bool = False) -> str:
        linear = self._linear(f"{name}.linear", inputs, signed, twice)
        clipped = self.op("Clip", linear, self.constant(0), self.constant(self._sizes.relu_clip))
        if not self._sizes.layer_norm:
            return clipped
        gain, bias = (self.constant(self._weights[f"{name}.norm.{n}"]) for n in ("weight", "bias"))
        return self.op("LayerNormalization", clipped, gain, bias, epsilon=1e-12)

    def _lstm(self, inputs: str, cell: str, state: str) -> tuple[str, str, str]:
        def reordered(name: str) -> np.ndarray:
            gates = np.split(self._weights[f"lstm.{name}_l0"], 4)
            return np.concatenate([gates[gate] for gate in _ONNX_GATES])[None]

        direction_axis = self.indices(0)
        outputs, state, cell = self.op_with_outputs(
            3,
            "LSTM",
            inputs,
            self.constant(reordered("weight_ih")),
            self.constant(reordered("weight_hh")),
            self.constant(np.hstack([reordered("bias_ih"), reordered("bias_hh")])),
            "",  # no lengths: every clip runs to the end of the batch
            self.op("Unsqueeze", state, direction_axis),
            self.op("Unsqueeze", cell, direction_axis),
            hidden_size=self._sizes.n_hidden,
        )
        return (
            self.op("Squeeze", outputs, self.indices(1)),
            self.op("Squeeze", cell, direction_axis),
            self.op("Squeeze", state, direction_axis),
        )

    def _int8_lstm(self, inputs: str, cell: str, state: str) -> tuple[str, str, str]:
        """ONNX Runtime's own int8 LSTM takes its scales from the whole chunk and batch."""
        weights = self._weights
        product = self.int8_product(
            inputs, weights["lstm.weight_ih_l0"], signed=self._sizes.layer_norm
        )
        bias = self.constant(weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"])
        cell, state, outputs = self.op_with_outputs(
            3,
            "Scan",
            cell,
            state,
            self.op("Add", product, bias),
            body=self._int8_step(),
            num_scan_inputs=1,
        )
        return outputs, cell, state

    def _int8_step(self) -> onnx.GraphProto:
        step = GraphBuilder("step")
        cell, state = step.input("c", self._state_shape), step.input("h", self._state_shape)
        from_inputs = step.input("gates", ["batch", 4 * self._sizes.n_hidden])
        from_state = step.int8_product(state, self._weights["lstm.weight_hh_l0"], signed=True)
        gates = step.op("Add", from_inputs, from_state)
        admit, keep, candidate, show = step.op_with_outputs(
            4, "Split", gates, axis=1, num_outputs=4
        )
        kept = step.op("Mul", step.op("Sigmoid", keep), cell)
        admitted = step.op("Mul", step.op("Sigmoid", admit), step.op("Tanh", candidate))
        cell = step.op("Add", kept, admitted)
        state = step.op("Mul", step.op("Sigmoid", show), step.op("Tanh", cell))
        for name, tensor in [("next_c", cell), ("next_h", state), ("output", state)]:
            step.output(name, tensor, self._state_shape)
        return step.graph
