import pympi
import pytest
from praatio import textgrid

from deepspeech_pt.cli.import_corpus import COMMANDS
from tests.corpus.support import read_csv, write_clip, write_text


@pytest.fixture
def run_import(tmp_path):
    def run(kind, files, *flags, status=0):
        for name, text in files.items():
            path = tmp_path / "source" / name
            if isinstance(text, str):
                write_text(path, text)
            elif isinstance(text, bytes):
                write_text(path, "").write_bytes(text)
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


@pytest.fixture
def grid(tmp_path):
    def write(**tiers):
        document = textgrid.Textgrid()
        for name, texts in tiers.items():
            entries = [(n, n + 1, text) for n, text in enumerate(texts) if text]
            document.addTier(textgrid.IntervalTier(name, entries, 0, 3))
        document.save(str(path := tmp_path / "made"), "long_textgrid", includeBlankSpaces=True)
        return path.read_text(encoding="utf-8")

    return write


@pytest.fixture
def elan(tmp_path):
    def write(links, **tiers):
        document = pympi.Eaf()
        for name, origin in links.items():
            kind = "video/mp4" if name.endswith("mp4") else "audio/x-wav"
            document.add_linked_file(f"file:///C:/field/{name}", f"./{name}", kind, origin)
        for name, text in tiers.items():
            document.add_tier(name)
            document.add_annotation(name, 0, 1000, text)
        document.to_file(path := tmp_path / "made")
        return path.read_text(encoding="utf-8")

    return write
