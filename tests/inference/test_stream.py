import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, zip_longest

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Model
from deepspeech_pt.audio.reading import resample
from deepspeech_pt.inference.runtime import OnnxRuntime
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.stream import OnlineStream, advance
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import RATE, SPEECH, TEXT, cut, joined, syllables
from tests.support import FIXTURES, describe, random_checkpoint

CHUNK = int(0.32 * RATE)


def summary(metadata):
    return [(c.text, pytest.approx(c.confidence, abs=1e-3), c.tokens) for c in metadata.transcripts]


def chunks(samples, size=CHUNK):
    return [samples[start : start + size] for start in range(0, len(samples), size)]


@given(sizes=st.lists(st.integers(0, 6000), max_size=10), with_scorer=st.booleans())
@pytest.mark.slow
def test_streamed_equals_offline_whatever_is_asked_on_the_way(model, scorer, sizes, with_scorer):
    if with_scorer:
        model.enableExternalScorer(scorer)
    else:
        model.disableExternalScorer()
    stream, fed = model.createStream(), 0
    for piece in cut(SPEECH, sizes):
        stream.feedAudioContent(piece)
        fed += len(piece)
        if len(piece) % 2:
            stream.intermediateDecode()
        if len(piece) % 3:
            assert stream.intermediateDecodeFlushBuffers() == model.stt(SPEECH[:fed])
    assert summary(stream.finishStreamWithMetadata(2)) == summary(model.sttWithMetadata(SPEECH, 2))


def test_only_a_flush_includes_the_last_sounds(model):
    stream = model.createStream()
    stream.feedAudioContent(SPEECH[: int(1.15 * RATE)])
    flushed = stream.intermediateDecodeWithMetadataFlushBuffers().transcripts[0]
    waiting = stream.intermediateDecodeWithMetadata().transcripts[0]
    assert 0 < len(waiting.tokens) < len(flushed.tokens)
    assert flushed.text == stream.finishStream()


def test_a_stream_at_another_rate_equals_offline(model):
    samples, rate = soundfile.read(FIXTURES / "mfcc" / "speech_48000.wav", dtype="int16")
    stream = model.createStream(sample_rate=rate)
    for piece in chunks(samples, 777):
        stream.feedAudioContent(piece.tobytes())
    expected = model.sttWithMetadata(samples, sample_rate=rate)
    assert summary(stream.finishStreamWithMetadata()) == summary(expected)


def test_a_buffer_may_be_reused_after_feeding(model):
    stream, buffer = model.createStream(), np.zeros(300, np.float32)
    for piece in chunks(SPEECH, len(buffer)):
        buffer[: len(piece)] = piece / 32768
        stream.feedAudioContent(buffer[: len(piece)])
    assert summary(stream.finishStreamWithMetadata()) == summary(model.sttWithMetadata(SPEECH))


def test_times_count_from_the_start_and_never_decrease(model):
    stream = model.createStream()
    for piece in chunks(np.concatenate([np.zeros(3 * RATE, np.int16), SPEECH, SPEECH])):
        stream.feedAudioContent(piece)
        tokens = stream.intermediateDecodeWithMetadata().transcripts[0].tokens
        times = [token.start_time for token in tokens]
        assert times == sorted(times)
    assert 3 + len(SPEECH) / RATE < times[-1] < 3 + 2 * len(SPEECH) / RATE


def test_interleaved_and_threaded_streams_each_equal_offline(model):
    clips = [SPEECH[2000 * number :] for number in range(6)]
    expected = [summary(model.sttWithMetadata(clip)) for clip in clips]
    streams = [model.createStream() for _ in clips]
    for pieces in zip_longest(*map(chunks, clips), fillvalue=SPEECH[:0]):
        for stream, piece in zip(streams, pieces, strict=True):
            stream.feedAudioContent(piece)
    assert [summary(stream.finishStreamWithMetadata()) for stream in streams] == expected

    def streamed(clip):
        stream = model.createStream()
        for piece in chunks(clip, 500):
            stream.feedAudioContent(piece)
            stream.intermediateDecode()
        return summary(stream.finishStreamWithMetadata())

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(streamed, clips)) == expected


def test_a_stream_keeps_the_decoding_that_it_started_with(model):
    stream = model.createStream()
    model.addHotWord("call", -50)
    stream.feedAudioContent(SPEECH)
    assert stream.finishStream() == TEXT != model.stt(SPEECH)


@pytest.mark.parametrize("ending", ["finishStream", "finishStreamWithMetadata", "freeStream"])
def test_an_ended_stream_raises_runtime_error(model, ending):
    stream = model.createStream()
    getattr(stream, ending)()
    with pytest.raises(RuntimeError, match="has ended"):
        stream.feedAudioContent(SPEECH)
    for method in ("intermediateDecode", "finishStream", "freeStream"):
        with pytest.raises(RuntimeError, match="has ended"):
            getattr(stream, method)()


def test_bytes_mode_holds_an_unfinished_character_back(tmp_path, monkeypatch):
    alphabet = Alphabet.of_bytes()
    model = Model(random_checkpoint(tmp_path, describe(alphabet)))
    script = iter([*[alphabet.blank] * 25, *alphabet.encode("да語")[:-1], *[alphabet.blank] * 99])

    def scripted(self, features, state):
        labels = list(islice(script, features.shape[1] - 18))
        return np.where(np.eye(256)[labels], 0, -30).astype(np.float32)[None], state

    monkeypatch.setattr(OnnxRuntime, "step", scripted)
    stream, partials = model.createStream(), []
    stream.feedAudioContent(SPEECH[: 512 + 33 * 320])
    for _ in range(6):  # one frame, and so one byte, each
        stream.feedAudioContent(SPEECH[:320])
        partials.append(stream.intermediateDecode())
    assert partials == ["", "д", "д", "да", "да", "да"]
    assert stream.finishStream() == "да"


