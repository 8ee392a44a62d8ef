"""Scores masked prediction, and watches the codebook."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import torch

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.models.interface import AcousticModel
from deepspeech_pt.models.wav2vec2_pretraining import Contest, PretrainingNetwork, same_codes
from deepspeech_pt.training.devices import seed_device
from deepspeech_pt.training.interrupts import Interrupts
from deepspeech_pt.training.loop import Judge
from deepspeech_pt.training.scoring import Scores, Scoring
from deepspeech_pt.training.sets import Sets
from deepspeech_pt.training.tensors import to_device

_ROWS_WATCHED_WITHOUT_DEV_SET = 64


def pretraining_judges(sets: Sets, scoring: Scoring, interrupts: Interrupts) -> dict[str, Judge]:
    if sets.dev:
        return {"dev": partial(_scores, scoring, sets.dev, interrupts)}
    assert sets.train
    few = replace(scoring, most_rows=_ROWS_WATCHED_WITHOUT_DEV_SET)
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
    scoring: Scoring, index: CorpusIndex, interrupts: Interrupts, network: AcousticModel
) -> Scores:
    """`perplexity` is how many entries of a codebook are in effective use, on average."""
    assert isinstance(network, PretrainingNetwork)
    config, team = network.sizes.config, scoring.team
    totals = np.zeros(4)
    uses = np.zeros((config["num_codevector_groups"], config["num_codevectors_per_group"]))
    contests = _contests(scoring, index, network)
    for contest in takewhile(lambda _: not interrupts.signal_number, contests):
        totals += contest_totals(contest)
        np.add.at(uses, (np.arange(len(uses)), contest.codes[contest.is_real].cpu().numpy()), 1)
    frames, *sums = np.sum(team.gather(totals), axis=0).tolist()
    if not frames and not team.maximum(interrupts.signal_number)[0]:
        raise InputError(f"No clip of {index.name} is long enough to mask. Give longer audio.")
    shares = np.sum(team.gather(uses), axis=0) / max(frames, 1)
    perplexity = np.exp(-(shares * np.log(np.maximum(shares, 1e-12))).sum(1)).mean()
    means = (total / max(frames, 1) for total in sums)
    scores = dict(zip(("loss", "accuracy", "chance"), means, strict=True))
    return scores | {"perplexity": float(perplexity)}


def _contests(
    scoring: Scoring, index: CorpusIndex, network: PretrainingNetwork
) -> Iterator[Contest]:
    network.eval()
    for batch in scoring.batches(index):
        # The same masks in every epoch. The loop seeds each step afresh, so it is not disturbed.
        seed_device(scoring.team.device, int(batch.rows[0]))
        inputs, lengths, _, _ = to_device(batch, scoring.team.device)
        with torch.no_grad():
            contest = network.contest(inputs, lengths)
        yield contest
