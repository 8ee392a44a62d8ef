"""DeepSpeech's sample databases (.sdb)."""

import json
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.audio.formats.source import Span
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.manifests.columns import note_undecoded
from deepspeech_pt.corpus.manifests.lines import MAX_LINE
from deepspeech_pt.corpus.row import Row, bad_row

_RAW_OPUS = "application/vnd.mozilla.opus"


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
