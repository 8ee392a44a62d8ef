import pytest

from deepspeech_pt.cli.transcribe import COMMAND
from tests.inference.support import MODEL
from tests.serving.support import running


@pytest.fixture(scope="module")
def server():
    with running("--language", "cy", "--allowed_origins", "https://App.example:443/") as server:
        yield server


@pytest.fixture
def ds_transcribe(tmp_path, capsys):
    def call(content, *flags, model=MODEL):
        (file := tmp_path / "given").write_bytes(content)
        assert COMMAND.run(["--model", str(model), "--audio", str(file), *flags]) == 0
        return capsys.readouterr().out

    return call
