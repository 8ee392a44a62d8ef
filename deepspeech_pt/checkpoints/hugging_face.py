"""Finds a pretrained model's files and reads its configuration and labels, without torch.

A name is a checkpoint folder of ours, a `transformers` folder, or a model on Hugging Face's hub.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import require_transformers
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.checkpoint import read_description
from deepspeech_pt.checkpoints.stored import locate
from deepspeech_pt.config.architectures import Architecture, FromPretrained, Wav2Vec2
from deepspeech_pt.text.files import read_text

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SNAPSHOT = re.compile(r"(?:^|/)models--([^/]+)/snapshots/")  # in the hub's cache
_REQUEST_ID = re.compile(r"\((Request ID|Amz CF ID)[^)]*\)")
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")
_MIXED_SIXTHS = (2, 3, 4, 5, 6)  # the depths of the layers that a head mixes

_NOT_SHARED = re.compile("codevector|negatives|contrastive|diversity|adapter")
_CONVOLUTIONAL = {k: v for k, v in Wav2Vec2.base_config.items() if not _NOT_SHARED.search(k)}
# By model_type: the settings that shape the network, with transformers' defaults.
FAMILIES: Mapping[str, Mapping[str, Any]] = {
    "whisper": {
        "num_mel_bins": 80,
        "d_model": 384,
        "encoder_layers": 4,
        "encoder_attention_heads": 6,
        "encoder_ffn_dim": 1536,
        "max_source_positions": 1500,
    },
    "wav2vec2": Wav2Vec2.base_config,
    "hubert": _CONVOLUTIONAL | {"feat_proj_layer_norm": True},
    "wavlm": _CONVOLUTIONAL | {"num_buckets": 320, "max_bucket_distance": 800},
    "wav2vec2-bert": {
        "feature_projection_input_dim": 160,
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
        "hidden_act": "swish",
        "layer_norm_eps": 1e-5,
        "left_max_position_embeddings": 64,
        "right_max_position_embeddings": 8,
        "conv_depthwise_kernel_size": 31,
    },
}
_ONLY_VALUES: Mapping[str, Mapping[str, Any]] = {
    "whisper": {"activation_function": "gelu"},
    "hubert": {"conv_pos_batch_norm": False},
    "wav2vec2-bert": {
        "position_embeddings_type": "relative_key",
        "feature_projection_input_dim": 160,
    },
}


def is_own_checkpoint(name: str) -> bool:
    return locate(Path(name), ()) == ("checkpoint", Path(name))


def one_spelling(name: str) -> str:
    """So that `./model/` resumes a run that began with `model`. An --export_dir names its model."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on "~name")
    exports = [] if is_own_checkpoint(str(path)) else list(path.glob("[!.]*.transformers"))
    return (exports[0] if len(exports) == 1 else path).as_posix()


