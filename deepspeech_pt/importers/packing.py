"""Packs manifests and their audio into WebDataset shards."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.atomic import all_or_none, remove_atomically, require_writable_file
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.report import count_of
from deepspeech_pt.corpus.row import Row, describe_problem
from deepspeech_pt.corpus.writing import PackedAudio, packed_audio, shard_writer
from deepspeech_pt.importers.importing import claiming, report_left_out


def pack(manifests: Sequence[Path], folder: Path, shard_bytes: float, overwrite: bool) -> list[str]:
    """NAME.csv becomes NAME-000000.tar and so on. Returns a line about each manifest."""
    left_out: list[Row] = []
    written: set[Path] = set()
    lines = []
    with claiming(folder, {f"{manifest.stem}.tar" for manifest in manifests}), all_or_none():
        earlier = _earlier_shards(manifests, folder)
        if earlier and not overwrite:
            raise InputError(
                f"{earlier[0]} exists. Choose another --output_dir, or add --overwrite."
            )
        for manifest in manifests:
            shards, rows = _pack_one(manifest, folder, shard_bytes, left_out)
            written.update(shards)
            pattern = folder / f"{manifest.stem}-{{000000..{len(shards) - 1:06}}}.tar"
            lines.append(f"{pattern if shards[1:] else shards[0]}: {count_of(rows, 'row')}")
        for stale in set(earlier) - written:
            remove_atomically(stale)
        if left_out:
            report_left_out(left_out, folder)
    return lines


def _earlier_shards(manifests: Sequence[Path], folder: Path) -> list[Path]:
    stems = [manifest.stem for manifest in manifests]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise InputError(f"Two manifests are named {twice[0]}. Pack them into different folders.")
    shards = sorted(
        path
        for path in folder.glob("*.tar")
        if (match := re.fullmatch(r"(.*)-\d{6}", path.stem)) and match[1] in stems
    )
    for shard in shards:
        require_writable_file(shard, "--output_dir")
    return shards


def _pack_one(
    manifest: Path, folder: Path, shard_bytes: float, left_out: list[Row]
) -> tuple[list[Path], int]:
    shards: list[Path] = []
    count, size = 0, shard_bytes
    with ExitStack() as open_shard:
        for row, audio in _with_audio(manifest, left_out):
            if size >= shard_bytes:
                open_shard.close()
                shards.append(folder / f"{manifest.stem}-{len(shards):06}.tar")
                add = open_shard.enter_context(shard_writer(shards[-1]))
            size = add(row, audio)
            count += 1
    if not shards:
        raise InputError(f"{manifest} has no row to pack.\n  {describe_problem(left_out[-1])}")
    return shards, count


def _with_audio(manifest: Path, left_out: list[Row]) -> Iterator[tuple[Row, PackedAudio]]:
    with progress(f"Packing {manifest}", estimate_rows(manifest)) as advance:
        for row in read_rows(manifest):
            advance()
            if row.problem:
                left_out.append(row)
                continue
            try:
                yield row, packed_audio(row.clip)
            except AudioError as error:
                left_out.append(row._replace(problem=error.problem, detail=error.detail))
