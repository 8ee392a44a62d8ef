"""--max_minutes, against a clock that the tests move."""

import signal

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.base.clock import Clock
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.training import planning, schedule
from deepspeech_pt.training.step import TrainingStep
from tests.training.support import corpus, label_with, train_tiny

STEP_SECONDS = 10


class FakeTime:
    def __init__(self):
        self.now = self.started = 0.0
        self.rates, self.interrupt_at, self.seconds_a_clip = [], None, 0


@pytest.fixture
def clock(monkeypatch):
    """Steps and the clips that are scored take its time. The run has to find out how much."""
    clock, take, run = FakeTime(), TrainingStep.take, AcousticModel.run

    def slow_step(self, micro_batches, rows, lr, step):
        clock.now += STEP_SECONDS
        clock.rates.append(lr)
        if step == clock.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return take(self, micro_batches, rows, lr, step)

    def slow_run(self, features):
        clock.now += clock.seconds_a_clip * len(features)
        return run(self, features)

    monkeypatch.setattr(Clock, "__init__", lambda *_: setattr(clock, "started", clock.now))
    monkeypatch.setattr(Clock, "seconds", lambda _: clock.now - clock.started)
    monkeypatch.setattr(TrainingStep, "take", slow_step)
    monkeypatch.setattr(AcousticModel, "run", slow_run)
    return clock


def assert_one_whole_schedule(rates):
    peak = rates.index(max(rates))
    assert 0 < peak < len(rates) / 4
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:])[::-1]
    assert rates[-1] < 0.05 * rates[peak]


@pytest.mark.parametrize("test_rows", [4, 60])
@pytest.mark.slow
def test_the_schedule_fills_the_time_and_the_command_ends_within_it(clock, tmp_path, test_rows):
    clock.seconds_a_clip = 2
    sets = {"dev_files": corpus(tmp_path, 2, "dev"), "test_files": corpus(tmp_path, test_rows, "t")}
    result = train_tiny(tmp_path, epochs=None, max_minutes=10, **sets)
    assert 540 < clock.now <= 600
    assert_one_whole_schedule(clock.rates)
    assert result.history[-1]["step"] == len(clock.rates) and "dev_cer" in result.history[-1]


def test_epochs_that_end_sooner_end_the_run(clock, tmp_path):
    train_tiny(tmp_path, epochs=10, max_minutes=60)
    assert len(clock.rates) == 30
    assert_one_whole_schedule(clock.rates)


@pytest.mark.slow
def test_a_resumed_run_takes_the_time_that_was_left(clock, tmp_path):
    clock.interrupt_at = 22
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, epochs=None, max_minutes=10)
    train_tiny(tmp_path, epochs=None, max_minutes=10)
    assert 540 < clock.now < 660
    assert_one_whole_schedule(clock.rates)


@pytest.mark.slow
def test_slow_validation_is_spaced_out_but_ends_the_run(clock, tmp_path):
    clock.seconds_a_clip = 5
    dev = corpus(tmp_path, 1, "dev")
    history = train_tiny(tmp_path, epochs=None, max_minutes=10, dev_files=dev).history
    scored = [record for record in history if "dev_loss" in record]
    assert 2 < len(scored) < len(history) / 2 and scored[-1] == history[-1]


def test_a_limit_that_starting_uses_up_is_named(tmp_path):
    with pytest.raises(InputError, match=r"--max_minutes 0\.01 leaves no time to train"):
        train_tiny(tmp_path, max_minutes=0.01)


@pytest.mark.slow
def test_an_estimate_that_is_a_tenth_too_low_still_ends_in_time(clock, tmp_path, monkeypatch):
    estimate, clock.seconds_a_clip = schedule._seconds_to_finish, 2
    monkeypatch.setattr(schedule, "_seconds_to_finish", lambda *given: 0.9 * estimate(*given))
    train_tiny(tmp_path, epochs=None, max_minutes=10, test_files=corpus(tmp_path, 60, "test"))
    assert 560 < clock.now <= 600


def test_more_minutes_give_more_training_to_a_run_that_ended_in_an_error(
    clock, tmp_path, monkeypatch
):
    corpus(tmp_path / "other", 2, first=20)
    flags = {"epochs": None, "unlabelled_files": tmp_path / "other"}
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Train for longer"):
        patch.setattr("deepspeech_pt.training.stages.pseudo_label._decoded", lambda *_: [])
        train_tiny(tmp_path, **flags, max_minutes=5)
    before = len(clock.rates)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Train for longer"):
        patch.setattr("deepspeech_pt.training.stages.pseudo_label._decoded", lambda *_: [])
        train_tiny(tmp_path, **flags, max_minutes=50)
    assert len(clock.rates) > 8 * before


@pytest.mark.slow
def test_the_time_for_finishing_comes_off_every_round_alike(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_seconds_to_finish", lambda *_: 240)
    monkeypatch.setattr(planning, "_SELF_TRAINING", {n: (n, 1) for n in (0, 1)})
    label_with(monkeypatch, lambda _: (1, "a"))
    corpus(tmp_path / "other", 2, first=20)
    train_tiny(tmp_path, epochs=None, max_minutes=15, unlabelled_files=tmp_path / "other")
    turns = [n for n in range(5, len(clock.rates)) if clock.rates[n] > clock.rates[n - 1]]
    assert turns[0] == pytest.approx(len(clock.rates) / 2, abs=2)
