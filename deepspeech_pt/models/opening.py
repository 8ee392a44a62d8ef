"""Opens any model that can write text, a published recogniser of transformers included."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.base.installed import require
from deepspeech_pt.checkpoints.agreement import agreed_description
from deepspeech_pt.checkpoints.checkpoint import Preference
from deepspeech_pt.checkpoints.stored import RUNNABLE, Storage, is_published, load_model
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import StoredModel


def open_model(
    path: Path,
    flags: ModelFlags,
    prefer: Preference = "auto",
    wanted: Collection[Storage] = RUNNABLE,
) -> StoredModel:
    """With the text rules that the flags ask for."""
    if is_published(path, wanted):
        require("transformers")
        from deepspeech_pt.models.pretrained import description_as_published, pretrained_model

        flags = replace(flags, pretrained=path.as_posix())
        return pretrained_model(description_as_published(flags))
    stored = load_model(path, flags, prefer, wanted=wanted)
    return replace(stored, description=agreed_description(stored, flags))
