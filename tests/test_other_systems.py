"""What Windows and macOS do differently, acted out on any system."""

import errno
import os
import re
import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from deepspeech_pt import InputError
from deepspeech_pt.base import atomic, machine
from deepspeech_pt.checkpoints.checkpoint import list_checkpoints, write_checkpoint
from deepspeech_pt.importers.unpacking import unpack_if_archive
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.transcription.recordings import find_recordings
from tests.importers.support import write_archive
from tests.support import KENLM, ROOT, describe

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


@pytest.fixture
def held(monkeypatch):
    """On Windows: for a file or folder, how many more moves another program will prevent."""
    refusals, replace = {}, Path.replace

    def refusing(source, target):
        for path in (source, target):
            if refusals.get(path):
                refusals[path] -= 1
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
        return replace(source, target)

    monkeypatch.setattr(machine, "IS_WINDOWS", True)
    monkeypatch.setattr(atomic, "_PAUSES_ON_WINDOWS", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", refusing)
    return refusals


def test_a_write_outwaits_a_virus_scanner_and_names_a_file_that_stays_open(tmp_path, held):
    held[file := tmp_path / "results.csv"] = 2
    atomic.write_atomically(file, "first")
    held[file] = 99
    with pytest.raises(PermissionError) as caught, atomic.all_or_none():
        atomic.write_atomically(file, "second")
    assert caught.value.filename == str(file)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_a_checkpoint_that_is_being_read_is_removed_later(tmp_path, held):
    def save():
        return write_checkpoint(tmp_path, "latest", describe(), {"w": np.zeros(1, "f")}, keep=1)

    held[first := save()] = 99
    assert [save(), first] == list_checkpoints(tmp_path, "latest")
    held.clear()
    assert [save()] == list_checkpoints(tmp_path, "latest")


def test_windows_holds_no_small_scorer_open(held, monkeypatch):
    expected = bytes(open_scorer(KENLM / "order3.trie.binary").model_bytes)
    monkeypatch.setattr("mmap.mmap", lambda *_, **__: pytest.fail("mapped"))
    assert bytes(open_scorer(KENLM / "order3.trie.binary").model_bytes) == expected


def test_a_forbidden_folder_is_refused_at_the_first_attempt(tmp_path, monkeypatch):
    """There `os.access` says yes, and `tempfile` then tries two billion names."""
    attempts = []

    def forbidden(path, *_, **__):
        attempts.append(path)
        assert len(attempts) < 3
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="cannot write"):
        patch.setattr(os, "open", forbidden)
        patch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
        atomic.require_writable_folder(tmp_path, "--export_dir")


def test_a_temporary_name_is_never_longer_than_a_name_may_be(tmp_path):
    with atomic.atomic_path(tmp_path / ("語" * 83 + ".srt")) as partial:
        partial.touch()
    assert len(partial.name.encode()) <= 255 and partial.suffix == ".srt"


@pytest.mark.parametrize("name", ["c/take 10:30.wav", "c/D:stray.wav", "c/aux.wav", "what?/a.wav"])
def test_windows_unpacks_no_name_that_it_would_misread(tmp_path, held, name):
    archive = write_archive(tmp_path / "c.tar", {"c/auxiliary.wav": b"x", name: b"x"})
    with pytest.raises(
        InputError, match=re.escape(f"{name!r}, a name that this disk cannot store")
    ):
        unpack_if_archive(archive, tmp_path)


def test_names_that_differ_in_case_never_overwrite_each_other(tmp_path, monkeypatch):
    archive = write_archive(tmp_path / "c.tar", {"Ba.wav": b"one", "ba.wav": b"two"})
    join = Path.joinpath
    monkeypatch.setattr(Path, "joinpath", lambda path, *parts: join(path, *map(str.lower, parts)))
    with pytest.raises(InputError, match=r"'ba\.wav', a name that this disk cannot tell from"):
        unpack_if_archive(archive, tmp_path)


def test_a_transcripts_file_gets_a_name_that_windows_can_store(tmp_path, held):
    (manifest := tmp_path / "rows.csv").write_text("wav_filename,transcript\nday 10:30.wav,one\n")
    assert [found.output.name for found in find_recordings([manifest])] == ["day 10_30.wav"]


def test_the_macos_wheel_targets_a_system_that_can_print_a_float():
    target = SETTINGS["tool"]["cibuildwheel"]["environment"]["MACOSX_DEPLOYMENT_TARGET"]
    assert float(target) >= 13.3  # std::to_chars


def test_a_plain_install_compiles_no_kenlm_and_suits_a_cpu_only_torch():
    """PyPI's torchaudio does not load beside one."""
    needed = " ".join(SETTINGS["project"]["dependencies"])
    assert "kenlm" not in needed and "torchaudio" not in needed
