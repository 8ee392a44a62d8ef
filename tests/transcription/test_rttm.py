"""--speakers, with an RTTM or with channels."""

import csv
import json

import pympi
import pytest
import soundfile
import webvtt

from deepspeech_pt.cli import import_corpus
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.transcription.rttm import SpeakerTurn, attributed
from tests.inference.support import RATE, SPEECH, call, joined


def turn(start, duration, who, name="talk"):
    return f"SPEAKER {name} 1 {start} {duration} <NA> <NA> {who} <NA> <NA>\n"


TURNS = turn(0, 2.1, "Ana") + turn(2.5, 2.0, "Bo Li")


@pytest.fixture
def talk(tmp_path):
    soundfile.write(path := tmp_path / "talk.wav", joined([SPEECH] * 2, [0, 1], RATE)[0], RATE)
    return path


def words_by_speaker(output):
    found = {}
    for word in json.loads(output.out)["transcripts"][0]["words"]:
        found.setdefault(word.get("speaker"), []).append(word["word"])
    return found


@pytest.mark.parametrize("flags", [(), ("--speakers", "channels")])
def test_overlapping_channels_give_the_words_of_each_alone(transcribe, tmp_path, flags):
    samples, _ = soundfile.read(file := call(tmp_path / "call.wav"), dtype="int16")
    alone = {}
    for channel in (0, 1):
        soundfile.write(side := tmp_path / "side.wav", samples[:, channel], RATE)
        alone[f"channel{channel}"] = transcribe(side).out.split()
    assert all(alone.values()) and alone["channel0"] != alone["channel1"]
    output = transcribe(file, "--json", *flags)
    assert words_by_speaker(output) == alone
    assert ("--speakers none" in output.err) == (not flags)
    assert list(words_by_speaker(transcribe(file, "--json", "--speakers", "none"))) == [None]


def test_an_elan_file_of_channels_imports_with_each_speakers_own_audio(transcribe, tmp_path):
    transcribe(call(tmp_path / "call.wav"), "--output_format", "eaf", "--output_dir", tmp_path)
    tiers = pympi.Elan.Eaf(tmp_path / "call.eaf").get_tier_names()
    assert {"lines@channel0", "lines@channel1"} < set(tiers)
    flags = [
        "--output_dir",
        tmp_path / "out",
        "--checked",
        "*",
        "--dev_share",
        0,
        "--test_share",
        0,
    ]
    assert not import_corpus.COMMANDS["segments"].run([*map(str, [tmp_path, *flags])])
    rows = csv.DictReader((tmp_path / "out" / "train.csv").read_text().splitlines())
    assert {(row["speaker"], row["channel"]) for row in rows} == {
        ("channel0", "0"),
        ("channel1", "1"),
    }


@pytest.mark.parametrize(
    "content",
    [
        TURNS,
        "\ufeff;; a comment\r\n\r\n" + TURNS.replace(" ", "\t").replace("\n", "\r\n"),
        "SPKR-INFO talk 1 <NA> <NA> <NA> unknown Ana <NA>\n" + TURNS.replace(" <NA>\n", "\n"),
        TURNS.replace(".", ",").replace("talk", "waveform"),
        "".join(reversed(TURNS.replace("talk", "TALK.wav").splitlines(True)))
        + turn(0, 9, "C", "b"),
        TURNS.replace("talk", "my talk 2").replace("<NA> <NA>\n", "0.93 <NA>\n"),
    ],
)
def test_turns_name_the_words_and_change_none(transcribe, talk, content):
    (rttm := talk.with_name("turns.rttm")).write_text(content, newline="")
    first, second = transcribe(talk, "--speakers", rttm).out.splitlines()
    assert first.startswith("Ana: please call") and second.startswith("Bo Li: ")
    assert (
        f"{first.removeprefix('Ana: ')} {second.removeprefix('Bo Li: ')}\n" == transcribe(talk).out
    )


def test_a_folder_of_turns_and_a_manifests_segment(transcribe, talk, tmp_path):
    (tmp_path / "talk.rttm").write_text(TURNS.replace("talk", "<NA>"))
    row = {"audio_filepath": str(talk), "offset": 2.6, "duration": 1.3}
    (manifest := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    flags = "--output_format", "vtt", "--output_dir", tmp_path / "out"
    transcribe(manifest, "--speakers", tmp_path, *flags)
    assert {cue.voice for cue in webvtt.read(*tmp_path.glob("out/*.vtt"))} == {"Bo Li"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no file"),
        ("start,end,speaker\n0,2,Ana\n", "no SPEAKER lines"),
        (TURNS + turn("soon", 1, "Ana"), "line 3"),
        (turn(2, -1, "Ana"), "line 1"),
        (turn(0, 1, "Ana", "a") + turn(0, 1, "Ana", "b"), "no turns for"),
    ],
)
def test_turns_that_cannot_be_used_are_refused(transcribe, talk, content, message):
    rttm = talk.with_name("turns.rttm")
    if content:
        rttm.write_text(content)
    assert message in transcribe(talk, "--speakers", rttm, status=2).err


def test_a_line_is_cut_between_speakers_and_a_backchannel_takes_no_word():
    words = [WordMetadata(text, n, n + 0.5) for n, text in enumerate("abcde")]
    turns = [SpeakerTurn(*each) for each in [(0.9, 1.7, "Bo"), (0, 2.6, "Ana"), (3, 3.6, "Cy")]]
    found = attributed([Segment(0, 5, words), Segment(7, 8, [])], turns)
    assert [(each.start_time, each.end_time, each.speaker, each.text) for each in found] == [
        (0, 2.75, "Ana", "a b c"),
        (2.75, 5, "Cy", "d e"),
        (7, 8, "Cy", ""),
    ]
