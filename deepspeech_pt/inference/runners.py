"""The two ways to run a network on a padded batch of features: ONNX Runtime and torch."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.config.model import StoredModel

State = Sequence[Floats]  # each [batch, units]

_MOST_DEFAULT_THREADS = 8  # beyond this the products are bound by memory, not by cores
_OLD_STATE, _NEW_STATE = "previous_state", "new_state"


class OnnxRunner:
    """Thread-safe. A graph takes either `lengths`, for `run`, or its state, for `step`."""

    def __init__(self, graph: Path | bytes, source: Path, threads: int | None) -> None:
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
            self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            reason = " ".join(str(error).split())[-200:]
            raise InputError(
                f"{source} cannot be loaded as a model. Check the path, or copy the file again. "
                f"({reason})"
            ) from error
        self.shapes = {
            tensor.name: tensor.shape
            for tensor in self._session.get_inputs() + self._session.get_outputs()
        }
        self._state_inputs = [name for name in self.shapes if name.startswith(_OLD_STATE)]
        self._state_outputs = [name.replace(_OLD_STATE, _NEW_STATE) for name in self._state_inputs]

    def run(self, features: Floats, lengths: Ints) -> Floats:
        given = {"features": features, "lengths": lengths}
        inputs = {name: value for name, value in given.items() if name in self.shapes}
        log_probs: Floats = self._session.run(["log_probs"], inputs)[0]
        return log_probs

    @property
    def has_state(self) -> bool:
        return bool(self._state_inputs)

    def initial_state(self, batch: int) -> State:
        shapes = [self.shapes[name][1:] for name in self._state_inputs]
        return [np.zeros((batch, *shape), np.float32) for shape in shapes]

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        """`features` [batch, frames, width] includes the context on either side."""
        inputs = {"features": features, **dict(zip(self._state_inputs, state, strict=True))}
        log_probs, *new_state = self._session.run(["log_probs", *self._state_outputs], inputs)
        return log_probs, new_state


class TorchRunner:
    """For a checkpoint whose architecture has no graph until it is exported."""

    def __init__(self, stored: StoredModel) -> None:
        from deepspeech_pt.models.interface import restore_network

        self._network = restore_network(stored)

    def run(self, features: Floats, lengths: Ints) -> Floats:
        import torch

        with torch.inference_mode():
            outputs = self._network(torch.from_numpy(features), torch.from_numpy(lengths))
        log_probs: Floats = outputs.numpy()
        return log_probs


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return min(core_count(), _MOST_DEFAULT_THREADS)
