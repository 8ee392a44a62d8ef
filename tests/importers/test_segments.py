"""Annotations of long recordings, as ELAN, Praat, subtitle editors and meeting tools write them."""

import pympi
import pysubs2
import pytest
from praatio import textgrid

from tests.corpus.support import read_csv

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


def spans(rows):
    return [(row["transcript"], float(row["offset"]), float(row["duration"])) for row in rows]


def srt(*texts):
    """A cue a second."""
    return "".join(
        f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n\n"
        for n, text in enumerate(texts)
    )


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


def test_trigraphs_are_read_as_praat_shows_them(run_import, grid):
    text = grid(ipa=[r"\shi\ng \swb", r"a\:f\ef\~^", r"caf\e' \o" + '"'])
    rows = run_import("segments", {"a.TextGrid": text, "a.wav": None})
    assert [row["transcript"] for row in rows] == ["ʃiŋ əb", "aːɛ\u0303", "café ö"]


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


@pytest.mark.parametrize("tier", ["words", "parts"])
def test_untimed_words_are_joined_in_the_order_of_their_links(run_import, tier):
    def item(name, text, **links):
        kind = "REF" if "ANNOTATION_REF" in links else "ALIGNABLE"
        keys = " ".join(f'{key}="{value}"' for key, value in links.items())
        return (
            f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{name}" {keys}><ANNOTATION_VALUE>{text}'
            f"</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        )

    def timed(text, first, last):
        return item(text, text, TIME_SLOT_REF1=first, TIME_SLOT_REF2=last)

    text = f"""<ANNOTATION_DOCUMENT><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="0"/>
    <TIME_SLOT TIME_SLOT_ID="2"/><TIME_SLOT TIME_SLOT_ID="3" TIME_VALUE="1000"/>
    <TIME_SLOT TIME_SLOT_ID="4" TIME_VALUE="3000"/></TIME_ORDER>
    <TIER TIER_ID="ref" PARTICIPANT="Ana">{timed("x", 1, 3)}{timed("y", 3, 4)}</TIER>
    <TIER TIER_ID="words" PARENT_REF="ref">{timed("c d", 2, 3)}{timed("a b", 1, 2)}
    {timed("e", 3, 4)}</TIER><TIER TIER_ID="parts" PARENT_REF="words">
    {item("d", "d", ANNOTATION_REF="c d", PREVIOUS_ANNOTATION="c")}
    {item("c", "c", ANNOTATION_REF="c d")}{item("ab", "a b", ANNOTATION_REF="a b")}
    {item("f", "e", ANNOTATION_REF="e")}</TIER></ANNOTATION_DOCUMENT>"""
    rows = run_import("segments", {"a.eaf": text, "a.wav": None}, "--tier", tier)
    assert spans(rows) == [("a b c d", 0, 1), ("e", 1, 2)] and rows[0]["speaker"] == "Ana"
