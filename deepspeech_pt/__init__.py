"""Train speech recognisers on your own recordings, and use them."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deepspeech_pt.audio.features import mfcc
    from deepspeech_pt.base.errors import InputError
    from deepspeech_pt.decoding.decoder import Decoder
    from deepspeech_pt.inference.keyword_stream import KeywordHit
    from deepspeech_pt.inference.model import Model
    from deepspeech_pt.inference.recogniser import CandidateTranscript, Metadata, TokenMetadata
    from deepspeech_pt.inference.stream import Stream
    from deepspeech_pt.inference.transcript import WordMetadata
    from deepspeech_pt.text.alphabet import Alphabet
    from deepspeech_pt.training.api import train

__version__ = "0.3.0"

# ONNX Runtime reports to Microsoft unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Alphabet",
    "CandidateTranscript",
    "Decoder",
    "InputError",
    "KeywordHit",
    "Metadata",
    "Model",
    "Stream",
    "TokenMetadata",
    "WordMetadata",
    "mfcc",
    "train",
    "version",
]

# Imported on first use, so that each command loads only what it needs.
_MODULE_OF = {
    "Alphabet": "text.alphabet",
    "CandidateTranscript": "inference.recogniser",
    "Decoder": "decoding.decoder",
    "InputError": "base.errors",
    "KeywordHit": "inference.keyword_stream",
    "Metadata": "inference.recogniser",
    "Model": "inference.model",
    "Stream": "inference.stream",
    "TokenMetadata": "inference.recogniser",
    "WordMetadata": "inference.transcript",
    "mfcc": "audio.features",
    "train": "training.api",
}


def version() -> str:
    """This package's version."""
    return __version__


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
