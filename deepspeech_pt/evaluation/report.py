"""Test results as text for people and as DeepSpeech's JSON for scripts."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import warn
from deepspeech_pt.base.settings import setting

if TYPE_CHECKING:
    from deepspeech_pt.evaluation.results import RowResult, SetResult

_RULE = "-" * 80


@dataclass(frozen=True)
class ReportSettings:
    """Test report."""

    report_count: int = setting(
        5, "How many of the best, median and worst samples to print.", at_least=0
    )
    test_output_file: Path | None = setting(
        None, "Write every test sample's result here as JSON.", use="write"
    )


def print_report(result: "SetResult", settings: ReportSettings) -> None:
    print("\n".join(_summary(result)))
    print("\n".join(_samples(result, settings.report_count)), flush=True)
    if result.coverage and result.coverage.sentences_seen:
        warn(
            f"{result.coverage.sentences_seen} of {len(result.rows)} test sentences seem to be in "
            "the scorer's text, which flatters the result. Build the scorer without them."
        )


def write_json(results: Iterable["SetResult"], path: Path) -> None:
    samples = [
        {
            "wav_filename": str(row.row.clip),
            "src": row.reference,
            "res": row.hypothesis,
            "loss": row.loss,
            "wer": row.wer,
            "cer": row.cer,
            "word_distance": row.word_distance,
            "word_length": row.word_length,
            "char_distance": row.char_distance,
            "char_length": row.char_length,
        }
        for result in results
        for row in result.rows
    ]
    write_atomically(path, json.dumps(samples, indent=1) + "\n")


def _summary(result: "SetResult") -> Iterator[str]:
    # This line keeps DeepSpeech's form, which scripts search for.
    yield (
        f"Test on {result.name} - WER: {result.wer:.6f}, CER: {result.cer:.6f}, "
        f"loss: {result.loss:.6f}"
    )
    yield f"{len(result.rows)} rows tested, {result.left_out} left out as unusable."
    if _characters_stand_apart(result):
        yield (
            "The transcripts have a space between all characters, so WER counts characters. "
            f"CER without spaces: {result.cer_without_spaces:.6f}"
        )
    if result.empty_share:
        yield f"{result.empty_share:.1%} of the outputs are empty."
    if plain := result.without_scorer:
        yield f"Without the scorer, WER is {plain.wer:.2%} and CER {plain.cer:.2%}."
    if result.coverage:
        yield f"{result.coverage.unknown_word_share:.1%} of the words are outside the scorer."


def _characters_stand_apart(result: "SetResult") -> bool:
    words = [word for row in result.rows for word in row.reference.split()]
    return len(words) > len(result.rows) and sum(len(w) == 1 for w in words) >= 0.95 * len(words)


def _samples(result: "SetResult", count: int) -> Iterator[str]:
    ranked = sorted(result.rows, key=lambda row: (row.wer, row.cer, row.loss))
    count = min(count, len(ranked))
    starts = {"Best": 0, "Median": (len(ranked) - count) // 2, "Worst": len(ranked) - count}
    yield _RULE
    for title, start in starts.items() if count else ():
        yield f"{title} WER:"
        yield from map(_sample, ranked[start : start + count])
        yield _RULE


def _sample(row: "RowResult") -> str:
    return (
        f"WER: {row.wer:.6f}, CER: {row.cer:.6f}, loss: {row.loss:.6f}\n"
        f' - wav: {row.row.clip}\n - src: "{row.reference}"\n - res: "{row.hypothesis}"'
    )
