"""Time and memory of whole processes, for the benchmarks beside this file. Linux only."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(sys.executable).parent

# A child's peak counts its parent's memory, so a small process has to stand between.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident memory of its largest process


def cost_of(*command: object) -> Cost:
    words = [sys.executable, "-S", "-c", _PEAK_MEMORY, *map(str, command)]
    started = time.perf_counter()
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{' '.join(words[4:])} failed:\n{process.stderr[-2000:]}")
    return Cost(time.perf_counter() - started, int(process.stdout) / 1e6)
