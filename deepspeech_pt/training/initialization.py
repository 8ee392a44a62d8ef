"""What a run starts from: its own latest checkpoint, another model, or fresh weights."""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.agreement import (
    agreed_description,
    architecture_from,
    differences,
    with_flags,
)
from deepspeech_pt.checkpoints.checkpoint import Arrays, Checkpoint, list_checkpoints, read_newest
from deepspeech_pt.checkpoints.stored import CHECKPOINTS, load_model, locate, require_recogniser
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import AdamState, ModelDescription, StoredModel
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Loader, Request
from deepspeech_pt.models.encoder_head import EncoderNetwork
from deepspeech_pt.models.network import Network, build_network, restore_network
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.checkpointing import RunFolder
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.settings import CheckpointSettings
from deepspeech_pt.training.state import RunState

_CLIPS_MEASURED = 500
_CONTEXT_SECONDS_OF_A_ROW, _CONTEXT_PAUSE = 5, 0.25
_LEAST_DEVIATION = 1e-2  # keeps a constant feature from being blown up
_LEAST_SHARE = 1e-4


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
        is_same_stage = mode == state.load_mode and not folder.is_finished(state)
        if dropped in (0, state.dropped_layers) and (mode != "init" or is_same_stage):
            if mode == "best" and not (origin or is_same_stage):
                latest = replace(read_newest(folder.path, ("best",)), state=latest.state)
            return _resume(latest, replace(state, load_mode=mode), flags)

    state = RunState(origin=origin, load_mode=mode, dropped_layers=dropped)
    if mode != "init" and locate(source, CHECKPOINTS):
        stored = load_model(source, flags, mode, any_alphabet=dropped > 0)
        description = _fine_tuned_description(stored, flags, derive if dropped else None)
        note(f"Fine-tuning {stored.source}.")
        return Start(description, replace(state, fine_tuning=True), stored)
    if flags.pretrained and not origin:
        stored = pretrained_for_training(flags, derive)
        fine_tuning = not stored.description.architecture.adds_head
        return Start(stored.description, replace(state, fine_tuning=fine_tuning), stored)
    if mode != "init" and (origin or dropped or mode != "auto"):
        raise InputError(
            f"{source} holds no model to start from. Check the path, or train from scratch "
            "without --load_checkpoint_dir, --load_train and --drop_source_layers."
        )
    architecture, rules = architecture_from(flags), flags.text.rules()
    features = flags.features(architecture.default_features)
    alphabet = flags.text.alphabet() or derive(rules)
    note(f"Starting a new run in {folder.path}.")
    return Start(ModelDescription(architecture, alphabet, features, rules), state)


def carried_on(start: Start, folder: Path) -> Start:
    """For another stage of the same command."""
    latest = read_newest(folder, ("latest",), with_trainer=True)
    return replace(
        start, source=latest.model, trainer_arrays=latest.trainer_arrays, is_new_run=False
    )


def find_trained_model(settings: CheckpointSettings, flags: ModelFlags) -> StoredModel:
    """For a command that tests or exports without training."""
    source: Path = (
        settings.load_checkpoint_dir or settings.checkpoint_dir or RunFolder.of(settings).path
    )
    is_named = bool(settings.load_checkpoint_dir or settings.checkpoint_dir)
    if flags.pretrained and not (is_named and locate(source, CHECKPOINTS)):
        if is_named:
            warn(f"{source} holds no fine-tuned model.")
        return pretrained_as_it_is(flags)
    stored = load_model(source, flags, settings.load_evaluate)
    description = agreed_description(stored, flags, "Leave those flags out")
    note(f"Loaded {stored.source}.")
    return replace(stored, description=description)


def _resume(checkpoint: Checkpoint, state: RunState, flags: ModelFlags) -> Start:
    remedy = (
        "To resume it, leave those flags out. For a new run, choose another --checkpoint_dir; "
        "to fine-tune, use --load_checkpoint_dir with --save_checkpoint_dir"
    )
    description = agreed_description(checkpoint.model, flags, remedy)
    note(f"Resuming {checkpoint.model.source}, after step {state.step:,}.")
    return Start(description, state, checkpoint.model, checkpoint.trainer_arrays, is_new_run=False)


