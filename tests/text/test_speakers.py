import pytest

from deepspeech_pt.text.speakers import turns_of


def turns(*lines):
    return [(t.name, t.is_speaker, t.text.strip()) for each in turns_of(lines) for t in each]


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("ANA:", "ANA"),
        ("Interviewer: ", "Interviewer"),
        ("ana : ", "ana"),
        ("Dr. Jan van Dijk: ", "Dr. Jan van Dijk"),
        (">> [Ana]: ", "Ana"),
        ("**Ana:** ", "Ana"),
        ("*CHI:\t", "CHI"),
        ("Speaker 2 (00:12): ", "Speaker 2"),
        ("[00:01:23] Ana: ", "Ana"),
        ("ANA (laughing): ", "ANA"),
        ("00:01:23\tAna\t", "Ana"),
        ("सीता: ", "सीता"),
        ("王明：", "王明"),
    ],
)
def test_labels_as_people_type_them(label, name):
    found = turns(f"{label}Yes.", "BO: No.", f"{label}Why?")
    assert found == [(name, True, "Yes."), ("BO", True, "No."), (name, True, "Why?")]


@pytest.mark.parametrize(
    "line", ["He said this: no.", "At 4:30 we left.", "See https://example.org.", "OK. Go on."]
)
def test_speech_before_a_colon_is_no_label(line):
    assert turns(line, "And so on.", "And so on.")[0] == ("", False, line)


def test_one_word_before_a_colon_names_nobody_unless_others_do():
    assert turns("Warning: hot.", "a", "b")[0] == ("Warning", False, "hot.")
    assert turns("PART ONE: Fish", "a", "b", "c", "PART TWO: Meat")[0][:2] == ("PART ONE", False)
    assert turns("Bo: hot.", "a", "b", "c", "d", "ANA: e", "ANA: f")[0] == ("Bo", True, "hot.")


def test_a_name_and_a_time_may_head_a_turn():
    assert turns("Speaker 1  0:03", "Yes.", "Speaker 1  1:02:03")[0] == ("Speaker 1", True, "")


def test_turns_may_share_a_line():
    assert turns("ANA: Yes. BO: No? ANA: Mind: it is.") == [
        ("ANA", True, "Yes."),
        ("BO", True, "No?"),
        ("ANA", True, "Mind: it is."),
    ]


def test_a_play_needs_a_cast():
    assert [name for name, *_ in turns(*["KING. Go.", "FOOL. No."] * 2)] == ["KING", "FOOL"] * 2
    assert [name for name, *_ in turns(*["OK. Go."] * 2)] == ["", ""]
