import shutil
from types import SimpleNamespace

import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.workbench.training import request_training, train_model
from tests.inference.support import export
from tests.support import FIXTURES
from tests.training.support import corpus
from tests.workbench.support import add


def test_too_few_lines_are_refused(cut):
    with pytest.raises(InputError, match="Check at least 10 more lines"):
        request_training(cut, 5, "")


@pytest.mark.slow
def test_a_worse_model_is_kept_but_not_used(project, trained, tmp_path, monkeypatch):
    for name, count in (("train", 10), ("dev", 4)):
        corpus(tmp_path / "corpus", count, name, 10 * (name == "dev"))
    add(project, tmp_path / "corpus")
    poor = FIXTURES / "varied" / "deepspeech.onnx"
    good = export(trained, tmp_path / "good")
    for file, in_use in [(poor, 1), (good, 2), (poor, 2)]:

        def train(export_dir, file=file, **_):
            export_dir.mkdir(parents=True)
            shutil.copy(file, export_dir)
            return SimpleNamespace(tests=())

        monkeypatch.setattr("deepspeech_pt.training.api.train", train)
        request_training(project, 1, "")
        train_model(project, project.one("SELECT * FROM models ORDER BY id DESC"), [], None)
        assert project.get("model") == in_use
    assert [state for (state,) in project.run("SELECT state FROM models")] == ["ready"] * 3
