"""The settings of a transformers config.json that shape each family of encoders."""

import json
import re
from collections.abc import Mapping
from typing import Any

from deepspeech_pt.base.errors import InputError

_WAV2VEC2 = {
    "conv_dim": [512] * 7,
    "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
    "conv_stride": [5, 2, 2, 2, 2, 2, 2],
    "conv_bias": False,
    "feat_extract_norm": "group",
    "feat_extract_activation": "gelu",
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-5,
    "do_stable_layer_norm": False,
    "adapter_attn_dim": None,
    "num_conv_pos_embeddings": 128,
    "num_conv_pos_embedding_groups": 16,
    "num_codevector_groups": 2,
    "num_codevectors_per_group": 320,
    "codevector_dim": 256,
    "proj_codevector_dim": 256,
    "num_negatives": 100,
    "contrastive_logits_temperature": 0.1,
    "diversity_loss_weight": 0.1,
}
_NOT_SHARED = re.compile("codevector|negatives|contrastive|diversity|adapter")
_CONVOLUTIONAL = {k: v for k, v in _WAV2VEC2.items() if not _NOT_SHARED.search(k)}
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
    "wav2vec2": _WAV2VEC2,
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
# By model_type: what transformers' names for its classes begin with, where it has one for CTC.
CLASS_NAMES = {
    "wav2vec2": "Wav2Vec2",
    "hubert": "Hubert",
    "wavlm": "WavLM",
    "wav2vec2-bert": "Wav2Vec2Bert",
}
# The block that w2v-BERT is usually fine-tuned with, which is also transformers' default.
_BERT_ADAPTER = {
    "num_adapter_layers": 1,
    "adapter_kernel_size": 3,
    "adapter_stride": 2,
    "adapter_act": "relu",
}
# Of wav2vec 2.0, to train from scratch.
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "small": {
        "conv_dim": [64, 64, 128, 128],
        "conv_kernel": [80, 8, 4, 2],
        "conv_stride": [20, 4, 2, 2],
        "hidden_size": 128,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "intermediate_size": 384,
        "do_stable_layer_norm": True,
        "num_conv_pos_embeddings": 31,
        "num_conv_pos_embedding_groups": 8,
        "num_codevectors_per_group": 64,
        "codevector_dim": 64,
        "proj_codevector_dim": 64,
    },
    "base": {},
}


def network_config(config: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Every setting that shapes the encoder's layers, and no other."""
    if not (isinstance(kind := config.get("model_type", "wav2vec2"), str) and kind in FAMILIES):
        raise InputError(
            f"{source} is a {kind} model. Choose one whose model_type is one of "
            f"{', '.join(FAMILIES)}, such as openai/whisper-small."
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
    return settings | {"model_type": kind}


def obstacle_to_linear_head(config: Mapping[str, Any]) -> str | None:
    """Why a model cannot have the output layer that transformers would give it."""
    if (kind := config.get("model_type", "wav2vec2")) not in CLASS_NAMES:
        return f"is a {kind} model"
    usual = _BERT_ADAPTER | {"output_hidden_size": config.get("hidden_size", 1024)}
    is_usual = kind == "wav2vec2-bert" and all(config.get(k) in (None, v) for k, v in usual.items())
    if config.get("add_adapter") and not is_usual:
        return "shortens its output for a decoder (add_adapter), which leaves CTC too few frames"
    if config.get("use_intermediate_ffn_before_adapter"):
        return "has a layer for a decoder (use_intermediate_ffn_before_adapter)"
    return None


def _is_like(value: Any, usual: object) -> bool:
    if isinstance(usual, list):
        return isinstance(value, list) and bool(value) and all(_is_like(each, 1) for each in value)
    if isinstance(usual, float):
        return type(value) in (int, float) and value >= 0
    if usual is None or type(usual) is int:
        return (type(value) is int and value > 0) or value is usual
    return type(value) is type(usual)
