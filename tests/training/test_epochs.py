"""Weights, runs counted in steps, and rows that change in the middle of an epoch."""

import numpy as np
import pytest

from deepspeech_pt import InputError
from deepspeech_pt.dataloading.sampler import default_batch_seconds
from deepspeech_pt.training.step import TrainingStep
from tests.training.support import (
    assert_same_weights,
    corpus,
    history,
    interrupt_at,
    saved,
    script_dev_scores,
    train_tiny,
)


@pytest.fixture
def steps(monkeypatch):
    """Each step's rate, and the inputs of its clips by their numbers of labels."""
    taken, take = [], TrainingStep.take

    def watched(self, batches, rows, rate, number):
        clips = [pair for b in batches for pair in zip(b.label_lengths, b.inputs, strict=True)]
        taken.append((rate, clips))
        return take(self, batches, rows, rate, number)

    monkeypatch.setattr(TrainingStep, "take", watched)
    return taken


def numbered(folder, count, name="train", first=0):
    """Clips of one second, which the lengths of their transcripts tell apart."""
    texts = [("ab" * 20)[: first + number + 1] for number in range(count)]
    return corpus(folder, count, name, first, texts, seconds=1)


def rows_of(steps):
    return [sorted(int(labels) for labels, _ in clips) for _, clips in steps]


@pytest.mark.slow
def test_weights_give_shares_of_the_audio_and_resume_exactly(tmp_path, monkeypatch, steps):
    files = [numbered(tmp_path, 14), numbered(tmp_path, 2, "small", 14)]
    flags = {"train_files": files, "train_weights": "1,3", "train_batch_size": 4}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "undisturbed")
    assert [sum(row > 14 for row in rows) for rows in rows_of(steps)] == [3] * 8
    assert len({row for rows in rows_of(steps) for row in rows if row <= 14}) == 8
    repeats = [clip.tobytes() for _, clips in steps for labels, clip in clips if labels == 15]
    assert len(repeats) == 12 and len(set(repeats)) > 8  # speeds come in steps
    interrupt_at(monkeypatch, tmp_path, 5, **flags)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "run", tmp_path / "undisturbed")
    with pytest.raises(InputError, match="--train_weights has 3 numbers, and --train_files 2"):
        train_tiny(tmp_path, **flags | {"train_weights": [1, 2, 3]})


def test_each_dev_set_has_its_own_figure(tmp_path):
    sets = [corpus(tmp_path, 2, "a", 10), corpus(tmp_path, 3, "b", 20)]
    with sets[0].open("a") as file:
        file.write("missing.wav,1,one\n")
    result = train_tiny(tmp_path, dev_files=sets, test_files=sets, epochs=1, max_unusable=0.5)
    (record,), (a, b) = result.history, result.tests
    assert (record["dev1_loss"], record["dev2_loss"]) == pytest.approx((a.loss, b.loss), rel=1e-5)
    assert record["dev_loss"] == pytest.approx((2 * a.loss + 3 * b.loss) / 5, rel=1e-5)


@pytest.mark.slow
def test_max_steps_is_the_total_and_the_schedule_follows_it(tmp_path, monkeypatch, steps):
    flags = {
        "epochs": None,
        "max_steps": 10,
        "warmup": 0,
        "lr_decay": "linear",
        "learning_rate": 0.01,
    }
    interrupt_at(monkeypatch, tmp_path, 4, **flags)
    train_tiny(tmp_path, epochs=None)
    assert [rate for rate, _ in steps] == pytest.approx(0.01 * (1 - (np.arange(10) + 0.5) / 10))
    train_tiny(tmp_path, epochs=None, max_steps=12)
    assert [rate for rate, _ in steps[10:]] == pytest.approx([0.0075, 0.0025])
    assert saved(tmp_path / "run").state["step"] == 12


