"""Chooses devices, and prepares torch for one."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import core_count
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.models.out_of_memory import is_out_of_memory

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_OLDEST_FOR_CUDA_13 = (7, 5)  # compute capability
_SHARE_OF_FREE_MEMORY = 0.92  # kernels and libraries take theirs outside torch's allocator


def choose_devices(names: Sequence[str]) -> list[torch.device]:
    """One for each process on this machine. `names` is --device."""
    if names in ((), ("cuda",)):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        usable = [f"cuda:{number}" for number in range(count) if _has_kernels(number)]
        if (usable or not names) and (trouble := _nvidia_trouble()):
            warn(trouble)
        names = usable or names or ["mps" if _has_apple_gpu() else "cpu"]
    devices = [_usable_device(name) for name in names]
    if len(devices) > 1 and {device.type for device in devices} not in ({"cuda"}, {"cpu"}):
        raise InputError("--device can list several CUDA GPUs, but cannot mix kinds of device.")
    return devices


def _has_apple_gpu() -> bool:
    """A virtual Mac reports one, on which nothing can be allocated."""
    try:
        return torch.backends.mps.is_available() and torch.zeros(1, device="mps").is_mps
    except RuntimeError:
        return False


def _usable_device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    counts = {
        "cpu": 1,
        "cuda": torch.cuda.device_count() if kind == "cuda" and torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
    }
    if kind not in counts or not (number or "0").isdecimal():
        raise InputError(f"--device must be cpu, cuda, cuda:N or mps, not {name!r}.")
    index = int(number or 0)
    if index >= counts[kind]:
        trouble = _nvidia_trouble() if kind == "cuda" else None
        remedy = trouble or "Check the driver and the torch build, or leave --device out."
        raise InputError(f"--device {name}: torch sees {counts[kind]} {kind} devices. {remedy}")
    if kind == "cuda" and not _has_kernels(index):
        raise InputError(f"--device {name}: {_nvidia_trouble()}")
    return torch.device(kind, index) if kind == "cuda" else torch.device(kind)


def _has_kernels(number: int) -> bool:
    """Machine code suits later cards of its generation, and PTX every later card."""
    if not torch.version.cuda:  # AMD's cards, under CUDA's name
        return True
    card = torch.cuda.get_device_capability(number)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in builds
    )


def _nvidia_trouble() -> str | None:
    """Why a card of this machine cannot be used, and what mends that."""
    build = f"torch {torch.__version__}"
    if torch.cuda.is_available():
        for number in range(torch.cuda.device_count()):
            if not _has_kernels(number):
                is_old = torch.cuda.get_device_capability(number) < _OLDEST_FOR_CUDA_13
                card = torch.cuda.get_device_name(number)
                return f"{build} has no kernels for the {card}. {_reinstall(is_old)}"
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv"]
        lines = subprocess.run(query, capture_output=True, check=True, timeout=20).stdout
        _, first, *_ = lines.decode(errors="replace").splitlines()
        card, driver, capability = first.split(", ")
        is_old = tuple(map(int, capability.split("."))) < _OLDEST_FOR_CUDA_13
        cause = "is built without CUDA"
        if torch.version.cuda:
            cause = f"is built for CUDA {torch.version.cuda}, which fails on driver {driver}"
        return f"The {card} cannot be used: {build} {cause}. {_reinstall(is_old)}"
    for card_folder in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor, kind = ((card_folder / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS):
                return (
                    "An NVIDIA card cannot be used: its driver does not answer. Install one "
                    "(on Ubuntu: sudo ubuntu-drivers install), or start Docker with --gpus all."
                )
    return None


def _reinstall(is_old_card: bool) -> str:
    return (
        "Install a build that suits it: pip install uv, and then python -m uv pip install "
        f"--reinstall --torch-backend {'cu126' if is_old_card else 'auto'} torch"
    )


def announce(devices: Sequence[torch.device], threads: int) -> None:
    def described(device: torch.device) -> str:
        if device.type == "cuda":
            card = torch.cuda.get_device_properties(device)
            return f"{device} ({card.name}, {card.total_memory / 2**30:.0f} GB)"
        count = _threads(threads, len(devices))
        cpu = f"cpu ({count} thread{'s' * (count > 1)})"
        return "mps (Apple GPU)" if device.type == "mps" else cpu

    note(f"Device: {', '.join(map(described, devices))}.")


def _threads(asked: int, processes_here: int) -> int:
    if asked or "OMP_NUM_THREADS" in os.environ:
        return asked or torch.get_num_threads()
    return max(min(torch.get_num_threads(), core_count()) // processes_here, 1)


@contextmanager
def torch_prepared(device: torch.device, threads: int, processes_here: int) -> Iterator[None]:
    """Leaves a caller's thread count, random state, precision and memory limit as they were."""
    threads_before = torch.get_num_threads()
    with ExitStack() as undo:
        # Denormal gradients slow an LSTM severalfold. Only threads started later inherit this.
        torch.set_flush_denormal(True)
        undo.callback(torch.set_flush_denormal, False)
        torch.set_num_threads(_threads(threads, processes_here))
        undo.callback(torch.set_num_threads, threads_before)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            if platform.system() == "Windows" or "microsoft" in platform.release().lower():
                undo.enter_context(_kept_on_the_card(device))
        undo.enter_context(gpu_kernels(device))
        undo.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if "DataLoader worker" in str(error):  # which a signal handler can raise anywhere
                raise InputError(
                    "A loader process died. If memory ran out, lower --loader_processes. If a "
                    'script calls train(), put the call under `if __name__ == "__main__":`.'
                ) from error
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"Memory ran out on {device}. Close other programs and rerun to resume, or choose "
                "smaller batches, a smaller model or --freeze_encoder. "
                f"({str(error).partition(chr(10))[0][:200]})"
            ) from error


