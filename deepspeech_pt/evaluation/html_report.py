"""A run's report as one HTML file, with no script and nothing to fetch.

templates/report.html lays it out. This computes its curves, confusions and marked differences.
"""

import base64
import io
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import combinations, groupby, zip_longest
from pathlib import Path

import jinja2
import numpy as np
import soundfile
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.row import manifest_name
from deepspeech_pt.evaluation.progress_log import Milestone
from deepspeech_pt.evaluation.report import next_steps
from deepspeech_pt.evaluation.results import RowResult, SetResult
from deepspeech_pt.text.error_rates import Edits

Epochs = Sequence[Mapping[str, float | None]]
Points = list[tuple[float, float]]  # epoch, value
Confusion = tuple[str, str]  # reference, output; one is empty for a missing or an extra unit
Runs = list[tuple[str, bool]]  # pieces of a text, and whether each is wrong

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 328, 10, 184  # of a plot, in the template's viewBox
_MOST_POINTS = 200
_MOST_ROWS_COUNTED = 5000
_CONFUSIONS_SHOWN = 12
_LONGEST_RUN_SEARCHED = 5  # words
_WORST_IN_A_SET, _WORST_IN_ALL = 20, 40
_LONGEST_TEXT = 1500  # characters
_LONGEST_AUDIO = 20  # seconds
_AUDIO_RATE = 16000


def write_html_report(
    path: Path,
    description: ModelDescription,
    epochs: Epochs,
    results: Sequence[SetResult],
    trained_on: Sequence[Path] = (),
    opening: str = "",
    milestones: Sequence[Milestone] = (),
) -> None:
    """`epochs` are the run's records, in which `seconds` counts from its start."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "grouped": "{:,.0f}".format,
        "percent": "{:.1%}".format,
        "duration": _duration,
        "shortened": _shortened,
        "direction": _direction,
        "commonest": _commonest,
        "edit_totals": _edit_totals,
        "category": unicodedata.category,
        "code": lambda character: f"U+{ord(character):04X}",
        "name": lambda character: unicodedata.name(character, ""),
    }
    page = templates.get_template("report.html").render(
        now=datetime.now(),
        model=description,
        sizes=asdict(description.architecture),
        epochs=epochs,
        opening=opening,
        growth=_growth(milestones),
        milestones=milestones,
        dev_losses=_points(epochs, "dev_loss"),
        plots=_plots(epochs),
        columns=_columns(epochs),
        results=results,
        trained_on=list(map(manifest_name, trained_on)),
        next_steps=next_steps(description, epochs, results),
        confusions=_confusions,
        worst=_worst,
        differences=_differences,
        player=_player,
    )
    write_atomically(path, f"{page.strip()}\n".encode(errors="replace"))


@dataclass(frozen=True)
class _Chart:
    title: str
    labels: Mapping[str, str]  # by the records' keys
    value_text: Callable[[float], str]
    tick_text: Callable[[float], str]
    may_be_logarithmic: bool = False
    across: str = "epoch"


_CHARTS = (
    _Chart(
        "Loss",
        {"train_loss": "Train loss", "dev_loss": "Dev loss"},
        "{:.3f}".format,
        "{:g}".format,
        may_be_logarithmic=True,
    ),
    _Chart(
        "Dev errors, greedy",
        {"dev_wer": "WER", "dev_cer": "CER", "dev_empty": "Empty outputs"},
        "{:.1%}".format,
        lambda share: f"{share * 100:g}%",
    ),
    _Chart("Learning rate", {"learning_rate": "Rate"}, "{:.3g}".format, "{:g}".format),
)


@dataclass(frozen=True)
class _Axis:
    start: float  # where `low` is drawn
    end: float
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(self.start + share * (self.end - self.start), 1)


def _plots(epochs: Epochs) -> Iterator[tuple[_Chart, _Axis, _Axis, dict[str, Points]]]:
    for chart in _CHARTS:
        lines = {label: _points(epochs, key) for key, label in chart.labels.items()}
        if any(lines.values()):
            across, up = zip(*(point for line in lines.values() for point in line), strict=True)
            x, y = _epoch_axis(min(across), max(across)), _value_axis(up, chart.may_be_logarithmic)
            yield chart, x, y, {label: _thinned(points) for label, points in lines.items()}


def _growth(
    milestones: Sequence[Milestone],
) -> tuple[_Chart, _Axis, _Axis, dict[str, Points]] | None:
    if len(milestones) < 2:
        return None
    chart = replace(
        _CHARTS[1], title="Errors as the corpus has grown", across="transcribed minutes"
    )
    lines = {
        "WER": [(each.minutes, each.wer) for each in milestones],
        "CER": [(each.minutes, each.cer) for each in milestones],
    }
    across, up = zip(*lines["WER"], *lines["CER"], strict=True)
    return chart, _epoch_axis(0, max(across)), _value_axis(up, False), lines


def _points(epochs: Epochs, key: str) -> Points:
    values = ((record["epoch"] or 0, record.get(key)) for record in epochs)
    return [(epoch, value) for epoch, value in values if value is not None and math.isfinite(value)]


def _thinned(points: Points) -> Points:
    return points[: -1 : math.ceil(len(points) / _MOST_POINTS) or 1] + points[-1:]


def _columns(epochs: Epochs) -> list[tuple[str, str, Callable[[float], str]]]:
    """Of the table of epochs: the records' key, the heading, and the format."""
    count = "{:,.0f}".format
    columns: list[tuple[str, str, Callable[[float], str]]]
    columns = [
        ("epoch", "Epoch", "{:,g}".format),
        ("step", "Step", count),
        ("seconds", "Time", _duration),
    ]
    columns += [(*label, chart.value_text) for chart in _CHARTS for label in chart.labels.items()]
    return [column for column in columns if _points(epochs, column[0])]


