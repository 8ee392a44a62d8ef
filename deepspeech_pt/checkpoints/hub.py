"""Models that are named as on Hugging Face's hub: ours, or a published one of transformers."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

_FILE_SUFFIXES = (".onnx", ".zip", ".pb", ".pbmm", ".tflite")
_TO_RUN = ("*.onnx", "*.onnx.data", "*.scorer", "*.heard", "*.written", "*.whisper")
_REQUEST_ID = re.compile(r"\((Request ID|Amz CF ID)[^)]*\)")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def is_hub_name(path: Path) -> bool:
    """One whose first part exists is a path, so that a mistyped path is no download."""
    is_like_one = HUB_NAME.fullmatch(path.as_posix()) and path.suffix.lower() not in _FILE_SUFFIXES
    return bool(is_like_one) and not os.path.lexists(path.parts[0])


@cache
def fetched(name: str, with_weights: bool) -> Path:
    """Its folder in the hub's cache. Of a published model, that may hold config.json alone."""
    require("huggingface_hub")
    from huggingface_hub import hf_hub_download, snapshot_download

    # Its errors and its HTTP library's share no narrower base.
    with suppress(Exception):
        return Path(hf_hub_download(name, "config.json")).parent
    try:
        patterns = [*_TO_RUN, *["*.checkpoint/*"] * with_weights]
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:
        raise not_fetched(f"The model {name} does not exist", error) from error


def not_fetched(what_is_not_here: str, error: Exception) -> InputError:
    from huggingface_hub import errors

    remedy = "Check the name, the network and the room in HF_HOME"
    if isinstance(error, errors.GatedRepoError):
        remedy = f"It is gated: accept its terms on its page there, and {_LOG_IN}"
    elif isinstance(error, errors.RepositoryNotFoundError):
        remedy = f"Check the name. If the model is private, {_LOG_IN}"
    reason = " ".join(_REQUEST_ID.sub("", str(error)).split())[:300]
    return InputError(
        f"{what_is_not_here} here, and could not be fetched from Hugging Face. {remedy}, then run "
        f"this again. ({reason})"
    )
