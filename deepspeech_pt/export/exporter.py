"""Writes a trained model in the formats asked for, with its zip and its card."""

import filecmp
import json
import shlex
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import get_args

import numpy as np

from deepspeech_pt.base.atomic import (
    all_or_none,
    atomic_path,
    remove_atomically,
    require_writable_file,
    require_writable_folder,
    staged_path,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.agreement import agreed_description
from deepspeech_pt.checkpoints.checkpoint import Preference, holds_checkpoint, read_state
from deepspeech_pt.checkpoints.exported import (
    SHERPA_FILE,
    ExportInfo,
    data_file,
    is_for_sherpa,
    tokens_file,
)
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.evaluation.results import SetResult
from deepspeech_pt.export.settings import CardSettings, ExportSettings, Format

_TUNED_SCORER_KEY = "tuned_scorer"  # in the card


def read_source(
    path: Path, flags: ModelFlags, prefer: Preference, scorer: Path | None
) -> StoredModel:
    """A scorer that would be packed with the model has to fit it."""
    stored = load_model(path, flags, prefer)
    description = agreed_description(stored, flags)
    if scorer:
        from deepspeech_pt.scorer.reader import open_scorer

        open_scorer(scorer).check_fits(description.alphabet)
    note(f"Exporting {stored.source}.")
    return replace(stored, description=description)


def check_export(
    description: ModelDescription, settings: ExportSettings, default_formats: Sequence[Format]
) -> None:
    """Refuse now what would fail after training."""
    if not settings.export_dir:
        for flag in ("export_format", "export_zip"):
            if getattr(settings, flag):
                raise InputError(f"--{flag} needs --export_dir, the folder to write to.")
        return
    formats = _formats(description, settings, default_formats)
    for legacy_format in (name for name in formats if name in ("pb", "pbmm", "tflite")):
        from deepspeech_pt.export.legacy import check_legacy

        check_legacy(description, legacy_format, settings.n_steps, settings.export_batch_size)
    if "sherpa" in formats:
        from deepspeech_pt.export.sherpa import check_sherpa

        check_sherpa(description)
        if "onnx" in formats and _model_path(settings, "onnx").name.lower() == SHERPA_FILE:
            raise InputError(
                f"The onnx and sherpa formats would both be {SHERPA_FILE}. "
                "Choose another --export_file_name."
            )
    if "onnx" in formats or "sherpa" in formats:
        from deepspeech_pt.export.onnx_file import check_onnx_size

        check_onnx_size(description, bool(settings.export_quantize))
    if "transformers" in formats:
        from deepspeech_pt.export.transformers_folder import check_transformers

        check_transformers(description)
    if settings.export_quantize and not {"onnx", "sherpa", "tflite"}.intersection(formats):
        raise InputError(
            "--export_quantize applies to onnx, sherpa and tflite; the others are always "
            "float32. Remove it, or add one of those to --export_format."
        )
    require_writable_folder(settings.export_dir, "--export_dir")
    for name in set(formats) - {"transformers"}:
        require_writable_file(_model_path(settings, name), "--export_dir")
    if "sherpa" in formats:
        require_writable_file(tokens_file(_model_path(settings, "sherpa")), "--export_dir")
    if settings.export_zip:
        require_writable_file(_zip_path(settings.export_dir), "--export_zip")


def export_model(
    stored: StoredModel,
    settings: ExportSettings,
    default_formats: Sequence[Format] = ("onnx",),
    scorer: Path | None = None,
    tuned_scorer: Path | None = None,
    tests: Sequence[SetResult] = (),
) -> list[Path]:
    """Returns the files written: the models as asked for, `tuned_scorer`, the card and any zip.

    `scorer` goes into the zip alone, and so do the figures of `tests`.
    """
    if not settings.export_dir:
        raise InputError("--export_dir is required: the folder to write the model to.")
    check_export(stored.description, settings, default_formats)
    _require_finite(stored)
    if stored.empty_share and stored.empty_share > 0.5:
        warn(
            f"{stored.empty_share:.0%} of this model's outputs were empty when it was last scored. "
            "It has not learned to write yet: train it for longer."
        )
    formats = _formats(stored.description, settings, default_formats)
    if settings.export_batch_size != 1 and "onnx" in formats:
        note("--export_batch_size does not apply to the ONNX file, which takes any batch size.")
    with all_or_none():
        files = [_write_model(stored, settings, name) for name in formats]
        if "sherpa" in formats:
            files.append(tokens_file(_model_path(settings, "sherpa")))
        if tuned_scorer:
            files.append(_write_scorer(tuned_scorer, _scorer_path(settings)))
        _handle_earlier_exports(settings, kept=[*files, stored.source, *filter(None, [scorer])])

        card = settings.export_dir / card_name(settings.card)
        packed = [*files, scorer] if scorer and settings.export_zip else files
        names = [file.name for file in packed]
        tuned_name = _scorer_path(settings).name if tuned_scorer else None
        loading = _sherpa_loading(stored.description, formats)
        _write_card(card, card_text(settings.card, stored.description, names, tuned_name, loading))
        files.append(card)
        if settings.export_zip:
            target = _zip_path(settings.export_dir)
            guide = _guide(target.name, stored, formats, tests)
            files.append(_write_zip(target, files, scorer, guide))
    return files


def _formats(
    description: ModelDescription, settings: ExportSettings, defaults: Sequence[Format]
) -> list[Format]:
    formats = list(settings.export_format or defaults)
    # DeepSpeech's --export_zip implied --export_tflite, and its apps look for that file.
    zip_implies_tflite = (
        "tflite" in description.architecture.export_formats and not settings.export_format
    )
    if settings.export_tflite or (settings.export_zip and zip_implies_tflite):
        formats.append("tflite")
    return list(dict.fromkeys(formats))


def _write_model(stored: StoredModel, settings: ExportSettings, name: Format) -> Path:
    target, beam_width = _model_path(settings, name), settings.export_beam_width
    card = card_fields(settings.card)
    if name == "onnx":
        from deepspeech_pt.export.onnx_file import write_onnx

        quantize = bool(settings.export_quantize)
        write_onnx(stored, ExportInfo(stored.description, beam_width, quantize, card), target)
    elif name == "sherpa":
        from deepspeech_pt.export.sherpa import write_sherpa

        quantize = bool(settings.export_quantize)
        _keep_other_files(target)
        write_sherpa(stored, target, quantize, card)
    elif name == "transformers":
        from deepspeech_pt.export.transformers_folder import write_transformers

        quantize = False
        write_transformers(stored, target)
    else:
        from deepspeech_pt.export.legacy import write_legacy

        quantize = name == "tflite" and settings.export_quantize is not False
        write_legacy(
            stored,
            name,
            target,
            beam_width,
            settings.n_steps,
            quantize,
            batch_size=settings.export_batch_size,
            language=card.get("language"),
        )
    megabytes = sum(file.stat().st_size for file in _files_of(target).values()) / 1e6
    note(
        f"Exported and verified {target} ({'int8' if quantize else 'float32'}, {megabytes:.1f} MB)."
    )
    if loading := _sherpa_loading(stored.description, [name]):
        note(loading)
    return target


def _sherpa_loading(description: ModelDescription, formats: Sequence[Format]) -> str | None:
    if "sherpa" not in formats:
        return None
    from deepspeech_pt.export.sherpa import how_to_load

    return how_to_load(description)


def _keep_other_files(sherpa_model: Path) -> None:
    """Its two names are fixed, and common."""
    if not is_for_sherpa(sherpa_model):
        for file in filter(Path.is_file, [sherpa_model, tokens_file(sherpa_model)]):
            _back_up(file, "something else")


def _require_finite(stored: StoredModel) -> None:
    for name, array in stored.weights.items():
        if not np.isfinite(array).all():
            raise InputError(
                f"{stored.source}: {name} holds values that are not finite, so training had "
                "diverged. Export an earlier checkpoint."
            )


def _handle_earlier_exports(settings: ExportSettings, kept: list[Path]) -> None:
    paths = [_model_path(settings, name) for name in get_args(Format) if name != "sherpa"]
    paths += filter(is_for_sherpa, [_model_path(settings, "sherpa")])
    for path in dict.fromkeys([*paths, _scorer_path(settings)]):
        is_export = path.is_dir() if path.suffix == ".transformers" else path.is_file()
        if not is_export or path.resolve() in [file.resolve() for file in kept]:
            continue
        if path.suffix == ".scorer" and not _was_exported(path):
            note(f"{path} stays, and will be used with this model. Move it if it does not suit.")
        elif settings.remove_export:
            parts = [data_file(path), *[tokens_file(path)] * is_for_sherpa(path)]
            for part in [path, *filter(Path.is_file, parts)]:
                remove_atomically(part)
            note(f"Removed the earlier export {path}.")
        else:
            remedy = "Delete it" if path.suffix == ".scorer" else "--remove_export removes it"
            warn(f"{path} is left from an earlier export. {remedy}.")


def _write_scorer(tuned: Path, target: Path) -> Path:
    if target.is_file() and not (_was_exported(target) or filecmp.cmp(tuned, target, False)):
        _back_up(target, "another scorer")
    with atomic_path(target) as partial:
        shutil.copyfile(tuned, partial)
    return target


def _back_up(file: Path, content: str) -> None:
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    with atomic_path(copy := next(name for name in names if not name.exists())) as partial:
        shutil.copyfile(file, partial)
    warn(f"{file} held {content}, which is kept as {copy.name}.")


def _was_exported(scorer: Path) -> bool:
    """People keep scorers of their own under the model's name, as DeepSpeech's releases did."""
    line = f"\n{_TUNED_SCORER_KEY}: {_yaml_value(scorer.name)}\n".encode()
    return any(card.is_file() and line in card.read_bytes() for card in scorer.parent.glob("*.md"))


def _write_zip(target: Path, files: list[Path], scorer: Path | None, guide: str) -> Path:
    if not (scorer or any(file.suffix == ".scorer" for file in files)):
        note(f"{target} holds no scorer. Give --scorer to add one.")
    with (
        atomic_path(target) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        archive.writestr("README.md", guide)
        for file in [*files, scorer] if scorer else files:
            for name, part in _files_of(file).items():
                archive.write(part, name)
    note(f"Packed {target}.")
    return target


def _guide(
    zip_name: str, stored: StoredModel, formats: Sequence[Format], tests: Sequence[SetResult]
) -> str:
    """For whoever is sent the zip."""
    lines = [f"# A speech recogniser ({stored.description.architecture.name})", ""]
    if set(formats) - {"sherpa"} == {"transformers"}:
        lines += ["Unpack it, and open the folder with `transformers.AutoModelForCTC`."]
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
        ]
    if loading := _sherpa_loading(stored.description, formats):
        lines += [""] * (len(formats) > 1) + [f"{SHERPA_FILE} is for sherpa-onnx. {loading}"]
    figures = [
        f"- `{Path(test.name).name}`, {len(test.rows)} rows, by {test.decoder}: "
        + "WER {}, CER {}. In brackets are 95% intervals.".format(*test.estimates)
        + " Replacements ran on both sides first." * test.has_replacements
        for test in tests
    ]
    state = read_state(stored.source) if holds_checkpoint(stored.source) else {}
    figures += [
        f"- The dev set that chose it, by greedy decoding: WER {record['dev_wer']:.1%}, "
        f"CER {record['dev_cer']:.1%}."
        for record in state.get("history", [])[-1:]
        if record["step"] == state["step"] and "dev_cer" in record
    ]
    if figures:
        figures += ["", "These are the checkpoint's. Expect more errors on speech unlike that."]
    figures = figures or ["None were recorded. Test it on recordings like yours."]
    return "\n".join([*lines, "", "## Word and character error rates", "", *figures, ""])


def _files_of(export: Path) -> dict[str, Path]:
    """By the names that they will have."""
    written = staged_path(export)
    if not written.is_dir():
        has_data = (data := staged_path(data_file(export))) != data_file(export)
        return {export.name: written} | ({data_file(export).name: data} if has_data else {})
    return {f"{export.name}/{file.name}": file for file in sorted(written.iterdir())}


def _model_path(settings: ExportSettings, name: Format) -> Path:
    assert settings.export_dir
    file_name = SHERPA_FILE if name == "sherpa" else f"{settings.export_file_name}.{name}"
    return settings.export_dir / file_name


def _scorer_path(settings: ExportSettings) -> Path:
    return _model_path(settings, "onnx").with_suffix(".scorer")


def _zip_path(export_dir: Path) -> Path:
    return Path(f"{export_dir.resolve()}.zip")


def _write_card(card: Path, text: str) -> None:
    """An earlier card is kept if it says something that its header and the new card do not."""
    earlier = card.read_bytes() if card.is_file() else b""
    header, _, body = earlier.decode(errors="replace").partition("\n---\n")
    is_ours = "\narchitecture: " in header and "\nfiles: " in header
    if earlier and not (is_ours and body.strip() in text):
        _back_up(card, "other text")
    write_atomically(card, text)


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


def card_text(
    card: CardSettings,
    description: ModelDescription,
    files: Sequence[str],
    tuned_scorer: str | None = None,
    sherpa_loading: str | None = None,
) -> str:
    """Markdown under a YAML header, with DeepSpeech's keys."""
    given = card_fields(card)
    body = given.pop("description", "")
    alphabet = description.alphabet
    header = given | {
        "architecture": description.architecture.name,
        "sample_rate": description.features.sample_rate,
        "alphabet": "UTF-8 bytes" if alphabet.bytes_mode else alphabet.labels,
        "files": files,
    }
    if tuned_scorer:
        header[_TUNED_SCORER_KEY] = tuned_scorer
    if sherpa_loading:
        header["sherpa_onnx"] = sherpa_loading
    lines = [f"{key}: {_yaml_value(value)}" for key, value in header.items()]
    return "\n".join(["---", *lines, "---", body]).rstrip() + "\n"


def _yaml_value(value: object) -> str:
    """JSON is YAML, once the characters that YAML takes for line ends or forbids are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _is_placeholder(value: str) -> bool:
    """DeepSpeech's flag files hold each unset flag's help text in angle brackets."""
    return value.startswith("<") and value.endswith(">") and " " in value and "</" not in value
