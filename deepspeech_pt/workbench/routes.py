"""What the page may ask of a project. Each handler runs in a thread."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.whisper_file import WHISPER_SUFFIX
from deepspeech_pt.corpus.book import TEST, TRAIN
from deepspeech_pt.importers.draft_log import log_file
from deepspeech_pt.importers.entries import loose_name
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.serving.lines import document, parsing, text_in
from deepspeech_pt.transcription.formats import format_named
from deepspeech_pt.workbench import editing, outputs, searching, uploading, worklist
from deepspeech_pt.workbench.project import Project
from deepspeech_pt.workbench.supervisor import Supervisor
from deepspeech_pt.workbench.training import request_training

_PAGE = 100  # recordings
_LINES_FOR_LETTERS, _MOST_LETTERS = 3000, 40
# Bytes. A paused player holds its request open, and a browser has only six for all its tabs.
_LONGEST_RANGE = 2 << 20
_ATTACHMENT = {"Content-Disposition": "attachment"}

_Given = dict[str, Any]  # a request's path, query and JSON, in one
_Handler = Callable[["Workbench", _Given], object]
_HANDLERS: list[tuple[str, str, _Handler]] = []


@dataclass(frozen=True)
class Workbench:
    project: Project
    chores: Supervisor
    training: Supervisor
    searches: Supervisor

    def routes(self) -> Iterator[Route]:
        async def upload(request: Request) -> Response:
            batch, name = request.path_params["batch"], request.query_params.get("name", "")
            await uploading.store_upload(self.project, batch, name, request)
            return JSONResponse(None)

        yield Route("/uploads/{batch}", upload, methods=["PUT"])
        for method, path, handler in _HANDLERS:
            yield Route(path, self._endpoint(handler), methods=[method])

    def _endpoint(self, handler: _Handler) -> Callable[[Request], Any]:
        def answer(request: Request, body: bytes) -> Response:
            with parsing(body if request.method == "POST" else b"{}") as given:
                given = {**request.query_params, **given, **request.path_params}
                result = handler(self, given | {"body": body, "headers": request.headers})
            return result if isinstance(result, Response) else JSONResponse(result)

        async def endpoint(request: Request) -> Response:
            if int(request.headers.get("content-length", 0)) > (most := uploading.LARGEST_TEXT):
                raise HTTPException(413, f"That is over the limit of {most / 1e6:.0f} MB.")
            return await run_in_threadpool(answer, request, await request.body())

        return endpoint


def _on(method: str, path: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.append((method, path, handler))
        return handler

    return register


@_on("GET", "/status")
def _status(bench: Workbench, given: _Given) -> object:
    """With the lines of one recording that have changed since a revision."""
    project = bench.project
    revision = project.get("revision", 0)
    changed = project.run(
        "SELECT * FROM lines WHERE recording = ? AND revision > ?",
        *(int(given.get("recording", 0)), int(given.get("since", revision))),
    )
    return {
        "lines": list(map(editing.shown, changed)),
        "revision": revision,
        "chores": bench.chores.status,
        "training": bench.training.status,
    }


@_on("GET", "/project")
def _project(bench: Workbench, _: _Given) -> object:
    project = bench.project
    typed = "SELECT text FROM lines WHERE text != '' ORDER BY rowid DESC LIMIT ?"
    text = "".join(text for (text,) in project.run(typed, _LINES_FOR_LETTERS))
    counts = Counter(unicodedata.normalize("NFC", text.lower()))
    letters = [c for c, _ in counts.most_common() if unicodedata.category(c)[0] in "LM"]
    return {
        "name": project.folder.name,
        "folder": str(project.folder),
        "letters": project.get("letters") or [c for c in letters if c > "z"][:_MOST_LETTERS],
        "speakers": [
            s for (s,) in project.run("SELECT DISTINCT speaker FROM lines LIMIT 500") if s
        ],
    }


@_on("POST", "/project")
def _set_letters(bench: Workbench, given: _Given) -> None:
    with bench.project.transaction():
        bench.project.set("letters", text_in(given["letters"]).split())


@_on("GET", "/recordings")
def _recordings(bench: Workbench, given: _Given) -> object:
    project, wanted = bench.project, loose_name(given.get("name", ""))
    names = project.run("SELECT id, name FROM recordings WHERE NOT is_removed ORDER BY id DESC")
    numbers = [number for number, name in names if wanted in loose_name(name)]
    counts = (
        "SELECT count() AS lines, total(state = 'checked') AS checked FROM lines "
        "WHERE recording = ? AND state != 'deleted'"
    )
    imports = project.run("SELECT * FROM imports WHERE state IN ('waiting', 'asking', 'noted')")
    return {
        "recordings": [
            _facts(project.recording(number)) | dict(project.one(counts, number))
            for number in numbers[: int(given.get("count", _PAGE))]
        ],
        "total": len(numbers),
        "imports": [dict(row) | {"tiers": json.loads(row["tiers"])} for row in imports],
    }


def _facts(recording: Any) -> dict[str, Any]:
    note = recording["note"]
    if recording["untimed"]:
        note += " Its text will be aligned once a model can follow this speech."
    return {name: recording[name] for name in ("id", "name", "duration")} | {"note": note.strip()}


@_on("GET", "/recordings/{id:int}")
def _recording(bench: Workbench, given: _Given) -> object:
    project = bench.project
    facts = _facts(project.recording(given["id"])) | {"revision": project.get("revision", 0)}
    facts["hasModel"] = bool(project.get("model"))
    if not (file := project.clip(given["id"]).path).is_file():
        facts["note"] = f"Its sound is no longer at {file}. Put it back, or add it again."
    return facts | {"lines": list(map(editing.shown, _lines(project, given["id"])))}


def _lines(project: Project, recording: int) -> Iterator[Any]:
    sql = "SELECT * FROM lines WHERE recording = ? AND state != 'deleted' ORDER BY start"
    return project.run(sql, recording)


@_on("DELETE", "/recordings/{id:int}")
def _remove(bench: Workbench, given: _Given) -> None:
    with bench.project.transaction():
        bench.project.update("recordings", given["id"], is_removed=True)


@_on("GET", "/recordings/{id:int}/peaks")
def _peaks(bench: Workbench, given: _Given) -> object:
    peaks = bench.project.value("SELECT peaks FROM peaks WHERE recording = ?", given["id"])
    return Response(peaks, media_type="application/octet-stream")


@_on("GET", "/recordings/{id:int}/sound")
def _sound(bench: Workbench, given: _Given) -> object:
    recording = bench.project.recording(given["id"])
    wav = outputs.VirtualWav(
        bench.project.clip(given["id"]), recording["rate"], recording["duration"]
    )
    asked = re.fullmatch(r"bytes=(\d+)-(\d*)", given["headers"].get("range", ""))
    start, stop = (int(asked[1]), int(asked[2] or wav.size) + 1) if asked else (0, wav.size)
    if start >= (stop := min(stop, wav.size, start + _LONGEST_RANGE if asked else stop)):
        raise HTTPException(416, headers={"Content-Range": f"bytes */{wav.size}"})
    headers = {"Accept-Ranges": "bytes", "Content-Length": str(stop - start)}
    headers |= {"Content-Range": f"bytes {start}-{stop - 1}/{wav.size}"} if asked else {}
    return StreamingResponse(wav.range(start, stop), 206 if asked else 200, headers, "audio/wav")


@_on("GET", "/recordings/{id:int}/as/{format}")
def _download(bench: Workbench, given: _Given) -> object:
    """With the test lines' drafts, or the transcript would have holes."""
    recording, format = bench.project.recording(given["id"]), given["format"]
    lines = list(map(editing.line_of, _lines(bench.project, given["id"])))
    if format == "txt":
        named = (
            f"{each.speaker}: " * bool(each.speaker) + each.text for each in lines if each.text
        )
        content = "".join(f"{line}\n" for line in named).encode()
    else:
        content = document(format, lines, recording["name"], recording["duration"])
    if format == "srt" and (logged := format_named(format).logged_lines):
        cues = logged(Transcript([line.segment() for line in lines], recording["duration"]))
        log_file(None, None, None, [c for c, _ in cues], [c for c, is_draft in cues if is_draft])
    return Response(content, headers=_ATTACHMENT, media_type="application/octet-stream")


