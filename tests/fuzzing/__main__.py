"""Fuzzes the parsers with Hypothesis. Use it through bin/fuzz.

A crash or a hang ends the process with its Python stack. The cause is then the newest file in the
folder `case` of the target that was named last.
"""

import argparse
import faulthandler
import logging
import os
import random
import resource
import shutil
import signal
import sys
import time
import warnings
from pathlib import Path

from deepspeech_pt.base.progress import verbosity
from tests.fuzzing.parsers import property_of
from tests.fuzzing.targets import TARGETS
from tests.support import ROOT

_CHOICE_BYTES = 1024  # more than a case draws


def main():
    parser = argparse.ArgumentParser(
        "bin/fuzz", description=__doc__, epilog="Example: bin/fuzz scorer arpa --seed 7"
    )
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=120, help="CPU time for each target")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="stop after this many")
    parser.add_argument("--case_seconds", type=float, default=10, help="CPU time that is a hang")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same cases")
    parser.add_argument("--megabytes", type=int, default=1024, help="0 lifts the cap, for ASan")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "fuzz", help="for findings")
    given = parser.parse_args()
    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(unknown)}: choose from {', '.join(TARGETS)}")
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    if given.megabytes:
        resource.setrlimit(resource.RLIMIT_DATA, (given.megabytes << 20,) * 2)
    passed = [_fuzz(name, given) for name in given.targets or TARGETS]
    return 0 if all(passed) else 1


def _fuzz(name, given):
    print(f"{name}: ", end="", flush=True)
    shutil.rmtree(folder := given.folder.absolute() / name, ignore_errors=True)
    (folder / "case").mkdir(parents=True)
    os.environ["DEEPSPEECH_PT_CACHE"] = str(folder / "cache")
    for sample in (samples := TARGETS[name](folder / "case")):
        sample.path.write_bytes(sample.content)
        sample.read(sample.path)  # a sample that is refused would test next to nothing
    check, counts = property_of(samples, folder, given.case_seconds)
    rng, deadline = random.Random(given.seed), time.process_time() + given.seconds
    with verbosity(logging.ERROR):  # a reader may warn of what it passes over
        while counts.total() < given.cases and time.process_time() < deadline:
            check(rng.randbytes(_CHOICE_BYTES))
    print(f"{counts['accepted']} accepted, {counts['refused']} refused, {counts['failed']} failed")
    return not counts["failed"]


if __name__ == "__main__":
    sys.exit(main())
