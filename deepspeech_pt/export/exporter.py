"""Writes a trained model in the formats asked for, with its scorer, its card and its zip."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from deepspeech_pt.base.atomic import (
    all_or_none,
    back_up,
    remove_atomically,
    require_writable_file,
    require_writable_folder,
    staged_path,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_state
from deepspeech_pt.checkpoints.exported import (
    DEFAULT_BEAM_WIDTH,
    SHERPA_FILE,
    ExportInfo,
    ScorerRecord,
    data_file,
    is_for_sherpa,
    tokens_file,
)
from deepspeech_pt.checkpoints.heard import heard_file, read_heard, write_heard
from deepspeech_pt.checkpoints.stored import WEIGHTS_SUFFIX, WRITTEN_SUFFIX, weights_checksum
from deepspeech_pt.checkpoints.whisper_file import WHISPER_SUFFIX, copy_whisper
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.greedy import GreedyDecoder
from deepspeech_pt.decoding.joint import Joint, JointDecoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.exported import tested_again
from deepspeech_pt.evaluation.progress_log import ProgressLog, model_mark
from deepspeech_pt.evaluation.results import Figures, SetResult, in_words
from deepspeech_pt.export.archive import files_of, is_our_zip, write_zip, zip_path
from deepspeech_pt.export.card import (
    adds_nothing,
    card_fields,
    card_name,
    card_text,
    readme_text,
    without_paths,
)
from deepspeech_pt.export.hub import CARD_NAME, write_hub_card, write_weights
from deepspeech_pt.export.replaced import keeping_replaced
from deepspeech_pt.export.scorer import ExportedScorer, clear_earlier_scorer, exported_scorer
from deepspeech_pt.export.settings import ExportSettings, Format
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.inference.recogniser import Recogniser
from deepspeech_pt.models.whisper_context import holds_training_speech, with_synthetic_context
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.settings import means_no_scorer

_RUNNABLE: tuple[Format, ...] = (
    "onnx",
    "pb",
    "pbmm",
    "tflite",
)  # of several, `Model` takes the first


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
    for name in set(formats) - {"transformers", "hub"}:
        require_writable_file(_model_path(settings, name), "--export_dir")
    if "sherpa" in formats:
        require_writable_file(tokens_file(_model_path(settings, "sherpa")), "--export_dir")
    if settings.export_zip:
        require_writable_file(zip_path(settings.export_dir), "--export_zip")


def export_model(
    stored: StoredModel,
    settings: ExportSettings,
    default_formats: Sequence[Format] = ("onnx",),
    scorer: Scorer | None = None,
    decoding: DecoderSettings = DecoderSettings(),  # noqa: B008
    tests: Sequence[SetResult] = (),
    joint: Joint | None = None,
) -> list[Path]:
    """Returns the files written: the models as asked for, the scorer, the card and any zip.

    `tests` are of `stored` with `scorer` and `decoding`, whose weights and beam width it keeps.
    Where a recipient would get other figures, the export is tested again for the zip's README.
    """
    if not settings.export_dir:
        raise InputError("--export_dir is required: the folder to write the model to.")
    check_export(stored.description, settings, default_formats)
    _require_finite(stored)
    _require_trained(stored)
    if stored.empty_share and stored.empty_share > 0.5:
        warn(
            f"{stored.empty_share:.0%} of this model's outputs were empty when it was last scored. "
            "It has not learned to write yet: train it for longer."
        )
    formats = _formats(stored.description, settings, default_formats)
    if settings.export_batch_size != 1 and "onnx" in formats:
        note("--export_batch_size does not apply to the ONNX file, which takes any batch size.")
    shared = replace(stored, description=without_paths(stored.description))
    if holds_training_speech(shared.description):
        warn(
            f"{stored.source} is from an earlier release, and holds 30 s of its training speech. "
            "The export gets synthetic speech in its place, which adds errors. To win them back, "
            "fine-tune it for a few epochs with --load_checkpoint_dir, and export that."
        )
        shared = with_synthetic_context(shared)
    joint = joint if "onnx" in formats else None
    packed = exported_scorer(scorer, decoding, _scorer_path(settings))
    info = ExportInfo(
        shared.description,
        settings.export_beam_width or decoding.beam_width or DEFAULT_BEAM_WIDTH,
        card=({"language": joint.search.language} if joint else {})
        | card_fields(settings.card, shared.description),
        scorer=packed.record if packed else ScorerRecord(),
        joint=joint and joint.record,
    )
    with keeping_replaced(settings.export_dir, _parts(settings)), all_or_none():
        files = [_write_model(shared, info, settings, name) for name in formats]
        if "sherpa" in formats:
            files.append(tokens_file(_model_path(settings, "sherpa")))
        if packed:
            files.append(packed.write())
        else:
            clear_earlier_scorer(_scorer_path(settings))
        if joint:
            files.append(copy_whisper(joint.search.whisper.file, _whisper_path(settings)))
        elif "onnx" in formats and _whisper_path(settings).is_file():
            remove_atomically(_whisper_path(settings))
        if heard := read_heard(stored.source):
            files.append(
                write_heard(_model_path(settings, "onnx"), heard, weights_checksum(stored))
            )
        elif (stale := heard_file(_model_path(settings, "onnx"))).is_file():
            remove_atomically(stale)
        if stored.written_form and not means_no_scorer(decoding.scorer):  # it too lists names
            files.append(_written_form_path(settings))
            write_atomically(files[-1], stored.written_form.read_bytes())
        elif (stale := _written_form_path(settings)).is_file():
            remove_atomically(stale)
        _handle_earlier_exports(settings, kept=[*files, stored.source])

        contents = {
            "files": [file.name for file in files],
            **(packed.card_entries if packed else {}),
        }
        if loading := _sherpa_loading(shared.description, formats):
            contents["sherpa_onnx"] = loading
        header, is_hub = {**info.card, **contents}, "hub" in formats
        figures, dev = list[Figures](), None
        if is_hub or settings.export_zip:
            figures, dev = _recipients_figures(
                stored, shared, info, settings, formats, scorer, packed, decoding, tests, joint
            )
        files.append(settings.export_dir / (CARD_NAME if is_hub else card_name(settings.card)))
        if is_hub:
            write_hub_card(files[-1], shared, header, _state_of(stored.source), figures, dev)
        else:
            _write_card(files[-1], card_text(info.card, shared.description, contents))
        if settings.export_zip:
            target = zip_path(settings.export_dir)
            readme = readme_text(target.name, info.description, formats, header, figures, dev)
            write_zip(target, files, readme)
            files.append(target)
    return files


def _recipients_figures(
    stored: StoredModel,
    shared: StoredModel,
    info: ExportInfo,
    settings: ExportSettings,
    formats: Sequence[Format],
    scorer: Scorer | None,
    packed: ExportedScorer | None,
    decoding: DecoderSettings,
    tests: Sequence[SetResult],
    joint: Joint | None,
) -> tuple[list[Figures], Mapping[str, float] | None]:
    """Of the tests, or else those that the run has recorded; and the greedy ones on dev."""
    runs = next((name for name in _RUNNABLE if name in formats), None)
    is_as_tested = shared.weights is stored.weights and not (runs and _is_int8(settings, runs))
    dev = _dev_record(stored.source) if is_as_tested and not joint else None
    decoder = (
        _recipients_decoder(info, packed, joint)
        if runs
        else GreedyDecoder(info.description.alphabet)
    )
    decodes_alike = runs and bool(packed) == bool(scorer) and _keeps_all(info, decoding)
    if not tests and is_as_tested and decodes_alike:
        log, mark = (
            ProgressLog.read(stored.source.parent),
            model_mark(stored.source, scorer, decoding),
        )
        return [log.figures] if log.figures and mark and log.model == mark else [], dev
    if tests and not (is_as_tested and decodes_alike):
        file = runs and staged_path(_model_path(settings, runs))
        model = open_acoustic_model(file) if file else AcousticModel(shared)
        tests = [tested_again(test, Recogniser(model, decoder)) for test in tests]
    return [Figures.of(replace(test, decoder=in_words(decoder))) for test in tests], dev


def runnable_export(settings: ExportSettings) -> Path | None:
    """The model that is there now, and that an export with these settings would replace."""
    paths = (_model_path(settings, name) for name in _RUNNABLE if settings.export_dir)
    return next(filter(Path.is_file, paths), None)


def _parts(settings: ExportSettings) -> list[Path]:
    assert settings.export_dir
    models = [_model_path(settings, name) for name in get_args(Format)]
    beside = [part(model) for model in models for part in (data_file, tokens_file, heard_file)]
    others = [
        _scorer_path(settings),
        _written_form_path(settings),
        _whisper_path(settings),
        settings.export_dir / card_name(settings.card),
        zip_path(settings.export_dir),
    ]
    others += [settings.export_dir / CARD_NAME] * _model_path(settings, "hub").is_dir()
    return list(dict.fromkeys([*models, *beside, *others]))


def _state_of(source: Path) -> Mapping[str, Any]:
    return read_state(source) if holds_checkpoint(source) else {}


def _require_trained(stored: StoredModel) -> None:
    state = _state_of(stored.source)
    if state.get("step") == 0 and (state.get("dropped_layers") or not state.get("fine_tuning")):
        raise InputError(
            f"{stored.source} is from before the run's first step, so it has learnt nothing. "
            "Train first, or check the path."
        )


def _recipients_decoder(
    info: ExportInfo, packed: ExportedScorer | None, joint: Joint | None
) -> Decoder:
    scorer, description = packed.scorer if packed else None, info.description
    decoder = Decoder(
        description.alphabet, scorer, info.beam_width, text_rules=description.text_rules
    )
    return JointDecoder(decoder, joint) if joint else decoder


def _keeps_all(info: ExportInfo, decoding: DecoderSettings) -> bool:
    """Whether these flags ask for nothing that the export does not record."""
    width = decoding.beam_width or DEFAULT_BEAM_WIDTH
    others = replace(
        decoding,
        scorer=None,
        lm_alpha=None,
        lm_beta=None,
        unknown_word_penalty=None,
        beam_width=None,
        ctc_weight=None,
    )
    return others == DecoderSettings() and width == info.beam_width


def _dev_record(checkpoint: Path) -> Mapping[str, float] | None:
    state = _state_of(checkpoint)
    last = state.get("history", [])[-1:]
    return last[0] if last and last[0]["step"] == state["step"] and "dev_cer" in last[0] else None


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
    return list(dict.fromkeys([*formats, "onnx"] if "hub" in formats else formats))


def _is_int8(settings: ExportSettings, name: Format) -> bool:
    if name == "tflite":
        return settings.export_quantize is not False
    return name in ("onnx", "sherpa") and bool(settings.export_quantize)


def _write_model(
    stored: StoredModel, info: ExportInfo, settings: ExportSettings, name: Format
) -> Path:
    target, quantize = _model_path(settings, name), _is_int8(settings, name)
    if name == "onnx":
        from deepspeech_pt.export.onnx_file import write_onnx

        write_onnx(stored, replace(info, quantized=quantize), target)
    elif name == "sherpa":
        from deepspeech_pt.export.sherpa import write_sherpa

        _keep_other_files(target)
        write_sherpa(stored, target, quantize, info.card)
    elif name == "hub":
        write_weights(stored, read_heard(stored.source), target)
        note(f"Wrote {target}, from which others can train on.")
        return target
    elif name == "transformers":
        from deepspeech_pt.export.transformers_folder import write_transformers

        write_transformers(stored, target)
    else:
        from deepspeech_pt.export.legacy import write_legacy

        write_legacy(
            stored,
            name,
            target,
            info.beam_width,
            settings.n_steps,
            quantize,
            batch_size=settings.export_batch_size,
            language=info.card.get("language"),
            scorer=info.scorer,
        )
    megabytes = sum(file.stat().st_size for file in files_of(target).values()) / 1e6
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
            back_up(file, "something else")


def _require_finite(stored: StoredModel) -> None:
    for name, array in stored.weights.items():
        if not np.isfinite(array).all():
            raise InputError(
                f"{stored.source}: {name} holds values that are not finite, so training had "
                "diverged. Export an earlier checkpoint."
            )


def _handle_earlier_exports(settings: ExportSettings, kept: list[Path]) -> None:
    assert settings.export_dir
    paths = [_model_path(settings, name) for name in get_args(Format) if name != "sherpa"]
    paths += filter(is_for_sherpa, [_model_path(settings, "sherpa")])
    if not settings.export_zip:
        paths += filter(is_our_zip, [zip_path(settings.export_dir)])
    for path in dict.fromkeys(paths):
        is_export = (
            path.is_dir() if path.suffix in (".transformers", WEIGHTS_SUFFIX) else path.is_file()
        )
        if not is_export or path.resolve() in [file.resolve() for file in kept]:
            continue
        if settings.remove_export:
            parts = [data_file(path), *[tokens_file(path)] * is_for_sherpa(path)]
            for part in [path, *filter(Path.is_file, parts)]:
                remove_atomically(part)
            note(f"Removed the earlier export {path}.")
        else:
            warn(f"{path} is left from an earlier export. --remove_export removes it.")


def _model_path(settings: ExportSettings, name: Format) -> Path:
    assert settings.export_dir
    suffix = WEIGHTS_SUFFIX if name == "hub" else f".{name}"
    file_name = SHERPA_FILE if name == "sherpa" else settings.export_file_name + suffix
    return settings.export_dir / file_name


def _scorer_path(settings: ExportSettings) -> Path:
    return _model_path(settings, "onnx").with_suffix(".scorer")


def _written_form_path(settings: ExportSettings) -> Path:
    return _scorer_path(settings).with_suffix(WRITTEN_SUFFIX)


def _whisper_path(settings: ExportSettings) -> Path:
    return _model_path(settings, "onnx").with_suffix(WHISPER_SUFFIX)


def _write_card(card: Path, text: str) -> None:
    earlier = card.read_bytes().decode(errors="replace") if card.is_file() else ""
    if earlier and not adds_nothing(earlier, text):
        back_up(card, "other text")
    write_atomically(card, text)
