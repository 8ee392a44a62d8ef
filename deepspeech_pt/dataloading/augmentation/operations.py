"""The operations and their syntax, `name` or `name[key=value,...]`.

Each one's effect is the function of the same name in `effects`.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError, suggestion

Stage = Literal["sample", "signal", "spectrogram", "features"]

DOMAINS: tuple[Stage, ...] = ("signal", "spectrogram", "features")
FULL_SCALE_DBFS = 3.0103  # DeepSpeech's level for a peak of 1
_ONE_OPERATION = re.compile(r"[\s,]*(([\w-]+)\s*?(?:\[(.*?)\])?)(?:[\s,]+(?![\s\[])|$)", re.DOTALL)
_LONGEST_SPEC = 10_000  # matching can take time in the square of the length
_COQUI_SPELLINGS = {"num_t": "nt", "num_f": "nf", "warp_t": "wt", "warp_f": "wf"}


@dataclass(frozen=True)
class Parameter:
    default: str
    lowest: float = -math.inf
    highest: float = math.inf
    whole: bool = False
    takes_range: bool = True


@dataclass(frozen=True)
class Operation:
    stage: Stage
    parameters: Mapping[str, Parameter]
    takes_domain: bool = False  # then `stage` is only the default
    takes_source: bool = False


_CHANCE = Parameter("1", 0, 1, takes_range=False)

_MASK_COUNT = Parameter("3", 0, 10000, whole=True)
_GRID_POINTS = Parameter("1", 0, 1000, whole=True)
# A negative deviation acts as its opposite: DeepSpeech's manual has `stddev=0~0.5`.
_DEVIATION = Parameter("5", -1e6, 1e6)

OPERATIONS = {
    "overlay": Operation(
        "sample",
        {"snr": Parameter("3", -200, 200), "layers": Parameter("1", 0, 1000, whole=True)},
        takes_source=True,
    ),
    "reverb": Operation(
        "sample", {"delay": Parameter("20", 0, 10000), "decay": Parameter("10", 0)}
    ),
    "resample": Operation("sample", {"rate": Parameter("8000", 500, 384000, whole=True)}),
    "codec": Operation("sample", {"bitrate": Parameter("3200", 500, 256000, whole=True)}),
    "volume": Operation("sample", {"dbfs": Parameter(str(FULL_SCALE_DBFS), -200, 200)}),
    "speed": Operation("sample", {"factor": Parameter("1~0.1", 0.25, 4)}),
    "pitch": Operation("spectrogram", {"pitch": Parameter("1.075~0.125", 0.1, 10)}),
    "tempo": Operation(
        "spectrogram",
        {"factor": Parameter("1.1", 0.1, 10), "max_time": Parameter("-1", takes_range=False)},
        takes_domain=True,
    ),
    "warp": Operation(
        "spectrogram",
        {
            "nt": _GRID_POINTS,
            "nf": _GRID_POINTS,
            "wt": Parameter("0.1", -100, 100),
            "wf": Parameter("0", -100, 100),
        },
    ),
    "frequency_mask": Operation(
        "spectrogram", {"n": _MASK_COUNT, "size": Parameter("2", 0, 1e6, whole=True)}
    ),
    "time_mask": Operation(
        "spectrogram", {"n": _MASK_COUNT, "size": Parameter("10", 0, 1e6)}, takes_domain=True
    ),
    "dropout": Operation("spectrogram", {"rate": Parameter("0.05", 0, 1)}, takes_domain=True),
    "add": Operation("features", {"stddev": _DEVIATION}, takes_domain=True),
    "multiply": Operation("features", {"stddev": _DEVIATION}, takes_domain=True),
}


@dataclass(frozen=True)
class ValueRange:
    """`a:b~r`: uniform within `radius` of a centre that moves from `start` to `end` over a run."""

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


@dataclass(frozen=True)
class Augmentation:
    text: str  # as the user wrote it
    name: str
    stage: Stage
    chance: float
    ranges: Mapping[str, ValueRange]
    source: Path | None


def parse_augmentations(specs: Sequence[str]) -> tuple[Augmentation, ...]:
    """Each spec holds one operation, or several with spaces or commas between them."""
    augmentations = []
    for text, name, arguments in (parts for spec in specs for parts in _split(spec)):
        try:
            augmentations.append(_parse(text, name, arguments))
        except InputError as error:
            raise InputError(f"--augment {text}: {error}") from None
    return tuple(augmentations)


def _parse_range(name: str, text: str, parameter: Parameter) -> ValueRange:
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


def _split(spec: str) -> Iterator[tuple[str, str, str | None]]:
    if len(spec) > _LONGEST_SPEC:
        raise InputError(f"--augment is over {_LONGEST_SPEC:,} characters. Split it.")
    position = 0
    while position < len(spec.rstrip()):
        match = _ONE_OPERATION.match(spec, position)
        if not match:
            raise InputError(
                f"--augment {spec}: write an operation as name or name[key=value,key=value], "
                "in quotes so that the shell leaves it whole."
            )
        yield match[1], match[2], match[3]
        position = match.end()


def _parse(text: str, name: str, arguments: str | None) -> Augmentation:
    if name not in OPERATIONS:
        offer = suggestion(name.lower(), OPERATIONS) or f" Choose from {', '.join(OPERATIONS)}."
        raise InputError(f"there is no operation {name!r}.{offer}")
    operation = OPERATIONS[name]
    given = {} if arguments is None else _read_arguments(arguments, _keys_of(operation))
    ranges = {
        key: _parse_range(key, given.get(key, parameter.default), parameter)
        for key, parameter in operation.parameters.items()
    }
    chance = _parse_range("p", given.get("p", _CHANCE.default), _CHANCE).start
    stage = _domain(given["domain"]) if "domain" in given else operation.stage
    source = _source(given.get("source", "")) if operation.takes_source else None
    return Augmentation(text, name, stage, chance, ranges, source)


def _keys_of(operation: Operation) -> list[str]:
    keys = ["p", *operation.parameters]
    return keys + ["domain"] * operation.takes_domain + ["source"] * operation.takes_source


def _read_arguments(arguments: str, keys: Sequence[str]) -> dict[str, str]:
    choices = f" The keys are {', '.join(keys)}."
    given: dict[str, str] = {}
    for argument in arguments.split(","):
        written, has_value, value = (part.strip() for part in argument.partition("="))
        key = _COQUI_SPELLINGS.get(written, written)
        if not has_value:
            raise InputError(f"expected key=value in the brackets, not {written!r}.{choices}")
        if key not in keys:
            raise InputError(f"there is no key {written!r}.{suggestion(key, keys)}{choices}")
        if key in given:
            raise InputError(f"{key} is given twice. Remove one.")
        given[key] = value
    return given


def _domain(text: str) -> Stage:
    for domain in DOMAINS:
        if text == domain:
            return domain
    raise InputError(f"domain must be one of {', '.join(DOMAINS)}, not {text!r}.")


def _source(text: str) -> Path:
    if not text or "\0" in text:
        raise InputError("name the recordings to mix in, as in overlay[source=noise.csv].")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on "~name")
