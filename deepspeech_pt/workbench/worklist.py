"""What is worth a person's time: lines to correct, lines that look mistyped, sentences to read."""

import heapq
import json
import re
import unicodedata
from collections import Counter
from typing import Any

from deepspeech_pt.corpus.book import DEV, TEST, TRAIN
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.workbench.editing import shown
from deepspeech_pt.workbench.project import Project

_QUEUE = 20
_HELD_OUT_SHARE, _ENOUGH_HELD_OUT = 0.1, 500
_SUSPECT_FACTOR, _LEAST_SUSPECT = 2, 0.5  # times the mean, as chosen on Mboshi; and nats a letter
_MOST_FOUND = 500


def queue(project: Project) -> list[dict[str, Any]]:
    """The most doubtful drafts, among enough random dev and test lines to judge the next model.

    Ids are random, so their order is.
    """
    done = dict(project.run("SELECT part, count() FROM live WHERE state = 'checked' GROUP BY 1"))
    wanted = min(round(_HELD_OUT_SHARE * (sum(done.values()) + _QUEUE)), _ENOUGH_HELD_OUT)

    def unchecked(part: int, order: str, count: int) -> list[Any]:
        chosen = f"SELECT number FROM live WHERE state != 'checked' AND part = ? ORDER BY {order}"
        sql = f"SELECT * FROM live WHERE number IN ({chosen} LIMIT ?) ORDER BY {order}"
        return project.run(sql, part, count).fetchall()

    rows = unchecked(TRAIN, "doubt DESC, id", _QUEUE)
    for part in (DEV, TEST):
        count = max(min(wanted - done.get(part, 0), _QUEUE // 4), 0) if rows else _QUEUE
        for place, row in enumerate(unchecked(part, "id", count)):
            rows.insert(4 * place + 2 * part, row)
    return [_in_list(row) for row in rows[:_QUEUE]]


def suspects(project: Project) -> list[dict[str, Any]]:
    """Checked lines whose text fits the sound far worse than the others' does."""
    examined = "FROM live WHERE state = 'checked' AND NOT is_confirmed AND generation > 0"
    usual = project.value(f"SELECT avg(doubt) {examined} AND part != ?", TEST) or 0
    least = max(_SUSPECT_FACTOR * usual, _LEAST_SUSPECT)
    sql = f"SELECT * {examined} AND doubt > ? ORDER BY doubt DESC LIMIT ?"
    return [_in_list(row) | {"heard": row["heard"]} for row in project.run(sql, least, _QUEUE)]


def find(project: Project, query: str, new: str, is_word: bool, has_case: bool) -> dict[str, Any]:
    """The first lines that hold the text, each with what it would be once that is `replaced`."""
    pattern = re.escape(unicodedata.normalize("NFC", query))
    search = re.compile(pattern, 0 if has_case else re.IGNORECASE)
    spans: list[tuple[int, int]] = []

    def replaced(match: re.Match[str]) -> str:
        """A letter is not found where it bears a mark, since that makes another letter."""
        before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
        kinds = [unicodedata.category(each or " ")[0] for each in (before, after)]
        if kinds[1] == "M" or (is_word and {"L", "M", "N"}.intersection(kinds)):
            return match[0]
        spans.append(match.span())
        return new

    lines, total = [], 0
    visible = "SELECT number, text FROM live WHERE part != ? OR state != 'draft'"
    for number, text in project.run(f"{visible} ORDER BY recording, start", TEST) if query else ():
        spans.clear()
        after = search.sub(replaced, composed := unicodedata.normalize("NFC", text))
        if spans and (total := total + 1) <= _MOST_FOUND:
            row = project.one("SELECT * FROM live WHERE number = ?", number)
            found = [[len(composed[:at].encode("utf-16-le")) // 2 for at in each] for each in spans]
            lines.append(_in_list(row) | {"text": composed, "found": found, "replaced": after})
    return {"lines": lines, "total": total}


def next_sentences(project: Project, speaker: str) -> dict[str, Any]:
    """Those that this speaker has not read, with the most rare letters and words for their length.

    Each choice makes its letters and words less rare, so a score can only fall, and the best of
    the stale ones needs scoring again only until it stays on top.
    """
    normalise, counts, read = Normaliser(), Counter[str](), set()

    def units(text: str) -> set[str]:
        return {*(plain := normalise(text)), *(f" {word}" for word in plain.split())}

    def cost(text: str) -> float:
        gain = sum((1 if unit[1:] else 5) / (1 + counts[unit]) for unit in units(text))
        return -gain / (len(text) + 20)

    for text, reader in project.run("SELECT text, speaker FROM live WHERE state = 'checked'"):
        counts.update(units(text))
        read.update([text] if reader == speaker else [])
    waiting = "SELECT options FROM imports WHERE state = 'waiting'"
    takes = (json.loads(options) for (options,) in project.run(waiting))
    read.update(take["sentence"] for take in takes if take.get("speaker") == speaker)
    listed = [text for (text,) in project.run("SELECT text FROM sentences")]
    heap, chosen = [(cost(text), text) for text in listed if text not in read], list[str]()
    left = len(heap)
    heapq.heapify(heap)
    while heap and len(chosen) < _QUEUE:
        stale, text = heapq.heappop(heap)
        if (now := cost(text)) > stale:
            heapq.heappush(heap, (now, text))
        else:
            chosen.append(text)
            counts.update(units(text))
    return {"sentences": chosen, "left": left, "total": len(listed)}


def _in_list(row: Any) -> dict[str, Any]:
    return shown(row) | {"name": row["name"]}
