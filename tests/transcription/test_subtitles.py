import html
import io
import re
from itertools import pairwise

import pympi
import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from deepspeech_pt.decoding.hypothesis import Hypothesis, Token, Word
from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, Timeline
from deepspeech_pt.inference.settings import OutputSettings, PauseSettings
from deepspeech_pt.transcription.documents import new_document


def written(format, text, frames_per_letter=3, start=0, end=None, duration=1e4):
    tokens = [Token(letter, frames_per_letter * n) for n, letter in enumerate(text)]
    words = [
        Word(match[0], tokens[match.start()].frame, tokens[match.end() - 1].frame + 1, 1)
        for match in re.finditer("[^ ]+", text)
    ]
    timeline = Timeline(0.02, start, end=end)
    document = new_document(OutputSettings(output_format=format), PauseSettings())
    document.add(Metadata([CandidateTranscript(Hypothesis(text, 0, tokens, words), timeline)]))
    document.write(out := io.StringIO(), duration)
    return out.getvalue()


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
        assert len(lines) <= 2 and max(map(len, lines)) <= 42
        assert 0 < (cue.end - cue.start).total_seconds() <= 6.001 + 0.04 * frames_per_letter


def test_a_script_without_spaces_is_broken_into_cues():
    text = "今日は良い天気ですね" * 20
    parsed = webvtt.from_string(written("vtt", text, 8))
    assert "".join(line for cue in parsed for line in cue.lines) == text
    assert len(parsed) > 4
    assert max(len(line) for cue in parsed for line in cue.lines) <= 42


def test_times_pass_the_hour_and_stop_at_the_recordings_end():
    subrip = written("srt", "hi", start=7325.9996, duration=7326.5)
    assert subrip == "1\n02:02:06,000 --> 02:02:06,500\nhi\n\n"
    assert (
        written("vtt", "hi", start=7325.9996) == "WEBVTT\n\n02:02:06.000 --> 02:02:07.000\nhi\n\n"
    )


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
