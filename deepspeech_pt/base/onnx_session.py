"""Opens a graph in ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from deepspeech_pt.base.machine import core_count

CPU = "CPUExecutionProvider"

_MOST_DEFAULT_THREADS = 8  # beyond this the products are bound by memory, not by cores


def onnx_session(
    graph: Path | bytes, threads: int | None, providers: Sequence[Any] = (CPU,)
) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or _default_threads()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.enable_mem_pattern = False  # it would keep a plan for every input length
    # Threads spin within a call, but not while a live stream waits for audio.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)


def _default_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return min(core_count(), _MOST_DEFAULT_THREADS)
