"""The stages in their order. Only encoding and fitting run on every rank."""

from dataclasses import replace
from functools import partial

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import read_state
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.joint import decode_clips
from deepspeech_pt.models.pretrained import pretrained_model
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.plan import RunPlan
from deepspeech_pt.training.result import TestScores, TrainResult
from deepspeech_pt.training.run import Run
from deepspeech_pt.training.stages.encode import encode
from deepspeech_pt.training.stages.export import export
from deepspeech_pt.training.stages.fit import fit
from deepspeech_pt.training.stages.prepare import Prepared, prepare
from deepspeech_pt.training.stages.pseudo_label import pseudo_label, with_pseudo_labels
from deepspeech_pt.training.stages.test import test
from deepspeech_pt.training.stages.tune import tune
from deepspeech_pt.training.written_form import with_written_form

_CLIPS_TO_HEAR = 20


def run_stages(run: Run, world: World) -> TrainResult:
    if run.plan.output.write_augmented:
        world.on_main(partial(_write_augmented, run))
        return TrainResult()
    prepared = world.on_main(partial(prepare, run)) or Prepared()
    baseline = prepared.baseline
    reserve = world.from_main(lambda: baseline.seconds_to_reserve(run) if baseline else 0.0)
    run = replace(run, reserved_seconds=reserve)
    for this in run.plan.rounds:
        if this.kept and not world.from_main(partial(pseudo_label, run, this, prepared)):
            break
        in_round = world.each(partial(with_pseudo_labels, run, this)) if this.kept else run
        if share := this.recipe.encoded_share:
            in_round = in_round.with_encoded_share(share)
        encode(in_round, this, world)
        fit(in_round, this, world)
    # The others wait: torchrun gives up on a node five minutes after the first has ended.
    return world.on_main(partial(finish, run, prepared)) or TrainResult()


def finish(run: Run, prepared: Prepared | None = None) -> TrainResult:
    """The stages after training, which are all that a command without --train_files has."""
    prepared = prepared or prepare(run)
    stored, state = _trained_model(run), run.folder.state()
    history = state.history if state else []
    tuned = tune(run, stored, prepared.scorer_text, prepared.baseline)
    if run.plan.rounds or prepared.scorer_text:
        stored = with_written_form(run, stored)
    results = test(run, stored, tuned, state, prepared.baseline)
    exported = export(run, stored, tuned.decoder, results, prepared.incumbent)

    if recording := run.plan.output.one_shot_infer:
        samples = load(Clip(recording), stored.description.features.sample_rate)
        log_probs = run.acoustic_model(stored).log_probs(samples)
        print(decode_clips(tuned.decoder, [samples], [log_probs])[0][0].text)
    if state and run.plan.rounds:
        run.folder.mark_finished(state)
    tests = tuple(map(TestScores.of, results.tests))
    again = partial(load_model, stored.source) if run.plan.rounds else partial(_given, run.plan)
    return TrainResult(stored.source, tuple(history), tests, tuple(exported), results.report, again)


def _trained_model(run: Run) -> StoredModel:
    plan = run.plan
    if plan.rounds:
        stored = load_model(plan.folder, prefer=plan.checkpoints.load_evaluate)
        saved, state = read_state(stored.source), run.folder.state()
        if state and state.step and not saved["step"]:
            note(f"The model is {stored.source}: training has not beaten what it started from.")
        else:
            note(f"The model is {stored.source}, saved after epoch {saved['epoch']}.")
        return stored
    return _given(plan)


def _given(plan: RunPlan) -> StoredModel:
    """The model of a command that does not train."""
    if not (start := plan.start).source:
        return pretrained_model(plan.description)
    stored = load_model(start.source, start.read_as, plan.checkpoints.load_evaluate)
    description = replace(plan.description, architecture=stored.description.architecture)
    return replace(stored, description=description)


def _write_augmented(run: Run) -> None:
    from deepspeech_pt.dataloading.augmentation.preview import write_samples

    assert run.sets.train and run.plan.output.write_augmented
    write_samples(
        run.sets.train, run.plan.augmenter(), run.plan.output.write_augmented, _CLIPS_TO_HEAR
    )
