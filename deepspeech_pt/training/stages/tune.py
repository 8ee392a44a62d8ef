"""Tunes the run's scorer for its trained model, and then the joint search with Whisper."""

import json
from dataclasses import asdict, replace
from typing import NamedTuple

import torch

from deepspeech_pt.base.atomic import back_up, write_atomically
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.whisper_file import (
    IN_A_RUN,
    RECORD_IN_A_RUN,
    JointRecord,
    JointWeights,
)
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.decoding.joint import JointDecoder, joint_of_model
from deepspeech_pt.evaluation.joint_tuning import tune_joint
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.results import SetResult, score_rows
from deepspeech_pt.scorer.discovery import scorer_of_model
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.training.baseline import Baseline
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText, given_decoder, tuned_scorer


class Tuned(NamedTuple):
    decoder: AnyDecoder  # to test and export with
    judged: SetResult | None = None  # its result on `Run.judging_rows`, if tuning has measured that


@stage
def tune(
    run: Run, stored: StoredModel, text: ScorerText | None, baseline: Baseline | None
) -> Tuned:
    plan, folder = run.plan, run.folder.path
    if plan.language or plan.rounds:  # it was tuned for earlier weights
        (folder / RECORD_IN_A_RUN).unlink(missing_ok=True)
    decoder = _with_tuned_scorer(run, stored, text)
    if not isinstance(decoder, Decoder):
        return Tuned(decoder)
    weights, judged = _joint_weights(run, stored, decoder, baseline) if baseline else (None, None)
    if plan.language and weights:
        record = JointRecord(plan.language, weights)
        write_atomically(folder / RECORD_IN_A_RUN, json.dumps(asdict(record), indent=1))
    elif plan.language:
        (folder / IN_A_RUN).unlink(missing_ok=True)
    source, threads = stored.source, torch.get_num_threads()
    if not (joint := joint_of_model(source, stored.description, threads, plan.decoder.ctc_weight)):
        return Tuned(decoder)
    if baseline:  # whose graphs are loaded
        joint = joint._replace(search=baseline.search)
    return Tuned(JointDecoder(decoder, joint), judged if joint.weights == weights else None)


def _joint_weights(
    run: Run, stored: StoredModel, decoder: Decoder, baseline: Baseline
) -> tuple[JointWeights | None, SetResult | None]:
    index = run.judging_rows()
    if (standing := run.sets.standings[index.name]).is_training_error:
        warn("With no dev rows that are new to it, the model writes stock Whisper's own text.")
        return JointWeights(), None
    model, cache = run.acoustic_model(stored), run.encoder_cache(stored)
    outputs = dict(outputs_of(model, index, baseline.rows, cache))
    alone = replace(score_rows(index, outputs.items(), decoder), standing=standing)
    in_order = [outputs[row] for row in baseline.rows.tolist()]
    weights, result = tune_joint(baseline.search, decoder, baseline.result, alone, in_order)
    is_measured = len(outputs) == len(index) and result is not baseline.result
    return weights, result if is_measured else None


def _with_tuned_scorer(run: Run, stored: StoredModel, text: ScorerText | None) -> AnyDecoder:
    if not text:
        return given_decoder(run.plan)
    draft, last, state = text.draft, run.plan.rounds[-1:], run.folder.state()
    # Only now: a teacher with its own labels in its scorer would repeat their errors.
    if text.is_small and last and last[0].kept and state and state.leg == last[0].leg:
        note("The scorer's text is small, so the model-labelled rows are added to it.")
        draft = text.draft_with(run.folder.pseudo_labels(last[0].number).path or run.folder.path)
    file, cache = run.folder.scorer_file, run.encoder_cache(stored) or run.feature_cache()
    earlier = scorer_of_model(run.folder.path, stored.description.alphabet, only_tuned=True)
    rival = earlier if earlier and earlier.trailer.is_private else None  # or it cannot be exported
    scorer = tuned_scorer(run, run.acoustic_model(stored), cache, draft, rival)
    if file.exists() and not (scorer and rival):  # it has neither stood nor been beaten
        back_up(file, "the earlier scorer")
        file.unlink()
    if not scorer:
        return given_decoder(run.plan)
    if scorer is not rival:
        write_scorer(scorer)
    return make_decoder(stored.description, replace(run.plan.decoder, scorer=file))
