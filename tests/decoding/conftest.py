import pytest

from tests.decoding.cases import SENTENCES, build_scorer


@pytest.fixture(scope="session")
def open_vocabulary(tmp_path_factory):
    return build_scorer(tmp_path_factory.mktemp("open"), SENTENCES)


@pytest.fixture(scope="session")
def closed_vocabulary(tmp_path_factory):
    return build_scorer(tmp_path_factory.mktemp("closed"), SENTENCES, closed=True)
