"""What runs a network on a padded batch of features: ONNX Runtime or torch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime

from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.checkpoints.exported import NEW_STATE, PREVIOUS_STATE
from deepspeech_pt.config.model import StoredModel

State = Sequence[Floats]  # each with the batch first

_MOST_DEFAULT_THREADS = 8  # beyond this the products are bound by memory, not by cores


class Runtime(Protocol):
    """Thread-safe. The methods are those of `Network`, on arrays.

    An architecture that streams is only stepped, and any other only run.
    """

    def run(self, features: Floats, lengths: Ints) -> Floats: ...

    def initial_state(self, batch: int) -> State: ...

    def step(self, features: Floats, state: State) -> tuple[Floats, State]: ...


def runtime_for(stored: StoredModel, threads: int | None = None) -> Runtime:
    if stored.is_onnx:
        return OnnxRuntime(stored.source, stored, threads)
    if stored.description.architecture.graph_builder:
        from deepspeech_pt.models.onnx_builder import direct_graph

        return OnnxRuntime(direct_graph(stored).SerializeToString(), stored, threads)
    return TorchRuntime(stored, threads)


class OnnxRuntime:
    def __init__(self, graph: Path | bytes, stored: StoredModel, threads: int | None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or _default_threads()
        options.log_severity_level = 4  # errors arrive as exceptions
        options.enable_mem_pattern = False  # it would keep a plan for every input length
        # Threads spin within a call, but not while a live stream waits for audio.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            reason = " ".join(str(error).split())[-200:]
            raise InputError(
                f"{stored.source} cannot be loaded as a model. Check the path, or copy the file "
                f"again. ({reason})"
            ) from error
        tensors = self._session.get_inputs() + self._session.get_outputs()
        self._shapes = {tensor.name: tensor.shape for tensor in tensors}
        self._state_inputs = [name for name in self._shapes if name.startswith(PREVIOUS_STATE)]
        self._state_outputs = [n.replace(PREVIOUS_STATE, NEW_STATE) for n in self._state_inputs]
        self._check_fit(stored)

    def run(self, features: Floats, lengths: Ints) -> Floats:
        given = {"features": features, "lengths": lengths}
        inputs = {name: value for name, value in given.items() if name in self._shapes}
        log_probs: Floats = self._session.run(["log_probs"], inputs)[0]
        return log_probs

    def initial_state(self, batch: int) -> State:
        shapes = [self._shapes[name][1:] for name in self._state_inputs]
        return [np.zeros((batch, *shape), np.float32) for shape in shapes]

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        inputs = {"features": features, **dict(zip(self._state_inputs, state, strict=True))}
        log_probs, *new_state = self._session.run(["log_probs", *self._state_outputs], inputs)
        return log_probs, new_state

    def _check_fit(self, stored: StoredModel) -> None:
        features, alphabet = stored.description.features, stored.description.alphabet
        for name, width in {"features": features.width, "log_probs": len(alphabet) + 1}.items():
            shape = self._shapes.get(name)
            if not shape or (isinstance(shape[-1], int) and shape[-1] != width):
                raise InputError(
                    f"{stored.source}: the graph's {name} do not fit the model that it describes. "
                    "Export it again."
                )


class TorchRuntime:
    """For a checkpoint whose architecture has no graph until it is exported."""

    def __init__(self, stored: StoredModel, threads: int | None = None) -> None:
        import torch

        from deepspeech_pt.models.network import restore_network

        self._network: Any = restore_network(stored).requires_grad_(False)
        self._torch, self._tensor, self._threads = torch, torch.from_numpy, threads

    def run(self, features: Floats, lengths: Ints) -> Floats:
        with self._bounded_threads():
            log_probs: Floats = self._network(self._tensor(features), self._tensor(lengths)).numpy()
        return log_probs

    def initial_state(self, batch: int) -> State:
        return [part.numpy() for part in self._network.initial_state(batch)]

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        with self._bounded_threads():
            log_probs, new = self._network.step(self._tensor(features), [*map(self._tensor, state)])
        return log_probs.numpy(), [part.numpy() for part in new]

    @contextmanager
    def _bounded_threads(self) -> Iterator[None]:
        """torch's count belongs to the caller, and is put back."""
        before = self._torch.get_num_threads()
        self._torch.set_num_threads(self._threads or before)
        try:
            yield
        finally:
            self._torch.set_num_threads(before)


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return min(core_count(), _MOST_DEFAULT_THREADS)
