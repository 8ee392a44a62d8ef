"""Changes to lines: a person's edits with their history, new lines, and the set that each is in."""

import json
import random
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.book import DEV, TEST, TRAIN, BookRow
from deepspeech_pt.corpus.identity import span_of
from deepspeech_pt.corpus.splitting import inherited_sets
from deepspeech_pt.serving.lines import EditorLine, text_in
from deepspeech_pt.workbench.project import Project

# One line in ten is drawn for dev and one for the test, and in a large project one in fifty.
_BLOCK, _LARGE_PROJECT, _LARGE_BLOCK = 10, 5000, 50


class LineChange(NamedTuple):
    id: str
    recording: int
    version: str  # that the person saw
    line: EditorLine
    reveals: bool = False  # gives up a test line, to show its draft

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "LineChange":
        known = text_in(given["id"]), int(given["recording"]), text_in(given["version"])
        return cls(*known, EditorLine.parse(given), bool(given.get("reveals")))


def line_of(row: Any) -> EditorLine:
    words = json.loads(row["words"])
    return EditorLine(row["start"], row["end"], row["text"], words, row["speaker"], row["state"])


def shown(row: Any) -> dict[str, Any]:
    """As a page gets it. Who has seen a draft types a text too like it, so a test line has none."""
    line = line_of(row)
    if row["part"] == TEST:
        line = line._replace(words=[], text="" if line.state == "draft" else line.text)
    known = {name: row[name] for name in ("id", "recording", "version", "revision")}
    return known | line._asdict() | {"isTest": row["part"] == TEST}


def apply_edit(project: Project, edit: str, changes: Sequence[LineChange]) -> dict[str, Any]:
    """All of it, or nothing if someone else has edited one of its lines. It may be sent twice.

    A refused edit is kept in the history too. The answer has the lines as they now are.
    """

    def rows() -> list[Any]:
        return [project.one("SELECT * FROM lines WHERE id = ?", each.id) for each in changes]

    with project.transaction() as revision:
        was_refused = project.value("SELECT min(is_refused) FROM history WHERE edit = ?", edit)
        pairs = list(zip(changes, rows(), strict=True))
        is_refused = was_refused != 0 and any(
            row and row["version"] != each.version for each, row in pairs
        )
        if was_refused is None or (was_refused and not is_refused):
            parts = [_part_after(project, each, row) for each, row in pairs]
            for (each, row), part in zip(pairs, parts, strict=True):
                if row and not project.one("SELECT 1 FROM history WHERE line = ?", each.id):
                    project.insert("history", edit="", line=each.id, content=json.dumps(shown(row)))
                content = json.dumps(each.line._asdict())
                project.insert(
                    "history", edit=edit, line=each.id, content=content, is_refused=is_refused
                )
                if not is_refused:
                    _store(project, each, row, version=edit, revision=revision, part=part)
        return {"isRefused": is_refused, "lines": [shown(row) for row in rows() if row]}


def _store(project: Project, change: LineChange, row: Any, **columns: object) -> None:
    line = change.line
    if line.start >= project.recording(change.recording)["duration"]:
        raise InputError("The line starts after the end of its recording.")
    columns |= _columns(line) | {"generation": 0, "doubt": 0, "is_confirmed": False}
    if not row:
        project.insert("lines", id=change.id, recording=change.recording, **columns)
        return
    old = line_of(row)
    if line.state == old.state == "draft" and line[:2] == old[:2]:  # a newer draft may have come
        for name in ("text", "words", "generation", "doubt"):
            del columns[name]
    elif line.state == old.state == "checked" and line[:3] == old[:3]:
        columns["is_confirmed"] = row["is_confirmed"] or line.speaker == old.speaker
    project.update("lines", change.id, **columns)


def _part_after(project: Project, change: LineChange, row: Any) -> int:
    """A test line that takes in other speech, or that shows its draft, goes to training."""
    if change.reveals and row and row["state"] == "draft":
        return TRAIN
    if row and (row["start"], row["end"]) == change.line[:2]:
        return int(row["part"])
    inherited = _inherited_part(project, change.recording, change.line)
    return int(row["part"] if row else TRAIN) if inherited is None else inherited


def _inherited_part(project: Project, recording: int, line: EditorLine) -> int | None:
    """From the lines that have had this speech, deleted ones too."""

    def known(start: float, end: float, part: int = TRAIN) -> BookRow:
        return BookRow(0, 1, span_of(Clip("", None, start, end - start)), 0, 0, part)

    near = "SELECT start, end, part FROM lines WHERE recording = ? AND start < ? AND end > ?"
    earlier = [known(*row) for row in project.run(near, recording, line.end, line.start)]
    return inherited_sets([known(line.start, line.end)], earlier).get(0)


def add_lines(
    project: Project, recording: int, lines: Iterable[tuple[EditorLine, int | None]], revision: int
) -> int:
    """Each comes with its set, or with None to draw one. They take the place of drafts.

    Returns how many are left out, because someone has typed other words there.
    """
    placed, left_out = [], 0
    is_new = not project.one("SELECT 1 FROM lines WHERE recording = ?", recording)
    for line, part in lines:
        if not is_new:
            rivals = project.run(
                "SELECT id, state, text FROM live WHERE recording = ?1 AND start < ?3 AND "
                "min(end, ?3) - max(start, ?2) > min(end - start, ?3 - ?2) / 2",
                *(recording, line.start, line.end),
            ).fetchall()
            typed = [row["text"] for row in rivals if row["state"] != "draft"]
            if typed or line.state == "draft":
                left_out += line.state != "draft" and line.text not in typed
                continue
            for row in rivals:
                project.update("lines", row["id"], state="deleted", revision=revision)
            # Its author may have seen a draft, so it cannot be a test line.
            part = DEV if _inherited_part(project, recording, line) == DEV else TRAIN
        placed.append((line, part))
    for line, part in placed:
        part = _drawn_part(project) if part is None else part
        known = {"id": secrets.token_hex(8), "recording": recording, "revision": revision}
        project.insert("lines", **known, part=part, **_columns(line))
    return left_out


def _drawn_part(project: Project) -> int:
    """At random within each block of lines, so that even a small project has all three sets."""
    number = project.value("SELECT max(rowid) FROM lines") or 0
    size = _BLOCK if number < _LARGE_PROJECT else _LARGE_BLOCK
    dev, test = random.Random(number // size).sample(range(size), 2)
    return {dev: DEV, test: TEST}.get(number % size, TRAIN)


def history_of(project: Project, line: str) -> list[dict[str, Any]]:
    """The newest first."""
    rows = project.run("SELECT * FROM history WHERE line = ? ORDER BY rowid DESC LIMIT 200", line)
    return [
        json.loads(row["content"]) | {"time": row["time"], "isRefused": bool(row["is_refused"])}
        for row in rows
    ]


def _columns(line: EditorLine) -> dict[str, object]:
    return line._asdict() | {"words": json.dumps(line.words, ensure_ascii=False)}
