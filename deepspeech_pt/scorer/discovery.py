"""Finds the scorer that belongs to a model."""

from pathlib import Path

from deepspeech_pt.base.atomic import protect
from deepspeech_pt.base.checksums import file_sha256
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, run_folder
from deepspeech_pt.checkpoints.exported import ScorerRecord, read_info
from deepspeech_pt.checkpoints.stored import WEIGHTS_SUFFIX, is_published, locate, unpacked
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.settings import TUNED_SCORER
from deepspeech_pt.text.alphabet import Alphabet


def scorer_of_model(model: Path, alphabet: Alphabet, *, only_tuned: bool = False) -> Scorer | None:
    """The one that an export names, or else the one that lies with the model.

    Nobody asked for it by name, so one that cannot be used costs a warning and not the model.
    `only_tuned` takes only what ds-train left with a checkpoint, which it may tune again, or the
    one of an export that holds a checkpoint.
    """
    if is_published(model):
        return None
    model = run_folder(unpacked(model, with_weights=only_tuned))
    is_shared = any(model.glob(f"*{WEIGHTS_SUFFIX}")) and not holds_checkpoint(model)
    try:
        if only_tuned and not is_shared:
            scorer = open_scorer(file) if (file := model / TUNED_SCORER).is_file() else None
        elif record := _record_in(model):
            scorer = _recorded(record, model if model.is_dir() else model.parent)
        else:
            scorer = _beside(model)
        if scorer:
            scorer.check_fits(alphabet)
    except InputError as error:
        warn(f"The model's scorer is not used. {error}")
        return None
    if scorer and not only_tuned:
        protect(scorer.path, "the model's scorer")
    return scorer


def _record_in(model: Path) -> ScorerRecord | None:
    """None for a checkpoint, and for an export from DeepSpeech or from release 0.2.0 or before."""
    storage, file = locate(model) or (None, model)
    if storage == "onnx":
        return read_info(file).scorer
    # As in DeepSpeech's API, one of its files has no scorer until it is given one.
    if storage == "tensorflow_export" and model.is_dir():
        from deepspeech_pt.checkpoints.tensorflow.exports import read_legacy_scorer_record

        return read_legacy_scorer_record(file)
    return None


def _recorded(record: ScorerRecord, folder: Path) -> Scorer | None:
    """It may have been renamed with its model, or tuned since."""
    if not record.file:
        for file in _scorers_in(folder):
            note(f"The model was exported without {file}. --scorer {file} uses it.")
        return None
    named = folder / Path(record.file).name
    for file in dict.fromkeys([named, *_scorers_in(folder)]):
        if file.is_file() and file_sha256(file) == record.sha256:
            return open_scorer(file).with_weights(_weights_in(record))
    if not named.is_file():
        raise InputError(f"{named} is missing. Copy it with the model.")
    if record.sha256 not in (scorer := open_scorer(named)).trailer.tuned_from:
        raise InputError(
            f"{named} is not the one that it was exported with. Copy that one again, or name this "
            "one with --scorer."
        )
    return scorer


def _weights_in(record: ScorerRecord) -> Weights:
    try:
        return Weights(**record.weights)
    except TypeError as error:
        raise InputError("The export's record of its weights is damaged. Copy it again.") from error


def _beside(model: Path) -> Scorer | None:
    if (model / TUNED_SCORER).is_file():
        found = [model / TUNED_SCORER]
    elif model.suffix == ".onnx" and model.is_file():
        found = [model.with_suffix(".scorer")]
    else:
        found = _scorers_in(model)
        found = [file for file in found if file.with_suffix(".onnx").is_file()] or found
    found = [file for file in found if file.is_file()]
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise InputError(f"{model} holds several scorers ({names}). Name one with --scorer.")
    return open_scorer(found[0]) if found else None


def _scorers_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.scorer"))
