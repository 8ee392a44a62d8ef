"""Hot words and phrases."""

import math
from contextlib import suppress

import numpy as np
import pytest

from deepspeech_pt import Decoder, InputError
from deepspeech_pt.decoding.hot_words import DEFAULT_BOOST
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.text.rules import TextRules
from tests.decoding.cases import (
    BYTES,
    LETTERS,
    TINY,
    best_text,
    exhaustive_search,
    mumble,
    noise,
    scores_of,
    silence,
    speak,
)


@pytest.fixture(params=[None, "open_vocabulary", "closed_vocabulary"])
def scorer(request):
    return request.param and request.getfixturevalue(request.param)


def test_overlapping_phrases_equal_exhaustive_search():
    boosts = {"a": 1.5, "ab": -2, "a b": 4, "b a b": 2.5, "a a": 1}

    def paid(text):
        words = text.split()
        runs = [" ".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)]
        return sum(boosts.get(run, 0) for run in runs)

    decoder = Decoder(TINY, beam_width=2000, hot_words=boosts)
    for seed in range(5):
        log_probs = noise(seed, 6, TINY)
        expected = dict(exhaustive_search(log_probs, TINY, paid))
        assert scores_of(decoder, log_probs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("phrase", "text", "times"),
    [
        ("cat", "the cat sat on the mat", 1),
        ("the", "the cat sat on the mat", 2),
        ("at", "the cat sat", 0),
        ("new york", "we went to new york", 1),
        ("new york", "the new cat", 0),
    ],
)
def test_a_boost_is_paid_once_for_each_occurrence(scorer, phrase, text, times):
    heard = speak(text, certainty=0.99999)
    plain = Decoder(LETTERS, scorer).decode(heard)[0]
    boosted = Decoder(LETTERS, scorer, hot_words={phrase: 4}).decode(heard)[0]
    assert boosted.text == text
    assert boosted.score - plain.score == pytest.approx(4 * times, abs=1e-3)


@pytest.mark.parametrize("boost", [20, 100, 1e6])
@pytest.mark.parametrize("phrase", ["cat", "the cat", "zorblax", "to zorblax"])
def test_a_large_boost_leaves_the_other_words_whole(scorer, phrase, boost):
    text = f"please call {phrase} on the office bed now"
    heard = np.concatenate([silence(40), speak(text, certainty=0.999), silence(40)])
    assert best_text(Decoder(LETTERS, scorer, hot_words={phrase: boost}), heard) == text


def test_a_boost_wins_doubtful_audio_even_for_an_unknown_word(scorer):
    heard = mumble("call the doctor now", "call the dektor now", share=0.8)
    assert best_text(Decoder(LETTERS, scorer), heard) == "call the doctor now"
    decoder = Decoder(LETTERS, scorer, hot_words={"dektor": DEFAULT_BOOST})
    assert best_text(decoder, heard) == "call the dektor now"


def test_a_phrase_is_favoured_only_as_a_whole():
    decoder = Decoder(LETTERS, hot_words={"new york": 10})
    assert best_text(decoder, mumble("new fork", "new york")) == "new york"
    assert best_text(decoder, mumble("old fork", "old york")) == "old fork"


def test_a_negative_boost_discourages(scorer):
    heard = mumble("the cat", "the mat")
    assert best_text(Decoder(LETTERS, scorer), heard) == "the cat"
    assert best_text(Decoder(LETTERS, scorer, hot_words={"cat": -10}), heard) == "the mat"


def test_a_script_without_spaces_needs_no_word_boundary():
    decoder = Decoder(BYTES, hot_words={"北京": 10})
    assert best_text(decoder, mumble("去背京吧", "去北京吧", BYTES)) == "去北京吧"


def test_hot_words_are_normalised_like_transcripts():
    rules = TextRules(replacements=(("7", "seven"),))
    decoder = Decoder(LETTERS, hot_words={" O’Neil-7! ": 10}, text_rules=rules)
    assert best_text(decoder, mumble("o'neal sevin", "o'neil seven")) == "o'neil seven"


@pytest.mark.parametrize(
    ("hot_words", "message"),
    [
        ({"café": 5}, "cannot write the hot word 'café'.*'é'"),
        ({"?!": 5}, "no letters"),
        ({7: 5}, "no letters"),
        ({"cat": math.nan}, "boost of 'cat'"),
        ({"cat": "high"}, "boost of 'cat'"),
    ],
)
def test_bad_hot_words_are_named(hot_words, message):
    with pytest.raises(InputError, match=message):
        Decoder(LETTERS, hot_words=hot_words)


def test_the_flag_takes_deepspeechs_form():
    settings = DecoderSettings(hot_words=("paris:7.5", "new york : -2", "rome"))
    assert settings.boosts() == {"paris": 7.5, "new york": -2, "rome": DEFAULT_BOOST}


@pytest.mark.parametrize("entry", ["paris:", "paris:high", ":5", "paris:nan"])
def test_a_malformed_flag_is_named(entry):
    with pytest.raises(InputError, match="--hot_words takes word:boost"):
        DecoderSettings(hot_words=(entry,))


def boosts_in(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return DecoderSettings(hot_words=(str(path),)).with_hot_word_files_read().boosts()


@pytest.mark.parametrize(
    "content",
    [
        "paris:7.5\nnew york\nuh : -2",
        "\ufeff# Places\r\n\r\n- paris:7.5 \r\n- new\xa0york\r\n- uh:-2\r\n",
        "paris\t7.5\nnew york\t\nuh\t-2\n".encode("utf-16"),
        'paris,7.5\n"new york",\n,\nuh, -2\n',
        "Terms, week 2;;\n;;\nBoost;Note;Term\n7,5;a city;paris\n;;new york\n-2;;uh\n",
    ],
    ids=["typed", "a list from Windows", "Unicode text", "CSV", "a European spreadsheet"],
)
def test_a_file_of_terms_is_read_however_it_was_saved(tmp_path, content):
    expected = {"paris": 7.5, "new york": DEFAULT_BOOST, "uh": -2}
    assert boosts_in(tmp_path / "terms", content) == expected


@pytest.mark.parametrize("content", ["paris, rome", "Word\nparis\nrome", "1. paris\n2. rome"])
def test_a_file_needs_no_boosts(tmp_path, content):
    assert list(boosts_in(tmp_path / "terms.txt", content)) == ["paris", "rome"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("paris\n\nrome:high", "line 3: this is not a term"),
        ("paris,france\nrome,italy", "line 1: this is not a term"),
        ("paris 7\nrome 5", "line 1: the number may be a boost"),
        ("# none yet\n", "has no terms"),
        ("a\n" * 250_001, "over 500,000 characters"),
    ],
    ids=range(5),
)
def test_a_doubtful_file_of_terms_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        boosts_in(tmp_path / "terms.txt", content)


def test_what_a_client_sends_names_no_file(tmp_path):
    (path := tmp_path / "terms.txt").write_text("private")
    with suppress(InputError):  # on Windows, for the drive's colon
        assert "private" not in DecoderSettings(hot_words=(str(path),)).boosts()
