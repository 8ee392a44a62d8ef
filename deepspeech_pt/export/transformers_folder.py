"""Writes a model as a folder that `transformers` loads, and verifies it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from deepspeech_pt.base.atomic import atomic_path, remove_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require
from deepspeech_pt.checkpoints.checkpoint import Arrays, save_arrays
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.encoder_families import CLASS_NAMES
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.network import restore_network

_TOLERANCE = 5e-3  # in log-probabilities


def check_transformers(description: ModelDescription) -> None:
    if "transformers" not in description.architecture.export_formats:
        raise InputError(
            f"--export_format transformers is for --model wav2vec2: that library has no "
            f"{description.architecture.name} network. Export it as onnx."
        )
    if description.alphabet.bytes_mode:
        raise InputError(
            "--export_format transformers needs an alphabet, because that library's CTC tokenizer "
            "cannot join bytes. Export it as onnx, or train without --bytes_output_mode."
        )
    for label in description.alphabet.labels:
        if "|" in label or label == "<pad>":
            raise InputError(
                f"--export_format transformers cannot hold the label {label}: that library's "
                "tokenizer reads | as a space and <pad> as the blank. Export it as onnx, or take "
                "that label out of the alphabet."
            )
    require("transformers")


def write_transformers(stored: StoredModel, target: Path) -> None:
    with atomic_path(target) as partial:
        partial.mkdir()
        for name, document in _documents(stored.description).items():
            text = json.dumps(document, indent=2, ensure_ascii=False)
            (partial / name).write_text(text + "\n", encoding="utf-8")
        save_arrays(partial / "model.safetensors", _their_weights(stored), {"format": "pt"})
        with _quiet_transformers():
            _verify(partial, stored)
        if target.exists():
            remove_atomically(target)


def _their_weights(stored: StoredModel) -> Arrays:
    sizes = stored.description.architecture
    assert isinstance(sizes, Encoder)
    theirs = {"encoder": sizes.model_type.replace("-", "_"), "output": "lm_head"}
    return {
        re.sub(r"^\w+", lambda ours: theirs.get(ours[0], ours[0]), key): array
        for key, array in stored.weights.items()
    }


def _documents(description: ModelDescription) -> dict[str, dict[str, Any]]:
    sizes, alphabet = description.architecture, description.alphabet
    assert isinstance(sizes, Encoder)
    config = {"architectures": ["Wav2Vec2ForPreTraining"], **sizes.config}
    audio = {"sampling_rate": description.features.sample_rate, "padding_value": 0.0} | (
        {
            "feature_extractor_type": "SeamlessM4TFeatureExtractor",
            "processor_class": "Wav2Vec2BertProcessor",
        }
        if sizes.model_type == "wav2vec2-bert"
        else {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "feature_size": 1,
            "do_normalize": sizes.normalize_audio,
            "return_attention_mask": sizes.config["feat_extract_norm"] == "layer",
        }
    )
    if not description.writes_text:
        return {"config.json": config, "preprocessor_config.json": audio}
    tokens = ["|" if label == " " else label for label in alphabet.labels] + ["<pad>"]
    return {
        "config.json": config
        | {
            "architectures": [f"{CLASS_NAMES[sizes.model_type]}ForCTC"],
            "vocab_size": len(tokens),
            "pad_token_id": alphabet.blank,
            "bos_token_id": None,
            "eos_token_id": None,
        },
        "preprocessor_config.json": {"processor_class": "Wav2Vec2Processor"} | audio,
        "vocab.json": {token: row for row, token in enumerate(tokens)},
        "tokenizer_config.json": {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            "pad_token": "<pad>",
            "word_delimiter_token": "|",
            "bos_token": None,
            "eos_token": None,
            "clean_up_tokenization_spaces": False,
        },
    }


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It reports each weight that a model lacks, which is normal here and checked by the caller."""
    from transformers.utils import logging

    controls: Any = logging
    level, shows_progress = controls.get_verbosity(), controls.is_progress_bar_enabled()
    controls.set_verbosity_error()
    controls.disable_progress_bar()
    try:
        yield
    finally:
        controls.set_verbosity(level)
        if shows_progress:
            controls.enable_progress_bar()


@torch.inference_mode()
def _verify(folder: Path, stored: StoredModel) -> None:
    from transformers import AutoFeatureExtractor, AutoModelForCTC, Wav2Vec2ForPreTraining

    writes_text = stored.description.writes_text
    kind: Any = AutoModelForCTC if writes_text else Wav2Vec2ForPreTraining
    theirs, loading = kind.from_pretrained(folder, output_loading_info=True)
    matches = not (loading["missing_keys"] or loading["unexpected_keys"])
    if matches and writes_text:
        rate = stored.description.features.sample_rate
        clip = 0.1 * torch.randn(rate, generator=torch.Generator().manual_seed(0))
        prepare = AutoFeatureExtractor.from_pretrained(folder)
        logits = theirs(**prepare(clip.numpy(), sampling_rate=rate, return_tensors="pt")).logits
        expected = restore_network(stored)(clip[None, :, None], torch.tensor([rate]))
        matches = torch.allclose(logits.log_softmax(-1), expected, _TOLERANCE, _TOLERANCE)
    if not matches:
        raise InputError(
            f"The transformers export does not match {stored.source}. It was not kept. "
            "Please report this."
        )
