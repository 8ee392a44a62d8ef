import pytest

from deepspeech_pt.importers.fingerprints import listed, parsed, untouched

DRAFT = [(0, 2, "café au lait"), (2, 3, "yes"), (3, 4, "yas"), (6, 8, "no thanks")]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (DRAFT[::-1], {0, 1, 2, 3}),
        ([(0.3, 1.6, "\u202bcafe\u0301  au\nlait ")], {0}),
        ([(0, 1, "café"), (1, 2, "au lait"), (2, 4, "yes yas")], {0, 1, 2}),
        ([(0, 1, "café"), (1, 3, "au lait yes")], {0, 1}),
        ([(start + 60, end + 60, text) for start, end, text in DRAFT], {0, 1, 2, 3}),
        ([(2, 2.9, "yes"), (2.9, 4, "yes")], {0}),
        ([(2, 3, "yes yas"), (3, 4, "yas")], {1}),
        ([(0, 2, "café au"), (6, 8, "no thanks at all")], set()),
        ([(0, 2, "Café au lait"), (6, 8, "nothanks")], set()),
        ([(4.5, 5.5, "yes"), (float("nan"), 1, "yes")], set()),
    ],
    ids=[
        *("reordered", "resaved", "split and joined", "cut elsewhere", "all shifted"),
        *("corrected to its neighbour", "a word added", "words lost or added", "respelt", "new"),
    ],
)
def test_only_a_change_of_words_makes_a_line_a_persons(lines, expected):
    assert untouched(lines, parsed(listed(DRAFT))) == expected
