"""Tunes the run's scorer for its trained model."""

from dataclasses import replace

from deepspeech_pt.base.atomic import back_up
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.scorer.discovery import scorer_of_model
from deepspeech_pt.scorer.package import write_scorer
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText, given_decoder, tuned_scorer


@stage
def tune(run: Run, stored: StoredModel, text: ScorerText | None) -> AnyDecoder:
    """Returns the decoder to test and export with."""
    if not text:
        return given_decoder(run.plan)
    draft, last, state = text.draft, run.plan.rounds[-1:], run.folder.state()
    # Only now: a teacher with its own labels in its scorer would repeat their errors.
    if text.is_small and last and last[0].kept and state and state.leg == last[0].leg:
        note("The scorer's text is small, so the model-labelled rows are added to it.")
        draft = text.draft_with(run.folder.pseudo_labels(last[0].number) or run.folder.path)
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
