"""Written form and --output_replacements, through ds-transcribe."""

import json

import pytest

from tests.inference.support import RECORDING, TEXT, with_written_form

WRITTEN = "Please call OFFICE."


@pytest.fixture
def learnt(tmp_path):
    return "--model", with_written_form(tmp_path)


@pytest.mark.parametrize("format", ["srt", "vtt", "textgrid", "eaf"])
def test_subtitles_and_tiers_have_the_written_form(transcribe, learnt, format):
    flags = RECORDING, *learnt, "--output_format", format
    assert WRITTEN in transcribe(*flags).out
    assert TEXT in transcribe(*flags, "--nowritten_form").out


def test_plain_text_has_it_only_when_asked(transcribe, learnt):
    assert transcribe(RECORDING, *learnt).out == TEXT + "\n"
    assert transcribe(RECORDING, *learnt, "--written_form").out == WRITTEN + "\n"
    assert "has none" in transcribe(RECORDING, "--written_form", status=2).err
    learnt[1].with_suffix(".written").write_text("{")
    output = transcribe(RECORDING, *learnt, "--output_format", "srt")
    assert TEXT in output.out and "damaged" in output.err


def test_replacements_keep_the_word_times(transcribe, tmp_path):
    def words(*flags):
        return json.loads(transcribe(RECORDING, "--json", *flags).out)["transcripts"][0]["words"]

    (rules := tmp_path / "rules.txt").write_text("Please call -> Ring\nice -> ICE\n")
    (please, call, office), (ring, last) = words(), words("--output_replacements", rules)
    assert last == office and (ring["word"], ring["start_time"]) == ("Ring", please["start_time"])
    end = call["start_time"] + call["duration"]
    assert ring["start_time"] + ring["duration"] == pytest.approx(end, abs=1e-3)
    rules.write_text("k8s -> kay eight ess\n")
    assert "never apply" in transcribe(RECORDING, "--output_replacements", rules).err
    rules.write_text("no rule\n")
    assert "line 1" in transcribe(RECORDING, "--output_replacements", rules, status=2).err
