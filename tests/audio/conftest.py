import pytest

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load


@pytest.fixture
def read(tmp_path):
    def read(content, **segment):
        (path := tmp_path / "misnamed.wav").write_bytes(content)
        return load(Clip(path, **segment), 16000)

    return read
