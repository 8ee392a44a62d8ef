"""From an importer's rows to manifests, an alphabet and a list of what was left out."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.audio.clip import AudioError
from deepspeech_pt.base.atomic import require_writable_folder, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.corpus.tally import count_of, describe_problem
from deepspeech_pt.corpus.writing import manifest_writer, write_problems
from deepspeech_pt.importers.entries import Entry
from deepspeech_pt.importers.splitting import SET_NAMES, Sets, complete_sets, with_speaker_from_path
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census, Suggester
from deepspeech_pt.text.rules import TextRules

_ALPHABET, _DRAFT, _LEFT_OUT = "alphabet.txt", "replacements.txt", "left_out.csv"
_MANIFESTS = [f"{name}{suffix}" for name in SET_NAMES for suffix in (".csv", ".tar")]


@dataclass(frozen=True)
class Imported:
    manifests: dict[str, Path]  # by set
    summaries: list[str]
    alphabet: Path | None
    draft: Path | None  # of a replacements file, if one was written


def prepare_folder(folder: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    """Refuse, before any work, to replace a file that someone may have corrected."""
    taken = [
        path for name in (*_MANIFESTS, _ALPHABET, _LEFT_OUT) if (path := folder / name).exists()
    ]
    for path in taken:
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(
                f"The import would overwrite its input {path}. Choose another --output_dir."
            )
    if taken and not overwrite:
        raise InputError(f"{taken[0]} exists. Choose another --output_dir, or add --overwrite.")
    require_writable_folder(folder, "--output_dir")


def import_corpus(
    entries: Iterable[Entry], source: Path, folder: Path, split: SplitSettings, text: TextFlags
) -> Imported:
    """Transcripts are written as they were typed, so that they suit any alphabet."""
    alphabet, rules = text.alphabet(), text.rules()
    given, left_out = gather(((name, _examine(row)) for name, row in entries), split, source)
    sets = complete_sets(given, split)
    rows = [row for rows in sets.values() for row in rows]
    alphabet = alphabet or _derive_alphabet(rows, rules, source)
    manifests = write_sets(sets, folder)
    report_left_out(left_out, folder)
    summaries = [_summarise(manifests[name], sets[name], len(rows)) for name in sets]
    alphabet_path = None if alphabet.bytes_mode else folder / _ALPHABET
    if alphabet_path:
        write_atomically(alphabet_path, alphabet.to_text())
        labels = "".join(alphabet.labels[:80]) + ("..." if alphabet.labels[80:] else "")
        summaries.append(f"{alphabet_path}: {count_of(len(alphabet), 'label')}: {labels!r}")
    draft = None if text.text_replacements else _write_draft(folder, rows, alphabet, rules)
    return Imported(manifests, summaries, alphabet_path, draft)


def gather(
    entries: Iterable[Entry], split: SplitSettings, source: Path
) -> tuple[dict[str | None, list[Row]], list[Row]]:
    """The rows by the set that the corpus gives them, and those that have a problem."""
    given: dict[str | None, list[Row]] = defaultdict(list)
    left_out, pattern = [], split.speaker_pattern
    with progress(f"Reading {source}", None) as advance:
        for name, row in entries:
            if row.problem:
                left_out.append(row)
            else:
                given[name].append(with_speaker_from_path(row, pattern) if pattern else row)
            advance()
    if not given:
        example = f"\n  {describe_problem(left_out[0])}" if left_out else ""
        raise InputError(f"{source} has no row with both audio and a transcript.{example}")
    if pattern and not any(row.speaker for rows in given.values() for row in rows):
        example = str(next(iter(given.values()))[0].clip)
        raise InputError(f"--speaker_pattern matches no path, such as {example}. Correct it.")
    return given, left_out


def write_sets(sets: Sets, folder: Path) -> dict[str, Path]:
    """As CSV files; or as shards, if the audio lies inside archives."""
    is_packed = any(row.clip.member for rows in sets.values() for row in rows)
    paths = {name: folder / f"{name}.{'tar' if is_packed else 'csv'}" for name in sets}
    for name, rows in sets.items():
        with manifest_writer(paths[name]) as add:
            for row in rows:
                try:
                    add(row)
                except AudioError as error:
                    warn(f"{row.place} is left out: {error}")
    for stale in {folder / name for name in _MANIFESTS} - set(paths.values()):
        stale.unlink(missing_ok=True)  # its rows are now in other sets
    return paths


def report_left_out(rows: Sequence[Row], folder: Path) -> None:
    path = folder / _LEFT_OUT
    if not rows:
        path.unlink(missing_ok=True)
        return
    write_problems(path, rows)
    counts = Counter(row.problem for row in rows)
    firsts = {row.problem: row for row in reversed(rows)}
    warn(
        f"Left out {count_of(len(rows), 'row')}, listed in {path}: "
        + ", ".join(f"{count:,} {problem}" for problem, count in counts.most_common())
        + "".join(f"\n  {describe_problem(firsts[problem])}" for problem in counts)
    )


def _examine(row: Row) -> Row:
    if row.problem:
        return row
    if not (row.transcript or "").strip():
        return row._replace(problem="empty_transcript", detail="it has no transcript.")
    if not os.path.isfile(row.clip.file):  # noqa: PTH113
        return row._replace(problem="missing", detail="there is no such file.")
    return row


def _derive_alphabet(rows: Iterable[Row], rules: TextRules, source: Path) -> Alphabet:
    census = Census(rules)
    for row in rows:
        census.add(row.transcript or "")
    if not census.has_labels():
        raise InputError(f"The transcripts in {source} hold no letters. Check the corpus.")
    for remark in census.remarks():
        note(remark)
    return census.alphabet()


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
