"""No figure counts audio that the model, or an ancestor, has learnt from."""

import json
import shutil
import zipfile

import pytest
import soundfile

from deepspeech_pt import train
from deepspeech_pt.cli import compare, export, transcribe
from deepspeech_pt.corpus.heard import Heard
from deepspeech_pt.evaluation.unheard import Learnt
from tests.support import DEMO
from tests.training.support import corpus, label_with, train_tiny


def mixed(folder, heard):
    """Two new rows, and a lossless copy of each of the `heard` clips."""
    manifest = corpus(folder / "later", 2, "test", first=40)
    with manifest.open("a") as file:
        for number, clip in enumerate(heard):
            soundfile.write(manifest.with_name(f"copy{number}.flac"), *soundfile.read(clip))
            file.write(f"copy{number}.flac,1,one\n")
    return manifest


def test_a_clip_in_both_sets_is_trained_on_and_not_scored(tmp_path, capsys):
    corpus(tmp_path)
    both = mixed(tmp_path, [tmp_path / "train1.wav", tmp_path / "train4.wav"])
    result = train_tiny(tmp_path, dev_files=both, test_files=both, epochs=1)
    assert result.history[0]["step"] == 3
    assert (result.tests[0].rows, result.tests[0].heard) == (2, 2)
    assert result.history[0]["dev_loss"] == pytest.approx(result.tests[0].loss, rel=1e-5)
    assert "2 more rows were left out" in capsys.readouterr().out


@pytest.mark.slow
def test_every_later_command_knows_what_the_ancestors_heard(tmp_path, monkeypatch, capsys):
    corpus(tmp_path / "raw", 2, first=20)
    label_with(monkeypatch, lambda _: (1, "a"))
    train_tiny(tmp_path, epochs=1, unlabelled_files=tmp_path / "raw")
    child = {"load_checkpoint_dir": tmp_path / "run", "checkpoint_dir": tmp_path / "child"}
    train_tiny(tmp_path, **child, train_files=corpus(tmp_path / "b", 2, first=30), epochs=1)
    shutil.rmtree(tmp_path / "run")
    test = mixed(tmp_path, [tmp_path / name / "train0.wav" for name in ("", "raw", "b")])

    (scores,) = train(checkpoint_dir=tmp_path / "child", test_files=test, beam_width=1).tests
    assert (scores.rows, scores.heard) == (2, 3)
    flags = ["--checkpoint_dir", tmp_path / "child", "--export_dir", tmp_path / "x", "--export_zip"]
    assert export.COMMAND.run(list(map(str, flags))) == 0
    for model in ("x", "x.zip", "child"):
        capsys.readouterr()
        assert transcribe.COMMAND.run([f"--model={tmp_path / model}", f"--test_files={test}"]) == 0
        assert "2 rows tested" in capsys.readouterr().out


def test_a_set_that_was_all_heard_gives_the_training_error(tmp_path, capsys):
    manifest, output = corpus(tmp_path), tmp_path / "rows.json"
    result = train_tiny(tmp_path, dev_files=manifest, test_files=manifest, test_output_file=output)
    assert result.tests[0].is_training_error and len(json.loads(output.read_text())) == 6
    assert "This is training error" in capsys.readouterr().out
    assert "This is training error" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize(
    ("speaker", "voices", "said"),
    [("ana", "in training", "also in training"), ("ben", "new", "never heard this speaker")],
)
def test_every_figure_says_whose_voices_it_is_on(trained, tmp_path, capsys, speaker, voices, said):
    manifests = {}
    for name, who in [("dev", "ana"), ("test", speaker)]:
        header, *rows = (DEMO / f"{name}.csv").read_text().splitlines()[:9]
        lines = [f"{header},speaker", *(f"{DEMO / row},{who}" for row in rows)]
        manifests[name] = tmp_path / f"{name}.csv"
        manifests[name].write_text("\n".join(lines))
    result = train_tiny(
        tmp_path,
        **{"load_checkpoint_dir": trained, "n_hidden": None, "epochs": 1, "export_zip": True},
        **{"train_files": manifests["dev"], "test_files": manifests["test"]},
        **{"export_dir": tmp_path / "x", "test_output_file": tmp_path / "rows.json"},
    )
    assert result.tests[0].voices == voices and said in capsys.readouterr().out
    assert said in (tmp_path / "run" / "report.html").read_text()
    assert said in zipfile.ZipFile(tmp_path / "x.zip").read("README.md").decode()
    compare.COMMAND.run([str(tmp_path / "rows.json")] * 2)
    assert ("also in training" in capsys.readouterr().out) == (speaker == "ana")


def test_a_row_with_an_unknown_letter_or_too_few_frames_is_scored(trained, tmp_path):
    clip, said = (DEMO / "test.csv").read_text().splitlines()[1].split(",")[::2]
    soundfile.write(tmp_path / "blip.wav", [0.1] * 20, 16000)
    rows = [f"{DEMO / clip},{said}", f"{DEMO / clip},ŋ{said}", f"{DEMO / clip},{said * 9}"]
    (test := tmp_path / "t.csv").write_text(
        "\n".join(["wav_filename,transcript", *rows, "blip.wav,hello"]), encoding="utf-8"
    )
    (scores,) = train(
        checkpoint_dir=trained, test_files=test, test_output_file=tmp_path / "o"
    ).tests
    plain, odd, fast, blip = json.loads((tmp_path / "o").read_text())
    assert (scores.rows, scores.left_out) == (4, 0)
    assert odd["char_distance"] == plain["char_distance"] + 1 and odd["loss"] == plain["loss"]
    assert fast["loss"] is None and fast["cer"] > 0.85 and blip["char_distance"] == 5
    assert scores.loss == pytest.approx(plain["loss"])


def test_a_resumed_run_adds_its_rows_again_only_if_their_audio_has_changed(tmp_path, monkeypatch):
    train_tiny(tmp_path, epochs=1)
    added, of = [], Heard.of
    monkeypatch.setattr(Heard, "of", lambda rows: added.append(len(rows)) or of(rows))
    before = Learnt.by(train_tiny(tmp_path, epochs=1).model)
    assert (added, len(before.audio)) == ([], 6)
    samples, rate = soundfile.read(clip := tmp_path / "train0.wav")
    soundfile.write(clip, samples[::-1], rate)  # with the same name, length and text
    assert len(Learnt.by(train_tiny(tmp_path, epochs=1).model).audio) == 7
