"""Copies of Parquet and compressed sources are made once, and stay while they are needed."""

import gzip
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus import keys
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from tests.corpus.support import write_clip
from tests.support import ROOT, describe


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "unpacked"


def parquet(path, seconds=1):
    audio = [{"bytes": write_clip(path.with_suffix(".wav"), seconds).read_bytes(), "path": "a.wav"}]
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio, "text": ["a"]}), path)
    return path


def checked(manifest):
    return load_set([manifest], describe(), CheckSettings(), name="train")


def check_in_another_process(*manifests):
    code = (
        "import sys; from tests.corpus.test_unpacked import checked\n"
        "for manifest in sys.argv[1:]: checked(manifest)"
    )
    subprocess.run([sys.executable, "-c", code, *manifests], cwd=ROOT, check=True)


def age(folder):
    for entry in folder.iterdir():
        os.utime(entry, (1, 1))


@pytest.mark.slow
def test_only_an_old_copy_that_nobody_uses_is_removed(tmp_path, copies):
    train, unused = parquet(tmp_path / "train.parquet"), parquet(tmp_path / "unused.parquet")
    check_in_another_process(train, unused)
    age(copies)
    index = checked(train)  # from the cache, without reading its source
    for name in ("dev", "test"):
        check_in_another_process(parquet(tmp_path / f"{name}.parquet"))
        assert len(load(index.row(0).clip, 16000)) == 16000
        assert len(list(copies.iterdir())) == 2
        age(copies)


@pytest.mark.slow
def test_the_copy_of_a_changed_source_stays_only_while_it_is_in_use(tmp_path, copies):
    (row,) = read_rows(source := parquet(tmp_path / "m.parquet"))
    for seconds in (2, 3):
        check_in_another_process(parquet(source, seconds))
    assert len(load(row.clip, 16000)) == 16000 and len(list(copies.iterdir())) == 2


def test_an_upgrade_copies_nothing_again(tmp_path, monkeypatch):
    before = checked(source := parquet(tmp_path / "m.parquet")).row(0).clip
    monkeypatch.setattr(keys, "_code_stamp", lambda: "next release")
    assert checked(source).row(0).clip == before


def test_compressed_parquet_has_a_copy_for_each_step(tmp_path):
    content = gzip.compress(parquet(tmp_path / "m.parquet").read_bytes())
    (source := tmp_path / "m.parquet.gz").write_bytes(content)
    assert [len(load(row.clip, 16000)) for row in read_rows(source)] == [16000]


def test_a_copy_never_fills_the_disk(tmp_path, copies, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(InputError, match=r"m\.parquet unpacks to more .* DEEPSPEECH_PT_CACHE"):
        list(read_rows(parquet(tmp_path / "m.parquet")))
    assert not list(copies.glob("*/*"))
