"""From a reader's rows to manifests, an alphabet and a list of what was left out."""

import hashlib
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
    remove_atomically,
    require_writable_file,
    require_writable_folder,
    write_atomically,
)
from deepspeech_pt.base.cache import cache_folder, name_for, stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.config.flags import TextFlags
from deepspeech_pt.corpus.keys import key_of
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.manifests.cells import probe
from deepspeech_pt.corpus.report import LONG_ADVICE, LONG_SECONDS, count_of
from deepspeech_pt.corpus.row import SET_NAMES, Row, describe_problem
from deepspeech_pt.corpus.settings import SplitSettings
from deepspeech_pt.corpus.writing import manifest_writer, problem_list
from deepspeech_pt.importers.entries import Entry
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.census import Census, Suggester
from deepspeech_pt.text.files import given_encoding
from deepspeech_pt.text.normaliser import LostSpelling
from deepspeech_pt.text.rules import TextRules

_ALPHABET, _DRAFT, _LEFT_OUT = "alphabet.txt", "replacements.txt", "left_out.csv"


_PARTS = [f"{name}-{part}" for name in SET_NAMES[1:] for part in ("clean", "other")]  # LibriSpeech
_MANIFESTS = [f"{name}{suffix}" for name in (*SET_NAMES, *_PARTS) for suffix in (".csv", ".tar")]
_MIN_RECORDINGS = 10  # with fewer, whole recordings would make sets of very wrong sizes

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
def writing_sets(folder: Path, overwrite: bool) -> Iterator[None]:
    """Refuse, before any work, to replace an input or a file that someone may have corrected."""
    with claiming(folder, ["sets"]):
        names = (*_MANIFESTS, _LEFT_OUT, _ALPHABET)
        taken = [path for name in names if (path := folder / name).exists()]
        for path in taken:
            if path.name != _ALPHABET:
                require_writable_file(path, "--output_dir")
        if taken and not overwrite:
            raise InputError(f"{taken[0]} exists. Choose another --output_dir, or add --overwrite.")
        yield


def import_corpus(
    entries: Iterable[Entry], source: Path, folder: Path, split: SplitSettings, text: TextFlags
) -> Imported:
    """Transcripts are written as they were typed, so that they suit any alphabet."""
    alphabet, rules = text.alphabet(), text.rules()
    given, left_out = _gather(((name, _examine(row)) for name, row in entries), split, source)
    sets = _complete_sets(given, split)
    rows = [row for rows in sets.values() for row in rows]
    alphabet = alphabet or _derive_alphabet(rows, rules, source)
    _warn_of_long_rows(rows)
    _note_lost_spelling(rows, alphabet, rules)
    sets |= _parts(sets)
    alphabet_path = None if alphabet.bytes_mode else folder / _ALPHABET
    given_path = text.alphabet_config_path
    with all_or_none():
        manifests = _write_sets(sets, folder)
        if alphabet_path and not (given_path and given_path.resolve() == alphabet_path.resolve()):
            write_atomically(alphabet_path, alphabet.to_text())
        draft = None if text.text_replacements else _write_draft(folder, rows, alphabet, rules)
        report_left_out(left_out, folder)
    summaries = [_summarise(manifests[name], sets[name], len(rows)) for name in sets]
    if alphabet_path:
        labels = "".join(alphabet.labels[:80]) + ("..." if alphabet.labels[80:] else "")
        summaries.append(f"{alphabet_path}: {count_of(len(alphabet), 'label')}: {labels!r}")
    return Imported(manifests, summaries, alphabet_path, draft)


def split_for_training(source: Path, text: TextFlags) -> list[Path]:
    """The three sets of `--auto_input_dataset`, from a manifest or a folder with one CSV."""
    if not source.exists():
        raise InputError(f"--auto_input_dataset: {source} does not exist. Check the path.")
    home = source if source.is_dir() else source.parent
    beside = [home / f"{name}.csv" for name in SET_NAMES]
    if source not in beside and all(map(Path.is_file, beside)):  # as Coqui STT leaves them
        note(f"Using the train.csv, dev.csv and test.csv that lie in {home}, not a new split.")
        return beside
    manifest = _only_table(source) if source.is_dir() else source
    folder = _folder_for(manifest)
    with FileLock(folder / ".lock"):  # every rank of a run comes here
        paths = _current_sets(manifest, folder, text)
    note(f"{manifest} is split 80/10/10 in {folder}.")
    return paths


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


