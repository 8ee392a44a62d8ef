"""Reads the values of --augment: `name` or `name[key=value,...]`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError, suggestion
from deepspeech_pt.dataloading.augmentation.operations import (
    CHANCE,
    DOMAINS,
    OPERATIONS,
    Operation,
    Stage,
)
from deepspeech_pt.dataloading.augmentation.ranges import ValueRange, parse_range

_ONE_OPERATION = re.compile(r"[\s,]*(([\w-]+)\s*?(?:\[(.*?)\])?)(?:[\s,]+(?![\s\[])|$)", re.DOTALL)
_LONGEST_SPEC = 10_000  # matching can take time in the square of the length
_COQUI_SPELLINGS = {"num_t": "nt", "num_f": "nf", "warp_t": "wt", "warp_f": "wf"}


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
        key: parse_range(key, given.get(key, parameter.default), parameter)
        for key, parameter in operation.parameters.items()
    }
    chance = parse_range("p", given.get("p", CHANCE.default), CHANCE).start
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
