import numpy as np
import pytest

from deepspeech_pt import InputError, Model
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.keyword_stream import _Windows
from tests.inference.support import RATE, SPEECH, cut, joined, steady
from tests.support import FIXTURES

THREE, SPANS = joined([SPEECH] * 3, [0, 1.5, 4], RATE)


def heard(model, pieces, **options):
    """Each hit, with the seconds of audio that had been fed when it came."""
    stream, found, fed = model.createStream(**options), [], 0
    for piece in pieces:
        stream.feedAudioContent(piece)
        fed += len(piece) / options.get("sample_rate", RATE)
        found += [(hit, fed) for hit in stream.takeKeywords()]
    stream.finishStream()
    return found + [(hit, fed) for hit in stream.takeKeywords()]


def test_a_keyword_amid_other_speech_comes_once_and_soon(model):
    tenths = cut(THREE, [RATE // 10] * (len(THREE) // (RATE // 10)))
    found = heard(model, tenths, keywords=["Call", "zebra crossing"])
    assert [hit.text for hit, _ in found] == ["Call"] * 3
    word = model.sttWithMetadata(SPEECH).transcripts[0].words[1]
    for (hit, fed), (start, _) in zip(found, SPANS, strict=True):
        times = hit.start_time - start, hit.end_time - start
        assert times == pytest.approx((word.start_time, word.end_time), abs=0.15)
        assert 0 < fed - hit.end_time < 0.7 and 0.5 < hit.confidence <= 1


def test_neither_the_pieces_nor_the_utterances_change_the_hits(model):
    keywords = ["please call", "office"]
    whole = [hit for hit, _ in heard(model, [THREE], keywords=keywords)]
    assert [hit.text for hit in whole] == keywords * 3
    pieces = cut(THREE, np.random.default_rng(0).integers(0, 9000, 40))
    assert [hit for hit, _ in heard(model, pieces, keywords=keywords, min_pause=0.3)] == whole


def test_the_last_word_comes_with_the_end_and_the_text_is_unchanged(model):
    stream = model.createStream(keywords=["office"], sample_rate=2 * RATE)
    stream.feedAudioContent(SPEECH.repeat(2))
    assert stream.finishStream() == model.stt(SPEECH.repeat(2), sample_rate=2 * RATE)
    assert [hit.text for hit in stream.takeKeywords()] == ["office"]
    assert stream.takeKeywords() == model.createStream().takeKeywords() == []


def test_steady_sound_wakes_nothing_at_any_threshold(model):
    audio = [np.zeros(2 * RATE, np.float32)], [steady("hum", 6 * RATE, RATE, 0.05)]
    assert not any(heard(model, each, keywords=["a"], keyword_threshold=1e-6) for each in audio)
    assert heard(model, [SPEECH], keywords=["a"], keyword_threshold=1e-6)


def test_a_network_that_cannot_stream_is_heard_in_windows(model, monkeypatch):
    monkeypatch.setattr(type(model._acoustic), "streams", False)
    found = heard(model, [THREE], keywords=["please call"])
    assert [hit.start_time for hit, _ in found] == pytest.approx([s for s, _ in SPANS], abs=0.3)


def test_windows_give_each_frame_once_and_hold_little():
    acoustic = open_acoustic_model(FIXTURES / "varied" / "quartznet.onnx", threads=1)
    rate = acoustic.description.features.sample_rate
    samples = np.random.default_rng(0).normal(0, 0.1, 6 * rate).astype(np.float32)
    windows, frames = _Windows(acoustic), 0
    for piece in cut(samples, [rate // 3 + 7] * 17):
        windows.feed(piece)
        frames += len(windows.take())
        assert len(windows._samples) < 2.6 * rate
    assert frames + len(windows.rest()) == len(acoustic.log_probs(samples))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keywords": "call"}, "list of texts"),
        ({"keywords": ["café"]}, "U\\+00E9"),
        ({"keywords": ["call"], "keyword_threshold": 50}, "at most 1"),
    ],
)
def test_mistakes_are_named(exported, options, message):
    with pytest.raises(InputError, match=message):
        Model(exported).createStream(**options)
