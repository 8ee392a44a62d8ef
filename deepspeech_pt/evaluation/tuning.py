"""Tunes a scorer on a dev set, for `ds-scorer tune` and for `ds-train --scorer_text`."""

import logging
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import require_writable_file
from deepspeech_pt.base.progress import note, progress, verbosity, warn
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.transcripts import read_sentences, rows_in
from deepspeech_pt.decoding.decoder import Decoder, choose_weights
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.settings import TuningSettings
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.evaluation.verdict import WER_SHARE
from deepspeech_pt.inference.acoustic import AcousticModel, open_acoustic_model
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.mixture import MixedText
from deepspeech_pt.scorer.package import write_weights
from deepspeech_pt.scorer.reader import open_scorer
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.vocabulary import scores_characters
from deepspeech_pt.scorer.word_lists import WordList
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.error_rates import char_distance, char_length, word_distance
from deepspeech_pt.text.normaliser import Normaliser

if TYPE_CHECKING:
    import optuna

OVERTRUST = "tuning will trust the scorer too much"
TRAINING_TEXT = "training-text.txt"  # a run's temporary copy of its transcripts

# The weight of WER in a trial's cost, where CER has the rest. The lesser one breaks ties.
_WER_SHARE = {"wer": 1 - 1e-6, "cer": 1e-6, "both": WER_SHARE}
_HIGHEST_PENALTY = 10.0
_NEAR_THE_LIMIT = 0.95
_MOST_STAGES = 8
_FEWEST_ROWS_IN_A_STAGE = 100  # fewer would tell too little to drop a trial on
_CHANCE_LEAD = 0.06  # between near weights on the same rows, in roots of the error rate per row

# For each weight, those that matter most first: the first step of a descent, and its limits.
_STEPS = {
    "letter_bonus": (0.6, -2.0, 6.0),
    "alpha": (0.2, 0.05, 5.0),
    "letter_prior": (0.25, 0.0, 1.5),
    "beta": (1.0, -5.0, 8.0),
    "unknown_word_penalty": (0.6, 0.0, _HIGHEST_PENALTY),
}
_START_WITH_SPELLING, _START_FOR_CHARACTERS = Weights(0.6, 0.5, 0, 2.4, 0.5), Weights(0.5, 1, 3)
_ROWS_TO_MIX_BY = 2000
_TRIAL_BEAM_WIDTH = 32
_MOST_TRIALS = 60  # in one descent
_TRIALS_IN_THE_CHECK = 7  # the time of decoding at full width, and with no scorer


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
class Tuning:
    before: Trial
    after: Trial
    plain: Trial

    def __str__(self) -> str:
        return f"Before: {self.before}\nAfter:  {self.after}\nNo scorer: {self.plain.rates}"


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


class ScorerDraft:
    """A text's first scorer. It is built before training, so that its cost is paid and known."""

    def __init__(self, text: CountedText, path: Path) -> None:
        self.text, self._path, self._spelling = text, path, text.spelling()
        first, *self.other_orders = (3, 4, 2, 5) if self._spelling else (5, 6, 4, 3)
        started = time.monotonic()
        self.scorer = self.of_order(first)
        self.seconds_to_build = time.monotonic() - started

    def of_order(self, order: int) -> Scorer:
        with verbosity(logging.ERROR):
            trie = self.text.trie_of(self.text.estimate(order))
        return self.text.scorer(self._path, trie, self._spelling)


