"""Packs a published Whisper, from its transformers folder or from the hub, as a .whisper file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import scratch_beside
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.installed import require
from deepspeech_pt.checkpoints.hugging_face import document_of, public_name, weight_files
from deepspeech_pt.checkpoints.whisper_file import WhisperHeader, write_whisper
from deepspeech_pt.config.encoder_families import network_config
from deepspeech_pt.decoding.whisper import Whisper
from deepspeech_pt.export.whisper_thinning import silence_groups
from deepspeech_pt.models.pretrained import open_weights

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_ENGLISH_ONLY_TOKENS = 51864


def pack_whisper(name: str, file: Path) -> None:
    from deepspeech_pt.export.whisper_graphs import whisper_graphs  # onnx is slow to import

    header, readers = header_of(name), dict[str, Any]()
    try:
        for shard in weight_files(name, lambda key: True):
            keys, read = open_weights(shard)
            readers |= {key.removeprefix("model."): (read, key) for key in keys}

        def weights(key: str) -> Floats:
            read, stored_as = readers[key]
            values: Floats = read(stored_as).float().numpy()
            return values

        graphs = whisper_graphs(document_of(name, "config.json"), weights)
    except InputError:
        raise
    except Exception as error:  # its readers' errors share no narrower base
        raise InputError(
            f"The weights of {name} cannot be loaded with its decoder ({error!r:.200}). Copy them "
            "again."
        ) from error
    with scratch_beside(file) as folder:
        write_whisper(draft := folder / file.name, header, graphs)
        silence = silence_groups(Whisper(draft, torch.get_num_threads()))
    write_whisper(file, replace(header, silence=silence), graphs)


def header_of(name: str) -> WhisperHeader:
    """Reads none of its weights."""
    require("transformers")
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    config = document_of(name, "config.json")
    if config.get("model_type") != "whisper":
        raise InputError(f"{name} is no published Whisper, such as openai/whisper-small.")
    frames = network_config(config, name)["max_source_positions"]
    settings = document_of(name, "generation_config.json") or config
    table: Any = bytes_to_unicode
    byte_of = {character: byte for byte, character in table().items()}
    try:
        numbers = _token_numbers(name)
        end, start = numbers["<|endoftext|>"], numbers["<|startoftranscript|>"]
        spellings = {number: token for token, number in numbers.items()}
        tokens = [bytes(map(byte_of.__getitem__, spellings[number])) for number in range(end)]
        task = [numbers["<|transcribe|>"], numbers["<|notimestamps|>"]]
        named = {_LANGUAGE_TOKEN.fullmatch(token): number for token, number in numbers.items()}
        prompts = {found[1]: [start, number, *task] for found, number in named.items() if found}
        if config["vocab_size"] == _ENGLISH_ONLY_TOKENS:
            prompts = {"en": [start, task[1]]}
        suppressed = [number for number in settings.get("suppress_tokens") or () if number < end]
        positions = config["max_target_positions"]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{name} lacks Whisper's tokenizer ({error!r}). Copy tokenizer.json into it from the "
            "model that it was trained from."
        ) from error
    return WhisperHeader(public_name(name), tokens, prompts, suppressed, frames, positions)


def language_code(given: str, header: WhisperHeader) -> str:
    """Also of a name such as English, or a tag such as pt-BR."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    codes = TO_LANGUAGE_CODE | {"jv": "jw", "nb": "no", "fil": "tl"}  # where Whisper has its own
    word = re.split("[-_]", given.strip().lower())[0]
    if (code := codes.get(word, word)) not in header.prompts:
        raise InputError(
            f"{header.name} does not know --language {given}. It knows "
            f"{', '.join(sorted(header.prompts))}. For another language, leave --language out: "
            "its encoder still helps, as --pretrained."
        )
    return str(code)


def _token_numbers(name: str) -> dict[str, int]:
    if tokenizer := document_of(name, "tokenizer.json"):
        added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        return dict(tokenizer["model"]["vocab"]) | added
    return document_of(name, "vocab.json") | document_of(name, "added_tokens.json")