def pretrained_sizes(traits: type[Architecture], given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a new model's traits, from the flags that were given."""
    require_transformers()
    name, preset = given.get("pretrained"), given.get("preset", "small")
    if name and "preset" in given:
        raise InputError("A --pretrained model has its own sizes. Remove --preset.")
    if name:
        sizes = {**given, **_published_sizes(name, given.get("pretrained_language"), traits)}
        sizes["base_model"], sizes["licence"] = _base_model(name)
        return _with_layers_chosen(sizes) if traits.adds_head else sizes
    if traits.adds_head:
        raise InputError("--model encoder needs --pretrained, such as openai/whisper-small.")
    if "pretrained_language" in given:
        raise InputError("--pretrained_language needs --pretrained, such as facebook/mms-1b-all.")
    if preset not in Wav2Vec2.presets and not Path(preset).is_file():
        raise InputError(
            f"--preset must be one of {', '.join(Wav2Vec2.presets)}, or the path of a "
            f"transformers config.json, not {preset!r}."
        )
    config = Wav2Vec2.presets[preset] if preset in Wav2Vec2.presets else _read_json(Path(preset))
    return {"preset": preset, "config": _network_config(config, preset, traits)}


def base_model_of(sizes: FromPretrained) -> tuple[str | None, str | None]:
    """Its name and licence. The checkpoints of release 0.2.0 hold only what the flag said."""
    if sizes.base_model or not (name := sizes.pretrained) or is_own_checkpoint(name):
        return sizes.base_model, sizes.licence
    is_here = Path(name).is_dir() or _is_cached(name)
    return _public_name(name), sizes.licence or (licence_of(name) if is_here else None)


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
        if shards := _document(name, f"{file_name}.index.json").get("weight_map"):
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
    config = _document(name, "config.json")
    if "Wav2Vec2ForCTC" not in (config.get("architectures") or []):
        return None
    if not (vocabulary := _document(name, "vocab.json")):
        return None
    tokenizer = _document(name, "tokenizer_config.json")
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
        remedy = "Check the name, the network and the room in HF_HOME"
        if isinstance(error, errors.GatedRepoError):
            remedy = f"It is gated: accept its terms on its page there, and {_LOG_IN}"
        elif isinstance(error, errors.RepositoryNotFoundError):
            remedy = f"Check the name. If the model is private, {_LOG_IN}"
        reason = " ".join(_REQUEST_ID.sub("", str(error)).split())[:300]
        raise InputError(
            f"--pretrained {name} is no folder here, and could not be fetched from Hugging Face "
            f"({file_name}). {remedy}, then run this again. ({reason})"
        ) from error


def _base_model(name: str) -> tuple[str | None, str | None]:
    if not is_own_checkpoint(name):
        return _public_name(name), licence_of(name)
    own = read_description(Path(name)).architecture
    return base_model_of(own) if isinstance(own, FromPretrained) else (None, None)


def _public_name(name: str) -> str:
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


def _published_sizes(name: str, language: str | None, traits: type[Architecture]) -> dict[str, Any]:
    if is_own_checkpoint(name):
        own = read_description(Path(name)).architecture
        if not isinstance(own, FromPretrained) or (own.adds_head and not traits.adds_head):
            raise InputError(
                f"--pretrained takes a wav2vec2 model here, and {name} is a {own.name} one. "
                "Fine-tune it with --load_checkpoint_dir."
            )
        if language:
            raise InputError(f"{name} has only one language. Remove --pretrained_language.")
        return {"config": own.config, "normalize_audio": own.normalize_audio}
    if not (config := _document(name, "config.json")):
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
    config = _network_config(config, name, traits)
    audio = _document(name, "preprocessor_config.json")
    audio = audio or _document(name, "processor_config.json").get("feature_extractor", {})
    if (rate := audio.get("sampling_rate", 16000)) != Wav2Vec2.default_features.sample_rate:
        raise InputError(f"{name} takes audio at {rate} Hz. Choose a model of 16000 Hz.")
    normalises = "conv_dim" in config and bool(audio.get("do_normalize", True))
    return {"config": config, "normalize_audio": normalises}


def _with_layers_chosen(sizes: dict[str, Any]) -> dict[str, Any]:
    name, config = sizes["pretrained"], sizes["config"]
    key = "encoder_layers" if "encoder_layers" in config else "num_hidden_layers"
    if (kept := sizes.get("encoder_layers", config[key])) > config[key]:
        raise InputError(f"--encoder_layers must be at most {config[key]}, the layers of {name}.")
    return sizes | {
        "config": config | {key: kept},
        "encoder_layers": kept,
        "synthetic_context": config["model_type"] == "whisper",
        "mixed_layers": sorted({math.ceil(kept * sixths / 6) for sixths in _MIXED_SIXTHS}),
    }


def _network_config(
    config: Mapping[str, Any], source: str, traits: type[Architecture]
) -> dict[str, Any]:
    """Every setting that shapes the network, and no other."""
    if not (isinstance(kind := config.get("model_type", "wav2vec2"), str) and kind in FAMILIES):
        raise InputError(
            f"{source} is a {kind} model. Choose one whose model_type is one of "
            f"{', '.join(FAMILIES)}, such as openai/whisper-small."
        )
    if kind != "wav2vec2" and not traits.adds_head:
        raise InputError(f"{source} is a {kind} model, which ds-train takes with --model encoder.")
    if config.get("add_adapter") and not traits.adds_head:
        raise InputError(
            f"{source} shortens its output for a decoder (add_adapter), which leaves CTC too few "
            "frames. Choose the model that it was made from."
        )
    for key, only in _ONLY_VALUES.get(kind, {}).items():
        if config.get(key, only) != only:
            raise InputError(f"{source}: {key} must be {json.dumps(only)}. Choose another model.")
    settings = {key: config.get(key, usual) for key, usual in FAMILIES[kind].items()}
    for key, value in settings.items():
        if not _is_like(value, FAMILIES[kind][key]):
            raise InputError(f"{source}: {key} cannot be {value!r}. Mend its configuration.")
    if len({len(settings.get(key, ())) for key in ("conv_dim", "conv_kernel", "conv_stride")}) > 1:
        raise InputError(f"{source}: give conv_dim, conv_kernel and conv_stride the same length.")
    if kind == "whisper" and settings["d_model"] % settings["encoder_attention_heads"]:
        raise InputError(f"{source}: d_model must be a multiple of encoder_attention_heads.")
    return settings | ({"model_type": kind} if traits.adds_head else {})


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
    return _read_json(file) if (file := model_file(name, file_name)) else {}


def _read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not JSON ({error}). Mend it, or copy it again.") from error
    if not isinstance(document, dict):
        raise InputError(f"{file} must hold a JSON object. Mend it, or copy it again.")
    return document
