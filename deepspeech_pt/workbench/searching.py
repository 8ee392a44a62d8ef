"""Searches a project by sound. The server files a query in the database, and a worker answers it.

A search is a row of `settings` until its page has fetched it.
"""

import json
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.whisper_file import WHISPER_SUFFIX
from deepspeech_pt.workbench import worklist
from deepspeech_pt.workbench.editing import shown
from deepspeech_pt.workbench.project import Project

if TYPE_CHECKING:
    from deepspeech_pt.search.hits import Hit

_SEARCHES = "FROM settings WHERE name GLOB 'search *'"
_MOST_UNFETCHED = 20
_MOST_HITS, _MOST_LINES, _LOWEST_SCORE = 2000, 50, 0.02


def request_search(project: Project, query: str) -> int:
    if not project.model_in_use():
        raise InputError("Searching the sound needs a model. Train one first.")
    newest = f"SELECT rowid {_SEARCHES} ORDER BY rowid DESC LIMIT {_MOST_UNFETCHED}"
    project.run(f"DELETE {_SEARCHES} AND rowid NOT IN ({newest})")
    number = secrets.randbits(48)
    project.set(f"search {number}", {"id": number, "query": " ".join(query.split())})
    return number


def waiting_search(project: Project) -> dict[str, Any] | None:
    searches = (
        json.loads(value) for (value,) in project.run(f"SELECT value {_SEARCHES}").fetchall()
    )
    return next((search for search in searches if "message" not in search), None)


def settle_search(project: Project, number: int, message: str, hits: object = ()) -> None:
    if search := project.get(name := f"search {number}"):
        project.set(name, search | {"message": message, "hits": hits})


def answer_search(project: Project, number: int, query: str) -> None:
    """The first search with a model indexes every recording, and later ones only what is new."""
    errors: list[InputError] = []
    try:
        hits = [
            (int(hit.track.recording.utterance_id), hit.start, hit.end, hit.score)
            for hit in _hits(project, query, errors)
        ]
    except InputError as error:
        settle_search(project, number, str(error))
        return
    lost = f"{len(errors):,} of the recordings could not be searched. {errors[0]}" if errors else ""
    settle_search(project, number, lost, hits)


def _hits(project: Project, query: str, errors: list[InputError]) -> list["Hit"]:
    from deepspeech_pt.config.flags import ModelFlags
    from deepspeech_pt.decoding.keywords import typed_keywords
    from deepspeech_pt.models.opening import open_model
    from deepspeech_pt.search.hits import find_hits
    from deepspeech_pt.search.index import SearchIndex
    from deepspeech_pt.transcription.recordings import Recording

    if not (model := project.model_in_use()):
        raise InputError("No model is in use.")
    if (path := project.folder / model["path"]).suffix == WHISPER_SUFFIX:
        raise InputError("Whisper alone cannot search the sound. Train a model first.")
    stored = open_model(path, ModelFlags())
    keywords, index = typed_keywords([query], stored.description), SearchIndex(stored)
    numbers = project.run("SELECT id FROM recordings WHERE NOT is_removed").fetchall()
    recordings = [Recording(project.clip(number), Path(), str(number)) for (number,) in numbers]
    tracks = index.tracks(recordings, errors.append)
    return find_hits(index, tracks, keywords, _LOWEST_SCORE, _MOST_HITS)


def take_search(project: Project, number: int) -> dict[str, Any] | None:
    """The lines in which a person has typed it, then the unchecked ones that sound like it.

    None while the worker has not answered.
    """
    if not (search := project.get(name := f"search {number}")):
        raise InputError("That search has ended. Search again.")
    if "message" not in search:
        return None
    project.run("DELETE FROM settings WHERE name = ?", name)
    bare = search["query"].strip("*")
    found = worklist.find(project, bare, "", bare == search["query"], False)["lines"]
    typed = {line["id"]: line for line in found if line["state"] != "draft"}
    heard: dict[str, dict[str, Any]] = {}
    for row, hit in _in_lines(project, search["hits"]):
        is_open = row["state"] != "checked" and row["id"] not in typed
        if is_open and (row["id"] in heard or len(heard) < _MOST_LINES):
            line = heard.setdefault(row["id"], shown(row) | {"name": row["name"], "hits": []})
            line["hits"].append(hit)
    return {"typed": [*typed.values()], "heard": [*heard.values()], "message": search["message"]}


def _in_lines(project: Project, hits: list[list[float]]) -> Iterator[tuple[Any, dict[str, float]]]:
    sql = "SELECT * FROM live WHERE recording = ?1 AND start <= ?2 AND end > ?2 ORDER BY start DESC"
    for recording, start, end, score in hits:
        if row := project.one(sql, recording, (start + end) / 2):
            yield row, {"start": start, "end": end, "score": score}
