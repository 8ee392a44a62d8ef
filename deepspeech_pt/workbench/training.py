"""Trains on the checked lines, and lets the new model draft if it is no worse than the last."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.control import Callback, StageEvent, StopEvent
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.book import DEV, TRAIN
from deepspeech_pt.corpus.held_out import FEWEST_ROWS
from deepspeech_pt.workbench.editing import line_of
from deepspeech_pt.workbench.outputs import checked_count, checked_lines, write_corpus
from deepspeech_pt.workbench.project import Project

_FEWEST_DEV_LINES = 4  # with fewer, ds-train holds out training lines instead
_MOST_COMPARED = 300
_USUAL_FLAGS = {"model": "auto", "checkpoint_secs": 60, "max_to_keep": 1, "log_level": 2}
_USUAL_FLAGS |= {"max_unusable": 1}  # a warning names such lines
_DEAF = "It hears nothing yet. Check more lines, or train for longer."


def request_training(project: Project, minutes: float, start: int | str) -> None:
    """`start` is a model of the project, the name of a pretrained encoder, or empty."""
    if project.one("SELECT 1 FROM models WHERE state = 'training'"):
        raise InputError("A model is being trained. Wait for it, or stop it.")
    if (count := checked_count(project, TRAIN)) < FEWEST_ROWS:
        raise InputError(f"Check at least {FEWEST_ROWS - count} more lines first.")
    if not 0 < minutes <= 100_000:
        raise InputError("Give a time of more than 0 minutes.")
    flags: dict[str, object] = {"pretrained": start} if start else {}
    run = ""
    if isinstance(start, int):
        earlier = project.model(start)
        run, flags = earlier["run"], json.loads(earlier["flags"])
        flags |= {} if run or flags else {"load_checkpoint_dir": earlier["path"]}
    flags["max_minutes"] = minutes
    number = project.insert("models", state="training", flags=json.dumps(flags))
    project.update("models", number, run=run or f"runs/{number}", path=f"models/{number}")


def train_model(
    project: Project, model: Any, callbacks: Sequence[Callback], stop: StopEvent | None
) -> None:
    """After a kill the same call goes on from the last checkpoint."""
    from deepspeech_pt.evaluation.progress_log import ProgressLog
    from deepspeech_pt.training.api import train

    run, export, number = project.folder / model["run"], project.folder / model["path"], model["id"]
    minutes = project.value("SELECT total(end - start) / 60 FROM live WHERE state = 'checked'")
    sets = write_corpus(project)
    if checked_count(project, DEV) < _FEWEST_DEV_LINES:
        sets.pop("dev", None)
    warnings: list[str] = []

    def keep_warning(event: StageEvent) -> None:
        if event.kind == "warning":
            warnings.append(event.message.removeprefix("Warning: "))

    result = train(
        callbacks=[*callbacks, keep_warning],
        stop=stop,
        **{f"{name}_files": path for name, path in sets.items()},
        **_USUAL_FLAGS | json.loads(model["flags"]),
        checkpoint_dir=run,
        export_dir=export,
    )
    figure = None
    if result.tests and not result.tests[0].is_training_error:
        figure = asdict(ProgressLog.read(run).milestones[-1])
    is_ready = any(export.glob("*.onnx"))
    is_better, verdict = _compared(project, model) if is_ready else (False, _DEAF)
    with project.transaction():
        state, message = "ready" if is_ready else "stopped", "\n".join([verdict, *warnings[:5]])
        project.update(
            "models",
            number,
            state=state,
            minutes=minutes,
            figure=json.dumps(figure),
            message=message,
        )
        if is_better:
            project.use_model(number)


def _compared(project: Project, model: Any) -> tuple[bool, str]:
    """On the dev lines, as each would draft them. Test lines decide nothing."""
    from deepspeech_pt.evaluation.results import RowResult, SetResult
    from deepspeech_pt.evaluation.verdict import is_no_worse
    from deepspeech_pt.text.normaliser import Normaliser
    from deepspeech_pt.workbench.drafting import drafter_for

    if not (current := project.model_in_use()):
        return True, "It is the first model."
    lines = sorted(checked_lines(project, DEV), key=lambda line: line["id"])[:_MOST_COMPARED]
    if not lines:
        return False, "No checked lines could compare it with the one in use. Work through Next."
    normalise = Normaliser()

    def scored(each: Any) -> SetResult:
        drafter, rows = drafter_for(project, each), []
        for line in lines:
            row = line_of(line).row(Clip(""))._replace(transcript=normalise(line["text"]))
            draft = drafter.draft(line)
            rows.append(RowResult.compare(row, normalise(draft.text if draft else ""), 0))
        return SetResult("dev", rows)

    try:
        old = scored(current)
    except InputError:
        return True, "The model before it cannot be opened."
    new = scored(model)
    return is_no_worse(new, old), (
        f"On {len(lines):,} lines that are set aside to compare models, it got {new.cer:.1%} of "
        f"the letters wrong, and the one in use then got {old.cer:.1%}."
    )
