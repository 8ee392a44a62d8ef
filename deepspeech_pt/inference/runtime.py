"""What runs a network on a padded batch of features: ONNX Runtime or torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import onnxruntime

from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.onnx_session import CPU, onnx_session
from deepspeech_pt.checkpoints.exported import NEW_STATE, PREVIOUS_STATE
from deepspeech_pt.config.model import StoredModel

if TYPE_CHECKING:
    from torch import Tensor

    from deepspeech_pt.models.network import Network

State = Sequence[Any]  # a runtime's own arrays, each with the batch first. They stay on its device

_CUDA = "CUDAExecutionProvider"


class CallSize(NamedTuple):
    """The most for one call."""

    clips: int
    seconds: int  # of padded audio, where whole clips are run
    seconds_of_waveform: int  # networks that take a waveform are large
    frames: int  # of output, summed over the batch, where clips are stepped through


_ON_A_CPU, _ON_A_GPU = CallSize(16, 120, 20, 256), CallSize(256, 1200, 120, 16384)


class Runtime(Protocol):
    """Thread-safe. The methods are those of `Network`, on arrays.

    Only an architecture that streams is stepped. Its graph has nothing else.
    """

    call_size: CallSize
    only_steps: bool

    def run(self, features: Floats, lengths: Ints) -> Floats: ...

    def run_encoded(self, encoder_outputs: Floats, lengths: Ints) -> Floats: ...

    def initial_state(self, batch: int) -> State: ...

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        """Rows of `state` beyond those of `features` are dropped."""

    def joined(self, states: Sequence[State]) -> State: ...

    def split(self, state: State, rows: int) -> list[State]:
        """Copies, since a view would keep a whole batch alive while its stream is idle."""


def runtime_for(stored: StoredModel, threads: int | None = None, device: str = "cpu") -> Runtime:
    """`device` is cpu, cuda or cuda:N. Nothing that was meant for a GPU runs on the CPU."""
    if not (named := re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", device.lower())):
        raise InputError(f"The device (--device) must be cpu, cuda or cuda:N, not {device!r}.")
    gpu = None if named[0] == "cpu" else int(named[1] or 0)
    if stored.is_onnx:
        return OnnxRuntime(stored.source, stored, threads, gpu)
    if stored.description.architecture.graph_builder and gpu is None:
        from deepspeech_pt.models.onnx_builder import direct_graph

        return OnnxRuntime(direct_graph(stored).SerializeToString(), stored, threads)
    return TorchRuntime.of(stored, "cpu" if gpu is None else f"cuda:{gpu}", threads)


class OnnxRuntime:
    def __init__(
        self, graph: Path | bytes, stored: StoredModel, threads: int | None, gpu: int | None = None
    ) -> None:
        providers = [CPU] if gpu is None else [_cuda_provider(stored, gpu)]
        try:
            self._session = onnx_session(graph, threads, providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            reason = " ".join(str(error).split())[-200:]
            if gpu is not None:
                raise _no_gpu(gpu, f"ONNX Runtime cannot use it ({reason}). {_remedy()}") from error
            raise InputError(
                f"{stored.source} cannot be loaded as a model. Check the path, or copy the file "
                f"again. ({reason})"
            ) from error
        # Where CUDA's libraries do not load, it carries on without them.
        if gpu is not None and _CUDA not in self._session.get_providers():
            raise _no_gpu(gpu, f"ONNX Runtime could not load CUDA and cuDNN. {_remedy()}")
        tensors = self._session.get_inputs() + self._session.get_outputs()
        self._shapes = {tensor.name: tensor.shape for tensor in tensors}
        self._state_inputs = [name for name in self._shapes if name.startswith(PREVIOUS_STATE)]
        self._state_outputs = [n.replace(PREVIOUS_STATE, NEW_STATE) for n in self._state_inputs]
        self._check_fit(stored)
        self.call_size = _ON_A_CPU if gpu is None else _ON_A_GPU
        self._card = None if gpu is None else ("cuda", gpu)
        self.only_steps = stored.description.architecture.chunking is not None
        # Padding changes the last bits of a waveform's convolutions, which int8 would blow up. Such
        # a network has work enough in one clip.
        self._runs_singly = stored.is_int8 and stored.description.features.kind == "waveform"

    def run(self, features: Floats, lengths: Ints) -> Floats:
        if self._runs_singly and len(features) > 1:
            clips = zip(features, lengths, strict=True)
            found = [self.run(clip[None, :n], np.array([n], np.int64))[0] for clip, n in clips]
            longest = max(map(len, found))
            return np.stack([np.pad(each, [(0, longest - len(each)), (0, 0)]) for each in found])
        given = {"features": features, "lengths": lengths}
        inputs = {name: value for name, value in given.items() if name in self._shapes}
        log_probs: Floats = self._session.run(["log_probs"], inputs)[0]
        return log_probs

    def run_encoded(self, encoder_outputs: Floats, lengths: Ints) -> Floats:
        raise NotImplementedError("An export has its encoder and its head in one graph.")

    def initial_state(self, batch: int) -> State:
        shapes = [self._shapes[name][1:] for name in self._state_inputs]
        return [np.zeros((batch, *shape), np.float32) for shape in shapes]

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        rows, named = len(features), zip(self._state_inputs, state, strict=True)
        if not self._card:
            inputs = {"features": features} | {name: part[:rows] for name, part in named}
            log_probs, *new_state = self._session.run(["log_probs", *self._state_outputs], inputs)
            return log_probs, new_state
        binding = self._session.io_binding()
        binding.bind_cpu_input("features", features)
        for name, part in named:
            if isinstance(part, np.ndarray):
                binding.bind_cpu_input(name, part[:rows])
            else:  # an OrtValue, whose first rows lie first
                shape = rows, *part.shape()[1:]
                binding.bind_input(name, *self._card, np.float32, shape, part.data_ptr())
        binding.bind_output("log_probs")
        for name in self._state_outputs:
            binding.bind_output(name, *self._card)
        self._session.run_with_iobinding(binding)
        log_probs, *new_state = binding.get_outputs()
        return log_probs.numpy(), new_state

    def joined(self, states: Sequence[State]) -> State:
        """ONNX Runtime cannot join or split on a card, so a batch of streams goes by the host."""
        if len(states) == 1:
            return states[0]
        return [np.concatenate([*map(_on_host, parts)]) for parts in zip(*states, strict=True)]

    def split(self, state: State, rows: int) -> list[State]:
        if rows == 1:
            return [state]
        parts = [*map(_on_host, state)]
        return [[part[row : row + 1].copy() for part in parts] for row in range(rows)]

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
    """For a network in training, on a GPU, or whose architecture has no graph until its export."""

    only_steps = False

    def __init__(self, network: "Network", threads: int | None = None) -> None:
        import torch

        self._torch, self._threads, self.network = torch, threads, network.eval()
        self._device = next(network.parameters()).device
        self.call_size = _ON_A_CPU if self._device.type == "cpu" else _ON_A_GPU

    @classmethod
    def of(
        cls, stored: StoredModel, device: str = "cpu", threads: int | None = None
    ) -> "TorchRuntime":
        import torch

        from deepspeech_pt.models.network import restore_network

        gpu = torch.device(device).index or 0
        if device.startswith("cuda") and gpu >= (count := torch.cuda.device_count()):
            remedy = "Check the driver" if torch.version.cuda else "Install torch's CUDA build"
            raise _no_gpu(gpu, f"torch sees {count} CUDA devices. {remedy}")
        try:
            return cls(restore_network(stored).to(device), threads)
        except torch.OutOfMemoryError as error:  # only a GPU raises it
            raise _no_gpu(gpu, "its memory is full. Free some") from error

    def run(self, features: Floats, lengths: Ints) -> Floats:
        return self._in_parts(self.network, features, lengths)

    def run_encoded(self, encoder_outputs: Floats, lengths: Ints) -> Floats:
        return self._in_parts(self.network.from_encoder_outputs, encoder_outputs, lengths)

    def initial_state(self, batch: int) -> State:
        return self.network.initial_state(batch)

    def step(self, features: Floats, state: State) -> tuple[Floats, State]:
        with self._working():
            kept = [part[: len(features)] for part in state]
            log_probs, new = self.network.step(self._tensor(features), kept)
            return _array(log_probs), new

    def joined(self, states: Sequence[State]) -> State:
        return [self._torch.cat(parts) for parts in zip(*states, strict=True)]

    def split(self, state: State, rows: int) -> list[State]:
        return [[part[row : row + 1].clone() for part in state] for row in range(rows)]

    def _in_parts(self, forward: Callable[..., "Tensor"], inputs: Floats, lengths: Ints) -> Floats:
        from deepspeech_pt.models.network import padded_for
        from deepspeech_pt.models.out_of_memory import in_parts

        def run(rows: Sequence[int]) -> Floats:
            part = slice(rows[0], rows[-1] + 1)
            padded = padded_for(self._tensor(inputs[part]), self._device)
            return _array(forward(padded, self._torch.from_numpy(lengths[part])))

        with self._working():
            return np.concatenate(list(in_parts(run, range(len(inputs)))))

    def _tensor(self, array: Floats) -> "Tensor":
        return self._torch.from_numpy(array).to(self._device)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """torch's count of threads belongs to the caller, and is put back."""
        from deepspeech_pt.models.devices import gpu_kernels

        before = self._torch.get_num_threads()
        self._torch.set_num_threads(self._threads or before)
        try:
            with self._torch.no_grad(), gpu_kernels(self._device):
                yield
        except self._torch.OutOfMemoryError as error:
            raise _no_gpu(self._device.index or 0, "its memory is full. Free some") from error
        finally:
            self._torch.set_num_threads(before)


