"""Canonically equivalent spellings are one spelling."""

import json
from itertools import product
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt import Alphabet, Decoder
from deepspeech_pt.cli import check
from deepspeech_pt.decoding.phrases import PhraseDecoder
from deepspeech_pt.text.equivalence import Respeller
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from tests.decoding.cases import best_text, mumble, speak
from tests.support import FIXTURES

AS_TYPED = TextRules(normalize=False)
TYPED = {
    "Arabic": "\u062c\u064e\u0627\u0653\u0621\u064e \u0631\u064e\u0628\u0651\u064f\u0623",
    "Hebrew": "\ufb2a\u05b8\u05dc\ufb4b\u05dd \u05d1\u05bc\u05b0",
    "Vietnamese": "vi\u00ea\u0323t ngu\u031b\u01a1\u0300i",
    "Yoruba": "\u00e8\u0323k\u00f3\u0323 \u1ecdba",
    "Hangul jamo": normalize("NFD", "한국 말"),
    "Hindi with whole nukta letters": "\u095b\u0930\u093e \u0928\u093c\u0940",
    "Tamil vowels in parts": "\u0b95\u0bc6\u0bbe\u0b9f\u0bc1",
    "Greek with oxia": "\u03ba\u03b1\u03bb\u1f71\u037e",
}
PIECES = ["e", "g", "\u0323", "\u0301", "\u0302", "é", "ẹ", "ê", "ệ", "ế", "ẹ́", "eg", "ǵ", "\u0341"]


def own_alphabet(text):
    return Alphabet(tuple(sorted({" ", *text})))


def forms_of(text):
    return [text, normalize("NFC", text), normalize("NFD", text)]


@pytest.mark.parametrize("script", TYPED)
@pytest.mark.parametrize("rules", [TextRules(), AS_TYPED], ids=["default", "as typed"])
def test_an_alphabet_of_a_texts_characters_spells_it_in_every_form(script, rules):
    alphabet = own_alphabet(TYPED[script])
    fitted = set(map(Normaliser(alphabet, rules), forms_of(TYPED[script])))
    assert len(fitted) == 1 or rules is AS_TYPED
    for text in fitted:
        assert not alphabet.unknown(text)
        assert normalize("NFD", text) == normalize("NFD", TYPED[script])


@given(
    st.lists(st.sampled_from(PIECES), min_size=1, unique=True),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=2),
)
def test_the_spellings_are_those_that_trying_every_sequence_of_labels_finds(labels, pieces):
    labels, parts = labels[:6], normalize("NFD", "".join(pieces))[:5]
    sequences = (each for n in range(len(parts)) for each in product(labels, repeat=n + 1))
    expected = {text for text in map("".join, sequences) if normalize("NFD", text) == parts}
    alphabet = Alphabet(tuple(labels))
    respell = Respeller(alphabet)
    assert set(respell.spellings(parts)) == expected
    assert respell.is_ambiguous or len(expected) <= 1
    composed = normalize("NFC", parts)
    if not alphabet.unknown(composed):
        assert Normaliser(alphabet)(parts) == composed
    elif expected:
        assert Normaliser(alphabet)(parts) in expected


def test_only_what_no_form_can_spell_is_named():
    alphabet = Alphabet(tuple(" ce\u0301"))
    assert alphabet.unknown(Normaliser(alphabet)("Céçè!")) == ["ç", "è"]


def test_a_heap_of_marks_is_not_searched():
    marks = "".join(map(chr, range(0x5B0, 0x5BE)))
    text = "é" + marks * 200
    assert Respeller(Alphabet(tuple("e\u0301" + marks)))(text) == text


@pytest.mark.parametrize("script", TYPED)
def test_phrases_and_hot_words_are_taken_in_every_form(script):
    word = TYPED[script].split()[0]
    alphabet = own_alphabet(word + "x")
    said = Normaliser(alphabet)(word)
    doubtful = mumble("x" + said[1:], said, alphabet, 0.8)
    for form in forms_of(word):
        assert best_text(PhraseDecoder(alphabet, [form]), speak(said, alphabet)) == said
        assert best_text(Decoder(alphabet, hot_words={form: 5}), doubtful) == said


def test_hot_words_and_phrases_are_found_in_the_order_that_a_model_learnt_as_typed():
    said = "\u0631\u0628\u0651\u064f"
    alphabet = own_alphabet(said + "x")
    decoder = Decoder(alphabet, hot_words={normalize("NFC", said): 5}, text_rules=AS_TYPED)
    assert best_text(decoder, mumble("x" + said[1:], said, alphabet, 0.8)) == said
    phrases = PhraseDecoder(alphabet, [normalize("NFC", said)], AS_TYPED)
    assert best_text(phrases, speak(said, alphabet)) == said


def test_ds_check_refuses_no_row_for_the_alphabet_of_its_own_characters(tmp_path, capsys):
    speech = FIXTURES / "mfcc" / "speech_16000.wav"
    for text in TYPED.values():
        (manifest := tmp_path / "m.csv").write_text(f"path,text\n{speech},{text}\n", "utf-8")
        (labels := tmp_path / "alphabet.txt").write_text(own_alphabet(text).to_text(), "utf-8")
        assert check.COMMAND.run([str(manifest), f"--alphabet_config_path={labels}", "--json"]) == 0
        trained_on = json.loads(capsys.readouterr().out)["transcript"]
        assert normalize("NFD", trained_on) == normalize("NFD", text)
