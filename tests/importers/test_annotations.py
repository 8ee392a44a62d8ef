"""The tiers of ELAN and Praat."""

import pytest

from tests.importers.support import spans


def test_trigraphs_are_read_as_praat_shows_them(run_import, grid):
    text = grid(ipa=[r"\shi\ng \swb", r"a\:f\ef\~^", r"caf\e' \o" + '"'])
    rows = run_import("segments", {"a.TextGrid": text, "a.wav": None})
    assert [row["transcript"] for row in rows] == ["ʃiŋ əb", "aːɛ\u0303", "café ö"]


@pytest.mark.parametrize("tier", ["words", "parts"])
def test_untimed_words_are_joined_in_the_order_of_their_links(run_import, tier):
    def item(name, text, **links):
        kind = "REF" if "ANNOTATION_REF" in links else "ALIGNABLE"
        keys = " ".join(f'{key}="{value}"' for key, value in links.items())
        return (
            f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{name}" {keys}><ANNOTATION_VALUE>{text}'
            f"</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        )

    def timed(text, first, last):
        return item(text, text, TIME_SLOT_REF1=first, TIME_SLOT_REF2=last)

    text = f"""<ANNOTATION_DOCUMENT><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="0"/>
    <TIME_SLOT TIME_SLOT_ID="2"/><TIME_SLOT TIME_SLOT_ID="3" TIME_VALUE="1000"/>
    <TIME_SLOT TIME_SLOT_ID="4" TIME_VALUE="3000"/></TIME_ORDER>
    <TIER TIER_ID="ref" PARTICIPANT="Ana">{timed("x", 1, 3)}{timed("y", 3, 4)}</TIER>
    <TIER TIER_ID="words" PARENT_REF="ref">{timed("c d", 2, 3)}{timed("a b", 1, 2)}
    {timed("e", 3, 4)}</TIER><TIER TIER_ID="parts" PARENT_REF="words">
    {item("d", "d", ANNOTATION_REF="c d", PREVIOUS_ANNOTATION="c")}
    {item("c", "c", ANNOTATION_REF="c d")}{item("ab", "a b", ANNOTATION_REF="a b")}
    {item("f", "e", ANNOTATION_REF="e")}</TIER></ANNOTATION_DOCUMENT>"""
    rows = run_import("segments", {"a.eaf": text, "a.wav": None}, "--tier", tier)
    assert spans(rows) == [("a b c d", 0, 1), ("e", 1, 2)] and rows[0]["speaker"] == "Ana"
