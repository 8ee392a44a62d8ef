import json
import re

import pytest

from deepspeech_pt import InputError
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.text.written_counts import learn_written_form
from deepspeech_pt.text.written_form import WrittenForm
from tests.support import FIXTURES

TYPED = [
    "Then I moved to New York.",
    "We run Kubernetes on a new server.",
    "She said I should see New York.",
    "The new plan is from Mr. Smith.",
    "Ask Mr. Jones about a new iPhone.",
    "What is new?",
    "What did I say?",
    "What do we run?",
]


def plain(text):
    return re.sub("[.?¿।]", "", Normaliser()(text).lower())


def learnt(lines):
    alphabet = Alphabet(tuple(sorted(set(plain(" ".join(lines))))))
    return learn_written_form(lines, alphabet, TextRules())


def test_words_are_spelt_as_within_a_sentence():
    form, heard = learnt(TYPED), "then i see new york mr smith the new kubernetes iphone zebra"
    spelt = "then I see New York Mr. Smith the new Kubernetes iPhone zebra"
    assert " ".join(form.spelt(heard.split())) == spelt
    assert [form.capitalised(word) for word in ("then", "iPhone")] == ["Then", "iPhone"]
    assert (form.marks_for("what"), form.marks_for("we")) == (["", "?"], ["", "."])


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_text_that_was_normalised_already_teaches_nothing(case):
    assert not learnt([case(plain(line)) for line in TYPED])


def test_arabic_marks_come_back_in_the_typed_order_also_in_new_words():
    shadda, fatha = "\u0651", "\u064e"
    form, new = learnt([f"رب{shadda}{fatha} حق{shadda}{fatha}"]), f"حب{shadda}{fatha}"
    assert Normaliser()(new) != new
    assert form.spelt([Normaliser()(new)]) == [new]


def test_each_script_keeps_its_own_marks_and_capitals():
    assert learnt(["यह घर है।", "वह पानी है।"]).marks_for("यह") == ["", "।"]
    assert learnt(["¿Qué es?", "¿Qué hay?", "¿Qué pasa?"]).marks_for("qué") == ["¿", "?"]


def test_a_short_verb_that_ends_sentences_in_paragraphs_is_no_abbreviation():
    form = learnt([f"Ali {a} dedi. Sonra {a} geldi. Biz {a} gittik." for a in ("ev", "su", "el")])
    assert form.spelt(["dedi"]) == ["dedi"] and form.last["dedi"] > 0


def test_the_released_sample_opens():
    form = WrittenForm.read(FIXTURES / "released" / "0.3.0" / "transcripts.written")
    assert form.spelt(["new", "york", "i"]) == ["New", "York", "I"] and form.marks


def test_no_pair_of_words_that_one_sentence_alone_has_is_kept():
    stored = learnt(
        [*TYPED, *["My doctor is Will Rose.", "It will be a rose."] * 3, "Then we will see a rose."]
    ).to_json()
    assert "will rose" not in stored.lower() and "new york" in stored


@pytest.mark.parametrize(
    "change", [{"words": {"a": 1}}, {"length": [1, 0]}, {"marks": {"a": ["", "."]}}, {"x": 1}]
)
def test_a_damaged_file_is_named(tmp_path, change):
    (file := tmp_path / "model.written").write_text(learnt(TYPED).to_json())
    assert WrittenForm.read(file).to_json() == file.read_text()
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=r"model\.written is damaged"):
        WrittenForm.read(file)
