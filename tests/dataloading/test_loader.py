"""Batches made ahead, and audio that goes or changes while a run needs it."""

import multiprocessing
import shutil

import numpy as np
import psutil
import pytest
import soundfile

from deepspeech_pt import InputError
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.batches import BatchDataset, Indices
from deepspeech_pt.dataloading.loader import prefetched
from tests.support import describe
from tests.training.support import (
    assert_same_weights,
    before_each_step,
    corpus,
    history,
    saved,
    train_tiny,
)

SHORT = {"seconds": 0.5, "transcripts": ["a", "b"]}


@pytest.mark.parametrize("processes", [0, 2])
@pytest.mark.slow
def test_batches_come_in_order_and_closing_ends_the_processes(tmp_path, processes):
    index = load_set([corpus(tmp_path)], describe(), CheckSettings(), name="train")
    steps = (Indices([np.array([number % 6])]) for number in range(10**9))
    loader = prefetched(BatchDataset(index, describe()), steps, processes)
    before = set(psutil.Process().children())
    assert [next(loader).micro_batches[0].rows[0] for _ in range(8)] == [0, 1, 2, 3, 4, 5, 0, 1]
    started = set(psutil.Process().children()) - before
    workers = [child for child in started if "--multiprocessing-fork" in child.cmdline()]
    loader.close()
    assert len(workers) == processes and not any(worker.is_running() for worker in workers)


@pytest.mark.slow
def test_a_loader_process_that_dies_is_named(tmp_path, monkeypatch):
    def kill(*_):
        for child in multiprocessing.active_children():
            if child not in earlier:
                child.kill()

    earlier = multiprocessing.active_children()
    before_each_step(monkeypatch, kill)
    with pytest.raises(InputError, match="A loader process died"):
        train_tiny(tmp_path, loader_processes=1, epochs=1000)


@pytest.mark.slow
def test_a_lost_disk_stops_the_run_and_the_same_command_ends_as_an_undisturbed_one(
    tmp_path, monkeypatch
):
    disk, export = tmp_path / "disk", tmp_path / "export"
    manifests = [corpus(disk, 30, **SHORT), corpus(tmp_path, 4, first=30, **SHORT)]
    flags = {"train_files": manifests, "epochs": 3}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"88% .* lost.*resume"):
        before_each_step(patch, lambda _, __, step: step == 20 and disk.rename(tmp_path / "away"))
        train_tiny(tmp_path, **flags, export_dir=export)
    assert not any(export.glob("*.onnx"))
    (tmp_path / "away").rename(disk)
    train_tiny(tmp_path, **flags, export_dir=export)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.parametrize("change", ["other speech", "half an hour", "a copy"])
def test_a_clip_that_changes_is_checked_again(tmp_path, monkeypatch, capsys, change):
    corpus(tmp_path, 12, **SHORT)
    clip, seen = tmp_path / "train2.wav", []

    def replace(_, batches, step):
        seen.extend(row for batch in batches for row in batch.rows.tolist() if step >= 12)
        if step == 0 and change == "half an hour":
            soundfile.write(tmp_path / "new.wav", np.ones(1800 * 4000) / 2, 4000)
        elif step == 0:
            shutil.copy(
                clip if change == "a copy" else tmp_path / "train3.wav", tmp_path / "new.wav"
            )
        if step == 0:
            (tmp_path / "new.wav").replace(clip)

    before_each_step(monkeypatch, replace)
    train_tiny(tmp_path, epochs=3)
    assert (2 in seen) == (change == "a copy")
    assert capsys.readouterr().err.count(f"{clip}: it holds other audio") == (change != "a copy")


def test_a_step_with_no_rows_changes_no_weight(tmp_path, monkeypatch):
    corpus(tmp_path, 12, **SHORT)
    steps = []

    def remove(_, batches, step):
        steps.append(len(batches))
        (tmp_path / "train2.wav").unlink(missing_ok=True)

    before_each_step(monkeypatch, remove)
    train_tiny(tmp_path, train_batch_size=1)
    assert all(steps) and len(steps) < saved(tmp_path / "run").state["step"] == 24


@pytest.mark.parametrize("returns", [True, False])
def test_a_part_of_the_dev_set_chooses_nothing(tmp_path, monkeypatch, capsys, returns):
    dev, away = corpus(tmp_path, 3, "dev", 6), tmp_path / "away.wav"

    def move(_, __, step):
        if step == 3:
            (tmp_path / "dev1.wav").rename(away)
        if step == 6 and returns:
            away.rename(tmp_path / "dev1.wav")

    with monkeypatch.context() as patch:
        before_each_step(patch, move)
        if returns:
            train_tiny(tmp_path, dev_files=dev, epochs=3)
        else:
            with pytest.raises(InputError, match=r"dev set has lost .*line 3.*same command"):
                train_tiny(tmp_path, dev_files=dev, epochs=3)
            away.rename(tmp_path / "dev1.wav")
            train_tiny(tmp_path, dev_files=dev, epochs=3)
    assert ["dev_loss" in record for record in history(tmp_path / "run")] == [True, False, True]
    assert saved(tmp_path / "run", "best").state["epoch"] == 3
    assert "dev gets no score" in capsys.readouterr().err


def test_a_test_set_that_loses_a_row_gives_no_figure(tmp_path, monkeypatch):
    test = corpus(tmp_path, 3, "test", 6)
    before_each_step(monkeypatch, lambda *_: (tmp_path / "test1.wav").unlink(missing_ok=True))
    with pytest.raises(InputError, match=r"test\.csv, line 3, which was usable at the start"):
        train_tiny(tmp_path, test_files=test)
