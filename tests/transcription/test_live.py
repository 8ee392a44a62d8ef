import io
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from deepspeech_pt.cli.transcribe import COMMAND
from tests.inference.support import RATE, SPEECH, TEXT, joined
from tests.support import FIXTURES, SCRIPTS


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


@pytest.mark.parametrize("ending", ["close", "interrupt"])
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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_file(SPEECH, format="FLAC"), "not raw 16-bit PCM"),
        (as_file(SPEECH, subtype="PCM_U8"), "not of plain 16-bit PCM"),
        (as_file(SPEECH, subtype="FLOAT"), "not of plain 16-bit PCM"),
        (as_file(SPEECH)[:30], "not of plain 16-bit PCM"),
    ],
    ids=["flac", "8-bit", "float", "cut"],
)
def test_other_content_is_refused(pipe, content, message):
    assert message in pipe(content, status=2).err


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
