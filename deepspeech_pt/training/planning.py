"""Resolves the flags, `auto`'s choices and the run's past into a `RunPlan`. No stage sees flags."""

import hashlib
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from deepspeech_pt.base.atomic import back_up, write_atomically
from deepspeech_pt.base.cache import stamp_of
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.base.settings import values_of
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.checkpoints.stored import model_checksum, model_source
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.flags import AUTO
from deepspeech_pt.corpus.held_out import FEWEST_ROWS, hold_out
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.corpus.row import MODEL_LABELLED
from deepspeech_pt.corpus.transcripts import derive_alphabet, grown_alphabet
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.export.exporter import runnable_export
from deepspeech_pt.export.settings import ExportSettings
from deepspeech_pt.scorer.settings import means_no_scorer
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.allowance import Allowance
from deepspeech_pt.training.auto import choose
from deepspeech_pt.training.baseline import is_whisper, language_to_tune
from deepspeech_pt.training.choices import Choices
from deepspeech_pt.training.default_network import suited_network
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.plan import LORA_ROUND, Round, RunPlan, Start
from deepspeech_pt.training.recipes import (
    Flags,
    Past,
    for_lora,
    for_pseudo_labels,
    given_flags,
    usual_recipe,
    with_flags,
)
from deepspeech_pt.training.record import command_of, corpora_of, versions
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.scorer_text import given_decoder
from deepspeech_pt.training.sets import Sets, Split, load_sets, with_unheard_rows
from deepspeech_pt.training.settings import DataSettings, TrainSettings
from deepspeech_pt.training.stages.export import check_can_export
from deepspeech_pt.training.start import find_start, find_trained
from deepspeech_pt.training.whisper_teacher import teaching_whisper

# For each round: the share of the pseudo-labels that is kept, and its time beside the others'.
_SELF_TRAINING = {0: (0, 0.7), 1: (0.9, 1.2), 2: (0.95, 1.3), 3: (1, 1.4), 4: (1, 1.6)}
_WITH_TEACHER, _ONLY_TRANSCRIBED = {1: (0.9, 1.0)}, {0: (0.0, 1.0)}
_TIME_FOR_LORA = 3  # as a multiple of all the other rounds'
_DERIVED = "derived-alphabet.txt"
_NO_DEV_ROWS_FOR_WHISPER = (
    "Whisper's decoder (--language) needs --dev_files, on which the model must beat Whisper. Give "
    "them, or --ctc_weight 1 to do without it."
)
_NO_DEV_ROWS = "--scorer_text needs --dev_files, on which the scorer is tuned."


