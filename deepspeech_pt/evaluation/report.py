"""Test results as text and as DeepSpeech's JSON, what to do about them, and comparing two."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.base.settings import setting
from deepspeech_pt.text.files import read_text
from deepspeech_pt.text.rules import read_replacements

if TYPE_CHECKING:
    from deepspeech_pt.config.model import ModelDescription
    from deepspeech_pt.evaluation.results import Estimate, RowResult, SetResult

_RULE = "-" * 80
_FEWEST_COMPARED = 10  # rows


@dataclass(frozen=True)
class ReportSettings:
    """Test report."""

    report_count: int = setting(
        5, "How many of the best, median and worst samples to print.", at_least=0
    )
    test_output_file: Path | None = setting(
        None, "Write every test sample's result here as JSON.", use="write"
    )
    scoring_replacements: Path | None = setting(
        None,
        "Lines such as `á -> a`, run on both the transcripts and the outputs before errors are "
        "counted. The model is not changed.",
    )

    def __post_init__(self) -> None:
        self.replacements()

    def replacements(self) -> tuple[tuple[str, str], ...]:
        return read_replacements(self.scoring_replacements) if self.scoring_replacements else ()


def print_report(result: "SetResult", settings: ReportSettings) -> None:
    print("\n".join(_summary(result)))
    print("\n".join(_samples(result, settings.report_count)), flush=True)
    if result.coverage and result.coverage.sentences_seen:
        warn(
            f"{result.coverage.sentences_seen} of {len(result.rows)} test sentences seem to be in "
            "the scorer's text, which flatters the result. Build the scorer without them."
        )


def headline(result: "SetResult", comparison: str, steps: Sequence[str]) -> str:
    """What a reader wants first."""
    wer, cer = result.estimates
    figure = (
        f"On {len(result.rows):,} rows of {Path(result.name).name}, the model gets {cer} of the "
        f"characters and {wer} of the words wrong."
    )
    if result.standing.is_agreement:
        figure = (
            f"On {len(result.rows):,} rows of {Path(result.name).name}, the model differs from the "
            f"labels in {cer} of the characters and {wer} of the words."
        )
    if stock := result.stock:
        figure += f" For {stock.decoder} they are {stock.estimates[1]} and {stock.estimates[0]}."
    advice = (
        f"Next: {(action := steps[0].partition(':')[0])[0].lower()}{action[1:]}." if steps else ""
    )
    return " ".join(filter(None, [figure, str(result.standing), comparison, advice]))


def print_next_steps(steps: Sequence[str]) -> None:
    if steps:
        print("\n".join(["What to do next:", *(f" - {step}" for step in steps)]), flush=True)


def next_steps(
    model: "ModelDescription", epochs: Sequence[Mapping[str, Any]], results: Sequence["SetResult"]
) -> list[str]:
    """Rules of thumb, from the run's records and its first test set; the likeliest help first."""
    result = next((result for result in results if result.rows), None)
    scored = [record for record in epochs if record.get("dev_cer") is not None]
    cer = result.cer if result else min((record["dev_cer"] for record in scored), default=None)
    if cer is None:
        return []
    steps = list(_training_steps(scored)) if cer > 0.02 else []
    if cer > 0.15 and not getattr(model.architecture, "pretrained", None):
        steps.append(
            f"Start from a pretrained encoder: {cer:.1%} of the characters are wrong, and with a "
            "few hours of speech or less that usually helps most. Train with --model auto "
            "--pretrained NAME."
        )
    if result and not result.coverage and result.wer > 0.02:
        steps.append(
            "Add text: no scorer was used, and one made from enough text lowers WER. Give what "
            "you have to --scorer_text, or to ds-scorer build."
        )
    elif result and result.coverage and (share := result.coverage.unknown_word_share) > 0.05:
        steps.append(f"Add more text: the scorer lacks {share:.1%} of the test's words.")
    if result and len(result.rows) < 100:
        steps.append(
            f"Test on more rows: with only {len(result.rows)}, similar models cannot be told apart."
        )
    return steps or [
        "Listen to the worst rows: mend wrong transcripts, and record more speech like the others."
    ]


