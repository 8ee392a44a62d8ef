"""Finds a pretrained model's files and reads its configuration and labels, without torch.

A name is a checkpoint folder of ours, a `transformers` folder, or a model on Hugging Face's hub.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.checkpoints.hub import not_fetched
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder import LINEAR_MODEL, Head
from deepspeech_pt.config.encoder_families import (
    CLASS_NAMES,
    PRESETS,
    network_config,
    obstacle_to_linear_head,
)
from deepspeech_pt.config.flags import AUTO, ModelFlags
from deepspeech_pt.text.files import read_text

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SNAPSHOT = re.compile(r"(?:^|/)models--([^/]+)/snapshots/")  # in the hub's cache
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")
_CONTEXT_CLUSTERS = 256  # docs/benchmarks.md has what they cost beside all 1,500 frames
_MIXED_SIXTHS = (2, 3, 4, 5, 6)  # the depths of the layers that a head mixes


def is_own_checkpoint(name: str) -> bool:
    return holds_checkpoint(Path(name))


def one_spelling(name: str) -> str:
    """So that `./model/` resumes a run that began with `model`. An --export_dir names its model."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on "~name")
    exports = [] if is_own_checkpoint(str(path)) else list(path.glob("[!.]*.transformers"))
    return (exports[0] if len(exports) == 1 else path).as_posix()


def new_encoder(flags: ModelFlags) -> Encoder:
    """The flags' own sizes are not in it yet."""
    require("transformers")
    if not flags.pretrained:
        return _from_preset(flags)
    if flags.preset:
        raise InputError("A --pretrained model has its own sizes. Remove --preset.")
    name = one_spelling(flags.pretrained)
    published, normalises, can_write = _published(name, flags.pretrained_language)
    config = network_config(published, name)
    head = _head_for(flags, published, can_write)
    if head != "conformer" and published.get("add_adapter"):
        config["add_adapter"] = True
    base_model, licence = _base_model(name)
    sizes = Encoder(
        head,
        name,
        normalize_audio=normalises,
        config=config,
        base_model=base_model,
        licence=licence,
    )
    return sizes if head == "linear" else _with_layers_chosen(sizes, flags.encoder_layers)


def base_model_of(sizes: Encoder) -> tuple[str | None, str | None]:
    """Its name and licence. The checkpoints of release 0.2.0 hold only what the flag said."""
    if sizes.base_model or not (name := sizes.pretrained) or is_own_checkpoint(name):
        return sizes.base_model, sizes.licence
    is_here = Path(name).is_dir() or _is_cached(name)
    return public_name(name), sizes.licence or (licence_of(name) if is_here else None)


def licence_of(name: str) -> str | None:
    """What the header of its model card says."""
    if is_own_checkpoint(name):
        return _base_model(name)[1]
    from huggingface_hub import metadata_load

    try:
        card = model_file(name, "README.md")
        header = (metadata_load(card) if card else None) or {}
    except Exception:  # the model works without its card, which may be offline or hand-written
        return None
    licence = header.get("license_name") or header.get("license")
    return ", ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence)


def weight_files(name: str, is_wanted: Callable[[str], bool]) -> list[Path]:
    """Fetches one format only, and only the shards that hold a wanted key."""
    for file_name in ("model.safetensors", "pytorch_model.bin"):
        if file := model_file(name, file_name):
            return [file]
        if shards := document_of(name, f"{file_name}.index.json").get("weight_map"):
            wanted = sorted({shard for key, shard in shards.items() if is_wanted(key)})
            return [first_file(name, shard) for shard in wanted]
    return [first_file(name, "model.safetensors", "pytorch_model.bin")]


def first_file(name: str, *file_names: str) -> Path:
    for file_name in file_names:
        if file := model_file(name, file_name):
            return file
    remedy = (
        "Copy it again or, if it was converted for another runtime, give its original"
        if Path(name).is_dir()
        else f"If the hub cannot be reached from here, run `hf download {name}` where it can"
    )
    raise InputError(
        f"The weights of {name} cannot be loaded: it has no {' or '.join(file_names)}. {remedy}."
    )


