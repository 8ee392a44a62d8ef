"""--max_minutes, against a clock that the tests move."""

import signal
import time

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.training import labelling, self_training
from deepspeech_pt.training.finishing import Finisher
from deepspeech_pt.training.optimizer import Optimizer
from deepspeech_pt.training.validation import Evaluator
from tests.training.support import corpus, train_tiny

STEP_SECONDS, FINISHING_SECONDS = 10, 60


class Clock:
    def __init__(self):
        self.now, self.rates, self.interrupt_at = 0.0, [], None


@pytest.fixture
def clock(monkeypatch):
    clock, update, finish = Clock(), Optimizer.update, Finisher.finish

    def slow_update(self, pieces, rows, rate, step):
        clock.now += STEP_SECONDS
        clock.rates.append(rate)
        if step == clock.interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return update(self, pieces, rows, rate, step)

    def slow_finish(*arguments):
        clock.now += FINISHING_SECONDS
        return finish(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(Optimizer, "update", slow_update)
    monkeypatch.setattr(Finisher, "finish", slow_finish)
    monkeypatch.setattr(Finisher, "seconds_needed", lambda *_: FINISHING_SECONDS)
    return clock


def assert_one_whole_schedule(rates):
    peak = rates.index(max(rates))
    assert 0 < peak < len(rates) / 4
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:])[::-1]
    assert rates[-1] < 0.05 * rates[peak]


def test_the_schedule_fills_the_time_and_the_command_ends_within_it(clock, tmp_path):
    result = train_tiny(tmp_path, epochs=None, max_minutes=10, dev_files=tmp_path / "train.csv")
    assert 560 < clock.now <= 600
    assert_one_whole_schedule(clock.rates)
    assert result.history[-1]["step"] == len(clock.rates) and "dev_cer" in result.history[-1]


def test_epochs_that_end_sooner_end_the_run(clock, tmp_path):
    train_tiny(tmp_path, epochs=10, max_minutes=60)
    assert len(clock.rates) == 30
    assert_one_whole_schedule(clock.rates)


def test_a_resumed_run_takes_the_time_that_was_left(clock, tmp_path):
    clock.interrupt_at = 22
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, epochs=None, max_minutes=10)
    train_tiny(tmp_path, epochs=None, max_minutes=10)
    assert 540 < clock.now < 660
    assert_one_whole_schedule(clock.rates)


def test_slow_validation_is_spaced_out_but_ends_the_run(clock, tmp_path, monkeypatch):
    scores = Evaluator.scores

    def slow_scores(*arguments, **options):
        clock.now += 5
        return scores(*arguments, **options)

    monkeypatch.setattr(Evaluator, "scores", slow_scores)
    dev = corpus(tmp_path, 1, "dev")
    history = train_tiny(tmp_path, epochs=None, max_minutes=10, dev_files=dev).history
    scored = [record for record in history if "dev_loss" in record]
    assert 2 < len(scored) < len(history) / 2 and scored[-1] == history[-1]


def test_a_limit_that_starting_uses_up_is_named(tmp_path):
    with pytest.raises(InputError, match=r"--max_minutes 0\.01 leaves no time to train"):
        train_tiny(tmp_path, max_minutes=0.01)


def test_the_time_to_finish_grows_with_the_test_set(tmp_path, monkeypatch):
    ticks, estimates, estimate = iter(range(10**6)), [], Finisher.seconds_needed
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    monkeypatch.setattr(Finisher, "seconds_needed", lambda *a: estimates.append(estimate(*a)) or 0)
    for rows in (8, 32):
        test = corpus(tmp_path, rows, f"test{rows}")
        train_tiny(tmp_path, epochs=1, max_minutes=1000, test_files=test)
    assert 3 < estimates[-1] / estimates[0] < 5


def test_the_time_for_finishing_comes_off_every_round_alike(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(Finisher, "seconds_needed", lambda *_: 240)
    monkeypatch.setattr(
        self_training, "_SELF_TAUGHT", {n: self_training._Round(n, 1) for n in (0, 1)}
    )
    monkeypatch.setattr(labelling, "_decoded", lambda *_: [labelling.Label(1, 0, "a")])
    corpus(tmp_path / "other", 2, first=20)
    train_tiny(tmp_path, epochs=None, max_minutes=15, unlabelled_files=tmp_path / "other")
    turns = [n for n in range(5, len(clock.rates)) if clock.rates[n] > clock.rates[n - 1]]
    assert turns[0] == pytest.approx(len(clock.rates) / 2, abs=2)
