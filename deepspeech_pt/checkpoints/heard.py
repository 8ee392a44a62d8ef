"""The digests by which a checkpoint or an export knows the audio that it has learnt from."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.checkpoint import Arrays, holds_checkpoint, read_heard_arrays

SPEAKERS = "speakers"  # digests of their names, which a guess would confirm
SETS = "sets"  # digests of whole training sets, whose rows need not be added again
WEIGHTS = "weights"  # in an export's: the checksum of the checkpoint's weights


def heard_file(export: Path) -> Path:
    return export.with_suffix(".heard")


def read_heard(model: Path) -> Arrays:
    if holds_checkpoint(model):
        return read_heard_arrays(model)
    if not (model.is_file() and (file := heard_file(model)).is_file()):
        return {}
    try:
        return safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise InputError(f"{file} is damaged ({error}). Copy it again, or delete it.") from error


def exported_weights(export: Path) -> int | None:
    found = read_heard(export).get(WEIGHTS)
    return None if found is None else int(found[0])


def for_others(arrays: Arrays) -> Arrays:
    return {key: array for key, array in arrays.items() if key not in (SPEAKERS, SETS)}


def write_heard(export: Path, arrays: Arrays, weights_checksum: int) -> Path:
    shared = {**for_others(arrays), WEIGHTS: np.array([weights_checksum], np.uint32)}
    write_atomically(heard_file(export), safetensors.numpy.save(shared))
    return heard_file(export)
