"""Imports libraries that only some features need, and explains why one may fail to load."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from deepspeech_pt.base.errors import InputError


def require_transformers() -> None:
    if find_spec("transformers") is None:
        raise InputError(
            "wav2vec 2.0 needs transformers. Install the extra: "
            "pip install 'deepspeech_pt[wav2vec2]'. An ONNX export runs without it."
        )


def import_torchaudio(needed_by: str) -> ModuleType:
    """`needed_by` names the flag or operation, such as "--augment reverb"."""
    try:
        return import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(
            f"{needed_by} needs torchaudio, which failed to load ({error}). PyPI's torchaudio "
            "does not load beside a CPU-only torch: install torch and torchaudio from the same "
            "package index."
        ) from error