def draft_scorer(
    files: Sequence[Path],
    train: CorpusIndex | None,
    scored: Sequence[CorpusIndex],
    description: ModelDescription,
    target: Path,
    dev: CorpusIndex | None = None,
    lists: Sequence[WordList] = (),
) -> ScorerDraft:
    """A private one (see scorer/private.py), without the sentences that only `scored` rows have.

    Several texts are mixed to suit `dev`. `lists` are those of `files` that hold no sentences.
    """
    source = str(files[0]) if len(files) == 1 else "--scorer_text"
    source = "the training text" if Path(source).name == TRAINING_TEXT else source
    note(f"Reading {source} for the scorer.")
    alphabet, rules = description.alphabet, description.text_rules
    held_out = [row for index in scored for row in index.rows()]
    files = [file for file in files if all(file != each.path for each in lists)]
    if train:
        known = [row.transcript or "" for row in train.rows()]
    else:  # the text's manifests are then the training rows
        clips, normalised = {_place(row) for row in held_out}, Normaliser(alphabet, rules)
        rows = (row for file in files for row in rows_in(file) or ())
        known = [
            normalised(r.transcript)
            for r in rows
            if r.transcript and r.clip.file and _place(r) not in clips
        ]
    plain = list(filter(_is_plain_text, files))
    blocks = read_sentences(sorted(files, key=plain.__contains__))
    to_suit = [row.transcript or "" for row in islice(dev.rows() if dev else (), _ROWS_TO_MIX_BY)]
    left_out = [row.transcript or "" for row in held_out]
    text = MixedText(
        blocks, plain, lists, to_suit, known, alphabet, rules, source, target.parent, left_out
    )
    if text.lines_left_out:
        note(f"Left {text.lines_left_out:,} dev and test sentences out of the scorer's text.")
    draft = ScorerDraft(text, target)
    if shares := [f"{weight:.0%} {name}" for name, weight in text.weights.items()]:
        note(f"The mixture that suits the dev sentences: {', '.join(shares)}.")
    return draft


def _place(row: Row) -> Clip:
    return row.clip._replace(file=os.path.realpath(row.clip.file))


def _is_plain_text(file: Path) -> bool:
    first = next(read_sentences([file]), None) if file.is_file() else None
    return not (first and first.is_transcript)


def make_scorer(
    draft: ScorerDraft,
    samples: Sequence[Sample],
    beam_width: int | None = None,
    seconds: float | None = None,
    earlier: Scorer | None = None,
) -> Scorer | None:
    """The scorer that decodes `samples` best: a new one, the `earlier` one, or none.

    `seconds` cuts the search short, but never the last check, which is at `beam_width`.
    """
    started, width = time.monotonic(), beam_width or DEFAULT_BEAM_WIDTH
    narrow = {"beam_width": min(width, _TRIAL_BEAM_WIDTH)}
    trials = Trials(samples, draft.text.alphabet, draft.scorer, narrow, "both")
    best = trials.measure(_START_WITH_SPELLING if draft.scorer.spelling else _START_FOR_CHARACTERS)
    one_trial = time.monotonic() - started
    one_order = draft.seconds_to_build + one_trial
    allowed = (math.inf if seconds is None else seconds) - _TRIALS_IN_THE_CHECK * one_trial

    def has_time(needed: float) -> bool:
        return time.monotonic() - started + needed < allowed

    with progress("Tuning the scorer", None) as advance:
        descent = trials.descend(best)
        for _ in range(_MOST_TRIALS):
            if not has_time(one_trial + min(2 * one_order, allowed / 5)):
                break
            best = next(descent, best)
            advance(status=f"best {best.rates}")
        for order in draft.other_orders:
            if has_time(one_order):
                rival = replace(trials, scorer=draft.of_order(order))
                if trials.cost(trial := rival.measure(best.weights)) < trials.cost(best):
                    trials, best = rival, trial

    assert trials.scorer
    scorer = trials.scorer.with_weights(best.weights)
    trials = replace(trials, options={"beam_width": width})
    plain, tuned = replace(trials, scorer=None).measure(), trials.measure(best.weights)
    figures = f"dev {tuned.rates}, against {plain.rates} with no scorer"

    def helps(trial: Trial) -> bool:
        return (
            trial.wer <= plain.wer
            and trial.cer <= plain.cer
            and trials.cost(trial) < trials.cost(plain)
        )

    if earlier and helps(before := replace(trials, scorer=earlier).measure()):
        if not helps(tuned) or tuned.cer > before.cer or trials.cost(tuned) > trials.cost(before):
            note(
                f"The earlier scorer stays: dev {before.rates}, against a new one's {tuned.rates}."
            )
            return earlier
        figures += f", and {before.rates} with the earlier one"
    if not helps(tuned):
        warn(f"The scorer does not help, so none is used: {figures}.")
        return None
    note(f"Tuned a scorer of order {scorer.order}: {figures}.")
    return scorer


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
        highest["unknown_word_penalty"] = _HIGHEST_PENALTY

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
