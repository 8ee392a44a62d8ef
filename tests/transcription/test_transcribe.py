import json
import os
import re
import shutil
import subprocess
import threading

import numpy as np
import pympi
import pytest
import soundfile
import srt
import webvtt

from deepspeech_pt.inference.recogniser import Recogniser
from tests.audio.support import muxed
from tests.inference.support import RATE, RECORDING, SPEECH, TEXT, joined, write_manifest
from tests.support import run


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A recording of two and a half minutes, and where its clips lie."""
    gaps = np.random.default_rng(0).uniform(0.6, 2.5, 50)
    recording, spans = joined([SPEECH] * len(gaps), gaps, RATE)
    path = tmp_path_factory.mktemp("talk") / "talk.flac"
    soundfile.write(path, recording, RATE)
    return path, spans


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "clips"
    (root / "sub").mkdir(parents=True)
    for name, length in {"a.wav": None, "a.flac": 15_000, "sub/b é.WAV": 20_000}.items():
        soundfile.write(root / name, SPEECH[:length], RATE)
    (root / "._a.wav").write_bytes(b"left by macOS")
    (root / "notes.txt").write_text("not audio")
    return root


def test_one_file_prints_only_its_text(exported):
    result = run("ds-transcribe", "--model", exported, "--audio", RECORDING)
    assert (result.stdout, result.stderr) == (TEXT + "\n", "")


def test_the_clients_flags_reach_the_decoder(transcribe, model, scorer):
    flags = ["--scorer", scorer, "--beam_width", 20, "--lm_alpha", 0.4, "--lm_beta", 2]
    flags += ["--hot_words", "call:-9,fall:3", "--candidate_transcripts", 2, "--extended"]
    document = json.loads(transcribe("--audio", RECORDING, "--json", *flags).out)
    model.enableExternalScorer(scorer)
    model.setBeamWidth(20)
    model.setScorerAlphaBeta(0.4, 2)
    model.addHotWord("call", -9)
    model.addHotWord("fall", 3)
    expected = model.sttWithMetadata(SPEECH, 2).transcripts
    found = document["transcripts"]
    assert [(c["text"], c["confidence"]) for c in found] == [
        (c.text, c.confidence) for c in expected
    ]
    assert found[0]["words"][0]["confidence"] == round(expected[0].words[0].confidence, 4)


def test_hot_words_may_be_a_file_of_terms(transcribe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "terms.txt" in transcribe(RECORDING, "--hot_words", "terms.txt", status=2).err
    (tmp_path / "terms.txt").write_text("call:-50\n")
    listed = transcribe(RECORDING, "--hot_words", "call:-50,please:-50").out
    assert transcribe(RECORDING, "--hot_words", "terms.txt,please:-50").out == listed
    assert "call" not in listed.split()


def test_the_exports_beam_width_is_the_default(transcribe):
    def count(*flags):
        output = transcribe(RECORDING, "--json", "--candidate_transcripts", 99, *flags)
        return len(json.loads(output.out)["transcripts"])

    assert count() == count("--beam_width", 32) < count("--beam_width", 500)


@pytest.mark.parametrize("batch_size", [1, 2, 32])
def test_a_folder_gives_a_line_for_each_file(transcribe, model, folder, batch_size):
    files = [folder / name for name in ("a.flac", "a.wav", "sub/b é.WAV")]
    lines = transcribe("--audio", folder, "--batch_size", batch_size).out.splitlines()
    assert lines == [f"{file}\t{model.stt(file)}" for file in files]


def test_several_files_give_json_lines(transcribe, model, folder):
    output = transcribe("--audio", folder / "*.flac", RECORDING, "--json")
    first, second = map(json.loads, output.out.splitlines())
    assert (first["audio"], first["text"]) == (str(folder / "a.flac"), model.stt(folder / "a.flac"))
    assert [word["word"] for word in second["transcripts"][0]["words"]] == TEXT.split()


def test_a_bad_file_is_reported_and_the_rest_go_on(transcribe, talk, tmp_path):
    cut_off = tmp_path / "cut.flac"
    cut_off.write_bytes(talk[0].read_bytes()[:20])
    (tmp_path / "empty").mkdir()
    bad = [tmp_path / "missing.wav", cut_off, tmp_path / "empty"]
    output = transcribe("--audio", RECORDING, *bad, RECORDING, status=1)
    assert output.out == f"{RECORDING}\t{TEXT}\n" * 2
    assert all(str(path) in output.err for path in bad)
    assert "2 of 5" in output.err
    assert str(bad[0]) in transcribe("--audio", bad[0], status=2).err
    assert "No recording" in transcribe("--audio", bad[0], bad[2], status=2).err


def test_a_cut_off_file_gives_the_words_that_survive(transcribe, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", joined([SPEECH] * 2, [0, 3], RATE)[0], RATE)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    output = transcribe("--audio", path, "--split_above", 0, status=1)
    assert output.out.startswith("please call") and output.out.count("please") == 1
    assert "a.wav: the file is cut off" in output.err

    path.write_bytes(content[:-1000])
    assert "header announces" in transcribe("--audio", path).err


def test_a_folder_includes_its_videos(transcribe, tmp_path):
    track = [(0, SPEECH / np.float32(32768))]
    for name, container in {"a.mkv": "matroska", "b.MOV": "mov", "c.avi": "avi"}.items():
        (tmp_path / name).write_bytes(muxed(container, "pcm_s16le", RATE, track, picture_seconds=1))
    lines = transcribe("--audio", tmp_path).out.splitlines()
    assert lines == [f"{tmp_path / name}\t{TEXT}" for name in ("a.mkv", "b.MOV", "c.avi")]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read(transcribe, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=[RECORDING.read_bytes()], daemon=True).start()
    assert transcribe("--audio", path).out == TEXT + "\n"


def test_a_manifest_needs_no_transcripts_and_may_name_segments(transcribe, model, folder):
    (folder / "list.csv").write_text("wav_filename\na.wav\ngone.wav\n")
    output = transcribe("--audio", folder / "list.csv", status=1)
    assert output.out == f"{folder / 'a.wav'}\t{TEXT}\n"
    assert "list.csv, line 3" in output.err
    row = {"audio_filepath": "a.wav", "offset": 0.2, "duration": 0.8}
    (folder / "list.jsonl").write_text(json.dumps(row) + "\n{broken\n")
    output = transcribe("--audio", folder / "list.jsonl", status=1)
    assert output.out.rstrip("\n").split("\t")[1] == model.stt(SPEECH[RATE // 5 : RATE])
    assert "list.jsonl, line 2" in output.err


def test_outputs_never_replace_each_other_or_an_input(transcribe, model, folder):
    manifest = shutil.copy(folder / "notes.txt", folder / "a.txt")
    manifest.write_text("wav_filename,wav_filesize,transcript\na.wav,1,hello there\n")
    assert transcribe("--audio", folder, manifest, "--output_dir", folder).out == ""
    assert manifest.read_text().startswith("wav_filename")
    written = {"a-2.txt": "a.flac", "a-3.txt": "a.wav", "sub/b é.txt": "sub/b é.WAV"}
    for name, audio in written.items():
        assert (folder / name).read_text() == model.stt(folder / audio) + "\n"


def contents(folder):
    return {path.name: path.read_text("utf-8") for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    "format", ["text", "json", "jsonl", "ctm", "srt", "vtt", "textgrid", "eaf"]
)
def test_a_rerun_does_only_what_is_missing(transcribe, folder, tmp_path, format):
    flags = [folder, "--output_format", format, "--output_dir", out := tmp_path / "out"]
    transcribe(*flags)
    first = contents(out)
    edited, lost = sorted(out.glob("a*"))
    edited.write_text("typed by a person")
    lost.unlink()
    (folder / "sub/b é.WAV").rename(tmp_path / "b.wav")
    (folder / "sub/b é.WAV").write_text("This would fail if it were read.")
    assert "Transcribed 1 of 3" in transcribe(*flags).err
    assert "--overwrite" in transcribe(*flags).err
    assert contents(out).keys() == first.keys() and len(first) == 3
    assert edited.read_text() == "typed by a person"

    (tmp_path / "b.wav").replace(folder / "sub/b é.WAV")
    transcribe(*flags, "--overwrite")
    assert contents(out).keys() == first.keys() and edited.read_text() != "typed by a person"


def test_a_transcript_beside_its_recording_is_kept_and_gets_no_twin(transcribe, folder):
    (folder / "sub/b é.txt").write_text("typed by a person")
    transcribe(folder / "sub", "--output_dir", folder / "sub")
    assert [path.read_text() for path in folder.glob("sub/*.txt")] == ["typed by a person"]


def test_a_file_that_is_saved_during_the_work_is_kept(transcribe, tmp_path, monkeypatch):
    target, recognise = tmp_path / f"{RECORDING.stem}.txt", Recogniser.recognise

    def while_someone_types(*arguments):
        target.write_text("typed by a person")
        return recognise(*arguments)

    monkeypatch.setattr(Recogniser, "recognise", while_someone_types)
    transcribe(RECORDING, "--output_dir", tmp_path)
    assert target.read_text() == "typed by a person"


def test_namesakes_keep_their_files_as_the_list_grows(transcribe, model, tmp_path):
    expected = {}
    for speaker, name in {"s2": "a.txt", "s1": "a-2.txt", "s0": "a-3.txt"}.items():
        (tmp_path / speaker).mkdir()
        soundfile.write(clip := tmp_path / speaker / "a.wav", SPEECH[9000 * len(expected) :], RATE)
        expected[name] = model.stt(clip) + "\n"
        transcribe(*sorted(tmp_path.glob("s*/a.wav")), "--output_dir", tmp_path / "out")
        assert contents(tmp_path / "out") == expected
    assert len(set(expected.values())) == 3


def test_word_times_lie_within_their_clips(transcribe, talk):
    path, spans = talk
    (transcript,) = json.loads(transcribe(path, "--json").out)["transcripts"]
    inside = [
        [
            word["word"]
            for word in transcript["words"]
            if start <= word["start_time"] and word["start_time"] + word["duration"] <= end
        ]
        for start, end in spans
    ]
    assert sum(map(len, inside)) == len(transcript["words"])
    assert [words[0] for words in inside] == ["please"] * len(spans)
    assert transcribe(path).out.split() == [word["word"] for word in transcript["words"]]


def test_subtitles_parse_and_start_within_their_clips(transcribe, talk, tmp_path):
    path, spans = talk
    subrip = list(srt.parse(transcribe(path, "--output_format", "srt").out))
    transcribe(path, "--output_format", "vtt", "--output_dir", tmp_path)
    captions = webvtt.read(tmp_path / "talk.vtt")
    assert [caption.text for caption in captions] == [cue.content for cue in subrip]
    for cue, caption, (start, end) in zip(subrip, captions, spans, strict=True):
        assert start - 0.001 <= cue.start.total_seconds() < end
        assert caption.start.replace(".", ",") == srt.timedelta_to_srt_timestamp(cue.start)


@pytest.mark.parametrize("flags", [[], ["--split_above", 0]], ids=["whole", "split"])
def test_a_draft_has_each_sound_from_pause_to_pause(transcribe, tmp_path, flags):
    recording, spans = joined([SPEECH, SPEECH[::-1], SPEECH], [1, 1, 1], RATE)
    soundfile.write(path := tmp_path / "talk.wav", recording, RATE)
    transcribe(path, "--output_format", "eaf", "--output_dir", out := tmp_path / "drafts", *flags)
    draft = pympi.Elan.Eaf(out / "talk.eaf")
    assert draft.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "./../talk.wav"
    lines = sorted(draft.get_annotation_data_for_tier("lines"))
    assert len(lines) == len(spans) and lines[0][2].startswith("p")
    loud = np.flatnonzero(np.abs(recording) > 300) * 1000 / RATE
    assert sum(((start <= loud) & (loud <= end)).sum() for start, end, _ in lines) == len(loud)


def test_each_utterance_has_an_id_of_its_own(transcribe, model, folder):
    (folder / "list.jsonl").write_text('{"audio_filepath": "a.wav", "offset": 0.2, "duration": 1}')
    lines = transcribe(folder, folder / "list.jsonl", "--output_format", "trn").out.splitlines()
    assert [line.split()[-1] for line in lines] == ["(a)", "(a#2)", "(b_é)", "(a-00000200)"]
    assert lines[1] == f"{TEXT} (a#2)"
    first = model.sttWithMetadata(SPEECH).transcripts[0].words[0]
    fields = transcribe(folder / "a.wav", "--output_format", "ctm").out.split()[:6]
    assert fields[:2] == ["a", "1"] and fields[4] == first.text
    expected = [first.start_time, first.end_time - first.start_time, first.confidence]
    assert [float(fields[n]) for n in (2, 3, 5)] == pytest.approx(expected, abs=1e-3)


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs NIST's sctk")
@pytest.mark.parametrize(("format", "reference"), [("trn", "trn"), ("ctm", "stm")])
def test_sclite_gives_our_word_error_rate(transcribe, tmp_path, format, reference):
    silence = np.zeros(RATE, np.int16)
    clips = {
        "a": (SPEECH, "please call the office"),
        "b": (silence, "call"),
        "c (1)": (SPEECH, "please fall"),
        "d": (silence, "the office"),
    }
    lines = []
    for name, (samples, text) in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
        key = re.sub(r"\W", "_", name)
        lines.append(f"{text} ({key})\n" if reference == "trn" else f"{key} 1 ana 0 9 {text}\n")
    rows = write_manifest(tmp_path / "m.csv", [(f"{k}.wav", v[1]) for k, v in clips.items()])
    (tmp_path / "ref").write_text("".join(lines))
    (tmp_path / "hyp").write_text(transcribe(rows, "--output_format", format).out)
    command = f"sctk sclite -r ref {reference} -h hyp {format} -i wsj -s -e utf-8 -o rsum stdout"
    report = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True).stdout
    _, words, _, *errors = map(int, re.findall(r"\d+", re.search(r"\| Sum .*", report)[0])[:6])
    assert errors == [1, 4, 1]
    assert f"WER: {sum(errors) / words:.6f}" in transcribe("--test_files", rows).out


@pytest.mark.parametrize("seconds", [0, 1, 25])
def test_silence_is_empty_in_every_format(transcribe, tmp_path, seconds):
    path = tmp_path / "silence.wav"
    soundfile.write(path, np.zeros(seconds * RATE, np.int16), RATE)
    outputs = [transcribe(path, "--output_format", name).out for name in ("text", "srt", "vtt")]
    assert outputs == ["\n", "", "WEBVTT\n\n"]
    assert json.loads(transcribe(path, "--json").out)["transcripts"][0]["words"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --audio"),
        (["a.wav", "--test_files", "a.csv"], "either --audio"),
        (["a.wav", "b.wav", "--output_format", "srt"], "Give --output_dir"),
        (["a.wav", "--json", "--output_format", "srt"], "contradicts"),
        (["a.wav", "--format", "srt"], "no flag --format"),
        (["a.wav", "-"], "no other audio"),
        (["a.wav", "--input_sample_rate", "8000"], "knows its own rate"),
        (["a.wav", "--test_output_file", "x.json"], "needs --test_files"),
        (["--test_files", "a.csv", "--json"], "give --test_output_file"),
        (["a.wav", "--output_dir", RECORDING], "--output_dir: cannot write"),
        (["a.wav", "--scorer", "missing.scorer"], "missing.scorer"),
        (["a.wav", "--model", "missing.onnx"], "missing.onnx does not exist"),
        (["a.wav", "--model", RECORDING], str(RECORDING)),
    ],
)
def test_mistakes_are_named(transcribe, arguments, message):
    assert message in transcribe(*arguments, status=2).err
