"""ds-check"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from deepspeech_pt.base.errors import InputError, suggestion
from deepspeech_pt.base.progress import note
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.config.flags import MODELS, ModelFlags
from deepspeech_pt.corpus.settings import CheckOutputs, RowLimits

if TYPE_CHECKING:
    from deepspeech_pt.corpus.check import CheckedRow
    from deepspeech_pt.evaluation.mislabelled import Suspect
    from deepspeech_pt.inference.acoustic import AcousticModel


@dataclass(frozen=True)
class CheckModelFlags(ModelFlags):
    """Model and features, as for ds-train."""

    model: str | None = setting(
        None,
        f"An architecture ({', '.join(MODELS)}); or a trained model's checkpoint folder or "
        "export, which also ranks the rows most likely to be mislabelled.",
    )


@dataclass(frozen=True)
class CheckCommandSettings:
    """Input and report."""

    manifest: tuple[Path, ...] = setting(
        REQUIRED, "CSV, TSV, JSON Lines, tar, Parquet or .sdb files that list audio and text."
    )
    json: bool = setting(False, "Print one JSON object for each row instead of the report.")
    report_count: int = setting(10, "How many doubtful rows a trained model shows.", at_least=1)
    outputs: CheckOutputs = CheckOutputs()
    limits: RowLimits = RowLimits()
    model: CheckModelFlags = CheckModelFlags()


def _check(settings: CheckCommandSettings) -> int:
    from deepspeech_pt.corpus.manifests import expand_patterns
    from deepspeech_pt.corpus.report import describe_new_model, review, row_as_json

    manifests = expand_patterns(settings.manifest)
    model = _open_trained_model(settings.model)
    description = model.description if model else describe_new_model(manifests, settings.model)
    suspects = _rank(model, manifests, settings.limits) if model else []
    opinions = {
        (suspect.row.place, suspect.row.clip): {"doubt": suspect.score, "heard": suspect.heard}
        for suspect in suspects
    }

    def print_row(checked: "CheckedRow") -> None:
        opinion = opinions.get((checked.row.place, checked.row.clip)) if model else {}
        print(
            row_as_json(checked, **({"doubt": None, "heard": None} if opinion is None else opinion))
        )

    on_row = print_row if settings.json else None
    report = review(manifests, description, settings.limits, settings.outputs, on_row)
    if settings.json:
        for line in [report.total.headline(), *report.total.warnings(), *report.total.notes()]:
            note(line)
    else:
        print(report.text())
        _print_suspects(suspects[: settings.report_count])
    return int(report.total.usable < report.total.rows)


def _open_trained_model(flags: ModelFlags) -> "AcousticModel | None":
    if not flags.model or flags.model in MODELS:
        return None
    from deepspeech_pt.checkpoints.stored import locate

    path = Path(flags.model)
    if not (path.exists() or locate(path)):
        raise InputError(
            f"--model {path} is neither a model's path nor one of {', '.join(MODELS)}."
            + suggestion(flags.model, MODELS)
        )
    from deepspeech_pt.inference.acoustic import open_acoustic_model

    return open_acoustic_model(path, replace(flags, model=None))


def _rank(model: "AcousticModel", manifests: list[Path], limits: RowLimits) -> list["Suspect"]:
    from deepspeech_pt.corpus.sets import usable_rows
    from deepspeech_pt.evaluation.mislabelled import rank_rows

    index = usable_rows(manifests, model.description, limits)
    return rank_rows(model, index) if index else []


def _print_suspects(suspects: list["Suspect"]) -> None:
    if suspects:
        print("\nMost likely to be mislabelled (doubt is 0 where the model hears the transcript):")
    for suspect in suspects:
        print(
            f"  doubt {suspect.score:.2f}: {suspect.row.place}: {suspect.row.clip}\n"
            f"    transcript: {suspect.row.transcript}\n"
            f"    heard:      {suspect.heard}\n"
            f"    listen at {suspect.start_time:.2f}-{suspect.end_time:.2f} s, for {suspect.word!r}"
        )


COMMAND = Command(
    "ds-check",
    "Decode every clip and say which rows ds-train can use, and what is wrong with the others.\n"
    "The exit status is 0 if all are usable, 1 if some are not, 2 if a file cannot be read.",
    "ds-check train.csv dev.csv test.csv --alphabet_config_path alphabet.txt",
    CheckCommandSettings,
    _check,
    positional="manifest",
)


def main() -> int:
    return COMMAND.run()
