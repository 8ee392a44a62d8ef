"""A run's own scorer: its text is counted before training, and it is tuned for a trained model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.evaluation.outputs import InputCache, outputs_of, rows_within
from deepspeech_pt.evaluation.scorer_draft import (
    TRAINING_TEXT,
    ScorerDraft,
    draft_scorer,
    make_scorer,
)
from deepspeech_pt.evaluation.trials import Sample
from deepspeech_pt.evaluation.tuning import OVERTRUST, warn_of_leaks
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.word_lists import WordList
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run import Run

_SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING = 0.03, 30  # of --max_minutes
_AUDIO_FOR_A_SECOND_OF_TUNING = 40  # seconds of dev rows, which leave time for some 30 trials
_UNSEEN_IN_A_SMALL_TEXT = 0.1  # of the words of new speech


class ScorerText:
    def __init__(self, run: Run) -> None:
        data, train = run.plan.data, run.sets.train
        self._run, self._files = run, expand_patterns(data.scorer_text)
        self._lists = list(filter(None, map(WordList.at, self._files)))
        if run.plan.scorer_from_transcripts and train:  # their manifests hold the dev rows too
            file = run.scratch / TRAINING_TEXT
            write_atomically(file, "".join(f"{row.transcript}\n" for row in train.rows()))
            others = [path for path in data.scorer_text if path not in data.train_files]
            self._files = [file, *expand_patterns(others)]
        self.draft = self._draft(self._files)
        # Pseudo-labels then know more words than it does, for all their errors.
        self.is_small = self.draft.text.unseen_share > _UNSEEN_IN_A_SMALL_TEXT
        assert run.sets.dev
        warn_of_leaks(run.sets.dev, self.draft.scorer, OVERTRUST)
        for index in run.sets.tests:
            warn_of_leaks(index, self.draft.scorer, "the test will flatter the scorer")

    def draft_with(self, more_text: Path) -> ScorerDraft:
        with verbosity(logging.ERROR):
            return self._draft([*self._files, more_text])

    def _draft(self, files: Sequence[Path]) -> ScorerDraft:
        sets, description, file = (
            self._run.sets,
            self._run.plan.description,
            self._run.folder.scorer_file,
        )
        return draft_scorer(
            files, sets.train, sets.scored, description, file, sets.dev, self._lists
        )


def given_decoder(plan: RunPlan) -> AnyDecoder:
    """The flags' CTC search, with the run's earlier scorer unless it is to tune another."""
    has_earlier = not (plan.tunes_scorer or (plan.rounds and plan.start.is_new_run))
    by_ctc = replace(plan.decoder, ctc_weight=1)
    return make_decoder(
        plan.description, by_ctc, plan.folder if has_earlier else None, only_tuned=True
    )


def tuned_scorer(
    run: Run,
    model: AcousticModel,
    cache: InputCache | None,
    draft: ScorerDraft,
    earlier: Scorer | None = None,
) -> Scorer | None:
    """The one that decodes the dev set best, if any helps."""
    plan, dev, began, seconds = (
        run.plan,
        run.sets.dev,
        run.clock.seconds(),
        tuning_seconds(run.plan),
    )
    assert dev
    audio = (seconds or _MOST_SECONDS_FOR_TUNING) * _AUDIO_FOR_A_SECOND_OF_TUNING
    outputs = outputs_of(
        model, dev, rows_within(dev, audio * plan.description.features.sample_rate), cache
    )
    samples = [Sample(frames.copy(), dev.row(n).transcript or "") for n, frames in outputs]
    left = seconds and seconds - (run.clock.seconds() - began)
    return make_scorer(draft, samples, plan.decoder.beam_width, left, earlier)


def tuning_seconds(plan: RunPlan) -> float | None:
    minutes = plan.recipe.max_minutes if plan.tunes_scorer else None
    return minutes and min(60 * minutes * _SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING)
