import pytest

from deepspeech_pt.cli.transcribe import COMMAND
from tests.inference.conftest import exported, model, scorer  # noqa: F401


@pytest.fixture
def transcribe(exported, capsys):  # noqa: F811
    def call(*arguments, status=0):
        found = COMMAND.run(["--model", str(exported), *map(str, arguments)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call
