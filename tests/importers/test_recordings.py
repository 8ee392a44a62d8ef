"""Which recording an annotation file describes."""

import pytest

from tests.importers.support import chosen_flags, srt


@pytest.mark.parametrize(
    ("links", "present", "audio", "origin"),
    [
        ({"ZOOM7.WAV": 1500}, ["a.wav"], "a.wav", 1.5),
        ({"day.mp4": 500, "day.wav": 1500}, ["day.mp4", "day.wav"], "day.wav", 1.5),
        ({"day.mp4": 500}, ["day.flac"], "day.flac", 0.5),
        ({"day.wav": 500}, ["media/Day.wav"], "Day.wav", 0.5),
    ],
    ids=["renamed", "beside its video", "converted", "moved"],
)
def test_elan_finds_its_recording_and_time_origin(
    run_import, elan, tmp_path, links, present, audio, origin
):
    files = {name: "" if name.endswith("mp4") else None for name in present}
    (row,) = run_import("segments", {"a.eaf": elan(links, tx="one")} | files)
    assert row["wav_filename"].endswith(audio) and float(row["offset"]) == origin


def test_each_speaker_gets_their_own_microphone(run_import, elan):
    text = elan({"day_ana.wav": None, "day_bo.wav": None}, Bo="one", Ana="two")
    files = {"a.eaf": text, "day_ana.wav": None, "day_bo.wav": None}
    rows = run_import("segments", files, "--tier", "*")
    assert [row["wav_filename"].rpartition("_")[2] for row in rows] == ["bo.wav", "ana.wav"]


def test_a_missing_recording_is_named_as_elan_links_it(run_import, elan, capsys):
    run_import("segments", {"a.eaf": elan({"day.mp4": None}, tx="one")}, status=2)
    assert "day.mp4" in capsys.readouterr().err


def names(rows):
    return [row["wav_filename"].partition("/source/")[2] for row in rows]


@pytest.mark.parametrize("folder", ["", "media/"])
@pytest.mark.parametrize("present", [["mic1.wav", "mic2.wav"], ["mic1.wav"]])
def test_a_tiers_microphone_is_never_guessed(run_import, elan, capsys, folder, present):
    files = {"a.eaf": elan({"mic1.wav": None, "mic2.wav": None}, Ana="one", Bo="two")}
    run_import("segments", files | {folder + name: None for name in present}, "--tier=*", status=2)
    said = capsys.readouterr().err
    assert "mic1.wav and" in said and "mic2.wav could each be" in said

    flags = ["--tier=*", "--overwrite", "--recording"]
    rows = run_import("segments", {}, *flags, *chosen_flags(said, "--recording"))
    assert names(rows) == 2 * [f"{folder}mic1.wav"]
    rows = run_import("segments", {}, *flags, "bo=*2.WAV", "*1.wav")
    assert names(rows) == [folder + name for name in present]


def test_one_recording_in_two_formats_needs_no_choice(run_import, elan):
    files = {"a.eaf": elan({"day.flac": None, "day.wav": None}, tx="one"), "day.wav": None}
    assert names(run_import("segments", files)) == ["day.wav"]


def test_folders_tell_recordings_of_one_name_apart(run_import):
    files = {f"srt/{who}/1.srt": srt(who) for who in ("ana", "bo")}
    rows = run_import("segments", files | {f"wav/{who}/1.wav": None for who in ("ana", "bo")})
    assert names(rows) == [f"wav/{row['transcript']}/1.wav" for row in rows] and len(rows) == 2


@pytest.mark.parametrize("folder", ["", "moved/"])
def test_a_link_is_tried_as_it_is_written_before_it_is_decoded(run_import, elan, folder):
    files = {"notes.eaf": elan({"50%25.wav": None}, tx="one"), f"{folder}50%.wav": None}
    (row,) = run_import("segments", files | {f"{folder}50%25.wav": None})
    assert row["wav_filename"].endswith("50%25.wav")
