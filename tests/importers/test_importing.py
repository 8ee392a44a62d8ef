"""Splitting, and writing the sets."""

import pytest

from deepspeech_pt.cli.import_corpus import COMMANDS
from deepspeech_pt.corpus import writing
from tests.corpus.support import read_csv, write_clip, write_corpus, write_text
from tests.support import run

SETS = ("train", "dev", "test")


def split(manifest, folder, *flags):
    assert COMMANDS["split"].run([*map(str, (manifest, "--output_dir", folder, *flags))]) == 0
    return [read_csv(folder / f"{name}.csv") for name in SETS]


def test_a_split_is_80_10_10_seeded_and_loses_nothing(tmp_path):
    manifest = write_corpus(tmp_path, ["a"] * 50)
    sets = split(manifest, tmp_path / "one")
    assert [len(rows) for rows in sets] == [40, 5, 5]
    assert len({row["wav_filename"] for rows in sets for row in rows}) == 50
    assert split(manifest, tmp_path / "two") == sets
    assert split(manifest, tmp_path / "three", "--random_seed", 1) != sets


def test_known_speakers_are_kept_apart(tmp_path):
    rows = [f"{write_clip(tmp_path / f'{n}.wav', 0.1).name},a,s{n % 10}\n" for n in range(40)]
    manifest = write_text(tmp_path / "all.csv", "path,sentence,client_id\n" + "".join(rows))
    speakers = [{row["speaker"] for row in rows} for rows in split(manifest, tmp_path / "out")]
    assert [len(each) for each in speakers] == [8, 1, 1] and len(set.union(*speakers)) == 10


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("kind", "step", "flags"),
    [("split", "_cells", ["--random_seed=2"]), ("pack", "stored_bytes", ["--shard_megabytes=0.1"])],
)
def test_an_interrupted_run_changes_nothing(tmp_path, monkeypatch, is_first, kind, step, flags):
    arguments = [str(write_corpus(tmp_path, ["a"] * 20)), f"--output_dir={tmp_path / 'out'}"]
    assert is_first or COMMANDS[kind].run(arguments) == 0
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    work, calls = getattr(writing, step), []

    def work_until_the_last_row(*given):
        calls.append(given)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return work(*given)

    monkeypatch.setattr(writing, step, work_until_the_last_row)
    assert COMMANDS[kind].run([*arguments, *flags, "--overwrite"]) == 130
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before


def test_an_import_keeps_its_own_inputs(tmp_path, capsys):
    manifest = write_corpus(tmp_path, ["a"] * 10)
    alphabet = write_text(tmp_path / "alphabet.txt", "# mine\na\n")
    flags = [f"--output_dir={tmp_path}", f"--alphabet_config_path={alphabet}", "--overwrite"]
    assert COMMANDS["split"].run([str(manifest), *flags]) == 0
    assert alphabet.read_text() == "# mine\na\n"
    assert COMMANDS["split"].run([str(tmp_path / "train.csv"), *flags]) == 2
    assert "is also an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kind", "step", "name", "status"),
    [
        ("split", "_cells", "all", 2),
        ("pack", "stored_bytes", "all", 2),
        ("pack", "stored_bytes", "other", 0),
    ],
)
@pytest.mark.slow
def test_two_commands_never_write_the_same_files(tmp_path, monkeypatch, kind, step, name, status):
    for each in ("all", "other"):
        write_corpus(tmp_path, ["a"] * 10, each)
    flags, work, others = [f"--output_dir={tmp_path / 'out'}"], getattr(writing, step), []

    def start_another(*given):
        if not others:
            others.append(run("ds-import", kind, tmp_path / f"{name}.csv", *flags, status=status))
        return work(*given)

    monkeypatch.setattr(writing, step, start_another)
    assert COMMANDS[kind].run([str(tmp_path / "all.csv"), *flags]) == 0
    assert ("Another ds-import is writing" in others[0].stderr) == bool(status)
    assert not list(tmp_path.glob("out/.*"))


def test_new_letters_follow_those_of_the_alphabet_as_it_was_edited(run_import, tmp_path):
    alphabet = tmp_path / "out" / "alphabet.txt"
    run_import("folder", {"a.wav": None, "a.txt": "dce"})
    run_import("folder", {"b.wav": None, "b.txt": "b"})
    assert alphabet.read_text().split() == list("cdeb")
    write_text(alphabet, mine := "# no e\r\nc\r\nd\r\nb\r\nng")
    run_import("folder", {"c.wav": None, "c.txt": "ang"})
    assert alphabet.read_text() == mine.replace("\r", "") + "\na\ng\nn\n"
    run_import("folder", {}, "--overwrite")
    assert alphabet.read_text().split() == list("abcdegn")
    assert "# no e" in alphabet.with_name("alphabet.txt.1.bak").read_text()


def test_new_replacements_make_the_alphabet_anew(run_import, tmp_path):
    run_import("folder", {"a.wav": None, "a.txt": "ab"})
    run_import("folder", {}, "--text_replacements", write_text(tmp_path / "rules", "b -> c\n"))
    assert (tmp_path / "out" / "alphabet.txt").read_text() == "a\nc\n"


def test_the_list_of_rows_left_out_holds_no_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "a.wav")
    write_text(tmp_path / "=all.csv", "path,text\na.wav,one\ngone.wav,two\n")
    flags = ["--output_dir=out", "--dev_share=0", "--test_share=0"]
    assert COMMANDS["split"].run(["=all.csv", *flags]) == 0
    assert read_csv(tmp_path / "out" / "left_out.csv")[0]["manifest"] == "'=all.csv"


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"a.wav": (61, 1), "a.txt": "one"}, "ds-align cuts"),
        ({"a.wav": None, "a.txt": "=one+one"}, "'=one+one', which a spreadsheet would run"),
    ],
)
def test_a_doubtful_row_is_imported_as_typed_with_a_warning(run_import, capsys, files, warning):
    (row,) = run_import("folder", files)
    assert row["transcript"] == files["a.txt"] and warning in capsys.readouterr().err
