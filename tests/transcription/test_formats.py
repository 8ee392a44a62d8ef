import html
import json
import re
from itertools import pairwise

import pympi
import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid
from rich.cells import cell_len

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.decoding.hypothesis import Hypothesis, Token, Word
from deepspeech_pt.importers.annotations import read_textgrid
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, Timeline
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.lines import lines_of


def written(format, text, frames_per_letter=3, start=0, end=None, duration=1e4):
    tokens = [Token(letter, frames_per_letter * n) for n, letter in enumerate(text)]
    words = [
        Word(match[0], tokens[match.start()].frame, tokens[match.end() - 1].frame + 1, 1)
        for match in re.finditer("[^ ]+", text)
    ]
    timeline = Timeline(0.02, start, end=end)
    result = Metadata([CandidateTranscript(Hypothesis(text, 0, tokens, words), timeline)])
    return write(format, list(lines_of(result, None, 16000, PauseSettings())), duration)


def write(format, segments, duration=99, audio=None, **options):
    return format_named(format).write(
        Transcript(segments, duration, audio), WriteOptions(**options)
    )


@given(
    words=st.lists(st.text("abc語", min_size=1, max_size=12), max_size=60),
    frames_per_letter=st.integers(1, 20),
)
def test_cues_hold_every_word_in_order_and_fit_the_screen(words, frames_per_letter):
    parsed = list(srt.parse(written("srt", " ".join(words), frames_per_letter)))
    assert " ".join(cue.content for cue in parsed).split() == words
    assert [cue.index for cue in parsed] == list(range(1, len(parsed) + 1))
    assert all(a.end <= b.start for a, b in pairwise(parsed))
    for cue in parsed:
        lines = cue.content.split("\n")
        assert len(lines) <= 2 and max(map(cell_len, lines)) <= 42
        assert 0 < (cue.end - cue.start).total_seconds() <= 6.001


PHRASES = {
    "japanese": "今日は、ちょっと良い天気ですね。",
    "thai": "วันนี้เราไปโรงเรียนแล้วกินน้ำ",
    "khmer": "ខ្ញុំស្រឡាញ់ភាសាខ្មែរណាស់",
}


@pytest.mark.parametrize("script", PHRASES)
@pytest.mark.parametrize(("repeats", "seconds"), [(1, 9), (2, 3), (20, 70)])
@pytest.mark.parametrize("is_aligned", [False, True])
def test_a_phrase_without_spaces_is_broken_between_letters(script, repeats, seconds, is_aligned):
    text = PHRASES[script] * repeats
    if is_aligned:  # which times only whole words
        vtt = write("vtt", [Segment(0, seconds + 0.1, [WordMetadata(text, 0.1, seconds)])])
    else:
        vtt = written("vtt", text, 50 * seconds // len(text))
    parsed = list(srt.parse(vtt[vtt.index("00:00") :]))
    lines = [line for cue in parsed for line in cue.content.strip().split("\n")]
    assert "".join(lines) == text and len(lines) > 1
    assert max(map(cell_len, lines)) <= 42 and max(map(len, lines)) <= 42
    assert max((cue.end - cue.start).total_seconds() for cue in parsed) <= 6.001
    assert not [line for line in lines if re.match("[、。ょっាំុ្ัี้ิำา]", line)]
    assert not [line for line in lines if line.endswith(tuple("្เไโแ"))]


@pytest.mark.parametrize("text", ["", "hi"])
def test_a_long_sound_with_few_words_is_covered_by_short_cues(text):
    cues = list(srt.parse(written("srt", text, start=2, end=22)))
    assert [cue.content for cue in cues if cue.content != "..."] == text.split()
    assert (cues[0].start.total_seconds(), cues[-1].end.total_seconds()) == (2, 22)
    assert all(a.end == b.start for a, b in pairwise(cues))
    assert max((cue.end - cue.start).total_seconds() for cue in cues) <= 6


def test_a_backslash_in_a_textgrid_is_not_a_trigraph(tmp_path):
    (path := tmp_path / "a.TextGrid").write_text(written("textgrid", text := r"r\ab \bs"), "utf-8")
    assert textgrid.openTextgrid(path, False).getTier("lines").entries[0].label == r"r\bsab \bsbs"
    assert read_textgrid(path).annotations[0].text == text


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("day 1.WAV", "audio/x-wav"),
        ("señora & co.mp3", "audio/*"),
        ("talk(2) 50%.m4a", "audio/*"),
        ("#1.mp4", "video/mp4"),
        ("a.mkv", "video/*"),
    ],
)
def test_elan_gets_its_recordings_path_as_it_is_and_a_type_that_it_knows(tmp_path, name, kind):
    content = write("eaf", [], 1, Clip(tmp_path / name), folder=tmp_path / "drafts")
    (path := tmp_path / "a.eaf").write_text(content, "utf-8")
    (media,) = pympi.Elan.Eaf(path).media_descriptors
    assert media == {
        "MEDIA_URL": f"file:///{tmp_path.as_posix().lstrip('/')}/{name}",
        "RELATIVE_MEDIA_URL": f"./../{name}",
        "MIME_TYPE": kind,
    }


