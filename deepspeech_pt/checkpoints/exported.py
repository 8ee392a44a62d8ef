"""What an ONNX export says about itself, as one JSON value in its metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import ModelDescription

FORMAT_VERSION = 1
DEFAULT_BEAM_WIDTH = 500

_KEY = "deepspeech_pt"


@dataclass(frozen=True)
class ExportInfo:
    description: ModelDescription
    beam_width: int = DEFAULT_BEAM_WIDTH
    quantized: bool = False
    card: Mapping[str, str] = field(default_factory=dict)

    def to_metadata(self) -> dict[str, str]:
        document = {
            "format_version": FORMAT_VERSION,
            "description": self.description.to_json(),
            "beam_width": self.beam_width,
            "quantized": self.quantized,
            "card": self.card,
        }
        return {_KEY: json.dumps(document)}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: Path) -> "ExportInfo":
        if _KEY not in metadata:
            raise InputError(
                f"{source} is an ONNX file without a deepspeech_pt description: it is cut short, "
                "or another tool wrote it. Copy it again, or make one with ds-export."
            )
        try:
            document = json.loads(metadata[_KEY])
            if document["format_version"] <= FORMAT_VERSION:
                return cls(
                    ModelDescription.from_json(document["description"], source),
                    int(document["beam_width"]),
                    bool(document["quantized"]),
                    dict(document["card"]),
                )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{source} is damaged ({error!r}). Copy it again.") from error
        raise InputError(f"{source} was written by a newer deepspeech_pt. Upgrade to open it.")
