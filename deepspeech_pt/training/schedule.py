"""How far a run has come, by its epochs or by the clock, and the learning rate at that point."""

import math

import numpy as np

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.recipe import Recipe
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.models.network import Network
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.scorer_text import given_decoder, tuning_seconds
from deepspeech_pt.training.validation import live_model

_SECONDS_TO_START_AND_EXIT = 4  # Python's and torch's, which no clock of ours sees
_MARGIN = 1.25  # on the estimate of the work that follows training
_ESTIMATE_AT = (0, 0.4, 0.8)  # of the time. A network that has learnt more decodes faster
_MOST_FOR_VALIDATION = 0.04  # of the time
_ROWS_TIMED = 8
_LAST_PASSES_OVER_DEV = 3  # to validate, to tune and to judge
_SECONDS_TO_EXPORT = 10  # and a second for each of these many weights, to save and export them:
_WEIGHTS_A_SECOND = 5e6
_COST_OF_A_SCORER = 3  # of decoding with and without one, as a multiple of decoding without
_SECONDS_TO_FINISH_PRETRAINING = 30


def lr_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak rate to use, `progress` of the way through the run."""
    if progress < recipe.warmup:
        return progress / recipe.warmup
    decayed = (progress - recipe.warmup) / (1 - recipe.warmup)
    if recipe.lr_decay == "cosine":
        return (1 + math.cos(math.pi * decayed)) / 2
    return 1 - decayed if recipe.lr_decay == "linear" else 1.0


class Deadline:
    """Spreads what is left of a schedule over its `part` of what is left of --max_minutes."""

    def __init__(self, run: Run, part: float, share: float) -> None:
        """A resumed run has used that `share` of its time, and gets the rest."""
        self._run, self._part, self._now = run, part, run.clock.seconds
        self._began = self._read_at = now = self._now()
        self._limit = now + run.seconds_left - _SECONDS_TO_START_AND_EXIT
        if now >= self._limit and share < 1:
            raise InputError(
                f"--max_minutes {run.plan.recipe.max_minutes:g} leaves no time to train: starting "
                f"took {now:.0f} s. Allow more. A second start is quicker."
            )
        self._end = self._latest_end = now + (self._limit - now) * part * (1 - share)
        self._estimates = 0
        self._validated_at = self._validation_seconds = self._step = 0.0

    def is_estimate_due(self, share: float) -> bool:
        before, self._estimates = self._estimates, sum(share >= point for point in _ESTIMATE_AT)
        return self._estimates > before and share < 1

    def reserve_for_finishing(self, network: Network) -> None:
        reserve = _MARGIN * _seconds_to_finish(self._run, network)
        if network.description.architecture.has_lora:  # whose cached rows still take time
            reserve += _LAST_PASSES_OVER_DEV * self._validation_seconds
        if self._estimates == 1:  # an untrained network's estimate must not use up the time
            reserve = min(reserve, (self._limit - self._read_at) / 2)
        for_all_rounds = self._limit - reserve - self._began
        self._end = min(self._latest_end, self._began + self._part * for_all_rounds)

    def advance(self, share: float) -> float:
        """The share of the time that is used by now, given that at the last call."""
        before, self._read_at = self._read_at, self._now()
        # Of the last two, since a validation or a checkpoint may have come with one.
        step, self._step = min(self._step, self._read_at - before), self._read_at - before
        if self._read_at + step >= self._end:
            return 1.0
        return share + (1 - share) * (self._read_at - before) / (self._end - before)

    @property
    def allows_validation(self) -> bool:
        """Epochs of a small corpus are so short that scoring each would cost much of the time."""
        pause = self._validation_seconds / _MOST_FOR_VALIDATION
        return self._validated_at + pause <= self._now() <= self._end - pause / 2

    def count_validation(self, seconds: float) -> None:
        self._validated_at, self._validation_seconds = self._now(), seconds


def _seconds_to_finish(run: Run, network: Network) -> float:
    """For the last validation and the later stages, from the time that a few rows take."""
    plan, sets, now = run.plan, run.sets, run.clock.seconds
    if not plan.description.writes_text:
        return _SECONDS_TO_FINISH_PRETRAINING
    seconds = sum(parameter.numel() for parameter in network.parameters()) / _WEIGHTS_A_SECOND
    seconds += _SECONDS_TO_EXPORT * bool(plan.export.export_dir)
    # A frozen encoder's outputs are cached for all but the tests.
    is_cached = plan.description.architecture.has_frozen_encoder
    if not (scored := sets.tests if is_cached else sets.scored or [run.judging_rows()]):
        return seconds + (tuning_seconds(plan) or 0)
    # Rows of about the mean length, which like a whole set's batches have little padding.
    lengths = scored[0].samples
    typical = np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:_ROWS_TIMED]
    decoder, began = given_decoder(plan), now()
    outputs = [log_probs for _, log_probs in outputs_of(live_model(network), scored[0], typical)]
    ran = now()
    decoder.decode_batch(outputs)
    running, decoding = ran - began, (now() - ran) * (_COST_OF_A_SCORER if plan.tunes_scorer else 1)
    judged = [run.judging_rows()] * bool(plan.export.export_dir or not sets.tests)
    scored = scored if is_cached else [*scored, *judged]
    to_run, to_decode = (
        sum(int(index.samples.sum()) for index in each) for each in (scored, [*sets.tests, *judged])
    )
    seconds += (running * to_run + decoding * to_decode) / int(lengths[typical].sum())
    return seconds + (tuning_seconds(plan) or 0)
