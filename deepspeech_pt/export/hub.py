"""What a folder for the hub has besides an ONNX export: weights to train on, and its card."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from deepspeech_pt.base.atomic import atomic_path, back_up, remove_atomically, write_atomically
from deepspeech_pt.checkpoints.checkpoint import Arrays, fill_checkpoint
from deepspeech_pt.checkpoints.heard import for_others
from deepspeech_pt.checkpoints.hub import HUB_NAME
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.evaluation.results import Figures
from deepspeech_pt.export.card import error_rate_lines, header_line, provenance

CARD_NAME = "README.md"

_LICENCE_ID = re.compile(r"[a-z0-9][a-z0-9.+-]*")
_MARK = "<!-- generated {:08x} -->\n"  # the checksum of what precedes it


def write_weights(stored: StoredModel, heard: Arrays, target: Path) -> None:
    """A checkpoint without the trainer's state, which has paths, or the speakers."""
    with atomic_path(target) as partial:
        fill_checkpoint(partial, stored.description, stored.weights, heard=for_others(heard))
        if target.is_dir():
            remove_atomically(target)


def write_hub_card(
    file: Path,
    stored: StoredModel,
    header: Mapping[str, Any],
    state: Mapping[str, Any],
    tests: Sequence[Figures],
    dev: Mapping[str, float] | None,
) -> None:
    """`header` is the usual card's, and `state` the checkpoint's."""
    if HUB_NAME.fullmatch(origin := state.get("origin") or ""):
        header = {**header, "fine_tuned_from": origin}
    lines = [
        *("---", *(header_line(*entry) for entry in _metadata(stored, header, tests, dev)), "---"),
        *_body(stored, header, state),
        *error_rate_lines(tests, dev),
    ]
    text = "\n".join([*lines, ""])
    if file.is_file() and not _is_as_generated(file.read_bytes()):
        back_up(file, "other text")
    write_atomically(file, text + _MARK.format(zlib.crc32(text.encode())))


def _is_as_generated(card: bytes) -> bool:
    text = card[: -len(_MARK.format(0))]
    return card == text + _MARK.format(zlib.crc32(text)).encode()


def _metadata(
    stored: StoredModel,
    header: Mapping[str, Any],
    tests: Sequence[Figures],
    dev: Mapping[str, float] | None,
) -> Iterator[tuple[str, object]]:
    """In the forms that the hub accepts: it refuses a card with any other."""
    if tag := header.get("language"):
        code = re.split(r"[-_]", tag)[0].lower()
        yield "language", [code if re.fullmatch(r"[a-z]{2,3}", code) else "und"]
        if tag != code:
            yield "language_bcp47", [tag]
    licence = header.get("license", "unknown").lower()
    yield "license", licence if _LICENCE_ID.fullmatch(licence) else "other"
    if not _LICENCE_ID.fullmatch(licence):
        yield "license_name", "-".join(re.findall(r"[a-z0-9.]+", licence)) or "custom"
    if HUB_NAME.fullmatch(base := header.get("fine_tuned_from") or header.get("base_model", "")):
        yield "base_model", base
    yield "library_name", "deepspeech_pt"
    yield "pipeline_tag", (task := "automatic-speech-recognition")
    yield "tags", ["onnx", "ctc", stored.description.architecture.name]
    rates = [(t.name, t.wer.value, t.cer.value) for t in tests if t.is_accuracy]
    if dev and not tests:
        rates = [("dev, by greedy decoding", dev["dev_wer"], dev["dev_cer"])]
    results = [
        {
            "task": {"type": task},
            "dataset": {"type": "private", "name": name},
            "metrics": [
                {"type": "wer", "value": round(100 * wer, 2)},
                {"type": "cer", "value": round(100 * cer, 2)},
            ],
        }
        for name, wer, cer in rates
    ]
    yield "metrics", ["wer", "cer"]
    if results:
        yield "model-index", [{"name": header.get("model_name", "model"), "results": results}]
    if "scorer_sha256" in header:  # by which a later export knows that it may replace the scorer
        yield "scorer_sha256", header["scorer_sha256"]


def _body(stored: StoredModel, header: Mapping[str, Any], state: Mapping[str, Any]) -> list[str]:
    description, name = stored.description, header.get("model_name", "model")
    sizes, weights = description.architecture, sum(w.size for w in stored.weights.values())
    language = f" for `{header['language']}`" if "language" in header else ""
    alphabet = description.alphabet
    labels = "UTF-8 bytes" if alphabet.bytes_mode else f"`` {''.join(alphabet.labels).strip()} ``"
    facts = [
        f"A `{sizes.name}` network of {weights / 1e6:,.1f} million weights, trained with CTC on "
        f"audio at {description.features.sample_rate:,} Hz. It writes {labels}."
    ]
    if minutes := state.get("transcribed_minutes"):
        labelled = state.get("model_labelled_minutes")
        more = f", and {labelled:,.0f} that a model labelled" if labelled else ""
        facts.append(f"It last trained on {minutes:,.1f} minutes of transcribed speech{more}.")
    if state.get("step"):
        facts.append(f"These weights are from step {state['step']:,} of its run.")
    if "fine_tuned_from" in header:
        facts.append(f"It was fine-tuned from {header['fine_tuned_from']}.")
    credits = [
        f"{key.replace('_', ' ').capitalize()}: {header[key]}."
        for key in ("license", "contact_info")
        if key in header
    ]
    return [
        f"# {name}",
        "",
        header.get("description") or f"A speech recogniser{language}.",
        "",
        *([" ".join(credits), ""] if credits else []),
        "## Using it",
        "",
        "Install the Python package `deepspeech_pt`. `MODEL` is this folder, or its name.",
        "",
        "    ds-transcribe --model MODEL --audio recording.mp3",
        "    ds-serve --model MODEL",
        "",
        'In Python: `deepspeech_pt.Model("MODEL").stt("recording.mp3")`. To train it further:',
        "",
        "    ds-train --load_checkpoint_dir MODEL --checkpoint_dir my-run \\",
        "      --train_files train.csv --dev_files dev.csv --export_dir my-model",
        "",
        "## How it was trained",
        "",
        " ".join(facts),
        "",
        *provenance(header),
    ]
