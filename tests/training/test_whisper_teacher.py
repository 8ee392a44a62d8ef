import csv

import numpy as np
import pytest
import soundfile

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import read_description
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.training.untranscribed import PseudoLabel
from deepspeech_pt.training.whisper_teacher import _plausible
from tests.training.support import corpus, reuse_packed, train_tiny

TEACHER = {"train_files": None, "teacher": "openai/whisper-tiny", "n_hidden": None, "epochs": 1}


@pytest.mark.download
@pytest.mark.slow
def test_a_streaming_student_needs_no_transcripts(tmp_path, monkeypatch, capsys, tiny_whisper):
    reuse_packed(monkeypatch, tiny_whisper)
    monkeypatch.setattr("deepspeech_pt.evaluation.stock._ROWS_TO_TELL", 1)
    corpus(audio := tmp_path / "audio", 4).unlink()
    soundfile.write(audio / "hiss.wav", np.random.default_rng(0).normal(0, 0.05, 48000), 16000)
    dev = corpus(tmp_path, 1, "dev", 3)  # its audio is among the unlabelled too
    flags = TEACHER | {"language": "en", "unlabelled_files": audio, "dev_files": dev}
    train_tiny(tmp_path, **flags)
    with (labels := tmp_path / "run" / "teacher" / "model-labelled.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["wav_filename"][-10:] for row in rows] == [f"train{n}.wav" for n in range(3)]
    assert read_description(tmp_path / "run").architecture.streaming

    monkeypatch.delattr(WhisperSearch, "transcribe")  # the same command labels nothing again
    train_tiny(tmp_path, **flags)
    capsys.readouterr()
    train_tiny(tmp_path, checkpoint_dir=tmp_path / "other", test_files=labels, epochs=1,
               train_files=dev)  # fmt: skip
    assert "agreement with the model that labelled these rows" in "".join(capsys.readouterr())


@pytest.mark.download
@pytest.mark.slow
def test_whisper_needs_the_language(tmp_path, tiny_whisper):
    with pytest.raises(InputError, match="needs --language"):
        train_tiny(tmp_path, unlabelled_files=corpus(tmp_path), **TEACHER)


def test_loops_and_slips_into_another_script_are_dropped():
    good = [f"the quick brown fox number {n} jumps over a lazy dog" for n in range(9)]
    texts = [*good, "", "...", "thank you " * 20, "the 狐 jumps"]
    kept = _plausible([PseudoLabel(1, n, text) for n, text in enumerate(texts)])
    assert [label.text for label in kept] == good