def test_times_pass_the_hour_and_stop_at_the_recordings_end():
    subrip = written("srt", "hi", start=7325.9996, duration=7326.5)
    assert subrip == "1\n02:02:06,000 --> 02:02:06,500\nhi\n\n"
    assert written("vtt", "hi", start=7325.9996).endswith("\n02:02:06.000 --> 02:02:07.000\nhi\n\n")


@pytest.mark.parametrize("text", ["<b>a</b> &amp;", "a --> b", r"{\an8}up\N", "<v Bob>"])
def test_markup_in_a_transcript_stays_text(text):
    (caption,) = webvtt.from_string(written("vtt", text))
    assert "<" not in caption.raw_text
    assert html.unescape(caption.raw_text) == text
    (subtitle,) = srt.parse(written("srt", text))
    assert not re.search(r"<[\w/]|\{\\|\\\w|-->", subtitle.content)
    assert subtitle.content.replace("\u2060", "") == text


def test_a_line_break_from_a_bytes_model_cannot_end_a_cue():
    (caption,) = webvtt.from_string(written("vtt", "a\n\nb"))
    assert caption.text == "a\ufffd\ufffdb"


@pytest.mark.parametrize("text", ["", 'a "b" <c> &amp;\0'])
def test_a_draft_spans_the_speech_whatever_was_written(tmp_path, text):
    paths = {name: tmp_path / f"draft.{name}" for name in ("srt", "textgrid", "eaf")}
    for name, path in paths.items():
        path.write_text(written(name, text, start=2, end=7.5), "utf-8")
    text = text.replace("\0", "\ufffd")
    (cue,) = srt.parse(paths["srt"].read_text("utf-8"))
    assert (cue.start.total_seconds(), cue.end.total_seconds()) == (2, 7.5)
    (entry,) = textgrid.openTextgrid(paths["textgrid"], False).getTier("lines").entries
    assert tuple(entry) == (2, 7.5, text or "...")
    assert pympi.Elan.Eaf(paths["eaf"]).get_annotation_data_for_tier("lines") == [
        (2000, 7500, text)
    ]


def said(speaker, start, end, text):
    step = (end - start) / len(text.split())
    words = [
        WordMetadata(word, start + n * step, start + (n + 1) * step)
        for n, word in enumerate(text.split())
    ]
    return Segment(start, end, words, speaker)


TURNS = [("Ana", 0, 2, "one two"), ("Bo & Cy", 1, 3, "three"), ("Ana", 4, 5, "four")]
DIALOGUE = [said(*turn) for turn in TURNS]


def test_text_and_json_name_the_speakers():
    assert write("text", DIALOGUE) == "Ana: one two\nBo & Cy: three\nAna: four\n"
    assert write("text", DIALOGUE[::2], name="a.wav") == "a.wav\tAna: one two four\n"
    (best,) = json.loads(write("json", DIALOGUE))["transcripts"]
    assert [word["speaker"] for word in best["words"]] == ["Ana", "Ana", "Bo & Cy", "Ana"]
    lines = map(json.loads, write("jsonl", DIALOGUE).splitlines())
    assert [(line["speaker"], line["text"]) for line in lines] == [(t[0], t[3]) for t in TURNS]


def test_nists_formats_name_the_speakers():
    trn = write("trn", DIALOGUE, utterance_id="a")
    assert trn == "one two four (Ana-a)\nthree (Bo_&_Cy-a)\n"
    assert write("ctm", DIALOGUE, utterance_id="a").splitlines()[1:3] == [
        "a 1 1.000 1.000 two 1.0000 lex Ana",
        "a 1 1.000 2.000 three 1.0000 lex Bo_&_Cy",
    ]


def test_speakers_who_overlap_keep_their_cues_times():
    captions = webvtt.from_string(write("vtt", DIALOGUE))
    assert [
        (html.unescape(c.voice), c.start_in_seconds, c.end_in_seconds, c.text) for c in captions
    ] == TURNS
    assert [(c.end.seconds, c.content) for c in srt.parse(write("srt", DIALOGUE))] == [
        (end, f"[{name}]: {text}") for name, _, end, text in TURNS
    ]
    (cue,) = srt.parse(write("srt", [said("Ana", 0, 2, "w" * 40)]))
    assert cue.content.split("\n") == ["[Ana]:", "w" * 40]


def test_each_speaker_has_tiers(tmp_path):
    (tmp_path / "a.eaf").write_text(write("eaf", DIALOGUE), "utf-8")
    (tmp_path / "a.TextGrid").write_text(write("textgrid", DIALOGUE), "utf-8")
    elan, grid = (
        pympi.Eaf(tmp_path / "a.eaf"),
        textgrid.openTextgrid(tmp_path / "a.TextGrid", False),
    )
    for name in ("Ana", "Bo & Cy"):
        own = [turn[1:] for turn in TURNS if turn[0] == name]
        assert [tuple(entry) for entry in grid.getTier(f"lines@{name}").entries] == own
        annotations = elan.get_annotation_data_for_tier(f"lines@{name}")
        assert [(start / 1000, end / 1000, text) for start, end, text in annotations] == own
        assert elan.get_parameters_for_tier(f"words@{name}")["PARTICIPANT"] == name
