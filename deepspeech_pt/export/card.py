"""The model card: Markdown under a YAML header, with DeepSpeech's keys and file name."""

import json
from collections.abc import Sequence

from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.export.settings import CardSettings


def card_name(card: CardSettings) -> str:
    return f"{card.export_author_id}_{card.export_model_name}_{card.export_model_version}.md"


def card_fields(card: CardSettings) -> dict[str, str]:
    """What the author gave."""
    fields = {
        "author": card.export_author_id,
        "model_name": card.export_model_name,
        "model_version": card.export_model_version,
        "contact_info": card.export_contact_info,
        "license": card.export_license,
        "language": card.export_language,
        "min_ds_version": card.export_min_ds_version,
        "max_ds_version": card.export_max_ds_version,
        "description": card.export_description,
    }
    return {key: value for key, value in fields.items() if value and not _is_placeholder(value)}


def card_text(card: CardSettings, description: ModelDescription, files: Sequence[str]) -> str:
    given = card_fields(card)
    body = given.pop("description", "")
    alphabet = description.alphabet
    header = given | {
        "architecture": description.architecture.name,
        "sample_rate": description.features.sample_rate,
        "alphabet": "UTF-8 bytes" if alphabet.bytes_mode else alphabet.labels,
        "files": files,
    }
    lines = [f"{key}: {_yaml_value(value)}" for key, value in header.items()]
    return "\n".join(["---", *lines, "---", body]).rstrip() + "\n"


def _yaml_value(value: object) -> str:
    """JSON is YAML, once the characters that YAML takes for line ends or forbids are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _is_placeholder(value: str) -> bool:
    """DeepSpeech's flag files hold each unset flag's help text in angle brackets."""
    return value.startswith("<") and value.endswith(">") and " " in value and "</" not in value