def _training_steps(scored: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """A network that fits its training set no better than the dev set has more to learn from it."""
    last = scored[-1] if scored else {}
    train, dev = last.get("train_loss"), last.get("dev_loss")
    if train is None or dev is None:
        return
    losses = f"the last epoch's loss was {train:.3f} on the training set and {dev:.3f} on dev"
    if dev <= 1.25 * train:
        yield f"Train longer: {losses}, so it has more to learn. Raise --epochs or --max_minutes."
    else:
        yield f"Add more data: {losses}, so it knows the speech that it has better than new speech."


def write_json(results: Iterable["SetResult"], path: Path) -> None:
    samples = [record for result in results for record in result.records()]
    write_atomically(path, json.dumps(samples, indent=1) + "\n")


def compare_files(first: Path, second: Path, replacements: Sequence[tuple[str, str]]) -> list[str]:
    from deepspeech_pt.evaluation.results import scoring_replacer

    replacer = scoring_replacer(replacements)
    before, after = (_read_samples(path, replacer) for path in (first, second))
    if not (paired := _paired(before, after)):
        raise InputError(
            f"{first} and {second} share no row with the same utterance and transcript. "
            "Test both models on one manifest."
        )
    if unpaired := len(before) + len(after) - 2 * len(paired):
        warn(f"{unpaired} rows are in one file only, or differ in transcript, and are left out.")
    lines = [f"From {first} to {second}, on the {len(paired)} rows that they share:"]
    for name in ("WER", "CER"):
        old, new, change, is_clear = paired_change(paired, name)
        verdict = "That may be chance."
        if len(paired) < _FEWEST_COMPARED:
            verdict = "There are too few rows to judge."
        elif is_clear:
            verdict = f"{second if change.high < 0 else first} is better."
        points = "{:+.1f} points (95% interval {:+.1f} to {:+.1f})".format(
            *(100 * x for x in change)
        )
        lines.append(f"{name} {old.value:.1%} to {new.value:.1%}: {points}. {verdict}")
    for path, samples in ((first, before), (second, after)):
        if known := sum(sample.is_voice_in_training for sample in samples):
            lines.append(f"In {path}, {known} rows have voices that are also in training.")
    return lines


def paired_change(
    rows: Sequence[tuple[str, str, str]], rate: str
) -> tuple["Estimate", "Estimate", "Estimate", bool]:
    """Before, after, their difference, and whether that is clear. Rows are a reference and the two
    outputs, which are resampled together, so that what makes a row hard cancels out.
    """
    from deepspeech_pt.evaluation.results import bootstrap
    from deepspeech_pt.text.error_rates import char_distance, word_distance

    distance = word_distance if rate == "WER" else char_distance
    errors = [(distance(said, before), distance(said, after)) for said, before, after in rows]
    lengths = [[distance(said, "")] * 3 for said, _, _ in rows]
    old, new, change = bootstrap([(a, b, b - a) for a, b in errors], lengths)
    return old, new, change, len(rows) >= _FEWEST_COMPARED and (change.high < 0 or change.low > 0)


class _Sample(NamedTuple):
    names: tuple[str, str]  # its id, and its recording's name without the folder, which may move
    reference: str
    output: str
    is_voice_in_training: bool


def _read_samples(path: Path, replacer: Callable[[str], str]) -> list[_Sample]:
    samples, text = [], read_text(path)
    try:
        for record in json.loads(text):
            file = PureWindowsPath(record["wav_filename"])
            names = "" + record.get("utterance_id", file.stem), file.name
            reference, output = (replacer("" + record[side]) for side in ("src", "res"))
            samples.append(_Sample(names, reference, output, bool(record.get("voice_in_training"))))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(
            f"{path} is not a list of test results. Write one with --test_output_file."
        ) from None
    return samples


def _paired(before: list[_Sample], after: list[_Sample]) -> list[tuple[str, str, str]]:
    """References with both outputs. Ids pair the rows, unless recordings' names pair more."""

    def outputs(samples: list[_Sample], kind: int) -> dict[tuple[str, str, int], str]:
        found, repeats = {}, Counter[tuple[str, str]]()
        for sample in samples:
            repeats[key := (sample.names[kind], sample.reference)] += 1
            found[*key, repeats[key]] = sample.output
        return found

    def paired_by(kind: int) -> list[tuple[str, str, str]]:
        old, new = outputs(before, kind), outputs(after, kind)
        return [(key[1], old[key], new[key]) for key in sorted(old.keys() & new.keys())]

    return max(paired_by(0), paired_by(1), key=len)


def _summary(result: "SetResult") -> Iterator[str]:
    # This line keeps DeepSpeech's form, which scripts search for.
    yield (
        f"Test on {result.name} - WER: {result.wer:.6f}, CER: {result.cer:.6f}, "
        f"loss: {result.loss:.6f}"
    )
    yield f"{len(result.rows)} rows tested, {result.left_out} left out as unusable."
    yield _rates(result) + (f", by {result.decoder}." if result.decoder else ".")
    yield f"Of {_words(result)}."
    yield str(result.standing)
    yield f"In brackets are 95% intervals, from resampling the {result.resampled}."
    if result.has_replacements:
        yield "The replacements ran on both the transcripts and the outputs."
    if _characters_stand_apart(result):
        yield (
            "The transcripts have a space between all characters, so WER counts characters. "
            f"CER without spaces: {result.cer_without_spaces:.1%}"
        )
    if result.empty_share:
        yield f"{result.empty_share:.1%} of the outputs are empty."
    if stock := result.stock:
        yield f"{_rates(stock)}, by {stock.decoder}."
    if plain := result.without_scorer:
        yield f"Without the scorer, WER is {plain.wer:.1%} and CER {plain.cer:.1%}."
    if result.coverage:
        yield f"{result.coverage.unknown_word_share:.1%} of the words are outside the scorer."
    if shown := result.worst_speakers():
        every = len(shown) == len(result.speakers)
        yield (
            "By speaker:"
            if every
            else f"The worst {len(shown)} of {len(result.speakers)} speakers:"
        )
        for part in shown:
            yield f" - {part.name}: {_rates(part)}, {len(part.rows)} rows, {_words(part)}"


def _words(result: "SetResult") -> str:
    return f"{result.word_length:,} words: {result.word_edits}"


def _rates(result: "SetResult") -> str:
    return "WER {}, CER {}".format(*result.estimates)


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
        f"WER: {row.wer:.1%}, CER: {row.cer:.1%}, loss: {row.loss:.3f}\n"
        f' - wav: {row.row.clip}\n - src: "{row.reference}"\n - res: "{row.hypothesis}"'
    )
