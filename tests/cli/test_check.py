import shutil

import pytest

from deepspeech_pt.cli.check import COMMAND
from tests.corpus.support import (
    HEADER,
    INPUTS,
    checked_rows,
    read_csv,
    write_clip,
    write_corpus,
    write_text,
)
from tests.support import ENGLISH, run


def test_the_report_names_each_kind_of_trouble(tmp_path):
    train = write_corpus(tmp_path, ["One.", "naïve", "two", "", "2 go"], "train")
    shutil.copy(tmp_path / "train0.wav", tmp_path / "copy.wav")
    with train.open("a") as file:
        file.write("copy.wav,1,one\ngone.wav,1,three\n")
    test = write_text(tmp_path / "test.csv", HEADER + "train2.wav,1,two\n")

    report = run("ds-check", train, test, "--alphabet_config_path", ENGLISH, status=1).stdout

    for expected in [
        "train.csv: 3 of 7 rows usable",
        "1-2 s         4 #",
        "WAV 16-bit, 16000 Hz, 1 channel",
        "Problem alphabet, in 2 rows",
        f"{train}, line 8: {tmp_path / 'gone.wav'}: there is no such file",
        "U+00EF LATIN SMALL LETTER I WITH DIAERESIS: 1 row",
        f"{train}, line 7 repeats {train}, line 2",
        f"{test}, line 2 repeats {train}, line 4",
        "# 2 ->",
    ]:
        assert expected in report


def test_what_it_writes_passes_the_check_unchanged(tmp_path):
    manifest = write_corpus(tmp_path, ["Привет, мир!", "", "Да"])
    cleaned, alphabet = tmp_path / "out" / "clean.csv", tmp_path / "alphabet.txt"
    run("ds-check", manifest, "--write_manifest", cleaned, "--write_alphabet", alphabet, status=1)

    assert alphabet.read_text(encoding="utf-8").split("\n")[:-1] == list(" авдеимпрт")
    assert [row["transcript"] for row in read_csv(cleaned)] == ["привет мир", "да"]
    assert len(checked_rows(cleaned, "--alphabet_config_path", alphabet, "--nonormalize_text")) == 2


def test_no_output_replaces_an_input(tmp_path):
    before = (manifest := write_corpus(tmp_path, ["a"])).read_bytes()
    result = run("ds-check", manifest, "--write_manifest", manifest, status=2)
    assert "would overwrite" in result.stderr and manifest.read_bytes() == before


def test_replacements_and_limits_reach_the_verdict(tmp_path):
    manifest = write_corpus(tmp_path, ["2 go"])
    rules = write_text(tmp_path / "rules.txt", "2 -> two\n")
    flags = ["--alphabet_config_path", ENGLISH, "--text_replacements", rules]
    assert checked_rows(manifest, *flags)[0]["transcript"] == "two go"
    (row,) = checked_rows(manifest, *flags, "--max_clip_seconds", 0.5, status=1)
    assert row["problem"] == "too_long" and "--max_clip_seconds" in row["detail"]


@pytest.mark.slow
def test_ds_train_lists_the_rows_that_ds_check_names(tmp_path):
    flags = ["--alphabet_config_path", ENGLISH]
    rows = checked_rows(INPUTS / "broken_rows.csv", *flags, status=1)
    result = run(
        *("ds-train", "--train_files", INPUTS / "broken_rows.csv", *flags, "--max_unusable", 1),
        *("--n_hidden", 8, "--epochs", 1, "--checkpoint_dir", tmp_path),
    )
    named = [(str(row["line"]), row["problem"]) for row in rows if row["problem"]]
    listed = read_csv(tmp_path / "unusable-train.csv")
    assert [(row["line"], row["problem"]) for row in listed] == named
    assert f"{len(rows) - len(named)} of {len(rows)} rows usable" in result.stderr


def test_recordings_that_are_not_transcribed_yet_are_checked(tmp_path, capsys):
    assert COMMAND.run([str(write_corpus(tmp_path, ["", ""]))]) == 1
    report, notes = capsys.readouterr()
    assert "2 empty_transcript" in report and "16000 Hz" in report and "no transcripts" in notes


def test_names_beyond_ascii_are_found_under_an_ascii_locale(tmp_path):
    write_clip(tmp_path / "é" / "ü.wav")
    manifest = write_text(tmp_path / "é" / "ñ.csv", HEADER + "ü.wav,1,one\n")
    run("ds-check", manifest, env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})


@pytest.mark.parametrize("flag", ["--write_manifest", "--write_alphabet"])
def test_an_output_that_was_edited_is_kept(tmp_path, flag):
    output = tmp_path / "output.csv"
    words = [str(write_corpus(tmp_path, ["one", "two"], "train")), flag, str(output)]
    for _ in range(2):
        COMMAND.run(words)
    assert not any(tmp_path.glob("*.bak"))
    written = output.read_text()
    output.write_text(written + "typed\n")
    COMMAND.run(words)
    assert output.read_text() == written
    assert (tmp_path / "output.csv.1.bak").read_text() == written + "typed\n"
