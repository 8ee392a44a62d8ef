"""A GPU that computes on the CPU, and notes what a real one would refuse or be slowed by.

torch's own fake tensors hold no values, and autograd will not run them without a driver. These
hold values and tell Python that they are on the GPU, while torch's C++ takes them for meta tensors.
"""

import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
# The host needs their values, or the size of their result.
WAITS = {
    *(aten._local_scalar_dense, aten.equal, aten.is_nonzero, aten.bincount),
    *(aten.nonzero, aten.masked_select, aten._unique2, aten.repeat_interleave),
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
LENGTHS_ON_THE_HOST = {aten._ctc_loss, aten._ctc_loss_backward}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = None  # set by `fake_gpu`
    is_cpu = is_meta = False
    is_cuda = property(lambda self: self.device.type == "cuda")

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=META)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("used outside fake_gpu")

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()


class _Naming(TorchFunctionMode):
    """Turns the GPU's name into the one that torch's C++ is given."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.pin_memory:
            (pinned := args[0].clone()).was_pinned = True
            return pinned
        if function is torch.tensor and kwargs.get("device") == OnGpu.device:
            return function(*args, **kwargs | {"device": CPU}).to(META)
        if function is torch.Tensor.__setitem__ and isinstance(args[0], OnGpu):
            # For CUDA, torch's C++ makes a number a CPU tensor, and copies it to a single element.
            is_number = isinstance(args[2], int | float)
            if is_number and not args[0][args[1]].ndim:
                self.gpu.note("wait", "__setitem__")
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.gpu.attended(*args, **kwargs)
        args, kwargs = _each(
            torch.device, lambda device: META if device == OnGpu.device else device, (args, kwargs)
        )
        return function(*args, **kwargs)


class Gpu(TorchDispatchMode):
    """`faults` holds a kind, an operation and the line that caused it."""

    def __init__(self):
        super().__init__()
        self.forget()

    def forget(self):
        self.faults, self.operations, self._uploads = set(), set(), set()
        self.downloads = 0

    def attended(self, queries, keys, values, attn_mask=None, **_):
        """The fused kernel that takes a mask needs these, or torch falls back on plain products."""
        parts = [part for part in (queries, keys, values, attn_mask) if part is not None]
        if queries.ndim != 4 or queries.shape[3] % 8 or any(p.stride(-1) != 1 for p in parts):
            self.note("unfused attention", "scaled_dot_product_attention")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, family = dict(kwargs or {}), operation.overloadpacket
        _each(torch.Tensor, (tensors := []).append, (args, kwargs))
        there = [tensor for tensor in tensors if isinstance(tensor, OnGpu)]
        here = [tensor for tensor in tensors if not isinstance(tensor, OnGpu)]
        target = kwargs.get("device")
        if not there and target != META:
            return operation(*args, **kwargs)

        self.operations.add(family.__name__)
        is_result_there = target != CPU
        if family is aten._to_copy and here:
            self._uploaded(args[0], kwargs.get("non_blocking"), operation)
        elif family is aten.copy_ and here and isinstance(args[0], OnGpu):
            self._uploaded(args[1], args[2:] == (True,), operation)
        elif (family is aten._to_copy and not is_result_there) or (family is aten.copy_ and here):
            self.downloads += 1
            self.note("wait", operation)
        elif target is None and family not in LENGTHS_ON_THE_HOST and any(t.ndim for t in here):
            self.note("mixed devices", operation)
        is_masked = family in INDEXING and any(t.dtype == torch.bool for t in there[1:])
        if family in WAITS or is_masked:
            self.note("wait", operation)

        if target:
            kwargs["device"] = CPU
        args, kwargs = _each(OnGpu, lambda tensor: tensor.held, (args, kwargs))
        result = operation(*args, **kwargs)
        changed = {id(tensor.held): tensor for tensor in there}
        if operation._schema.is_mutable:  # it returns its argument, whose shape it may have changed
            return _each(torch.Tensor, lambda it: _updated(changed.get(id(it), it)), result)
        return _each(torch.Tensor, OnGpu, result) if is_result_there else result

    def _uploaded(self, source, non_blocking, operation):
        if OnGpu.device.type == "mps":
            if non_blocking:
                self.note("may read freed memory", operation)
        elif not (non_blocking and getattr(source, "was_pinned", False)):
            self.note("wait", operation)
        content = source.shape, source.detach().numpy().tobytes()
        is_lengths = source.ndim == 1 and source.dtype == torch.int64  # a few bytes
        if content in self._uploads and not is_lengths:
            self.note("sent again", operation)
        self._uploads.add(content)

    def note(self, kind, operation):
        ours = [
            frame
            for frame in traceback.extract_stack()
            if frame.filename != __file__ and frame.name != "sent_to"
            if "torch" not in frame.filename.replace("\\", "/").split("/")
        ]
        self.faults.add((kind, str(operation), f"{ours[-1].filename}:{ours[-1].lineno}"))


def _each(kind, change, value):
    """Several times as quick as torch's `tree_map_only`."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_each(kind, change, part) for part in value])
    if type(value) is dict:
        return {key: _each(kind, change, part) for key, part in value.items()}
    return value


def _updated(tensor):
    if isinstance(tensor, OnGpu) and tensor.shape != tensor.held.shape:
        return OnGpu(tensor.held)
    return tensor


@contextmanager
def fake_gpu(kind):
    OnGpu.device = torch.device(kind, 0)
    with Gpu() as gpu, _Naming(gpu):
        gpu.device = OnGpu.device
        yield gpu
