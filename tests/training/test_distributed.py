import os
import signal
import socket
import sys
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from deepspeech_pt import InputError, train
from deepspeech_pt.base.control import Control
from deepspeech_pt.checkpoints.checkpoint import newest_state
from deepspeech_pt.training import distributed
from deepspeech_pt.training.settings import DeviceSettings
from tests.support import ROOT, SCRIPTS, posix_only, run
from tests.training.support import (
    assert_same_weights,
    corpus,
    history,
    interrupt_at,
    saved,
    start,
    tiny,
    train_tiny,
    wait_until,
    words,
)

pytestmark = pytest.mark.slow

# Dropout draws depend on the rank. A large epsilon keeps Adam from magnifying rounding.
STEADY = {"dropout_rate": 0, "epsilon": 1e-3, "train_batch_size": None, "batch_seconds": 6}


def start_nodes(flags, **of_second):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
    return [
        start(own, SCRIPTS / "torchrun", f"--node-rank={node}", *common, SCRIPTS / "ds-train")
        for node, own in enumerate([flags, flags | of_second])
    ]


def test_two_ranks_match_one_process_on_uneven_batches(tmp_path):
    corpus(tmp_path, 5)  # batches of two, two and one: a rank is left with nothing
    flags = STEADY | {"dev_files": corpus(tmp_path, 3, "dev", 5), "augment": "add[stddev=1]"}
    alone = train_tiny(tmp_path, **flags).history
    both = tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "two", device="cpu,cpu")
    (temporary := tmp_path / "temp é #1").mkdir()  # where the ranks meet
    odd = {"TMPDIR": str(temporary)}
    assert run("ds-train", *words(both), env=odd).stderr.count("in 2 processes") == 1
    assert alone[-1]["step"] == 6
    assert_same_weights(tmp_path / "run", tmp_path / "two", atol=1e-5)
    for key in ("train_loss", "dev_loss", "dev_cer"):
        assert history(tmp_path / "two")[-1][key] == pytest.approx(alone[-1][key], rel=1e-4)


@posix_only
def test_a_bad_file_on_one_rank_and_a_signal_to_the_other_cause_no_hang(tmp_path):
    process = start(
        tiny(tmp_path, device="cpu,cpu", train_batch_size=1, epochs=10000, max_unusable=0.5)
    )
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, process)
    (tmp_path / "train0.wav").write_text("ruined")
    (tmp_path / "train3.wav").unlink()
    goal = len(history(tmp_path / "run")) + 3
    wait_until(lambda: len(history(tmp_path / "run")) >= goal, process)
    children = psutil.Process(process.pid).children()
    [c for c in children if "--multiprocessing-fork" in c.cmdline()][-1].terminate()
    message = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGTERM
    for part in ("train0.wav", "train3.wav", "saved at step"):
        assert part in message


@posix_only
def test_two_nodes_resume_after_a_kill_and_one_process_finishes_their_run(tmp_path, monkeypatch):
    folder = tmp_path / "nodes"
    flags = tiny(tmp_path, **STEADY, epochs=30, learning_rate=1e-3, checkpoint_dir=folder)

    def step():
        return (newest_state(folder, "latest") or {"step": 0})["step"]

    for stop in (signal.SIGKILL, signal.SIGTERM):
        goal, (first, second) = step() + 4, start_nodes(flags | {"checkpoint_secs": 1e-9})
        wait_until(lambda goal=goal: step() >= goal, first)
        for process in [*psutil.Process(second.pid).children(), second]:
            os.kill(process.pid, stop)
        second.communicate(timeout=120)
        message = first.communicate(timeout=120)[1]
        assert ("lost contact" if stop == signal.SIGKILL else "saved at step") in message
    assert "Resuming" in message and saved(folder).state["epoch"] < 30
    # Weights are compared here: over the whole run, rounding can flip a ReLU and part them.
    alone = flags | {"checkpoint_dir": tmp_path / "alone"}
    interrupt_at(monkeypatch, tmp_path, step() - 1, **alone | STEADY)  # whose None must survive
    assert_same_weights(tmp_path / "alone", folder, atol=1e-4)
    for theirs, ours in zip(train(**flags).history, train(**alone).history, strict=True):
        assert theirs["step"] == ours["step"]
        assert theirs["train_loss"] == pytest.approx(ours["train_loss"], rel=1e-4)


def test_a_rank_that_fails_ends_the_job_and_the_same_command_resumes(tmp_path):
    corpus(tmp_path, 12, seconds=1, transcripts=["one", "three"])
    flags = tiny(tmp_path, **STEADY, epochs=3)
    train(**flags | {"checkpoint_dir": tmp_path / "alone"})
    script = sys.executable, "-m", "tests.training.troubled_ranks"
    process = start(flags | {"device": "cpu,cpu"}, *script, cwd=ROOT)
    message = process.communicate(timeout=300)[1]
    assert process.returncode and "ValueError: a fault of its own" in message
    assert saved(tmp_path / "run").state["step"] == 4
    train(**flags)
    assert_same_weights(tmp_path / "alone", tmp_path / "run", atol=1e-5)


def test_spawned_ranks_report_to_the_callbacks_and_stop_on_the_event(tmp_path):
    stop, epochs = threading.Event(), []

    def watch(event):
        if event.kind == "epoch":
            epochs.append(event.values["epoch"])
            stop.set()

    with pytest.raises(KeyboardInterrupt, match="saved at step"):
        train(**tiny(tmp_path, device="cpu,cpu", epochs=10000), callbacks=[watch], stop=stop)
    assert epochs == [record["epoch"] for record in history(tmp_path / "run")]


