import pytest

from deepspeech_pt import Model
from tests.inference.support import MODEL, export, write_arpa


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    return export(MODEL, tmp_path_factory.mktemp("export"), export_beam_width=32)


@pytest.fixture
def model(exported):
    return Model(exported)


@pytest.fixture(scope="session")
def scorer(tmp_path_factory):
    return write_arpa(tmp_path_factory.mktemp("scorer") / "words.arpa")
