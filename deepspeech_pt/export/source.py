"""Opens the model that ds-export was pointed at."""

from dataclasses import replace
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.stored import read_stored_model
from deepspeech_pt.checkpoints.tensorflow.checkpoint import Preference
from deepspeech_pt.config.agreement import agreed_description
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import StoredModel


def read_source(
    path: Path, flags: ModelFlags, prefer: Preference, scorer: Path | None
) -> StoredModel:
    """A scorer that would be packed with the model has to fit it."""
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is already an export. Give the checkpoint that it came from.")
    stored = read_stored_model(path, flags, prefer)
    description = agreed_description(stored.description, flags, stored.source)
    if scorer:
        from deepspeech_pt.scorer.reader import open_scorer

        open_scorer(scorer).check_fits(description.alphabet)
    note(f"Exporting {stored.source}.")
    return replace(stored, description=description)
