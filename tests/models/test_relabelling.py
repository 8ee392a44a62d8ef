"""New letters cost nothing."""

import shutil

import numpy as np
import pytest

from deepspeech_pt import Model, train
from tests.models.support import saved_model
from tests.support import DEMO, ENGLISH
from tests.training.support import corpus, interrupt_at, saved, train_tiny

CLIPS = sorted(DEMO.glob("clips/test-*"))[:12]


def labels(folder, kind="latest"):
    return saved(folder, kind).model.description.alphabet.labels


def test_added_letters_change_no_transcript_before_the_first_step(trained, tmp_path):
    (plus := tmp_path / "plus.txt").write_text("ŋ\n" + ENGLISH.read_text() + "ɲ\n", "utf-8")
    flags = {"load_checkpoint_dir": trained, "alphabet_config_path": plus, "n_hidden": None}
    train_tiny(tmp_path, **flags, epochs=0)
    old, new = Model(trained), Model(tmp_path / "run")
    assert len(new.alphabet) == len(old.alphabet) + 2
    assert new.sttBatch(CLIPS) == old.sttBatch(CLIPS)


@pytest.mark.parametrize("given", [False, True], ids=["derived", "from a file"])
def test_the_same_command_on_a_grown_corpus_adds_its_letters(tmp_path, monkeypatch, given):
    (file := tmp_path / "alphabet.txt").write_text("a\nb\n")
    flags = {"alphabet_config_path": file if given else None, "optimizer": "muon"}
    flags["dev_files"] = corpus(tmp_path, 2, "dev", 9, transcripts=["ab"])
    corpus(tmp_path, transcripts=["ab", "ba"])
    interrupt_at(monkeypatch, tmp_path, 4, **flags)
    before = shutil.copytree(tmp_path / "run", tmp_path / "before")
    corpus(tmp_path, transcripts=["ab", "baŋ"])
    file.write_text("a\nb\nŋ\n", "utf-8")
    stop_before_training = [lambda event: 1 / (event.stage != "fit")]
    with pytest.raises(ZeroDivisionError):
        train_tiny(tmp_path, **flags, callbacks=stop_before_training)
    assert labels(tmp_path / "run") == labels(tmp_path / "run", "best") == ("a", "b", "ŋ")
    old, new = (Model(folder).log_probs(CLIPS[0]) for folder in (before, tmp_path / "run"))
    np.testing.assert_array_equal(np.array([0, 1, 3])[old.argmax(1)], new.argmax(1))
    assert train_tiny(tmp_path, **flags).history[-1]["epoch"] == 2


def test_an_alphabet_that_was_given_stays_and_the_message_says_how_to_add(tmp_path, capsys):
    train_tiny(tmp_path, epochs=1)
    corpus(tmp_path, 12, transcripts=["a"] * 11 + ["ŋ"], seconds=0.5)
    train_tiny(tmp_path, epochs=1, alphabet_config_path=None)
    assert "ŋ" not in labels(tmp_path / "run")
    assert "add it to the file of --alphabet_config_path" in capsys.readouterr().err


def test_a_published_head_keeps_all_its_letters(tmp_path):
    saved_model(tmp_path / "model")
    flags = {"pretrained": tmp_path / "model", "epochs": 0, "device": "cpu"}
    for name, text in [("own", "ab"), ("more", "ab 3")]:
        manifest = corpus(tmp_path, 2, name, transcripts=[text])
        train(**flags, train_files=manifest, checkpoint_dir=tmp_path / f"{name}-run")
    assert labels(tmp_path / "more-run") == (*labels(tmp_path / "own-run"), "3")
    own, more = (Model(tmp_path / f"{name}-run").log_probs(CLIPS[0]) for name in ("own", "more"))
    np.testing.assert_array_equal(np.delete(more, -2, 1).argmax(1), own.argmax(1))
    assert (more[:, -2] < more.max(1)).all()


@pytest.mark.slow
def test_a_derived_alphabet_that_was_edited_is_kept(tmp_path):
    for text, typed in [("ab", ""), ("abc", "# a note\n"), ("abcd", "")]:
        corpus(tmp_path, 2, transcripts=[text])
        train_tiny(tmp_path, alphabet_config_path=None, epochs=1)
        with (tmp_path / "run" / "derived-alphabet.txt").open("a") as file:
            file.write(typed)
    (kept,) = tmp_path.glob("run/derived-alphabet.txt.*.bak")
    assert "# a note" in kept.read_text()
