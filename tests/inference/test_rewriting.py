import pytest

from deepspeech_pt.inference.rewriting import Rewriter, output_rules
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.text.written_form import WrittenForm
from tests.support import describe

FORM = WrittenForm(words={"i": "I"}, marks={"": ["", "."]}, capitals={}, length=(1.3, 0.6))


def spoken(text, start=0.0, speaker=None):
    """Each word lasts 0.3 s, and a | is a pause of a second."""
    words, now = [], start
    for word in text.split():
        words += [] if word == "|" else [WordMetadata(word, now, now + 0.3)]
        now += 1 if word == "|" else 0.3
    return Segment(start, now, words, speaker)


@pytest.fixture
def rules(tmp_path):
    def read(content):
        (tmp_path / "rules.txt").write_text(content, encoding="utf-8")
        return output_rules(tmp_path / "rules.txt", describe())

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("so i went | it was late and dark", "So I went. It was late and dark."),
        ("so i went it was | late and dark", "So I went it was. Late and dark."),
    ],
)
def test_a_pause_ends_a_sentence(text, expected):
    assert Rewriter(FORM)([spoken(text)])[0].text == expected


def test_a_speakers_sentence_goes_on_past_anothers_line():
    lines = [spoken("so i", 0, "a"), spoken("yes", 0.3, "b"), spoken("went home", 0.6, "a")]
    assert [line.text for line in Rewriter(FORM)(lines)] == ["So I", "Yes.", "went home."]
    assert Rewriter(FORM)(lines[2:], before="So I")[0].text == "went home."


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("cat -> Dog", "the Dog sat on cats"),
        ("Cat* -> dog", "the dog sat on dogs"),
        ("from,to\nthe cat,TheCat\non,", "TheCat sat cats"),
        ("s -> ſ", "the cat ſat on catſ"),
        ('" on " -> "-on-"', "the cat sat-on-cats"),
    ],
)
def test_rules_take_whole_words_unless_they_say_otherwise(rules, content, expected):
    assert Rewriter(None, rules(content))([spoken("the cat sat on cats")])[0].text == expected


def test_new_words_share_the_time_of_the_old_and_keep_their_spelling(rules):
    rewrite = Rewriter(FORM, rules("kay eight ess -> k8s\nasap -> as soon"))
    (line,) = rewrite([spoken("kay eight ess runs asap")])
    assert [word.text for word in line.words] == ["k8s", "runs", "as", "soon."]
    times = [time for word in line.words for time in (word.start_time, word.end_time)]
    assert times == pytest.approx([0, 0.9, 0.9, 1.2, 1.2, 1.3, 1.3, 1.5])