def _epoch_axis(first: float, last: float) -> _Axis:
    if first == last:
        return _Axis(_LEFT, _RIGHT, first - 1, last + 1, [first])
    step = max(int(_round_step(last - first)), 1)
    return _Axis(
        _LEFT, _RIGHT, first, last, range(math.ceil(first / step) * step, int(last) + 1, step)
    )


def _value_axis(values: Sequence[float], may_be_logarithmic: bool) -> _Axis:
    low, high = min(values), max(values)
    if may_be_logarithmic and 0 < 10 * low < high:
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        leading = (1, 2, 5) if len(decades) <= 4 else (1,)
        rounds = [digit * 10.0**decade for decade in decades for digit in leading]
        low = max((value for value in rounds if value <= low), default=low)
        high = min((value for value in rounds if value >= high), default=high)
        ticks = [value for value in rounds if low <= value <= high]
        return _Axis(
            _BOTTOM, _TOP, low, high, ticks[:: math.ceil(len(ticks) / 10)], logarithmic=True
        )
    low, high = min(low, 0), max(high, 0)
    step = _round_step(high - low or 1)
    first, last = math.floor(low / step), math.ceil(high / step)
    ticks = [count * step for count in range(first, max(last, first + 1) + 1)]
    return _Axis(_BOTTOM, _TOP, ticks[0], ticks[-1], ticks)


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, which cuts the span into at most six parts."""
    decade = 10.0 ** math.floor(math.log10(span / 6))
    return next(digit * decade for digit in (1, 2, 5, 10, 20) if 6 * digit * decade >= span)


def _confusions(wrong: Sequence[RowResult]) -> tuple[int, Counter[Confusion], Counter[Confusion]]:
    """How many rows were counted, and their confusions of words and of characters."""
    counted = wrong[:: math.ceil(len(wrong) / _MOST_ROWS_COUNTED)]
    words = Counter(pair for row in counted for pair in _word_confusions(row))
    characters = Counter(pair for row in counted for pair in _character_confusions(row))
    return len(counted), words, characters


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


def _commonest(counts: Counter[Confusion]) -> list[tuple[Confusion, int]]:
    """Half are kept for changes, such as of tone, which a weak model's omissions would hide."""
    changes = Counter({pair: count for pair, count in counts.items() if all(pair)})
    kept = Counter(dict(changes.most_common(_CONFUSIONS_SHOWN // 2)))
    others = (counts - kept).most_common(_CONFUSIONS_SHOWN - len(kept))
    return (kept + Counter(dict(others))).most_common()


def _edit_totals(counts: Counter[Confusion]) -> str:
    missing = sum(count for (_, output), count in counts.items() if not output)
    extra = sum(count for (reference, _), count in counts.items() if not reference)
    return str(Edits(counts.total() - missing - extra, missing, extra))


def _worst(wrong: Sequence[RowResult], sets: int) -> list[RowResult]:
    count = min(_WORST_IN_A_SET, max(_WORST_IN_ALL // sets, 1))
    return nlargest(count, wrong, key=lambda row: (row.wer, row.cer, row.loss))


def _differences(result: RowResult) -> tuple[Runs, Runs]:
    """Whole words are marked, because a mark inside a word breaks scripts that join letters."""
    reference, output = result.reference, result.hypothesis
    unspaced = " " not in reference and "W" in map(unicodedata.east_asian_width, reference)
    said, written = (list(text) if unspaced else text.split() for text in (reference, output))
    edits = Levenshtein.editops(said, written)
    gap = "" if unspaced else " "
    return (
        _runs(said, {edit.src_pos for edit in edits if edit.tag != "insert"}, gap),
        _runs(written, {edit.dest_pos for edit in edits if edit.tag != "delete"}, gap),
    )


def _runs(units: Sequence[str], wrong: set[int], gap: str) -> Runs:
    runs, room = [], _LONGEST_TEXT
    for is_wrong, run in groupby(range(len(units)), wrong.__contains__):
        whole = gap.join(units[i] for i in run)
        runs += [(_shortened(whole, room), is_wrong), (gap, False)]
        if len(whole) > room:
            break
        room = max(room - len(whole) - len(gap), 1)
    return runs


def _direction(text: str) -> str:
    """That of most letters: the first alone misleads when a sentence opens with a foreign name."""
    kinds = [unicodedata.bidirectional(character) for character in text]
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def _player(clip: Clip) -> tuple[str, str]:
    """The clip's start as a data URL, and a remark. Either may be empty."""
    limit = _LONGEST_AUDIO * _AUDIO_RATE
    samples = np.empty(0, np.float32)
    try:
        for block in blocks(clip, _AUDIO_RATE):
            samples = np.concatenate([samples, block])
            if len(samples) > limit:
                break
    except InputError as error:
        return "", f"No audio. {error}"
    # MP3 is small and plays in every browser, but an old system libsndfile cannot write it.
    kind, media_type = ("MP3", "mpeg") if soundfile.check_format("MP3") else ("WAV", "wav")
    encoded = io.BytesIO()
    soundfile.write(encoded, samples[:limit].clip(-1, 1), _AUDIO_RATE, format=kind)
    address = f"data:audio/{media_type};base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return address, f"The first {_LONGEST_AUDIO} seconds." if len(samples) > limit else ""


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
