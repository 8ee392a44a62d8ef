"""Line charts in SVG, and a table, of the records that training keeps for each epoch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from xml.etree.ElementTree import Element

from deepspeech_pt.evaluation.html_report.markup import table, tag

Epochs = Sequence[Mapping[str, float | None]]
Point = tuple[float, float]

_WIDTH, _HEIGHT = 340, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 328, 10, 184
_MOST_POINTS = 200
_MOST_MARKED_POINTS = 30
_MOST_TABLE_ROWS = 200


@dataclass(frozen=True)
class _Chart:
    title: str
    labels: Mapping[str, str]  # by the records' keys
    value_text: Callable[[float], str]
    tick_text: Callable[[float], str]
    may_be_logarithmic: bool = False


_CHARTS = (
    _Chart(
        "Loss",
        {"train_loss": "Train loss", "dev_loss": "Dev loss"},
        "{:.3f}".format,
        "{:g}".format,
        may_be_logarithmic=True,
    ),
    _Chart(
        "Errors on the dev set",
        {"dev_wer": "WER", "dev_cer": "CER", "dev_empty": "Empty outputs"},
        "{:.1%}".format,
        lambda share: f"{share * 100:g}%",
    ),
    _Chart("Learning rate", {"learning_rate": "Rate"}, "{:.2e}".format, "{:g}".format),
)


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    ticks: Sequence[float]
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        scale = math.log if self.logarithmic else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(start + share * (end - start), 1)


def points_of(epochs: Epochs, key: str) -> list[Point]:
    """(epoch, value) for each record that has a finite value."""
    values = ((record["epoch"] or 0, record.get(key)) for record in epochs)
    return [(epoch, value) for epoch, value in values if value is not None and math.isfinite(value)]


def charts(epochs: Epochs) -> Iterator[Element]:
    for chart in _CHARTS:
        lines = {label: points_of(epochs, key) for key, label in chart.labels.items()}
        if any(lines.values()):
            yield _figure(chart, lines)


def epoch_table(epochs: Epochs) -> Element:
    columns: dict[str, tuple[str, Callable[[float], str]]] = {
        "epoch": ("Epoch", "{:,.0f}".format),
        "step": ("Step", "{:,.0f}".format),
        "seconds": ("Time", duration),
    }
    for chart in _CHARTS:
        columns |= {key: (label, chart.value_text) for key, label in chart.labels.items()}
    columns = {key: column for key, column in columns.items() if points_of(epochs, key)}
    rows = (
        [
            "–" if (value := record.get(key)) is None else as_text(value)
            for key, (_, as_text) in columns.items()
        ]
        for record in epochs[-_MOST_TABLE_ROWS:]
    )
    title = "Every epoch" if len(epochs) <= _MOST_TABLE_ROWS else f"Last {_MOST_TABLE_ROWS} epochs"
    numbers = table((label for label, _ in columns.values()), rows)
    return tag("details.card", tag("summary", title), tag("div.numbers", numbers))


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _figure(chart: _Chart, lines: Mapping[str, list[Point]]) -> Element:
    epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
    x, y = _epoch_axis(min(epochs), max(epochs)), _value_axis(values, chart.may_be_logarithmic)
    plot = tag(
        "svg",
        *_grid(x, y, chart),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{chart.title} by epoch",
    )
    legend = tag("p.legend")
    for colour, (label, points) in enumerate(lines.items()):
        if points:
            plot.append(tag(f"g.series{colour}", *_line(label, points, x, y, chart)))
            last = tag("b", chart.value_text(points[-1][1]), title="The last epoch's")
            legend.append(tag(f"span.series{colour}", f"{label} ", last))
    scale = tag("small", " log scale") if y.logarithmic else None
    return tag("figure.card", tag("h3", chart.title, scale), plot, legend)


def _grid(x: _Axis, y: _Axis, chart: _Chart) -> Iterator[Element]:
    for tick in y.ticks:
        height = y.place(tick, _BOTTOM, _TOP)
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=height, y2=height)
        yield tag("text", chart.tick_text(tick), x=_LEFT - 6, y=height + 3.5, text_anchor="end")
    for tick in x.ticks:
        yield tag("text", f"{tick:,.0f}", x=x.place(tick, _LEFT, _RIGHT), y=_BOTTOM + 16)
    yield tag("text", "epoch", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4)


def _line(label: str, points: list[Point], x: _Axis, y: _Axis, chart: _Chart) -> Iterator[Element]:
    kept = [*points[: -1 : math.ceil(len(points) / _MOST_POINTS)], points[-1]]
    places = [(x.place(epoch, _LEFT, _RIGHT), y.place(v, _BOTTOM, _TOP)) for epoch, v in kept]
    yield tag("polyline", points=" ".join(f"{across},{up}" for across, up in places))
    mark = "circle" if len(kept) <= _MOST_MARKED_POINTS else "circle.hidden"
    for (epoch, value), (across, up) in zip(kept, places, strict=True):
        hint = tag("title", f"Epoch {epoch:.0f}, {label}: {chart.value_text(value)}")
        yield tag(mark, hint, cx=across, cy=up, r=2.2)


def _epoch_axis(first: float, last: float) -> _Axis:
    if first == last:
        return _Axis(first - 1, last + 1, [first])
    step = max(int(_round_step(last - first)), 1)
    return _Axis(first, last, range(math.ceil(first / step) * step, int(last) + 1, step))


def _value_axis(values: Sequence[float], may_be_logarithmic: bool) -> _Axis:
    low, high = min(values), max(values)
    if may_be_logarithmic and 0 < 10 * low < high:
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        leading = (1, 2, 5) if len(decades) <= 4 else (1,)
        rounds = [digit * 10.0**decade for decade in decades for digit in leading]
        low = max((value for value in rounds if value <= low), default=low)
        high = min((value for value in rounds if value >= high), default=high)
        ticks = [value for value in rounds if low <= value <= high]
        return _Axis(low, high, ticks[:: math.ceil(len(ticks) / 10)], logarithmic=True)
    low, high = min(low, 0), max(high, 0)
    step = _round_step(high - low or 1)
    first, last = math.floor(low / step), math.ceil(high / step)
    ticks = [count * step for count in range(first, max(last, first + 1) + 1)]
    return _Axis(ticks[0], ticks[-1], ticks)


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, which cuts the span into at most six parts."""
    decade = 10.0 ** math.floor(math.log10(span / 6))
    return next(digit * decade for digit in (1, 2, 5, 10, 20) if 6 * digit * decade >= span)
