"""Finds a pretrained wav2vec 2.0 model and reads its configuration and labels, without torch.

A name is a checkpoint folder of ours, a `transformers` folder, or a model on Hugging Face's hub.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import require_transformers
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.checkpoint import read_description
from deepspeech_pt.checkpoints.stored import locate
from deepspeech_pt.config.architectures import Wav2Vec2
from deepspeech_pt.text.files import read_text

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")


def is_own_checkpoint(name: str) -> bool:
    return locate(Path(name), ()) == ("checkpoint", Path(name))


def one_spelling(name: str) -> str:
    """So that `./model/` resumes a run that began with `model`. An --export_dir names its model."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on "~name")
    exports = [] if is_own_checkpoint(str(path)) else list(path.glob("[!.]*.transformers"))
    return (exports[0] if len(exports) == 1 else path).as_posix()


def wav2vec2_sizes(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a new model's traits, from the flags that were given."""
    require_transformers()
    name, preset = given.get("pretrained"), given.get("preset", "small")
    if name and "preset" in given:
        raise InputError("A --pretrained model has its own sizes. Remove --preset.")
    if name:
        return {**given, **_pretrained_sizes(name, given.get("pretrained_language"))}
    if "pretrained_language" in given:
        raise InputError("--pretrained_language needs --pretrained, such as facebook/mms-1b-all.")
    if preset in Wav2Vec2.presets:
        return {"preset": preset, "config": _network_config(Wav2Vec2.presets[preset], preset)}
    if not Path(preset).is_file():
        raise InputError(
            f"--preset must be one of {', '.join(Wav2Vec2.presets)}, or the path of a "
            f"transformers config.json, not {preset!r}."
        )
    return {"preset": preset, "config": _network_config(_read_json(Path(preset)), preset)}


def pretrained_labels(name: str, language: str | None) -> tuple[dict[str, int], int] | None:
    """The output row of each label, and the blank's. None if the model writes no text."""
    config, vocabulary = _document(name, "config.json"), _document(name, "vocab.json")
    if not vocabulary or "Wav2Vec2ForCTC" not in (config.get("architectures") or []):
        return None
    tokenizer = _document(name, "tokenizer_config.json")
    if isinstance(next(iter(vocabulary.values())), dict):
        vocabulary = _of_language(vocabulary, language or tokenizer.get("target_lang"), name)
    if not all(isinstance(row, int) and row >= 0 for row in vocabulary.values()):
        raise InputError(f"{name}: vocab.json must give a number for each label. Copy it again.")
    blank = vocabulary.get(_token(tokenizer, "pad_token"), config.get("pad_token_id") or 0)
    space = _token(tokenizer, "word_delimiter_token") or "|"
    rows = {" " if key == space else key: row for key, row in vocabulary.items() if row != blank}
    if long := [key for key in rows if len(key) != 1 and not _SPECIAL_TOKEN.fullmatch(key)]:
        warn(
            f"Leaving out {len(long)} tokens of {name} that are not one character, as {long[0]!r}."
        )
    return {label: row for label, row in rows.items() if len(label) == 1}, blank


def _pretrained_sizes(name: str, language: str | None) -> dict[str, Any]:
    if is_own_checkpoint(name):
        traits = read_description(Path(name)).architecture
        if not isinstance(traits, Wav2Vec2):
            raise InputError(
                f"--pretrained takes a wav2vec2 model, and {name} is a {traits.name} one. "
                "Fine-tune it with --load_checkpoint_dir."
            )
        if language:
            raise InputError(f"{name} has only one language. Remove --pretrained_language.")
        return {"config": traits.config, "normalize_audio": traits.normalize_audio}
    if not (config := _document(name, "config.json")):
        raise InputError(
            f"--pretrained {name} holds no config.json and no checkpoint. Give a folder that "
            "ds-pretrain or transformers' save_pretrained wrote."
        )
    if language and not config.get("adapter_attn_dim"):
        raise InputError(f"{name} has no language adapters. Remove --pretrained_language.")
    config = _network_config(config, name)
    audio = _document(name, "preprocessor_config.json")
    audio = audio or _document(name, "processor_config.json").get("feature_extractor", {})
    if (rate := audio.get("sampling_rate", 16000)) != Wav2Vec2.default_features.sample_rate:
        raise InputError(f"{name} takes audio at {rate} Hz. Choose a model of 16000 Hz.")
    normalises = bool(audio.get("do_normalize", True))
    return {"config": config, "normalize_audio": normalises}


def _network_config(config: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Every setting that shapes the network, and no other."""
    if (kind := config.get("model_type", "wav2vec2")) != "wav2vec2":
        raise InputError(
            f"{source} is a {kind} model. Choose one whose model_type is wav2vec2, such as "
            "facebook/wav2vec2-base-960h, XLS-R or MMS."
        )
    if config.get("add_adapter"):
        raise InputError(
            f"{source} shortens its output for a decoder (add_adapter), which leaves CTC too few "
            "frames. Choose the model that it was made from."
        )
    settings = {key: config.get(key, usual) for key, usual in Wav2Vec2.base_config.items()}
    for key, value in settings.items():
        if not _is_like(value, Wav2Vec2.base_config[key]):
            raise InputError(f"{source}: {key} cannot be {value!r}. Mend its configuration.")
    if len({len(settings[key]) for key in ("conv_dim", "conv_kernel", "conv_stride")}) > 1:
        raise InputError(f"{source}: give conv_dim, conv_kernel and conv_stride the same length.")
    return settings


def _is_like(value: Any, usual: object) -> bool:
    if isinstance(usual, list):
        return isinstance(value, list) and bool(value) and all(_is_like(each, 1) for each in value)
    if isinstance(usual, float):
        return type(value) in (int, float) and value >= 0
    if usual is None or type(usual) is int:
        return (type(value) is int and value > 0) or value is usual
    return type(value) is type(usual)


def _of_language(vocabularies: Mapping[str, Any], language: str | None, name: str) -> Any:
    if language is None or language not in vocabularies:
        known = ", ".join(sorted(vocabularies)[:8]) + (" ..." if len(vocabularies) > 8 else "")
        raise InputError(
            f"--pretrained_language must be one of the {len(vocabularies)} in the vocab.json of "
            f"{name} ({known}), not {language!r}."
        )
    return vocabularies[language]


def _token(tokenizer: Mapping[str, Any], key: str) -> Any:
    token = tokenizer.get(key)
    return token.get("content") if isinstance(token, dict) else token


def _document(name: str, file_name: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    if Path(name).is_dir():
        file = Path(name, file_name)
        return _read_json(file) if file.is_file() else {}
    if os.path.lexists(name) or not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"--pretrained {name} is not a folder. Give a model's folder, or its name on Hugging "
            "Face, such as facebook/wav2vec2-base-960h."
        )
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        path = hf_hub_download(name, file_name)
    except Exception as error:  # its errors and its HTTP library's share no narrower base
        is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        # The cache also remembers which files a model lacks.
        known = is_offline and try_to_load_from_cache(name, file_name) is not None
        if known or (isinstance(error, errors.EntryNotFoundError) and not is_offline):
            return {}
        raise InputError(
            f"--pretrained {name} is no folder here, and could not be fetched from Hugging Face. "
            f"Check the name and the network. ({' '.join(str(error).split())[:200]})"
        ) from error
    return _read_json(Path(path))


def _read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not JSON ({error}). Mend it, or copy it again.") from error
    if not isinstance(document, dict):
        raise InputError(f"{file} must hold a JSON object. Mend it, or copy it again.")
    return document
