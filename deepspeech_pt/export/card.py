"""What an export tells those who are given it: its model card, and the README of its zip."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.checkpoints.exported import SHERPA_FILE
from deepspeech_pt.checkpoints.hugging_face import base_model_of
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.evaluation.results import Figures
from deepspeech_pt.export.settings import CardSettings, Format

README_TITLE = "# A speech recogniser"


def without_paths(description: ModelDescription) -> ModelDescription:
    sizes = description.architecture
    if isinstance(sizes, Encoder):
        name, licence = base_model_of(sizes)
        preset = sizes.preset and Path(sizes.preset).name
        sizes = replace(sizes, preset=preset, pretrained=name, base_model=name, licence=licence)
    return replace(description, architecture=sizes)


def card_name(card: CardSettings) -> str:
    return f"{card.export_author_id}_{card.export_model_name}_{card.export_model_version}.md"


def card_fields(card: CardSettings, description: ModelDescription) -> dict[str, str]:
    """What the author gave, and the model that it was trained from."""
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
    if isinstance(sizes := description.architecture, Encoder) and sizes.base_model:
        fields["base_model"] = sizes.base_model
        fields["base_model_license"] = sizes.licence or "not stated"
    return {key: value for key, value in fields.items() if value and not _is_placeholder(value)}


def card_text(
    fields: Mapping[str, str], description: ModelDescription, contents: Mapping[str, object]
) -> str:
    """Markdown under a YAML header, with DeepSpeech's keys and then `contents`."""
    alphabet = description.alphabet
    header = {
        **fields,
        "architecture": description.architecture.name,
        "sample_rate": description.features.sample_rate,
        "alphabet": "UTF-8 bytes" if alphabet.bytes_mode else alphabet.labels,
        **contents,
    }
    body = str(header.pop("description", ""))
    lines = [header_line(key, value) for key, value in header.items()]
    return "\n".join(["---", *lines, "---", body]).rstrip() + "\n"


def header_line(key: str, value: object) -> str:
    """JSON is YAML, once the characters that YAML takes for line ends or forbids are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return f"{key}: " + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def adds_nothing(earlier: str, card: str) -> bool:
    """Whether an earlier card is ours, and says nothing below its header that this one does not."""
    header, _, body = earlier.partition("\n---\n")
    return "\narchitecture: " in header and "\nfiles: " in header and body.strip() in card


def readme_text(
    zip_name: str,
    description: ModelDescription,
    formats: Sequence[Format],
    header: Mapping[str, object],
    tests: Sequence[Figures],
    dev: Mapping[str, float] | None,
) -> str:
    """`header` is the card's. `dev` is the record of the epoch that was chosen."""
    lines = [f"{README_TITLE} ({description.architecture.name})", ""]
    if set(formats) - {"sherpa"} == {"transformers"}:
        lines += ["Unpack it, and open the folder with `transformers.AutoModelForCTC`.", ""]
    elif set(formats) - {"transformers", "sherpa"}:
        model = shlex.quote(zip_name)
        lines += [
            "Install the Python package `deepspeech_pt`. It runs this zip, with any scorer",
            "inside, on audio of any format and sample rate:",
            "",
            f"    ds-transcribe --model {model} --audio recording.wav",
            f"    ds-transcribe --model {model} --test_files your-own-rows.csv",
            "",
            f'In Python: `deepspeech_pt.Model({zip_name!r}).stt("recording.wav")`.',
            "",
        ]
    return "\n".join([*lines, *provenance(header), *error_rate_lines(tests, dev)])


def provenance(header: Mapping[str, object]) -> list[str]:
    lines = []
    for key, paragraph in {
        "sherpa_onnx": f"{SHERPA_FILE} is for sherpa-onnx. {{sherpa_onnx}}",
        "base_model": "It was trained from {base_model}, whose licence ({base_model_license}) "
        "governs it too.",
        "scorer": "Its scorer is {scorer}, with alpha {lm_alpha:g} and beta {lm_beta:g}. "
        "{scorer_text}",
    }.items():
        lines += [paragraph.format_map(header), ""] if key in header else []
    return lines


def error_rate_lines(tests: Sequence[Figures], dev: Mapping[str, float] | None) -> list[str]:
    figures = [
        f"- `{test.name}`, {test.rows} rows, by {test.decoder}: WER {test.wer}, CER {test.cer}. "
        f"In brackets are 95% intervals. {test.remarks}"
        for test in tests
    ]
    if dev:
        figures.append(
            f"- The dev set that chose it, by greedy decoding: WER {dev['dev_wer']:.1%}, "
            f"CER {dev['dev_cer']:.1%}."
        )
    if figures:
        figures += ["", "Expect more errors on speech unlike that."]
    figures = figures or ["None were recorded. Test it on recordings like yours."]
    return ["## Word and character error rates", "", *figures, ""]


def _is_placeholder(value: str) -> bool:
    """DeepSpeech's flag files hold each unset flag's help text in angle brackets."""
    return value.startswith("<") and value.endswith(">") and " " in value and "</" not in value
