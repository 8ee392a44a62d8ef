"""Subtitles as editors and meeting tools write them."""

import pysubs2
import pytest

from tests.corpus.support import read_csv
from tests.importers.support import spans, srt


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_that_pysubs2_wrote_come_back(run_import, kind):
    subtitles = pysubs2.SSAFile()
    for n, text in enumerate([r"{\i1}one{\i0}\Nmore", "2", "no", "no"]):
        subtitles.append(pysubs2.SSAEvent(500 * n, 500 * n + 250, text=text))
    rows = run_import("segments", {f"a.{kind}": subtitles.to_string(kind), "a.wav": None})
    assert spans(rows) == [
        ("one more", 0, 0.25),
        ("2", 0.5, 0.25),
        ("no", 1, 0.25),
        ("no", 1.5, 0.25),
    ]


@pytest.mark.parametrize(
    ("typed", "spoken"),
    [
        ("<ruby>山<rp>(</rp><rt>やま</rt><rp>)</rp></ruby>が<ruby>川<rt>かわ</ruby>", "山が川"),
        (r"{\an8}a<br/>b\Nc\hd", "a b c d"),
        ('<span style="color:red">a</span> <s>b</s> <blink>c</blink>', "a b c"),
        ("&gt;&gt; ♪ a &amp; b &lt;i&gt; <laugh> ♪", "a & b <i> <laugh>"),
    ],
)
def test_markup_is_not_speech(run_import, typed, spoken):
    assert run_import("segments", {"a.srt": srt(typed), "a.wav": None})[0]["transcript"] == spoken


@pytest.mark.parametrize(
    ("texts", "speakers"),
    [
        (["<v Ana>one</v>", "<v.loud Bo>two", "<v Ana>three"], ["Ana", "Bo", "Ana"]),
        (["Ana Pike: one", "Bo: two", "three"], ["Ana Pike", "Bo", "Bo"]),
        (["one", "- ANA: two", "three"], ["", "ANA", "ANA"]),
        (["**Ana:** one", "BO (laughing): two", "three"], ["Ana", "BO", "BO"]),
        (["[SPEAKER_00]: one", "[Speaker 1] two", "three"], ["SPEAKER_00", *2 * ["Speaker 1"]]),
    ],
)
def test_names_are_speakers_and_not_speech(run_import, texts, speakers):
    rows = run_import("segments", {"a.srt": srt(*texts), "a.wav": None})
    assert [row["transcript"] for row in rows] == ["one", "two", "three"]
    assert [row["speaker"] for row in rows] == speakers


@pytest.mark.parametrize(
    ("texts", "flags"),
    [
        (["She said: go", "Ka:ra ka: ra", "Look: here"], []),
        (["A:ra ka", "Ka:ra ko", "Ka:ra ki"], []),
        (["He said: go", "He said: no", "a", "b"], []),
        (["Ana: one", "Bo: two"], ["--nospeaker_labels"]),
    ],
)
def test_other_colons_are_speech(run_import, texts, flags):
    rows = run_import("segments", {"a.srt": srt(*texts), "a.wav": None}, *flags)
    assert [row["transcript"] for row in rows] == texts


@pytest.mark.parametrize(
    "cues",
    [
        [
            (0, 0.99, " \na<00:00:00.300><c> b</c>"),
            (0.99, 1, "a b\n "),
            (1, 1.99, "a b\nc<00:00:01.300><c> d</c>"),
            (1.99, 2, "c d\n "),
            (2, 3, "c d\nc d"),
        ],
        [(0, 1, "a b"), (1, 2, "a b\nc d"), (2, 3, "a b\nc d\nc d")],
        [
            (0, 0.5, "a"),
            (0.5, 1, "a b"),
            (1, 1.5, "a b\nc"),
            (1.5, 2, "a b\nc d"),
            (2, 3, "c d\nc d"),
        ],
        [(0, 2, "a b"), (1, 3, "c d"), (2, 3, "c d")],
    ],
    ids=["with redraws", "three lines", "growing", "overlapping"],
)
def test_scrolling_captions_give_each_line_once(run_import, cues):
    text = "WEBVTT\n\n" + "".join(f"00:0{a:.3f} --> 00:0{b:.3f}\n{t}\n\n" for a, b, t in cues)
    rows = run_import("segments", {"a.vtt": text, "a.wav": None})
    assert spans(rows) == [("a b", 0, 1), ("c d", 1, 1), ("c d", 2, 1)]


@pytest.mark.parametrize("times", ["", "00:00:01,000 00:00:02,000\n", "00:00:01,000 --> soon\n"])
@pytest.mark.parametrize("gap", ["\n\n", "\n"])
def test_a_cue_without_times_is_left_out_alone(run_import, tmp_path, times, gap):
    text = srt("one", "two", "three").replace("00:00:01,000 --> 00:00:02,000\n", times)
    rows = run_import("segments", {"a.srt": text.replace("\n\n", gap), "a.wav": None})
    assert spans(rows) == [("one", 0, 1), ("three", 2, 1)]
    assert ["two" in row["detail"] for row in read_csv(tmp_path / "out" / "left_out.csv")] == [True]


def test_a_cue_of_two_speakers_is_nobodys(run_import):
    texts = ["ANA: one\nBO: two", "three", "BO: Four. ANA: Five."]
    rows = run_import("segments", {"a.srt": srt(*texts), "a.wav": None})
    found = [(row["speaker"], row["transcript"]) for row in rows]
    assert found == [("", "one two"), ("BO", "three"), ("", "Four. Five.")]


def test_speakers_who_overlap_are_no_scrolling_captions(run_import):
    cues = (f"00:00:0{n},000 --> 00:00:0{n + 2},000\n[{'AB'[n % 2]}]: w{n}\n\n" for n in range(5))
    rows = run_import("segments", {"a.srt": "".join(cues), "a.wav": (6, 1)})
    assert spans(rows) == [(f"w{n}", n, 2) for n in range(5)]
