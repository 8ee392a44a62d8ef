"""Names each recording's file in --output_dir, alike on every run, so that a rerun can skip it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.transcription.recordings import Recording

# Which recording each file of a shared name belongs to. Numbers alone would shift as a list grows.
_INDEX = ".numbered.json"


def output_paths(
    recordings: Sequence[Recording], folder: Path, suffix: str, inputs: Iterable[Path]
) -> list[Path]:
    """Recordings whose names differ only in case, suffix or source folder get numbers."""
    index = _read_index(folder)
    found = {
        ((folder / name).parent, Path(name).suffix, source): folder / name
        for name, source in index.items()
    }
    taken = set(map(_key, [*inputs, *found.values()]))
    plain_paths = [folder / each.output.with_suffix(suffix) for each in recordings]
    places = [
        (path.parent, suffix, _source(each, folder))
        for each, path in zip(recordings, plain_paths, strict=True)
    ]
    namesakes: dict[str, list[int]] = {}
    for place, number in {place: number for number, place in enumerate(places)}.items():
        if place not in found:
            namesakes.setdefault(_key(plain_paths[number]), []).append(number)
    numbered = {}
    for key, numbers in namesakes.items():
        plain = plain_paths[numbers[0]]
        free = (
            path
            for path in _with_numbers(plain)
            if (other := _key(path)) not in taken and (other == key or other not in namesakes)
        )
        paths = list(islice(free, len(numbers)))
        for number, path in _paired(numbers, paths, recordings):
            found[places[number]] = path
            taken.add(_key(path))
            if paths != [plain]:
                numbered[path.relative_to(folder).as_posix()] = places[number][2]
    if numbered:
        write_atomically(folder / _INDEX, json.dumps(index | numbered, indent=0) + "\n")
    return [found[place] for place in places]


def _read_index(folder: Path) -> dict[str, str]:
    """Empty if all of its recordings have been moved, and so cannot be recognised by their path."""
    file = folder / _INDEX
    try:
        index = json.loads(file.read_bytes()) if file.exists() else {}
        files = (os.path.normpath(folder / source.split("\t")[0]) for source in index.values())
        return index if any(map(os.path.exists, files)) else {}
    except (ValueError, AttributeError):
        raise InputError(f"{file} is damaged. Delete it.") from None


def _source(recording: Recording, folder: Path) -> str:
    """Its file, from `folder` so that the two can be moved together; then which part of it."""
    file = recording.clip.path.absolute()
    name = os.path.relpath(file, folder) if file.drive == folder.absolute().drive else file
    return f"{Path(name).as_posix()}\t{recording.clip._replace(file='')}".rstrip("\t")


def _with_numbers(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.stem}-{number}{path.suffix}") for number in count(2))


def _paired(
    numbers: list[int], paths: list[Path], recordings: Sequence[Recording]
) -> Iterable[tuple[int, Path]]:
    """In order, except that files which exist go to the recordings that have been there longest."""
    existing = set(filter(os.path.lexists, paths))
    if 0 < len(existing) < len(paths):
        oldest = set(sorted(numbers, key=lambda n: _arrival(recordings[n]))[: len(existing)])
        numbers = sorted(numbers, key=lambda number: number not in oldest)
        paths = sorted(paths, key=lambda path: path not in existing)
    return zip(numbers, paths, strict=True)


def _arrival(recording: Recording) -> float:
    try:
        return recording.clip.path.stat().st_ctime
    except OSError:
        return float("inf")


def _key(path: Path) -> str:
    return os.path.realpath(path).casefold()
