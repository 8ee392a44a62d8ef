"""A run's own scorer: its text is counted before training, and it is tuned for a trained model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import verbosity
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.evaluation.outputs import InputCache, evenly_spaced, outputs_of
from deepspeech_pt.evaluation.tuning import (
    OVERTRUST,
    Sample,
    ScorerDraft,
    draft_scorer,
    make_scorer,
    warn_of_leaks,
)
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.run import Run

_SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING = 0.03, 30  # of --max_minutes
_AUDIO_FOR_A_SECOND_OF_TUNING = 40  # seconds of dev rows, which leave time for some 30 trials
_UNSEEN_IN_A_SMALL_TEXT = 0.1  # of the words of new speech


class ScorerText:
    def __init__(self, run: Run) -> None:
        data, train = run.plan.data, run.sets.train
        self._run, self._files = run, expand_patterns(data.scorer_text)
        if run.plan.scorer_from_transcripts and train:  # their manifests hold the dev rows too
            file = run.scratch / "training-text.txt"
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
        run = self._run
        return draft_scorer(files, run.sets.train, run.plan.description, run.folder.scorer_file)


def given_decoder(plan: RunPlan) -> AnyDecoder:
    """What the flags ask for, with the run's earlier scorer unless it is to tune another."""
    has_earlier = not (plan.tunes_scorer or (plan.rounds and plan.start.is_new_run))
    return make_decoder(
        plan.description, plan.decoder, plan.folder if has_earlier else None, only_tuned=True
    )


def tuned_decoder(
    run: Run, model: AcousticModel, cache: InputCache | None, draft: ScorerDraft
) -> AnyDecoder:
    """With the scorer that decodes the dev set best, or with none if none helps."""
    plan, dev, began = run.plan, run.sets.dev, run.clock.seconds()
    assert dev
    seconds, audio = (
        tuning_seconds(plan),
        int(dev.samples.sum()) / plan.description.features.sample_rate,
    )
    share = (seconds or _MOST_SECONDS_FOR_TUNING) * _AUDIO_FOR_A_SECOND_OF_TUNING / audio
    outputs = outputs_of(model, dev, evenly_spaced(dev, math.ceil(share * len(dev))), cache)
    samples = [Sample(frames.copy(), dev.row(n).transcript or "") for n, frames in outputs]
    left = seconds and seconds - (run.clock.seconds() - began)
    if make_scorer(draft, samples, plan.decoder.beam_width, left):
        return make_decoder(plan.description, replace(plan.decoder, scorer=run.folder.scorer_file))
    run.folder.scorer_file.unlink(missing_ok=True)
    return given_decoder(plan)


def tuning_seconds(plan: RunPlan) -> float | None:
    minutes = plan.recipe.max_minutes if plan.tunes_scorer else None
    return minutes and min(60 * minutes * _SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING)
