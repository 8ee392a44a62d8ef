import pytest

from deepspeech_pt.workbench.project import Project
from tests.inference.support import read_aloud
from tests.workbench.support import add


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return Project(folder)


@pytest.fixture(scope="session")
def talk(tmp_path_factory):
    """A recording of 26 sentences, their texts and their times."""
    file = tmp_path_factory.mktemp("talk") / "talk.wav"
    return file, *read_aloud(file, 26)


@pytest.fixture
def cut(project, talk):
    """A project with that recording, cut at its pauses."""
    add(project, talk[0])
    return project
