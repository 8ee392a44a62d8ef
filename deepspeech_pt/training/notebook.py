"""A run's progress bar and its curve of the loss, live in a Jupyter notebook."""

import math
import sys
import time
from html import escape
from statistics import fmean
from typing import Any

from deepspeech_pt.base.control import StageEvent

_Points = list[tuple[float, float]]  # step, loss

_SECONDS_BETWEEN_DRAWINGS = 0.5
_MOST_POINTS = 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 552, 10, 150
_COLOURS = {"train": "#2a78d6", "dev": "#e8710a"}


def is_in_notebook() -> bool:
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    return hasattr(shell, "kernel")


class LiveView:
    """A callback. It keeps one output of the cell up to date."""

    def __init__(self) -> None:
        self._output: Any = None
        self._drawn_at, self._bar = -math.inf, ""
        self._lines: dict[str, _Points] = {name: [] for name in _COLOURS}
        self._recent: list[float] = []
        self._steps_a_point = 1

    def __call__(self, event: StageEvent) -> None:
        values = event.values
        if event.kind == "progress":
            self._bar = _bar(event.message, values["done"], values["total"])
        elif event.kind == "step":
            self._add_step(values["step"], values["loss"])
        elif event.kind in ("score", "epoch") and "dev_loss" in values:
            self._lines["dev"].append((values["step"], values["dev_loss"]))
        elif event.kind == "end":
            self._bar = ""
        if event.kind == "end" or time.monotonic() > self._drawn_at + _SECONDS_BETWEEN_DRAWINGS:
            self._draw()

    def _add_step(self, step: float, loss: float) -> None:
        """Neighbours are averaged, so that a long run costs no more to draw."""
        line = self._lines["train"]
        self._recent.append(loss)
        if len(self._recent) == self._steps_a_point:
            line.append((step, fmean(self._recent)))
            self._recent.clear()
        if len(line) == _MOST_POINTS:
            line[:] = [
                (b[0], (a[1] + b[1]) / 2) for a, b in zip(line[::2], line[1::2], strict=True)
            ]
            self._steps_a_point *= 2

    def _draw(self) -> None:
        content = {"text/html": f"<div>{_curve(self._lines)}{self._bar}</div>", "text/plain": ""}
        if self._output:
            self._output.update(content, raw=True)
        elif self._bar or self._lines["train"]:
            display = sys.modules["IPython"].display.display
            self._output = display(content, raw=True, display_id=True)
        else:
            return
        self._drawn_at = time.monotonic()


def _bar(title: str, done: float, total: float) -> str:
    share = f' value="{done:.0f}" max="{total:.0f}"' if total else ""
    count = f"{done:,.0f} of {total:,.0f}" if total else f"{done:,.0f}"
    return f"<p><progress{share}></progress> {escape(title)}: {count}</p>"


def _curve(lines: dict[str, _Points]) -> str:
    """On a logarithmic scale."""
    lines = {name: [p for p in line if 0 < p[1] < math.inf] for name, line in lines.items()}
    if not (points := [point for line in lines.values() for point in line]):
        return ""
    (first, last), (low, high) = ((min(axis), max(axis)) for axis in zip(*points, strict=True))

    def place(step: float, loss: float) -> str:
        across = (step - first) / (last - first or 1)
        up = math.log(loss / low) / (math.log(high / low) or 1)
        return f"{_LEFT + across * (_RIGHT - _LEFT):.1f},{_BOTTOM + up * (_TOP - _BOTTOM):.1f}"

    parts = [
        f'<path d="M{_LEFT},{_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="gray"/>',
        f'<text x="{_LEFT - 4}" y="{_TOP + 8}" text-anchor="end">{high:.4g}</text>',
        f'<text x="{_LEFT - 4}" y="{_BOTTOM}" text-anchor="end">{low:.4g}</text>',
        f'<text x="{_RIGHT}" y="{_BOTTOM + 18}" text-anchor="end">step {last:,.0f}</text>',
    ]
    for number, (name, line) in enumerate(item for item in lines.items() if item[1]):
        path, colour = " ".join(place(*point) for point in [line[0], *line]), _COLOURS[name]
        parts += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" '
            'stroke-linecap="round"/>',
            f'<text x="{_LEFT + 140 * number}" y="{_BOTTOM + 18}" fill="{colour}">'
            f"{name} loss {line[-1][1]:.3f}</text>",
        ]
    return (
        '<svg viewBox="0 0 560 174" width="560" font-size="12" fill="currentColor" role="img" '
        f'aria-label="Loss by step">{"".join(parts)}</svg>'
    )
