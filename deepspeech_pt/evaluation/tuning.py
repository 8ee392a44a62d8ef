"""Tunes a stored scorer on a dev set, for `ds-scorer tune`."""

import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np

from deepspeech_pt.base.atomic import require_writable_file
from deepspeech_pt.base.progress import note, progress, warn
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.settings import TuningSettings
from deepspeech_pt.evaluation.trials import HIGHEST_PENALTY, Sample, Trial, Trials
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.vocabulary import scores_characters

OVERTRUST = "tuning will trust the scorer too much"
_NEAR_THE_LIMIT = 0.95


@dataclass(frozen=True)
class Tuning:
    before: Trial
    after: Trial
    plain: Trial

    def __str__(self) -> str:
        return f"Before: {self.before}\nAfter:  {self.after}\nNo scorer: {self.plain.rates}"


def warn_of_leaks(index: CorpusIndex, scorer: Scorer, effect: str) -> None:
    sentences = (index.row(number).transcript or "" for number in range(len(index)))
    if seen := scorer.count_leaked(sentences):
        warn(
            f"{seen} of {len(index)} {index.name} sentences seem to be in the scorer's text, so "
            f"{effect}. Unless new speech repeats them as often, leave them out of it."
        )


def tune(settings: TuningSettings) -> Tuning:
    """Search for better weights, and write them to the scorer if it has a place for them."""
    scorer = open_scorer(settings.scorer)
    has_weights = scorer.stored_acceptor is not None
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
        write_weights(settings.scorer, tuning.after.weights)
        note(f"Wrote the weights to {settings.scorer}.")
    return tuning


def _search(settings: TuningSettings, scorer: Scorer) -> Tuning:
    model = open_acoustic_model(settings.model, settings.old_checkpoint.model_flags())
    alphabet = model.description.alphabet
    scorer = scorer.for_model(alphabet, model.description.text_rules)
    index = load_set(settings.dev_files, model.description, settings.check, name="dev", scored=True)
    index, _ = Learnt.by(model.source).unheard(index)
    samples = _run_once(model, index)
    warn_of_leaks(index, scorer, OVERTRUST)
    options = asdict(settings.search) | {
        "beam_width": settings.search.beam_width or model.beam_width
    }
    usual = "cer" if scores_characters(alphabet) else "wer"
    metric = usual if settings.metric == "auto" else settings.metric
    trials = Trials(samples, alphabet, scorer, options, metric, settings.random_seed)
    highest = {"alpha": settings.lm_alpha_max, "beta": settings.lm_beta_max}
    if not scorer.closed_vocabulary:
        highest["unknown_word_penalty"] = HIGHEST_PENALTY

    before = trials.measure()
    search = trials.descend if scorer.spelling else trials.explore
    after = _follow(search(before, highest), before, settings.n_trials)
    for name in ("alpha", "beta"):
        if after != before and getattr(after.weights, name) > _NEAR_THE_LIMIT * highest[name]:
            note(f"The best {name} is near its limit. A higher --lm_{name}_max may do better.")
    plain = replace(trials, scorer=None).measure()
    rises = {"WER": after.wer > plain.wer, "CER": after.cer > plain.cer}
    if worse := " and ".join(name for name in rises if rises[name]):
        remedies = ["tune with --metric cer"] * (metric == "wer" and not rises["WER"])
        remedies += ["build it with --spelling_order 6"] * (usual == "wer" and not scorer.spelling)
        remedy = ", or ".join([*remedies, "give it more text"])
        warn(f"Even tuned, the scorer raises {worse}. Leave it out, or {remedy}.")
    return Tuning(before, after, plain)


def _follow(search: Iterator[Trial], best: Trial, count: int) -> Trial:
    """The best of `count` trials. Each that beats all before it is told."""
    with progress("Tuning", count) as advance:
        try:
            for number, trial in zip(range(1, count + 1), search, strict=False):
                if trial is not best:
                    note(f"Trial {number} of {count}: {(best := trial).rates}")
                advance(status=f"best {best.rates}")
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"interrupted, and the scorer is unchanged. Best so far: {best}"
            ) from None
    return best


def _run_once(model: AcousticModel, index: CorpusIndex) -> list[Sample]:
    """The outputs are mapped from a temporary file: those of a large set may not fit in memory."""
    transcripts, lengths = [], []
    with tempfile.TemporaryFile() as file, progress("Running the model", len(index)) as advance:
        for number, log_probs in outputs_of(model, index):
            file.write(log_probs.tobytes())
            transcripts.append(index.row(number).transcript or "")
            lengths.append(len(log_probs))
            advance()
        file.flush()
        classes = len(model.description.alphabet) + 1
        frames = np.memmap(file, np.float32, "r", shape=(sum(lengths), classes))
    return list(map(Sample, np.split(frames, np.cumsum(lengths[:-1], dtype=int)), transcripts))
