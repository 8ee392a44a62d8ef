"""Downloaded archives, whole and not."""

import os
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.importers.unpacking import unpack_if_archive
from tests.corpus.support import (
    checked_rows,
    tar_with_a_vast_name,
    write_clip,
    write_text,
)
from tests.importers.support import write_archive
from tests.support import run


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_is_imported_as_its_folder_would_be(tmp_path, suffix):
    members = {"c/a.wav": write_clip(tmp_path / "a.wav").read_bytes(), "c/a.txt": b"one"}
    archive = write_archive(tmp_path / f"corpus{suffix}", members)
    shares = ["--dev_share=0", "--test_share=0"]
    run("ds-import", "folder", archive, "--output_dir", tmp_path / "out", *shares)
    assert checked_rows(tmp_path / "out" / "train.csv")[0]["transcript"] == "one"


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("name", ["../../stray", "a/../../../stray", "..\\..\\stray", "ABSOLUTE"])
def test_no_member_lands_outside_the_output_folder(tmp_path, suffix, name):
    name = name.replace("ABSOLUTE", str(tmp_path / "stray"))
    archive = write_archive(tmp_path / f"c{suffix}", {name: b"x"})
    (output := tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="outside the output folder"):
        unpack_if_archive(archive, output)
    assert set(tmp_path.rglob("*")) == {archive, output}


def test_a_link_in_an_archive_leads_nowhere(tmp_path):
    archive = write_archive(tmp_path / "c.tar", {"link": tmp_path, "link/stray": b"x"})
    (output := tmp_path / "out").mkdir()
    assert (unpack_if_archive(archive, output) / "link" / "stray").is_file()
    assert not (tmp_path / "stray").exists()


@given(st.sampled_from([".zip", ".tgz"]), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_archive_is_refused_or_whole(tmp_path_factory, suffix, place, flipped):
    folder = tmp_path_factory.mktemp("archive")
    members = {f"{n}.txt": np.random.default_rng(n).bytes(300) for n in range(3)}
    content = bytearray((archive := write_archive(folder / f"c{suffix}", members)).read_bytes())
    position = int(place * len(content))
    content[position] ^= flipped
    archive.write_bytes(content if flipped else content[:position])
    try:
        unpacked = unpack_if_archive(archive, folder)
    except InputError as error:
        assert archive.name in str(error) and list(folder.iterdir()) == [archive]
    else:
        assert {path.name: path.read_bytes() for path in unpacked.iterdir()} == members


@pytest.mark.parametrize("size", [1 << 40, 5000])
def test_a_vast_name_is_damage_and_is_not_printed(tmp_path, capsys, size):
    (archive := tmp_path / "c.tar").write_bytes(tar_with_a_vast_name(size))
    assert COMMANDS["folder"].run([str(archive), f"--output_dir={tmp_path / 'out'}"]) == 2
    said = capsys.readouterr().err
    assert "c.tar is cut off or damaged" in said and len(said) < 500


@pytest.mark.parametrize("packing", ["", "gz", "bz2", "xz"])
def test_a_tar_is_told_by_its_content_and_may_have_a_global_header(tmp_path, packing):
    with tarfile.open(path := tmp_path / "c.tgz", f"w:{packing}", pax_headers={"a": "b"}) as tar:
        tar.add(write_text(tmp_path / "a.txt", "one"), "é" * 100 + "/a.txt")
    assert [file.read_text() for file in unpack_if_archive(path, tmp_path).glob("*/*")] == ["one"]


def test_joined_archives_are_unpacked_whole(tmp_path):
    parts = [write_archive(tmp_path / "c.tar", {name: b"x"}).read_bytes() for name in "ab"]
    (tmp_path / "c.tar").write_bytes(b"".join(parts))
    unpacked = unpack_if_archive(tmp_path / "c.tar", tmp_path)
    assert sorted(file.name for file in unpacked.iterdir()) == ["a", "b"]


def test_a_changed_archive_is_unpacked_again_but_not_over_edits(tmp_path):
    (output := tmp_path / "out").mkdir()
    for members in ({"a.txt": b"one"}, {"b.txt": b"another"}):
        folder = unpack_if_archive(write_archive(tmp_path / "c.zip", members), output)
        assert [file.name for file in folder.iterdir()] == list(members)
    (edited := folder / "b.txt").write_text("mine")
    os.utime(edited, (0, edited.stat().st_mtime + 5))
    assert unpack_if_archive(tmp_path / "c.zip", output) == folder
    with pytest.raises(InputError, match="changes of your own"):
        unpack_if_archive(write_archive(tmp_path / "c.zip", {"c.txt": b"x"}), output)
    assert edited.read_text() == "mine"
