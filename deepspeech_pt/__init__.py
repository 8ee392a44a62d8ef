"""Train speech recognisers on your own recordings, and use them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deepspeech_pt.audio.features import mfcc
    from deepspeech_pt.base.errors import InputError
    from deepspeech_pt.decoding.decoder import Decoder
    from deepspeech_pt.inference.model import Model
    from deepspeech_pt.text.alphabet import Alphabet
    from deepspeech_pt.training.api import train

__all__ = ["Alphabet", "Decoder", "InputError", "Model", "mfcc", "train"]

# Imported on first use, so that each command loads only what it needs.
_MODULE_OF = {
    "Alphabet": "text.alphabet",
    "Decoder": "decoding.decoder",
    "InputError": "base.errors",
    "Model": "inference.model",
    "mfcc": "audio.features",
    "train": "training.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
