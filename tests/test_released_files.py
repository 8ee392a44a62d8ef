"""Whatever a release stored must open in every later one, and give the same results."""

import json
import shutil

import numpy as np
import onnx
import pytest
import soundfile

from deepspeech_pt import Model, train
from deepspeech_pt.checkpoints import checkpoint, exported
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.config.architectures import ARCHITECTURES
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.whisper import Whisper
from deepspeech_pt.evaluation.unheard import Learnt
from tests.support import DEMO, FIXTURES
from tests.training.support import corpus

RELEASES = sorted((FIXTURES / "released").iterdir())
SPEECH = FIXTURES / "mfcc" / "speech_16000.wav"
EXPECTED = [path for folder in RELEASES for path in sorted(folder.glob("*.npy"))]
CHECKPOINTS = [
    index.parent
    for f in RELEASES
    for index in sorted(f.glob("*/*/checkpoint.json"))
    if "unfinished" not in index.parts[-3]
]


def short(path):
    return str(path.relative_to(FIXTURES))


@pytest.mark.parametrize("expected", EXPECTED, ids=short)
def test_a_model_gives_the_outputs_that_it_gave(expected):
    if expected.stem in ("wav2vec2", "encoder", "lora"):
        pytest.importorskip("transformers")
    found = Model(expected.with_suffix("")).log_probs(SPEECH)
    np.testing.assert_allclose(
        found, np.load(expected), atol=0.1 if "int8" in expected.name else 1e-3
    )


@pytest.mark.parametrize("saved", CHECKPOINTS, ids=short)
def test_a_run_goes_on_from_its_checkpoint(saved, tmp_path):
    index = json.loads((saved / "checkpoint.json").read_text())
    description = checkpoint.read_description(saved)
    if description.architecture.name == "encoder":
        pytest.importorskip("transformers")
    (manifest := tmp_path / "one.csv").write_text(
        f"wav_filename,transcript\n{SPEECH},please call\n"
    )
    flags = {"train_files": manifest, "epochs": 1, "checkpoint_dir": tmp_path / "run"}
    if description.writes_text:
        shutil.copytree(saved.parent, tmp_path / "run")
        assert train(**flags).history[-1]["step"] == index["state"]["step"] + 1
    else:
        assert train(**flags, pretrained=saved.parent).history[-1]["step"] == 1


@pytest.mark.parametrize("name", ["unfinished", "unfinished-wav2vec2"])
@pytest.mark.slow
def test_a_run_that_a_release_left_unfinished_resumes(tmp_path, name):
    """`NAME.json` has the losses of the same run of 0.2.0, undisturbed."""
    release = FIXTURES / "released" / "0.2.0"
    expected = json.loads((release / f"{name}.json").read_text())
    folder = shutil.copytree(release / name, tmp_path / "run")
    sets = {"train_files": DEMO / "train.csv", "dev_files": DEMO / "dev.csv"}
    history = train(**sets, **expected["flags"], checkpoint_dir=folder).history
    assert [record["step"] for record in history] == expected["steps"]
    assert [record["dev_loss"] for record in history] == pytest.approx(expected["dev"], rel=1e-3)


@pytest.mark.parametrize(
    "release", [r for r in RELEASES if (r / "scored.json").exists()], ids=short
)
def test_a_scorer_decodes_as_it_did(release):
    model = Model(release / "float32.onnx")
    model.enableExternalScorer(release / "lm.scorer")
    expected = json.loads((release / "scored.json").read_text())
    best = model.sttWithMetadata(SPEECH).transcripts[0]
    assert best.text == expected["text"]
    assert best.confidence == pytest.approx(expected["confidence"], abs=0.05)


@pytest.mark.slow
def test_a_run_keeps_its_plan_and_its_held_out_rows_as_its_corpus_grows(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "released" / "0.3.0" / "lora", tmp_path / "run")
    train(train_files=corpus(tmp_path, 14), checkpoint_dir=folder, epochs=1, scorer="none")
    assert "--speeds 1.0" in capsys.readouterr().err.partition("The run keeps")[2].split("\n")[0]
    held_out = {row.clip.path.stem for row in read_rows(folder / "held-out.csv")}
    assert held_out - {"train12", "train13"} == {"train1", "train7"}


@pytest.mark.parametrize("model", ["lora/latest-000004", "lora.onnx"])
def test_a_model_knows_the_audio_that_it_learnt_from(tmp_path, model):
    stored = load_model(FIXTURES / "released" / "0.3.0" / model, wanted=RUNNABLE)
    index = load_set([corpus(tmp_path, 13)], stored.description, CheckSettings(), name="test")
    unheard, _ = Learnt.by(stored.source).unheard(index)
    assert {row.clip.path.stem for row in unheard.rows()} == {"train1", "train7", "train12"}


def test_a_packed_whisper_gives_the_outputs_that_it_gave():
    whisper = Whisper(file := FIXTURES / "released" / "0.3.0" / "random.whisper")
    state = whisper.encode(soundfile.read(SPEECH, 16000, dtype="float32")[0])
    found = state.start([*whisper.header.prompts["cs"], *b"hi"])
    np.testing.assert_allclose(found, np.load(f"{file}.npz")["log_probs"], atol=0.02)


def test_each_architecture_and_current_version_has_a_sample():
    current = [
        checkpoint.read_description(saved).architecture
        for saved in CHECKPOINTS
        if json.loads((saved / "checkpoint.json").read_text())["format_version"]
        == checkpoint.FORMAT_VERSION
    ]
    assert {sizes.name for sizes in current} == set(ARCHITECTURES)
    cards = [onnx.load(path).metadata_props[0].value for r in RELEASES for path in r.glob("*.onnx")]
    assert exported.FORMAT_VERSION in [json.loads(card)["format_version"] for card in cards]
