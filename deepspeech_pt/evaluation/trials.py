"""Searches for a scorer's weights, by decoding a dev set's outputs with one after another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.decoding.decoder import Decoder, choose_weights
from deepspeech_pt.evaluation.verdict import WER_SHARE
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import char_distance, char_length, word_distance

if TYPE_CHECKING:
    import optuna

# The weight of WER in a trial's cost, where CER has the rest. The lesser one breaks ties.
_WER_SHARE = {"wer": 1 - 1e-6, "cer": 1e-6, "both": WER_SHARE}
HIGHEST_PENALTY = 10.0
_MOST_STAGES = 8
_FEWEST_ROWS_IN_A_STAGE = 100  # fewer would tell too little to drop a trial on
_CHANCE_LEAD = 0.06  # between near weights on the same rows, in roots of the error rate per row

# For each weight, those that matter most first: the first step of a descent, and its limits.
_STEPS = {
    "letter_bonus": (0.6, -2.0, 6.0),
    "alpha": (0.2, 0.05, 5.0),
    "letter_prior": (0.25, 0.0, 1.5),
    "beta": (1.0, -5.0, 8.0),
    "unknown_word_penalty": (0.6, 0.0, HIGHEST_PENALTY),
}


class Sample(NamedTuple):
    log_probs: Floats
    transcript: str


@dataclass(frozen=True)
class Trial:
    weights: Weights
    wer: float
    cer: float
    stages: tuple["Trial", ...] = field(default=(), compare=False, repr=False)  # those before it

    @property
    def rates(self) -> str:
        return f"WER {self.wer:.2%}, CER {self.cer:.2%}"

    def __str__(self) -> str:
        weights = self.weights
        text = (
            f"{self.rates} with --lm_alpha {weights.alpha:g} --lm_beta {weights.beta:g} "
            f"--unknown_word_penalty {weights.unknown_word_penalty:g}"
        )
        if weights.letter_bonus or weights.letter_prior:
            text += f" (letter bonus {weights.letter_bonus:g}, prior {weights.letter_prior:g})"
        return text


@dataclass(frozen=True)
class Trials:
    """Decodes one set of model outputs with one weight or another."""

    samples: Sequence[Sample]
    alphabet: Alphabet
    scorer: Scorer | None
    options: Mapping[str, Any]  # of the decoder
    metric: str = "wer"
    seed: int = 0

    def measure(self, weights: Weights | None = None) -> Trial:
        *_, trial = self._in_stages(weights or choose_weights(self.scorer, None, None, None))
        return trial

    def cost(self, trial: Trial) -> float:
        return trial.cer + _WER_SHARE[self.metric] * (trial.wer - trial.cer)

    def explore(self, start: Trial, highest: Mapping[str, float]) -> Iterator[Trial]:
        """The best so far after each trial of Optuna's, with the named weights from 0 up."""
        best, first = start, asdict(start.weights)
        with _study(self.seed) as study:
            study.enqueue_trial({name: min(max(first[name], 0), highest[name]) for name in highest})
            while True:
                best = min(best, self._try(study, start, highest) or best, key=self.cost)
                yield best

    def descend(self, start: Trial, highest: Mapping[str, float] | None = None) -> Iterator[Trial]:
        """The best so far after each step along one weight, until half steps gain nothing too.

        From a fair start this needs a fraction of the trials that `explore` would for five weights.
        Steps grow for as long as they do no harm, which carries them over flat ground.
        """
        spells = bool(self.scorer and self.scorer.spelling)
        limits = {
            name: (lowest, (highest or {}).get(name, limit))
            for name, (_, lowest, limit) in _STEPS.items()
            if spells or not name.startswith("letter")
        }

        def moved(weights: Weights, along: str, step: float) -> Weights:
            values = asdict(weights) | {along: getattr(weights, along) + step}
            kept = {name: min(max(values[name], low), high) for name, (low, high) in limits.items()}
            return replace(weights, **{name: round(value, 3) for name, value in kept.items()})

        best, tried, scale = start, {start.weights}, 1.0
        while scale >= 0.5:
            before = best
            for name, direction in product(limits, (1, -1)):
                weights, step = best.weights, _STEPS[name][0] * direction * scale
                while (weights := moved(weights, name, step)) not in tried:
                    tried.add(weights)
                    trial = self._unless_behind(best, weights)
                    best = min(best, trial or best, key=self.cost)
                    yield best
                    if not trial or self.cost(trial) > self.cost(best):
                        break
                    step *= 1.5 if best is trial else 3
            scale /= 2 if best is before else 1

    def _unless_behind(self, best: Trial, weights: Weights) -> Trial | None:
        """None once it does clearly worse than `best` did on the same samples."""
        for stage, trial in enumerate(self._in_stages(weights)):
            if 0 < stage < len(best.stages):
                rows = len(self.samples) * (stage + 1) / self._stage_count
                rival = self.cost(best.stages[stage])
                if self.cost(trial) > rival + _CHANCE_LEAD * math.sqrt(rival / rows):
                    return None
        return trial

    def _try(
        self, study: "optuna.Study", start: Trial, highest: Mapping[str, float]
    ) -> Trial | None:
        """None if the trial fell behind the median of the earlier ones, and was dropped."""
        from optuna.trial import TrialState

        asked = study.ask()
        # Rounded, so that the printed weights are the ones that were measured.
        chosen = {name: round(asked.suggest_float(name, 0, highest[name]), 3) for name in highest}
        for stage, trial in enumerate(self._in_stages(replace(start.weights, **chosen))):
            asked.report(self.cost(trial), stage)
            if stage + 1 < self._stage_count and asked.should_prune():
                study.tell(asked, state=TrialState.PRUNED)
                return None
        study.tell(asked, self.cost(trial))
        return trial

    @property
    def _stage_count(self) -> int:
        return min(max(len(self.samples) // _FEWEST_ROWS_IN_A_STAGE, 1), _MOST_STAGES)

    def _in_stages(self, weights: Weights) -> Iterator[Trial]:
        """The result on more and more of the samples, and lastly on all."""
        scorer = self.scorer and self.scorer.with_weights(weights)
        decoder = Decoder(self.alphabet, scorer, **self.options)
        order = np.random.default_rng(self.seed).permutation(len(self.samples))
        word_errors = words = char_errors = chars = 0
        stages: list[Trial] = []
        for numbers in np.array_split(order, self._stage_count):
            samples = [self.samples[number] for number in numbers]
            decoded = decoder.decode_batch(sample.log_probs for sample in samples)
            for (_, transcript), (heard,) in zip(samples, decoded, strict=True):
                word_errors += word_distance(transcript, heard.text)
                char_errors += char_distance(transcript, heard.text)
                words += len(transcript.split())
                chars += char_length(transcript)
            stages.append(Trial(weights, word_errors / words, char_errors / chars, tuple(stages)))
            yield stages[-1]


@contextmanager
def _study(seed: int) -> Iterator["optuna.Study"]:
    import optuna

    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed), pruner=optuna.pruners.MedianPruner()
        )
    finally:
        optuna.logging.set_verbosity(level)
