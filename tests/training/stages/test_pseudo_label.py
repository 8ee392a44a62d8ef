"""--unlabelled_files and --teacher."""

import csv
import shutil

import numpy as np
import pytest
import soundfile

from deepspeech_pt import InputError, Model
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.training import planning, scorer_text
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.stages import pseudo_label
from tests.support import DEMO, describe, random_checkpoint
from tests.training.support import (
    assert_same_weights,
    corpus,
    history,
    interrupt_at,
    label_with,
    train_tiny,
)


def rows_of(manifest):
    with manifest.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_teacher_labels_a_long_recording_between_its_pauses(trained, tmp_path):
    spoken, rng = rows_of(DEMO / "train.csv")[20:30], np.random.default_rng(0)
    clips = [soundfile.read(DEMO / row["wav_filename"])[0] for row in spoken]
    pause = rng.normal(0, 1e-4, 16000)
    soundfile.write(tmp_path / "talk.wav", np.concatenate([[*pause, *c] for c in clips]), 16000)
    ends = np.cumsum([1 + len(clip) / 16000 for clip in clips])
    train_tiny(tmp_path, epochs=1, unlabelled_files=tmp_path / "talk.wav", teacher=trained)

    labelled, teacher = rows_of(tmp_path / "run" / "model-labelled-1.csv"), Model(trained)
    teacher.setBeamWidth(32)
    recording = soundfile.read(tmp_path / "talk.wav", dtype="float32")[0]
    assert len(labelled) == 9  # the least sure of ten is left out
    for row in labelled:
        start, duration = float(row["offset"]), float(row["duration"])
        assert np.searchsorted(ends, start) == np.searchsorted(ends, start + duration - 0.3)
        cut = recording[round(start * 16000) : round((start + duration) * 16000)]
        assert row["transcript"] == teacher.stt(cut)
    assert history(tmp_path / "run")[-1]["step"] == 8  # 6 + 9 rows, in twos


@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_the_most_confident_labels_are_kept_and_transcribed_audio_is_left_out(
    tmp_path, monkeypatch
):
    def by_number(_, clips, decoder):
        return [pseudo_label.PseudoLabel(-n, n, "a") for n in clips]

    monkeypatch.setattr(pseudo_label, "_decoded", by_number)
    test = corpus(tmp_path, 2, "test", first=10)
    corpus(tmp_path, 5, "other", first=20)
    train_tiny(tmp_path, epochs=1, unlabelled_files=tmp_path, test_files=test)
    for number, clips in enumerate(["0123", "01234", "01234", "01234"], 1):
        kept = rows_of(tmp_path / "run" / f"model-labelled-{number}.csv")
        assert [row["wav_filename"][-10:] for row in kept] == [f"other{n}.wav" for n in clips]
    assert [record["step"] for record in history(tmp_path / "run")] == [3, 8, 14, 20, 26]


@pytest.mark.parametrize("step", [1, 4, 15], ids=lambda step: f"step{step}")
@pytest.mark.slow
def test_any_round_resumes_exactly(trained, tmp_path, monkeypatch, step):
    corpus(tmp_path / "other", 5, first=20)
    source = {"load_checkpoint_dir": trained, "n_hidden": None, "learning_rate": 1e-5}
    flags = source | {"epochs": 1, "unlabelled_files": tmp_path / "other"}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, step, **flags)
    train_tiny(tmp_path, **flags)
    assert len(history(tmp_path / "run")) == 5
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.usefixtures("hearing")
def test_labelling_that_uses_up_the_time_still_leaves_an_export(tmp_path, monkeypatch, capsys):
    def slow(_, clips, decoder):
        monkeypatch.setattr(Run, "seconds_left", 0)
        return [pseudo_label.PseudoLabel(1, number, "a") for number in clips]

    monkeypatch.setattr(pseudo_label, "_decoded", slow)
    corpus(tmp_path / "other", 2, first=20)
    flags = {"unlabelled_files": tmp_path / "other", "export_dir": tmp_path / "export"}
    result = train_tiny(tmp_path, **flags, epochs=1, max_minutes=30)
    assert (
        len(result.history) == 1
        and all(file.exists() for file in result.exported)
        and result.exported
    )
    assert "no time for round 1" in capsys.readouterr().err


@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_only_the_first_labelling_may_take_most_of_the_time(tmp_path, monkeypatch):
    allowed = []

    def label(self, clips, part):
        allowed.append(part)
        return [pseudo_label.PseudoLabel(1, 0, "a")]

    monkeypatch.setattr(pseudo_label._Teacher, "labels", label)
    corpus(tmp_path / "other", 2, first=20)
    train_tiny(tmp_path, unlabelled_files=tmp_path / "other", epochs=1, max_minutes=30)
    assert allowed[0] == 0.6 and allowed[1] < 0.3