@_on("POST", "/edits")
def _edit(bench: Workbench, given: _Given) -> object:
    changes = list(map(editing.LineChange.parse, given["lines"]))
    if not given["id"] or len({each.id for each in changes}) < len(changes):
        raise InputError("An edit needs an id, and may name each line once.")
    return editing.apply_edit(bench.project, text_in(given["id"]), changes)


@_on("GET", "/history/{line}")
def _history(bench: Workbench, given: _Given) -> object:
    return editing.history_of(bench.project, given["line"])


@_on("GET", "/queue")
def _queue(bench: Workbench, _: _Given) -> object:
    return worklist.queue(bench.project)


@_on("GET", "/suspects")
def _suspects(bench: Workbench, _: _Given) -> object:
    return worklist.suspects(bench.project)


@_on("POST", "/find")
def _find(bench: Workbench, given: _Given) -> object:
    texts = text_in(given["query"]), text_in(given["replacement"])
    return worklist.find(bench.project, *texts, bool(given["isWord"]), bool(given["hasCase"]))


@_on("POST", "/searches")
def _search(bench: Workbench, given: _Given) -> object:
    return searching.request_search(bench.project, text_in(given["query"]))


@_on("GET", "/searches/{id:int}")
def _search_result(bench: Workbench, given: _Given) -> object:
    answer = searching.take_search(bench.project, given["id"])
    return {"answer": answer, "share": bench.searches.status.get("share")}


@_on("POST", "/room")
def _room(bench: Workbench, given: _Given) -> None:
    """A browser shows no answer to an upload until it has sent it all, so it asks first."""
    for name, size in given["files"]:
        uploading.check_size(bench.project, text_in(name), size)


