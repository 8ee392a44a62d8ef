"""Packs manifests and their audio into WebDataset shards."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.atomic import all_or_none, remove_atomically, require_writable_file
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.corpus.book import Book, BookRow, same_audio
from deepspeech_pt.corpus.manifests import estimate_rows, read_rows
from deepspeech_pt.corpus.report import count_of
from deepspeech_pt.corpus.row import SET_NAMES, Row, describe_problem
from deepspeech_pt.corpus.splitting import inherited_sets
from deepspeech_pt.corpus.writing import PackedAudio, packed_audio, shard_writer
from deepspeech_pt.importers.earlier import GONE, LISTED, identify
from deepspeech_pt.importers.importing import claiming, report_left_out
from deepspeech_pt.importers.merging import not_moved

_BOOK = "shards.npz"  # the folder may hold manifests too, with their own


def pack(manifests: Sequence[Path], folder: Path, shard_bytes: float, overwrite: bool) -> list[str]:
    """NAME.csv becomes NAME-000000.tar and so on. Returns a line about each manifest."""
    left_out: list[Row] = []
    written: set[Path] = set()
    lines = []
    sets = [manifest for manifest in manifests if manifest.stem in SET_NAMES]
    claims = {"sets' shards" if each in sets else f"{each.stem}.tar" for each in manifests}
    with claiming(folder, claims), all_or_none():
        earlier = _earlier_shards(manifests, folder)
        if not overwrite and (taken := [s for s in earlier if _stem_of(s) not in SET_NAMES]):
            raise InputError(f"{taken[0]} exists. Choose another --output_dir, or add --overwrite.")
        rows_of_set = _in_their_sets(sets, folder, overwrite) if sets else {}
        for manifest in manifests:
            rows = rows_of_set[manifest.stem] if manifest in sets else read_rows(manifest)
            shards, count = _pack_one(manifest, rows, folder, shard_bytes, left_out)
            written.update(shards)
            pattern = folder / f"{manifest.stem}-{{000000..{len(shards) - 1:06}}}.tar"
            lines.append(f"{pattern if shards[1:] else shards[0]}: {count_of(count, 'row')}")
        for stale in set(earlier) - written:
            remove_atomically(stale)
        if left_out:
            report_left_out(left_out, folder)
    return lines


def _in_their_sets(
    manifests: Sequence[Path], folder: Path, overwrite: bool
) -> dict[str, list[Row]]:
    """A row that was ever packed here goes to the same set again. Writes the book."""
    book, given = Book.read(folder / _BOOK), [SET_NAMES.index(each.stem) for each in manifests]
    shards = [shard for shard in sorted(folder.glob("*.tar")) if _stem_of(shard) in SET_NAMES]
    earlier = list(book.rows) or _identified(shards, book)[1]
    rows, known = _identified(manifests, book)
    same = same_audio(known, earlier)
    sets = inherited_sets(known, earlier) | {n: earlier[at].set for n, at in same.items()}
    if moved := sum(known[number].set != each for number, each in sets.items()):
        note(not_moved(moved, folder))
    known = [row._replace(set=sets.get(number, row.set)) for number, row in enumerate(known)]
    present = {at for at in same.values() if earlier[at].set in given}
    others = [row for at, row in enumerate(earlier) if at not in present]
    packed = {SET_NAMES.index(_stem_of(shard)) for shard in shards}.intersection(given)
    lost = sum(row.state == LISTED and row.set in packed and bool(row.digest) for row in others)
    if lost and not overwrite:  # a shard may be the only copy of its audio
        raise InputError(
            f"The shards in {folder} hold audio that the manifests lack, in {count_of(lost, 'row')}"
            ". Add --overwrite to drop it, or choose another --output_dir."
        )
    others = [row._replace(state=GONE) if row.set in given else row for row in others]
    Book([row for row in known if row.set in given] + others).write(folder / _BOOK)
    return {
        SET_NAMES[each]: [row for row, at in zip(rows, known, strict=True) if at.set == each]
        for each in given
    }


def _identified(files: Sequence[Path], book: Book) -> tuple[list[Row], list[BookRow]]:
    """The rows of sets' manifests or shards, each in the set that its file is named for."""
    found = [(row, _stem_of(file) or file.stem) for file in files for row in read_rows(file)]
    rows = [row for row, _ in found]
    return rows, [
        known._replace(set=SET_NAMES.index(name), source_text=0)
        for known, (_, name) in zip(identify(rows, book), found, strict=True)
    ]


def _stem_of(shard: Path) -> str:
    """Of the manifest that it was packed from. Empty for a file of another name."""
    return match[1] if (match := re.fullmatch(r"(.*)-\d{6}", shard.stem)) else ""


def _earlier_shards(manifests: Sequence[Path], folder: Path) -> list[Path]:
    stems = [manifest.stem for manifest in manifests]
    if twice := [stem for stem in stems if stems.count(stem) > 1]:
        raise InputError(f"Two manifests are named {twice[0]}. Pack them into different folders.")
    shards = sorted(path for path in folder.glob("*.tar") if _stem_of(path) in stems)
    for shard in shards:
        require_writable_file(shard, "--output_dir")
    return shards


def _pack_one(
    manifest: Path, rows: Iterable[Row], folder: Path, shard_bytes: float, left_out: list[Row]
) -> tuple[list[Path], int]:
    shards: list[Path] = []
    count, size = 0, shard_bytes
    with ExitStack() as open_shard:
        for row, audio in _with_audio(manifest, rows, left_out):
            if size >= shard_bytes:
                open_shard.close()
                shards.append(folder / f"{manifest.stem}-{len(shards):06}.tar")
                add = open_shard.enter_context(shard_writer(shards[-1]))
            size = add(row, audio)
            count += 1
    if not shards:
        cause = describe_problem(left_out[-1]) if left_out else f"{folder} has them in other sets."
        raise InputError(f"{manifest} has no row to pack.\n  {cause}")
    return shards, count


def _with_audio(
    manifest: Path, rows: Iterable[Row], left_out: list[Row]
) -> Iterator[tuple[Row, PackedAudio]]:
    with progress(f"Packing {manifest}", estimate_rows(manifest)) as advance:
        for row in rows:
            advance()
            if row.problem:
                left_out.append(row)
                continue
            try:
                yield row, packed_audio(row.clip)
            except AudioError as error:
                left_out.append(row._replace(problem=error.problem, detail=error.detail))
