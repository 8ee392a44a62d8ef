"""The check that training runs first, and what it remembers."""

import os
import pickle
import re

import numpy as np
import pytest
import soundfile

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus import check, measuring, sets
from deepspeech_pt.corpus.index import LostRowError
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.text.alphabet import Alphabet
from tests.corpus.support import HEADER, noise, read_csv, write_clip, write_corpus, write_text
from tests.support import describe


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the clips that were decoded."""
    names, measure = [], measuring.measure
    monkeypatch.setattr(
        measuring,
        "measure",
        lambda clip, limit: names.append(clip.path.name) or measure(clip, limit),
    )
    return names


def load(manifest, description=None, max_unusable=1, **options):
    settings = CheckSettings(max_unusable=max_unusable)
    return load_set([manifest], description or describe(), settings, name="train", **options)


def test_only_what_changed_is_decoded_again(tmp_path, decoded):
    manifest = write_corpus(tmp_path, ["a", "b", "c"])
    first = load(manifest)
    assert len(decoded) == 3

    decoded.clear()
    assert load(manifest).fingerprint == first.fingerprint
    assert load(manifest, describe(sample_rate=8000)).samples.tolist() == [8000] * 3
    manifest.write_text(manifest.read_text().replace('"b"', '"d"'))
    assert load(manifest).row(1).transcript == "d"
    assert not decoded

    write_clip(tmp_path / "all1.wav", 2)
    assert load(manifest).samples.tolist() == [16000, 32000, 16000]
    assert decoded == ["all1.wav"]


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(tmp_path):
    manifest = write_corpus(tmp_path, ["a", "b"])
    load(manifest)
    before = (clip := tmp_path / "all0.wav").stat()
    clip.write_bytes(b"x" * before.st_size)
    os.utime(clip, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(load(manifest)) == 1


def test_a_file_in_many_rows_is_decoded_once_and_still_watched(tmp_path, decoded):
    for name in "ab":
        write_clip(tmp_path / f"{name}.wav")
    manifest = write_text(tmp_path / "m.csv", HEADER + "a.wav,1,a\nb.wav,1,b\nc.wav,1,c\n" * 100)
    assert load(manifest).samples.tolist() == [16000] * 200
    assert decoded == ["a.wav", "b.wav", "c.wav"]
    write_clip(tmp_path / "b.wav", 2)
    assert load(manifest).samples.tolist() == [16000, 32000] * 100


def test_a_missing_file_counts_once_it_is_there(tmp_path):
    manifest = write_corpus(tmp_path, ["a", "b"])
    (tmp_path / "all0.wav").unlink()
    assert len(load(manifest, list_folder=tmp_path)) == 1
    assert [row["problem"] for row in read_csv(tmp_path / "unusable-train.csv")] == ["missing"]

    write_clip(tmp_path / "all0.wav")
    assert len(load(manifest, list_folder=tmp_path)) == 2
    assert not (tmp_path / "unusable-train.csv").exists()


def test_a_very_large_training_set_is_opened_by_a_sample_of_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "_MOST_FILES_WATCHED", 10)
    monkeypatch.setattr(sets, "_FILES_SAMPLED", 4)
    manifest, asked = write_corpus(tmp_path, ["a"] * 40), []
    (tmp_path / "all7.wav").write_text("ruined")
    assert len(load(manifest)) == len(load(manifest, scored=True)) == 39
    stamp_of = sets.stamp_of
    monkeypatch.setattr(sets, "stamp_of", lambda path: asked.append(path) or stamp_of(path))
    load(manifest)
    assert 4 < len(asked) < 12

    (tmp_path / "all1.wav").unlink()  # outside the sample, so it is the loader that finds out
    with pytest.raises(LostRowError, match=r"all1\.wav"):
        load(manifest).unchanged_row(1)
    assert len(load(manifest, scored=True)) == 38

    write_clip(tmp_path / "all7.wav", 2)  # a mended row is always noticed
    assert 32000 in load(manifest).samples
    for number in range(25, 40):
        (tmp_path / f"all{number}.wav").unlink()
    assert len(load(manifest)) == 24


def test_a_damaged_cache_is_never_believed(tmp_path, cache):
    manifest = write_corpus(tmp_path, ["a", "b"])
    load(manifest)
    for file in [path for path in cache.rglob("*") if path.is_file()]:
        content = file.read_bytes()
        file.write_bytes(bytes(byte ^ 1 for byte in content[:20]) + content[20:])
        index = load(manifest)
        assert (index.row(0).transcript, index.samples.tolist()) == ("a", [16000, 16000])


def test_too_many_unusable_rows_stop_the_run(tmp_path):
    manifest = write_corpus(tmp_path, ["a"] * 8 + ["é", ""])
    assert load(manifest, max_unusable=0.2).left_out == 2
    with pytest.raises(InputError, match=r"(?s)20\.0%.*--max_unusable 0\.1.*line 10.*U\+00E9"):
        load(manifest, max_unusable=0.1)


@pytest.mark.parametrize(("text", "usable"), [("abcde", 2), ("abcdd", 1), ("abcdef", 1)])
def test_a_clip_needs_a_frame_for_each_label_and_each_repeat(tmp_path, text, usable):
    write_clip(tmp_path / "five_frames.wav", 0.032 + 4 * 0.02)
    lines = f"five_frames.wav,1,a\nfive_frames.wav,1,{text}\n"
    assert len(load(write_text(tmp_path / "m.csv", HEADER + lines))) == usable


def test_an_alphabet_without_a_space_is_allowed_with_a_warning(tmp_path, capsys):
    index = load(write_corpus(tmp_path, ["a b"]), describe(Alphabet(("a", "b"))))
    assert index.row(0).transcript == "ab"
    assert "Warning: The alphabet has no space label" in capsys.readouterr().err


def test_spaces_between_all_characters_are_noticed(tmp_path, capsys):
    load(write_corpus(tmp_path, ["a b c d e", "f g h i j"]))
    assert "CER without spaces" in capsys.readouterr().err


def test_an_index_crosses_to_a_process_without_its_rows(tmp_path):
    write_clip(tmp_path / "a.wav")
    index = load(write_text(tmp_path / "m.csv", HEADER + "a.wav,1,one\n" * 3000))
    assert len(message := pickle.dumps(index)) < 1000
    assert pickle.loads(message).row(2999) == index.row(2999)


@pytest.mark.slow
def test_worker_processes_agree_with_this_one(tmp_path, monkeypatch, decoded):
    manifest = write_corpus(tmp_path, ["a"] * 150)
    (tmp_path / "all70.wav").write_bytes(b"RIFF")
    monkeypatch.setattr(measuring, "_SECONDS_BEFORE_WORKERS", 0)
    settings = CheckSettings(check_workers=2)
    index = load_set([manifest], describe(), settings, name="train")
    assert not decoded
    assert [index.row(n).line for n in range(len(index))] == [*range(2, 72), *range(73, 152)]


@pytest.mark.slow
def test_a_clip_that_kills_its_worker_costs_only_its_row(tmp_path, monkeypatch):
    def measure_all(jobs, max_seconds):
        if any(clip.path.name == "all1.wav" for clip, _ in jobs):
            os._exit(1)
        return [measuring.measure(clip, max_seconds) for clip, _ in jobs]

    monkeypatch.setattr(measuring, "_measure_all", measure_all)
    monkeypatch.setattr(measuring, "_SECONDS_BEFORE_WORKERS", 0)
    manifest, limits = write_corpus(tmp_path, "abc"), CheckSettings(check_workers=2)
    rows = check.check_rows([manifest], describe(), limits)
    assert [checked.row.problem for checked in rows] == [None, "unreadable", None]


def test_channels_are_different_rows_and_remarks_are_remembered(tmp_path, capsys, decoded):
    samples = noise()
    soundfile.write(tmp_path / "a.wav", np.stack([samples, -samples], 1), 16000)
    soundfile.write(tmp_path / "b.wav", np.sign(samples) / 32768, 16000)
    text = "path,text,channel\na.wav,a,\na.wav,a,1\nb.wav,a,\n"
    for _ in range(2):
        index = load(write_text(tmp_path / "m.csv", text := text + "\n"))
        said = capsys.readouterr().err
        assert re.search(r"In 1 row \(first: .*line 2\): .*cancel", said)
        assert re.search(r"silent in 1 row \(first: .*line 4\)", said)
    assert [index.row(n).clip.channel for n in range(2)] == [None, 1] and len(decoded) == 3