def plan_training(
    settings: TrainSettings, folder: RunFolder, world: World, scratch: Path
) -> tuple[RunPlan, Sets]:
    data, model = settings.data, settings.model
    derive = partial(_derive_alphabet, data.train_files, folder.path)
    start = find_start(settings.checkpoints, model, folder, derive)
    past = Past.of(folder, start.is_new_run)
    is_given = bool(model.text.alphabet() or past.plan.get("has_given_alphabet"))
    stamps = tuple(map(stamp_of, expand_patterns(data.train_files)))
    is_counted = list(stamps) == past.plan.get("text_stamps") and not model.text.text_replacements
    is_bound = settings.decoder.scorer and not means_no_scorer(settings.decoder.scorer)
    if not (is_given or is_counted or is_bound or start.weights in ("fresh", "pretrained")):
        start = _with_new_letters(start, data.train_files, folder.path)
    given = given_flags(
        settings.recipe,
        settings.batches,
        settings.stopping,
        settings.checkpoints,
        settings.hardware,
    )
    if more := settings.legacy.augmentations():
        given["augment"] = (*given.get("augment", ()), *more)
    if resets := bool(settings.legacy.force_initialize_learning_rate and past.is_finished):
        past.flags.pop("learning_rate", None)
    flags = past.with_flags(given)
    is_auto = model.model == AUTO or bool(past.plan.get("is_auto") and not model.model)
    plan = replace(
        _plan_from(settings, start, folder.path),
        recipe_flags=flags,
        is_auto=is_auto,
        has_given_alphabet=is_given,
        text_stamps=() if is_bound else stamps,
        earlier_dev_files=past.dev_files,
        forgets_plateaus=resets,
        command=command_of(values_of(settings), past.plan.get("command", {})),
        versions=versions(),
        language=_language(settings.data, settings.decoder, start, past.plan.get("language")),
        scorer_from_transcripts=is_auto and not settings.decoder.scorer_choices(),
    )
    if not (is_auto and start.weights == "pretrained"):  # whose route is still open
        with_recipe(plan, past, {}).augmenter()  # names a bad flag before the data is checked
    _check_finishing(plan)

    sets, choices = _sets_to_train_with(plan, past, scratch), Flags()
    assert sets.train
    plan, state = replace(plan, dev_files_to_keep=_dev_files_of(plan, sets)), past.state
    plan = replace(plan, corpora=corpora_of(sets, plan.description.features.sample_rate))
    if past.is_finished and state.step >= flags.get("max_steps", math.inf):
        return _with_nothing_to_train(plan, past), sets
    has_ended = state.is_trained and not state.is_out_of_steps and state.round in (0, LORA_ROUND)
    if state.step and has_ended:  # it was stopped while it tested or exported
        has_new_rows = state.train_fingerprint != sets.train.fingerprint and bool(past.plan)
        past = replace(past, is_finished=past.is_finished or has_new_rows)
    allowance = Allowance.of(flags, world.device, world.size)
    if is_auto and not past.unfinished_recipe(flags):
        start, choices = choose(Choices(start, past, model, flags, sets, allowance))
    elif start.weights == "fresh":
        seconds = sets.train.samples.astype("float32") / plan.description.features.sample_rate
        start, choices = suited_network(start, model, flags, seconds, allowance)
    plan = with_recipe(replace(plan, start=start), past, choices)
    if plan.recipe.watches_dev and not sets.dev:
        warn("Early stopping and plateaus need --dev_files, so every epoch will run at its rate.")
    if sets.unlabelled:
        is_another = data.teacher and data.teacher.resolve() != folder.path.resolve()
        sources = (
            sets.unlabelled.fingerprint,
            (data.teacher, data.language)
            if teaching_whisper(data)
            else data.teacher and is_another and model_checksum(data.teacher),
        )
        plan = replace(plan, labels_from=hashlib.sha256(ascii(sources).encode()).hexdigest()[:32])
    return with_rounds(plan, past), sets


def plan_testing(settings: TrainSettings, usual_folder: Path) -> tuple[RunPlan, Sets]:
    """For a command that tunes, tests or exports a model without training it."""
    start, folder = find_trained(settings.checkpoints, settings.model, usual_folder)
    plan = _plan_from(settings, start, folder)
    if settings.data.language:
        plan = replace(plan, language=_language(settings.data, settings.decoder, start, None))
    if plan.export.export_dir or plan.tunes:
        plan = replace(plan, earlier_dev_files=Past.of(RunFolder(folder), False).dev_files)
    _check_finishing(plan)
    is_writable = holds_checkpoint(folder) and os.access(folder, os.W_OK)
    if plan.tunes_scorer and not is_writable:
        raise InputError(
            f"--scorer_text keeps its scorer with the checkpoint, but {folder} is read-only or "
            "not from ds-train. Use ds-scorer build and ds-scorer tune for this model."
        )
    if plan.language and not is_writable:
        raise InputError(
            f"--language keeps Whisper with the checkpoint, but {folder} is read-only. Copy it."
        )
    sets = load_sets(plan, folder, folder if is_writable else None)
    sets = with_unheard_rows(plan, sets, learnt_before(plan))
    if plan.tunes_scorer and not sets.dev:
        raise InputError(_NO_DEV_ROWS)
    if plan.language and not sets.dev:
        raise InputError(_NO_DEV_ROWS_FOR_WHISPER)
    return plan, sets