def _fine_tuned_description(
    stored: StoredModel, flags: ModelFlags, derive: AlphabetMaker | None
) -> ModelDescription:
    """The alphabet may change. With the output layer dropped, it is derived unless given."""
    wanted = with_flags(stored.description, flags)
    before = replace(stored.description, alphabet=wanted.alphabet)
    if flags.freeze_encoder is not None and before.architecture.name == wanted.architecture.name:
        before = with_flags(before, ModelFlags(freeze_encoder=flags.freeze_encoder))
    if found := differences(before, wanted):
        raise InputError(
            f"{stored.source} is another model: {'; '.join(found)}. Fine-tuning keeps a model's "
            "sizes and features, so leave those flags out."
        )
    if derive and flags.text.alphabet() is None and not wanted.alphabet.bytes_mode:
        return replace(wanted, alphabet=derive(wanted.text_rules))
    return wanted


def pretrained_for_training(
    flags: ModelFlags, derive: Callable[[TextRules], Alphabet]
) -> StoredModel:
    """Unless an alphabet is given, the model keeps its own if that can write the transcripts."""
    architecture, rules = architecture_from(flags), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if (alphabet := flags.text.alphabet()) is None:
        alphabet = derive(rules)
        if source.alphabet and len(source.shared_rows(alphabet)) == len(alphabet):
            alphabet = source.alphabet
            note(f"{source.name} knows them all, so it keeps its own {len(alphabet)} labels.")
    note(f"Starting from {source.name}. Its licence: {source.licence}.")
    return source.as_model(ModelDescription(architecture, alphabet, features, rules))


def pretrained_as_it_is(flags: ModelFlags) -> StoredModel:
    architecture, rules = architecture_from(flags), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if architecture.adds_head:
        raise InputError("--model encoder adds a head that has yet to learn. Give --train_files.")
    if source.alphabet is None:
        raise InputError(
            f"{source.name} has no output layer with a vocab.json, so it cannot write text yet. "
            "Fine-tune it with --train_files."
        )
    alphabet = flags.text.alphabet() or source.alphabet
    shared = source.shared_rows(alphabet)
    if unknown := [label for row, label in enumerate(alphabet.labels) if row not in shared]:
        raise InputError(
            f"{source.name} cannot write {len(unknown)} of the alphabet's labels, such as "
            f"{unknown[0]!r}. Leave the alphabet out, or fine-tune it with --train_files."
        )
    note(f"Using {source.name} as it is, without fine-tuning. Its licence: {source.licence}.")
    return source.as_model(ModelDescription(architecture, alphabet, features, rules))


def with_context(start: Start, index: CorpusIndex, world: World) -> Start:
    """A new head's encoder takes its context from the training speech."""
    sizes, source = start.description.architecture, start.source
    if not (source and sizes.context_samples and start.is_new_run and not start.state.fine_tuning):
        return start
    assert isinstance(sizes, Encoder)
    checksum, context = world.on_main(partial(_context_of, source, index))
    description = replace(start.description, architecture=replace(sizes, context_checksum=checksum))
    source = replace(source, description=description, weights={**source.weights, **context})
    return replace(start, description=description, source=source)


def _context_of(source: StoredModel, index: CorpusIndex) -> tuple[int, Arrays]:
    """The samples' checksum and the encoder's buffers, from rows all through the set."""
    rate = source.description.features.sample_rate
    wanted = source.description.architecture.context_samples
    lengths = np.minimum(index.samples, _CONTEXT_SECONDS_OF_A_ROW * rate)
    parts: list[Floats] = []
    for row in np.linspace(0, len(index) - 1, int(wanted / lengths.mean()) + 1).astype(int):
        with suppress(InputError):  # the loader names a row that has gone bad since the check
            parts.append(load(index.row(int(row)).clip, rate)[: lengths[row]])
        parts.append(np.zeros(round(_CONTEXT_PAUSE * rate), np.float32))
    samples, network = np.resize(np.concatenate(parts), wanted), restore_network(source)
    assert isinstance(network, EncoderNetwork)
    network.encoder.take_context(torch.tensor(samples))
    buffers = network.encoder.named_buffers("encoder")
    stored = {key: buffer.numpy() for key, buffer in buffers if key in source.weights}
    return zlib.crc32(samples.tobytes()), stored