@contextmanager
def gpu_kernels(device: torch.device) -> Iterator[None]:
    """On CUDA, float32 products use the tensor cores (TF32), as cuDNN's do, unless a caller chose.

    Attention is not cuDNN's, which plans for a second for each new shape and keeps every plan.
    """
    with ExitStack() as undo:
        if device.type == "cuda":
            fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
            undo.enter_context(sdpa_kernel([*fused, SDPBackend.MATH]))
            if (products := torch.backends.cuda.matmul).fp32_precision == "none":
                # The older switch sets both. Reading it fails after only the newer one was set.
                undo.callback(setattr, products, "fp32_precision", "none")
                undo.callback(setattr, products, "allow_tf32", False)
                products.allow_tf32 = True
        yield


@contextmanager
def _kept_on_the_card(device: torch.device) -> Iterator[None]:
    """Windows' driver, under WSL too, spills into main memory and crawls, with no error."""
    before = torch.cuda.get_per_process_memory_fraction(device)
    free, total = torch.cuda.mem_get_info(device)
    share = _SHARE_OF_FREE_MEMORY * (free + torch.cuda.memory_reserved(device)) / total
    torch.cuda.set_per_process_memory_fraction(min(share, before), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)


def seed_device(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def half_type(device: torch.device, asked: bool | None, by_default: bool) -> torch.dtype | None:
    """`asked` is --automatic_mixed_precision. Only that flag chooses fp16, which can overflow."""
    if device.type != "cuda":
        if by_default and quickest_rounding(device, asked, ["bfloat16"]):
            return torch.bfloat16
        if asked:
            note("--automatic_mixed_precision would gain nothing here, so this run is in float32.")
        return None
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16 if asked or (asked is None and by_default) else None
    return torch.float16 if asked else None


def quickest_rounding(
    device: torch.device, asked: bool | None, among: Sequence[Rounding]
) -> Rounding | None:
    """`asked` is --automatic_mixed_precision, which can forbid them all."""
    quick = [] if asked is False else quick_roundings(device)
    return next((each for each in quick if each in among), None)


def quick_roundings(device: torch.device) -> list[Rounding]:
    """Those that it is a CPU with instructions for. bfloat16 came with Zen 4 and recent Xeons."""
    has = torch.cpu.get_capabilities()
    if not (
        device.type == "cpu" and has.get("avx2") and hasattr(torch.ops.onednn, "qlinear_prepack")
    ):
        return []
    # Without VNNI, a pair of products is summed in 16 bits, so the weights get only seven.
    integers: Rounding = "int8" if has.get("avx512_vnni") or has.get("avx_vnni") else "int7"
    return ["bfloat16", integers] if has.get("avx512_bf16") else [integers]