def _array(tensor: "Tensor") -> Floats:
    return tensor.cpu().numpy()


def _on_host(part: Any) -> Floats:
    array: Floats = part if isinstance(part, np.ndarray) else part.numpy()
    return array


def _cuda_provider(stored: StoredModel, gpu: int) -> Any:
    if stored.is_int8:
        raise _no_gpu(
            gpu,
            f"{stored.source} is int8, whose products run only on a CPU. "
            "Give the checkpoint or a float32 export",
        )
    if _CUDA not in onnxruntime.get_available_providers():
        raise _no_gpu(
            gpu,
            f"an ONNX export needs the package {_gpu_package()} for that. Install it in place of "
            "onnxruntime, or give the checkpoint, which runs in torch",
        )
    import torch  # noqa: F401  # it loads the CUDA and cuDNN that pip installed with it

    # The default search would time every convolution again for each new length.
    return _CUDA, {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"}


def _gpu_package() -> str:
    """It runs on torch's CUDA, and from 1.27 it needs CUDA 13."""
    import torch

    is_older = (torch.version.cuda or "").startswith("12.")
    return "'onnxruntime-gpu<1.27'" if is_older else "'onnxruntime-gpu>=1.27'"


def _remedy() -> str:
    return f"Check the driver and pip install {_gpu_package()}, or give the checkpoint"


def _no_gpu(gpu: int, reason: str) -> InputError:
    return InputError(f"The model cannot run on cuda:{gpu}: {reason}, or use --device cpu.")
