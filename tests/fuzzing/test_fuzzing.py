"""Some seeded cases for each parser. bin/fuzz runs the same for minutes."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.fuzzing.targets import TARGETS
from tests.support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits"),
]

# A parser with a fault that only a changed file sets off.
FAULTY = """
import signal, sys
from tests.fuzzing.__main__ import TARGETS, main
from tests.fuzzing.parsers import Sample
from tests.fuzzing.strategies import edited_bytes

read = lambda path: path.read_bytes() == b"valid" or {fault}
TARGETS["faulty"] = lambda folder: [Sample(folder / "file", b"valid", edited_bytes, read)]
sys.exit(main())
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, cwd=ROOT, env=os.environ, **options)


@pytest.fixture(scope="module")
def summaries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    return python("-m", "tests.fuzzing", "--cases", 150, "--folder", folder).stdout


@pytest.mark.parametrize("target", TARGETS)
def test_edited_files_are_read_or_refused(summaries, target):
    counts = re.search(rf"(?m)^{target}: (\d+) accepted, (\d+) refused, 0 failed", summaries)
    assert counts, summaries
    assert min(map(int, counts.groups())) >= 5, "the cases do not reach both sides of the checks"


@pytest.mark.parametrize(
    ("fault", "status", "told", "file"),
    [
        ("bytearray(2 << 30)", 1, "MemoryError", "lambda-*"),
        ("sum(range(10**12))", -signal.SIGPROF, "in <lambda>", "case/file"),
        ("signal.raise_signal(signal.SIGSEGV)", -signal.SIGSEGV, "Segmentation", "case/file"),
    ],
    ids=["memory", "hang", "crash"],
)
def test_each_kind_of_fault_is_noticed_and_its_file_kept(tmp_path, fault, status, told, file):
    flags = ["faulty", "--cases", 5, "--case_seconds", 0.3, "--folder", tmp_path]
    done = python("-c", FAULTY.format(fault=fault), *flags)
    assert done.returncode == status and told in done.stdout, done.stdout
    (kept,) = (tmp_path / "faulty").glob(file)
    assert kept.read_bytes() != b"valid"
