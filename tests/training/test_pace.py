import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.pace import Pace
from tests.training.support import corpus, history, train_tiny


@pytest.mark.parametrize(("wait", "warns"), [(0.1, False), (3, True)])
def test_speed_and_waiting_leave_out_the_start_and_the_pauses(wait, warns, capsys):
    now = [0]
    pace = Pace(lambda: now[0], 100, World(torch.device("cpu")))
    for step in range(200):
        with pace.waiting():
            now[0] += wait if step else 500
        now[0] += 1
        pace.add_step(800)
        now[0] += 7
    with verbosity(20, False):
        reading = pace.reading("test")
    assert reading["audio_per_second"] == pytest.approx(8 / (1 + wait), rel=0.01)
    assert reading["waiting_share"] == pytest.approx(wait / (1 + wait), abs=0.003)
    assert ("--loader_processes" in capsys.readouterr().err) == warns


def test_the_log_and_tensorboard_have_the_last_steps(tmp_path):
    events, flags = [], {"epochs": None, "max_steps": 40, "summary_dir": tmp_path / "board"}
    manifest = corpus(tmp_path, 4, seconds=0.3, transcripts=["a"])
    train_tiny(tmp_path, train_files=manifest, **flags, callbacks=[events.append])
    last = [event.values for event in events if event.kind == "step"][-20:]
    record, board = (
        history(tmp_path / "run")[-1],
        EventAccumulator(str(tmp_path / "board")).Reload(),
    )
    for name, key in [("recent_loss", "loss"), ("gradient_norm", "gradient_norm")]:
        mean = pytest.approx(sum(step[key] for step in last) / 20)
        assert record[name] == mean and board.Scalars(name)[-1].value == mean
    for name in "audio_per_second", "memory_gb":
        assert record[name] > 0 and board.Scalars(name)[-1].value > 0
    assert 0 <= record["waiting_share"] <= 1
