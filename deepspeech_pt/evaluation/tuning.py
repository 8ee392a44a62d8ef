"""Tunes a scorer's weights on a dev set. The acoustic model runs once."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import optuna

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import require_writable_file
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.decoding.decoder import Decoder, Weights, choose_weights
from deepspeech_pt.evaluation.exported import outputs_of
from deepspeech_pt.evaluation.results import FEWEST_WORDS_IN_A_LEAK
from deepspeech_pt.evaluation.settings import TuningSettings
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.vocabulary import scores_characters
from deepspeech_pt.text.error_rates import char_distance, word_distance

_HIGHEST_PENALTY = 10.0
_NEAR_THE_LIMIT = 0.95
_MOST_STAGES = 8
_FEWEST_ROWS_IN_A_STAGE = 100  # fewer would tell too little to drop a trial on
_TIE_BREAK = 1e-6


class Sample(NamedTuple):
    log_probs: Floats
    transcript: str


@dataclass(frozen=True)
class Trial:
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
class Tuning:
    before: Trial
    after: Trial

    def __str__(self) -> str:
        return f"Before: {self.before}\nAfter:  {self.after}"


def tune(settings: TuningSettings) -> Tuning:
    """Search for better weights, and write them to the scorer if it has a place for them."""
    scorer = open_scorer(settings.scorer)
    has_weights, is_closed = scorer.stored_acceptor is not None, scorer.closed_vocabulary
    if has_weights and not settings.dry_run:
        require_writable_file(settings.scorer.resolve(), "--scorer")
    tuning = _search(settings, scorer)
    del scorer  # Windows cannot replace a file that is mapped

    if not has_weights:
        note(
            f"{settings.scorer} is a bare language model, with no place for weights. Give them as "
            "flags, or make it a scorer with `ds-scorer package` and tune that."
        )
    elif tuning.after == tuning.before:
        note(f"No trial did better, so {settings.scorer} is unchanged.")
    elif not settings.dry_run:
        alpha, beta, penalty = astuple(tuning.after.weights)
        write_weights(settings.scorer, alpha, beta, None if is_closed else penalty)
        note(f"Wrote the weights to {settings.scorer}.")
    return tuning


@dataclass(frozen=True)
class Trials:
    samples: Sequence[Sample]
    decoder_for: Callable[[Weights], Decoder]
    by_character: bool  # whether CER decides, not WER; the other breaks ties
    seed: int

    def measure(self, weights: Weights) -> Trial:
        *_, outcome = self._in_stages(weights)
        return outcome

    def improve(self, start: Trial, highest: Mapping[str, float], count: int) -> Trial:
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

    def _try(self, study: optuna.Study, start: Trial, highest: Mapping[str, float]) -> Trial | None:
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

    def _in_stages(self, weights: Weights) -> Iterator[Trial]:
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
            yield Trial(weights, word_errors / words, char_errors / chars)

    def _cost(self, outcome: Trial) -> float:
        if self.by_character:
            return outcome.cer + _TIE_BREAK * outcome.wer
        return outcome.wer + _TIE_BREAK * outcome.cer


def _search(settings: TuningSettings, scorer: Scorer) -> Tuning:
    model = open_acoustic_model(settings.model, settings.old_checkpoint.model_flags())
    alphabet = model.description.alphabet
    scorer.check_fits(alphabet)
    index = load_set(settings.dev_files, model.description, settings.check, name="dev")
    samples = _run_once(model, index)
    _warn_of_leaks(samples, scorer)
    options: dict[str, Any] = asdict(settings.search) | {
        "beam_width": settings.search.beam_width or model.beam_width
    }

    def decoder_for(weights: Weights) -> Decoder:
        return Decoder(alphabet, scorer, **options, **asdict(weights))

    highest = {"alpha": settings.lm_alpha_max, "beta": settings.lm_beta_max}
    if not scorer.closed_vocabulary:
        highest["unknown_word_penalty"] = _HIGHEST_PENALTY
    trials = Trials(samples, decoder_for, scores_characters(alphabet), settings.random_seed)
    before = trials.measure(choose_weights(scorer, None, None, None))
    after = trials.improve(before, highest, settings.n_trials)
    for name in ("alpha", "beta"):
        if after != before and getattr(after.weights, name) > _NEAR_THE_LIMIT * highest[name]:
            note(f"The best {name} is near its limit. A higher --lm_{name}_max may do better.")
    return Tuning(before, after)


def _run_once(model: AcousticModel, index: CorpusIndex) -> list[Sample]:
    """The outputs are mapped from a temporary file: those of a large set may not fit in memory."""
    transcripts, lengths = [], []
    with tempfile.TemporaryFile() as file, progress("Running the model", len(index)) as advance:
        for number, log_probs in outputs_of(model, index):
            file.write(log_probs.tobytes())
            transcripts.append(index.row(number).transcript or "")
            lengths.append(len(log_probs))
            advance()
        if not transcripts:
            raise InputError("None of the audio in --dev_files could be read. Run ds-check on it.")
        file.flush()
        classes = len(model.description.alphabet) + 1
        frames = np.memmap(file, np.float32, "r", shape=(sum(lengths), classes))
    return list(map(Sample, np.split(frames, np.cumsum(lengths[:-1], dtype=int)), transcripts))


def _warn_of_leaks(samples: list[Sample], scorer: Scorer) -> None:
    telling = [text for _, text in samples if len(text.split()) >= FEWEST_WORDS_IN_A_LEAK]
    if seen := sum(map(scorer.has_seen, telling)):
        warn(
            f"{seen} of {len(samples)} dev sentences seem to be in the scorer's text, so tuning "
            "will trust the scorer too much. Build it without them."
        )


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
