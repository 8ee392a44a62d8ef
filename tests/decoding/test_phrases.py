import itertools
import json
import math

import numpy as np
import pytest

from deepspeech_pt import InputError, Model
from deepspeech_pt.cli.transcribe import COMMAND
from deepspeech_pt.decoding import phrases
from deepspeech_pt.decoding.greedy import GreedyDecoder
from deepspeech_pt.decoding.phrases import PhraseDecoder
from deepspeech_pt.text.alphabet import Alphabet
from tests.decoding.cases import BYTES, LETTERS, TINY, best_text, mumble, noise, silence, speak
from tests.inference.support import MODEL, RECORDING, SPEECH, TEXT, write_manifest
from tests.support import run

LIGHTS = PhraseDecoder(LETTERS, ["on", "turn on", "turn on the light in the hall", "turn off"])


def best_paths(log_probs):
    """Each text's best score and its labels' first frames, from trying every path."""
    best = {}
    for path in itertools.product(range(len(TINY) + 1), repeat=len(log_probs)):
        starts = [t for t, c in enumerate(path) if c != TINY.blank and (not t or c != path[t - 1])]
        spelt = TINY.decode(path[t] for t in starts)
        text, first = spelt.strip(), len(spelt) - len(spelt.lstrip())
        score = sum(log_probs[t][c] for t, c in enumerate(path))
        found = score, starts[first : first + len(text)]
        best[text] = max(best.get(text, found), found)
    return best


@pytest.mark.parametrize("seed", range(8))
def test_scores_and_times_are_those_of_trying_every_path(seed, monkeypatch):
    monkeypatch.setattr(phrases, "_MARGIN_PER_LABEL", math.inf)
    monkeypatch.setattr(phrases, "_BASE_MARGIN", math.inf)
    listed = ["a", "b", "aa", "ab", "aab", "aba", "a b", "ab a", "b b a", "aaaa"]
    log_probs = noise(seed, 6, TINY)
    log_probs[:, 1:3] += 1.5  # so that some phrases beat silence
    best = best_paths((log_probs - np.logaddexp.reduce(log_probs, 1, keepdims=True)).tolist())
    expected = [text for text in listed if text in best and best[text][0] > best[""][0]]
    found = PhraseDecoder(TINY, listed).decode(log_probs, 99)
    assert [each.text for each in found] == sorted(expected, key=best.get, reverse=True)
    for each in found:
        assert each.score == pytest.approx(best[each.text][0], abs=1e-4)
        assert [token.frame for token in each.tokens] == best[each.text][1]


@pytest.mark.parametrize("text", LIGHTS.phrases)
def test_a_clear_phrase_has_the_words_of_greedy_decoding(text):
    log_probs = np.concatenate([silence(5), speak(f" {text} ").repeat(2, axis=0), silence(3)])
    found, greedy = LIGHTS.decode(log_probs)[0], GreedyDecoder(LETTERS).decode(log_probs)[0]
    assert found.text == text
    for word, expected in zip(found.words, greedy.words, strict=True):
        assert (word.start_frame, word.end_frame) == (expected.start_frame, expected.end_frame)
        assert word.confidence == pytest.approx(expected.confidence, abs=1e-5)


@pytest.mark.parametrize(
    "said", ["", "one", "turn", "do not turn on", "turn on the light in the room"]
)
def test_other_speech_gives_nothing(said):
    assert best_text(LIGHTS, speak(said, certainty=0.999)) == ""


def test_doubtful_speech_goes_to_the_phrase_but_doubtful_silence_does_not():
    assert best_text(LIGHTS, mumble("tern un", "turn on", share=0.9)) == "turn on"
    assert best_text(LIGHTS, silence(20, certainty=0.1)) == ""


def test_outputs_of_zero_probability_are_taken():
    log_probs = speak("turn on")
    assert best_text(LIGHTS, np.where(log_probs < -1, -np.inf, log_probs)) == "turn on"


@pytest.mark.parametrize(
    ("alphabet", "text"), [(BYTES, "žlutý 猫"), (Alphabet(("a", "n", "ng", "g")), "nganga")]
)
def test_labels_need_not_be_letters(alphabet, text):
    assert best_text(PhraseDecoder(alphabet, ["an", text]), speak(text, alphabet)) == text


