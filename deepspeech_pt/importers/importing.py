"""From a reader's rows to manifests, an alphabet and a list of what was left out."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.atomic import (
    all_or_none,
    atomic_path,
    back_up,
    remove_atomically,
    require_writable_file,
    require_writable_folder,
    staged_path,
    write_atomically,
)
from deepspeech_pt.base.cache import name_for
from deepspeech_pt.base.checksums import file_checksum
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.book import Book
from deepspeech_pt.corpus.manifests.cells import probe
from deepspeech_pt.corpus.report import LONG_ADVICE, LONG_SECONDS, count_of
from deepspeech_pt.corpus.row import SET_NAMES, Row, describe_problem
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.corpus.writing import manifest_writer, problem_list
from deepspeech_pt.importers.earlier import ALPHABET, BOOK, EarlierImport, read_earlier
from deepspeech_pt.importers.entries import Entry
from deepspeech_pt.importers.merging import PARTS, Merged, merge
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census, Suggester
from deepspeech_pt.text.files import read_text
from deepspeech_pt.text.normaliser import LostSpelling
from deepspeech_pt.text.rules import TextRules

_DRAFT, _LEFT_OUT = "replacements.txt", "left_out.csv"
_MANIFESTS = [f"{name}{suffix}" for name in (*SET_NAMES, *PARTS) for suffix in (".csv", ".tar")]

_Sets = dict[str, list[Row]]


@dataclass(frozen=True)
class Imported:
    manifests: dict[str, Path]  # by set
    summaries: list[str]
    alphabet: Path | None
    draft: Path | None  # of a replacements file, if one was written


@contextmanager
def claiming(folder: Path, outputs: Iterable[str]) -> Iterator[None]:
    """Refuse a second command that would write these. A lock ends when its process does."""
    require_writable_folder(folder, "--output_dir")
    with ExitStack() as held:
        for output in sorted(outputs):
            lock = folder / f".{name_for(output)[:8]}.lock"
            try:
                held.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise InputError(
                    f"Another ds-import is writing to {folder}. Wait for it to end, or choose "
                    "another --output_dir."
                ) from None
            held.callback(_remove_lock, lock)
        yield


def _remove_lock(lock: Path) -> None:
    with suppress(OSError):  # on Windows it is open, and goes when it is released
        lock.unlink()


@contextmanager
def writing_sets(folder: Path) -> Iterator[None]:
    """Refuse, before any work, to replace an input."""
    with claiming(folder, ["sets"]):
        for path in filter(Path.exists, (folder / name for name in (*_MANIFESTS, _LEFT_OUT))):
            require_writable_file(path, "--output_dir")
        yield


def import_corpus(
    entries: Iterable[Entry],
    sources: Sequence[Path],
    folder: Path,
    split: SplitSettings,
    text: TextFlags,
    overwrite: bool,
) -> Imported:
    """Transcripts are written as they were typed, so that they suit any alphabet."""
    alphabet, rules = text.alphabet(), text.rules()
    earlier = read_earlier(folder, overwrite)
    usable, left_out = gather(((name, _examine(row)) for name, row in entries), split, sources[0])
    merged = merge(usable, sources, earlier, split, overwrite)
    rows = [row for rows in merged.sets.values() for row in rows]
    alphabet = alphabet or _derive_alphabet(rows, rules, sources[0])
    _warn_of_long_rows(rows)
    _note_lost_spelling(rows, alphabet, rules)
    sets = merged.sets | _parts(merged.sets)
    files: dict[str, str] = {}
    facts = {"labels": list(alphabet.labels), "rules": name_for(rules)}
    alphabet_path = None if alphabet.bytes_mode else folder / ALPHABET
    given_path = text.alphabet_config_path
    if alphabet_path and not (given_path and given_path.resolve() == alphabet_path.resolve()):
        is_same_text = earlier.book.facts.get("rules", facts["rules"]) == facts["rules"]
        is_replaced = overwrite and earlier.is_edited(alphabet_path)
        if alphabet_path.is_file() and is_same_text and not (given_path or is_replaced):
            alphabet, files[ALPHABET] = _extended(alphabet_path, alphabet, earlier.book)
        else:
            files[ALPHABET] = alphabet.to_text()
    with replacing_sets(folder, sets, files, earlier, merged, facts) as manifests:
        draft = None if text.text_replacements else _write_draft(folder, rows, alphabet, rules)
        report_left_out(left_out, folder)
    summaries = [_summarise(path, sets[name], len(rows)) for name, path in manifests.items()]
    if alphabet_path:
        labels = "".join(alphabet.labels[:80]) + ("..." if alphabet.labels[80:] else "")
        summaries.append(f"{alphabet_path}: {count_of(len(alphabet), 'label')}: {labels!r}")
    return Imported(manifests, summaries, alphabet_path, draft)


def report_left_out(rows: Sequence[Row], folder: Path) -> None:
    path = folder / _LEFT_OUT
    if not rows:
        remove_atomically(path)
        return
    with atomic_path(path) as partial, problem_list(partial) as add:
        for row in rows:
            add(row)
    counts = Counter(row.problem for row in rows)
    firsts = {row.problem: row for row in reversed(rows)}
    warn(
        f"Left out {count_of(len(rows), 'row')}, listed in {path}: "
        + ", ".join(f"{count:,} {problem}" for problem, count in counts.most_common())
        + "".join(f"\n  {describe_problem(firsts[problem])}" for problem in counts)
    )


def gather(
    entries: Iterable[Entry], split: SplitSettings, source: Path
) -> tuple[list[Entry], list[Row]]:
    """The usable ones, and the rows that have a problem."""
    usable, left_out, pattern = [], [], split.speaker_pattern
    with progress(f"Reading {source}", None) as advance:
        for name, row in entries:
            if row.problem:
                left_out.append(row)
            else:
                usable.append((name, _with_speaker_from_path(row, pattern) if pattern else row))
            advance()
    if not usable:
        example = f"\n  {describe_problem(left_out[0])}" if left_out else ""
        raise InputError(f"{source} has no row with both audio and a transcript.{example}")
    if pattern and not any(row.speaker for _, row in usable):
        example = str(usable[0][1].clip)
        raise InputError(f"--speaker_pattern matches no path, such as {example}. Correct it.")
    return usable, left_out


@contextmanager
def replacing_sets(
    folder: Path,
    sets: _Sets,
    texts: Mapping[str, str],
    earlier: EarlierImport,
    merged: Merged,
    facts: Mapping[str, object],
) -> Iterator[dict[str, Path]]:
    """Writes the sets, the `texts` by name and the book, together with what the block writes.

    A kill may come between two of their renames. So the first to appear is a book that is true of
    the old sets and of the new.
    """
    before = earlier.book.facts
    with all_or_none():
        for file in filter(Path.is_file, (folder / name for name in (*_MANIFESTS, *texts))):
            if file.name in texts:
                is_lost = earlier.is_edited(file) and not _starts_with(texts[file.name], file)
            else:
                is_lost = earlier.is_edited(file) or file in merged.overruled
            if is_lost and file.suffix != ".tar":
                back_up(file, "text that may have been typed there")
        Book().write(folder / BOOK)  # takes its place in the order
        manifests = _write_sets(sets, folder)
        own = [path for path in manifests.values() if path.suffix != ".tar"]
        for name, content in texts.items():
            is_mixed = earlier.is_edited(folder / name) and _starts_with(content, folder / name)
            write_atomically(folder / name, content)
            own += [] if is_mixed else [folder / name]
        written = {path.name: [file_checksum(staged_path(path))] for path in own}
        both = {
            name: [*before.get("written", {}).get(name, ()), *written.get(name, ())]
            for name in (*_MANIFESTS, *texts)
        }
        unfinished = before | {"written": both, "unfinished": True}
        Book(merged.unfinished_rows, unfinished).write(folder / BOOK)
        yield manifests
    Book(merged.book_rows, {**facts, "written": written}).write(folder / BOOK)
    merged.tell(folder)


def _starts_with(text: str, file: Path) -> bool:
    return text.startswith(read_text(file))


def _extended(file: Path, derived: Alphabet, book: Book) -> tuple[Alphabet, str]:
    """New letters come last, so that labels keep their numbers. One that was deleted stays out."""
    own, offered = Alphabet.from_file(file), book.facts.get("labels", ())
    new = tuple(label for label in derived.labels if own.unknown(label) and label not in offered)
    lines = read_text(file).removesuffix("\n") + "\n"
    return Alphabet(own.labels + new), lines + (Alphabet(new).to_text() if new else "")


def _write_sets(sets: _Sets, folder: Path) -> dict[str, Path]:
    """Those that have rows, as CSV files; or as shards, if the audio lies inside archives."""
    suffix = "tar" if any(row.clip.member for rows in sets.values() for row in rows) else "csv"
    paths = {name: folder / f"{name}.{suffix}" for name, rows in sets.items() if rows}
    for name, path in paths.items():
        with manifest_writer(path) as add:
            for row in sets[name]:
                try:
                    add(row)
                except AudioError as error:
                    warn(f"{row.place} is left out: {error}")
    for stale in {folder / name for name in _MANIFESTS} - set(paths.values()):
        remove_atomically(stale)
    return paths


def _examine(row: Row) -> Row:
    if row.problem:
        return row
    if not (row.transcript or "").strip():
        return row._replace(problem="empty_transcript", detail="it has no transcript.")
    if not os.path.isfile(row.clip.file):  # noqa: PTH113
        return row._replace(problem="missing", detail="there is no such file.")
    return row


def _parts(sets: _Sets) -> _Sets:
    """A set's halves, whose error rates are published apart."""
    parts: _Sets = defaultdict(list)
    for name, rows in sets.items():
        if len({row.part for row in rows}) > 1:
            for row in rows:
                if row.part in PARTS and row.part.startswith(name):
                    parts[row.part].append(row)
    return dict(sorted(parts.items()))


