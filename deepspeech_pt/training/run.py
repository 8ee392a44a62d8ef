"""One `ds-train` command on one rank: train, test and export, as far as it asks."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, newest_state
from deepspeech_pt.checkpoints.stored import read_stored_model
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.transcripts import derive_alphabet
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training import finishing
from deepspeech_pt.training.fitting import fit
from deepspeech_pt.training.folder import RunFolder
from deepspeech_pt.training.outcome import Outcome, TestScores
from deepspeech_pt.training.sets import Sets, load_sets, open_loader
from deepspeech_pt.training.settings import TrainSettings
from deepspeech_pt.training.start import find_start, find_trained_model
from deepspeech_pt.training.team import Team

_AUGMENTED_CLIPS_WRITTEN = 20


def run(settings: TrainSettings, team: Team) -> Outcome:
    if settings.data.train_files:
        return _train_and_finish(settings, team)
    return _only_finish(settings, team) if team.leads else Outcome()


def _train_and_finish(settings: TrainSettings, team: Team) -> Outcome:
    folder = RunFolder.of(settings.checkpoints)
    with ExitStack() as stack:
        team.on_leader(lambda: stack.enter_context(folder.claimed()))
        start = team.on_leader(
            lambda: find_start(
                settings.checkpoints, settings.model, folder, lambda r: _derive(settings, r)
            )
        )
        description, state = start.description, start.state
        recipe = settings.recipe.resolve(
            description.architecture,
            state.fine_tuning,
            settings.legacy.augmentations(),
            state.dropped_layers,
        )
        augmentations = parse_augmentations(recipe.augment)
        augmenter = Augmenter(description, augmentations, settings.recipe.random_seed)
        decoder = team.leader_first(
            lambda: _prepare_to_finish(settings, description) if team.leads else None
        )
        lists = folder.path if team.leads else None
        sets = team.leader_first(lambda: load_sets(settings, description, lists))
        sets.require_same_on_every_rank(team)
        if settings.output.write_augmented:
            team.on_leader(lambda: _write_augmented(settings, sets, augmenter))
            return Outcome()

        loader = stack.enter_context(open_loader(settings.data, description, team, augmenter))
        fit(settings, start, recipe, sets, loader, team)
        if decoder is None:
            return Outcome(history=tuple(state.history))
        stored = read_stored_model(folder.path, prefer=settings.checkpoints.load_evaluate)
        note(f"The model is {stored.source}.")
        report = settings.output.html_report or folder.path / "report.html"
        outcome = _finish(settings, stored, state.history, sets, decoder, loader, team, report)
        folder.mark_finished(state)
        return outcome


def _only_finish(settings: TrainSettings, team: Team) -> Outcome:
    stored = find_trained_model(settings.checkpoints, settings.model)
    decoder = _prepare_to_finish(settings, stored.description)
    folder = stored.source.parent
    is_ours = holds_checkpoint(folder)
    sets = load_sets(
        settings, stored.description, folder if is_ours and os.access(folder, os.W_OK) else None
    )
    history = (newest_state(folder, "latest") or {}).get("history", [])
    with open_loader(settings.data, stored.description, team, None) as loader:
        report = settings.output.html_report
        return _finish(settings, stored, history, sets, decoder, loader, team, report)


def _prepare_to_finish(settings: TrainSettings, description: ModelDescription) -> AnyDecoder:
    """A bad scorer or export setting is found here, before the training that it would waste."""
    check_export(description, settings.export, finishing.default_formats(description))
    return make_decoder(description, settings.decoder)


def _finish(
    settings: TrainSettings,
    stored: StoredModel,
    history: Sequence[Mapping[str, float]],
    sets: Sets,
    decoder: AnyDecoder,
    loader: Loader,
    team: Team,
    report: Path | None,
) -> Outcome:
    results = finishing.run_tests(settings, stored, sets.tests, decoder, loader, team)
    if report:
        finishing.write_report(report, stored.description, history, results)
    exported = []
    if settings.export.export_dir:
        formats = finishing.default_formats(stored.description)
        exported = export_model(stored, settings.export, formats, settings.decoder.scorer)
    if settings.output.one_shot_infer:
        print(finishing.transcribe_once(stored, settings.output.one_shot_infer, decoder))
    tests = tuple(
        TestScores(r.name, r.wer, r.cer, r.loss, len(r.rows), r.left_out) for r in results
    )
    return Outcome(stored.source, tuple(history), tests, tuple(exported))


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
