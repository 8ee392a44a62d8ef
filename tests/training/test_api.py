"""`train()` as a program sees it: its folders, its events and its stop."""

import os
import signal
import threading
from itertools import groupby

import pytest

from deepspeech_pt import InputError, train
from tests.models.support import saved_encoder, saved_model
from tests.support import linux_only, posix_only
from tests.training.support import (
    assert_same_weights,
    corpus,
    saved,
    start,
    tiny,
    train_tiny,
    wait_until,
)


@linux_only
def test_calls_with_no_folder_are_separate_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    first, second = (train_tiny(tmp_path, checkpoint_dir=None, epochs=1) for _ in range(2))
    assert len(first.history) == len(second.history) == 1
    assert first.model.parent != second.model.parent
    assert train(test_files=tmp_path / "train.csv", beam_width=1).model == second.model


@pytest.mark.usefixtures("hearing")
def test_every_stage_reports_to_the_callbacks(tmp_path):
    events = []
    flags = {"test_files": corpus(tmp_path, 2, "test", 6), "export_dir": tmp_path / "export"}
    result = train_tiny(tmp_path, **flags, export_format="onnx", callbacks=[events.append])
    stages = [stage for stage, _ in groupby(event.stage for event in events)]
    assert stages == ["prepare", "encode", "fit", "tune", "test", "export"]
    assert [e.values["step"] for e in events if e.kind == "step"] == [1, 2, 3, 4, 5, 6]
    assert tuple(e.values for e in events if e.kind == "epoch") == result.history
    assert any(e.kind == "note" and "Exported" in e.message for e in events)


@pytest.mark.parametrize(("stage", "kind"), [("fit", "step"), ("fit", "end"), ("test", "start")])
@pytest.mark.slow
def test_a_run_in_another_thread_stops_on_its_event_and_resumes(tmp_path, stage, kind):
    flags = {"test_files": corpus(tmp_path, 2, "test", 6)}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    stop, stopped = threading.Event(), []

    def work():
        with pytest.raises(KeyboardInterrupt, match="resume") as caught:
            watch = lambda event: (event.stage, event.kind) == (stage, kind) and stop.set()  # noqa: E731
            train_tiny(tmp_path, **flags, callbacks=[watch], stop=stop)
        stopped.append(caught.value)

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert stopped and saved(tmp_path / "run").state["step"] == (1 if kind == "step" else 6)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


def test_a_mistyped_folder_never_stands_for_the_published_model(tmp_path):
    saved_model(tmp_path / "model")
    flags = {"pretrained": tmp_path / "model", "export_dir": tmp_path / "export"}
    with pytest.raises(InputError, match="tunde holds no trained model"):
        train(**flags, checkpoint_dir=tmp_path / "tunde")
    assert not any(tmp_path.glob("export/*"))


def test_adding_pretrained_to_a_run_names_the_remedy(tmp_path):
    saved_encoder(tmp_path / "whisper", "whisper")
    train_tiny(tmp_path, model="conformer", epochs=1)
    with pytest.raises(InputError, match="a new --checkpoint_dir, such as run-pretrained"):
        train_tiny(tmp_path, model="auto", pretrained=tmp_path / "whisper")


def test_a_run_that_never_began_gives_way_to_other_flags(tmp_path):
    with pytest.raises(InputError, match="no time to train"):
        train_tiny(tmp_path, max_minutes=0.001)
    train_tiny(tmp_path, n_hidden=8)
    assert saved(tmp_path / "run").model.description.architecture.n_hidden == 8
    assert not any(tmp_path.glob("run/earlier-run-*"))


@posix_only
@pytest.mark.slow
def test_a_rerun_clears_what_a_killed_run_left(tmp_path):
    corpus(tmp_path, 10, seconds=0.5, transcripts=["a b", "c"])
    (temporary := tmp_path / "temp").mkdir()
    flags = tiny(tmp_path, model="auto", n_layers=1, epochs=10000)
    process = start(flags, env=os.environ | {"TMPDIR": str(temporary)})
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert any(tmp_path.glob("run/.partial-*/features"))
    train(**flags | {"epochs": 1})
    assert not any(tmp_path.glob("run/.partial-*"))
    assert not [path for path in temporary.rglob("*") if path.is_file()]
