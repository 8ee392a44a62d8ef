"""Archives of audio and text: WebDataset's tar shards and DeepSpeech's sample databases (.sdb).

Nothing is extracted. A row points at its audio's bytes inside the archive.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip, Member, Span
from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.columns import (
    MAX_JSON_LINE,
    MAX_LINE,
    find_columns,
    note_undecoded,
)
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.corpus.tar import TarWalk
from deepspeech_pt.corpus.unpacked import decompress
from deepspeech_pt.text.files import text_encoding

_TEXT_SUFFIXES = {".txt", ".text", ".transcript", ".lab", ".wrd"}
_RAW_OPUS = "application/vnd.mozilla.opus"


@dataclass
class _Example:
    audio: Member | None = None
    texts: list[Member] = field(default_factory=list)
    record: Member | None = None
    names: set[str] = field(default_factory=set)


def read_shard(manifest: Path, content: Path, labelled: bool) -> Iterator[Row]:
    """NAME.wav goes with NAME.txt or NAME.json."""
    with content.open("rb") as file:
        members, breaks = _list_members(file, None if content == manifest else str(content))
        number, archive = 0, str(manifest.absolute())
        for example in _group(members):
            if example.audio or (labelled and example.texts):
                number += 1
                named = example.audio or example.texts[0]
                yield _fill(Row(manifest, number, Clip(archive, named), None), example, file)
    for number, position in enumerate(breaks, number + 1):  # noqa: B020
        detail = f"the archive is cut off or damaged at byte {position:,}. Copy it again."
        yield bad_row(manifest, number, detail, "truncated")


def read_sample_database(manifest: Path, content: Path, labelled: bool) -> Iterator[Row]:
    """Walks the samples rather than the index at the end, which a cut-off file lacks."""
    archive, unpacked = str(manifest.absolute()), None if content == manifest else str(content)
    with content.open("rb") as file:
        span = Span(file, 0, content.stat().st_size)
        schema_size = int.from_bytes(span.at(8, 8))
        contents, is_opus = _read_schema(manifest, span.at(16, min(schema_size, 1 << 16)), labelled)
        count = int.from_bytes(span.at(24 + schema_size, 8))
        position = 32 + schema_size
        if not count and span.size > position + 16:
            raise InputError(
                f"{manifest} was never finished by the tool that wrote it. Make it again."
            )
        for number in range(1, count + 1):
            end = position + 4 + int.from_bytes(span.at(position, 4))
            cells = _read_cells(span, position + 4, contents)
            if end > span.size or sum(4 + size for _, size in cells.values()) != end - position - 4:
                detail = (
                    f"the file is cut off or damaged: samples {number:,} to {count:,} are lost."
                )
                yield bad_row(
                    manifest, number, detail, "truncated" if end > span.size else "malformed"
                )
                return
            start, size = cells.get("transcript", (0, 0))
            text = span.at(start, min(size, 4 * MAX_LINE)).decode(errors="surrogateescape")
            member = Member(str(number), *cells["speech"], unpacked, is_opus)
            yield note_undecoded(
                Row(manifest, number, Clip(archive, member), text if start else None)
            )
            position = end


def shards_of(manifest: Path) -> tuple[tuple[Path, int], ...]:
    """The archives, with their stamps, in which NeMo or FLEURS keep a manifest's audio."""
    folder = manifest.absolute().parent
    number = re.fullmatch(r"manifest_(\d+)", manifest.stem)
    if number and folder.name == "sharded_manifests":
        found = [folder.parent / f"audio_{number[1]}.tar"]
    else:
        found = [*sorted(folder.glob("audio_[0-9]*.tar")), folder / f"audio/{manifest.stem}.tar.gz"]
    return tuple((path, stamp) for path in found if (stamp := stamp_of(path)))


def find_in_shards(shards: tuple[tuple[Path, int], ...], name: str) -> Clip | None:
    """NeMo may store a file in another codec, and adds -subN where rows share one."""
    clips, stem = _clips_in(shards), PurePosixPath(name).stem
    return clips.get(stem) or clips.get(re.sub(r"-sub\d+$", "", stem))


