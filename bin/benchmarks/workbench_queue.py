#!/usr/bin/env python3
"""A simulated corrector on Mboshi, who types the true text: the workbench's queue against chance.

Both start from one project, in which the first minutes were typed without a model. After each
round a model is trained, on one core, and drafts the other lines again.
"""

import argparse
import json
import random
import secrets
import shutil
import sqlite3
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from sources import corpus

from deepspeech_pt import Model
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.corpus.manifests import read_rows
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.evaluation.report import paired_change
from deepspeech_pt.text.error_rates import char_distance, char_length
from deepspeech_pt.workbench import worklist
from deepspeech_pt.workbench.drafting import drafter_for
from deepspeech_pt.workbench.editing import LineChange, apply_edit
from deepspeech_pt.workbench.importing import run_import
from deepspeech_pt.workbench.project import DATABASE, Project
from deepspeech_pt.workbench.training import request_training, train_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1200, help="in the project")
    parser.add_argument("--minutes", type=float, nargs="+", default=[10, 18, 26])
    parser.add_argument("--epochs", type=int, nargs="+", default=[55, 28, 20])
    flags = parser.parse_args()
    mboshi = corpus("mboshi")
    pool = random.Random(0).sample(list(read_rows(mboshi / "train.csv")), flags.clips)
    truth = {row.clip.path.name: row.transcript for row in pool}
    sets = {name: list(read_rows(mboshi / f"{name}.csv")) for name in ("dev", "test")}
    with tempfile.TemporaryDirectory() as scratch, verbosity(40):
        (folder := Path(scratch, "queue")).mkdir()
        with manifest_writer(manifest := Path(scratch, "pool.csv")) as add:
            for row in pool:
                add(row._replace(transcript=""))
        projects = {"queue": (first := Project(folder))}
        first.insert("imports", path=str(manifest))
        run_import(first, first.one("SELECT * FROM imports"))
        for minutes, epochs in zip(flags.minutes, flags.epochs, strict=True):
            outputs = {}
            for order, project in projects.items():
                if order == "random":
                    project.run("UPDATE lines SET doubt = 0")
                mended = correct(project, truth, minutes)
                model = train_and_draft(project, epochs)
                outputs[order] = {n: [model.stt(r.clip.path) for r in sets[n]] for n in sets}
                print(
                    f"{minutes:g} minutes, {order}: {mended:,} wrong letters mended in this round; "
                    f"the project's text has CER {wrong_share(project, truth):.1%}",
                    flush=True,
                )
            for name, rows in sets.items():
                by_chance, by_queue = (
                    outputs.get(o, outputs["queue"])[name] for o in ("random", "queue")
                )
                said = [row.transcript for row in rows]
                a, b, change, _ = paired_change(
                    list(zip(said, by_chance, by_queue, strict=True)), "CER"
                )
                print(f"  {name} CER: random {a}, queue {b}, difference {change}", flush=True)
            if "random" not in projects:
                projects["random"] = copy_of(first, Path(scratch, "random"))


def correct(project: Project, truth: dict[str, str], minutes: float) -> int:
    mended, checked = 0, "SELECT total(end - start) / 60 FROM live WHERE state = 'checked'"
    while True:
        for line in worklist.queue(project):
            if project.value(checked) >= minutes:
                return mended
            text = truth[line["name"]]
            mended += char_distance(
                text, project.value("SELECT text FROM lines WHERE id = ?", line["id"])
            )
            change = LineChange.parse(line | {"text": text, "state": "checked"})
            apply_edit(project, secrets.token_hex(8), [change])


def train_and_draft(project: Project, epochs: int) -> Model:
    """By epochs and not by the clock, so that both orders get the same on a busy machine."""
    request_training(project, 1, project.value("SELECT max(id) FROM models") or "")
    number = project.value("SELECT max(id) FROM models")
    project.update(
        "models", number, flags=json.dumps({"epochs": epochs, "threads": 1, "log_level": 3})
    )
    with redirect_stdout(None):
        train_model(project, project.model(number), [], None)
    drafter = drafter_for(project, model := project.model_in_use())
    while drafter.hear_lines(project.get("generation")):
        pass
    return Model(project.folder / model["path"])


def wrong_share(project: Project, truth: dict[str, str]) -> float:
    lines = [(truth[name], text) for name, text in project.run("SELECT name, text FROM live")]
    return sum(char_distance(*each) for each in lines) / sum(char_length(a) for a, _ in lines)


def copy_of(project: Project, folder: Path) -> Project:
    shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns(f"{DATABASE}*"))
    sqlite3.connect(project.folder / DATABASE).backup(sqlite3.connect(folder / DATABASE))
    return Project(folder)


if __name__ == "__main__":
    main()
