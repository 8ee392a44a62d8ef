"""DeepSpeech's commands and models, through our commands."""

import csv
import re
import shlex
import shutil
import struct

import numpy as np
import pytest
import soundfile

from deepspeech_pt import Model, train
from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.checkpoints.tensorflow.variables import LSTM
from deepspeech_pt.cli import export as export_command
from deepspeech_pt.cli import train as train_command
from deepspeech_pt.text.error_rates import word_distance
from tests.checkpoints.tensorflow.support import (
    COQUI,
    RUSSIAN,
    SPEECH,
    coqui_tensors,
    loss_before_training,
    run_client,
    snapshot,
    with_labels,
    write_alphabet,
    write_bundle,
)
from tests.support import DEMO, ENGLISH, run

ARABIC_COMMAND = """
--log_dir logs --summary_dir summaries --alphabet_config_path alphabet.txt
--checkpoint_dir checkpoints --train_files train.csv --dev_files dev.csv --test_files test.csv
--export_dir export --lm_binary_path lm.binary --lm_trie_path words.trie --lm_alpha 1.5
--dropout_rate 0.30 --train_batch_size 1 --dev_batch_size 1 --test_batch_size 1 --n_hidden 32
--epochs 7 --early_stop true --es_steps 6 --es_mean_th 0.1 --es_std_th 0.1 --learning_rate 0.00095
"""


def write_manifest(file, *transcripts):
    rows = "".join(f"{SPEECH[22050]},1,{transcript}\n" for transcript in transcripts)
    file.write_text(f"wav_filename,wav_filesize,transcript\n{rows}", encoding="utf-8")
    return file


