"""The scorer of `ds-train`: drafted from its text before training, and tuned on dev after it."""

import logging
import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.progress import note, progress, verbosity, warn
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.transcripts import read_sentences, rows_in
from deepspeech_pt.evaluation.trials import Sample, Trial, Trials
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.mixture import MixedText
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.word_lists import WordList
from deepspeech_pt.text.normaliser import Normaliser

TRAINING_TEXT = "training-text.txt"  # a run's temporary copy of its transcripts

_START_WITH_SPELLING, _START_FOR_CHARACTERS = Weights(0.6, 0.5, 0, 2.4, 0.5), Weights(0.5, 1, 3)
_ROWS_TO_MIX_BY = 2000
_TRIAL_BEAM_WIDTH = 32
_MOST_TRIALS = 60  # in one descent
_TRIALS_IN_THE_CHECK = 7  # the time of decoding at full width, and with no scorer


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
