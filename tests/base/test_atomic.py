import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from deepspeech_pt.base.atomic import (
    all_or_none,
    atomic_path,
    guarding_files,
    protect,
    remove_atomically,
    require_writable_folder,
    staged_path,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import write_checkpoint, write_frozen
from tests.support import describe, posix_only


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    write_atomically(target := tmp_path / "new" / "file.txt", "old")
    with pytest.raises(OSError) as caught, atomic_path(target) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.filename == str(target)
    assert [(path.name, path.read_text()) for path in target.parent.iterdir()] == [
        ("file.txt", "old")
    ]


def test_a_folder_appears_only_when_whole(tmp_path):
    with atomic_path(target := tmp_path / "folder") as partial:
        partial.mkdir()
        (partial / "a").write_text("a")
        assert not target.exists()
    assert (target / "a").read_text() == "a"


def test_an_unwritable_folder_names_its_flag(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"--export_dir.*file"):
        require_writable_folder(tmp_path / "file" / "below", "--export_dir")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def old_set(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text("old")
    return tmp_path


def replace_set(folder):
    write_atomically(folder / "a", "draft")
    write_atomically(folder / "a", "new")
    remove_atomically(folder / "c")
    write_atomically(folder / "b", staged_path(folder / "a").read_text())


def test_an_interrupted_set_leaves_all_the_old_files(old_set):
    with pytest.raises(KeyboardInterrupt), all_or_none():
        replace_set(old_set)
        raise KeyboardInterrupt
    assert contents(old_set) == dict.fromkeys("abc", "old")


def test_a_set_that_has_begun_to_appear_is_finished(old_set, monkeypatch):
    def replace_then_interrupt(source, target):
        monkeypatch.undo()
        source.replace(target)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), all_or_none():
        replace_set(old_set)
        monkeypatch.setattr(Path, "replace", replace_then_interrupt)
    assert contents(old_set) == {"a": "new", "b": "new"}


def test_an_input_is_safe_under_any_name_while_its_command_runs(old_set):
    os.link(old_set / "a", old_set / "link")
    with guarding_files():
        protect(old_set / "a", "--source")
        for name in ("a", "link", f"../{old_set.name}/a"):
            with pytest.raises(InputError, match="--source"):
                write_atomically(old_set / name, "new")
        with pytest.raises(InputError, match="--source"):
            remove_atomically(old_set / "a")
    write_atomically(old_set / "a", "new")
    assert contents(old_set)["a"] == "new"


def test_a_killed_writers_file_is_cleared_and_a_living_writers_is_not(tmp_path):
    script = (
        "import os, pathlib; from deepspeech_pt.base.atomic import atomic_path\n"
        "with atomic_path(pathlib.Path('dead')) as path: path.touch(); os._exit(0)"
    )
    with atomic_path(tmp_path / "living") as living:
        living.touch()
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
        assert len(contents(tmp_path)) == 2
        with guarding_files():
            write_atomically(tmp_path / "next", "")
    assert contents(tmp_path).keys() == {"living", "next"}


@posix_only
@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_every_file_of_a_checkpoint_has_the_umasks_mode(tmp_path, umask):
    """safetensors writes through a temporary file of mode 600."""
    before, weights = os.umask(umask), {"weight": np.ones(3, np.float32)}
    try:
        frozen = write_frozen(tmp_path, weights)
        write_checkpoint(tmp_path, "latest", describe(), weights, {}, weights, frozen=frozen)
    finally:
        os.umask(before)
    modes = [file.stat().st_mode & 0o777 for file in tmp_path.rglob("*") if file.is_file()]
    assert modes == [0o666 & ~umask] * 4
