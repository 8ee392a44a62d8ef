"""The search without a scorer, and what all decoders share."""

import itertools
import math
import pickle

import numpy as np
import pytest

from deepspeech_pt import Alphabet, Decoder, InputError
from deepspeech_pt.decoding.greedy import GreedyDecoder, greedy_text
from deepspeech_pt.decoding.hypothesis import Token
from tests.decoding.cases import (
    BYTES,
    LETTERS,
    TINY,
    exhaustive_search,
    frames_of,
    mumble,
    noise,
    silence,
    speak,
)

either_decoder = pytest.mark.parametrize("make", [Decoder, GreedyDecoder])


@pytest.mark.parametrize("spread", [0.1, 1, 3, 10])
def test_every_text_and_score_equals_exhaustive_search(spread):
    decoder = Decoder(TINY, beam_width=2000)
    for seed in range(12):
        log_probs = noise(seed, 1 + seed % 6, TINY, spread)
        expected = dict(exhaustive_search(log_probs, TINY))
        found = decoder.decode(log_probs, n_best=10_000)
        assert {each.text: each.score for each in found} == pytest.approx(expected, abs=1e-4)
        assert [each.score for each in found] == sorted((e.score for e in found), reverse=True)


@pytest.mark.parametrize("spread", [0.3, 1, 3])
def test_default_pruning_keeps_the_best_of_more_prefixes_than_fit(spread):
    alphabet = Alphabet(tuple(" abc"))
    for seed in range(3):
        log_probs = noise(seed, 7, alphabet, spread)
        text, score = exhaustive_search(log_probs, alphabet)[0]
        best = Decoder(alphabet).decode(log_probs)[0]
        assert (best.text, best.score) == (text, pytest.approx(score, abs=1e-2))


@pytest.mark.parametrize("beam_width", [8, 500])
def test_an_n_best_list_has_every_choice_of_doubtful_words_in_order(beam_width):
    doubts = [("cat", "cot", 0.6), ("bed", "bad", 0.7), ("pin", "pen", 0.8)]
    filler, parts, choices = " and then some more words ", [], []
    for likelier, other, share in doubts:
        parts += [mumble(likelier, other, share=share), speak(filler, certainty=0.9999)]
        choices.append([(likelier + filler, share), (other + filler, 1 - share)])
    expected = {
        "".join(text for text, _ in choice).strip(): sum(math.log(share) for _, share in choice)
        for choice in itertools.product(*choices)
    }
    found = Decoder(LETTERS, beam_width=beam_width).decode(np.concatenate(parts), n_best=8)
    assert [each.text for each in found] == sorted(expected, key=expected.get, reverse=True)
    assert {each.text: each.score for each in found} == pytest.approx(expected, abs=0.05)
    assert all(
        [t.frame for t in each.tokens] == [t.frame for t in found[0].tokens] for each in found
    )


@pytest.mark.parametrize("text", ["a", "a long and very clear sentence " * 30])
def test_clear_speech_still_has_alternatives(text):
    assert len(Decoder(LETTERS).decode(speak(text, certainty=1 - 1e-7), n_best=10)) == 10


def test_the_search_sums_alignments_where_greedy_takes_one():
    alphabet = Alphabet(("a",))
    log_probs = np.log([[0.4, 0.6], [0.4, 0.6]])
    best = Decoder(alphabet).decode(log_probs)[0]
    assert (best.text, best.score) == ("a", pytest.approx(math.log(1 - 0.36)))
    path = GreedyDecoder(alphabet).decode(log_probs)[0]
    assert (path.text, path.score) == ("", pytest.approx(math.log(0.36)))


def test_greedy_merges_repeats_and_drops_blanks():
    a, b, blank = *LETTERS.encode("ab"), LETTERS.blank
    assert greedy_text(frames_of([a, a, blank, a, b, b, blank]), LETTERS) == "aab"


@pytest.mark.parametrize("cutoff", [{"cutoff_top_n": 2}, {"cutoff_prob": 0.75}])
def test_cutoffs_leave_out_unlikely_labels(cutoff):
    log_probs = np.log([[0.05, 0.5, 0.15, 0.3]])
    assert [each.text for each in Decoder(TINY).decode(log_probs, 9)] == ["a", "", "b"]
    assert [each.text for each in Decoder(TINY, **cutoff).decode(log_probs, 9)] == ["a", ""]


@pytest.mark.parametrize("beam_width", [1, 2, 17])
def test_narrow_beams_follow_clear_speech(beam_width):
    found = Decoder(LETTERS, beam_width=beam_width).decode(speak("a good egg"), n_best=100)
    assert found[0].text == "a good egg"
    assert len(found) <= beam_width


@either_decoder
def test_tokens_and_words_have_their_frames(make):
    h, i, space, a, blank = *LETTERS.encode("hi a"), LETTERS.blank
    path = [blank, space, blank, h, h, blank, i, i, i, space, blank, space, a, blank, space]
    best = make(LETTERS).decode(frames_of(path))[0]
    assert best.text == "hi a"
    assert best.tokens == [Token("h", 3), Token("i", 6), Token(" ", 9), Token("a", 12)]
    assert [(w.text, w.start_frame, w.end_frame) for w in best.words] == [
        ("hi", 3, 9),
        ("a", 12, 13),
    ]