def pretrained_labels(name: str, language: str | None) -> tuple[dict[str, int], list[int]] | None:
    """The output row of each label, and those that may be the blank's, the likeliest first.

    None if the model writes no text.
    """
    config = document_of(name, "config.json")
    if not (vocabulary := _vocabulary(name, config)):
        return None
    tokenizer = document_of(name, "tokenizer_config.json")
    if isinstance(next(iter(vocabulary.values())), dict):
        vocabulary = _of_language(vocabulary, language or tokenizer.get("target_lang"), name)
    if not all(isinstance(row, int) and row >= 0 for row in vocabulary.values()):
        raise InputError(f"{name}: vocab.json must give a number for each label. Copy it again.")
    trained = config.get("pad_token_id") or 0  # what transformers' own CTC loss takes
    blanks = [vocabulary.get(_token(tokenizer, "pad_token"), trained)]
    if vocabulary.get("<s>") == 0 != blanks[0]:  # fairseq's blank, which early conversions kept
        blanks = [*blanks, 0] if trained else [0]
    space = _token(tokenizer, "word_delimiter_token") or "|"
    rows = {
        " " if key == space else key: row for key, row in vocabulary.items() if row not in blanks
    }
    if long := [key for key in rows if len(key) != 1 and not _SPECIAL_TOKEN.fullmatch(key)]:
        warn(
            f"Leaving out {len(long)} tokens of {name} that are not one character, as {long[0]!r}."
        )
    return {label: row for label, row in rows.items() if len(label) == 1}, blanks


def model_file(name: str, file_name: str) -> Path | None:
    """None if the model has no such file. One on the hub is fetched into its cache."""
    if Path(name).is_dir():
        return file if (file := Path(name, file_name)).is_file() else None
    if os.path.lexists(name) or not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"--pretrained {name} is not a folder. Give a model's folder, or its name on Hugging "
            "Face, such as openai/whisper-small."
        )
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file_name))
    except Exception as error:  # its errors and its HTTP library's share no narrower base
        is_offline = isinstance(error, errors.LocalEntryNotFoundError)
        # `hf download` leaves no record of the files that a model lacks.
        if isinstance(error, errors.EntryNotFoundError) and (not is_offline or _is_cached(name)):
            return None
        raise not_fetched(f"--pretrained {name} is no folder", error) from error


def _base_model(name: str) -> tuple[str | None, str | None]:
    if not is_own_checkpoint(name):
        return public_name(name), licence_of(name)
    own = read_description(Path(name)).architecture
    return base_model_of(own) if isinstance(own, Encoder) else (None, None)


def public_name(name: str) -> str:
    """Its name on the hub, or else that of its folder alone."""
    if snapshot := _SNAPSHOT.search(name):
        return snapshot[1].replace("--", "/")
    is_hub_name = not os.path.lexists(name) and _is_cached(name)
    return name if is_hub_name else Path(name).name.strip(".") or "unnamed"


def _is_cached(name: str) -> bool:
    try:
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    except (ImportError, ValueError):  # the latter for what cannot be a name on the hub
        return False


def _from_preset(flags: ModelFlags) -> Encoder:
    preset = flags.preset or "small"
    if flags.model != LINEAR_MODEL:
        raise InputError("--model encoder needs --pretrained, such as openai/whisper-small.")
    if flags.pretrained_language:
        raise InputError("--pretrained_language needs --pretrained, such as facebook/mms-1b-all.")
    if preset not in PRESETS and not Path(preset).is_file():
        raise InputError(
            f"--preset must be one of {', '.join(PRESETS)}, or the path of a "
            f"transformers config.json, not {preset!r}."
        )
    given = PRESETS[preset] if preset in PRESETS else _read_json(Path(preset))
    config = network_config(given, preset)
    if config["model_type"] != "wav2vec2" or given.get("add_adapter"):
        raise InputError(f"--preset {preset}: give a wav2vec2 configuration without add_adapter.")
    return Encoder("linear", preset=preset, config=config)


