"""Keeps a model's uncorrected lines out of an import."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.importers.annotations import Annotation
from deepspeech_pt.importers.draft_log import DraftLogs, untimed
from deepspeech_pt.importers.entries import loose_name
from deepspeech_pt.importers.fingerprints import Fingerprint, untouched


class DraftFilter:
    """`checked` are the patterns of --checked, and `files` all that they may match."""

    def __init__(self, checked: Sequence[str], files: Collection[Path]) -> None:
        self._checked = _matching(checked, files) if checked else set()
        self._logs, self._counts = DraftLogs(), Counter[Path]()

    def of_text(self, file: Path, row: Row) -> Row:
        lines = [untimed(row.transcript or "")]
        is_draft = file not in self._checked and untouched(lines, self._logs.draft_of(file, lines))
        return self._left_out(row) if is_draft else row

    def of_annotations(
        self,
        file: Path,
        draft: Sequence[Fingerprint],
        annotations: Sequence[Annotation],
        rows: Sequence[Row],
    ) -> list[Row]:
        """Each annotation has its row. `draft` is what the file itself records."""
        if file in self._checked:
            return list(rows)
        lines = [(each.start, each.end, each.text) for each in annotations]
        if not draft and not any(each.tier for each in annotations):
            draft = self._logs.draft_of(file, lines)
        voices, found = defaultdict(list), set[int]()
        for number, each in enumerate(annotations):
            voices[each.tier or each.speaker].append(number)
        for numbers in voices.values():
            found.update(numbers[n] for n in untouched([lines[n] for n in numbers], draft))
        return [self._left_out(row) if n in found else row for n, row in enumerate(rows)]

    def report(self) -> None:
        from deepspeech_pt.corpus.report import count_of  # loads NumPy, which --help must not

        if counts := self._counts:
            first = next(iter(counts))
            note(
                f"Left out as uncorrected drafts, just as a model wrote them: "
                f"{count_of(counts.total(), 'line')} in {count_of(len(counts), 'file')}. If "
                f"someone has checked a whole file, name it, as in --checked {first.name!r}, or "
                "--checked '*' for all."
            )

    def _left_out(self, row: Row) -> Row:
        if row.problem:
            return row
        self._counts[row.manifest] += 1
        detail = "a model wrote it, and nobody has changed it. If it is right, give --checked."
        return row._replace(problem="draft", detail=detail)


def _matching(patterns: Sequence[str], files: Collection[Path]) -> set[Path]:
    """A shell may have turned one pattern into thousands of paths."""
    by_name, found = defaultdict(list), set[Path]()
    for file in files:
        by_name[loose_name(file.name)].append(file)
    for pattern in patterns:
        tail = loose_name(pattern).rpartition("../")[2].removeprefix("./").lstrip("/")
        own = [
            file
            for file in by_name.get(tail.rpartition("/")[2], files)
            if (path := "/" + loose_name(str(file))).endswith(f"/{tail}")
            or fnmatchcase(path, f"*/{tail}")
            or file == Path(pattern).resolve()
        ]
        if not own:
            raise InputError(f"--checked {pattern} matches no file of text. Correct it.")
        found.update(own)
    return found
