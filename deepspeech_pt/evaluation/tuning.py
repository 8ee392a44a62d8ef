"""Tunes a scorer's weights on a dev set. The acoustic model runs once."""

import tempfile
from dataclasses import asdict, astuple, dataclass
from typing import Any

import numpy as np

from deepspeech_pt.base.atomic import require_writable_file
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.language import Weights, choose_weights
from deepspeech_pt.evaluation.exported import outputs_of
from deepspeech_pt.evaluation.results import FEWEST_WORDS_IN_A_LEAK
from deepspeech_pt.evaluation.tuning_settings import TuningSettings
from deepspeech_pt.evaluation.tuning_trials import Outcome, Sample, Trials
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import Scorer, open_scorer
from deepspeech_pt.scorer.units import scores_characters

_HIGHEST_PENALTY = 10.0
_NEAR_THE_LIMIT = 0.95


@dataclass(frozen=True)
class Tuning:
    before: Outcome
    after: Outcome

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