def manifest_of(shard: Path) -> Path | None:
    """The text of one of NeMo's shards, which hold only audio."""
    if not (number := re.fullmatch(r"audio_(\d+)\.tar", shard.name)):
        return None
    names = (f"sharded_manifests/manifest_{number[1]}.json", "tarred_audio_manifest.json")
    return next(filter(Path.is_file, (shard.parent / name for name in names)), None)


@lru_cache(1)
def _clips_in(shards: tuple[tuple[Path, int], ...]) -> dict[str, Clip]:
    clips: dict[str, Clip] = {}
    for shard, _ in shards:
        content = decompress(shard) if shard.suffix == ".gz" else shard
        with content.open("rb") as file:
            members, _ = _list_members(file, None if content == shard else str(content))
        clips |= {PurePosixPath(member.name).stem: Clip(str(shard), member) for member in members}
    return clips


def _list_members(file: BinaryIO, unpacked: str | None) -> tuple[list[Member], list[int]]:
    """The files, and the places where entries are lost."""
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    for entry in (walk := TarWalk(file)):
        if entry.isreg():
            members.append(Member(entry.name, entry.offset_data, entry.size, unpacked))
            by_name[entry.name] = members[-1]
        elif entry.islnk() and entry.linkname in by_name:
            members.append(by_name[entry.linkname]._replace(name=entry.name))
    size = file.seek(0, 2)
    has_own_row = members and members[-1].start + members[-1].size > size
    return members, walk.breaks + ([size] if walk.is_cut_inside_entry and not has_own_row else [])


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
            if example is None or member.name in example.names:  # shards were joined
                example = latest[key] = _Example()
                examples.append(example)
            example.names.add(member.name)
            if role == "text":
                example.texts.append(member)
            elif not getattr(example, role):
                setattr(example, role, member)
    return examples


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
    stem = example.audio.name.rpartition(".")[0]
    texts = [text for text in example.texts if text.name.rpartition(".")[0] == stem]
    try:
        name_of = {_read_text(file, text, MAX_LINE): text.name for text in texts or example.texts}
        if len(name_of) > 1:
            first, second, *_ = name_of.values()
            detail = (
                f"{first} and {second} could each be its transcript. Choose with "
                "`ds-import folder --transcripts`."
            )
            return row._replace(problem="malformed", detail=detail)
        row = row._replace(transcript=next(iter(name_of), None))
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
    transcript, speaker, name = (
        values[column] if column is not None and isinstance(values[column], str) else None
        for column in (columns.transcript, columns.speaker, columns.id)
    )
    return row._replace(transcript=row.transcript or transcript, speaker=speaker, id=name)


def _read_text(file: BinaryIO, member: Member, limit: int) -> str:
    if member.size > 4 * limit:
        raise ValueError(f"{member.name} has {member.size:,} bytes")
    file.seek(member.start)
    if len(content := file.read(member.size)) < member.size:
        raise EOFError(member.name)
    return content.decode(text_encoding(content), "replace").removeprefix("\ufeff").strip()


def _read_schema(manifest: Path, text: bytes, labelled: bool) -> tuple[list[str], bool]:
    """What each column holds, and whether the audio is bare Opus packets."""
    try:
        schema = json.loads(text)["schema"]
        contents = [str(column["content"]) for column in schema]
        is_opus = schema[contents.index("speech")]["mime-type"] == _RAW_OPUS
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{manifest} is damaged: its schema cannot be read. Copy it again."
        ) from error
    if labelled and "transcript" not in contents:
        raise InputError(f"{manifest} holds no transcripts. Give a labelled sample database.")
    unique = [
        name if contents.index(name) == i else f"{name} {i}" for i, name in enumerate(contents)
    ]
    return unique, is_opus


def _read_cells(span: Span, position: int, contents: list[str]) -> dict[str, tuple[int, int]]:
    cells = {}
    for name in contents:
        cells[name] = position + 4, int.from_bytes(span.at(position, 4))
        position = sum(cells[name])
    return cells
