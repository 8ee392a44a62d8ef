"""One `ds-train` command on one rank: train, test and export, as far as it asks."""

import os
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, newest_state, read_state
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.flags import AUTO
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.transcripts import derive_alphabet
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.auto import with_choices
from deepspeech_pt.training.checkpointing import RunFolder
from deepspeech_pt.training.data import Sets, load_sets, open_loader
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.encoding import FOLDER_NAME, encoded_batches
from deepspeech_pt.training.finishing import Finisher, TrainResult, check_finishing, deadline_for
from deepspeech_pt.training.initialization import (
    Start,
    find_start,
    find_trained_model,
    with_context,
)
from deepspeech_pt.training.self_training import Rounds, unlabelled_clips
from deepspeech_pt.training.settings import TrainSettings
from deepspeech_pt.training.trainer import fit

_AUGMENTED_CLIPS_WRITTEN = 20


def run(settings: TrainSettings, started: float, world: World) -> TrainResult:
    """`started` is when the command did, by `time.monotonic`."""
    if settings.data.train_files:
        return _train_and_finish(settings, started, world)
    return _only_finish(settings, world) if world.is_main else TrainResult()


def _train_and_finish(settings: TrainSettings, started: float, world: World) -> TrainResult:
    folder = RunFolder.of(settings.checkpoints)
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        derive = partial(_derive, settings)
        start = world.on_main(
            lambda: find_start(settings.checkpoints, settings.model, folder, derive)
        )
        if not (settings.model.model == AUTO and settings.model.pretrained):  # its route is open
            _resolve_recipe(settings, start)  # a bad flag is named before the data is checked
        resumed = None if start.is_new_run else folder.path
        check = partial(check_finishing, settings, start.description, resumed)
        decoder = world.main_first(lambda: check() if world.is_main else None)
        lists = folder.path if world.is_main else None
        sets = world.main_first(lambda: load_sets(settings, start.description, lists))
        sets.require_same_on_every_rank(world)
        scratch = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        if settings.data.unlabelled_files:
            cut = partial(unlabelled_clips, settings, start.description, sets, scratch)
            sets = replace(sets, unlabelled=world.main_first(cut))
        if settings.model.model == AUTO:
            settings, start, sets = with_choices(settings, start, sets, world, scratch)
        assert sets.train
        start = with_context(start, sets.train, world)
        description, state = start.description, start.state
        recipe, augmenter = _resolve_recipe(settings, start)
        if settings.output.write_augmented:
            world.on_main(lambda: _write_augmented(settings, sets, augmenter))
            return TrainResult()
        make_finisher = partial(Finisher, settings, description, sets, folder.path, world.device)
        finisher = world.main_first(lambda: make_finisher(decoder) if decoder else None)

        open_batches = partial(_open_loader, settings, start, recipe, augmenter, folder.path, world)
        if sets.unlabelled:
            rounds = Rounds(settings, sets, folder, scratch, world, finisher, open_batches, started)
            rounds.train(start, recipe)
            loader = stack.enter_context(open_batches(replace(sets, train=None)))
        else:
            loader = stack.enter_context(open_batches(sets))
            deadline = deadline_for(settings, started, finisher, loader)
            fit(settings, start, recipe, sets, loader, world, deadline)
        if not finisher:
            return TrainResult(history=tuple(state.history))
        stored = load_model(folder.path, prefer=settings.checkpoints.load_evaluate)
        note(
            f"The model is {stored.source}, saved after epoch {read_state(stored.source)['epoch']}."
        )
        report = settings.output.html_report or folder.path / "report.html"
        result = finisher.finish(stored, loader, state.history, report)
        folder.mark_finished(state)
        return result


def _only_finish(settings: TrainSettings, world: World) -> TrainResult:
    stored = find_trained_model(settings.checkpoints, settings.model)
    folder = stored.source.parent
    decoder = check_finishing(settings, stored.description, folder)
    is_writable = holds_checkpoint(folder) and os.access(folder, os.W_OK)
    if settings.data.scorer_text and not is_writable:
        raise InputError(
            f"--scorer_text keeps its scorer with the checkpoint, but {folder} is read-only or "
            "not from ds-train. Use ds-scorer build and ds-scorer tune for this model."
        )
    sets = load_sets(settings, stored.description, folder if is_writable else None)
    finisher = Finisher(settings, stored.description, sets, folder, world.device, decoder)
    history = (newest_state(folder, "latest") or {}).get("history", [])
    with open_loader(settings.data, stored.description, world, None) as loader:
        return finisher.finish(stored, loader, history, settings.output.html_report)


def _resolve_recipe(settings: TrainSettings, start: Start) -> tuple[Recipe, Augmenter]:
    description, state = start.description, start.state
    more = settings.legacy.augmentations()
    recipe = settings.recipe.resolve(
        description.architecture, state.fine_tuning, more, state.dropped_layers
    )
    augmentations = parse_augmentations(recipe.augment)
    return recipe, Augmenter(description, augmentations, settings.recipe.random_seed)


def _open_loader(
    settings: TrainSettings,
    start: Start,
    recipe: Recipe,
    augmenter: Augmenter,
    folder: Path,
    world: World,
    sets: Sets,
) -> AbstractContextManager[Loader]:
    description, maker = start.description, None
    if start.source and description.architecture.encodes_once:
        cache = settings.data.feature_cache or folder / FOLDER_NAME
        source, speeds = replace(start.source, description=description), recipe.speeds or (1.0,)
        seed, may_round = settings.recipe.random_seed, settings.hardware.automatic_mixed_precision
        maker = encoded_batches(source, sets, speeds, seed, cache, world, may_round is not False)
    return open_loader(settings.data, description, world, augmenter, sets.train, maker)


def _derive(settings: TrainSettings, rules: TextRules) -> Alphabet:
    alphabet = derive_alphabet(settings.data.train_files, rules)
    file = RunFolder.of(settings.checkpoints).path / "derived-alphabet.txt"
    write_atomically(file, alphabet.to_text())
    note(f"Derived an alphabet of {len(alphabet)} labels from the training text: {file}")
    return alphabet


def _write_augmented(settings: TrainSettings, sets: Sets, augmenter: Augmenter) -> None:
    from deepspeech_pt.dataloading.augmentation.preview import write_samples

    assert sets.train and settings.output.write_augmented
    write_samples(sets.train, augmenter, settings.output.write_augmented, _AUGMENTED_CLIPS_WRITTEN)