def _gather(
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
                given[name].append(_with_speaker_from_path(row, pattern) if pattern else row)
            advance()
    if not given:
        example = f"\n  {describe_problem(left_out[0])}" if left_out else ""
        raise InputError(f"{source} has no row with both audio and a transcript.{example}")
    if pattern and not any(row.speaker for rows in given.values() for row in rows):
        example = str(next(iter(given.values()))[0].clip)
        raise InputError(f"--speaker_pattern matches no path, such as {example}. Correct it.")
    return given, left_out


def _write_sets(sets: _Sets, folder: Path) -> dict[str, Path]:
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
        remove_atomically(stale)  # its rows are now in other sets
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
                if row.part in _PARTS and row.part.startswith(name):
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


def _only_table(folder: Path) -> Path:
    found = sorted(folder.glob("[!.]*.csv"))
    if len(found) != 1:
        raise InputError(
            f"--auto_input_dataset: {folder} holds {len(found)} CSV files. Name the manifest."
        )
    return found[0]


def _folder_for(manifest: Path) -> Path:
    folder = manifest.with_name(f"{manifest.name}.split")
    try:
        require_writable_folder(folder, "--auto_input_dataset")
    except InputError:
        folder = cache_folder("splits") / key_of(str(manifest.resolve()))
        folder.mkdir(exist_ok=True)
    return folder


def _current_sets(manifest: Path, folder: Path, text: TextFlags) -> list[Path]:
    """Made again only when the manifest changes, so that their check stays remembered."""
    alphabet = text.alphabet()
    receipt = folder / ".source"
    state = key_of(str(manifest.resolve()), stamp_of(manifest), alphabet, given_encoding())
    made_from, *names = receipt.read_text().split() if receipt.is_file() else [""]
    paths = [folder / name for name in names]
    if made_from == state and all(map(Path.is_file, paths)):
        return paths
    rows = read_rows(manifest, labelled=True)
    # Rows without audio or text stay in, so that they count against --max_unusable.
    given, left_out = _gather(((None, row) for row in rows), SplitSettings(), manifest)
    with all_or_none():
        paths = list(_write_sets(_complete_sets(given, SplitSettings()), folder).values())
        report_left_out(left_out, folder)
        write_atomically(receipt, " ".join([state, *(path.name for path in paths)]))
    return paths


def _complete_sets(given: Mapping[str | None, list[Row]], settings: SplitSettings) -> _Sets:
    """Keep a corpus's own sets, and take those that it lacks from its training rows."""
    sets = {name: given.get(name, []) for name in SET_NAMES}
    sets["train"] = sets["train"] + given.get(None, [])
    if not sets["train"]:
        note("The corpus has no training set, so its other sets are divided anew.")
        sets = {"train": sets["dev"] + sets["test"], "dev": [], "test": []}
    shares = {"test": settings.test_share, "dev": settings.dev_share}
    if wanted := {name: share for name, share in shares.items() if share and not sets[name]}:
        sets |= _hold_out(sets["train"], wanted, settings)
    return {name: rows for name, rows in sets.items() if rows}


def _with_speaker_from_path(row: Row, pattern: str) -> Row:
    match = re.search(pattern, str(row.clip).replace(os.sep, "/"))
    return row._replace(speaker=match[match.lastindex or 0]) if match else row


def _hold_out(rows: Sequence[Row], shares: Mapping[str, float], settings: SplitSettings) -> _Sets:
    keys = _group_keys(rows, len(shares) + 1, settings.speakers_apart)
    sizes = Counter(keys)
    if len(sizes) <= len(shares):
        raise InputError(
            f"{len(sizes)} different clips are too few to make {len(shares) + 1} sets. "
            "Add clips, or give ds-import --dev_share 0 --test_share 0."
        )
    remaining = sorted(sizes, key=lambda key: _draw(key, settings.random_seed))
    set_of: dict[str, str] = {}
    for number, (name, share) in enumerate(shares.items()):
        most = len(remaining) - (len(shares) - number)  # leaves a group for each later set
        set_of |= dict.fromkeys(_choose(remaining, sizes, share * len(rows))[:most], name)
        remaining = [key for key in remaining if key not in set_of]
    sets: _Sets = {name: [] for name in ("train", *shares)}
    for key, row in zip(keys, rows, strict=True):
        sets[set_of.get(key, "train")].append(row)
    return sets


def _group_keys(rows: Sequence[Row], set_count: int, speakers_apart: bool) -> list[str]:
    """Rows with the same key stay together: a speaker's, else a recording's, else a clip's."""
    clips = [str(row.clip) for row in rows]
    recordings = [str(row.clip._replace(offset=0.0, duration=None, channel=None)) for row in rows]
    speakers = {row.speaker for row in rows if row.speaker}
    if speakers_apart and len(speakers) >= set_count:
        note(f"Keeping each of the {len(speakers):,} speakers in one set.")
        speaker_of = {
            clip: row.speaker for clip, row in zip(clips, rows, strict=True) if row.speaker
        }
        return [speaker_of.get(*keys) for keys in zip(clips, recordings, strict=True)]
    if speakers_apart:
        reason = "too few to keep apart" if speakers else "unknown"
        note(f"The speakers are {reason}, so the same voices may be heard in every set.")
    return recordings if speakers_apart and len(set(recordings)) >= _MIN_RECORDINGS else clips


def _draw(key: str, seed: int) -> bytes:
    """Ignores the folder, so that a corpus splits the same way wherever it lies."""
    return hashlib.sha256(ascii((seed, key.rpartition(os.sep)[2])).encode()).digest()


def _choose(keys: Sequence[str], sizes: Mapping[str, int], target: float) -> list[str]:
    """In order, each group that brings the count nearer to the target; at least one."""
    chosen = []
    for key in keys:
        if sizes[key] < 2 * target:
            chosen.append(key)
            target -= sizes[key]
    return chosen or [min(keys, key=sizes.__getitem__)]
