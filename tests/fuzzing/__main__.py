"""Fuzzes the parsers. Use it through bin/fuzz."""

import argparse
import sys
from pathlib import Path

from tests.fuzzing.engine import Limits, fuzz
from tests.fuzzing.targets import TARGETS
from tests.support import ROOT


def main():
    parser = argparse.ArgumentParser("bin/fuzz", epilog="Example: bin/fuzz scorer arpa --seed 7")
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=120, help="CPU time for each target")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same cases")
    parser.add_argument("--megabytes", type=int, default=Limits.megabytes, help="0 lifts the cap")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "fuzz", help="for findings")
    given = parser.parse_args()
    if unknown := set(given.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(unknown)}: choose from {', '.join(TARGETS)}")
    limits = Limits(given.seconds, given.cases, megabytes=given.megabytes)
    passed = [
        fuzz(TARGETS[name], given.folder.absolute() / name, limits, given.seed)
        for name in given.targets or TARGETS
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
