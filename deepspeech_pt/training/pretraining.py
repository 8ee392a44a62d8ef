"""One `ds-pretrain` command on one rank: the same trainer, scored on masked prediction."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.agreement import architecture_from, differences
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description, read_newest
from deepspeech_pt.config.architectures import Wav2Vec2, Wav2Vec2Pretraining
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex, write_index
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.loader import Batch
from deepspeech_pt.export.transformers_folder import write_transformers
from deepspeech_pt.models.network import Network
from deepspeech_pt.models.pretrained import Pretrained
from deepspeech_pt.models.wav2vec2_pretraining import Contest, PretrainingNetwork, same_codes
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.training.checkpointing import Interrupts, RunFolder
from deepspeech_pt.training.data import Sets, open_loader, to_device
from deepspeech_pt.training.devices import seed_device
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.initialization import Start
from deepspeech_pt.training.schedule import Deadline
from deepspeech_pt.training.settings import PretrainSettings
from deepspeech_pt.training.state import RunState
from deepspeech_pt.training.trainer import fit
from deepspeech_pt.training.validation import Evaluator, Scores, Validator

_COLLAPSED_PERPLEXITY = 4
_SECONDS_TO_FINISH = 30
_ROWS_WATCHED_WITHOUT_DEV_SET = 64


def pretrain(settings: PretrainSettings, world: World) -> Path:
    """Returns what to give as --pretrained."""
    shared, minutes = settings.for_trainer(), settings.recipe.max_minutes
    deadline = (
        Deadline(minutes, time.monotonic(), lambda _: _SECONDS_TO_FINISH) if minutes else None
    )
    folder = RunFolder.of(shared.checkpoints)
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        start = world.on_main(lambda: _find_start(folder.path, shared.model))
        description, state = start.description, start.state
        recipe = settings.recipe.resolve(description.architecture, state.fine_tuning)
        augmentations = parse_augmentations(recipe.augment)
        augmenter = Augmenter(description, augmentations, settings.recipe.random_seed)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        sets = world.main_first(lambda: _load_sets(settings, description, scratch, world))
        sets.require_same_on_every_rank(world)
        loader = stack.enter_context(open_loader(shared.data, description, world, augmenter))
        fit(shared, start, recipe, sets, loader, world, deadline, _pretraining_validators)
        if not world.is_main:
            return folder.path
        _warn_of_collapse(state.history[-1] if state.history else {})
        result = _export(folder.path, settings.export_dir) if settings.export_dir else folder.path
        folder.mark_finished(state)
        return result


def _find_start(folder: Path, flags: ModelFlags) -> Start:
    if holds_checkpoint(folder):
        return _resume(folder, flags)
    sizes = architecture_from(replace(flags, model=Wav2Vec2.name))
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
    wanted = replace(stored, architecture=architecture_from(flags, stored.architecture))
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
    settings: PretrainSettings, description: ModelDescription, scratch: Path, world: World
) -> Sets:
    check, lists = settings.for_trainer().check, settings.checkpoint_dir if world.is_main else None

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


def in_segments(index: CorpusIndex, seconds: float, rate: int, folder: Path) -> CorpusIndex:
    """The new index is written to `folder`."""
    longest = int(seconds * rate)
    if index.samples.max() <= longest:
        return index
    folder.mkdir()
    with write_index(folder) as writer:
        for number, samples in enumerate(index.samples.tolist()):
            row = index.row(number)
            if samples <= longest:
                writer.add(row, samples)
                continue
            length = samples // -(-samples // longest)
            for start in range(0, samples - length + 1, length):
                offset = row.clip.offset + start / rate
                clip = row.clip._replace(offset=offset, duration=length / rate)
                writer.add(row._replace(clip=clip), length)
    segments = CorpusIndex(folder, index.name, index.left_out, writer.fingerprint)
    cut = np.count_nonzero(index.samples > longest)
    note(f"{index.name}: cut {cut:,} long recordings, which makes {len(segments):,} clips in all.")
    return segments


def _pretraining_validators(
    sets: Sets, evaluator: Evaluator, interrupts: Interrupts
) -> dict[str, Validator]:
    if sets.dev:
        return {"dev": partial(_scores, evaluator, sets.dev, interrupts)}
    assert sets.train
    few = replace(evaluator, most_rows=_ROWS_WATCHED_WITHOUT_DEV_SET)
    return {"train_sample": partial(_scores, few, sets.train, interrupts)}


def contest_totals(contest: Contest) -> list[float]:
    """Over the masked frames: their number, the loss, the right picks, and those by chance.

    Chance is a blind pick among the different targets of a line-up, so it rises towards 1 if the
    codebook collapses. A tie is no right pick.
    """
    logits, is_real = contest.logits, contest.is_real
    losses = -logits.log_softmax(-1).diagonal(dim1=1, dim2=2)
    is_right = (logits >= logits.diagonal(dim1=1, dim2=2)[..., None]).sum(-1) == 1
    line_up = logits.isfinite().float()
    copies = line_up @ same_codes(contest.codes).float()  # of each target, in each line-up
    chance = 1 / (line_up / copies.clamp(min=1)).sum(-1)
    return [float(part[is_real].sum()) for part in (is_real, losses, is_right, chance)]


def _scores(
    evaluator: Evaluator, index: CorpusIndex, interrupts: Interrupts, network: Network
) -> Scores:
    """`perplexity` is how many entries of a codebook are in effective use, on average."""
    assert isinstance(network, PretrainingNetwork)
    config, world = network.sizes.config, evaluator.world
    totals = np.zeros(4)
    uses = np.zeros((config["num_codevector_groups"], config["num_codevectors_per_group"]))
    contests = _contests(evaluator, index, network)
    for contest in takewhile(lambda _: not interrupts.signal_number, contests):
        totals += contest_totals(contest)
        np.add.at(uses, (np.arange(len(uses)), contest.codes[contest.is_real].cpu().numpy()), 1)
    frames, *sums = np.sum(world.gather(totals), axis=0).tolist()
    if not frames and not world.maximum(interrupts.signal_number)[0]:
        raise InputError(f"No clip of {index.name} is long enough to mask. Give longer audio.")
    shares = np.sum(world.gather(uses), axis=0) / max(frames, 1)
    perplexity = np.exp(-(shares * np.log(np.maximum(shares, 1e-12))).sum(1)).mean()
    means = (total / max(frames, 1) for total in sums)
    scores = dict(zip(("loss", "accuracy", "chance"), means, strict=True))
    return scores | {"perplexity": float(perplexity)}


def _contests(
    evaluator: Evaluator, index: CorpusIndex, network: PretrainingNetwork
) -> Iterator[Contest]:
    @torch.no_grad()
    def contest(batch: Batch) -> Contest:
        # The same masks in every epoch. The trainer seeds each step afresh, so it is unaffected.
        seed_device(evaluator.world.device, int(batch.rows[0]))
        inputs, lengths, _, _ = to_device(batch, evaluator.world.device)
        return network.contest(inputs, lengths)

    network.eval()
    return evaluator.in_parts(index, contest)
