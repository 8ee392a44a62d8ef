"""One script, run on the real `deepspeech` package and on this one."""

import json
import subprocess
import sys

import pytest

from tests.inference.support import MODEL, RECORDING, TEXT
from tests.support import peer, run

SCRIPT = """
import json, sys, wave
import numpy as np
import deepspeech

def fails(call, *arguments):
    try:
        call(*arguments)
    except RuntimeError:
        return True
    return False

def public(thing):
    return sorted(name for name in dir(thing) if name[0] != "_" and not name.startswith("this"))

def tidy(text):  # the original can double a space
    return " ".join(text.split())

def spelt(metadata):
    return tidy("".join(token.text for token in metadata.transcripts[0].tokens))

with wave.open(sys.argv[3]) as file:
    audio = np.frombuffer(file.readframes(file.getnframes()), np.int16)
model = deepspeech.Model(model_path=sys.argv[1])
same = {"rate": model.sampleRate(), "beam": model.beamWidth(), "stt": tidy(model.stt(audio))}
same["statuses"] = [
    model.setBeamWidth(beam_width=100), model.beamWidth(),
    model.disableExternalScorer(), model.setScorerAlphaBeta(1, 1),
    model.enableExternalScorer(scorer_path=sys.argv[2]),
    model.setScorerAlphaBeta(alpha=0.5, beta=1), model.addHotWord(word="office", boost=1.5),
    fails(model.addHotWord, "office", 2), fails(model.eraseHotWord, "call"),
    model.eraseHotWord(word="office"), model.clearHotWords(), model.disableExternalScorer(),
    fails(model.enableExternalScorer, "missing"), fails(deepspeech.Model, "missing"),
]
metadata = model.sttWithMetadata(audio_buffer=audio, num_results=2)
best = metadata.transcripts[0]
token = best.tokens[0]
same["metadata"] = [spelt(metadata), len(metadata.transcripts), token.timestep, token.start_time]
fields = [deepspeech.version(), metadata.transcripts, best.tokens, best.confidence, token.timestep]
same["types"] = [type(field).__name__ for field in fields]

stream = model.createStream()
for start in range(0, len(audio), 5000):
    stream.feedAudioContent(audio_buffer=audio[start : start + 5000])
same["stream"] = [
    stream.intermediateDecode()[:6],
    spelt(stream.intermediateDecodeWithMetadata(num_results=2))[:6],
    tidy(stream.finishStream()), fails(stream.finishStream), model.createStream().freeStream(),
]
stream = model.createStream()
stream.feedAudioContent(audio)
same["finished"] = spelt(stream.finishStreamWithMetadata(num_results=1))

names = [public(thing) for thing in (model, stream, metadata, best, token)]
names.append([name for name in public(deepspeech) if name[0].isupper()])
print(json.dumps({"same": same, "names": names}))
"""


def outcome(python, script, *arguments):
    result = subprocess.run([python, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_only_the_import_changes(tmp_path):
    text, scorer = tmp_path / "text.txt", tmp_path / "lm.scorer"
    text.write_text("please call the office\ncall the office please\n")
    alphabet = MODEL.parent / "checkpoint" / "alphabet.txt"
    run("ds-scorer", "build", "--input_txt", text, "--package", scorer,
        "--alphabet_config_path", alphabet)  # fmt: skip
    theirs = outcome(peer("python"), SCRIPT, MODEL, scorer, RECORDING)
    migrated = SCRIPT.replace("import deepspeech", "import deepspeech_pt as deepspeech")
    ours = outcome(sys.executable, migrated, MODEL, scorer, RECORDING)
    assert ours["same"] == theirs["same"]
    assert ours["same"]["stt"] == TEXT
    for our_names, their_names in zip(ours["names"], theirs["names"], strict=True):
        assert set(our_names) >= set(their_names)


def test_the_json_is_the_clients():
    arguments = ["--model", MODEL, "--audio", RECORDING, "--json", "--candidate_transcripts", "2"]
    client = subprocess.run([peer("deepspeech"), *arguments], capture_output=True, check=True)
    theirs, ours = json.loads(client.stdout), json.loads(run("ds-transcribe", *arguments).stdout)
    assert list(ours) == list(theirs)
    assert list(map(list, ours["transcripts"])) == list(map(list, theirs["transcripts"]))
    words = [  # where the original doubles a space, it lists an empty word
        [word for word in document["transcripts"][0]["words"] if word["word"]]
        for document in (ours, theirs)
    ]
    for our_word, their_word in zip(*words, strict=True):
        assert list(our_word) == list(their_word)
        assert our_word == pytest.approx(their_word, abs=0.15)
