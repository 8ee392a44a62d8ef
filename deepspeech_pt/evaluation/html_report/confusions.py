"""Which words and characters the model mistakes for which."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, zip_longest
from xml.etree.ElementTree import Element

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from deepspeech_pt.evaluation.html_report.markup import shortened, table, tag
from deepspeech_pt.evaluation.results import RowResult

Confusion = tuple[str, str]  # reference, output; one is empty for a missing or an extra unit

_SHOWN = 12
_MOST_ROWS_COUNTED = 5000
_LONGEST_RUN_SEARCHED = 5
_LONGEST_WORD = 40


def confusion_cards(wrong: Sequence[RowResult]) -> Iterator[Element]:
    counted = wrong[:: math.ceil(len(wrong) / _MOST_ROWS_COUNTED)]
    words = Counter(pair for row in counted for pair in _word_confusions(row))
    characters = Counter(pair for row in counted for pair in _character_confusions(row))
    yield tag("div.cards", _card("Words", words), _card("Characters", characters))
    if len(counted) < len(wrong):
        sample = f"{len(counted):,} of the {len(wrong):,} utterances that have an error"
        yield tag("p.quiet", f"Counted in an even sample: {sample}.")


def _character_confusions(row: RowResult) -> Iterator[Confusion]:
    for edit in Levenshtein.editops(row.reference, row.hypothesis):
        yield (
            "" if edit.tag == "insert" else row.reference[edit.src_pos],
            "" if edit.tag == "delete" else row.hypothesis[edit.dest_pos],
        )


def _word_confusions(row: RowResult) -> Iterator[Confusion]:
    reference, output = row.reference.split(), row.hypothesis.split()
    opcodes = Levenshtein.opcodes(reference, output).as_list()
    for same, group in groupby(opcodes, lambda opcode: opcode[0] == "equal"):
        if not same:
            run = list(group)
            yield from _paired(reference[run[0][1] : run[-1][2]], output[run[0][3] : run[-1][4]])


def _paired(first: list[str], second: list[str]) -> list[Confusion]:
    """Edit distance cannot say which word of "the cat" became "cap". Spelling can."""
    if len(first) < len(second):
        return [(a, b) for b, a in _paired(second, first)]
    if len(second) in (0, len(first)) or len(first) > _LONGEST_RUN_SEARCHED:
        return list(zip_longest(first, second, fillvalue=""))
    places = max(
        combinations(range(len(first)), len(second)),
        key=lambda kept: sum(fuzz.ratio(first[i], b) for i, b in zip(kept, second, strict=True)),
    )
    partners = dict(zip(places, second, strict=True))
    return [(word, partners.get(i, "")) for i, word in enumerate(first)]


def _card(title: str, counts: Counter[Confusion]) -> Element:
    missing = sum(count for (_, output), count in counts.items() if not output)
    extra = sum(count for (reference, _), count in counts.items() if not reference)
    totals = f" {counts.total() - missing - extra:,} changed, {missing:,} missing, {extra:,} extra"
    commonest = counts.most_common(_SHOWN)
    rows = (
        (_unit(reference), _unit(output), f"{count:,}", _bar(count / commonest[0][1]))
        for (reference, output), count in commonest
    )
    heading = tag("h3", title, tag("small", totals))
    return tag("div.card.confusions", heading, table(["Reference", "Output", "Times", ""], rows))


def _bar(share: float) -> Element:
    return tag("div.bar", style=f"width:{share:.0%}")


def _unit(text: str) -> Element:
    if len(text) != 1:
        return tag("bdi", shortened(text, _LONGEST_WORD)) if text else tag("i.quiet", "nothing")
    code, category = f"U+{ord(text):04X}", unicodedata.category(text)
    name = f"{code} {unicodedata.name(text, '')}".strip()
    if category[0] in "CZ":  # invisible
        return tag("i.quiet", "space" if text == " " else code, title=name)
    return tag("bdi", "◌" + text if category[0] == "M" else text, title=name)
