"""metadata.csv, with lines `ID|TEXT|TEXT WITH NUMBERS SPELT OUT`, and wavs/ID.wav.

Other tools use this layout with a speaker or a translation in either column after the ID.
"""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.row import bad_row
from deepspeech_pt.importers.entries import Entry, find, make_row, numbered_lines, only_folder

_ORDINALS = {2: "second", 3: "third"}
_LEAST_KEPT = 0.75  # of a text's letters, in order, when its numbers and abbreviations are spelt


def read_ljspeech(source: Path, text_column: int | None) -> Iterator[Entry]:
    listing, *_ = listings = find(source, "metadata.csv")
    folder = only_folder(listings)
    # Quotes belong to the text.
    lines = {n: _cells(line) for n, line in numbered_lines(listing)}
    pairs = {n: (c[1], c[2]) for n, c in lines.items() if len(c) == 3 and all(c[1:])}
    unlike = {n: pair for n, pair in pairs.items() if not _is_spelt_out(*pair)}
    are_alike = 2 * len(unlike) <= len(pairs)
    speaker = None if are_alike else _speaker_column(list(pairs.values()))
    if speaker and speaker != text_column:
        example = next(iter(pairs.values()))[speaker - 2]
        note(f"{listing}: the {_ORDINALS[speaker]} column, such as {example!r}, is the speaker.")
        text_column = text_column or 5 - speaker
    elif not (are_alike or text_column):
        number, pair = next(iter(unlike.items()))
        raise InputError(f"{listing}, line {number}: {_choice_between(*pair)}")

    for number, cells in lines.items():
        if len(cells) < (text_column or 2) or (cells[3:] and not text_column):
            detail = "the line is not `ID|TEXT|SPELT TEXT`. --text_column says where the text is."
            yield None, bad_row(listing, number, detail)
        elif number in unlike and not text_column:
            yield None, bad_row(listing, number, _choice_between(*unlike[number]))
        else:
            text = cells[text_column - 1] if text_column else cells[-1] or cells[1]
            who = cells[speaker - 1] if speaker and speaker != text_column and cells[2:] else None
            audio = folder / "wavs" / f"{cells[0].removeprefix('wavs/').removesuffix('.wav')}.wav"
            yield None, make_row(listing, number, audio, text, who or None)


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split("|")]
    return cells if any(cells[3:]) else cells[:3]


def _is_spelt_out(typed: str, spelt: str) -> bool:
    from rapidfuzz.distance.LCSseq import similarity

    letters, longer = ("".join(filter(str.isalpha, text.lower())) for text in (typed, spelt))
    has_grown = len(longer) > 2 * len(letters) + 10 and not any(map(str.isdigit, typed))
    return similarity(letters, longer) >= _LEAST_KEPT * len(letters) and not has_grown


def _speaker_column(pairs: list[tuple[str, str]]) -> int | None:
    """Short names beside long texts. The second column could be words beside their glosses, so
    there a name must come with several texts."""
    second, third = zip(*pairs, strict=True)
    for column, names, texts in ((3, third, second), (2, second, third)):
        is_short = 2 * len("".join(names)) < len("".join(texts))
        recurs = 2 * len(set(names)) <= len(set(texts))
        if all(len(name.split()) < 3 for name in names) and (recurs or (is_short and column == 3)):
            return column
    return None


def _choice_between(second: str, third: str) -> str:
    return (
        f"the second column ({second[:40]!r}) and the third column ({third[:40]!r}) could each be "
        "the transcript. Choose with --text_column 2 or 3."
    )
