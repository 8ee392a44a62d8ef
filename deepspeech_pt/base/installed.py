"""What to install for a job whose package is not there: an extra, or the whole of the package."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from deepspeech_pt.base.errors import InputError

_WHOLE = (
    "this is the light install, which only runs exports. For training, checkpoints and "
    "DeepSpeech's files, run `pip uninstall deepspeech_pt_light`, then install deepspeech_pt "
    "itself: `pip install .` in its repository."
)
_ONLY_IN_THE_WHOLE = (
    *("torch", "onnx", "onnxscript", "optuna", "jinja2", "tensorboard", "tflite", "transformers"),
)
_LEFT_OUT_OF_THE_LIGHT = {
    "av": "this audio needs PyAV, as all but files of WAV, FLAC, Ogg and MP3 do: pip install av",
    "anydoc": "reading a document needs: pip install firecrawl-anydoc",
    "bs4": "reading HTML needs: pip install beautifulsoup4",
    "huggingface_hub": "fetching a model by its name needs: pip install huggingface_hub",
}


@cache
def is_installed(module: str) -> bool:
    return find_spec(module) is not None


def how_to_install(module: str) -> str | None:
    if module in _ONLY_IN_THE_WHOLE and not is_installed("torch"):
        return _WHOLE
    if module == "transformers":
        return (
            "Pretrained encoders and wav2vec 2.0 need transformers. Install the extra: "
            "pip install 'deepspeech_pt[wav2vec2]'. An ONNX export runs without it."
        )
    return _LEFT_OUT_OF_THE_LIGHT.get(module)


def require(module: str) -> None:
    if not is_installed(module):
        raise InputError(how_to_install(module))


@contextmanager
def naming_what_to_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if not (remedy := how_to_install((error.name or "").partition(".")[0])):
            raise
        raise InputError(remedy) from error