def _language(
    data: DataSettings, decoding: DecoderSettings, start: Start, earlier: str | None
) -> str | None:
    """In which the model decodes with Whisper. A teacher's language is its own affair."""
    if is_whisper(start) and decoding.decoder == "beam" and decoding.ctc_weight != 1:
        return language_to_tune(start, data.language or earlier)
    if data.language and not data.teacher:
        raise InputError(
            "--language is for Whisper's decoder. Give --pretrained or --teacher "
            "openai/whisper-small, and no --decoder or --ctc_weight 1; or remove it. "
            "--export_language names the language on the model's card."
        )
    return None


def learnt_before(plan: RunPlan) -> Learnt:
    """By the weights that the command starts from, and by any teacher."""
    sizes, learnt = plan.description.architecture, Learnt()
    others = [None if teaching_whisper(plan.data) else plan.data.teacher]
    if plan.start.weights == "pretrained" and isinstance(sizes, Encoder):
        others += [own for own in [Path(sizes.pretrained or "")] if holds_checkpoint(own)]
    for model in [plan.start.ancestor, *map(model_source, filter(None, others))]:
        learnt |= Learnt.by(model) if model else Learnt()
    return learnt


def _sets_to_train_with(plan: RunPlan, past: Past, scratch: Path) -> Sets:
    sets, learnt = load_sets(plan, scratch, plan.folder), learnt_before(plan)
    assert sets.train
    had_own_dev = any(map(Path.is_absolute, past.dev_files))
    is_too_small = len(sets.train) < FEWEST_ROWS and not plan.start.is_new_run
    if plan.is_auto and not (sets.dev or had_own_dev or is_too_small):
        is_released = not (plan.start.is_new_run or past.plan)
        rows = hold_out(sets.train, plan.earlier_split, learnt.audio, by_name=is_released)
        sets = replace(sets, split=Split(sets.train, *rows))
    return with_unheard_rows(plan, sets, learnt)


def _with_nothing_to_train(plan: RunPlan, past: Past) -> RunPlan:
    """A requeued job only tests again. Another command may also tune and export."""
    note(f"That run has done its {past.state.step:,} steps. Raise --max_steps to train it more.")
    is_exported = not plan.export.export_dir or runnable_export(plan.export)
    if plan.command == past.plan.get("command") and is_exported:
        data = replace(plan.data, scorer_text=())
        plan = replace(
            plan, data=data, scorer_from_transcripts=False, language=None, export=ExportSettings()
        )
    description = replace(read_description(plan.folder), text_rules=plan.description.text_rules)
    return replace(plan, start=replace(plan.start, description=description, source=plan.folder))


def _dev_files_of(plan: RunPlan, sets: Sets) -> tuple[Path, ...]:
    if sets.is_dev_remembered or not sets.dev:
        return plan.earlier_dev_files
    is_packed = not plan.data.dev_files and any(row.clip.member for row in sets.dev.rows())
    prefix = f"{MODEL_LABELLED}-" * sets.standings[sets.dev.name].is_agreement
    held_out = Path(f"{prefix}held-out.{'tar' if is_packed else 'csv'}")
    return tuple(file.absolute() for file in plan.data.dev_files) or (held_out,)


def _with_new_letters(start: Start, files: tuple[Path, ...], folder: Path) -> Start:
    old = start.description.alphabet
    alphabet = old if old.bytes_mode else grown_alphabet(old, files, start.description.text_rules)
    if alphabet != old:
        _write_derived(alphabet, folder, old)
    return replace(start, description=replace(start.description, alphabet=alphabet))