def _warn_of_long_rows(rows: Iterable[Row]) -> None:
    """Only a file that is large, or has much text, is opened to find out."""
    long = [
        row
        for row in rows
        if not (row.clip.is_segment or row.clip.member)
        and (len(row.transcript or "") > 400 or row.clip.path.stat().st_size > 1_000_000)
        and probe(row.clip, LONG_SECONDS)
    ]
    if long:
        warn(
            f"A whole recording of over {LONG_SECONDS} s is one row, in "
            f"{count_of(len(long), 'case')} (first: {long[0].clip}). {LONG_ADVICE}"
        )


def _derive_alphabet(rows: Iterable[Row], rules: TextRules, source: Path) -> Alphabet:
    census = Census(rules)
    for row in rows:
        census.add(row.transcript or "")
    if not census.has_labels():
        raise InputError(f"The transcripts in {source} hold no letters. Check the corpus.")
    for remark in census.remarks():
        note(remark)
    return census.alphabet()


def _note_lost_spelling(rows: Iterable[Row], alphabet: Alphabet, rules: TextRules) -> None:
    spelling = LostSpelling(alphabet, rules)
    for row in rows:
        spelling.add(row.transcript or "")
    for remark in spelling.remarks():
        note(remark)


def _write_draft(
    folder: Path, rows: Iterable[Row], alphabet: Alphabet, rules: TextRules
) -> Path | None:
    """Never over an earlier one, which someone may have completed."""
    suggester, path = Suggester(alphabet, rules), folder / _DRAFT
    for row in rows:
        suggester.add(row.transcript or "")
    if not suggester.draft(1):
        return None
    if not os.path.lexists(path):
        write_atomically(path, suggester.file_text())
    return path


def _summarise(path: Path, rows: Sequence[Row], total: int) -> str:
    speakers = len({row.speaker for row in rows if row.speaker})
    voices = f", {count_of(speakers, 'speaker')}" if speakers else ""
    return f"{path}: {count_of(len(rows), 'row')} ({len(rows) / total:.0%}){voices}"


def _with_speaker_from_path(row: Row, pattern: str) -> Row:
    match = re.search(pattern, str(row.clip).replace(os.sep, "/"))
    return row._replace(speaker=match[match.lastindex or 0]) if match else row