def _head_for(flags: ModelFlags, config: Mapping[str, Any], can_write: bool) -> Head:
    """`can_write`: the model has a linear output layer, and labels for it."""
    if flags.model == Encoder.name or (flags.encoder_layers and flags.model != LINEAR_MODEL):
        return "conformer"
    obstacle = obstacle_to_linear_head(config)
    if flags.model == AUTO or (flags.freeze_encoder and not flags.model):
        return "both" if can_write and not obstacle else "conformer"
    if not (flags.model or can_write or config.get("model_type", "wav2vec2") == "wav2vec2"):
        return "conformer"
    if obstacle:
        raise InputError(f"{flags.pretrained} {obstacle}. Give it a new head with --model encoder.")
    return "linear"


def _vocabulary(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Empty unless the model was saved with an output layer for CTC."""
    saved_as = config.get("architectures") or []
    is_for_ctc = any(f"{each}ForCTC" in saved_as for each in CLASS_NAMES.values())
    return document_of(name, "vocab.json") if is_for_ctc else {}


def _published(name: str, language: str | None) -> tuple[dict[str, Any], bool, bool]:
    """Its configuration, whether it normalises audio, and whether it can write text."""
    if is_own_checkpoint(name):
        own = read_description(Path(name)).architecture
        if not isinstance(own, Encoder):
            raise InputError(
                f"--pretrained takes a speech encoder, and {name} is a {own.name} model. "
                "Fine-tune it with --load_checkpoint_dir."
            )
        if language:
            raise InputError(f"{name} has only one language. Remove --pretrained_language.")
        return own.config, own.normalize_audio, own.head == "linear"
    if not (config := document_of(name, "config.json")):
        raise InputError(
            f"--pretrained {name} holds no config.json and no checkpoint. Give a folder that "
            "ds-pretrain or transformers' save_pretrained wrote."
        )
    if "model_type" not in config and "conv_dim" not in config:
        raise InputError(
            f"{name} is no transformers model: its config.json has no model_type, as that of a "
            "faster-whisper (CTranslate2) model has none. Give the model that it was converted "
            "from, such as openai/whisper-small."
        )
    if language and not config.get("adapter_attn_dim"):
        raise InputError(f"{name} has no language adapters. Remove --pretrained_language.")
    audio = document_of(name, "preprocessor_config.json")
    audio = audio or document_of(name, "processor_config.json").get("feature_extractor", {})
    if (rate := audio.get("sampling_rate", 16000)) != Encoder.default_features.sample_rate:
        raise InputError(f"{name} takes audio at {rate} Hz. Choose a model of 16000 Hz.")
    reads_waveform = config.get("model_type") not in ("whisper", "wav2vec2-bert")
    normalises = reads_waveform and bool(audio.get("do_normalize", True))
    return config, normalises, bool(_vocabulary(name, config))


def _with_layers_chosen(sizes: Encoder, wanted: int | None) -> Encoder:
    name, config = sizes.pretrained, sizes.config
    key = "encoder_layers" if "encoder_layers" in config else "num_hidden_layers"
    if (kept := wanted or config[key]) > config[key]:
        raise InputError(f"--encoder_layers must be at most {config[key]}, the layers of {name}.")
    mixed = sorted({math.ceil(kept * sixths / 6) for sixths in _MIXED_SIXTHS})
    if sizes.context_samples:
        sizes = replace(sizes, synthetic_context=True, context_clusters=_CONTEXT_CLUSTERS)
    return replace(sizes, config=config | {key: kept}, encoder_layers=kept, mixed_layers=mixed)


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


def document_of(name: str, file_name: str) -> dict[str, Any]:
    """Empty if the model has no such file."""
    return _read_json(file) if (file := model_file(name, file_name)) else {}


def _read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not JSON ({error}). Mend it, or copy it again.") from error
    if not isinstance(document, dict):
        raise InputError(f"{file} must hold a JSON object. Mend it, or copy it again.")
    return document
