"""Opens trained weights in any format, without torch."""

from pathlib import Path
from typing import Literal

from deepspeech_pt.description.checkpoint import Kind, read_newest
from deepspeech_pt.description.flags import ModelFlags
from deepspeech_pt.description.model import StoredModel

Preference = Literal["auto", "best", "last"]

_KINDS: dict[Preference, tuple[Kind, ...]] = {
    "auto": ("best", "latest"),
    "best": ("best",),
    "last": ("latest",),
}


def read_stored_model(
    path: Path, flags: ModelFlags | None = None, prefer: Preference = "auto"
) -> StoredModel:
    """`flags` supply only what a DeepSpeech checkpoint does not record about itself."""
    return read_newest(path, _KINDS[prefer]).model
