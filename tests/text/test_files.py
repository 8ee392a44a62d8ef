import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.cli import check
from deepspeech_pt.text.files import (
    encoding_of,
    keeping_encoding,
    read_text,
    read_text_blocks,
    using_encoding,
)
from tests.support import FIXTURES

SPEECH = FIXTURES / "mfcc" / "speech_22050.wav"
READERS = [
    read_text,
    lambda path: "".join(block.text for block in read_text_blocks(path)),
    lambda path: path.read_text(encoding_of(path)).removeprefix("\ufeff"),
]


@pytest.mark.parametrize("read", READERS, ids=["typed", "blocks", "manifest"])
@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "café"), ("koi8-r", "вечер"), ("gb18030", "早上好")]
)
def test_the_encoding_applies_to_the_files_that_are_not_unicode(tmp_path, read, encoding, word):
    text = "plain line\n" * 100 + word + "\n"
    for saved_as in (encoding, "utf-8", "utf-8-sig", "utf-16"):
        (path := tmp_path / "a.txt").write_text(text, saved_as)
        with using_encoding(encoding):
            assert read(path) == text


@pytest.mark.parametrize("read", READERS[:2], ids=["typed", "blocks"])
def test_without_it_the_message_names_the_flag(tmp_path, read):
    (path := tmp_path / "a.txt").write_text("a\ncafé\n", "cp1252")
    with using_encoding("cp1252"):
        pass  # and it ends with the command
    with pytest.raises(InputError, match=r"a\.txt, line 2: not UTF-8.*--encoding"):
        read(path)


def test_each_thread_has_its_own_encoding_and_the_environment_has_none(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"\xe9")
    both_inside, environment = Barrier(2), dict(os.environ)

    def read_as(encoding):
        with using_encoding(encoding):
            both_inside.wait()
            found = read_text(path), os.environ == environment
            both_inside.wait()
        return found

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(read_as, ["cp1252", "cp1251"])) == [("é", True), ("й", True)]


def test_work_for_another_process_takes_the_encoding_along(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"\xe9")
    with using_encoding("cp1251"):
        sent = pickle.dumps(keeping_encoding(read_text))
    assert pickle.loads(sent)(path) == "й"


def test_a_command_takes_the_flag(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(f"path,text\n{SPEECH},вечер\n", "koi8-r")
    assert check.COMMAND.run([str(path), "--json", "--encoding", "KOI8-R"]) == 0
    assert '"transcript": "вечер"' in capsys.readouterr().out
    for name in ("ansi-ish", "base64"):
        assert check.COMMAND.run([str(path), "--encoding", name]) == 2
        assert f"--encoding {name} is no known" in capsys.readouterr().err


def test_ds_check_names_lost_spelling(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(f"path,text\n{SPEECH},ka:ra\n")
    assert check.COMMAND.run([str(path)]) == 0
    assert "COLON is removed from inside 1 word (ka:ra)" in capsys.readouterr().out


def test_an_ascii_locale_is_named_as_the_cause_of_a_missing_file(monkeypatch, capsys):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "ascii")
    assert check.COMMAND.run(["é/a.csv"]) == 2
    assert "PYTHONUTF8=1" in capsys.readouterr().err
