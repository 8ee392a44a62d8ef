"""Finds what a command starts from: its run's checkpoint, another model, or fresh weights."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import (
    agreed_description,
    architecture_from,
    differences,
    with_flags,
)
from deepspeech_pt.checkpoints.checkpoint import read_description
from deepspeech_pt.checkpoints.hub import is_hub_name
from deepspeech_pt.checkpoints.stored import (
    CHECKPOINTS,
    is_published,
    load_model,
    locate,
    require_recogniser,
)
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.pretrained import description_as_published, description_to_train
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.settings import CheckpointSettings
from deepspeech_pt.training.state import RunState

AlphabetMaker = Callable[[TextRules], Alphabet]


def find_start(
    settings: CheckpointSettings, flags: ModelFlags, folder: RunFolder, derive: AlphabetMaker
) -> Start:
    source = settings.load_checkpoint_dir or settings.checkpoint_dir or folder.path
    origin = None if source.resolve() == folder.path.resolve() else str(source.resolve())
    if is_hub_name(source):
        origin = source.as_posix()
    mode, dropped = settings.load_train, settings.drop_source_layers

    if state := folder.state():
        try:
            if start := _going_on(settings, flags, folder, state, origin):
                return start
        except InputError:
            if state.leg or (state.dropped_layers and not state.origin):
                raise
            folder.discard_first_checkpoint()  # it has learnt nothing, and gives way

    _refuse_download(settings)
    if mode != "init" and (locate(source, CHECKPOINTS) or is_published(source, CHECKPOINTS)):
        stored = load_model(source, flags, mode, any_alphabet=dropped > 0)
        description = _fine_tuned_description(stored, flags, derive if dropped else None)
        note(f"Fine-tuning {stored.source}.")
        return Start(description, "loaded", True, source, stored.source, flags, origin, dropped)
    if flags.pretrained and not origin:
        description = description_to_train(flags, derive)
        fine_tuning = isinstance(new := description.architecture, Encoder) and new.has_linear_layer
        return Start(description, "pretrained", fine_tuning, dropped_layers=dropped)
    if mode != "init" and (origin or dropped or mode != "auto"):
        raise InputError(
            f"{source} holds no model to start from. Check the path, or train from scratch "
            "without --load_checkpoint_dir, --load_train and --drop_source_layers."
        )
    architecture, rules = architecture_from(flags), flags.text.rules()
    features = flags.features(architecture.default_features)
    alphabet = flags.text.alphabet() or derive(rules)
    note(f"Starting a new run in {folder.path}.")
    description = ModelDescription(architecture, alphabet, features, rules)
    return Start(description, "fresh", origin=origin, dropped_layers=dropped)


def find_trained(
    settings: CheckpointSettings, flags: ModelFlags, usual: Path
) -> tuple[Start, Path]:
    """For a command that tests or exports without training. Also gives the model's folder."""
    _refuse_download(settings)
    named = settings.load_checkpoint_dir or settings.checkpoint_dir
    if flags.pretrained and not named:
        return Start(description_as_published(flags), "pretrained"), Path(flags.pretrained).parent
    if flags.pretrained and named and not locate(named, CHECKPOINTS):
        raise InputError(
            f"{named} holds no trained model. Check the path or, to use {flags.pretrained} as it "
            "was published, leave the folder out."
        )
    stored = load_model(named or usual, flags, settings.load_evaluate)
    description = agreed_description(stored, flags, "Leave those flags out")
    note(f"Loaded {stored.source}.")
    return Start(
        description, "loaded", True, named or usual, stored.source, flags
    ), stored.source.parent


def _refuse_download(settings: CheckpointSettings) -> None:
    if not settings.load_checkpoint_dir and (own := settings.checkpoint_dir) and is_hub_name(own):
        raise InputError(
            f"The model {own} does not exist. Check the path. One on Hugging Face is given as "
            "--load_checkpoint_dir."
        )


def _going_on(
    settings: CheckpointSettings,
    flags: ModelFlags,
    folder: RunFolder,
    state: RunState,
    origin: str | None,
) -> Start | None:
    """None if the flags ask for a new run in the folder of this one."""
    if origin and origin != state.origin:
        raise InputError(
            f"{folder.path} holds a run that did not start from {origin}. Choose an empty "
            f"--save_checkpoint_dir, or resume that run with --checkpoint_dir {folder.path}."
        )
    mode = settings.load_train
    is_same_leg = mode == state.load_mode and not folder.is_finished(state)
    if settings.drop_source_layers not in (0, state.dropped_layers) or (
        mode == "init" and not is_same_leg
    ):
        return None
    description = _resumed_description(folder, flags)
    note(f"Resuming {folder.path}, after step {state.step:,}.")
    goes_back = mode == "best" and not (origin or is_same_leg)
    start = Start(
        description,
        "best" if goes_back else "latest",
        state.fine_tuning,
        ancestor=folder.latest_path,
    )
    return replace(start, origin=state.origin, dropped_layers=state.dropped_layers)


def _resumed_description(run: RunFolder, flags: ModelFlags) -> ModelDescription:
    """An alphabet that is given may have gained labels."""
    folder, description, given = run.path, read_description(run.latest_path), flags.text.alphabet()
    stored = require_recogniser(StoredModel(description, {}, folder))
    if given and not given.bytes_mode and set(given.labels) > set(description.alphabet.labels):
        stored = replace(stored, description=replace(description, alphabet=given))
    if flags.pretrained and not isinstance(sizes := stored.description.architecture, Encoder):
        raise InputError(
            f"{folder} holds a {sizes.name} run, and --pretrained begins another model. Give that "
            f"a new --checkpoint_dir, such as {folder.name}-pretrained."
        )
    remedy = (
        "To resume it, leave those flags out. For a new run, choose another --checkpoint_dir; "
        "to fine-tune, use --load_checkpoint_dir with --save_checkpoint_dir"
    )
    return agreed_description(stored, flags, remedy)


def _fine_tuned_description(
    stored: StoredModel, flags: ModelFlags, derive: AlphabetMaker | None
) -> ModelDescription:
    """The alphabet may change. With the output layer dropped, it is derived unless given."""
    wanted = with_flags(stored.description, flags)
    before = replace(stored.description, alphabet=wanted.alphabet)
    if flags.freeze_encoder is not None and before.architecture.model == wanted.architecture.model:
        before = with_flags(before, ModelFlags(freeze_encoder=flags.freeze_encoder))
    if found := differences(before, wanted):
        raise InputError(
            f"{stored.source} is another model: {'; '.join(found)}. Fine-tuning keeps a model's "
            "sizes and features, so leave those flags out."
        )
    if derive and flags.text.alphabet() is None and not wanted.alphabet.bytes_mode:
        return replace(wanted, alphabet=derive(wanted.text_rules))
    return wanted
