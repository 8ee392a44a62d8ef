"""One `ds-pretrain` command on one rank."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description, read_newest
from deepspeech_pt.config.architectures import Wav2Vec2, Wav2Vec2Pretraining
from deepspeech_pt.config.differences import differences
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.export.transformers_folder import write_transformers
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.training.fitting import fit
from deepspeech_pt.training.folder import RunFolder
from deepspeech_pt.training.pretraining.judging import pretraining_judges
from deepspeech_pt.training.pretraining.segments import in_segments
from deepspeech_pt.training.pretraining.settings import PretrainSettings
from deepspeech_pt.training.sets import Sets, open_loader
from deepspeech_pt.training.start import Start
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.team import Team

_COLLAPSED_PERPLEXITY = 4


def pretrain(settings: PretrainSettings, team: Team) -> Path:
    """Returns what to give as --pretrained."""
    shared = settings.for_trainer()
    folder = RunFolder.of(shared.checkpoints)
    with ExitStack() as stack:
        team.on_leader(lambda: stack.enter_context(folder.claimed()))
        start = team.on_leader(lambda: _find_start(folder.path, shared.model))
        description, state = start.description, start.state
        recipe = settings.recipe.resolve(description.architecture, state.fine_tuning)
        augmentations = parse_augmentations(recipe.augment)
        augmenter = Augmenter(description, augmentations, settings.recipe.random_seed)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sets = team.leader_first(lambda: _load_sets(settings, description, scratch, team))
        sets.require_same_on_every_rank(team)
        loader = stack.enter_context(open_loader(shared.data, description, team, augmenter))
        fit(shared, start, recipe, sets, loader, team, pretraining_judges)
        if not team.leads:
            return folder.path
        _warn_of_collapse(state.history[-1] if state.history else {})
        result = _export(folder.path, settings.export_dir) if settings.export_dir else folder.path
        folder.mark_finished(state)
        return result


def _find_start(folder: Path, flags: ModelFlags) -> Start:
    if holds_checkpoint(folder):
        return _resume(folder, flags)
    sizes = replace(flags, model=Wav2Vec2.name).architecture()
    traits = Wav2Vec2Pretraining(**asdict(sizes))
    description = ModelDescription(traits, Alphabet(()), traits.default_features)
    if not flags.pretrained:
        note(f"Starting a new run in {folder}.")
        return Start(description, RunState())
    note(f"Going on from {flags.pretrained}.")
    return Start(description, RunState(fine_tuning=True), Pretrained(traits).as_model(description))


def _resume(folder: Path, flags: ModelFlags) -> Start:
    stored = read_description(folder)
    if stored.architecture.transcribes:
        raise InputError(f"{folder} holds a run of ds-train. Choose another --checkpoint_dir.")
    wanted = replace(stored, architecture=flags.architecture(stored.architecture))
    if found := differences(stored, wanted):
        raise InputError(
            f"{folder} is another model: {'; '.join(found)}. To resume it, leave those flags out. "
            "For a new run, choose another --checkpoint_dir."
        )
    latest = read_newest(folder, ("latest",), with_trainer=True)
    state = RunState.from_json(latest.state)
    note(f"Resuming {latest.model.source}, after {state.epoch} epochs and {state.step} steps.")
    return Start(stored, state, latest.model, latest.trainer_arrays, is_new_run=False)


def _load_sets(
    settings: PretrainSettings, description: ModelDescription, scratch: Path, team: Team
) -> Sets:
    check, lists = settings.for_trainer().check, settings.checkpoint_dir if team.leads else None

    def load(files: tuple[Path, ...], name: str) -> CorpusIndex:
        index = load_set(files, description, check, name=name, list_folder=lists, labelled=False)
        rate = description.features.sample_rate
        return in_segments(index, settings.segment_seconds, rate, scratch / name)

    train = load(settings.train_files, "train")
    return Sets(train, load(settings.dev_files, "dev") if settings.dev_files else None, [], [])


def _warn_of_collapse(last_epoch: Mapping[str, float]) -> None:
    for name, value in last_epoch.items():
        if name.endswith("perplexity") and value < _COLLAPSED_PERPLEXITY:
            warn(
                f"The codebook has collapsed to about {value:.1f} entries, so the model has "
                "learned little. Start again with a lower --learning_rate or more --batch_seconds."
            )


def _export(folder: Path, export_dir: Path) -> Path:
    target = export_dir / "output_graph.transformers"
    write_transformers(read_newest(folder, ("latest",)).model, target)
    note(f"Exported and verified {target}.")
    return target
