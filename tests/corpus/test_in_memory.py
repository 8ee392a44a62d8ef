"""DataFrames and data sets, as their own libraries make them."""

import os
import time
import tracemalloc
import zipfile

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus import in_memory
from deepspeech_pt.corpus.in_memory import copy_of
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.row import describe_problem
from tests.corpus.support import indexed, noise, write_clip


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSPEECH_PT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "unpacked"


def rows_of(data):
    return list(read_rows(copy_of(data, "train_files"), labelled=True))


def clips(count, seconds=0.25):
    return ((noise(seconds, seed=n), 16000, "a") for n in range(count))


def test_a_table_means_what_its_csv_would(tmp_path, monkeypatch, cache):
    write_clip(tmp_path / "call.wav", 2, channels=2)
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(
        {
            "Path": ["call.wav", tmp_path / "call.wav", None],
            "Sentence": pd.array(["yes", pd.NA, "no"]),
            "offset": [0.5, None, None],
            "duration": [1, None, None],
            "channel": [1, None, None],
            "speaker": [7, None, 8],
        }
    )
    table.to_csv("table.csv")
    ours, theirs = rows_of(table), list(read_rows(tmp_path / "table.csv"))
    assert ours[0].clip == theirs[0].clip._replace(channel=1) and ours[0].speaker == "7"
    assert [row[2:] for row in ours[1:2]] == [row[2:] for row in theirs[1:2]]
    assert describe_problem(ours[2]).startswith("train_files.iloc[2]: malformed")
    assert not any(cache.glob("*/content"))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (pd.DataFrame({"file": ["a.wav"], "words": ["a"]}), r"the transcript .*'file', 'words'"),
        (datasets.Dataset.from_dict({"clip": ["a"], "text": ["a"]}), r"the audio .*'clip', 'text'"),
        (pd.DataFrame([["a", "b", "c"]], columns=["path", "text", "text"]), "have one name"),
        (pd.DataFrame(columns=["path", "text"]), "train_files has no rows"),
        ([np.zeros(9)], r"train_files\[0\]: it is a ndarray"),
        ((1 / n and {"path": "a", "text": "a"} for n in (1, 1, 0)), r"\[2\]: .*ZeroDivisionError"),
    ],
)
def test_data_that_cannot_be_read_is_named(data, complaint):
    with pytest.raises(InputError, match=complaint):
        rows_of(data)


def test_a_bad_item_is_named_by_its_index_and_costs_one_row():
    good = torch.from_numpy(noise())[None].requires_grad_()
    items = {
        "OSError": None,
        "": (good, torch.tensor(16000), "a", 103, 1240, 0),
        "in hertz": (good, 16, "a"),
        "NaN": (good * torch.nan, 16000, "a"),
        "32768": (good * 32768, 16000, "a"),
        "must be text": (good, 16000, torch.tensor([1, 2])),
        "NoneType": None,
        "the transcript": (good, 16000),
        "no rate": {"audio": good, "text": "a"},
    }

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return len(items)

        def __getitem__(self, index):
            if not index:
                raise OSError("gone")
            return list(items.values())[index]

    for index, (row, cause) in enumerate(zip(rows_of(Items()), items, strict=True)):
        assert row.place == f"train_files[{index}]"
        assert bool(row.problem) == bool(cause) and cause in row.detail


def test_a_stream_may_give_addresses_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(write_clip(tmp_path / "a.wav"), "a.wav")
    data = datasets.Dataset.from_dict(
        {"audio": [f"zip://a.wav::{archive.filename}"], "text": ["a"]}
    )
    data = data.cast(datasets.Features(audio=datasets.Audio(), text=datasets.Value("string")))
    [row] = rows_of(data.to_iterable_dataset())
    assert len(load(row.clip, 16000)) == 16000


def test_only_new_audio_is_written(cache, monkeypatch):
    monkeypatch.setattr(in_memory, "_PACK_ROWS", 2)

    def files():
        return {(file, file.stat().st_ctime_ns) for file in cache.glob("*/*")}

    manifest, before = copy_of(clips(4), "data"), files()
    assert copy_of(clips(4), "data") == manifest and files() == before
    grown = copy_of(((*clip[:2], "corrected") for clip in clips(6)), "data")
    assert sorted(file.name for file, _ in files() - before) == ["content", grown.name]


def test_a_copy_stays_while_it_is_used_and_then_goes(cache, monkeypatch):
    used, _ = (copy_of(clips(count), "data") for count in (1, 2))
    indexed(used)
    for entry in cache.iterdir():
        os.utime(entry, (time.time() - 31 * 86400,) * 2)
    for lease in cache.with_name("leases").iterdir():  # as when this process has ended
        lease.unlink()
    index = indexed(used)
    copy_of(clips(3), "data")
    assert len(list(cache.iterdir())) == 4 and used.exists() and len(load(index.row(0).clip, 16000))


def test_a_stream_is_never_in_memory_whole(cache, monkeypatch):
    monkeypatch.setattr(in_memory, "_PACK_BYTES", 1 << 19)
    copy_of(clips(1), "data")
    tracemalloc.start()
    copy_of(clips(200, seconds=1), "data")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200 * 64000 / 5
