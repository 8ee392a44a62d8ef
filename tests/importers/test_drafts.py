"""From ds-transcribe, through other people's editors, to ds-import."""

import os
import shutil
import subprocess
import time

import pympi
import pysubs2
import pytest
import soundfile
from praatio import textgrid

from deepspeech_pt.cli import align, transcribe
from tests.corpus.support import read_csv
from tests.inference.support import MODEL, RATE, SPEECH, TEXT, export, joined

SUFFIXES = {"eaf": ".eaf", "textgrid": ".TextGrid", "srt": ".srt", "vtt": ".vtt"}
TYPED = "please call the office"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(MODEL, tmp_path_factory.mktemp("export"))


@pytest.fixture(autouse=True)
def other_machine(tmp_path_factory, monkeypatch):
    def move():
        home = tmp_path_factory.mktemp("home")
        monkeypatch.setattr(
            "deepspeech_pt.importers.draft_log.user_data_path", lambda *_, **__: home
        )

    move()
    return move


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    recording, _ = joined([SPEECH] * 3, [2, 1, 1.5], RATE)
    soundfile.write(tmp_path / "source" / "talk.wav", recording, RATE)
    return tmp_path / "source"


@pytest.fixture
def draft(model, source):
    def write(format, folder=source):
        flags = ["--model", model, "--audio", source, "--output_format", format]
        assert transcribe.COMMAND.run([*map(str, flags), "--output_dir", str(folder)]) == 0
        return folder / f"talk{SUFFIXES.get(format, '.txt')}"

    return write


