import pytest

from deepspeech_pt.text.asides import aside_spans


def asides(line, spelt=""):
    (spans,) = aside_spans([line], lambda text: set(text) <= set(spelt))
    return [line[start:stop].strip() for start, stop in spans]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("12 In the beginning", ["12"]),
        ("3. And so", ["3."]),
        ("iv) And so (both laugh)", ["iv)", "(both laugh)"]),
        ("7And so", ["7"]),
        ("4:2 And so", ["4:2"]),
        ("1 Sam. 4:2 And so", ["1 Sam. 4:2"]),
        ("the earth, 2 and the deep, 3 and 40 days", ["2", "3"]),
        ("It was so. 9 And then", ["9"]),
        (
            "so.[1] so[a], so.12 so² so* (3) [00:01:02] so",
            ["[1]", "[a]", "12", "²", "*", "(3)", "[00:01:02]"],
        ),
        ("¶ so [laughs] so <noise>", ["¶", "[laughs]", "<noise>"]),
        ("رب العالمين ﴿٢﴾ الرحمن ۝١٢ الرحيم", ["﴿٢﴾", "۝١٢"]),
        ("सञ्जय ॥ १ ॥", ["१"]),
        ("a line of verse      25", ["25"]),
        ("call 911 on the 3rd, for 3.50 or 5% of a B52", []),
        ("[T]he wor[d]s (as they say)", []),
    ],
)
def test_forms(line, expected):
    assert asides(line) == expected


def test_digits_that_are_tones_stay():
    assert asides("ma1 ma2 ma³", spelt="12³") == []
    assert asides("ma1 ma2 ma³") == ["1", "2", "³"]
