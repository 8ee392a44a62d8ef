"""Decoding in chunks."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from deepspeech_pt import Decoder, InputError
from deepspeech_pt.decoding.greedy import GreedyDecoder
from tests.decoding.cases import BYTES, LETTERS, SENTENCES, noise, noisy_speech, silence, speak

FRAMES_IN_320_MS = 16


@pytest.fixture(params=["greedy", "no scorer", "open_vocabulary", "closed_vocabulary"])
def decoder(request):
    if request.param == "greedy":
        return GreedyDecoder(LETTERS)
    scorer = None if request.param == "no scorer" else request.getfixturevalue(request.param)
    return Decoder(LETTERS, scorer, beam_width=40, hot_words={"new york": 5})


def chunks(log_probs, size=FRAMES_IN_320_MS):
    return np.split(log_probs, range(size, len(log_probs), size))


def talk(seed, sentences):
    """Noisy sentences with pauses between them, and their text."""
    rng = np.random.default_rng(seed)
    said = rng.choice(SENTENCES, sentences)
    parts = []
    for sentence in said:
        parts += [noisy_speech(rng, sentence + " ", spread=1), silence(rng.integers(60))]
    return np.concatenate(parts), " ".join(said)


@pytest.mark.parametrize("seed", range(3))
def test_any_chunks_equal_the_whole(decoder, seed):
    rng = np.random.default_rng(seed)
    log_probs = np.concatenate([talk(seed, 15 * seed + 1)[0], noise(seed, 200)])
    stream = decoder.stream()
    for chunk in np.split(log_probs, np.sort(rng.integers(len(log_probs), size=60))):
        stream.feed(chunk)
        stream.partial(3)
    assert stream.finish(5) == decoder.decode(log_probs, 5)


def test_a_partial_result_is_that_of_the_frames_so_far(decoder):
    log_probs = talk(0, 3)[0]
    stream, partials = decoder.stream(), []
    for chunk in chunks(log_probs):
        ahead = stream.partial(2, pending=chunk)
        stream.feed(chunk)
        partials.append(stream.partial(2))
        assert partials[-1] == ahead
    for count, partial in enumerate(partials, 1):
        assert partial == decoder.decode(log_probs[: count * FRAMES_IN_320_MS], 2)


def test_times_count_from_the_start_and_never_decrease(decoder):
    stream = decoder.stream()
    for chunk in chunks(np.concatenate([silence(3001), speak("please call the office")])):
        stream.feed(chunk)
        frames = [token.frame for token in stream.partial()[0].tokens]
        assert frames == sorted(frames) and all(frame >= 3001 for frame in frames)
    words = stream.finish()[0].words
    assert [word.start_frame - 3001 for word in words] == [0, 14, 24, 32]


@pytest.mark.parametrize("make", [Decoder, GreedyDecoder])
def test_an_unfinished_character_is_held_back(make):
    stream, texts = make(BYTES).stream(), []
    for chunk in chunks(speak("aя好", BYTES), 2):
        stream.feed(chunk)
        texts.append(stream.partial()[0].text)
    assert texts == ["a", "a", "aя", "aя", "aя", "aя好"]
    stream.feed(speak("好", BYTES)[:4])
    assert stream.finish()[0].text == "aя好"


@pytest.mark.parametrize("make", [Decoder, GreedyDecoder])
def test_characters_stay_whole_across_the_settled_part(make):
    text = " ".join(["好久不见", "привет"] * 60)
    stream = make(BYTES).stream()
    for chunk in chunks(speak(text, BYTES, certainty=0.99999), 77):
        stream.feed(chunk)
        assert text.startswith(stream.partial()[0].text)
    assert stream.finish()[0].text == text


def test_work_and_memory_stay_flat_for_an_hour(open_vocabulary):
    minute, said = talk(0, 40)
    minute = np.concatenate([minute, silence(3200 - len(minute))])
    stream = Decoder(LETTERS, open_vocabulary, beam_width=32).stream()
    search, work, held = stream._search, [0], []
    for _ in range(57):
        for chunk in chunks(minute):
            stream.feed(chunk)
            stream.partial()
        work.append(search.work)
        held.append(search.held)
    per_minute = np.diff(work)
    assert max(per_minute[-20:]) < 1.2 * per_minute[1]
    assert max(held[-20:]) < 1.5 * held[1]
    assert stream.finish()[0].text == " ".join([said] * 57)


def test_interleaved_and_threaded_streams_equal_their_offline_results(decoder):
    inputs = [talk(seed, 4)[0][:200] for seed in range(4)]
    expected = [decoder.decode(log_probs, 2) for log_probs in inputs]

    streams = [decoder.stream() for _ in inputs]
    for start in range(0, 200, 7):
        for stream, log_probs in zip(streams, inputs, strict=True):
            stream.feed(log_probs[start : start + 7])
    assert [stream.finish(2) for stream in streams] == expected

    def streamed(log_probs):
        stream = decoder.stream()
        for chunk in chunks(log_probs, 3):
            stream.feed(chunk)
            stream.partial()
        return stream.finish(2)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(streamed, inputs)) == expected


def test_a_refused_chunk_leaves_the_stream_as_it_was(decoder):
    first, second = np.split(speak("call me"), 2)
    stream = decoder.stream()
    stream.feed(first)
    with pytest.raises(InputError, match="NaN"):
        stream.feed(np.concatenate([second, second * np.nan]))
    stream.feed(second)
    with pytest.raises(InputError, match="n_best"):
        stream.finish(0)
    assert stream.finish() == decoder.decode(speak("call me"))


def test_a_finished_stream_says_so(decoder):
    stream = decoder.stream()
    assert stream.finish()[0].text == ""
    for use in (stream.finish, stream.partial, lambda: stream.feed(silence(1))):
        with pytest.raises(InputError, match="finished"):
            use()


def test_a_stream_outlives_its_decoder_and_scorer(open_vocabulary):
    stream = Decoder(LETTERS, open_vocabulary, hot_words={"zorblax": 5}).stream()
    gc.collect()
    stream.feed(speak("call zorblax now"))
    assert stream.finish()[0].text == "call zorblax now"
