"""From typed transcripts, through a run and its export, to the model that is opened."""

import pytest

from deepspeech_pt import train
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.text.written_form import WrittenForm
from tests.training.support import corpus, train_tiny

pytestmark = pytest.mark.slow


def test_a_run_learns_from_its_training_rows_and_the_export_keeps_it(tmp_path, hearing):
    corpus(tmp_path, transcripts=["We use Kubernetes.", "So do I.", "Then I left."])
    dev = corpus(tmp_path, 2, "dev", 10, ["We use Docker."])
    export = {"export_dir": tmp_path / "export", "export_zip": True, "export_format": "pb"}
    result = train_tiny(tmp_path, dev_files=dev, **export)
    for path in (result.model, tmp_path / "export", tmp_path / "export.zip"):
        form = WrittenForm.read(load_model(path, wanted=RUNNABLE).written_form)
        assert form.words == {"i": "I", "kubernetes": "Kubernetes"} and form.marks

    again = {"checkpoint_dir": result.model.parent, "scorer": "none"} | export
    train(**again)
    assert not list(tmp_path.glob("export/*.written"))
    assert list(tmp_path.glob("export.earlier/*/*.written"))
