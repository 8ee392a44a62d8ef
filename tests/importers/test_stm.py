"""NIST's STM, as sclite defines it and as Transcriber and TED-LIUM write it."""

import pytest

from tests.corpus.support import read_csv
from tests.importers.support import spans


@pytest.mark.parametrize(
    ("typed", "spoken"),
    [
        ("<o,f0,male> one [laugh] two", "one two"),
        ("one <sil> two(2) {NOISE} (a-1.00-2.00-F0_M-S1)", "one two"),
        ("(uh) on() one+[pron=pi] (%HESITATION) [lang=fr-] deux [-lang=fr]", "uh on one deux"),
        ("<o,,unknown> IGNORE_TIME_SEGMENT_IN_SCORING", None),
        ("<o,f0,> [music]", None),
        ("{ um / uh / @ } one", None),
        ("", None),
    ],
)
def test_only_words_make_a_row(run_import, typed, spoken):
    text = f';; LABEL "O" "Overall" "All"\n\na 1 ana 0 1 first\na\t1\tbo\t1.0\t2,5\t{typed}\n'
    rows = run_import("segments", {"a.stm": text, "a.wav": None})
    assert spans(rows) == [("first", 0, 1), *([(spoken, 1, 1.5)] if spoken else [])]


def test_one_file_may_describe_many_recordings(run_import, tmp_path):
    text = "a 1 ana 0 1 one\nb 1 inter_segment_gap 0 1\nb 1 bo 1 2 two\nb 1 bo x y\nc 1 cy 0 1 lost"
    audio = {"wav/a.flac": None, "wav/b.wav": None, "all.wav": None}
    rows = run_import("segments", {"all.stm": text} | audio)
    assert [(row["wav_filename"].rpartition("/")[2], row["speaker"]) for row in rows] == [
        *(("a.flac", "ana"), ("b.wav", "bo"))
    ]
    left_out = read_csv(tmp_path / "out" / "left_out.csv")
    assert [(row["line"], row["problem"]) for row in left_out] == [
        ("4", "malformed"),
        ("5", "missing"),
    ]


@pytest.mark.parametrize(
    ("sides", "channels", "expected"),
    [
        ("AB", 2, ["0", "1"]),
        ("21", 2, ["1", "0"]),
        ("01", 2, ["0", "1"]),
        ("11", 2, [None, None]),
        ("AB", 1, [None, None]),
    ],
)
def test_each_side_of_a_call_has_its_channel(run_import, sides, channels, expected):
    text = f"a {sides[0]} ana 0 1 one\na {sides[1]} bo 1 2 two\n"
    rows = run_import("segments", {"a.stm": text, "a.wav": (3, channels)})
    assert [row.get("channel") for row in rows] == expected


def test_transcribers_comment_gives_the_encoding(run_import):
    text = ";; Transcriber export by stm.tcl with encoding ISO-8859-1\na 1 ana 0 1 été\n"
    (row,) = run_import("segments", {"a.stm": text.encode("latin-1"), "a.wav": None})
    assert row["transcript"] == "été"