def initial_network(start: Start, recipe: Recipe) -> Network:
    if start.source and not start.is_new_run:
        return restore_network(start.source)
    torch.default_generator.manual_seed(start.state.seed)
    network = build_network(start.description)
    network.initialise(recipe)
    if start.source and not start.state.fine_tuning:  # a pretrained encoder, under a new head
        network.load_pretrained(start.source.weights)
    elif start.source:
        _carry_over(start.source, network, start.state.dropped_layers)
    return network


def carried_adam_state(start: Start, network: Network) -> AdamState | None:
    """A DeepSpeech checkpoint's moments, for the weights that were taken from it unchanged."""
    if not (start.source and (adam := start.source.adam)):
        return None
    new_alphabet = start.source.description.alphabet != start.description.alphabet
    changed = _keys_of_last_layers(network, max(start.state.dropped_layers, new_alphabet))

    def kept(moments: Mapping[str, Floats]) -> dict[str, Floats]:
        return {key: moment for key, moment in moments.items() if key not in changed}

    return AdamState(adam.step, kept(adam.first_moments), kept(adam.second_moments))


def freeze_first_layers(network: Network, count: int) -> None:
    _require_fewer_than_all(network, count, "--freeze_layers")
    for layer in network.layers()[:count]:
        layer.requires_grad_(False)


def _carry_over(source: StoredModel, network: Network, dropped_layers: int) -> None:
    _require_fewer_than_all(network, dropped_layers, "--drop_source_layers")
    weights = restore_network(source).state_dict()
    fresh = network.state_dict()
    if dropped_layers:
        weights |= {key: fresh[key] for key in _keys_of_last_layers(network, dropped_layers)}
        note(f"Starting the last {dropped_layers} of {len(network.layers())} layers afresh.")
    elif source.description.alphabet != network.description.alphabet:
        old, new = source.description.alphabet, network.description.alphabet
        old_row = {label: row for row, label in enumerate(old.label_bytes)}
        shared = [(row, old_row[b]) for row, b in enumerate(new.label_bytes) if b in old_row]
        new_rows, old_rows = np.array([*shared, (new.blank, old.blank)]).T
        for key in _keys_of_last_layers(network, 1):
            fresh[key][new_rows] = weights[key][old_rows]
            weights[key] = fresh[key]
        note(f"A new alphabet: {len(shared)} of its {len(new)} labels keep their output weights.")
    network.load_state_dict(weights)


def _keys_of_last_layers(network: Network, count: int) -> set[str]:
    layers = network.layers()[-count:] if count else []
    return {
        f"{name}.{key}"
        for name, module in network.named_modules()
        if module in layers
        for key in module.state_dict()
    }


def _require_fewer_than_all(network: Network, count: int, flag: str) -> None:
    if count >= (layers := len(network.layers())):
        raise InputError(f"{flag} must be below {layers}, the number of this model's layers.")


def measure_inputs(network: Network, index: CorpusIndex, loader: Loader) -> None:
    rows = _sample_of(index)
    # As in training, so that a frozen encoder's rows come from its cache.
    epoch = 0 if network.description.architecture.encodes_once else None
    requests = (Request(index, list(group[:, None]), epoch) for group in np.array_split(rows, 16))
    frames, sums = 0, np.zeros((2, 1))
    for delivery in loader.deliver(requests):
        for batch in delivery.batches:
            clip = batch.inputs[0].astype(np.float64)
            frames += len(clip)
            sums = sums + np.stack([clip.sum(0), (clip**2).sum(0)])
    mean, mean_square = sums / max(frames, 1)
    deviation = np.sqrt(np.maximum(mean_square - mean**2, _LEAST_DEVIATION**2))
    network.set_input_statistics(torch.tensor(mean).float(), torch.tensor(deviation).float())


def start_from_label_shares(network: Network, index: CorpusIndex) -> None:
    """Otherwise the first steps learn these shares, by saturating the hidden layers."""
    description, rows = network.description, _sample_of(index)
    counts = np.zeros(len(description.alphabet) + 1)
    for row in rows.tolist():
        np.add.at(counts, description.alphabet.encode(index.row(row).transcript or ""), 1)
    counts[-1] = description.output_frames(index.samples[rows]).sum() - counts.sum()
    shares = np.maximum(counts / counts.sum(), _LEAST_SHARE)
    network.layers()[-1].get_parameter("bias").data.copy_(torch.tensor(np.log(shares)))


def _sample_of(index: CorpusIndex) -> Ints:
    return np.linspace(0, len(index) - 1, min(len(index), _CLIPS_MEASURED)).astype(np.int64)
