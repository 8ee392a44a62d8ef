"""WebDataset shards: tar files in which NAME.wav goes with NAME.txt or NAME.json.

Nothing is extracted. A row points at its audio's bytes inside the shard.
"""

import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip, Member
from deepspeech_pt.corpus.manifests.columns import find_columns, note_undecoded
from deepspeech_pt.corpus.manifests.lines import MAX_JSON_LINE, MAX_LINE
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.text.files import unicode_encoding

_TEXT_SUFFIXES = {".txt", ".text", ".transcript", ".lab", ".wrd"}
_BLOCK = tarfile.BLOCKSIZE


@dataclass
class _Example:
    audio: Member | None = None
    text: Member | None = None
    record: Member | None = None


def read_shard(manifest: Path, content: Path, labelled: bool) -> Iterator[Row]:
    with content.open("rb") as file:
        members, breaks = _list_members(file, None if content == manifest else str(content))
        number, archive = 0, str(manifest.absolute())
        for example in _group(members):
            if example.audio or (labelled and example.text):
                number += 1
                named = example.audio or example.text
                yield _fill(Row(manifest, number, Clip(archive, named), None), example, file)
    for number, position in enumerate(breaks, number + 1):  # noqa: B020
        detail = f"the archive is cut off or damaged at byte {position:,}. Copy it again."
        yield bad_row(manifest, number, detail, "truncated")


def _list_members(file: BinaryIO, unpacked: str | None) -> tuple[list[Member], list[int]]:
    """The files, and the places where entries are lost: tarfile passes over those in silence."""
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    breaks, end = [], 0
    try:
        with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as archive:
            for entry in archive:
                if entry.offset > end and not _is_padding(file, end):
                    breaks.append(end)
                if archive.offset <= end:
                    raise tarfile.ReadError("an entry has a negative size")
                end = archive.offset
                if entry.isreg() and entry.size >= 0:
                    members.append(Member(entry.name, entry.offset_data, entry.size, unpacked))
                    by_name[entry.name] = members[-1]
                elif entry.islnk() and entry.linkname in by_name:
                    members.append(by_name[entry.linkname]._replace(name=entry.name))
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, OSError):
        pass  # what follows the last good entry is looked at below
    size = file.seek(0, 2)
    is_cut_inside_member = end > size and members and members[-1].start + members[-1].size > size
    if not is_cut_inside_member and not _is_padding(file, min(end, size)):
        breaks.append(min(end, size))
    return members, breaks


def _is_padding(file: BinaryIO, position: int) -> bool:
    file.seek(position)
    return file.read(_BLOCK) == bytes(_BLOCK)


def _group(members: list[Member]) -> list[_Example]:
    """WebDataset's key ends at the first dot, but `a.1.wav` and `a.2.wav` need the last."""
    files = [(PurePosixPath(member.name), member) for member in members]
    files = [(path, member) for path, member in files if path.suffix and path.name[0] != "."]
    audio_stems = [_stem(path) for path, _ in files if path.suffix.lower() in AUDIO_SUFFIXES]
    audio_keys = {_key(path) for path, _ in files if path.suffix.lower() in AUDIO_SUFFIXES}
    key_of = _key if len(audio_keys) >= len(set(audio_stems)) else _stem

    examples: list[_Example] = []
    latest: dict[str, _Example] = {}
    for path, member in files:
        if role := _role(path.suffix.lower()):
            example = latest.get(key := key_of(path))
            if example is None or (getattr(example, role) and _repeats(example, role, member)):
                example = latest[key] = _Example()
                examples.append(example)
            if not getattr(example, role):
                setattr(example, role, member)
    return examples


def _repeats(example: _Example, role: str, member: Member) -> bool:
    """The same name again starts a new example, as when shards were joined."""
    return bool(getattr(example, role).name == member.name)


def _key(path: PurePosixPath) -> str:
    return f"{path.parent}/{path.name.partition('.')[0]}"


def _stem(path: PurePosixPath) -> str:
    return f"{path.parent}/{path.stem}"


def _role(suffix: str) -> str | None:
    if suffix in AUDIO_SUFFIXES or suffix == ".audio":
        return "audio"
    return "text" if suffix in _TEXT_SUFFIXES else "record" if suffix == ".json" else None


def _fill(row: Row, example: _Example, file: BinaryIO) -> Row:
    if not example.audio:
        return row._replace(problem="missing", detail="the shard has no audio of this name.")
    try:
        if example.text:
            row = row._replace(transcript=_read_text(file, example.text, MAX_LINE))
        if example.record:
            row = _with_record(row, _read_text(file, example.record, MAX_JSON_LINE))
    except EOFError as error:
        return row._replace(problem="truncated", detail=f"the archive ends inside {error}.")
    except (ValueError, RecursionError) as error:
        if row.transcript is None:
            return row._replace(problem="malformed", detail=f"its text cannot be read: {error}.")
    return note_undecoded(row)


def _with_record(row: Row, text: str) -> Row:
    record = json.loads(text, parse_int=str, parse_float=str)
    if not isinstance(record, dict):
        raise ValueError("its .json file holds no object")
    columns, values = find_columns(list(record)), list(record.values())
    transcript, speaker = (
        values[column] if column is not None and isinstance(values[column], str) else None
        for column in (columns.transcript, columns.speaker)
    )
    return row._replace(transcript=row.transcript or transcript, speaker=speaker)


def _read_text(file: BinaryIO, member: Member, limit: int) -> str:
    if member.size > 4 * limit:
        raise ValueError(f"{member.name} has {member.size:,} bytes")
    file.seek(member.start)
    if len(content := file.read(member.size)) < member.size:
        raise EOFError(member.name)
    return content.decode(unicode_encoding(content), "replace").removeprefix("\ufeff").strip()
