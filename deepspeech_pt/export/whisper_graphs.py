"""Builds a published Whisper as two ONNX graphs, in int8: each step reads every weight.

The encoder takes `samples`, and for each frame that is to be computed, its `positions` in the
window, its `sources` among the samples' frames, and the `bias` that attention adds for it. It gives
each decoder layer's `memory_keys_N` [heads, size, frames] and `memory_values_N` [heads, frames,
size].

The decoder takes those and the `bias`, some `tokens` and their `positions`, and a pool of earlier
tokens' `keys_N` and `values_N`. `mask` [tokens, pool + tokens] is 0 for what each token follows,
and for itself. So all hypotheses share one pool, which is never reordered. It gives `log_probs` of
the next token, and `new_keys` and `new_values` [layers, heads, tokens, size].
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.checkpoints.whisper_file import Graph
from deepspeech_pt.export.quantisation import Int8Graph

Weights = Callable[[str], Floats]  # by transformers' names

_INTEGERS = onnx.TensorProto.INT64


def whisper_graphs(config: Mapping[str, Any], weights: Weights) -> dict[Graph, bytes]:
    from transformers.audio_utils import mel_filter_bank

    filters = mel_filter_bank(201, config["num_mel_bins"], 0, 8000, 16000, "slaney", "slaney").T
    return {
        "encoder.onnx": _Builder("encoder", config, weights).encoder(filters),
        "decoder.onnx": _Builder("decoder", config, weights).decoder(),
    }


class _Builder(Int8Graph):
    def __init__(self, name: str, config: Mapping[str, Any], weights: Weights) -> None:
        super().__init__(name)
        self._weights, self._width = weights, config["d_model"]
        self._encoder_layers, self._layers = config["encoder_layers"], config["decoder_layers"]
        self._heads = config["decoder_attention_heads"]  # every Whisper's encoder has as many
        self._size = self._width // self._heads

    def encoder(self, filters: Floats) -> bytes:
        samples, bias = self.input("samples", ["samples"]), self.input("bias", ["frames"])
        frames, positions = (self.input(n, ["frames"], _INTEGERS) for n in ("sources", "positions"))
        hidden = self.op("Gather", self._latents(samples, filters), frames)
        places = self.constant(self._weights("encoder.embed_positions.weight"))
        hidden = self.op("Add", hidden, self.op("Gather", places, positions))
        for layer in range(self._encoder_layers):
            name = f"encoder.layers.{layer}"
            given = self._normalised(hidden, f"{name}.self_attn_layer_norm")
            queries, keys, values = self._projections(given, f"{name}.self_attn", "qkv")
            found = self._attention(queries, self._turned(keys), values, bias)
            hidden = self.op("Add", hidden, self._joined(found, f"{name}.self_attn"))
            hidden = self._fed_forward(hidden, name)
        states = self._normalised(hidden, "encoder.layer_norm")
        for layer in range(self._layers):
            keys, values = self._projections(states, f"decoder.layers.{layer}.encoder_attn", "kv")
            shapes = self._shapes("frames")
            self.output(f"memory_keys_{layer}", self._turned(keys), shapes[0])
            self.output(f"memory_values_{layer}", values, shapes[1])
        return bytes(self.model().SerializeToString())

    def _latents(self, samples: str, filters: Floats) -> str:
        """[samples / 320, width]. The spectrum stays in float32: speech spans 80 dB."""
        waves = np.fft.rfft(np.diag(np.hanning(401)[:-1]), axis=0)
        padded = self.op("Pad", samples, self.indices(200, 199), mode="reflect")
        signal = self.op("Unsqueeze", padded, self.indices(0, 1))
        basis = self.constant(np.r_[waves.real, waves.imag][:, None])
        parts = self.op("Conv", signal, basis, strides=[160])
        power = self.op(
            "MatMul", self.constant(np.c_[filters, filters]), self.op("Mul", parts, parts)
        )
        logs = self.op("Log", self.op("Max", power, self.constant(1e-10)))
        logs = self.op("Div", logs, self.constant(4 * math.log(10)))
        floor = self.op("Sub", self.op("ReduceMax", logs), self.constant(2))
        hidden = self.op("Add", self.op("Max", logs, floor), self.constant(1))
        for number in (1, 2):
            weight, bias = (self._weights(f"encoder.conv{number}.{n}") for n in ("weight", "bias"))
            given = hidden, self.halved(weight), self.constant(bias)
            hidden = self._gelu(self.op("Conv", *given, strides=[number], pads=[1, 1]))
        return self.op("Transpose", self.op("Squeeze", hidden, self.indices(0)))

    def _attention(self, queries: str, keys: str, values: str, bias: str) -> str:
        scores = self.op("Add", self.op("MatMul", queries, keys), bias)
        return self.op("MatMul", self.op("Softmax", scores), values)

    def _fed_forward(self, hidden: str, layer: str) -> str:
        given = self._normalised(hidden, f"{layer}.final_layer_norm")
        inner = self._gelu(self._linear(given, f"{layer}.fc1"))
        return self.op("Add", hidden, self._linear(inner, f"{layer}.fc2"))

    def decoder(self) -> bytes:
        tokens, positions = (self.input(n, ["tokens"], _INTEGERS) for n in ("tokens", "positions"))
        mask, bias = self.input("mask", ["tokens", "all"]), self.input("bias", ["frames"])
        embeddings = self._weights("decoder.embed_tokens.weight")
        places = self.constant(self._weights("decoder.embed_positions.weight"))
        hidden = self.op(
            "Add", self._rows(embeddings, tokens), self.op("Gather", places, positions)
        )
        new: dict[str, list[str]] = {"new_keys": [], "new_values": []}
        for layer in range(self._layers):
            name = f"decoder.layers.{layer}"
            given = self._normalised(hidden, f"{name}.self_attn_layer_norm")
            queries, *own = self._projections(given, f"{name}.self_attn", "qkv")
            found = self._self_attention(queries, *own, *self._inputs("", layer, "pool"), mask=mask)
            hidden = self.op("Add", hidden, self._joined(found, f"{name}.self_attn"))
            for parts, part in zip(new.values(), own, strict=True):
                parts.append(self.op("Unsqueeze", part, self.indices(0)))

            given = self._normalised(hidden, f"{name}.encoder_attn_layer_norm")
            (queries,) = self._projections(given, f"{name}.encoder_attn", "q")
            keys, values = self._inputs("memory_", layer, "frames")
            found = self._attention(queries, keys, values, bias)
            hidden = self.op("Add", hidden, self._joined(found, f"{name}.encoder_attn"))
            hidden = self._fed_forward(hidden, name)
        logits = self.rotated_product(self._normalised(hidden, "decoder.layer_norm"), embeddings)
        self.output("log_probs", self.op("LogSoftmax", logits), ["tokens", len(embeddings)])
        for name, parts in new.items():
            shape = self._layers, *self._shapes("tokens")[1]
            self.output(name, self.op("Concat", *parts, axis=0), shape)
        return bytes(self.model().SerializeToString())

    def _self_attention(self, queries: str, *keys_and_values: str, mask: str) -> str:
        keys, values, pooled_keys, pooled_values = keys_and_values
        scores = (self.op("MatMul", queries, each) for each in (pooled_keys, self._turned(keys)))
        shares = self.op("Softmax", self.op("Add", self.op("Concat", *scores, axis=2), mask))
        counts = (self.op("Shape", each, start=1, end=2) for each in (pooled_values, values))
        old, new = self.op_with_outputs(
            2, "Split", shares, self.op("Concat", *counts, axis=0), axis=2
        )
        return self.op("Add", self.op("MatMul", old, pooled_values), self.op("MatMul", new, values))

    def _shapes(self, count: str) -> tuple[list[int | str], list[int | str]]:
        return [self._heads, self._size, count], [self._heads, count, self._size]

    def _inputs(self, prefix: str, layer: int, count: str) -> list[str]:
        named = zip(("keys", "values"), self._shapes(count), strict=True)
        return [self.input(f"{prefix}{kind}_{layer}", shape) for kind, shape in named]

    def _projections(self, rows: str, attention: str, kinds: str) -> list[str]:
        """[heads, rows, size] for each of q, k and v that is asked for, by one product."""
        weights, biases = [], []
        for kind in kinds:
            name, scale = f"{attention}.{kind}_proj", self._size**-0.5 if kind == "q" else 1
            weights.append(scale * self._weights(f"{name}.weight"))
            bias = np.zeros(self._width) if kind == "k" else self._weights(f"{name}.bias")
            biases.append(scale * bias)
        product = self.rotated_product(rows, np.concatenate(weights))
        product = self.op("Add", product, self.constant(np.concatenate(biases)))
        by_head = self.op("Reshape", product, self.indices(0, -1, self._size))
        by_head = self.op("Transpose", by_head, perm=[1, 0, 2])
        if len(kinds) == 1:
            return [by_head]
        return self.op_with_outputs(len(kinds), "Split", by_head, num_outputs=len(kinds))

    def _joined(self, by_head: str, attention: str) -> str:
        rows = self.op("Transpose", by_head, perm=[1, 0, 2])
        return self._linear(self.op("Reshape", rows, self.indices(0, -1)), f"{attention}.out_proj")

    def _turned(self, keys: str) -> str:
        return self.op("Transpose", keys, perm=[0, 2, 1])

    def _linear(self, rows: str, name: str) -> str:
        product = self.rotated_product(rows, self._weights(f"{name}.weight"))
        return self.op("Add", product, self.constant(self._weights(f"{name}.bias")))

    def _normalised(self, rows: str, name: str) -> str:
        parts = (self.constant(self._weights(f"{name}.{part}")) for part in ("weight", "bias"))
        return self.op("LayerNormalization", rows, *parts)

    def _gelu(self, values: str) -> str:
        erf = self.op("Erf", self.op("Div", values, self.constant(math.sqrt(2))))
        doubled = self.op("Mul", values, self.op("Add", erf, self.constant(1)))
        return self.op("Mul", doubled, self.constant(0.5))

    def _rows(self, table: Floats, numbers: str) -> str:
        scales = np.maximum(np.abs(table).max(axis=1, keepdims=True), 1e-20) / 127
        levels = self.op("Gather", self.constant(np.rint(table / scales), np.int8), numbers)
        as_floats = self.op("Cast", levels, to=onnx.TensorProto.FLOAT)
        return self.op("Mul", as_floats, self.op("Gather", self.constant(scales), numbers))