def with_rounds(plan: RunPlan, past: Past) -> RunPlan:
    """An unfinished run goes on in its round, unless its pseudo-labels are out of date."""
    state, recipe, teacher = past.state, plan.recipe, plan.data.teacher
    table = _WITH_TEACHER if teacher else _SELF_TRAINING if plan.labels_from else _ONLY_TRANSCRIBED
    again = min(max(table), 1)  # where a run that has trained begins
    if plan.description.architecture.has_lora:
        adds_lora = state.round == LORA_ROUND and not past.is_finished
    else:
        adds_lora = bool(recipe.lora_epochs)
    if adds_lora:
        table = table | {LORA_ROUND: (0, _TIME_FOR_LORA * sum(time for _, time in table.values()))}
    is_stale = bool(state.round) and state.labels_from not in (None, plan.labels_from)
    resumes = state.leg and state.round in table and not (past.is_finished or is_stale)
    if past.is_finished:
        more = (
            f"{recipe.max_minutes:g} more minutes"
            if recipe.max_minutes
            else f"on to step {recipe.max_steps:,}"
            if recipe.max_steps
            else f"{recipe.epochs} more epochs"
        )
        note(f"That run had finished, so this one trains {more}.")
    elif state.leg and not resumes:
        note("--teacher or --unlabelled_files has changed, so their rounds begin again.")
    first = state.round if resumes else again if state.leg else min(table)
    numbers, rounds = [number for number in table if number >= first], []
    for leg, number in enumerate(numbers, state.leg + (not resumes)):
        kept, time = table[number]
        share = time / sum(table[later][1] for later in numbers if later >= number)
        own = for_pseudo_labels(recipe, dict(plan.recipe_flags), bool(teacher)) if kept else recipe
        if number == LORA_ROUND:
            own = for_lora(recipe, dict(plan.recipe_flags))
        rounds.append(Round(number, leg, own, kept, share))
    return replace(plan, rounds=tuple(rounds))


def _plan_from(settings: TrainSettings, start: Start, folder: Path) -> RunPlan:
    groups = "data", "check", "checkpoints", "batches", "output", "decoder", "report", "export"
    return RunPlan(folder, start, **{name: getattr(settings, name) for name in groups})


def with_recipe(plan: RunPlan, past: Past, choices: Flags) -> RunPlan:
    flags = dict(plan.recipe_flags)
    usual = past.unfinished_recipe(flags) or usual_recipe(plan.start, flags)
    return replace(plan, recipe=with_flags(usual, plan.start, choices | flags))


def _check_finishing(plan: RunPlan) -> None:
    """A bad scorer or export setting is found before the work that it would waste."""
    check_can_export(plan)
    if plan.data.scorer_text and not (
        plan.data.dev_files or plan.is_auto or plan.earlier_dev_files
    ):
        raise InputError(_NO_DEV_ROWS)
    if plan.language and not (plan.data.dev_files or plan.is_auto or plan.earlier_dev_files):
        raise InputError(_NO_DEV_ROWS_FOR_WHISPER)
    for file in expand_patterns(plan.data.scorer_text):
        if not file.exists():
            raise InputError(f"--scorer_text: {file} does not exist. Check the path.")
    if plan.decoder.scorer_choices() or plan.decoder.hot_words:
        given_decoder(plan)


def _derive_alphabet(files: tuple[Path, ...], folder: Path, rules: TextRules) -> Alphabet:
    alphabet = derive_alphabet(files, rules)
    file = _write_derived(alphabet, folder, alphabet)
    note(f"Derived an alphabet of {len(alphabet)} labels from the training text: {file}")
    return alphabet


def _write_derived(alphabet: Alphabet, folder: Path, expected: Alphabet) -> Path:
    file = folder / _DERIVED
    if file.is_file() and file.read_bytes() not in (
        each.to_text().encode() for each in (alphabet, expected)
    ):
        back_up(file, "another alphabet")
    write_atomically(file, alphabet.to_text())
    return file
