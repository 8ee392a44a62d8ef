"""Annotations of long recordings, as ELAN, Praat, subtitle editors and meeting tools write them."""

import pytest

from tests.importers.support import spans

ELAN = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/day%201.wav"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="500"/>
<TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="1750"/></TIME_ORDER>
<TIER TIER_ID="ref" PARTICIPANT="A"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">
<ANNOTATION_VALUE>001</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="tx@A" PARENT_REF="ref" PARTICIPANT="A"><ANNOTATION>
<REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>say "ŋa"</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


TEXTGRID = '''File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 3
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "tx@A"
        xmin = 0
        xmax = 3
        intervals: size = 2
        intervals [1]:
            xmin = 0
            xmax = 0.5
            text = ""
        intervals [2]:
            xmin = 0.5
            xmax = 1.75
            text = "say ""ŋa"""
'''


SHORT_TEXTGRID = (
    '"ooTextFile"\n"TextGrid"\n0\n3\n<exists>\n1\n"IntervalTier"\n"tx@A"\n0\n3\n1\n'
    '0.5\n1.75\n"say ""ŋa"""\n'
)


SRT = '1\r\n00:00:00,500 --> 00:00:01,750\r\n<i>say</i>\r\n"ŋa"\r\n\r\n'


VTT = 'WEBVTT\n\nintro\n00:00.500 --> 00:01.750 line:0\n<v A>say "ŋa"\n\nNOTE not speech\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.eaf", ELAN),
        ("day 1.TextGrid", TEXTGRID),
        ("day 1.TextGrid", SHORT_TEXTGRID),
        ("day 1.en.srt", SRT),
        ("day 1.vtt", VTT),
    ],
    ids=["elan", "textgrid", "short textgrid", "srt", "vtt"],
)
def test_segments_point_into_their_recording(run_import, name, text):
    (row,) = run_import("segments", {name: text, "day 1.wav": None}, "--tier", "tx@*")
    assert row["wav_filename"].endswith("day 1.wav")
    assert (row["transcript"], row["offset"], row["duration"]) == ('say "ŋa"', "0.5", "1.25")


def test_tiers_are_never_guessed(run_import, capsys):
    run_import("segments", {"notes.eaf": ELAN, "day 1.wav": None}, status=2)
    assert "'ref', 'tx@A'. Name those" in capsys.readouterr().err


def test_pause_labels_are_left_out_but_phonetic_brackets_are_not(run_import, grid):
    files = {"a.TextGrid": grid(ipa=["sil", "[ʃiŋ]", "<p:>"]), "a.wav": None}
    assert spans(run_import("segments", files)) == [("[ʃiŋ]", 1, 1)]


def test_a_translation_does_not_stand_in_for_an_empty_tier(run_import, grid, capsys):
    files = {"a.TextGrid": grid(speech=["one"]), "b.TextGrid": grid(speech=[], french=["un"])}
    run_import("segments", files | {"a.wav": None, "b.wav": None}, status=2)
    assert "'speech', 'french'. Name those" in capsys.readouterr().err


def test_a_file_with_only_a_translation_is_not_taken_unasked(run_import, grid, capsys):
    files = {"a.TextGrid": grid(speech=["one"]), "b.TextGrid": grid(Translation=["un"])}
    run_import("segments", files | {"a.wav": None, "b.wav": None}, status=2)
    assert "'Translation' may not hold what is spoken" in capsys.readouterr().err


def test_tiers_are_speakers_with_channels_of_their_own(run_import, grid, capsys):
    files = {"a.TextGrid": grid(Ana=["one"], Bo=["two"]), "a.wav": (3, 2)}
    assert len(run_import("segments", files, "--tier", "Ana", "bo", "Cy")) == 2
    said = capsys.readouterr().err
    assert "--tier Cy matches no tier" in said and "--channel 'Ana=0' 'Bo=1'" in said

    rows = run_import("segments", {}, "--tier=*", "--channel", "Ana=0", "Bo=right", "--overwrite")
    assert [(row["speaker"], row["channel"]) for row in rows] == [("Ana", "0"), ("Bo", "1")]


@pytest.mark.parametrize("mark", ["%ignore%", " %IGNORE% ", "%junk%"])
def test_a_segment_that_saymore_ignores_is_no_row(run_import, elan, tmp_path, mark):
    files = {
        f"{name}.wav.annotations.eaf": elan({f"{name}.wav": None}, Transcription=text)
        for name, text in (("a", "one"), ("b", mark))
    }
    rows = run_import("segments", files | {"a.wav": None, "b.wav": None})
    assert spans(rows) == [("one", 0, 1)]
    assert "%" not in (tmp_path / "out" / "alphabet.txt").read_text()


def test_the_labels_of_praats_silence_detector_are_no_transcripts(run_import, grid):
    files = {
        "a.TextGrid": grid(tx=["silent", "night"]),
        "b.TextGrid": grid(tx=["silent", "sounding"]),
    }
    rows = run_import("segments", files | {"a.wav": None, "b.wav": None})
    assert [row["transcript"] for row in rows] == ["silent", "night"]
