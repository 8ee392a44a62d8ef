"""The flags of an export, shared by ds-train and ds-export."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH

Format = Literal["onnx", "pb", "pbmm", "tflite", "transformers", "sherpa", "hub"]

_NOT_IN_FILE_NAMES = set("/\\\0")
_LONGEST_NAME = 200  # file systems allow 255, and a file being written has a longer name


def _require_file_names(settings: object, *flags: str) -> None:
    for flag in flags:
        if _NOT_IN_FILE_NAMES.intersection(value := getattr(settings, flag)):
            raise InputError(
                f"--{flag} becomes part of a file name, and {value!r} has a slash. Remove it."
            )
    if sum(len(os.fsencode(getattr(settings, flag))) for flag in flags) > _LONGEST_NAME:
        raise InputError(
            f"The file name made from --{', --'.join(flags)} is over {_LONGEST_NAME} bytes long. "
            "Shorten it."
        )


@dataclass(frozen=True)
class CardSettings:
    """Model card."""

    export_author_id: str = setting("author", "Who made the model: a user or organisation name.")
    export_model_name: str = setting("model", "The model's name.")
    export_model_version: str = setting("0.0.1", "The model's version.")
    export_contact_info: str | None = setting(None, "How to reach the author.")
    export_license: str | None = setting(None, "The model's licence, such as CC-BY-4.0.")
    export_language: str | None = setting(None, "The language's BCP 47 tag, such as cy-Latn-GB.")
    export_description: str | None = setting(None, "The body of the card, in Markdown.")
    export_min_ds_version: str | None = setting(
        None, "The oldest client that runs it.", aliases=("export_min_stt_version",), hidden=True
    )
    export_max_ds_version: str | None = setting(
        None, "The newest client that runs it.", aliases=("export_max_stt_version",), hidden=True
    )

    def __post_init__(self) -> None:
        _require_file_names(self, "export_author_id", "export_model_name", "export_model_version")


@dataclass(frozen=True)
class ExportSettings:
    """Export."""

    export_dir: Path | None = setting(None, "The folder to write the exported model to.")
    export_format: tuple[Format, ...] = setting(
        (),
        "The formats to write: onnx for this package, pb and pbmm for DeepSpeech's client, tflite "
        "for Coqui's, transformers for a wav2vec2 model's folder, sherpa for sherpa-onnx, "
        "hub for a folder to publish, which also can be trained on. "
        "Default: onnx; ds-train adds pb where the architecture has it.",
    )
    export_quantize: bool | None = setting(
        None,
        "Store the weights as int8: a quarter of the size, and faster. "
        "Default: on for tflite, off for onnx and sherpa.",
    )
    export_tflite: bool = setting(False, "Write tflite as well.")
    export_zip: bool = setting(
        False, "Also pack the export into EXPORT_DIR.zip, beside the folder."
    )
    export_file_name: str = setting("output_graph", "The model files' name, without the suffix.")
    remove_export: bool = setting(
        False, "Afterwards, remove earlier exports of that name in other formats, and their zip."
    )
    export_beam_width: int | None = setting(
        None,
        "The beam width that the model is used with by default. Default: ds-train's --beam_width, "
        f"or {DEFAULT_BEAM_WIDTH}.",
        at_least=1,
        at_most=100_000,
    )
    export_batch_size: int = setting(
        1, "The batch size of DeepSpeech's formats; ONNX takes any.", at_least=1, hidden=True
    )
    n_steps: int = setting(
        16, "Frames for each call in DeepSpeech's formats; ONNX takes any.", at_least=1, hidden=True
    )
    card: CardSettings = CardSettings()

    def __post_init__(self) -> None:
        _require_file_names(self, "export_file_name")
