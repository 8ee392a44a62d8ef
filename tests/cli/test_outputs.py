"""No command replaces what it reads, or leaves a part of what it writes."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from deepspeech_pt import InputError
from deepspeech_pt import train as train_from_python
from deepspeech_pt.cli import check, export, scorer, train, transcribe
from deepspeech_pt.export import exporter
from deepspeech_pt.scorer import building
from tests.inference.support import MODEL, RECORDING, TEXT, write_manifest
from tests.support import SCRIPTS, random_checkpoint

COMMANDS = {"check": check, "export": export, "train": train, "transcribe": transcribe}


def files_below(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RECORDING, "clip.wav")
    write_manifest(tmp_path / "v.csv", [("clip.wav", TEXT)])
    random_checkpoint(tmp_path / "run")
    Path("old").mkdir()
    shutil.copyfile(MODEL.with_suffix(".pb"), "old/output_graph.pb")
    Path("flags").write_text("--model old\n")
    return tmp_path


def status_of(line):
    name, *arguments = line.split()
    return COMMANDS[name].COMMAND.run(arguments)


@pytest.mark.parametrize(
    "line",
    [
        "transcribe --model old --test_files v.csv --test_output_file ./v.csv",
        "transcribe --model old --test_files v*.csv --test_output_file v.csv",
        "transcribe --model old --test_files v.csv --test_output_file old/output_graph.pb",
        "transcribe --model old --test_files v.csv --test_output_file clip.wav",
        "transcribe --flagfile flags --test_files v.csv --test_output_file flags",
        "transcribe --model run --test_files v.csv "
        "--test_output_file run/best-000001/checkpoint.json",
        "train --checkpoint_dir run --test_files v.csv --test_output_file v.csv",
        "train --checkpoint_dir run --test_files v.csv --html_report v.csv",
        "train --checkpoint_dir run --test_files v.csv --html_report x --test_output_file x",
        "export --checkpoint_dir old/output_graph.pb --export_dir old --export_format onnx,pb",
        "export --checkpoint_dir old --export_dir old --export_format pb",
        "check v.csv --write_manifest v.csv",
    ],
)
def test_an_output_never_replaces_an_input(project, capsys, line):
    before = files_below(project)
    assert status_of(line) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert files_below(project) == before


def test_nor_does_it_from_python(project):
    with pytest.raises(InputError, match=r"--html_report: v\.csv is also an input \(--test_files"):
        train_from_python(checkpoint_dir="run", test_files="v.csv", html_report="v.csv")


def test_an_output_may_lie_beside_the_model_and_replace_an_earlier_output(project):
    line = "transcribe --model run --test_files v.csv --test_output_file run/results.json"
    assert [status_of(line), status_of(line)] == [0, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_export_leaves_the_whole_earlier_one(project, monkeypatch, number):
    flags = "--export_dir new --export_format onnx,pb --export_zip"
    assert status_of(f"export --checkpoint_dir old {flags}") == 0
    before = files_below(project)
    monkeypatch.setattr(exporter, "write_zip", lambda *_: signal.raise_signal(number))
    assert status_of(f"export --checkpoint_dir run {flags}") == 128 + number
    assert files_below(project) == before


def test_a_stopped_scorer_build_leaves_none_of_its_files(project, monkeypatch):
    before = files_below(project)
    monkeypatch.setattr(building, "_write_arpa", lambda *_: signal.raise_signal(signal.SIGTERM))
    flags = ["--input_txt", "v.csv", "--package", "lm.scorer", "--arpa", "lm.arpa"]
    assert scorer.COMMANDS["build"].run(flags) == 128 + signal.SIGTERM
    assert files_below(project) == before


def test_an_export_inside_the_checkpoint_folder_can_be_repeated(project):
    line = "export --checkpoint_dir run --export_dir run/version-2"
    assert [status_of(line), status_of(line)] == [0, 0]


@pytest.mark.parametrize("command", ["ds-train", "ds-scorer"])
def test_help_into_a_closed_pipe_is_quiet(command):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        done = subprocess.run([SCRIPTS / command, "--help"], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")
