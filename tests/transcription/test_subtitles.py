import html
import re
from itertools import pairwise

import pytest
import srt
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.decoding.hypothesis import Hypothesis, Token, Word
from deepspeech_pt.inference.recogniser import CandidateTranscript, Timeline
from deepspeech_pt.transcription.subtitles import cues_of, srt_text, vtt_text


def cues(text, frames_per_letter=3, start=0):
    tokens = [Token(letter, frames_per_letter * n) for n, letter in enumerate(text)]
    words = [
        Word(match[0], tokens[match.start()].frame, tokens[match.end() - 1].frame + 1, 1)
        for match in re.finditer("[^ ]+", text)
    ]
    transcript = CandidateTranscript(Hypothesis(text, 0, tokens, words), Timeline(0.02, start))
    return list(cues_of(transcript))


@given(
    words=st.lists(st.text("abc語", min_size=1, max_size=12), max_size=60),
    frames_per_letter=st.integers(1, 20),
)
def test_cues_hold_every_word_in_order_and_fit_the_screen(words, frames_per_letter):
    parsed = list(srt.parse(srt_text(cues(" ".join(words), frames_per_letter), 1e4)))
    assert " ".join(cue.content for cue in parsed).split() == words
    assert [cue.index for cue in parsed] == list(range(1, len(parsed) + 1))
    assert all(a.end <= b.start for a, b in pairwise(parsed))
    for cue in parsed:
        lines = cue.content.split("\n")
        assert len(lines) <= 2 and max(map(len, lines)) <= 42
        assert 0 < (cue.end - cue.start).total_seconds() <= 6


def test_a_script_without_spaces_is_broken_into_cues():
    text = "今日は良い天気ですね" * 20
    parsed = webvtt.from_string(vtt_text(cues(text, 8), 1e4))
    assert "".join(line for cue in parsed for line in cue.lines) == text
    assert len(parsed) > 4
    assert max(len(line) for cue in parsed for line in cue.lines) <= 42


def test_times_pass_the_hour_and_stop_at_the_recordings_end():
    found = cues("hi", start=7325.9996)
    assert srt_text(found, 7326.5) == "1\n02:02:06,000 --> 02:02:06,500\nhi\n\n"
    assert vtt_text(found, 8000) == "WEBVTT\n\n02:02:06.000 --> 02:02:07.000\nhi\n\n"


@pytest.mark.parametrize("text", ["<b>a</b> &amp;", "a --> b", r"{\an8}up\N", "<v Bob>"])
def test_markup_in_a_transcript_stays_text(text):
    (caption,) = webvtt.from_string(vtt_text(cues(text), 10))
    assert "<" not in caption.raw_text
    assert html.unescape(caption.raw_text) == text
    (subtitle,) = srt.parse(srt_text(cues(text), 10))
    assert not re.search(r"<[\w/]|\{\\|\\\w|-->", subtitle.content)
    assert subtitle.content.replace("\u2060", "") == text


def test_a_line_break_from_a_bytes_model_cannot_end_a_cue():
    (caption,) = webvtt.from_string(vtt_text(cues("a\n\nb"), 10))
    assert caption.text == "a\ufffd\ufffdb"