@pytest.mark.slow
@pytest.mark.usefixtures("hearing")
def test_the_same_command_on_a_finished_run_changes_nothing(tmp_path, steps):
    def files():
        kept = [
            *tmp_path.glob("export/*"),
            *tmp_path.glob("run/*-0*/*"),
            *tmp_path.glob("run/*.scorer"),
        ]
        return {file: file.stat().st_mtime_ns for file in kept}

    flags = {
        "epochs": None,
        "max_steps": 4,
        "export_dir": tmp_path / "export",
        "export_format": "pb",
    }
    flags |= {"dev_files": (dev := corpus(tmp_path, 2, "dev", 10)), "test_files": dev}
    first, before = train_tiny(tmp_path, **flags), files()
    again = train_tiny(tmp_path, **flags)
    assert first.exported and not again.exported and again.tests == first.tests
    assert len(steps) == 4 and files() == before
    assert train_tiny(tmp_path, **flags | {"export_dir": tmp_path / "other"}).exported
    assert len(steps) == 4


def test_the_best_can_come_from_within_an_epoch(tmp_path, monkeypatch):
    script_dev_scores(monkeypatch, [5, 1, 3, 4, 4, 4])
    flags = {"dev_files": corpus(tmp_path, 2, "dev", 10), "train_batch_size": 1, "eval_steps": 2}
    train_tiny(tmp_path, **flags, epochs=3, early_stop=True, es_epochs=1)
    records = history(tmp_path / "run")
    assert [record["step"] for record in records] == [2, 4, 6, 8, 10, 12]
    assert [record["epoch"] for record in records[:3]] == pytest.approx([1 / 3, 2 / 3, 1], abs=1e-3)
    assert saved(tmp_path / "run", "best").state["step"] == 4


@pytest.mark.parametrize("at_step", [1, 2, 3])
@pytest.mark.slow
def test_an_interrupted_run_is_scored_at_the_same_steps(tmp_path, monkeypatch, at_step):
    flags = {"dev_files": corpus(tmp_path, 2, "dev", 10), "eval_steps": 2}
    whole = train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole").history
    interrupt_at(monkeypatch, tmp_path, at_step, **flags)
    resumed = train_tiny(tmp_path, **flags).history
    for key in "step", "dev_loss", "recent_loss", "gradient_norm":
        assert [record[key] for record in resumed] == [record[key] for record in whole]


def test_a_long_epoch_is_scored_several_times_by_default(tmp_path, monkeypatch):
    monkeypatch.setattr("deepspeech_pt.training.trainer._FEWEST_STEPS_BETWEEN_SCORES", 5)
    flags = {"train_files": corpus(tmp_path, 30, seconds=0.3, transcripts=["a"]), "epochs": 1}
    result = train_tiny(tmp_path, **flags, dev_files=corpus(tmp_path, 1, "dev", 40))
    assert [record["step"] for record in result.history] == [5, 10, 15]


@pytest.mark.slow
def test_a_clip_that_has_gone_changes_nothing_else(tmp_path, monkeypatch, steps):
    flags = {"train_files": numbered(tmp_path, 12), "epochs": 1, "max_unusable": 0.5}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    whole = steps[:]
    gone = [rows_of(whole)[0][0], rows_of(whole)[4][0]]
    steps.clear()
    interrupt_at(monkeypatch, tmp_path, 1, **flags)
    (tmp_path / f"train{gone[0] - 1}.wav").unlink()
    interrupt_at(monkeypatch, tmp_path, 3, **flags)
    (tmp_path / f"train{gone[1] - 1}.wav").unlink()
    train_tiny(tmp_path, **flags)
    assert [rate for rate, _ in steps] == [rate for rate, _ in whole]
    assert rows_of(steps) == [[row for row in rows if row != gone[1]] for rows in rows_of(whole)]


def test_added_rows_do_not_move_the_rate(tmp_path, monkeypatch, steps):
    flags = {"epochs": 1, "warmup": 0, "lr_decay": "linear", "learning_rate": 0.01}
    interrupt_at(monkeypatch, tmp_path, 2, train_files=numbered(tmp_path, 12), **flags)
    done = len(steps)
    train_tiny(tmp_path, train_files=numbered(tmp_path, 16), **flags)
    rates = [rate for rate, _ in steps]
    assert rates == sorted(rates, reverse=True) and len(steps) - done == 8 - done * 8 // 6


def test_the_default_batch_grows_with_the_cards_while_an_epoch_keeps_its_steps():
    hundred_hours, ten_minutes = 360_000, 600
    assert default_batch_seconds(hundred_hours, 8) == 8 * default_batch_seconds(hundred_hours)
    assert default_batch_seconds(ten_minutes, 8) == default_batch_seconds(ten_minutes)