def _typed_path(typed: str) -> Path:
    """File managers copy a path in quotes."""
    path = os.path.expanduser(text_in(typed).strip().strip("\"'"))  # noqa: PTH111
    if not (Path(path).is_absolute() and os.path.exists(path)):  # noqa: PTH110
        raise InputError(f"{typed} does not exist. Give its whole path on this computer.")
    return Path(path).resolve()


@_on("POST", "/imports")
def _import(bench: Workbench, given: _Given) -> None:
    project = bench.project
    if "batch" in given:
        path = uploading.batch_folder(project, given["batch"])
    else:
        if project.folder.is_relative_to(path := _typed_path(given["path"])):
            raise InputError(f"{path} holds the project itself. Name a folder within it.")
    options = {
        name: text_in(given[name]) for name in ("sentence", "speaker") if "sentence" in given
    }
    with project.transaction():
        sql = "REPLACE INTO imports (path, options) VALUES (?, ?)"
        project.run(sql, project.stored_path(path), json.dumps(options))


@_on("POST", "/imports/{id:int}")
def _answer(bench: Workbench, given: _Given) -> None:
    """With no tiers, its message is dismissed."""
    tiers = list(map(text_in, given["tiers"]))
    with bench.project.transaction():
        state, options = "waiting" if tiers else "done", json.dumps({"tiers": tiers})
        bench.project.update("imports", given["id"], state=state, options=options)


@_on("GET", "/sentences")
def _sentences(bench: Workbench, given: _Given) -> object:
    return worklist.next_sentences(bench.project, given.get("speaker", ""))


@_on("PUT", "/sentences")
def _add_sentences(bench: Workbench, given: _Given) -> None:
    sentences = uploading.sentences_in(given["name"], given["body"])
    with bench.project.transaction():
        for text in sentences:
            bench.project.run("INSERT OR IGNORE INTO sentences VALUES (?)", text)


@_on("GET", "/models")
def _models(bench: Workbench, _: _Given) -> object:
    project = bench.project
    sums = "SELECT part, count(), total(end - start) / 60 FROM live WHERE state = 'checked'"
    checked = {part: rest for part, *rest in project.run(f"{sums} GROUP BY part")}
    return {
        "models": [
            dict(row) | {name: json.loads(row[name]) for name in ("flags", "figure")}
            for row in project.run("SELECT * FROM models ORDER BY id DESC")
        ],
        "current": project.get("model"),
        "minutes": sum(minutes for _, minutes in checked.values()),
        "trainLines": checked.get(TRAIN, [0])[0],
        "testLines": checked.get(TEST, [0])[0],
    }


@_on("POST", "/training")
def _train(bench: Workbench, given: _Given) -> None:
    with bench.project.transaction():
        start = given["start"] if isinstance(given["start"], int) else text_in(given["start"])
        request_training(bench.project, float(given["minutes"]), start)


@_on("DELETE", "/training")
def _stop(bench: Workbench, _: _Given) -> None:
    with bench.project.transaction():
        bench.project.run("UPDATE models SET state = 'stopped' WHERE state = 'training'")
    bench.training.interrupt()


@_on("POST", "/models")
def _add_model(bench: Workbench, given: _Given) -> None:
    """One from elsewhere. The worker finds out whether it opens."""
    path = _typed_path(given["path"])
    with bench.project.transaction():
        bench.project.use_model(bench.project.insert("models", state="ready", path=str(path)))


@_on("POST", "/whisper")
def _add_whisper(bench: Workbench, given: _Given) -> None:
    """The worker fetches it, and finds out whether it knows the language."""
    flags = {name: text_in(given[name]).strip() for name in ("pretrained", "language")}
    path = f"models/{uploading.file_name(flags['pretrained'])}{WHISPER_SUFFIX}"
    with bench.project.transaction():
        known = {"state": "ready", "path": path, "flags": json.dumps(flags)}
        bench.project.use_model(bench.project.insert("models", **known))


@_on("POST", "/models/{id:int}/use")
def _use(bench: Workbench, given: _Given) -> None:
    with bench.project.transaction():
        if bench.project.model(given["id"])["state"] != "ready":
            raise InputError("That model is not ready.")
        bench.project.use_model(given["id"])


@_on("GET", "/models/{id:int}/zip")
def _model_zip(bench: Workbench, given: _Given) -> object:
    if not (model := bench.project.model(given["id"]))["run"] or model["state"] != "ready":
        raise InputError("Only a model that was trained here can be downloaded.")
    files = outputs.model_files(bench.project.folder / model["path"])
    return StreamingResponse(outputs.zipped(files), 200, _ATTACHMENT, "application/zip")


@_on("GET", "/corpus")
def _corpus(bench: Workbench, _: _Given) -> object:
    files = outputs.corpus_files(bench.project)
    return StreamingResponse(outputs.zipped(files), 200, _ATTACHMENT, "application/zip")
