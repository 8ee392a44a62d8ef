"""Releases up to 0.2.0 stored an encoder without Conformer blocks under other names."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_HEADS = {"wav2vec2": "linear", "wav2vec2-pretraining": "quantiser"}
_MODULES = {"wav2vec2": "encoder", "lm_head": "output"}
_MODULE = re.compile(r"(?:^|(?<=/))(wav2vec2|lm_head)(?=\.)")  # a trainer's keys begin "FIELD/"


def current_sizes(sizes: Mapping[str, Any]) -> dict[str, Any]:
    """A stored architecture, with its name."""
    if not (head := _HEADS.get(sizes["name"])):
        return dict(sizes)
    config = {**sizes["config"], "model_type": "wav2vec2"}
    return {**sizes, "name": "encoder", "head": head, "config": config}


def current_keys(arrays: Mapping[str, T]) -> dict[str, T]:
    return {_MODULE.sub(lambda old: _MODULES[old[1]], key): each for key, each in arrays.items()}
