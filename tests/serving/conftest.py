import pytest

from deepspeech_pt.cli.transcribe import COMMAND
from tests.inference.support import MODEL
from tests.serving.support import running


@pytest.fixture(scope="module")
def server():
    listed = "https://App.example:443/,app://obsidian.md,chrome-extension://abcdefgh/,file://"
    listed += ",safari-web-extension://0A1B-2C3D,tauri://localhost,Asr.example:8443"
    with running("--language", "cy", "--allowed_origins", listed) as server:
        yield server


@pytest.fixture
def ds_transcribe(tmp_path, capsys):
    def call(content, *flags, model=MODEL):
        (file := tmp_path / "given").write_bytes(content)
        assert COMMAND.run(["--model", str(model), "--audio", str(file), *flags]) == 0
        return capsys.readouterr().out

    return call
