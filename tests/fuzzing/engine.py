"""Feeds a parser mutated files. It must accept each or raise InputError, soon and in little memory.

Each target runs in a process of its own, so that a crash or a hang is a finding like any other.
"""

import faulthandler
import logging
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.base.errors import InputError

_MOST_KEPT_BYTES = 200_000
_QUOTED = re.compile(r"'.*'|\".*\"|\S*[\d/]\S*|[^ -~]")


class Sample(NamedTuple):
    path: Path  # where its mutants are written
    content: bytes
    mutate: Callable
    read: Callable  # of the path; may return text that tells one outcome from another


@dataclass(frozen=True)
class Limits:
    seconds: float = float("inf")  # of CPU time, for one target
    cases: float = float("inf")
    case_seconds: float = 10
    megabytes: int = 1024  # 0 under AddressSanitizer, which reserves terabytes and has its own cap


def fuzz(target, folder, limits, seed=0):
    """Prints each finding and a summary. True if there was none. Findings stay in `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "case").mkdir(parents=True)
    sys.stdout.flush()
    worker = multiprocessing.get_context("fork").Process(
        target=_work, args=(target, folder, limits, seed)
    )
    worker.start()
    worker.join()
    if worker.exitcode not in (0, 3):
        what = "hung" if worker.exitcode == -signal.SIGPROF else f"died ({worker.exitcode})"
        print(f"{folder.name}: {what} on the newest file in {folder / 'case'}")
    return worker.exitcode == 0


def _work(target, folder, limits, seed):
    os.environ["DEEPSPEECH_PT_CACHE"] = str(folder / "cache")
    logging.disable()
    faulthandler.enable(sys.__stderr__)
    faulthandler.register(signal.SIGPROF, sys.__stderr__, chain=True)
    samples = target(folder / "case")
    for sample in samples:
        sample.path.write_bytes(sample.content)
        sample.read(sample.path)  # a sample that is refused would test next to nothing
    if limits.megabytes:
        resource.setrlimit(resource.RLIMIT_DATA, (limits.megabytes << 20,) * 2)
    warnings.simplefilter("error", RuntimeWarning)
    started = time.process_time()
    counts = _explore(samples, folder, limits, random.Random(seed))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{folder.name}: {counts.total()} cases in {time.process_time() - started:.0f} CPU s, "
        f"{counts['accepted']} accepted, {counts['refused']} refused, {counts['failed']} failed; "
        f"peak {peak} MB"
    )
    sys.exit(3 if counts["failed"] else 0)


def _explore(samples, folder, limits, rng):
    """A mutant with an outcome not seen before is mutated further, in place of coverage."""
    counts, outcomes, kept = Counter(), set(), list(samples)
    deadline = time.process_time() + limits.seconds
    while counts.total() < limits.cases and time.process_time() < deadline:
        sample = rng.choice(samples if rng.random() < 0.7 else kept)
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6])):
            sample = sample._replace(content=sample.mutate(sample.content, rng))
        verdict, outcome, error = _attempt(sample, limits)
        counts[verdict] += 1
        if outcome in outcomes:
            continue
        outcomes.add(outcome)
        if error:
            copy = shutil.copy(sample.path, folder / f"{counts.total()}-{sample.path.name}")
            print(f"{copy}:\n{error}", flush=True)
        elif len(sample.content) <= _MOST_KEPT_BYTES:
            kept.append(sample)
    return counts


def _attempt(sample, limits):
    sample.path.unlink()  # the last case may still be mapped
    sample.path.write_bytes(sample.content)
    signal.setitimer(signal.ITIMER_PROF, limits.case_seconds)  # the signal ends the process
    try:
        return "accepted", sample.read(sample.path), None
    except InputError as error:
        return "refused", _QUOTED.sub("", str(error))[:120], None
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "failed", (type(error), place.filename, place.lineno), traceback.format_exc(-4)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
