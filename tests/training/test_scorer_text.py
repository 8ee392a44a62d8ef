"""ds-train --scorer_text, and the scorer that it leaves with a model."""

import contextlib
import io
import json
import re
import shutil
import zipfile
from csv import DictReader
from types import SimpleNamespace

import numpy as np
import pytest

from deepspeech_pt import Decoder, InputError, Model, train
from deepspeech_pt.cli import export, transcribe
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.training import scorer_text
from tests.decoding.cases import BYTES, build_scorer
from tests.scorer.support import chains, kenlm_of
from tests.support import DEMO, ENGLISH, random_checkpoint
from tests.training.support import corpus, train_tiny

TRAIN, DEV, TEST = (DEMO / f"{name}.csv" for name in ("train", "dev", "test"))
CLIPS = sorted((DEMO / "clips").glob("test-00*"))


def command(module, *arguments):
    assert module.COMMAND.run(list(map(str, arguments))) == 0


@pytest.fixture(scope="module")
def made(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer_text")
    checkpoints, exported = shutil.copytree(trained, folder / "run"), folder / "export"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = train(
            **{"checkpoint_dir": checkpoints, "dev_files": DEV, "test_files": TEST},
            **{"scorer_text": TRAIN, "export_dir": exported, "export_format": "onnx"},
            export_zip=True,
        )
    return SimpleNamespace(
        checkpoints=checkpoints, export=exported, result=result, printed=printed.getvalue()
    )


def error_rates(model, folder, *flags):
    report = ["--test_files", TEST, "--test_output_file", folder / "rows.json"]
    command(transcribe, "--model", model, *report, *flags)
    rows = json.loads((folder / "rows.json").read_text())
    return tuple(
        sum(row[f"{unit}_distance"] for row in rows) / sum(row[f"{unit}_length"] for row in rows)
        for unit in ("word", "char")
    )


@pytest.mark.slow
def test_the_export_folder_gives_the_reported_rates_with_and_without_its_scorer(made, tmp_path):
    (reported,) = made.result.tests
    assert error_rates(made.export, tmp_path) == pytest.approx((reported.wer, reported.cer))
    wer, cer = error_rates(made.export, tmp_path, "--scorer", "none")
    assert f"Without the scorer, WER is {wer:.1%} and CER {cer:.1%}." in made.printed
    assert reported.wer < wer and reported.cer < cer


@pytest.mark.slow
def test_the_exports_scorer_gives_back_few_transcripts(made):
    """The demo's 60 words recur so often that some sentences have nothing of their own."""
    scorer = open_scorer(made.export / "output_graph.scorer")
    words, rows = kenlm_of(scorer.model_bytes, made.export.parent), DictReader(TRAIN.open())
    assert np.mean([chains(words, row["transcript"].split()) for row in rows]) < 0.1


def test_the_zip_and_the_card_hold_the_scorer(made):
    assert made.export / "output_graph.scorer" in made.result.exported
    assert "output_graph.scorer" in zipfile.ZipFile(f"{made.export}.zip").namelist()
    card = next(made.export.glob("*.md")).read_text()
    assert "output_graph.scorer" in card and "word list comes from the author's text" in card


@pytest.mark.parametrize("given", ["checkpoints", "export", "file", "result"])
def test_a_model_uses_its_scorer_until_told_not_to(made, given):
    paths = {"file": made.export / "output_graph.onnx", "result": made.result.model}
    model = Model(paths.get(given) or getattr(made, given))
    outputs = [model.log_probs(clip) for clip in CLIPS]
    scored, plain = (
        [found[0].text for found in Decoder(model.alphabet, scorer).decode_batch(outputs)]
        for scorer in (made.export / "output_graph.scorer", None)
    )
    assert model.sttBatch(CLIPS) == scored != plain
    assert model.disableExternalScorer() == 0 and model.sttBatch(CLIPS) == plain


def test_a_named_scorer_or_the_greedy_decoder_overrules_the_folders(made, tmp_path, capsys):
    other = build_scorer(tmp_path, ["zebra"], closed=True)
    capsys.readouterr()
    command(transcribe, "--model", made.export, "--audio", CLIPS[0], "--scorer", other)
    assert set(capsys.readouterr().out.split()) <= {"zebra"}
    command(transcribe, "--model", made.export, "--audio", CLIPS[0], "--decoder", "greedy")
    assert "scorer" not in capsys.readouterr().err


def test_ds_export_takes_the_tuned_scorer_along_unless_told_not_to(made, tmp_path):
    flags = ["--checkpoint_dir", made.checkpoints, "--export_dir", tmp_path]
    command(export, *flags)
    scorer = tmp_path / "output_graph.scorer"
    assert scorer.read_bytes() == (made.checkpoints / "tuned.scorer").read_bytes()
    command(export, *flags, "--scorer", "none")
    assert not scorer.exists()


def test_a_tuned_scorer_sets_aside_one_that_someone_put_there(made, tmp_path):
    own = build_scorer(tmp_path, ["call me"]).rename(tmp_path / "output_graph.scorer")
    content = own.read_bytes()
    for _ in range(2):
        command(export, "--checkpoint_dir", made.checkpoints, "--export_dir", tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("*.bak")] == [content]
    assert own.read_bytes() == (made.checkpoints / "tuned.scorer").read_bytes()


def test_remove_export_keeps_a_scorer_that_someone_put_there(tmp_path):
    flags = ["--checkpoint_dir", random_checkpoint(tmp_path / "run"), "--export_dir", tmp_path]
    own = build_scorer(tmp_path, ["call me"]).rename(tmp_path / "output_graph.scorer")
    command(export, *flags, "--remove_export")
    assert own.exists()


def test_a_folders_scorer_is_used_only_if_it_is_the_one_and_fits(tmp_path, capsys):
    folder = random_checkpoint(tmp_path / "model")
    build_scorer(tmp_path, ["call me"]).rename(folder / "any name.scorer")
    assert Model(folder).disableExternalScorer() == 0
    build_scorer(tmp_path, ["call me"], BYTES).rename(folder / "bytes.scorer")
    assert Model(folder).disableExternalScorer() != 0
    assert "several scorers" in capsys.readouterr().err
    (folder / "any name.scorer").unlink()
    assert Model(folder).disableExternalScorer() != 0
    assert "built for bytes mode" in capsys.readouterr().err


def test_texts_and_word_counts_are_mixed_to_suit_dev_and_not_the_test(made, tmp_path, capsys):
    texts = {
        "like-test.txt": ["zebra quilts vex"] * 3,
        "counts.csv": ["word,count", "stent,4", "valve,1"],
    }
    for name, lines in texts.items():
        (tmp_path / name).write_text("\n".join(lines))
    folder = shutil.copytree(made.checkpoints, tmp_path / "run")
    (folder / "tuned.scorer").unlink()
    test = corpus(tmp_path, 1, "test", first=9, transcripts=["zebra quilts vex zebra"])
    files = [TRAIN, *map(tmp_path.joinpath, texts)]
    train(checkpoint_dir=folder, dev_files=DEV, limit_dev=8, test_files=test, scorer_text=files)
    assert re.search(
        r"9\d% all the sentences, \d% \S+like-test.txt, \d% \S+counts.csv", capsys.readouterr().err
    )
    scorer = open_scorer(folder / "tuned.scorer")
    assert {"zebra", "stent"} < set(scorer.words(scorer.alphabet))


def test_a_run_tells_of_leaks_and_lost_words_before_it_trains(tmp_path, capsys):
    (extra := tmp_path / "extra.txt").write_text("the naïve cat\n", encoding="utf-8")
    result = train(
        **{"train_files": TRAIN, "dev_files": DEV, "test_files": TEST, "limit_train": 8},
        **{"limit_dev": 4, "limit_test": 4, "n_hidden": 8, "epochs": 1, "beam_width": 4},
        **{"alphabet_config_path": ENGLISH, "checkpoint_dir": tmp_path / "run"},
        scorer_text=[DEV, TEST, extra],
    )
    before, _, after = capsys.readouterr().err.partition("Epoch")
    assert "Left 8 dev and test sentences out" in before
    assert "'naïve'" in before and np.isfinite(result.tests[0].loss)
    assert (tmp_path / "run" / "tuned.scorer").exists() == ("Tuned a scorer" in after)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"dev_files": ()}, "needs --dev_files"),
        ({"scorer": "none"}, "cannot go with --scorer"),
        ({"lm_alpha": 1}, "cannot go with --lm_alpha"),
        ({"decoder": "greedy"}, "cannot go with --decoder"),
        ({"scorer_text": "missing.txt"}, "missing.txt"),
        ({"scorer_text": "empty.txt"}, "empty.txt has no words"),
        ({"scorer_text": "greek.txt"}, "spells none of the words in greek.txt"),
    ],
)
def test_a_mistake_is_found_before_training(tmp_path, monkeypatch, flags, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("\n")
    (tmp_path / "greek.txt").write_text("καλή μέρα\n", encoding="utf-8")
    usual = {"train_files": DEV, "dev_files": DEV, "scorer_text": TRAIN, "n_hidden": 8}
    with pytest.raises(InputError, match=complaint):
        train(checkpoint_dir="run", alphabet_config_path=ENGLISH, **usual | flags)
    assert not list(tmp_path.glob("run/latest-*"))


@pytest.mark.parametrize("flags", [{"load_train": "init"}, {"model": "auto"}], ids=["new", "auto"])
@pytest.mark.usefixtures("hearing")
@pytest.mark.slow
def test_an_earlier_scorer_is_left_out_of_a_new_run_or_tuning(tmp_path, monkeypatch, capsys, flags):
    train_tiny(tmp_path, epochs=1)
    build_scorer(tmp_path, ["call me"]).rename(tmp_path / "run" / "tuned.scorer")
    monkeypatch.setattr(scorer_text, "make_scorer", lambda *_: None)  # it does not help
    exporting = {"export_dir": tmp_path / "export", "export_format": "onnx"}
    result = train_tiny(tmp_path, epochs=1, dev_files=DEV, limit_dev=2, **exporting, **flags)
    assert [file.suffix for file in result.exported] == [".onnx", ".heard", ".md"]
    assert "Using the scorer" not in capsys.readouterr().err


@pytest.mark.parametrize("trains", [True, False])
def test_dev_and_test_sentences_leave_the_text_unless_training_has_them(
    tmp_path, monkeypatch, trains
):
    texts = {"train": "one two", "dev": "alpha bravo", "test": "charlie delta"}
    files = {
        f"{name}_files": corpus(tmp_path, 2, name, 2 * n, transcripts=[text, "said twice"])
        for n, (name, text) in enumerate(texts.items())
    }
    (other := tmp_path / "other.txt").write_text("Alpha, bravo!\necho foxtrot\n")
    train_tiny(tmp_path, epochs=1)
    words = []
    monkeypatch.setattr(scorer_text, "make_scorer", lambda it, *_: words.extend(it.text.vocabulary))
    flags = files | {"scorer_text": [*files.values(), other]}
    train_tiny(tmp_path, **flags | ({} if trains else {"train_files": ()}), epochs=1)
    assert sorted(words) == ["echo", "foxtrot", "one", "said", "twice", "two"]
