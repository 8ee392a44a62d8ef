"""A few hundred seeded cases for each parser. bin/fuzz runs the same for minutes."""

import os
import re
import subprocess
import sys

import pytest

from tests.fuzzing.targets import TARGETS
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and Linux's limits")

# A parser with a fault of each kind, which only a changed file sets off.
FAULTY = """
import os, pathlib, signal, sys
from tests.fuzzing.engine import Limits, Sample, fuzz
from tests.fuzzing.mutations import mutate_bytes

faults = {
    "none": lambda: None,
    "exception": lambda: [][0],
    "memory": lambda: bytearray(2 << 30),
    "hang": lambda: sum(range(10**12)),
    "crash": lambda: signal.raise_signal(signal.SIGSEGV),
}
for name, fault in faults.items():
    read = lambda path: path.read_bytes() == b"valid" or fault() and None
    target = lambda folder: [Sample(folder / "file", b"valid", mutate_bytes, read)]
    limits = Limits(cases=3, case_seconds=0.3)
    print("passed" if fuzz(target, pathlib.Path(sys.argv[1], name), limits) else "caught", name)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, cwd=ROOT, env=os.environ, **options).stdout


@pytest.fixture(scope="module")
def summaries(tmp_path_factory):
    return python(
        "-m", "tests.fuzzing", "--cases", 150, "--folder", tmp_path_factory.mktemp("fuzz")
    )


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_files_are_read_or_refused(summaries, target):
    counts = re.search(rf"(?m)^{target}: .* (\d+) accepted, (\d+) refused, 0 failed", summaries)
    assert counts, summaries
    assert min(map(int, counts.groups())) >= 5, "the cases do not reach both sides of the checks"


def test_the_fuzzer_notices_each_kind_of_fault(tmp_path):
    output = python("-c", FAULTY, tmp_path)
    assert re.findall(r"(?m)^passed (\w+)", output) == ["none"]
    assert re.findall(r"(?m)^caught (\w+)", output) == ["exception", "memory", "hang", "crash"]
    assert "hang: hung" in output and "MemoryError" in output
    assert (tmp_path / "crash" / "case" / "file").read_bytes() != b"valid"
