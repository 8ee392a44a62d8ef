import gzip
import os
import tarfile

import pytest

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests import expand_patterns, read_rows
from tests.corpus.support import HEADER, INPUTS, read, write_clip, write_text
from tests.support import posix_only


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"a.wav,1,one\n", "header"),
        (b"wav_filename,transcript,Transcript\na.wav,x,y\n", "two columns"),
        (b"PK\3\4" + bytes(60), "spreadsheet"),
        (gzip.compress(HEADER.encode() * 99)[:-9], "cut off"),
        ((INPUTS / "clips/a.wav").read_bytes(), "not a manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_manifest_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"m\.csv.*{cause}"):
        read(path)


def test_shard_patterns_are_spelt_out(tmp_path):
    names = [write_text(tmp_path / f"s-{n:03}.tar", "") for n in (9, 10, 11)]
    assert expand_patterns([tmp_path / "s-{009..011}.tar"]) == names
    assert expand_patterns([tmp_path / "s-*.tar"]) == names


def test_fleurs_is_read_without_unpacking_its_audio(tmp_path):
    (tmp_path / "audio").mkdir()
    with tarfile.open(tmp_path / "audio" / "dev.tar.gz", "w:gz") as archive:
        archive.add(write_clip(tmp_path / "a.wav"), "dev/12.wav")
    (row,) = read_rows(write_text(tmp_path / "dev.tsv", "7\t12.wav\tHi!\thi\th i |\t16000\tMALE\n"))
    assert (row.line, row.transcript, len(load(row.clip, 16000))) == (1, "hi", 16000)


def test_a_folder_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch):
    for name in ("ana/a.wav", "lost+found/b.wav", "bo/c.wav"):
        write_text(tmp_path / name, "")
    closed, scandir = {"lost+found"}, os.scandir

    def scan(folder):  # permissions do not stop root
        if os.path.basename(folder) in closed:  # noqa: PTH119
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", scan)
    assert [row.clip.path.name for row in read_rows(tmp_path)] == ["a.wav", "c.wav"]
    closed.add("bo")
    with pytest.raises(InputError, match=r"bo cannot be read \(Permission denied\)"):
        list(read_rows(tmp_path))


@posix_only
def test_a_link_to_a_disk_that_is_not_there_is_not_passed_over(tmp_path):
    write_text(tmp_path / "a.wav", "")
    (tmp_path / "week2").symlink_to(tmp_path / "unplugged")
    with pytest.raises(InputError, match="week2 cannot be read"):
        list(read_rows(tmp_path))