@posix_only
def test_ranks_save_and_stop_when_slurms_warning_kills_their_torchrun(tmp_path):
    flags = tiny(tmp_path, epochs=10000, checkpoint_secs=0)
    nodes = start_nodes(flags)
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, nodes[0])
    ranks = [psutil.Process(node.pid).children()[0] for node in nodes]
    try:
        nodes[0].send_signal(signal.SIGUSR1)  # it also holds the ranks' store
        messages = [node.communicate(timeout=60)[1] for node in nodes]
    finally:
        for rank in filter(psutil.Process.is_running, ranks):
            rank.kill()
    assert nodes[0].returncode == -signal.SIGUSR1
    for message in messages:
        assert f"saved at step {saved(tmp_path / 'run').state['step']}." in message
        assert "Warning: `" not in message  # as of a deprecated argument of torch's


def work_until_stopped(world, control):
    """Rank 1 gets the signal, twice, while it waits for rank 0."""

    def work():
        while not world.rank:
            control.stop_if_asked()
            time.sleep(0.01)
        for delay in (0.1, 0.2):
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGUSR2]).start()

    world.each(work)


@posix_only
def test_a_signal_to_a_waiting_rank_stops_the_one_at_work():
    with pytest.raises(KeyboardInterrupt, match="stopped") as stop:
        distributed.launch(work_until_stopped, DeviceSettings(device=("cpu", "cpu")), Control())
    assert stop.value.signal_number == signal.SIGUSR2


def arrays():
    table = np.arange(12).reshape(3, 4)
    return [table, table.T, table[:, 1], np.empty(0), np.frombuffer(b"read-only", np.uint8)]


def share_and_take_turns(world, _control):
    def work():
        began = time.time()
        time.sleep(0.1)
        return began, time.time()

    return world.gather((world.from_main(arrays), world.one_here_first(work)))


def test_ranks_get_the_main_ones_arrays_and_wait_for_the_first_of_their_machine():
    devices = DeviceSettings(device=("cpu", "cpu"))
    (_, first), (received, second) = distributed.launch(share_and_take_turns, devices, Control())
    np.testing.assert_equal(received, arrays())
    assert first[1] <= second[0]


def test_another_version_on_a_rank_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(distributed.World, "gather", lambda _, own: [own, "0.1.0"])
    with pytest.raises(InputError, match=r"Rank 1 has deepspeech_pt 0\.1\.0"):
        train_tiny(tmp_path)


# Those with a JOB_ID are as Slurm 22.05 sets them.
@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        ("PROCID=0 NTASKS=2", True),
        ("PROCID=1 NTASKS=2", True),
        ("PROCID=0 NTASKS=4 JOB_ID=1 STEP_ID=0 STEP_NUM_TASKS=4", True),
        ("PROCID=3 NTASKS=4 JOB_ID=1 STEP_ID=0 STEP_NUM_TASKS=4", True),
        ("PROCID=0 NTASKS=1 JOB_ID=1 STEP_ID=1 STEP_NUM_TASKS=1", False),
        ("PROCID=0 NTASKS=4 JOB_ID=1", False),  # a batch script
        ("PROCID=0 NTASKS=4 JOB_ID=1 STEP_ID=0 STEP_NUM_TASKS=4 PTY_PORT=46837", False),
        ("PROCID=0 NTASKS=4 JOB_ID=1 STEP_ID=4294967290 STEP_NUM_TASKS=1", False),  # salloc
        ("NTASKS=4 JOB_ID=1 STEP_ID=0 STEP_NUM_TASKS=4", False),  # the message's last remedy
    ],
)
def test_bare_tasks_of_srun_are_sent_to_the_script(tmp_path, monkeypatch, variables, is_refused):
    for variable in variables.split():
        monkeypatch.setenv(*f"SLURM_{variable}".split("="))
    if is_refused:
        with pytest.raises(InputError, match=r"srun torchrun.*docs/scaling\.md"):
            train_tiny(tmp_path)
        assert not (tmp_path / "run").exists()
    else:
        assert distributed.launch(lambda world, _: world.size, DeviceSettings(), Control()) == 1


@posix_only
def test_nodes_with_different_flags_are_refused(tmp_path):
    for node in start_nodes(tiny(tmp_path), optimizer="muon"):
        assert "Rank 1 has another --optimizer" in node.communicate(timeout=120)[1]


@pytest.mark.parametrize(
    ("master", "others", "interface"),
    [
        ("10.0.0.1", "10.0.0.1", "eth0"),
        ("127.0.1.1", "10.0.0.2", "eth0"),  # Ubuntu's own name, on the master
        ("127.0.0.1", "127.0.0.1", "lo"),
    ],
)
def test_ranks_listen_where_the_others_can_reach_them(
    tmp_path, monkeypatch, master, others, interface
):
    own = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.5"}
    addresses = {name: [SimpleNamespace(address=address)] for name, address in own.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    routes = {address[:3]: address for address in own.values()}
    monkeypatch.setattr(distributed, "_address_towards", lambda host: routes[host[:3]])
    store = torch.distributed.FileStore(str(tmp_path / "ranks"), 2)
    world = distributed.World(torch.device("cpu"), 0, 2)
    store.set("address/1", others)
    assert distributed._shared_interface(world, store, master) == interface


def test_a_rank_that_never_comes_is_not_waited_for(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "ranks"), 2)
    store.set_timeout(timedelta(seconds=0.01))
    world = distributed.World(torch.device("cpu"), 0, 2)
    with pytest.raises(InputError, match="lost contact"), distributed._naming_lost_contact():
        distributed._joined(world, store).__enter__()
