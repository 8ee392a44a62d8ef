"""What this machine offers: cores, memory, and the libraries that only some features need."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from deepspeech_pt.base.errors import InputError

IS_WINDOWS = os.name == "nt"
_NOT_ON_WINDOWS = re.compile(r'(?i)[<>:"|?*\\\0-\x1f]|^(?=(con|prn|aux|nul|(com|lpt)\d)(\.|$))')
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_bytes() -> int:
    """The machine's or the container's size, not what is free, so that reruns decide alike."""
    import psutil

    sizes = [int(psutil.virtual_memory().total)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        sizes.append(cap)  # ulimit -v
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)


def storable_name(name: str) -> str:
    """For a file. On Windows a colon would name a drive or a hidden stream, and `aux` a device."""
    return _NOT_ON_WINDOWS.sub("_", name) if IS_WINDOWS else name


def require_transformers() -> None:
    if find_spec("transformers") is None:
        raise InputError(
            "Pretrained encoders and wav2vec 2.0 need transformers. Install the extra: "
            "pip install 'deepspeech_pt[wav2vec2]'. An ONNX export runs without it."
        )
