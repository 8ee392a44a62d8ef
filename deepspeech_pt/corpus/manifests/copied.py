"""The manifest of data that was in memory: a line of JSON for each row, as it was made out."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from deepspeech_pt.audio.clip import Clip, Member
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import Row

COPY_SIGNATURE = b"deepspeech_pt rows 1\n"


def line_of(row: Row) -> bytes:
    clip = row.clip._replace(file=os.fspath(row.clip.file))
    return json.dumps([row.line, clip, *row[3:]]).encode() + b"\n"


def read_copy(manifest: Path) -> Iterator[Row]:
    with manifest.open("rb") as lines:
        next(lines)
        for line in lines:
            try:
                index, (file, member, *span), *others = json.loads(line)
                row = Row(manifest, index, Clip(file, member and Member(*member), *span), *others)
            except (ValueError, TypeError) as error:
                raise InputError(f"{manifest} is damaged. Delete it, and call again.") from error
            yield row
