"""Tunes the run's scorer for its trained model."""

from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText, given_decoder, tuned_decoder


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
    cache = run.encoder_cache(stored) or run.feature_cache()
    return tuned_decoder(run, run.acoustic_model(stored), cache, draft)
