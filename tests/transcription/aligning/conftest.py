import pytest

from deepspeech_pt.cli.align import COMMAND


@pytest.fixture
def align(exported, capsys):
    def call(*arguments, status=0, model=exported):
        found = COMMAND.run(["--model", str(model), *map(str, arguments)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call
