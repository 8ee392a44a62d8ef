"""Decides what a run starts from: its own latest checkpoint, another model, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.checkpoint import Arrays, Checkpoint, list_checkpoints, read_newest
from deepspeech_pt.checkpoints.stored import holds_model, read_stored_model, require_recogniser
from deepspeech_pt.config.differences import differences
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.folder import RunFolder
from deepspeech_pt.training.pretrained_start import pretrained_as_it_is, pretrained_for_training
from deepspeech_pt.training.settings import CheckpointSettings
from deepspeech_pt.training.state import RunState

AlphabetMaker = Callable[[TextRules], Alphabet]


@dataclass(frozen=True)
class Start:
    description: ModelDescription
    state: RunState
    source: StoredModel | None = None
    trainer_arrays: Arrays = field(default_factory=dict)
    is_new_run: bool = True


def find_start(
    settings: CheckpointSettings, flags: ModelFlags, folder: RunFolder, derive: AlphabetMaker
) -> Start:
    source = settings.load_checkpoint_dir or settings.checkpoint_dir or folder.path
    origin = None if source.resolve() == folder.path.resolve() else str(source.resolve())
    mode, dropped = settings.load_train, settings.drop_source_layers

    if list_checkpoints(folder.path, "latest"):
        latest = read_newest(folder.path, ("latest",), with_trainer=True)
        require_recogniser(latest.model)
        state = RunState.from_json(latest.state)
        if origin and origin != state.origin:
            raise InputError(
                f"{folder.path} holds a run that did not start from {source}. Choose an empty "
                f"--save_checkpoint_dir, or resume that run with --checkpoint_dir {folder.path}."
            )
        is_same_leg = mode == state.load_mode and not folder.is_finished(state)
        if dropped in (0, state.dropped_layers) and (mode != "init" or is_same_leg):
            if mode == "best" and not (origin or is_same_leg):
                latest = replace(read_newest(folder.path, ("best",)), state=latest.state)
            return _resume(latest, replace(state, load_mode=mode), flags)

    state = RunState(origin=origin, load_mode=mode, dropped_layers=dropped)
    if mode != "init" and holds_model(source):
        stored = read_stored_model(source, flags, mode, any_alphabet=dropped > 0)
        description = _fine_tuned_description(stored, flags, derive if dropped else None)
        note(f"Fine-tuning {stored.source}.")
        return Start(description, replace(state, fine_tuning=True), stored)
    if flags.pretrained and not origin:
        stored = pretrained_for_training(flags, derive)
        return Start(stored.description, replace(state, fine_tuning=True), stored)
    if mode != "init" and (origin or dropped or mode != "auto"):
        raise InputError(
            f"{source} holds no model to start from. Check the path, or train from scratch "
            "without --load_checkpoint_dir, --load_train and --drop_source_layers."
        )
    architecture, rules = flags.architecture(), flags.text.rules()
    features = flags.features(architecture.default_features)
    alphabet = flags.text.alphabet() or derive(rules)
    note(f"Starting a new run in {folder.path}.")
    return Start(ModelDescription(architecture, alphabet, features, rules), state)


def find_trained_model(settings: CheckpointSettings, flags: ModelFlags) -> StoredModel:
    """For a command that tests or exports without training."""
    source: Path = (
        settings.load_checkpoint_dir or settings.checkpoint_dir or RunFolder.of(settings).path
    )
    is_named = bool(settings.load_checkpoint_dir or settings.checkpoint_dir)
    if flags.pretrained and not (is_named and holds_model(source)):
        if is_named:
            warn(f"{source} holds no fine-tuned model.")
        return pretrained_as_it_is(flags)
    stored = read_stored_model(source, flags, settings.load_evaluate)
    description = _unchanged_description(stored, flags, "Leave those flags out")
    note(f"Loaded {stored.source}.")
    return replace(stored, description=description)


def _resume(checkpoint: Checkpoint, state: RunState, flags: ModelFlags) -> Start:
    remedy = (
        "To resume it, leave those flags out. For a new run, choose another --checkpoint_dir; "
        "to fine-tune, use --load_checkpoint_dir with --save_checkpoint_dir"
    )
    description = _unchanged_description(checkpoint.model, flags, remedy)
    note(f"Resuming {checkpoint.model.source}, after step {state.step:,}.")
    return Start(description, state, checkpoint.model, checkpoint.trainer_arrays, is_new_run=False)


def _unchanged_description(stored: StoredModel, flags: ModelFlags, remedy: str) -> ModelDescription:
    wanted = _with_flags(stored.description, flags)
    if found := differences(stored.description, wanted):
        raise InputError(f"{stored.source} is another model: {'; '.join(found)}. {remedy}.")
    return wanted


def _fine_tuned_description(
    stored: StoredModel, flags: ModelFlags, derive: AlphabetMaker | None
) -> ModelDescription:
    """The alphabet may change. With the output layer dropped, it is derived unless given."""
    wanted = _with_flags(stored.description, flags)
    if found := differences(replace(stored.description, alphabet=wanted.alphabet), wanted):
        raise InputError(
            f"{stored.source} is another model: {'; '.join(found)}. Fine-tuning keeps a model's "
            "sizes and features, so leave those flags out."
        )
    if derive and flags.text.alphabet() is None and not wanted.alphabet.bytes_mode:
        return replace(wanted, alphabet=derive(wanted.text_rules))
    return wanted


def _with_flags(stored: ModelDescription, flags: ModelFlags) -> ModelDescription:
    return ModelDescription(
        flags.architecture(stored.architecture),
        flags.text.alphabet() or stored.alphabet,
        flags.features(stored.features),
        flags.text.rules(stored.text_rules),
    )
