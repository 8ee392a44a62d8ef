import pytest

from deepspeech_pt.cli.import_corpus import COMMANDS
from tests.corpus.support import read_csv, write_clip, write_text


@pytest.fixture
def run_import(tmp_path):
    def run(kind, files, *flags, status=0):
        for name, text in files.items():
            path = tmp_path / "source" / name
            if isinstance(text, str):
                write_text(path, text)
            else:  # None, or the seconds and channels of a recording
                seconds, channels = text or (3, 1)
                write_clip(path, seconds, channels=channels)
        arguments = [tmp_path / "source", "--output_dir", tmp_path / "out", *flags]
        shares = ["--dev_share=0", "--test_share=0"]
        assert COMMANDS[kind].run([*map(str, arguments), *shares]) == status
        sets = [
            path for name in ("train", "dev", "test") for path in tmp_path.glob(f"out/{name}.csv")
        ]
        return [row | {"set": path.stem} for path in sets for row in read_csv(path)]

    return run
