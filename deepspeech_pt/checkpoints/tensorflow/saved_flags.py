"""Reads the flags.txt beside a checkpoint: a flag file from DeepSpeech, or JSON from Coqui."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.text.files import read_text

_MODEL_FLAGS = (
    "alphabet_config_path",
    "audio_sample_rate",
    "bytes_output_mode",
    "feature_win_len",
    "feature_win_step",
    "n_hidden",
    "relu_clip",
    "utf8",
)
_FLAG_LINE = re.compile(r"^[ \t]*--(\w+)(?:[= \t]+(.*?))?[ \t\r]*$", re.MULTILINE)


@dataclass(frozen=True)
class SavedFlags:
    file: Path
    model: ModelFlags
    names: frozenset[str]  # of all its flags, which tell the trainer's version


def read_saved_flags(folder: Path) -> SavedFlags:
    """Without a flags.txt, nothing is set."""
    file = folder / "flags.txt"
    if not file.is_file():
        return SavedFlags(file, ModelFlags(), frozenset())
    text = read_text(file)
    try:
        values = _parse(text)
        model = settings_from(ModelFlags, {k: v for k, v in values.items() if k in _MODEL_FLAGS})
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file} cannot be read ({str(error).rstrip('.')}). Mend it, or move it away and give "
            "the model's settings, such as --audio_sample_rate, as flags."
        ) from error
    return SavedFlags(file, model, frozenset(values))


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    values: dict[str, Any] = {}
    for match in _FLAG_LINE.finditer(text):
        name, value = match.groups()
        if value is None:
            values[name.removeprefix("no")] = not name.startswith("no")
        else:
            values[name] = value
    if not values and text.strip():
        raise ValueError("it holds no flags")
    return values