def demo_rows(name):
    with (DEMO / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def build_scorer(folder, sentences, alphabet):
    (folder / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
    flags = ["--input_txt", folder / "text.txt", "--alphabet_config_path", alphabet]
    run("ds-scorer", "build", *flags, "--package", folder / "built.scorer", "--arpa_order", 3)
    return folder / "built.scorer"


@pytest.fixture
def english(tmp_path):
    return write_manifest(tmp_path / "english.csv", "please call the office")


@pytest.mark.parametrize(
    "source", ["checkpoint", "cudnn", "output_graph.pb", "output_graph.tflite"]
)
def test_fine_tuning_starts_from_the_tests_loss_and_improves_it(tmp_path, english, source, capsys):
    folder = shutil.copytree(COQUI, tmp_path / "coqui")
    shutil.copytree(folder / "checkpoint", folder / "cudnn")
    moments = [f"{LSTM}/kernel/Adam", f"{LSTM}/bias/Adam"]
    write_bundle(folder / "cudnn" / "train-120", coqui_tensors(without=moments))
    [tested] = train(load_checkpoint_dir=folder / source, test_files=[english]).tests
    outcome = train(
        load_checkpoint_dir=folder / source,
        save_checkpoint_dir=tmp_path / "tuned",
        train_files=[english],
        dev_files=[english],
        epochs=5,
        recipe="deepspeech",
        dropout_rate=0,
    )
    assert loss_before_training(capsys.readouterr().err) == pytest.approx(tested.loss, abs=1e-3)
    assert outcome.history[-1]["dev_loss"] < tested.loss


def test_fine_tuning_in_place_leaves_their_files_and_then_resumes_ours(tmp_path, english, capsys):
    folder = shutil.copytree(COQUI / "checkpoint", tmp_path / "checkpoint")
    theirs = snapshot(folder)
    for _ in range(2):
        outcome = train(checkpoint_dir=folder, train_files=[english], epochs=2, max_to_keep=1)
    assert len(outcome.history) == 4
    assert capsys.readouterr().err.count("Fine-tuning") == 1
    assert theirs.items() <= snapshot(folder).items()
    assert "--epochs=2\n" in (folder / "flags-latest.txt").read_text()


@pytest.mark.parametrize("old_labels", [28, 40])
def test_transfer_to_russian_is_tested_and_exported_in_one_command(tmp_path, old_labels, capsys):
    source = write_bundle(
        tmp_path / "source" / "best_dev-1", with_labels(coqui_tensors(), old_labels)
    )
    russian = write_manifest(tmp_path / "russian.csv", "позвоните в офис")
    status = train_command.COMMAND.run(
        [
            *("--drop_source_layers", "1", "--epochs", "3", "--export_tflite"),
            f"--alphabet_config_path={write_alphabet(tmp_path / 'ru.txt', RUSSIAN)}",
            f"--load_checkpoint_dir={source}",
            f"--save_checkpoint_dir={tmp_path / 'tuned'}",
            f"--train_files={russian}",
            f"--test_files={russian}",
            f"--export_dir={tmp_path / 'export'}",
        ]
    )
    assert status == 0 and 'src: "позвоните в офис"' in capsys.readouterr().out
    assert (tmp_path / "export" / "output_graph.onnx").is_file()
    tuned = load_model(tmp_path / "tuned")
    for suffix in ("pb", "tflite"):
        exported = load_model(tmp_path / "export" / f"output_graph.{suffix}")
        assert exported.description.alphabet.labels == tuple(RUSSIAN)
        np.testing.assert_array_equal(
            exported.weights["layer_6.bias"], tuned.weights["layer_6.bias"]
        )
    old, new = (m.weights["layer_2.linear.weight"] for m in (read_old(source), tuned))
    assert 0 < np.abs(new - old).max() < 0.05


def read_old(source):
    return load_model(source, any_alphabet=True)


@pytest.mark.parametrize("source", ["checkpoint", "output_graph.pb"])
def test_their_model_converts_to_onnx(tmp_path, source):
    flags = [f"--checkpoint_dir={COQUI / source}", f"--export_dir={tmp_path}"]
    assert export_command.COMMAND.run(flags) == 0
    samples, _ = soundfile.read(SPEECH[22050], dtype="int16")
    found = np.exp(Model(tmp_path / "output_graph.onnx").log_probs(samples))
    np.testing.assert_allclose(found, np.load(COQUI / "probabilities.npy"), atol=1e-4)


def test_a_cut_off_checkpoint_stops_the_command(tmp_path, english, capsys):
    folder = shutil.copytree(COQUI / "checkpoint", tmp_path / "checkpoint")
    data = folder / "train-120.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-10])
    assert (
        train_command.COMMAND.run([f"--checkpoint_dir={folder}", f"--train_files={english}"]) == 2
    )
    assert f"{data} is cut off" in capsys.readouterr().err


@pytest.mark.slow
def test_a_command_of_0_6_runs_unchanged_on_arabic(tmp_path):
    sentences = ["بسم الله", "السلام عليكم", "صباح الخير", "مساء الخير عليكم"]
    alphabet = write_alphabet(tmp_path / "alphabet.txt", sorted(set("".join(sentences))))
    for name, part in {"train": sentences, "dev": sentences[:2], "test": sentences[2:]}.items():
        write_manifest(tmp_path / f"{name}.csv", *part)
    package = build_scorer(tmp_path, sentences, alphabet).read_bytes()
    (tmp_path / "lm.binary").write_bytes(
        package[: package.index(struct.pack("<ii", 0x54524945, 6))]
    )
    (tmp_path / "words.trie").write_bytes(b"EIRT")
    result = run("ds-train", *shlex.split(ARABIC_COMMAND), cwd=tmp_path)
    assert re.search(r"Test on .* - WER: [\d.]+, CER", result.stdout)
    for part in ("--log_dir", "--lm_trie_path", "open vocabulary"):
        assert part in result.stderr
    assert list((tmp_path / "summaries").rglob("events.*"))
    assert "hears nothing yet" in result.stderr  # as every row has the same audio
    run("ds-train", "--checkpoint_dir", "checkpoints", "--export_dir", "export", cwd=tmp_path)
    [(text, _)] = run_client(tmp_path / "export" / "output_graph.pb", [SPEECH[16000]])
    assert set(text) <= set("".join(sentences))


@pytest.fixture(scope="module")
def demo(trained, tmp_path_factory):
    """The demo model in each format, a scorer, and the test set as WAV files."""
    folder = tmp_path_factory.mktemp("demo")
    formats = "--export_format=pb,pbmm,tflite"
    assert not export_command.COMMAND.run(
        [f"--checkpoint_dir={trained}", f"--export_dir={folder}", formats]
    )
    rate = load_model(trained).description.features.sample_rate
    recordings = {}
    for number, row in enumerate(demo_rows("test.csv")):
        samples = load(Clip(DEMO / row["wav_filename"]), rate)
        soundfile.write(folder / f"{number}.wav", samples.clip(-1, 1), rate, "PCM_16")
        recordings[folder / f"{number}.wav"] = row["transcript"]
    scorer = build_scorer(folder, [row["transcript"] for row in demo_rows("train.csv")], ENGLISH)
    [ours] = train(checkpoint_dir=trained, test_files=[DEMO / "test.csv"], scorer=scorer).tests
    return folder, scorer, recordings, ours.wer


@pytest.mark.parametrize("suffix", ["pb", "pbmm", "tflite"])
def test_the_original_clients_transcribe_the_demo_corpus_as_well_as_we_do(demo, suffix):
    folder, scorer, recordings, our_wer = demo
    results = run_client(folder / f"output_graph.{suffix}", recordings, scorer)
    pairs = list(zip(recordings.values(), (text for text, _ in results), strict=True))
    errors = sum(word_distance(*pair) for pair in pairs)
    their_wer = errors / sum(len(reference.split()) for reference, _ in pairs)
    assert our_wer < 0.5, "the model is too weak for this comparison to mean anything"
    assert abs(their_wer - our_wer) <= 0.03
