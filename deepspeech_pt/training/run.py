"""One `ds-train` command on one rank: train, test and export, as far as it asks."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, newest_state, read_state
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.corpus.transcripts import derive_alphabet, read_sentences
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.dataloading.augmentation.pipeline import Augmenter
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.evaluation.report import print_report, write_json
from deepspeech_pt.evaluation.results import SetResult, score_rows
from deepspeech_pt.evaluation.tuning import OVERTRUST, Sample, make_scorer, warn_of_leaks
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.export.settings import Format
from deepspeech_pt.models.network import Network, restore_network
from deepspeech_pt.scorer.building import CountedText
from deepspeech_pt.scorer.settings import TUNED_SCORER
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.checkpointing import RunFolder
from deepspeech_pt.training.data import Sets, load_sets, open_loader
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.initialization import find_start, find_trained_model
from deepspeech_pt.training.schedule import Deadline
from deepspeech_pt.training.settings import TrainSettings
from deepspeech_pt.training.trainer import fit
from deepspeech_pt.training.validation import Evaluator, evaluation_budget

_AUGMENTED_CLIPS_WRITTEN = 20
_ROWS_TIMED = 8
_SECONDS_TO_EXPORT = 5  # and a second for each of these many weights, to save and export them:
_WEIGHTS_A_SECOND = 2e6
_SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING = 0.03, 30  # of --max_minutes
_AUDIO_FOR_A_SECOND_OF_TUNING = 40  # seconds of dev rows, which leave time for some 30 trials
_COST_OF_A_SCORER = 3  # of decoding with and without one, as a multiple of decoding without


@dataclass(frozen=True)
class TestScores:
    manifest: str
    wer: float
    cer: float
    loss: float
    rows: int
    left_out: int


@dataclass(frozen=True)
class TrainResult:
    model: Path | None = None  # the checkpoint that was tested and exported
    history: tuple[Mapping[str, float], ...] = field(default=(), repr=False)  # one for each epoch
    tests: tuple[TestScores, ...] = ()
    exported: tuple[Path, ...] = ()


def run(settings: TrainSettings, started: float, world: World) -> TrainResult:
    """`started` is when the command did, by `time.monotonic`."""
    if settings.data.train_files:
        return _train_and_finish(settings, started, world)
    return _only_finish(settings, world) if world.is_main else TrainResult()


def _train_and_finish(settings: TrainSettings, started: float, world: World) -> TrainResult:
    folder = RunFolder.of(settings.checkpoints)
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(folder.claimed()))
        start = world.on_main(
            lambda: find_start(
                settings.checkpoints, settings.model, folder, lambda r: _derive(settings, r)
            )
        )
        description, state = start.description, start.state
        recipe = settings.recipe.resolve(
            description.architecture,
            state.fine_tuning,
            settings.legacy.augmentations(),
            state.dropped_layers,
        )
        augmentations = parse_augmentations(recipe.augment)
        augmenter = Augmenter(description, augmentations, settings.recipe.random_seed)
        decoder = world.main_first(
            lambda: (
                _prepare_to_finish(settings, description, folder.path) if world.is_main else None
            )
        )
        lists = folder.path if world.is_main else None
        sets = world.main_first(lambda: load_sets(settings, description, lists))
        sets.require_same_on_every_rank(world)
        text = world.main_first(
            lambda: _read_scorer_text(settings, description, sets) if world.is_main else None
        )
        if settings.output.write_augmented:
            world.on_main(lambda: _write_augmented(settings, sets, augmenter))
            return TrainResult()

        loader = stack.enter_context(
            open_loader(settings.data, description, world, augmenter, sets.train)
        )
        minutes = settings.recipe.max_minutes
        finishing = partial(_finishing_seconds, settings, sets, decoder, loader, world)
        deadline = Deadline(minutes, started, finishing) if minutes else None
        fit(settings, start, recipe, sets, loader, world, deadline)
        if decoder is None:
            return TrainResult(history=tuple(state.history))
        stored = load_model(folder.path, prefer=settings.checkpoints.load_evaluate)
        epoch = read_state(stored.source)["epoch"]
        note(f"The model is {stored.source}, saved after epoch {epoch}.")
        if text:
            decoder = _tune_scorer(settings, stored, text, sets, loader, world, folder.path)
        report = settings.output.html_report or folder.path / "report.html"
        outcome = _finish(settings, stored, state.history, sets, decoder, loader, world, report)
        folder.mark_finished(state)
        return outcome


def _only_finish(settings: TrainSettings, world: World) -> TrainResult:
    stored = find_trained_model(settings.checkpoints, settings.model)
    folder = stored.source.parent
    decoder = _prepare_to_finish(settings, stored.description, folder)
    is_writable = holds_checkpoint(folder) and os.access(folder, os.W_OK)
    if settings.data.scorer_text and not is_writable:
        raise InputError(
            f"--scorer_text keeps its scorer with the checkpoint, but {folder} is read-only or "
            "not from ds-train. Use ds-scorer build and ds-scorer tune for this model."
        )
    sets = load_sets(settings, stored.description, folder if is_writable else None)
    text = _read_scorer_text(settings, stored.description, sets)
    history = (newest_state(folder, "latest") or {}).get("history", [])
    with open_loader(settings.data, stored.description, world, None) as loader:
        if text:
            decoder = _tune_scorer(settings, stored, text, sets, loader, world, folder)
        report = settings.output.html_report
        return _finish(settings, stored, history, sets, decoder, loader, world, report)


def _prepare_to_finish(
    settings: TrainSettings, description: ModelDescription, folder: Path
) -> AnyDecoder:
    """A bad scorer or export setting is found here, before the training that it would waste."""
    check_export(description, settings.export, _default_formats(description))
    earlier = None if settings.data.scorer_text else folder
    return make_decoder(description, settings.decoder, earlier, only_tuned=True)


def _read_scorer_text(
    settings: TrainSettings, description: ModelDescription, sets: Sets
) -> CountedText | None:
    if not settings.data.scorer_text:
        return None
    files = expand_patterns(settings.data.scorer_text)
    alphabet, rules = description.alphabet, description.text_rules
    source = str(files[0]) if len(files) == 1 else "--scorer_text"
    note(f"Reading {source} for the scorer.")
    text = CountedText(read_sentences(files, alphabet, rules), alphabet, rules, source)
    assert sets.dev
    warn_of_leaks(sets.dev, text, OVERTRUST)
    for index in sets.tests:
        warn_of_leaks(index, text, "the test will flatter the scorer")
    return text


def _tuning_seconds(settings: TrainSettings) -> float | None:
    minutes = settings.recipe.max_minutes
    return minutes and min(60 * minutes * _SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING)


def _tune_scorer(
    settings: TrainSettings,
    stored: StoredModel,
    text: CountedText,
    sets: Sets,
    loader: Loader,
    world: World,
    folder: Path,
) -> AnyDecoder:
    """The decoder for the tests: with the new scorer, or with none if it does not help."""
    dev = sets.dev
    assert dev
    began, seconds = time.monotonic(), _tuning_seconds(settings)
    audio_seconds = int(dev.samples.sum()) / stored.description.features.sample_rate
    share = (seconds or _MOST_SECONDS_FOR_TUNING) * _AUDIO_FOR_A_SECOND_OF_TUNING / audio_seconds
    budget = evaluation_budget(stored.description, settings.batches.test_batch_size)
    evaluator = Evaluator(loader, World(world.device), budget, math.ceil(share * len(dev)))
    emissions = evaluator.emissions(restore_network(stored).to(world.device), dev)
    samples = [Sample(frames.copy(), dev.row(n).transcript or "") for n, frames, _ in emissions]
    if not samples:
        raise InputError("No row of --dev_files can be read any more. Is its disk still there?")
    target, left = folder / TUNED_SCORER, seconds and seconds - (time.monotonic() - began)
    if make_scorer(text, samples, target, settings.decoder.beam_width, left):
        return make_decoder(stored.description, replace(settings.decoder, scorer=target))
    target.unlink(missing_ok=True)
    return make_decoder(stored.description, settings.decoder)


def _finishing_seconds(
    settings: TrainSettings,
    sets: Sets,
    decoder: AnyDecoder | None,
    loader: Loader,
    world: World,
    network: Network,
) -> float:
    """How long the last validation and `_finish` will take, from the time that a few rows do."""
    scored = [index for index in (*sets.tests, sets.dev, *sets.metrics) if index]
    seconds = sum(parameter.numel() for parameter in network.parameters()) / _WEIGHTS_A_SECOND
    seconds += _SECONDS_TO_EXPORT * bool(settings.export.export_dir)
    if not (scored and decoder):
        return seconds
    budget = evaluation_budget(network.description, settings.batches.test_batch_size)
    few = Evaluator(loader, World(world.device), budget, _ROWS_TIMED)
    began = time.monotonic()
    emissions = list(few.emissions(network, scored[0]))
    ran = time.monotonic()
    decoder.decode_batch([log_probs for _, log_probs, _ in emissions])
    running, decoding = ran - began, time.monotonic() - ran
    if settings.data.scorer_text:
        seconds, decoding = seconds + (_tuning_seconds(settings) or 0), decoding * _COST_OF_A_SCORER
    timed = max(sum(int(scored[0].samples[row]) for row, _, _ in emissions), 1)
    seconds += running * sum(int(index.samples.sum()) for index in scored) / timed
    return seconds + decoding * sum(int(index.samples.sum()) for index in sets.tests) / timed


def _finish(
    settings: TrainSettings,
    stored: StoredModel,
    history: Sequence[Mapping[str, float]],
    sets: Sets,
    decoder: AnyDecoder,
    loader: Loader,
    world: World,
    report: Path | None,
) -> TrainResult:
    results = _run_tests(settings, stored, sets.tests, decoder, loader, world)
    if report:
        _write_report(report, stored.description, history, results)
    exported = []
    if settings.export.export_dir:
        formats = _default_formats(stored.description)
        used = decoder.scorer.path if decoder.scorer else None
        packed, tuned = (used, None) if settings.decoder.scorer else (None, used)
        exported = export_model(stored, settings.export, formats, packed, tuned)
    if settings.output.one_shot_infer:
        print(_transcribe_once(stored, settings.output.one_shot_infer, decoder))
    tests = tuple(
        TestScores(r.name, r.wer, r.cer, r.loss, len(r.rows), r.left_out) for r in results
    )
    return TrainResult(stored.source, tuple(history), tests, tuple(exported))


def _derive(settings: TrainSettings, rules: TextRules) -> Alphabet:
    alphabet = derive_alphabet(settings.data.train_files, rules)
    file = RunFolder.of(settings.checkpoints).path / "derived-alphabet.txt"
    write_atomically(file, alphabet.to_text())
    note(f"Derived an alphabet of {len(alphabet)} labels from the training text: {file}")
    return alphabet


def _write_augmented(settings: TrainSettings, sets: Sets, augmenter: Augmenter) -> None:
    from deepspeech_pt.dataloading.augmentation.preview import write_samples

    assert sets.train and settings.output.write_augmented
    write_samples(sets.train, augmenter, settings.output.write_augmented, _AUGMENTED_CLIPS_WRITTEN)


def _default_formats(description: ModelDescription) -> tuple[Format, ...]:
    return ("onnx", "pb") if "pb" in description.architecture.export_formats else ("onnx",)


def _run_tests(
    settings: TrainSettings,
    stored: StoredModel,
    tests: Sequence[CorpusIndex],
    decoder: AnyDecoder,
    loader: Loader,
    world: World,
) -> list[SetResult]:
    if not tests:
        return []
    network = restore_network(stored).to(world.device)
    budget = evaluation_budget(stored.description, settings.batches.test_batch_size)
    evaluator = Evaluator(loader, World(world.device), budget)
    plain = None
    if settings.data.scorer_text and decoder.scorer:
        plain = make_decoder(stored.description, settings.decoder)
    results = []
    for file, index in zip(settings.data.test_files, tests, strict=True):
        result = score_rows(index, evaluator.emissions(network, index), decoder, plain)
        if not result.rows:
            raise InputError(f"No row of {file} can be read any more. Is its disk still there?")
        results.append(replace(result, name=str(file)))
        print_report(results[-1], settings.report)
    if settings.report.test_output_file:
        write_json(results, settings.report.test_output_file)
    return results


def _write_report(
    path: Path,
    description: ModelDescription,
    history: Sequence[Mapping[str, float]],
    results: Sequence[SetResult],
) -> None:
    from deepspeech_pt.evaluation.html_report import write_html_report

    write_html_report(path, description, history, results)
    note(f"Report: {path}")


def _transcribe_once(stored: StoredModel, recording: Path, decoder: AnyDecoder) -> str:
    from deepspeech_pt.inference.acoustic import AcousticModel
    from deepspeech_pt.inference.pauses import Segment
    from deepspeech_pt.inference.recogniser import Recogniser

    samples = load(Clip(recording), stored.description.features.sample_rate)
    (result,) = Recogniser(AcousticModel(stored), decoder).recognise([Segment(samples)])
    return result.transcripts[0].text
