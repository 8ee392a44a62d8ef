import io
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from deepspeech_pt.cli.transcribe import COMMAND
from deepspeech_pt.inference.recogniser import Recogniser
from tests.audio.support import muxed
from tests.inference.support import RATE, SPEECH, TEXT, joined
from tests.support import FIXTURES, SCRIPTS, posix_only


@pytest.fixture
def pipe(exported, capsys, monkeypatch):
    def call(content, *arguments, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
        found = COMMAND.run(["--model", str(exported), "--audio", "-", *arguments])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return call


def as_file(samples, rate=RATE, format="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize("ending", ["close", pytest.param("interrupt", marks=posix_only)])
def test_partial_results_come_before_the_input_ends(exported, ending):
    command = [SCRIPTS / "ds-transcribe", "--model", exported, "--audio", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(SPEECH.tobytes())
        process.stdin.flush()
        assert any(line.startswith(b"Partial: please call") for line in process.stderr)
        if ending == "interrupt":  # as Ctrl-C does, which also ends the recorder
            process.send_signal(signal.SIGINT)
        text = process.communicate(timeout=60)[0].decode()
    assert process.returncode == 0
    assert text == TEXT + "\n" if ending == "close" else text.startswith("please call")


def test_raw_pcm_at_another_rate_equals_the_file(pipe, model):
    file = FIXTURES / "mfcc" / "speech_48000.wav"
    content = soundfile.read(file, dtype="int16")[0].tobytes()
    document = json.loads(pipe(content, "--input_sample_rate", "48000", "--json").out)
    expected = model.sttWithMetadata(file).transcripts[0].confidence
    assert document["transcripts"][0]["confidence"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [None, 0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_recorders_wav_header_is_read(pipe, size):
    content = as_file(np.stack([SPEECH, SPEECH], axis=1))
    if size is None:
        content += b"LIST" + as_file(SPEECH)  # what follows the samples is not sound
    else:
        field = size.to_bytes(4, "little")
        content = content[:4] + field + content[8:40] + field + content[44:]
    assert pipe(content).out == TEXT + "\n"


def encoded(container, codec, **options):
    return muxed(container, codec, RATE, [(0, SPEECH / np.float32(32768))], options=options)


FILES = {
    "flac": lambda: as_file(SPEECH, format="FLAC"),
    "24-bit": lambda: as_file(SPEECH, subtype="PCM_24"),
    "aiff": lambda: as_file(SPEECH, format="AIFF"),
    "m4a, whose index comes last": lambda: encoded("ipod", "alac"),
    "mp3 without a tag": lambda: encoded("mp3", "libmp3lame", id3v2_version="0"),
    "aac": lambda: encoded("adts", "aac"),
    "transport stream": lambda: encoded("mpegts", "mp2"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_piped_file_is_decoded_as_the_same_file_on_disk(pipe, model, tmp_path, name):
    (path := tmp_path / "a").write_bytes(FILES[name]())
    assert model.stt(path).startswith("p")
    assert pipe(path.read_bytes()).out == model.stt(path) + "\n"


def test_samples_that_start_like_an_mp3_frame_stay_samples(pipe, model):
    content = (
        b"\xff\xfb\x10\x00"
        + soundfile.read(FIXTURES / "mfcc" / "speech_48000.wav", dtype="int16")[0].tobytes()
    )
    expected = model.stt(content, sample_rate=48000)
    assert pipe(content, "--input_sample_rate", "48000").out == expected + "\n"


def test_a_cut_off_wav_is_named(pipe):
    assert "header cannot be read" in pipe(as_file(SPEECH)[:30], status=2).err
    output = pipe(as_file(np.concatenate([SPEECH] * 2))[: 44 + SPEECH.nbytes])
    assert (output.out, "cut off" in output.err) == (TEXT + "\n", True)


@pytest.mark.parametrize("is_file", [False, True])
def test_a_model_that_cannot_stream_answers_at_each_pause(pipe, monkeypatch, is_file):
    recording, spans = joined([SPEECH] * 3, [0.5, 2, 2], RATE)
    recognise, calls = Recogniser.recognise, []

    def watched(self, segments, n_best):
        heard = sys.stdin.buffer.tell() / 2 / RATE
        calls.append((segments[0].start / self.sample_rate, heard))
        return recognise(self, segments, n_best)

    monkeypatch.setattr(Recogniser, "recognise", watched)
    model = FIXTURES / "released" / "0.1.0" / "quartznet"
    if is_file:
        pipe(as_file(recording), "--model", str(model))
        assert len(calls) == 1 and calls.pop()  # as the same file on disk is not split
        pipe(as_file(recording), "--split_above", "0", "--model", str(model))
    else:
        pipe(recording.tobytes(), "--input_sample_rate", str(RATE), "--model", str(model))
    assert len(calls) == 3
    for (start, heard), span in zip(calls, spans, strict=True):
        assert start == pytest.approx(span[0], abs=0.2) and heard < span[1] + 0.7


@pytest.mark.parametrize("format", ["text", "srt"])
def test_a_long_file_for_a_model_that_cannot_stream_is_split_as_on_disk(
    pipe, tmp_path, capsys, format
):
    (file := tmp_path / "a.wav").write_bytes(as_file(joined([SPEECH] * 4, [1] * 4, RATE)[0]))
    model = FIXTURES / "varied" / "quartznet.onnx"
    flags = ["--model", str(model), "--split_above", "8", "--output_format", format]
    assert COMMAND.run([*flags, "--audio", str(file)]) == 0
    on_disk = capsys.readouterr().out
    piped = pipe(file.read_bytes(), *flags).out
    assert piped.split() == on_disk.split() and len(piped.splitlines()) >= 4


def test_no_input_and_half_a_sample(pipe):
    assert pipe(b"").out == ""
    output = pipe(SPEECH.tobytes() + b"\0")
    assert (output.out, "ends inside a sample" in output.err) == (TEXT + "\n", True)


def test_utterances_end_at_pauses_and_keep_their_times(pipe):
    recording, spans = joined([SPEECH] * 4, [0, 0.8, 2, 0.8], RATE)
    lines = pipe(recording.tobytes(), "--split_above", "0").out.splitlines()
    assert len(lines) == 4
    document = json.loads(pipe(recording.tobytes(), "--split_above", "0", "--json").out)
    words = document["transcripts"][0]["words"]
    assert [word["word"] for word in words] == " ".join(lines).split()
    assert spans[-1][0] < words[-1]["start_time"] + words[-1]["duration"] <= spans[-1][1]


def test_a_line_of_json_comes_as_each_utterance_ends(exported):
    command = [SCRIPTS / "ds-transcribe", "--model", exported, "-", "--output_format", "jsonl"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    recording = np.concatenate([SPEECH, np.zeros(RATE, np.int16)])
    with subprocess.Popen(command, **pipes) as process:
        for start in (0, len(recording) / RATE):
            process.stdin.write(recording.tobytes())
            process.stdin.flush()
            line = json.loads(process.stdout.readline())
            words = line["transcripts"][0]["words"]
            assert line["text"] == " ".join(word["word"] for word in words) != ""
            assert start <= line["start_time"] <= words[0]["start_time"] < start + line["duration"]
        assert process.communicate(timeout=60)[0] == b""


def test_live_phrases_are_judged_one_utterance_at_a_time(pipe, tmp_path):
    (phrases := tmp_path / "phrases.txt").write_text(f"{TEXT}\nstop\n")
    recording, _ = joined([SPEECH] * 2, [0, 1], RATE)
    assert pipe(recording.tobytes(), "--phrases", str(phrases)).out == f"{TEXT}\n" * 2


def test_json_lines_of_files_name_their_recording(exported, tmp_path, capsys):
    soundfile.write(tmp_path / "a.wav", joined([SPEECH] * 2, [0, 1], RATE)[0], RATE)
    flags = ["--model", str(exported), "--output_format", "jsonl", "--split_above", "0"]
    assert COMMAND.run([str(tmp_path), *flags]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line["audio"] for line in lines] == [str(tmp_path / "a.wav")] * 2
    assert lines[0]["start_time"] + lines[0]["duration"] < lines[1]["start_time"]


def test_a_keyword_is_printed_before_the_input_ends(exported):
    command = [SCRIPTS / "ds-transcribe", "--model", exported, "-", "--keywords", "Please call"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(SPEECH.tobytes() + bytes(RATE))
        process.stdin.flush()
        assert process.stdout.readline().strip() == b"Please call"
        assert process.communicate(timeout=60)[0] == b""
    assert process.returncode == 0


def test_keywords_as_json_are_those_of_a_stream(pipe, model, transcribe):
    lines = pipe(SPEECH.tobytes(), "--keywords", "call", "office", "zebra", "--json").out
    stream = model.createStream(keywords=["call", "office"])
    stream.feedAudioContent(SPEECH)
    stream.finishStream()
    expected = [(hit.text, hit.end_time) for hit in stream.takeKeywords()]
    found = [(hit["text"], hit["end_time"]) for hit in map(json.loads, lines.splitlines())]
    assert found == expected and len(found) == 2
    assert "ds-search" in transcribe("a.wav", "--keywords", "call", status=2).err
    assert "Remove" in pipe(b"", "--keywords", "call", "--output_format", "srt", status=2).err
