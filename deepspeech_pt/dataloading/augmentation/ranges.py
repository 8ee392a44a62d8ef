"""The syntax `v`, `v~r`, `a:b` and `a:b~r` of a parameter's value."""

import math
from dataclasses import dataclass

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.dataloading.augmentation.operations import Parameter


@dataclass(frozen=True)
class ValueRange:
    """Uniform within `radius` of a centre that moves from `start` to `end` over the run."""

    parameter: Parameter
    start: float
    end: float
    radius: float

    def value(self, progress: float, offset: float) -> float:
        """`progress` runs from 0 to 1 and `offset` from -1 to 1. The parameter's limits hold."""
        centre = self.start + (self.end - self.start) * min(max(progress, 0), 1)
        value = centre + self.radius * offset
        value = min(max(value, self.parameter.lowest), self.parameter.highest)
        return round(value) if self.parameter.whole else value


def parse_range(name: str, text: str, parameter: Parameter) -> ValueRange:
    centres, has_radius, radius = text.partition("~")
    start, has_end, end = centres.partition(":")
    if (has_radius or has_end) and not parameter.takes_range:
        raise InputError(f"{name} must be a plain number, not the range {text!r}.")
    parts = start, end if has_end else start, radius if has_radius else "0"
    numbers = [_number(part, parameter.whole) for part in parts]
    if not all(map(math.isfinite, numbers)):
        wanted = "a whole number" if parameter.whole else "a number"
        ranges = ", or a range of them as v~r, a:b or a:b~r" if parameter.takes_range else ""
        raise InputError(f"{name} must be {wanted}{ranges}, not {text!r}.")
    for centre in numbers[:2]:
        if centre < parameter.lowest:
            raise InputError(f"{name} must be at least {parameter.lowest:g}, not {centre:g}.")
        if centre > parameter.highest:
            raise InputError(f"{name} must be at most {parameter.highest:g}, not {centre:g}.")
    return ValueRange(parameter, *numbers)


def _number(text: str, whole: bool) -> float:
    try:
        return float(int(text) if whole else text)
    except (ValueError, OverflowError):
        return math.nan
