import json
from pathlib import Path

import torch

from deepspeech_pt.cli import train as command
from tests.training.support import assert_same_weights, corpus, interrupt_at, train_tiny


def test_flags_txt_repeats_a_run_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = corpus(Path('Ana\'s #1, "best" ŋ'))
    flags = {"augment": ["volume[p=0.5,dbfs=-20~10]", "speed[factor=1~0.1]"], "n_hidden": 24}
    flags |= {"shuffle_batches": False, "learning_rate": 0.003, "html_report": Path("own.html")}
    interrupt_at(monkeypatch, tmp_path, 2, train_files=manifest, **flags)
    train_tiny(tmp_path, train_files=manifest, n_hidden=None, epochs=None, html_report="own.html")
    (tmp_path / "own.html").unlink()
    monkeypatch.chdir(tmp_path / "run")
    assert command.COMMAND.run(["--flagfile", "flags.txt", "--checkpoint_dir", "../repeat"]) == 0
    assert_same_weights(tmp_path / "run", tmp_path / "repeat")
    assert not (tmp_path / "own.html").exists()


def test_a_run_goes_on_from_its_own_flag_file_and_keeps_the_earlier_one(tmp_path):
    train_tiny(tmp_path, epochs=1, scorer="none")  # a word, where a path usually is
    first = (file := tmp_path / "run" / "flags.txt").read_text()
    words = ["--flagfile", str(file), "--checkpoint_dir", str(file.parent), "--epochs=2"]
    assert command.COMMAND.run(words) == 0
    assert file.with_stem("flags-1").read_text() == first
    assert "--epochs=2" in file.read_text().splitlines()


def test_the_plan_has_versions_and_tells_changed_audio_from_changed_text(tmp_path):
    def record(name, **changes):
        train_tiny(tmp_path / name, train_files=corpus(tmp_path / name, 2, **changes), epochs=0)
        return json.loads((tmp_path / name / "run" / "plan.json").read_text())

    plan = record("first")
    assert plan["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    first = plan["corpora"]["train"]
    assert record("moved")["corpora"]["train"] == first
    retyped = record("retyped", transcripts=["a"])["corpora"]["train"]
    assert retyped["audio"] == first["audio"] and retyped["text"] != first["text"]
    assert record("other", first=2)["corpora"]["train"]["audio"] != first["audio"]
