import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Model
from deepspeech_pt.decoding.greedy import greedy_text
from deepspeech_pt.inference.runtime import OnnxRuntime
from deepspeech_pt.inference.vad_filter import VadFilter, filtered
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import (
    RATE,
    SPEECH,
    STEADY_SOUNDS,
    TEXT,
    cut,
    joined,
    steady,
    syllables,
)
from tests.support import FIXTURES, describe, random_checkpoint

LETTERS = Alphabet(tuple(" abcdefghijklmnopqrstuvwxyz"))
DESCRIPTION = describe(LETTERS)
HERTZ = DESCRIPTION.features.sample_rate


def sound(*spans, seconds):
    """Speech in those spans, over a faint hiss."""
    samples = steady("hiss", int(seconds * HERTZ), HERTZ, 1e-3)
    for start, end in spans:
        speech = syllables(end - start, HERTZ)
        samples[int(start * HERTZ) :][: len(speech)] += speech
    return samples


def written(words, samples):
    """A network's output that has each word's letters 0.06 s apart, from its time on."""
    labels = np.full(DESCRIPTION.output_frames(len(samples)), LETTERS.blank)
    for time, word in words.items():
        labels[round(time * 50) :][: 3 * len(word) : 3] = LETTERS.encode(word)
    return np.where(np.eye(LETTERS.blank + 1)[labels], 0, -20).astype(np.float32)


CASES = {
    "a pause": ([(0, 1), (1.6, 2.6)], {0.6: "basket", 1.7: "can"}, "basket can"),
    "a long sound": ([(0, 2.6)], {0.6: "bask", 1.7: "et"}, "basket"),
    "a late last letter": ([(0, 1)], {0.6: "fiv", 1.6: "e"}, "five"),
    "an early first letter": ([(3, 4)], {0: "f", 3.2: "ive"}, "five"),
    "noise on both sides": ([(3, 4)], {1: "a v ", 3.2: "go", 5.3: " a v"}, "go"),
    "noise between": ([(0, 1), (5, 6)], {0.5: "go", 3: "av", 5.1: "on"}, "go on"),
    "only noise": ([], {0: "six", 3: "a"}, ""),
}


@pytest.mark.parametrize("name", CASES)
def test_letters_follow_the_sound(name):
    spans, words, expected = CASES[name]
    samples = sound(*spans, seconds=6)
    assert greedy_text(filtered(written(words, samples), samples, DESCRIPTION), LETTERS) == expected


def test_an_ordinary_clip_is_not_touched():
    samples = sound((0.3, 1), (1.6, 2.6), seconds=3)
    log_probs = written({0.3: "basket ", 1.6: "can"}, samples)
    np.testing.assert_array_equal(filtered(log_probs, samples, DESCRIPTION), log_probs)


@given(name=st.sampled_from(list(CASES)), sizes=st.lists(st.integers(0, 9000), min_size=20))
def test_a_stream_gets_the_frames_of_its_whole_clip(name, sizes):
    spans, words, _ = CASES[name]
    samples = sound(*spans, seconds=6)
    log_probs, stream, whole = written(words, samples), *(VadFilter(DESCRIPTION) for _ in "ab")
    taken, fed, run = [], 0, 0
    for piece in cut(samples, sizes):
        stream.add(piece)
        ready = DESCRIPTION.output_frames(fed := fed + len(piece))
        stream.rest(log_probs[run:ready])
        taken.append(stream.take(log_probs[run:ready]))
        run = ready
    whole.add(samples)
    streamed = np.concatenate([*taken, stream.rest(log_probs[:0])])
    np.testing.assert_array_equal(streamed, whole.rest(log_probs))


@pytest.mark.slow
def test_a_model_puts_a_space_at_a_pause(tmp_path, monkeypatch):
    spans, words, expected = CASES["a pause"]
    samples, model = sound(*spans, seconds=3), Model(random_checkpoint(tmp_path, DESCRIPTION))
    script = np.pad(written(words, samples), [(0, 99), (0, 0)], "edge")
    monkeypatch.setattr(
        OnnxRuntime, "step", lambda _, inputs, state: (script[None, : inputs.shape[1] - 18], state)
    )
    assert model.stt(samples) == expected


@pytest.mark.parametrize("seconds", [1, 3, 31])
@pytest.mark.parametrize("kind", STEADY_SOUNDS)
def test_a_steady_sound_gives_no_words_in_a_clip_or_a_stream(model, kind, seconds):
    samples = steady(kind, seconds * RATE, RATE, 0.02)
    assert model.stt(samples) == ""
    for stream in (model.createStream(), model.createStream(min_pause=0.5)):
        for piece in np.array_split(samples, 5):
            stream.feedAudioContent(piece)
            assert stream.intermediateDecode() == ""
        assert stream.intermediateDecodeFlushBuffers() == ""
        assert stream.finishStream() == "" and stream.takeUtterances() == []


def test_hiss_that_sets_in_gives_no_words():
    model = Model(FIXTURES / "varied" / "quartznet.onnx")  # it writes letters whatever it hears
    rate = model.sampleRate()
    samples, _ = joined([steady("hiss", 3 * rate, rate, 0.02)], [0.5], rate)
    assert greedy_text(model.log_probs(samples), model.alphabet) != "" == model.stt(samples)


def test_tightly_cut_speech_is_heard(model):
    assert model.stt(SPEECH) == TEXT
    for start in range(0, 10_000, 2000):
        for length in (5000, 12_000, 19_000):
            clip = SPEECH[start : start + length]
            expected = model._recogniser.decoder.decode(model.log_probs(clip))[0].text
            assert model.stt(clip) == expected
            (segment,) = model.sttSegments(clip)
            assert segment.end_time - segment.start_time > 0.9 * length / RATE
