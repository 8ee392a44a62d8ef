"""--model auto."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from deepspeech_pt import InputError, Model, train
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.training import allowance, auto, auto_encoder, scorer_text
from deepspeech_pt.training.choices import Choices
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.recipes import Past
from deepspeech_pt.training.sets import Sets
from deepspeech_pt.training.state import RunState
from tests.models.support import SPEECH, loaded, pretrained_as_it_is, saved_encoder
from tests.models.support import flags as model_flags
from tests.support import describe
from tests.training.support import (
    assert_same_weights,
    before_each_step,
    corpus,
    interrupt_at,
    saved,
    script_dev_scores,
    train_tiny,
)

NO_PAST = Past(RunState(), False, {})
FRESH = Start(replace(describe(), architecture=Conformer()), "fresh")


def chosen(hours, flags, start=FRESH, past=NO_PAST):
    sets = Sets(SimpleNamespace(samples=np.array([hours * 3600 * 16000])))
    allowed = allowance.Allowance.of(flags, torch.device("cpu"), 1)
    return auto.choose(Choices(start, past, ModelFlags(model="auto"), flags, sets, allowed))


AUTO = {"model": "auto", "n_hidden": None, "train_batch_size": None, "alphabet_config_path": None}


@pytest.mark.slow
def test_rows_that_it_holds_out_reach_neither_training_nor_the_scorer(tmp_path, monkeypatch, capfd):
    manifest, trained_on, tuned = corpus(tmp_path, 15), set(), []
    spoken = {line.split(",")[2] for line in manifest.read_text().splitlines()[1:]}

    def make_scorer(draft, samples, *_):
        text = draft.scorer
        tuned.extend((each.transcript, text.has_seen(each.transcript)) for each in samples)
        tuned.append(sum(map(text.has_seen, spoken)))

    monkeypatch.setattr(scorer_text, "make_scorer", make_scorer)
    before_each_step(monkeypatch, lambda _, pieces, __: trained_on.update(pieces[0].rows.tolist()))
    result = train(
        model="auto", train_files=manifest, epochs=1, checkpoint_dir=tmp_path / "run", beam_width=4
    )
    *dev, sentences_in_scorer = tuned
    assert len(spoken) == 15 and len(trained_on) == sentences_in_scorer == 12
    assert [(text in spoken, is_seen) for text, is_seen in dev] == [(True, False)] * 3
    assert "dev_cer" in result.history[-1]
    assert saved(tmp_path / "run").model.description.architecture.n_hidden == 96
    said = capfd.readouterr().err
    assert "Holding out 3 rows" in said and "--pretrained openai/whisper-small" in said


@pytest.mark.slow
def test_it_keeps_the_flags_that_are_given_and_resumes_exactly(tmp_path, monkeypatch):
    corpus(tmp_path, 10)
    flags = AUTO | {"n_hidden": 16, "n_layers": 1, "streaming": True, "decoder": "greedy"}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 1, **flags)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")
    assert saved(tmp_path / "run").model.description.architecture.n_hidden == 16
    model, samples = Model(tmp_path / "run"), soundfile.read(tmp_path / "train0.wav", dtype="f4")[0]
    (stream := model.createStream()).feedAudioContent(samples)
    assert stream.finishStreamWithMetadata().transcripts[0].confidence == pytest.approx(
        model.sttWithMetadata(samples).transcripts[0].confidence, abs=1e-3
    )


def test_it_goes_on_with_the_architecture_that_a_folder_holds(tmp_path):
    dev = corpus(tmp_path, 1, "dev")
    train_tiny(tmp_path, epochs=1)
    assert len(train_tiny(tmp_path, **AUTO, epochs=1, dev_files=dev, decoder="greedy").history) == 2
    assert saved(tmp_path / "run").model.description.architecture.name == "deepspeech"


@pytest.mark.slow
@pytest.mark.parametrize("is_beaten", [False, True])
@pytest.mark.usefixtures("hearing")
def test_a_published_recogniser_stands_until_it_is_beaten(tmp_path, monkeypatch, is_beaten):
    saved_encoder(model := tmp_path / "model", "w2v-bert-ctc")
    published = AcousticModel(pretrained_as_it_is(model_flags(pretrained=model))).log_probs(SPEECH)
    errors = [0.5, 0.6, 0.4 if is_beaten else 0.7]
    script_dev_scores(monkeypatch, [{"loss": 1, "wer": e, "cer": e, "empty": 0} for e in errors])
    sets = {
        "train_files": corpus(tmp_path, transcripts=["ab", "b a"]),
        "dev_files": corpus(tmp_path, 2, "dev", 6, ["ba"]),
    }
    export = {"export_dir": tmp_path / "export", "scorer": "none"}
    train_tiny(tmp_path, **AUTO | {"n_hidden": 16}, **sets, **export, pretrained=model)
    found = Model(tmp_path / "export").log_probs(SPEECH)
    assert np.allclose(found, published, atol=2e-3) != is_beaten
    np.testing.assert_allclose(found, Model(tmp_path / "run").log_probs(SPEECH), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("freeze", [None, False])
def test_the_head_beside_a_published_layer_learns_and_resumes(tmp_path, monkeypatch, freeze):
    saved_encoder(model := tmp_path / "model", "hubert-large")
    flags = {"model": "auto", "pretrained": model, "freeze_encoder": freeze, "scorer": "none"}
    flags |= {"train_files": corpus(tmp_path), "dev_files": corpus(tmp_path, 2, "dev", 6)}
    history = train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole").history
    assert history[-1]["dev_loss"] < history[0]["dev_loss"]
    interrupt_at(monkeypatch, tmp_path, 1, **flags)
    train_tiny(tmp_path, **flags)
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.slow
def test_short_of_time_it_takes_fewer_rows_and_then_more(tmp_path, monkeypatch):
    monkeypatch.setattr(allowance, "_CPU_FLOPS", 1)
    monkeypatch.setattr(auto_encoder, "_FEWEST_SECONDS_ENCODED", 4)  # of 13
    saved_encoder(model := tmp_path / "model", "hubert-large")
    flags = {"model": "auto", "pretrained": model, "max_minutes": 10, "scorer": "none"}
    flags |= {"train_files": corpus(tmp_path), "dev_files": corpus(tmp_path, 2, "dev", 6)}
    for rows, steps in [(2, 1), (4, 3), (6, 6)]:
        assert train_tiny(tmp_path, **flags, epochs=1).history[-1]["step"] == steps
        assert len(list((tmp_path / "run" / "encodings").glob("*/*"))) == rows + 2
    sizes = saved(tmp_path / "run").model.description.architecture
    assert (sizes.head, sizes.encoder_layers) == ("both", 2)


def test_too_few_rows_to_hold_out_are_named(tmp_path):
    with pytest.raises(InputError, match=r"out of 6 rows.*--dev_files"):
        train_tiny(tmp_path, **AUTO)


@pytest.mark.parametrize(
    ("hours", "minutes", "given", "expected"),
    [
        (0.25, 8, {}, (96, 1, None, None)),
        (4, 5, {}, (128, 0, None, 0.012)),
        (4, 45, {}, (192, 0, pytest.approx(0.071, abs=1e-3), 0.008)),
        (4, 45, {"splice": 1, "flat_start": 0.2}, (192, 1, 0.2, None)),
    ],
)
def test_the_width_and_the_recipe_follow_the_speech_and_the_time(
    monkeypatch, hours, minutes, given, expected
):
    monkeypatch.setattr(allowance, "_MOST_USEFUL_THREADS", 1)
    flags = {"epochs": 200, "max_minutes": minutes, "automatic_mixed_precision": False, **given}
    start, choices = chosen(hours, flags)
    recipe = map((choices | flags).get, ["splice", "flat_start", "learning_rate"])
    assert (start.description.architecture.n_hidden, *recipe) == expected


@pytest.mark.parametrize(
    ("minutes", "gigabytes", "is_advised"), [(60, 16, True), (2, 16, False), (60, 4, False)]
)
def test_a_larger_encoder_is_advised_where_time_and_memory_allow(
    monkeypatch, capsys, minutes, gigabytes, is_advised
):
    monkeypatch.setattr(auto_encoder, "memory_bytes", lambda: gigabytes * 1e9)
    chosen(0.75, {"max_minutes": minutes})
    said = capsys.readouterr().err
    assert "openai/whisper-small" in said and ("w2v-bert-2.0" in said) == is_advised


@pytest.mark.parametrize(
    ("given", "rate"),
    [
        ({"max_minutes": 10}, 0.004),
        ({"max_minutes": 1}, 0.002),
        ({"epochs": 30}, 0.006),
        ({"max_steps": 1600}, 0.003),
        ({"max_minutes": 10, "learning_rate": 0.01}, None),
    ],
)
def test_a_finished_conformer_goes_on_as_if_in_one_schedule(given, rate):
    state = RunState(epoch=20, step=1000, seconds=600, transcribed_minutes=30)
    start = replace(FRESH, weights="latest")
    assert chosen(1, given, start, Past(state, True, {}))[1].get("learning_rate") == rate


@pytest.mark.parametrize(
    ("hours", "minutes", "units", "decay"),
    [(1, 1, 128, None), (1, 90, 256, None), (3, 1, 256, 0.1)],
)
def test_time_or_much_speech_widens_a_head(tmp_path, hours, minutes, units, decay):
    saved_encoder(tmp_path, "whisper")
    start, choices = chosen(
        hours, {"max_minutes": minutes}, Start(loaded(tmp_path).description, "pretrained")
    )
    assert (start.description.architecture.n_hidden, choices.get("weight_decay")) == (units, decay)
