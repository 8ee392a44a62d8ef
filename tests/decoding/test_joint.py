"""The published tiny Whisper, beside CTC outputs that are made to order."""

import math
from itertools import pairwise

import numpy as np
import pytest

from deepspeech_pt.checkpoints.whisper_file import JointWeights
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.joint import Joint, JointDecoder
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from tests.decoding.support import demo_clip, frames_spelling
from tests.support import ENGLISH, KENLM

pytestmark = [pytest.mark.download, pytest.mark.slow]

ALPHABET, USUAL = Alphabet.from_file(ENGLISH), JointWeights(0.1, 0.2, 0.2)
SAMPLES, SAID = demo_clip(2)  # find five eggs and my chair


@pytest.fixture
def decode(tiny_whisper):
    def decoded(heard, weights=USUAL, samples=SAMPLES, alphabet=ALPHABET, rules=(), **options):
        search = WhisperSearch(tiny_whisper, "en", alphabet, TextRules(replacements=rules))
        decoder = JointDecoder(Decoder(alphabet, **options), Joint(search, weights))
        frames = frames_spelling(heard, alphabet, math.ceil(len(samples) / 320))
        return decoder.decode_audio(samples, frames, 3)

    return decoded


def test_whisper_mends_the_spelling_and_ctc_gives_the_times(decode):
    best, *others = decode("fynd five egs and my chare")
    assert best.text == SAID == "".join(token.text for token in best.tokens)
    assert all(other.score <= best.score and other.text != SAID for other in others)
    frames = math.ceil(len(SAMPLES) / 320)
    assert [word.start_frame for word in best.words] == [
        n * frames // 26 for n in (0, 5, 10, 14, 18, 21)
    ]
    confidence = {word.text: word.confidence for word in best.words}
    assert 0 < confidence["chair"] < confidence["my"] <= 1


def test_a_hot_word_that_whisper_would_never_write_is_written(decode):
    heard = "find five ecks and my chair"
    assert "ecks" not in decode(heard)[0].text
    assert decode(heard, hot_words={"ecks": 12})[0].text == heard
    assert decode(SAID, hot_words={"zebra": 10})[0].text == SAID


def test_a_closed_vocabulary_holds(decode):
    words = decode(SAID, scorer=KENLM / "digits.scorer")[0].text.split()
    assert "five" in words and set(words) <= set((KENLM / "digits.txt").read_text().split())


@pytest.mark.parametrize("weights", [USUAL, JointWeights()])
def test_the_users_replacements_spell_whispers_text(decode, weights):
    wanted = SAID.replace("ch", "tsh")
    assert decode(wanted, weights, rules=(("ch", "tsh"),))[0].text.endswith("my tshair")


def test_a_letter_that_training_never_saw_can_be_written(decode):
    alphabet = Alphabet(tuple(label for label in ALPHABET.labels if label != "v"))
    assert decode(SAID.replace("v", "f"), alphabet=alphabet)[0].text == SAID


def test_labels_of_several_letters_and_bytes(decode):
    assert decode(SAID, alphabet=Alphabet((*ALPHABET.labels, "ch", "gg")))[0].text == SAID
    assert decode(SAID, JointWeights(0.5), alphabet=Alphabet.of_bytes())[0].text == SAID


def test_numbers_are_spelt_out_unless_the_alphabet_has_digits(tiny_whisper):
    (digit,) = tiny_whisper.tokens_by_spelling[b" 5"]
    assert digit in WhisperSearch(tiny_whisper, "en", ALPHABET)._shorthand
    with_digit, ruled = Alphabet((*ALPHABET.labels, "5")), TextRules(replacements=(("5", "five"),))
    assert digit not in WhisperSearch(tiny_whisper, "en", with_digit)._shorthand
    assert digit not in WhisperSearch(tiny_whisper, "en", ALPHABET, ruled)._shorthand


def test_noise_gets_no_text_even_where_ctc_writes_a_letter(decode):
    noise = np.random.default_rng(0).normal(0, 0.003, 48000).astype(np.float32)
    assert decode("", samples=noise)[0].text == decode("u", samples=noise)[0].text == ""


def test_stock_whisper_needs_nothing_of_ctc(decode, tiny_whisper):
    (best,) = decode("zz", JointWeights())
    assert best.text == WhisperSearch(tiny_whisper, "en", ALPHABET).transcribe(SAMPLES)[0] != ""
    assert all(a.start_frame < b.start_frame for a, b in pairwise(best.words))


def test_a_clip_longer_than_the_window(tiny_whisper):
    samples = np.concatenate([SAMPLES, np.zeros(40 * 16000, np.float32), SAMPLES])
    frames = frames_spelling(SAID, ALPHABET, len(SAMPLES) // 320)
    gap = math.ceil(len(samples) / 320) - 2 * len(frames)
    frames = np.concatenate([frames, frames_spelling("", ALPHABET, gap, 1e-6), frames])
    joint = Joint(WhisperSearch(tiny_whisper, "en", ALPHABET), USUAL)
    (best,) = JointDecoder(Decoder(ALPHABET), joint).decode_audio(samples, frames)
    assert (
        best.text == f"{SAID} {SAID}"
        and best.words[6].start_frame == len(frames) - len(SAMPLES) // 320
    )