@pytest.mark.parametrize(("text", "joins"), [("one two\nthree\n", True), ("one two\n" * 9, False)])
@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_the_last_labels_join_a_small_scorer_text(tmp_path, monkeypatch, text, joins):
    def label(_, clips, decoder):
        return [pseudo_label.PseudoLabel(1, number, "new words") for number in clips]

    known = []
    monkeypatch.setattr(pseudo_label, "_decoded", label)
    monkeypatch.setattr(
        scorer_text,
        "make_scorer",
        lambda draft, *_: known.append(draft.scorer.has_seen("new words")),
    )
    (tmp_path / "text.txt").write_text(text)
    corpus(tmp_path / "other", 2, first=20)
    sets = {"dev_files": corpus(tmp_path, 1, "dev", 9), "unlabelled_files": tmp_path / "other"}
    train_tiny(tmp_path, **sets, scorer_text=tmp_path / "text.txt", epochs=1)
    assert known == [False, False, False, False, joins]


@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.usefixtures("hearing")
def test_a_second_decoding_knows_the_other_clips_words_and_not_its_own(
    tmp_path, monkeypatch, is_small
):
    words, known = ["alpha", "bravo", "charlie"], []

    def label(_, clips, decoder):
        (number,) = clips
        known.append((number, [word for word in words if decoder.scorer.has_seen(word)]))
        return [pseudo_label.PseudoLabel(1, number, words[number] + " again" * (len(known) > 3))]

    monkeypatch.setattr(pseudo_label, "_decoded", label)
    monkeypatch.setattr(pseudo_label, "_SECONDS_IN_A_SHARD", 0.01)
    monkeypatch.setattr(planning, "_SELF_TRAINING", {n: (n, 1) for n in (0, 1)})
    monkeypatch.setattr(
        scorer_text, "make_scorer", lambda draft, *_: write_scorer(draft.scorer) or draft.scorer
    )
    (tmp_path / "text.txt").write_text("one two\nthree\n" * (1 if is_small else 9))
    corpus(tmp_path / "other", 3, first=20)
    sets = {"dev_files": corpus(tmp_path, 1, "dev", 9), "unlabelled_files": tmp_path / "other"}
    train_tiny(tmp_path, **sets, scorer_text=tmp_path / "text.txt", epochs=1)

    assert sorted(known[:3]) == [(0, []), (1, []), (2, [])]
    second = [(n, [word for word in words if word != words[n]]) for n in range(3)]
    assert sorted(known[3:]) == second * is_small
    written = [row["transcript"] for row in rows_of(tmp_path / "run" / "model-labelled-1.csv")]
    assert written == [word + " again" * is_small for word in words]


def test_mistakes_are_named(tmp_path):
    teacher = random_checkpoint(tmp_path / "teacher", describe())
    with pytest.raises(InputError, match="--teacher needs --unlabelled_files"):
        train_tiny(tmp_path, teacher=teacher)
    with pytest.raises(InputError, match="no speech beyond"):
        train_tiny(tmp_path, unlabelled_files=tmp_path / "train.csv")
    clip = shutil.copy(tmp_path / "train0.wav", tmp_path / "copy.wav")
    with pytest.raises(InputError, match="nobody does not exist"):
        train_tiny(tmp_path, unlabelled_files=clip, teacher=tmp_path / "nobody")


@pytest.mark.parametrize("change", ["nothing", "teacher", "audio"])
@pytest.mark.slow
def test_a_resumed_run_labels_again_if_its_teacher_or_audio_has_changed(
    trained, tmp_path, monkeypatch, capsys, change
):
    corpus(tmp_path / "other", 4, first=20)
    poor = random_checkpoint(tmp_path / "poor", describe())
    flags = {"unlabelled_files": tmp_path / "other", "teacher": poor, "epochs": 2}
    with monkeypatch.context() as patch:
        label_with(patch, lambda _: (1, "nonsense"))
        interrupt_at(patch, tmp_path, 6, **flags)
    label_with(monkeypatch, lambda _: (1, "sense"))
    if change == "audio":
        corpus(tmp_path / "other", 2, "more", first=30)
    result = train_tiny(tmp_path, **flags | {"teacher": trained if change == "teacher" else poor})
    labels = [row["transcript"] for row in rows_of(tmp_path / "run" / "model-labelled-1.csv")]
    expected = {"nothing": ["nonsense"] * 4, "teacher": ["sense"] * 4, "audio": ["sense"] * 5}
    assert labels == expected[change]
    assert len(result.history) == (2 if change == "nothing" else 1 + 2)
    assert ("has changed" in capsys.readouterr().err) == (change != "nothing")


@pytest.mark.slow
def test_labels_that_were_corrected_are_kept_when_they_are_made_again(tmp_path, monkeypatch):
    label_with(monkeypatch, lambda _: (1, "a"))
    flags = {"unlabelled_files": tmp_path / "raw", "epochs": 1}
    corpus(tmp_path / "raw", 2, first=20)
    for _ in range(2):
        train_tiny(tmp_path, **flags)
    assert not any(tmp_path.glob("run/*.bak"))
    labels = tmp_path / "run" / "model-labelled-1.csv"
    labels.write_text(corrected := labels.read_text().replace(",a", ",typed"))
    train_tiny(tmp_path, **flags)
    assert [file.read_text() for file in tmp_path.glob("run/*.bak")] == [corrected]
