"""Vosk's phrase_list allows any sequence of its words."""

import json

import numpy as np
import pytest

from deepspeech_pt.serving.grammar import WordGrammar
from deepspeech_pt.text.alphabet import Alphabet
from tests.inference.support import TEXT
from tests.serving.support import last_words
from tests.support import describe

ENGLISH = describe().alphabet


def heard(phrases, alphabet, *readings):
    """Of output in which these texts, of one length, are equally likely."""
    scores = np.zeros((2 * len(alphabet.encode(readings[0])), len(alphabet) + 1))
    scores[1::2, alphabet.blank] = 12
    for labels in map(alphabet.encode, readings):
        scores[range(0, len(scores), 2), labels] = 12
    grammar = WordGrammar(phrases, describe(alphabet))
    (best,) = grammar.decoder.decode(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
    return " ".join(grammar.masked(word.text) for word in best.words)


@pytest.mark.parametrize(
    ("phrases", "text"),
    [
        (["office one call two please three"], TEXT),
        (["Office!", "", " CALL\r", "Please,\tplease"], TEXT),
        (["please", "office", "[unk]"], "please [unk] office"),
        (["call [unk]"], "[unk] call [unk]"),
        (["[unk]", " "], TEXT),
    ],
)
def test_listed_words_come_in_any_order_and_others_as_unk(server, phrases, text):
    *partials, last = server.vosk(phrase_list=phrases)
    assert last["text"] == " ".join(word["word"] for word in last["result"]) == text
    assert any(reply["partial"] for reply in partials)
    if text != TEXT:
        assert {word for reply in partials for word in reply["partial"].split()} <= {*text.split()}


def test_without_unk_only_listed_words_come_out(server):
    words = server.vosk(phrase_list=["please", "tall", "office"])[-1]["text"].split()
    assert words[0] == "please" and words[-1] == "office" and "call" not in words


def test_alternatives_differ(server):
    found = server.vosk(phrase_list=["call", "[unk]"], max_alternatives=20)[-1]["alternatives"]
    texts = [each["text"] for each in found]
    assert texts[0] == "[unk] call [unk]" and len(set(texts)) == len(texts)


def test_a_word_that_the_model_cannot_write_is_left_out_and_named(server):
    first, *rest = server.vosk(phrase_list=["call 911", "office please", "x" * 500])
    assert "'911'" in first["warning"] and rest[-1]["text"] == TEXT
    assert not any("warning" in reply for reply in rest)


def test_a_list_past_the_limit_is_refused(server):
    with server.websocket() as client:
        client.send(json.dumps({"config": {"phrase_list": ["a"] * 60_000}}))
        assert last_words(client)[1] == 1009


@pytest.mark.parametrize(("first", "second"), [("cat", "bat"), ("bat", "cat")])
def test_a_listed_order_settles_doubt_but_forbids_no_other(first, second):
    phrases = [f"red {first}", f"blue {second}"]
    assert heard(phrases, ENGLISH, "red cat", "red bat") == f"red {first}"
    assert heard(phrases, ENGLISH, f"{second} red red") == f"{second} red red"


@pytest.mark.parametrize(
    ("alphabet", "phrases", "said", "text"),
    [
        (Alphabet.of_bytes(), ["да нет", "[unk]"], "нет дед да", "нет [unk] да"),
        (Alphabet.of_bytes(), ["开 灯", "关", "[unk]"], "灯关门开", "灯关 [unk] 开"),
        (Alphabet(tuple("开关灯门")), ["开 灯", "关", "[unk]"], "灯关门开", "灯关 [unk] 开"),
        (Alphabet((" ", "a", "n", "ng")), ["nga na"], "na nga nga", "na nga nga"),
    ],
)
def test_every_kind_of_alphabet_takes_a_list(alphabet, phrases, said, text):
    assert heard(phrases, alphabet, said) == text
