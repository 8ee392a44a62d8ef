import time

from deepspeech_pt.base import clock


def test_time_without_a_tick_or_any_work_is_not_counted(monkeypatch):
    wall, processor = [100.0], [0.0]
    monkeypatch.setattr(clock, "_TICK", 1000)
    monkeypatch.setattr(time, "monotonic", lambda: wall[0])
    monkeypatch.setattr(time, "process_time", lambda: processor[0])
    timer, readings = clock.Clock(started=98), []
    for passed, worked in [(1, 0), (45, 0), (20, 20), (2, 0)]:  # idle, stopped, a long call, idle
        wall[0], processor[0] = wall[0] + passed, processor[0] + worked
        readings.append(timer.seconds())
    assert readings == [3, 3, 23, 25]
