"""Searches, with Optuna, for the weights that decode a set of model outputs best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, replace
from typing import NamedTuple

import numpy as np
import optuna

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import progress
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.language import Weights
from deepspeech_pt.text.error_rates import char_distance, word_distance

_MOST_STAGES = 8
_FEWEST_ROWS_IN_A_STAGE = 100  # fewer would tell too little to drop a trial on
_TIE_BREAK = 1e-6


class Sample(NamedTuple):
    log_probs: Floats
    transcript: str


@dataclass(frozen=True)
class Outcome:
    weights: Weights
    wer: float
    cer: float

    def __str__(self) -> str:
        alpha, beta, penalty = astuple(self.weights)
        return (
            f"WER {self.wer:.2%}, CER {self.cer:.2%} with --lm_alpha {alpha:g} --lm_beta {beta:g} "
            f"--unknown_word_penalty {penalty:g}"
        )


@dataclass(frozen=True)
class Trials:
    samples: Sequence[Sample]
    decoder_for: Callable[[Weights], Decoder]
    by_character: bool  # whether CER decides, not WER; the other breaks ties
    seed: int

    def measure(self, weights: Weights) -> Outcome:
        *_, outcome = self._in_stages(weights)
        return outcome

    def improve(self, start: Outcome, highest: Mapping[str, float], count: int) -> Outcome:
        """Vary the named weights from 0 to `highest`. The result is never worse than `start`."""
        best = start
        with _study(self.seed) as study, progress("Tuning", count) as advance:
            first = asdict(start.weights)
            study.enqueue_trial({name: min(max(first[name], 0), highest[name]) for name in highest})
            try:
                for _ in range(count):
                    best = min(best, self._try(study, start, highest) or best, key=self._cost)
                    advance(status=f"best WER {best.wer:.1%}, CER {best.cer:.1%}")
            except KeyboardInterrupt:
                raise KeyboardInterrupt(
                    f"interrupted, and the scorer is unchanged. Best so far: {best}"
                ) from None
        return best

    def _try(
        self, study: optuna.Study, start: Outcome, highest: Mapping[str, float]
    ) -> Outcome | None:
        """None if the trial fell behind the median of the earlier ones, and was dropped."""
        trial = study.ask()
        # Rounded, so that the printed weights are the ones that were measured.
        chosen = {name: round(trial.suggest_float(name, 0, highest[name]), 3) for name in highest}
        for stage, outcome in enumerate(self._in_stages(replace(start.weights, **chosen))):
            trial.report(self._cost(outcome), stage)
            if stage + 1 < self._stage_count and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return None
        study.tell(trial, self._cost(outcome))
        return outcome

    @property
    def _stage_count(self) -> int:
        return min(max(len(self.samples) // _FEWEST_ROWS_IN_A_STAGE, 1), _MOST_STAGES)

    def _in_stages(self, weights: Weights) -> Iterator[Outcome]:
        """The outcome on more and more of the samples, and lastly on all."""
        decoder = self.decoder_for(weights)
        order = np.random.default_rng(self.seed).permutation(len(self.samples))
        word_errors = words = char_errors = chars = 0
        for numbers in np.array_split(order, self._stage_count):
            samples = [self.samples[number] for number in numbers]
            decoded = decoder.decode_batch(sample.log_probs for sample in samples)
            for (_, transcript), (heard,) in zip(samples, decoded, strict=True):
                word_errors += word_distance(transcript, heard.text)
                char_errors += char_distance(transcript, heard.text)
                words += len(transcript.split())
                chars += len(transcript)
            yield Outcome(weights, word_errors / words, char_errors / chars)

    def _cost(self, outcome: Outcome) -> float:
        if self.by_character:
            return outcome.cer + _TIE_BREAK * outcome.wer
        return outcome.wer + _TIE_BREAK * outcome.cer


@contextmanager
def _study(seed: int) -> Iterator[optuna.Study]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed), pruner=optuna.pruners.MedianPruner()
        )
    finally:
        optuna.logging.set_verbosity(verbosity)