@pytest.mark.slow
def test_memory_stays_flat_in_a_long_stream(model):
    stream, pieces = model.createStream(), chunks(np.tile(SPEECH, 40))

    def memory_after_a_minute():
        for piece in pieces:
            stream.feedAudioContent(piece)
            stream.intermediateDecodeWithMetadata()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, *_, last = (memory_after_a_minute() for _ in range(4))
    finally:
        tracemalloc.stop()
    characters = len(stream.finishStream())
    assert last - first < 32 * characters + 20_000  # a minute of features alone is 300,000 bytes


@pytest.mark.parametrize(
    "arrange",
    [
        lambda piece: piece[None],
        lambda piece: np.stack([piece, piece]),
        lambda piece: np.stack([piece, piece], axis=1),
        lambda piece: np.stack([piece, -piece], axis=1) if len(piece) > 8 else piece,
    ],
    ids=["[1, n]", "[2, n]", "[n, 2]", "opposite polarity"],
)
def test_a_chunk_of_few_samples_is_not_taken_for_channels(model, arrange):
    stream = model.createStream()
    for piece in cut(SPEECH, [5000, 1, 2, 3, 8]):
        stream.feedAudioContent(arrange(piece))
    assert summary(stream.finishStreamWithMetadata()) == summary(model.sttWithMetadata(SPEECH))


@pytest.mark.parametrize("rate", [RATE, 16000])
def test_a_stream_reports_each_utterance_as_it_ends(model, rate):
    recording, spans = joined([SPEECH] * 3, [0, 1, 4], RATE)
    recording = resample(recording / np.float32(32768), RATE, rate)
    stream, heard = model.createStream(sample_rate=rate, min_pause=0.5), []
    for number, piece in enumerate(chunks(recording, rate // 10), 1):
        stream.feedAudioContent(piece)
        heard += [(utterance, number / 10) for utterance in stream.takeUtterances()]
    last = stream.finishStreamWithMetadata().transcripts[0]
    assert len(heard) == 2 and stream.takeUtterances() == []
    for (utterance, when), (start, end) in zip([*heard, (last, spans[2][1])], spans, strict=True):
        part = slice(round(utterance.start_time * RATE), round(utterance.end_time * RATE))
        assert utterance.text == model.stt(resample(recording, rate, RATE)[part])
        assert when <= end + 0.7
        assert start - 0.15 <= utterance.start_time <= utterance.words[0].start_time < end
        assert utterance.words[-1].end_time <= utterance.end_time <= end + 0.35


def test_a_model_that_cannot_stream_answers_at_each_pause():
    model = Model(FIXTURES / "varied" / "quartznet.onnx")
    clip = syllables(1, model.sampleRate())
    recording, _ = joined([clip] * 3, [0, 1, 1], model.sampleRate())
    stream = model.createStream(min_pause=0.5)
    stream.feedAudioContent(recording)
    assert stream.intermediateDecode() == "" != stream.intermediateDecodeFlushBuffers()
    texts = [stream.finishStream(), *(each.text for each in stream.takeUtterances())]
    assert texts == [model.stt(clip)] * 3


def test_hot_words_hold_for_one_call_and_join_the_models(model):
    against = {"call": -50}
    stream = model.createStream(hot_words=against)
    assert model.stt(SPEECH) == TEXT
    stream.feedAudioContent(SPEECH)
    assert stream.finishStream() == model.stt(SPEECH, hot_words=against) != TEXT
    model.addHotWord("please", -50)
    assert not {"please", "call"} & {*model.stt(SPEECH, hot_words=against).split()}
    with pytest.raises(RuntimeError, match="no phrase list"):
        model.stt(SPEECH, phrases=[TEXT], hot_words=against)


@pytest.mark.parametrize("pauses", [None, PauseSettings(split_above=0)])
@pytest.mark.parametrize("name", ["deepspeech", "conformer"])
def test_online_streams_in_a_batch_each_get_what_they_would_alone(model, name, pauses, monkeypatch):
    if name == "conformer":
        model = Model(FIXTURES / "released" / "0.2.0" / "conformer-streaming")
        model.setBeamWidth(2)  # on a random model's flat outputs, rounding sways a full beam
    runtime, sizes = model._acoustic.runtime, []
    recording = joined([SPEECH] * 2, [0, 1], RATE)[0] / np.float32(32768)
    feeds = [chunks(recording[3000 * n :], 5000 + 4000 * n) for n in range(3)]

    def results(is_batched):
        streams, found = [OnlineStream(model._recogniser, RATE, pauses) for _ in feeds], []
        for pieces in zip_longest(*feeds, fillvalue=recording[:0]):
            for online, piece in zip(streams, pieces, strict=True):
                online.feed(piece)
            if is_batched:
                advance(streams, flushed=streams[1:])
            for online in streams:
                found += [*online.take_ended(), online.partial(flush=True)]
        return [*map(summary, found + [last for each in streams for last in each.finish()])]

    def step(features, state, original=runtime.step):
        sizes.append(len(features))
        return original(features, state)

    alone = results(is_batched=False)
    monkeypatch.setattr(runtime, "step", step)
    assert results(is_batched=True) == alone and max(sizes) == 3