@either_decoder
def test_confidence_falls_only_for_the_doubtful_word(make):
    words = make(LETTERS).decode(mumble("the cat sat", "the cot sat", share=0.6))[0].words
    assert [word.confidence for word in words] == pytest.approx([1, 0.6, 1], abs=0.01)


def test_times_and_confidences_are_sound_in_every_hypothesis():
    for seed in range(10):
        for hypothesis in Decoder(LETTERS, beam_width=50).decode(noise(seed, 80, spread=3), 20):
            frames = [token.frame for token in hypothesis.tokens]
            assert frames == sorted(set(frames)) and frames[-1] < 80
            assert "".join(token.text for token in hypothesis.tokens) == hypothesis.text
            assert [word.text for word in hypothesis.words] == hypothesis.text.split()
            assert all(0 <= word.confidence <= 1 for word in hypothesis.words)


@either_decoder
@pytest.mark.parametrize("frames", [0, 1, 30_000])
def test_silence_is_empty_text(make, frames):
    best = make(LETTERS).decode(silence(frames, certainty=0.995))[0]
    assert (best.text, best.tokens, best.words) == ("", (), ())


@either_decoder
def test_bytes_become_characters(make):
    best = make(BYTES).decode(speak("да 好", BYTES))[0]
    assert best.tokens == [Token("д", 0), Token("а", 4), Token(" ", 8), Token("好", 10)]
    assert [(word.text, word.end_frame) for word in best.words] == [("да", 7), ("好", 15)]


@either_decoder
def test_any_bytes_give_valid_text(make):
    for seed in range(5):
        found = make(BYTES).decode(noise(seed, 30, BYTES, spread=6), n_best=10)
        assert len({each.text for each in found}) == len(found)
        for each in found:
            assert "".join(token.text for token in each.tokens) == each.text
            assert "\ufffd" not in each.text.encode().decode()


@either_decoder
def test_input_may_be_logits_of_any_float_type_or_layout(make):
    decoder, log_probs = make(LETTERS), speak("hello")
    expected = decoder.decode(log_probs)[0]
    strided = np.repeat(log_probs, 2, axis=0)[::2]
    for given in (log_probs + 7, log_probs.astype(np.float16), log_probs.tolist(), strided):
        best = decoder.decode(given)[0]
        assert (best.text, best.score) == ("hello", pytest.approx(expected.score, abs=1e-2))
    assert decoder.decode(np.where(log_probs > -1, 0, -np.inf))[0].text == "hello"


def spoilt(value, whole_frame=False):
    log_probs = speak("hello")
    log_probs[3, slice(None) if whole_frame else 5] = value
    return log_probs


@either_decoder
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (spoilt(np.nan), "Frame 3 .* NaN"),
        (spoilt(np.inf), "Frame 3 .* infinity"),
        (spoilt(-np.inf, whole_frame=True), "Frame 3 .* probability of 0"),
        (np.exp(speak("hello")), "Pass their logarithm"),
        (speak("hello").T, r"\[frames, 29\].* not \[29, 10\]"),
        (speak("hello")[None], "decode_batch"),
        (speak("hello")[0], r"not \[29\]"),
        ([[0.0], [0.0, 0.0]], "array of numbers"),
        ("hello", "array of numbers"),
        (None, "array of numbers"),
    ],
)
def test_bad_input_is_named(make, given, message):
    with pytest.raises(InputError, match=message):
        make(LETTERS).decode(given)


@pytest.mark.parametrize(
    "argument",
    [
        {"beam_width": 0},
        {"beam_width": 2.5},
        {"alpha": math.nan},
        {"alpha": -1},
        {"beta": "1"},
        {"unknown_word_penalty": -1},
        {"beam_margin": 0},
        {"cutoff_prob": 1.5},
        {"cutoff_top_n": 0},
        {"hot_words": ["paris"]},
        {"scorer": 5},
    ],
)
def test_bad_arguments_are_named(argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        Decoder(LETTERS, **argument)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_equals_its_items_in_order(threads):
    decoder = Decoder(LETTERS, beam_width=20)
    batch = [noise(seed, frames) for seed, frames in enumerate([30, 0, 1400, 1, 75, 30])]
    expected = [decoder.decode(item, 3) for item in batch]
    assert decoder.decode_batch(batch, 3, threads=threads) == expected
    assert decoder.decode_batch([], threads=threads) == []
    with pytest.raises(InputError, match=r"Batch item 2: Frame 3"):
        decoder.decode_batch([*batch[:2], spoilt(np.nan), *batch], threads=threads)


def test_hypotheses_pickle():
    found = Decoder(LETTERS).decode(speak("hi there"), 2)
    assert pickle.loads(pickle.dumps(found)) == found
