"""The walk against tarfile's own listing, and past what that passes over."""

import io
import tarfile
import tracemalloc

import pytest

from deepspeech_pt.corpus.tar import TarWalk
from tests.corpus.support import tar_with_a_vast_name

NAMES = ["a", "long" * 200, "é"]


def archive(kind=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=kind) as tar:
        for name in NAMES:
            (entry := tarfile.TarInfo(name)).size = 700
            tar.addfile(entry, io.BytesIO(b"x" * 700))
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as tar:
        return file.getvalue(), tar.getmembers()


def walked(content):
    walk = TarWalk(io.BytesIO(content))
    return [entry.name for entry in walk], walk.breaks, walk.is_cut_inside_entry


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_cut_before_the_end_is_noticed(kind):
    content, entries = archive(kind)
    assert walked(2 * content) == (2 * NAMES, [], False)
    for size in range(0, entries[-1].offset_data + 1024 + 512, 64):
        names, breaks, is_cut = walked(content[:size])
        assert names == [entry.name for entry in entries if entry.offset_data <= size]
        assert len(breaks) + is_cut == 1


def test_the_walk_goes_on_after_a_damaged_header():
    content, entries = archive()
    assert walked(b"?" + content[1:]) == (NAMES[1:], [0], False)
    (backwards := tarfile.TarInfo("b")).size = -1024
    at = entries[1].offset
    assert walked(content[:at] + backwards.tobuf(tarfile.GNU_FORMAT) + content[at:])[1] == [at]


def test_a_vast_name_is_never_read():
    content = tar_with_a_vast_name(1 << 25) + bytes(1 << 25)
    tracemalloc.start()
    result, (_, peak) = walked(content), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result == (["a.txt"], [512], False) and peak < 1 << 20
