"""`ds-transcribe --test_files`, and the loss that it reports."""

import json
import re

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Model
from deepspeech_pt.cli import train, transcribe
from deepspeech_pt.evaluation import exported
from deepspeech_pt.evaluation.results import ctc_loss
from tests.inference.support import MODEL, RATE, RECORDING, SPEECH, TEXT, export, write_manifest
from tests.support import DEMO

CHECKPOINT = MODEL.parent / "checkpoint"


@pytest.fixture
def report(tmp_path, capsys):
    """What a command prints for a test, and its JSON."""

    def call(command, *arguments):
        flags = [*arguments, "--test_output_file", tmp_path / "results.json"]
        status = command.COMMAND.run(list(map(str, flags)))
        output = capsys.readouterr()
        assert status == 0, output.err
        return output, json.loads((tmp_path / "results.json").read_text())

    return call


@pytest.fixture
def manifest(tmp_path):
    """More rows than one batch, in no order of length, and one that cannot be used."""
    lengths = np.random.default_rng(0).integers(RATE // 2, len(SPEECH), 19)
    for number, length in enumerate(lengths):
        soundfile.write(tmp_path / f"{number}.wav", SPEECH[:length], RATE)
    rows = [(f"{number}.wav", "Please call!") for number in range(len(lengths))]
    return write_manifest(tmp_path / "test.csv", [*rows, ("missing.wav", "office")])


def without_losses(samples):
    return [sample | {"loss": None} for sample in samples]


@given(labels=st.lists(st.integers(0, 2), max_size=6), frames=st.integers(1, 12))
def test_the_loss_is_torchs(labels, frames):
    log_probs = torch.randn(frames, 4, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    targets = torch.tensor(labels, dtype=torch.long)
    expected = torch.nn.functional.ctc_loss(log_probs, targets, (frames,), (len(labels),), 3, "sum")
    assert ctc_loss(log_probs.numpy(), labels) == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("frames", "count"), [(3000, 900), (420, 300), (310, 300)])
def test_and_so_it_is_for_a_long_transcript(frames, count):
    generator = torch.Generator().manual_seed(0)
    log_probs = (4 * torch.randn(frames, 5, generator=generator)).double().log_softmax(-1)
    labels = torch.randint(4, (count,), generator=generator)
    expected = torch.nn.functional.ctc_loss(log_probs, labels, (frames,), (count,), 4, "sum")
    found = ctc_loss(log_probs.float().numpy(), labels.tolist())
    assert found == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("flag", ["--scoring_replacements", "--text_replacements"])
@pytest.mark.parametrize(
    ("command", "model"), [(train, "--checkpoint_dir"), (transcribe, "--model")]
)
def test_replacements_at_test_time_run_on_both_sides(report, tmp_path, command, model, flag):
    (rules := tmp_path / "rules.txt").write_text("ll -> k\n")
    rows = write_manifest(tmp_path / "rows.csv", [(RECORDING, TEXT)])
    flags = [model, MODEL, "--test_files", rows, "--beam_width", 9]
    output, [sample] = report(command, *flags, flag, rules)
    assert sample["src"] == sample["res"] == TEXT.replace("ll", "k") != TEXT
    assert "by beam search of width 9 with no scorer" in output.out
    assert "What to do next" in output.out.rpartition("---")[2]


def test_an_export_gets_the_checkpoints_report(report, manifest, tmp_path):
    flags = ["--test_files", manifest, "--report_count", 1]
    theirs, expected = report(train, "--checkpoint_dir", CHECKPOINT, *flags)
    ours, found = report(transcribe, "--model", export(CHECKPOINT, tmp_path / "export"), *flags)
    assert without_losses(found) == without_losses(expected)
    assert [s["loss"] for s in found] == pytest.approx([s["loss"] for s in expected], abs=1e-2)
    assert re.sub("loss: .*", "", ours.out) == re.sub("loss: .*", "", theirs.out)
    assert "19 rows tested, 1 left out" in ours.out
    assert len({sample["res"] for sample in found}) > 2


def test_each_manifest_is_a_set_of_its_own(report, tmp_path):
    right = write_manifest(tmp_path / "right.csv", [(RECORDING, TEXT)])
    wrong = write_manifest(tmp_path / "wrong.csv", [(RECORDING, "please call the office")])
    output, samples = report(transcribe, "--model", MODEL, "--test_files", right, wrong)
    assert f"Test on {right} - WER: 0.000000" in output.out
    assert f"Test on {wrong} - WER: 0.250000" in output.out
    assert [sample["word_distance"] for sample in samples] == [0, 1]


def test_audio_that_is_lost_after_the_check_gives_no_figure(manifest, monkeypatch, capsys):
    load_set = exported.load_set

    def load_then_lose(*arguments, **options):
        index = load_set(*arguments, **options)
        (manifest.parent / "3.wav").unlink()
        return index

    monkeypatch.setattr(exported, "load_set", load_then_lose)
    assert transcribe.COMMAND.run(["--model", str(MODEL), "--test_files", str(manifest)]) == 2
    output = capsys.readouterr()
    assert "3.wav" in output.err and not output.out


def test_one_shot_inference_prints_the_models_text(capsys):
    flags = ["--checkpoint_dir", str(CHECKPOINT), "--one_shot_infer", str(RECORDING)]
    assert train.COMMAND.run(flags) == 0
    assert capsys.readouterr().out == Model(CHECKPOINT).stt(RECORDING) + "\n"


def test_float32_equals_the_checkpoint_and_int8_costs_a_point_at_most(report, trained, tmp_path):
    flags = ["--checkpoint_dir", trained]
    test_set = ["--test_files", DEMO / "test.csv", "--beam_width", 8]
    stored = export(trained, tmp_path / "float32")
    small = export(trained, tmp_path / "int8", export_quantize=True)
    expected = report(train, *flags, *test_set)[1]
    found, rounded = (report(transcribe, "--model", m, *test_set)[1] for m in (stored, small))
    assert without_losses(found) == without_losses(expected)
    errors = [sum(sample["char_distance"] for sample in samples) for samples in (found, rounded)]
    assert errors[1] - errors[0] <= 0.01 * sum(sample["char_length"] for sample in found)
