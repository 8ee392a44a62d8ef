import multiprocessing
import os
import random
import signal
import time

import pytest

from deepspeech_pt import InputError, train
from deepspeech_pt.checkpoints.checkpoint import list_checkpoints, newest_state
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.cli.train import COMMAND
from deepspeech_pt.training.stages import export
from tests.support import linux_only, posix_only, run
from tests.training.support import (
    assert_same_weights,
    before_each_step,
    corpus,
    history,
    interrupt_at,
    saved,
    script_dev_scores,
    start,
    tiny,
    train_tiny,
    wait_until,
    words,
)

AUGMENT = ["speed", "volume[p=0.5,dbfs=-10:-30~5]", "time_mask", "add[stddev=0.5]"]


def step_of(folder):
    return (newest_state(folder, "latest") or {"step": -1})["step"]


def without_times(records):
    measured = "seconds", "audio_per_second", "waiting_share", "memory_gb"
    return [{key: value for key, value in r.items() if key not in measured} for r in records]


@posix_only
@pytest.mark.slow
def test_twenty_kills_change_no_bit(tmp_path):
    dev, folder = corpus(tmp_path, 2, "dev", 6), tmp_path / "killed"
    flags = tiny(tmp_path, epochs=40, dev_files=dev, augment=AUGMENT, average_weights=True)
    flags |= {"reduce_lr_on_plateau": True, "plateau_epochs": 3, "log_level": 3}
    train(**flags)
    flags |= {"checkpoint_dir": folder, "checkpoint_secs": 1e-9}
    processes = multiprocessing.get_context("forkserver")  # imports torch once for all the runs
    processes.set_forkserver_preload(["deepspeech_pt.training.pipeline", "torch._dynamo"])
    chance, kills_while_saving = random.Random(0), 0
    for kill in range(20):
        goal = step_of(folder) + chance.randint(1, 2)
        (process := processes.Process(target=train, kwargs=flags)).start()
        while step_of(folder) < goal or (kill % 2 and not any(folder.glob(".partial-*latest*"))):
            assert process.is_alive()
            time.sleep(0.0005)
        time.sleep(0 if kill % 2 else chance.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        kills_while_saving += any(folder.glob(".partial-*"))
    train(**flags)
    assert kills_while_saving
    assert_same_weights(tmp_path / "run", folder)
    assert without_times(history(folder)) == without_times(history(tmp_path / "run"))
    best, expected = saved(folder, "best").state, saved(tmp_path / "run", "best").state
    assert (best["step"], best["best_loss"]) == (expected["step"], expected["best_loss"])
    assert not any(folder.glob(".partial-*"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
@posix_only
@pytest.mark.slow
def test_a_signal_to_the_whole_group_saves_and_a_second_run_is_refused(tmp_path, name):
    number = getattr(signal, name)
    flags = tiny(tmp_path, epochs=10000, loader_processes=1)
    process = start(flags, start_new_session=True)
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, process)
    with pytest.raises(InputError, match="Another run is training in"):
        train(**flags)
    os.killpg(process.pid, number)
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number and "Traceback" not in message
    assert f"saved at step {step_of(tmp_path / 'run')}." in message


@pytest.mark.slow
def test_ctrl_c_in_mid_epoch_resumes_exactly(tmp_path, monkeypatch):
    train_tiny(tmp_path, augment=AUGMENT, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 3, augment=AUGMENT)
    assert saved(tmp_path / "run").state["batch"] == 1
    train_tiny(tmp_path, augment=AUGMENT)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@posix_only
@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    train_tiny(tmp_path)

    def limit_file_size():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    message = run("ds-train", *words(tiny(tmp_path)), status=2, preexec_fn=limit_file_size).stderr
    assert "Could not save a checkpoint" in message and "File too large" in message
    assert saved(tmp_path / "run").state["epoch"] == 2
    assert not any(tmp_path.glob("run/.partial-*"))


@pytest.mark.slow
def test_a_damaged_latest_checkpoint_falls_back_with_a_warning(tmp_path, capsys):
    for folder in ("whole", "run"):
        train_tiny(tmp_path, checkpoint_dir=tmp_path / folder)
    (damaged := list_checkpoints(tmp_path / "run", "latest")[0] / "trainer.safetensors").write_text(
        ""
    )
    train_tiny(tmp_path)
    assert f"Warning: {damaged} is damaged" in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_a_run_is_finished_only_with_its_export(tmp_path, monkeypatch):
    flags = {"export_dir": tmp_path / "export", "export_format": "onnx"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(export, "export_model", lambda *_: 1 / 0)
        train_tiny(tmp_path, **flags)
    outcome = train_tiny(tmp_path, **flags)
    assert len(outcome.history) == 2 and outcome.exported[0].exists()
    assert len(train_tiny(tmp_path, **flags).history) == 4


@pytest.mark.slow
def test_two_epochs_then_two_more_carry_the_best_and_the_patience_on(tmp_path, monkeypatch):
    script_dev_scores(monkeypatch, [5.0, 6.0, 7.0, 8.0])
    flags = {"dev_files": corpus(tmp_path), "reduce_lr_on_plateau": True, "plateau_epochs": 2}
    train_tiny(tmp_path, **flags)
    outcome = train_tiny(tmp_path, **flags)
    rates = [record["learning_rate"] for record in outcome.history]
    assert rates[2:] == pytest.approx([rates[0], rates[1] / 10])
    assert saved(tmp_path / "run").state["epochs_without_improvement"] == 3
    assert saved(outcome.model).state["epoch"] == 1
    last = train_tiny(tmp_path, epochs=0, load_evaluate="last", **flags).model
    assert saved(last).state["epoch"] == 4


@pytest.mark.parametrize(
    ("flags", "losses", "epochs"),
    [
        ({"early_stop": True, "es_epochs": 2}, [9, 8, 7.99, 7.98, 1, 1], 4),
        ({"es_epochs": 2}, [9, 8, 7.99, 7.98, 1, 1], 6),
        ({"es_steps": 3}, [9, 7, 5, 6, 8, 1], 5),
        ({"es_steps": 3, "es_mean_th": 0.2, "es_std_th": 0.2}, [9, 5, 4.9, 4.8, 1, 1], 4),
        ({"es_mean_th": 0.3}, [9, 5, 4.9, 4.8, 4.7, 1], 5),
        ({"es_steps": 3, "early_stop": False}, [9, 7, 5, 6, 8, 1], 6),
    ],
)
def test_early_stopping(tmp_path, monkeypatch, flags, losses, epochs):
    script_dev_scores(monkeypatch, losses)
    outcome = train_tiny(tmp_path, dev_files=corpus(tmp_path, 2), epochs=6, **flags)
    assert len(outcome.history) == epochs


def test_an_explicit_rate_wins_on_resuming_and_is_then_kept(tmp_path, monkeypatch, capsys):
    constant = {"warmup": 0, "lr_decay": "none"}
    interrupt_at(monkeypatch, tmp_path, 3, learning_rate=0.003, **constant)
    train_tiny(tmp_path, learning_rate=0.0005, **constant)
    assert "Learning rate: 0.0005" in capsys.readouterr().err
    rates = [record["learning_rate"] for record in train_tiny(tmp_path, **constant).history]
    assert rates == [0.003, 0.0005, 0.0005, 0.0005]


def test_other_rows_start_the_epoch_again(tmp_path, monkeypatch, capsys):
    interrupt_at(monkeypatch, tmp_path, 1)
    corpus(tmp_path, 2, first=10)
    assert train_tiny(tmp_path).history[-1]["step"] == 2 + 2
    assert "epoch 1 starts again" in capsys.readouterr().err


@linux_only
def test_an_old_run_in_the_default_folder_is_announced_or_its_difference_named(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))

    def command(**flags):
        status = COMMAND.run(words(tiny(tmp_path, checkpoint_dir=None, **flags)))
        return status, capsys.readouterr().err

    command()
    assert f"Resuming {tmp_path / 'data'}" in command()[1]
    status, message = command(n_hidden=24)
    assert status == 2 and "--n_hidden is 16 there and 24 here" in message
    (alphabet := tmp_path / "alphabet.txt").write_text(" \né\n", "utf-8")
    assert "'é' only here" in command(alphabet_config_path=alphabet)[1]


def test_a_best_model_from_other_dev_data_competes_again(tmp_path, monkeypatch):
    script_dev_scores(monkeypatch, [1.0, 2.0, 30.0, 40.0, 35.0, 20.0])
    train_tiny(tmp_path, dev_files=corpus(tmp_path, 2, "easy"))
    outcome = train_tiny(tmp_path, dev_files=corpus(tmp_path, 2, "hard", 2))
    assert saved(outcome.model).state["epoch"] == 4


@pytest.mark.slow
def test_training_on_without_a_dev_set_uses_the_new_weights(tmp_path):
    train_tiny(tmp_path, dev_files=corpus(tmp_path))
    assert train_tiny(tmp_path).model == load_model(tmp_path / "run").source
    assert saved(load_model(tmp_path / "run").source).state["epoch"] == 4


def test_load_train_init_starts_afresh_and_loses_nothing(tmp_path):
    train_tiny(tmp_path, max_to_keep=1)
    assert len(list_checkpoints(tmp_path / "run", "latest")) == 1
    assert len(train_tiny(tmp_path, load_train="init", n_hidden=8, epochs=1).history) == 1
    assert saved(tmp_path / "run" / "earlier-run-1").state["epoch"] == 2


def test_load_train_best_goes_back_to_the_best_weights(tmp_path, monkeypatch):
    script_dev_scores(monkeypatch, [5.0, 6.0, 7.0])
    best = saved(train_tiny(tmp_path, dev_files=corpus(tmp_path)).model).model.weights
    biases = []
    before_each_step(monkeypatch, lambda it, *_: biases.append(it.network.layer_6.bias.tolist()))
    train_tiny(tmp_path, dev_files=tmp_path / "train.csv", load_train="best", epochs=1)
    assert biases[0] == best["layer_6.bias"].tolist()


def test_a_finished_run_goes_on_without_a_second_flat_start(tmp_path, monkeypatch):
    guided = []
    before_each_step(monkeypatch, lambda optimizer, *_: guided.append(optimizer._guide > 0))
    for _ in range(2):
        train_tiny(tmp_path, epochs=1, flat_start=0.9)
    assert guided == [True] * 3 + [False] * 3


@pytest.mark.parametrize(("best_by", "epoch"), [("loss", 1), ("cer", 3)])
def test_the_best_checkpoint_is_chosen_by_the_score_asked_for(
    best_by, epoch, tmp_path, monkeypatch
):
    pairs = [(1.0, 0.9), (2.0, 0.5), (3.0, 0.5), (4.0, 0.6)]
    script_dev_scores(monkeypatch, [{"loss": loss, "cer": cer, "wer": 1.0} for loss, cer in pairs])
    train_tiny(tmp_path, dev_files=corpus(tmp_path, 2), epochs=4, best_by=best_by)
    assert saved(tmp_path / "run", "best").state["epoch"] == epoch
