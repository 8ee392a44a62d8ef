"""The processes that do the slow work: one imports and drafts, one trains, and one searches.

The database says what is left to do, so each can be killed at any moment. Each prints its
progress as lines of JSON, and ends when its standard input does, and so with the server.
"""

import json
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from filelock import FileLock

from deepspeech_pt.base.control import Control, StageEvent
from deepspeech_pt.base.errors import InputError, explain_os_error
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.workbench.project import Project
from deepspeech_pt.workbench.searching import answer_search, settle_search, waiting_search

if TYPE_CHECKING:
    from deepspeech_pt.workbench.drafting import Drafter

_IDLE, _AFTER_A_FAILED_WRITE, _TO_SAVE = 0.2, 3, 30  # seconds
_FOR_ANOTHER_SEARCH = 120

_Report = Callable[..., None]


def _chores(project: Project, report: _Report, _: threading.Event) -> None:
    from deepspeech_pt.workbench.importing import run_import

    def relay(event: StageEvent) -> None:
        if event.kind == "progress" and event.values["total"] > 1:
            report(job, event.message, event.values["done"] / event.values["total"])

    drafter: Drafter | None = None
    loaded, done, job = 0, 0, ["", 0]
    with Control([relay]).stage("chores"), verbosity(40):
        while True:
            try:
                generation, waiting = project.get("generation", 0), "state = 'waiting'"
                model = project.model_in_use()  # after the generation, so never older than it
                if found := project.one(f"SELECT * FROM imports WHERE {waiting} ORDER BY id"):
                    report(job := ["imports", found["id"]], "Reading the files")
                    run_import(project, found)
                elif model and loaded != generation:
                    report(job := ["models", model["id"]], "Getting the model ready")
                    drafter, loaded = _opened(project, model), generation
                elif not (drafter and model):
                    report()
                    time.sleep(_IDLE)
                elif found := project.one(
                    "SELECT * FROM recordings WHERE untimed IS NOT NULL AND tried < ?", loaded
                ):
                    report(job := ["recordings", found["id"]], f"Aligning {found['name']}")
                    drafter.align(found, loaded)
                elif left := project.value(
                    "SELECT count() FROM lines WHERE generation < ?", loaded
                ):
                    report(job := ["models", model["id"]], "Drafting", done / (done + left))
                    done += drafter.hear_lines(loaded)
                else:
                    done = 0
                    report()
                    time.sleep(_IDLE)
            except (OSError, sqlite3.OperationalError) as error:
                report(None, f"Waiting, as the folder cannot be written to ({error})")
                time.sleep(_AFTER_A_FAILED_WRITE)


def _opened(project: Project, model: Any) -> "Drafter | None":
    from deepspeech_pt.workbench.drafting import drafter_for

    try:
        return drafter_for(project, model)
    except InputError as error:
        give_up(project, "models", model["id"], str(error))
        return None


def _training(project: Project, report: _Report, stop: threading.Event) -> None:
    from deepspeech_pt.workbench.training import train_model

    if not (model := project.one("SELECT * FROM models WHERE state = 'training'")):
        return
    job, started, figure = ["models", model["id"]], time.monotonic(), ""
    seconds = 60 * json.loads(model["flags"])["max_minutes"]
    titles = {"encode": "Listening to the lines", "fit": "Learning", "tune": "Learning the words"}
    titles |= {"test": "Testing", "export": "Saving the model"}

    def relay(event: StageEvent) -> None:
        nonlocal figure
        if (cer := event.values.get("dev_cer")) is not None:
            figure = f": {min(cer, 1):.0%} of letters wrong so far"
        title = titles.get(event.stage, "Getting ready") + figure * (event.stage == "fit")
        report(job, title, min((time.monotonic() - started) / seconds, 0.99))

    report(job, "Getting ready", 0)
    try:
        train_model(project, model, [relay], stop)
    except KeyboardInterrupt:
        pass
    except (InputError, OSError) as error:
        reason = explain_os_error(error) if isinstance(error, OSError) else str(error)
        give_up(project, "models", model["id"], reason)


def _searches(project: Project, report: _Report, _: threading.Event) -> None:
    def relay(event: StageEvent) -> None:
        if event.kind == "progress" and search:
            report(["searches", search["id"]], "", event.values["done"] / event.values["total"])

    answered = time.monotonic()
    with Control([relay]).stage("searches"), verbosity(40):
        while time.monotonic() < answered + _FOR_ANOTHER_SEARCH:
            if search := waiting_search(project):
                report(["searches", search["id"]])
                answer_search(project, search["id"], search["query"])
                answered = time.monotonic()
            report()
            time.sleep(_IDLE)


def give_up(project: Project, table: str, number: int, reason: str) -> None:
    with project.transaction():
        if table == "recordings":
            project.update(table, number, tried=project.get("generation"), note=reason)
        elif table == "searches":
            settle_search(project, number, reason)
        elif table == "imports":
            project.update(table, number, state="noted", message=reason)
        else:
            state = "ready" if project.model(number)["state"] == "ready" else "stopped"
            project.update(table, number, state=state, message=reason)
            if project.get("model") == number:
                project.use_model(None)


def main(role: str, folder: str) -> None:
    stop, last = threading.Event(), ""
    # Libraries print and read too, and on Windows a pending read of standard input blocks them.
    server, events = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def watch() -> None:
        server.read()
        stop.set()
        time.sleep(_TO_SAVE if role == "training" else 0)
        os._exit(0)

    def report(job: object = None, title: str = "", share: float | None = None) -> None:
        nonlocal last
        event = {"job": job, "title": title, "share": share and round(share, 3)}
        if last != (last := json.dumps(event)) and not stop.is_set():
            events.write(last.encode() + b"\n")

    threading.Thread(target=watch, daemon=True).start()
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 5))  # typing comes first
    with FileLock(Path(folder, f".{role}.lock")):  # a killed server's worker may still be saving
        work = {"chores": _chores, "training": _training, "searches": _searches}[role]
        work(Project(Path(folder)), report, stop)


if __name__ == "__main__":
    main(*sys.argv[1:])