def test_a_stream_gives_at_each_frame_what_the_clip_so_far_gives():
    log_probs, stream = mumble("turn on the", "turn of the", share=0.6), LIGHTS.stream()
    texts = []
    for end in range(1, len(log_probs) + 1):
        assert stream.partial(2, log_probs[end - 1 : 14]) == LIGHTS.decode(
            log_probs[: max(end - 1, 14)], 2
        )
        stream.feed(log_probs[end - 1 : end])
        assert stream.partial(2) == LIGHTS.decode(log_probs[:end], 2)
        texts.append(stream.partial()[0].text)
    assert (texts[0], texts[13], texts[-1]) == ("", "turn on", "")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("call", "must be a list"),
        (7, "must be a list"),
        ([], "at least one phrase"),
        (["", "?"], "at least one phrase"),
        (["call", 7], "Phrase 2: 7 is not text"),
        (["call", "room 7"], "Phrase 2: .*'room 7'.*DIGIT SEVEN"),
        (["a" * 1001], "Phrase 1: a phrase may have 1,000"),
        (itertools.repeat("a" * 999), "Phrase 501: .* the list 500,000"),
    ],
)
def test_a_bad_list_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        PhraseDecoder(LETTERS, given)


def test_a_model_takes_phrases_for_each_call():
    model, near = Model(MODEL), TEXT.replace("call", "cal")
    assert model.stt(SPEECH, phrases=["stop", near]) == near
    assert model.stt(SPEECH) == TEXT
    assert model.sttBatch([SPEECH, SPEECH[:0]], phrases=iter(["stop"])) == ["", ""]
    assert not list(model.sttSegments(SPEECH, phrases=["stop"]))
    stream = model.createStream(phrases=["stop", near])
    for piece in np.array_split(SPEECH, 7):
        stream.feedAudioContent(piece)
    streamed = stream.finishStreamWithMetadata().transcripts[0]
    whole = model.sttWithMetadata(SPEECH, phrases=[near]).transcripts[0]
    assert (streamed.text, streamed.tokens) == (near, whole.tokens)


@pytest.mark.slow
def test_the_command_reads_a_list_as_it_was_typed(tmp_path):
    path = tmp_path / "commands.txt"
    path.write_bytes('Stop!\r\n\r\n- "Please,  call Office." \r\nSTOP'.encode("utf-16"))
    printed = run("ds-transcribe", "--model", MODEL, "--phrases", path, RECORDING, "--json").stdout
    (transcript,) = json.loads(printed)["transcripts"]
    assert [word["word"] for word in transcript["words"]] == TEXT.split()


@pytest.mark.parametrize(
    ("content", "flags", "status", "message"),
    [
        ("stop\n", ["--scorer", "none"], 0, ""),
        ("stop\ngo\tstart\n", [], 2, "commands.txt, line 2 has two columns"),
        ('["stop", "go"]\n', [], 0, "read as one phrase"),
        ("stop, go\n", [], 0, "read as one phrase"),
        ("stop\n\ncafé\n", [], 2, "commands.txt, line 3: the model cannot write 'café'"),
        ("\n", [], 2, "at least one phrase"),
        ("stop\n", ["--hot_words", "go"], 2, "--phrases takes no"),
        ("stop\n", ["--scorer", "lm.scorer"], 2, "--phrases takes no"),
    ],
)
def test_the_command_prints_no_other_speech(tmp_path, capsys, content, flags, status, message):
    (path := tmp_path / "commands.txt").write_text(content, encoding="utf-8")
    arguments = ["--model", MODEL, "--phrases", path, "--audio", RECORDING, *flags]
    assert COMMAND.run(list(map(str, arguments))) == status
    output = capsys.readouterr()
    assert not output.out.strip() and message in " ".join(output.err.split())


def test_a_test_set_is_decoded_with_the_list(tmp_path, capsys):
    (path := tmp_path / "commands.txt").write_text("stop\n")
    manifest = write_manifest(tmp_path / "test.csv", [(RECORDING, TEXT)])
    assert COMMAND.run([f"--model={MODEL}", f"--phrases={path}", f"--test_files={manifest}"]) == 0
    assert "WER: 1.0" in capsys.readouterr().out