def correct(path):
    """Changes the second line, retimes the third, and adds one in the opening pause."""
    if path.suffix == ".eaf":
        elan = pympi.Eaf(path)
        _, second, third = sorted(elan.get_annotation_data_for_tier("lines"))
        for start, end, text in ((*second[:2], TYPED), (third[0] + 99, third[1] - 99, third[2])):
            elan.remove_annotation("lines", (start + end) // 2)
            elan.add_annotation("lines", start, end, text)
        elan.add_annotation("lines", 100, 900, third[2])
        path.unlink()
        elan.to_file(path)
        return third[2]
    if path.suffix == ".TextGrid":
        grid = textgrid.openTextgrid(path, False)
        first, second, third = grid.getTier("lines").entries
        moved = third.start + 0.1, third.end - 0.1, third.label
        entries = [(0.1, 0.9, third.label), first, (second.start, second.end, TYPED), moved]
        grid.replaceTier("lines", grid.getTier("lines").new(entries=entries))
        grid.save(path, "short_textgrid", True)
        return third.label
    cues = pysubs2.load(path)
    cues[1].text = TYPED
    cues[2].shift(ms=-99)
    for cue in cues:  # as Aegisub saves them
        cue.start, cue.end = cue.start // 10 * 10, cue.end // 10 * 10
    cues.insert(0, pysubs2.SSAEvent(100, 900, text=cues[2].text))
    cues.save(path)
    return cues[0].text


def texts(rows):
    return [row["transcript"] for row in sorted(rows, key=lambda row: float(row.get("offset", 0)))]


@pytest.mark.parametrize("format", SUFFIXES)
def test_only_corrected_and_added_lines_are_rows(run_import, draft, other_machine, capsys, format):
    path = draft(format)
    other_machine()
    run_import("segments", {}, status=2)
    assert "3 lines in 1 file" in capsys.readouterr().err

    added = correct(path)
    assert texts(run_import("segments", {})) == [added, TYPED]
    left_out = read_csv(path.parents[1] / "out" / "left_out.csv")
    assert [row["problem"] for row in left_out] == ["draft"] * 2
    assert len(run_import("segments", {}, "--checked", path.name)) == 4


@pytest.mark.parametrize("format", SUFFIXES)
def test_a_draft_is_known_under_another_name_elsewhere(run_import, draft, source, tmp_path, format):
    path = draft(format, tmp_path / "drafts")
    added = correct(path)
    shutil.copy(path, source / f"day 1{path.suffix}")
    shutil.rmtree(path.parent)
    (source / "talk.wav").rename(source / "day 1.wav")
    assert texts(run_import("segments", {})) == [added, TYPED]


@pytest.mark.parametrize("format", ["eaf", "textgrid", "vtt"])
def test_some_formats_need_no_log(run_import, draft, source, tmp_path, other_machine, format):
    shutil.copy(draft(format, tmp_path / "drafts"), source)
    other_machine()
    run_import("segments", {}, status=2)


def test_subtitles_from_standard_output_are_a_draft(run_import, model, source, capsys):
    transcribe.COMMAND.run(["--model", str(model), str(source / "talk.wav"), "--output_format=srt"])
    (path := source / "talk.srt").write_text(capsys.readouterr().out, "utf-8")
    added = correct(path)
    assert texts(run_import("segments", {})) == [added, TYPED]


def test_the_words_tier_is_a_draft_too(run_import, draft):
    draft("textgrid")
    run_import("segments", {}, "--tier", "words", status=2)


def test_a_draft_survives_praat(run_import, draft, tmp_path):
    if not (praat := shutil.which("praat_nogui")):
        pytest.skip("This test needs Praat.")
    path = draft("textgrid")
    (script := tmp_path / "edit.praat").write_text(
        f'Read from file: "{path}"\nSet interval text: 1, 4, "ŋa"\nSave as text file: "{path}"\n',
        "utf-8",
    )
    subprocess.run([praat, "--run", "--no-pref-files", script], check=True)
    assert texts(run_import("segments", {})) == ["ŋa"]


@pytest.mark.parametrize("way", ["in place", "copied", "moved and renamed"])
def test_a_text_is_a_row_once_it_is_changed(run_import, draft, source, tmp_path, way):
    path = draft("text", source if way == "in place" else tmp_path / "drafts")
    if way == "copied":
        path = source / shutil.copy(path, source)
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    elif way == "moved and renamed":
        (source / "talk.wav").rename(source / "b.wav")
        path = path.rename(source / "b.txt")
    run_import("folder", {}, status=2)
    assert len(run_import("folder", {}, "--checked", "*")) == 1
    path.write_text(TYPED)
    assert texts(run_import("folder", {})) == [TYPED]


@pytest.mark.parametrize(("format", "count"), [("text", 1), ("srt", 3)])
def test_a_model_that_agrees_with_a_person_takes_no_row_away(
    run_import, draft, source, tmp_path, other_machine, format, count
):
    typed = source / shutil.copy(draft(format, tmp_path / "first"), source)
    other_machine()  # where it is a person's
    draft(format, tmp_path / "second")
    os.utime(typed, (later := time.time() + 60, later))
    assert len(run_import("folder" if format == "text" else "segments", {})) == count


@pytest.mark.parametrize(("format", "kind"), [("text", "folder"), ("srt", "segments")])
def test_a_new_draft_that_is_copied_over_an_old_one_is_a_draft(
    run_import, draft, source, tmp_path, format, kind
):
    old = source / shutil.copy(draft(format, tmp_path / "first"), source)
    recording, _ = joined([SPEECH, SPEECH[::-1], SPEECH], [2, 1, 1.5], RATE)
    soundfile.write(source / "talk.wav", recording, RATE)  # as a better model, it gives other words
    new = draft(format, tmp_path / "second")
    assert new.read_bytes() != old.read_bytes()
    run_import(kind, {}, status=2)
    shutil.copy(new, old)
    run_import(kind, {}, status=2)


@pytest.mark.parametrize("format", SUFFIXES)
def test_aligned_text_is_no_draft(run_import, draft, model, source, format):
    draft(format)
    (source / "talk.txt").write_text(f"{TEXT}\n" * 3)
    flags = ["--model", model, source / "talk.wav", "--output_dir", source, "--overwrite"]
    assert align.COMMAND.run([*map(str, flags), "--output_format", format]) == 0
    assert texts(run_import("segments", {})) == [TEXT] * 3


def test_checked_names_some_files_and_not_others(run_import, draft, source, capsys):
    for name in ("done/a.wav", "done/b [1].wav"):
        (source / "done").mkdir(exist_ok=True)
        soundfile.write(source / name, SPEECH[len(name) :], RATE)
    draft("text")
    assert len(run_import("folder", {}, "--checked", str(source / "done" / "b [1].txt"))) == 1
    assert len(run_import("folder", {}, "--checked", "Done/*")) == 2
    run_import("folder", {}, "--checked", "gone/*", status=2)
    assert "--checked gone/* matches no file" in capsys.readouterr().err


def test_a_damaged_log_keeps_its_other_entries(run_import, draft, source):
    (source / ".drafts").write_bytes(b"\xff\0\n17\tab")
    draft("text")
    run_import("folder", {}, status=2)
