import signal

import numpy as np
import pytest
import soundfile
import transformers

from deepspeech_pt import Model, train
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.cli.pretrain import COMMAND
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.corpus.unlabelled import in_segments
from tests.models.support import XLS_R, in_their_names, saved_model, tiny_config
from tests.support import DEMO, describe, run
from tests.training.support import (
    assert_same_weights,
    before_each_step,
    corpus,
    history,
    saved,
    train_tiny,
    words,
)


@pytest.fixture
def recordings(tmp_path):
    """A folder with one long MP3 and one short one."""
    clips = [soundfile.read(file)[0] for file in sorted(DEMO.glob("clips/train-*"))[:5]]
    (folder := tmp_path / "recordings").mkdir()
    soundfile.write(folder / "long.mp3", np.concatenate(clips[1:]), 16000)
    soundfile.write(folder / "short.mp3", clips[0][:16000], 16000)
    return folder


def flags_for(recordings, folder, **flags):
    defaults = {
        "train_files": recordings,
        "checkpoint_dir": folder,
        "preset": tiny_config(recordings.parent),
        "segment_seconds": 2,
        "train_batch_size": 2,
        "epochs": 2,
        "device": "cpu",
    }
    return words({name: value for name, value in (defaults | flags).items() if value is not None})


def test_transcripts_that_are_not_used_bring_no_warning(recordings, tmp_path, capsys):
    (manifest := recordings / "rows.csv").write_text("wav_filename,transcript\nshort.mp3,a b\n")
    assert COMMAND.run(flags_for(recordings, tmp_path / "run", train_files=manifest, epochs=1)) == 0
    assert "alphabet" not in capsys.readouterr().err


@pytest.mark.slow
def test_pretraining_resumes_exactly_and_then_fine_tunes(recordings, tmp_path, monkeypatch, capsys):
    whole, resumed, export = tmp_path / "whole", tmp_path / "resumed", tmp_path / "export"
    assert COMMAND.run(flags_for(recordings, whole, dev_files=recordings, export_dir=export)) == 0
    printed = capsys.readouterr().out.strip()
    assert {"dev_accuracy", "dev_chance", "dev_perplexity"} < history(whole)[-1].keys()

    with monkeypatch.context() as patch:
        before_each_step(patch, lambda _, __, n: n == 1 and signal.raise_signal(signal.SIGINT))
        assert COMMAND.run(flags_for(recordings, resumed)) == 130
    assert COMMAND.run(flags_for(recordings, resumed)) == 0
    assert_same_weights(whole, resumed)

    pretrained = saved(whole).model.weights
    theirs = transformers.Wav2Vec2ForPreTraining.from_pretrained(printed).state_dict()
    assert all(
        np.array_equal(theirs[key], array) for key, array in in_their_names(pretrained).items()
    )
    assert len(theirs) == len(pretrained)
    frozen = "encoder.feature_extractor.conv_layers.1.conv.weight"
    for source in (whole, export):
        folder = tmp_path / f"from-{source.name}"
        outcome = train_tiny(tmp_path, pretrained=source, n_hidden=None, checkpoint_dir=folder)
        assert outcome.history[1]["train_loss"] < outcome.history[0]["train_loss"]
        np.testing.assert_array_equal(saved(folder).model.weights[frozen], pretrained[frozen])

    for misuse in (
        lambda: Model(whole),
        lambda: train_tiny(tmp_path, checkpoint_dir=whole),
        lambda: train(checkpoint_dir=whole, export_dir=export),
        lambda: train(pretrained=whole, export_dir=export),
    ):
        with pytest.raises((InputError, RuntimeError), match="cannot write text yet"):
            misuse()
    capsys.readouterr()
    assert COMMAND.run(flags_for(recordings, folder)) == 2
    assert "holds a run of ds-train" in capsys.readouterr().err
    assert COMMAND.run(flags_for(recordings, whole, preset="base")) == 2
    assert "is another model: --preset" in capsys.readouterr().err


@pytest.mark.parametrize("head", [False, True])
def test_it_goes_on_from_a_pretrained_model_with_a_manifest(tmp_path, head):
    before = saved_model(tmp_path / "model", head, **XLS_R).state_dict()
    corpus(tmp_path, 2)
    (manifest := tmp_path / "audio.csv").write_text("wav_filename\ntrain0.wav\ntrain1.wav\n")
    flags = {"preset": None, "pretrained": tmp_path / "model", "learning_rate": 1e-5}
    assert COMMAND.run(flags_for(manifest, tmp_path / "run", **flags)) == 0
    after = in_their_names(saved(tmp_path / "run").model.weights)
    changes = [np.abs(after[key] - before[key].numpy()).max() for key in after if key in before]
    assert len(changes) > 50 and 0 < max(changes) < 1e-3
    assert ("quantizer.codevectors" in before) != head


def test_a_collapsed_codebook_is_reported(recordings, tmp_path, capsys):
    arguments = flags_for(recordings, tmp_path / "run", epochs=1)
    tiny_config(tmp_path, num_codevectors_per_group=1)
    assert COMMAND.run(arguments) == 0
    assert "The codebook has collapsed" in capsys.readouterr().err
    assert history(tmp_path / "run")[0]["train_sample_chance"] == 1


def test_segments_tile_a_long_recording(tmp_path):
    samples = np.random.default_rng(0).uniform(-1, 1, 5 * 16000 + 1).astype(np.float32)
    soundfile.write(tmp_path / "long.wav", samples, 16000, "FLOAT")
    index = load_set([tmp_path], describe(), CheckSettings(), name="train", labelled=False)
    segments = in_segments(index, 2, 16000, tmp_path)
    parts = [load(segments.row(number).clip, 16000) for number in range(len(segments))]
    assert [len(part) for part in parts] == segments.samples.tolist() == [26667] * 3
    np.testing.assert_array_equal(np.concatenate(parts), samples)


def test_the_command_names_a_mistake(tmp_path):
    flags = ["--train_files", tmp_path, "--checkpoint_dir", tmp_path, "--masked_share", 0]
    assert "nothing to predict" in run("ds-pretrain", *flags, status=2).stderr


@pytest.mark.parametrize("flag", ["--flat_start=0.1", "--best_by=cer"])
def test_a_flag_that_needs_transcripts_is_refused(tmp_path, capsys, flag):
    assert COMMAND.run([f"--train_files={tmp_path}", f"--checkpoint_dir={tmp_path}", flag]) == 2
    assert "needs transcripts" in capsys.readouterr().err
