"""`ds-pretrain`: the same plan and stages, with a network that is scored on masked prediction."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.control import Control
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.agreement import architecture_from, differences
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.checkpoints.hugging_face import new_encoder
from deepspeech_pt.config.encoder import LINEAR_MODEL, Encoder
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex, LostRowError
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.dataloading.batches import BatchDataset, Indices
from deepspeech_pt.dataloading.sampler import Budget, split_to_fit
from deepspeech_pt.export.transformers_folder import write_transformers
from deepspeech_pt.models.devices import seed_device
from deepspeech_pt.models.network import Network, to_device
from deepspeech_pt.models.wav2vec2_pretraining import PretrainingNetwork
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.plan import RunPlan, Start
from deepspeech_pt.training.planning import learnt_before, with_recipe, with_rounds
from deepspeech_pt.training.recipes import Past, given_flags
from deepspeech_pt.training.run import opened_run
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.sets import Sets, load_sets, with_unheard_rows
from deepspeech_pt.training.settings import LoggingSettings, PretrainSettings
from deepspeech_pt.training.stages.fit import fit
from deepspeech_pt.training.stages.prepare import prepare
from deepspeech_pt.training.validation import Scores

_COLLAPSED_PERPLEXITY = 4
_SECONDS_IN_A_BATCH = 60


def pretrain(settings: PretrainSettings, started: float, world: World, control: Control) -> Path:
    """Returns what to give as --pretrained."""
    result = settings.checkpoint_dir
    with opened_run(_plan, settings, result, world, control, started) as run:
        world.on_main(partial(prepare, run))
        fit(run, run.plan.rounds[0], world, MaskedValidator(run.plan.description))
        if not (world.is_main and (state := run.folder.state())):
            return result
        for name, value in state.history[-1].items() if state.history else ():
            if name.endswith("perplexity") and value < _COLLAPSED_PERPLEXITY:
                warn(
                    f"The codebook has collapsed to about {value:.1f} entries, so the model has "
                    "learned little. Start again with a lower --learning_rate or more "
                    "--batch_seconds."
                )
        if settings.export_dir:
            result = settings.export_dir / "output_graph.transformers"
            write_transformers(run.folder.latest().model, result)
            note(f"Exported and verified {result}.")
        run.folder.mark_finished(state)
        return result


def _plan(
    settings: PretrainSettings, folder: RunFolder, _: World, scratch: Path
) -> tuple[RunPlan, Sets]:
    start = _find_start(folder, ModelFlags(preset=settings.preset, pretrained=settings.pretrained))
    past = Past.of(folder, start.is_new_run)
    plan = RunPlan(
        folder.path,
        start,
        settings.data,
        CheckSettings(max_unusable=settings.max_unusable),
        settings.checkpoints,
        settings.batches,
        LoggingSettings(summary_dir=settings.summary_dir),
        recipe_flags=past.with_flags(
            given_flags(settings.recipe, settings.batches, settings.hardware)
        ),
        segment_seconds=settings.segment_seconds,
    )
    plan = with_rounds(with_recipe(plan, past, {}), past)
    sets = load_sets(plan, scratch, folder.path)
    assert sets.train
    return plan, with_unheard_rows(plan, sets, learnt_before(plan))


def _find_start(folder: RunFolder, flags: ModelFlags) -> Start:
    if not holds_checkpoint(folder.path):
        sizes = replace(new_encoder(replace(flags, model=LINEAR_MODEL)), head="quantiser")
        if sizes.model_type != "wav2vec2":
            raise InputError(
                f"{flags.pretrained} is a {sizes.model_type} model. Give a wav2vec2 one."
            )
        description = ModelDescription(sizes, Alphabet(()), sizes.default_features)
        note(
            f"Going on from {flags.pretrained}."
            if flags.pretrained
            else f"Starting a new run in {folder.path}."
        )
        return Start(
            description, "pretrained" if flags.pretrained else "fresh", bool(flags.pretrained)
        )
    stored, state = read_description(folder.path), folder.state()
    if stored.writes_text or not state:
        raise InputError(f"{folder.path} holds a run of ds-train. Choose another --checkpoint_dir.")
    wanted = replace(stored, architecture=architecture_from(flags, stored.architecture))
    if found := differences(stored, wanted):
        raise InputError(
            f"{folder.path} is another model: {'; '.join(found)}. To resume it, leave those flags "
            "out. For a new run, choose another --checkpoint_dir."
        )
    note(f"Resuming {folder.path}, after {state.epoch} epochs and {state.step} steps.")
    return Start(stored, "latest", state.fine_tuning, ancestor=folder.latest_path)


class MaskedValidator:
    """`perplexity` is how many entries of a codebook are in effective use, on average."""

    rows_without_dev_set = 64

    def __init__(self, description: ModelDescription) -> None:
        sizes = description.architecture
        assert isinstance(sizes, Encoder)
        self._description, config = description, sizes.config
        self._codebook = config["num_codevector_groups"], config["num_codevectors_per_group"]

    @torch.no_grad()
    def totals(self, network: Network, index: CorpusIndex, rows: Ints) -> np.ndarray:
        assert isinstance(network, PretrainingNetwork)
        device, dataset = (
            next(network.eval().parameters()).device,
            BatchDataset(index, self._description),
        )
        totals, uses = np.zeros(4), np.zeros(self._codebook)
        budget = Budget(samples=_SECONDS_IN_A_BATCH * self._description.features.sample_rate)
        for some in split_to_fit(rows, index.samples, budget):
            batches, lost = dataset[Indices([some])]
            for reason in lost.values():
                raise LostRowError(reason)
            seed_device(device, int(some[0]))  # the same masks in every epoch
            found = network.contrastive_logits(*to_device(batches[0], device)[:2])
            totals += found.totals()
            np.add.at(uses, (np.arange(len(uses)), found.codes[found.is_real].cpu().numpy()), 1)
        return np.append(totals, uses)

    def scores(self, totals: np.ndarray) -> Scores:
        if not (frames := float(totals[0])):
            raise InputError("No clip that is scored is long enough to mask. Give longer audio.")
        shares = totals[4:].reshape(self._codebook) / frames
        perplexity = np.exp(-(shares * np.log(np.maximum(shares, 1e-12))).sum(1)).mean()
        means = zip(("loss", "accuracy", "chance"), (totals[1:4] / frames).tolist(), strict=True)
        return {**dict(means), "perplexity": float(perplexity)}
