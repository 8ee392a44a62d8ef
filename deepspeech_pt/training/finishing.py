"""What is done with trained weights: tuning a scorer, the tests, the report and the export."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, verbosity
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint, read_description
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.index import CorpusIndex, subset
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.dataloading.sampler import Budget
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.evaluation.report import next_steps, print_next_steps, print_report, write_json
from deepspeech_pt.evaluation.results import Emission, SetResult, score_rows
from deepspeech_pt.evaluation.tuning import (
    OVERTRUST,
    Sample,
    ScorerDraft,
    draft_scorer,
    make_scorer,
    warn_of_leaks,
)
from deepspeech_pt.export.exporter import check_export, export_model
from deepspeech_pt.export.settings import Format
from deepspeech_pt.models.network import Network, restore_network
from deepspeech_pt.scorer.settings import TUNED_SCORER
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.data import Sets
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.encoding import SECONDS_AT_ONCE
from deepspeech_pt.training.schedule import Deadline
from deepspeech_pt.training.settings import TrainSettings
from deepspeech_pt.training.validation import Evaluator, evaluation_budget

_ROWS_TIMED = 8
_SECONDS_TO_EXPORT = 5  # and a second for each of these many weights, to save and export them:
_WEIGHTS_A_SECOND = 5e6
_SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING = 0.03, 30  # of --max_minutes
_AUDIO_FOR_A_SECOND_OF_TUNING = 40  # seconds of dev rows, which leave time for some 30 trials
_UNSEEN_IN_A_SMALL_TEXT = 0.1  # of the words of new speech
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


def check_finishing(
    settings: TrainSettings, description: ModelDescription, folder: Path | None
) -> AnyDecoder:
    """A bad scorer or export setting is found here, before the work that it would waste.

    `folder` is the run's, unless any scorer that was tuned there is another run's.
    """
    check_export(description, settings.export, _default_formats(description))
    earlier = None if settings.tunes_scorer else folder
    return make_decoder(description, settings.decoder, earlier, only_tuned=True)


class Finisher:
    """The main rank's alone. It is made before training, so that bad text is named early."""

    def __init__(
        self,
        settings: TrainSettings,
        description: ModelDescription,
        sets: Sets,
        folder: Path,
        device: torch.device,
        decoder: AnyDecoder,
    ) -> None:
        """`decoder` is from `check_finishing`."""
        self._settings, self._description, self._sets = settings, description, sets
        self._folder, self._device, self._decoder = folder, device, decoder
        self._draft = self._draft_scorer() if settings.data.scorer_text else None
        unseen = self._draft.text.unseen_share if self._draft else 0
        self.wants_more_text = unseen > _UNSEEN_IN_A_SMALL_TEXT

    def finish(
        self,
        stored: StoredModel,
        loader: Loader,
        history: Sequence[Mapping[str, float]],
        report: Path | None,
    ) -> TrainResult:
        settings, decoder, results = self._settings, self._decoder, []
        if self._draft or self._sets.tests:
            network = restore_network(stored).to(self._device)
            decoder = self.best_decoder(network, loader)
            results = self._test(network, loader, decoder, self._trained_rules(stored))
            print_next_steps(next_steps(stored.description, history, results) if results else [])
        if report:
            from deepspeech_pt.evaluation.html_report import write_html_report

            write_html_report(
                report, stored.description, history, results, settings.data.train_files
            )
            note(f"Report: {report}")
        exported = []
        if settings.export.export_dir:
            formats = _default_formats(stored.description)
            exported = export_model(
                stored, settings.export, formats, decoder.scorer, settings.decoder, results
            )
        if settings.output.one_shot_infer:
            print(_transcribe_once(stored, settings.output.one_shot_infer, decoder))
        tests = tuple(
            TestScores(r.name, r.wer, r.cer, r.loss, len(r.rows), r.left_out) for r in results
        )
        return TrainResult(stored.source, tuple(history), tests, tuple(exported))

    def add_scorer_text(self, manifest: Path) -> None:
        """Model-labelled rows know more words than a small text does, for all their errors."""
        if self.wants_more_text:
            self._draft = self.draft_with(manifest)
            note("The scorer's text is small, so the model-labelled rows are added to it.")

    def draft_with(self, more_text: Path) -> ScorerDraft:
        with verbosity(logging.ERROR):
            return self._draft_scorer(more_text)

    def seconds_needed(self, loader: Loader, network: Network) -> float:
        """For the last validation and `finish`, from the time that a few rows take."""
        sets = self._sets
        scored = [index for index in (*sets.tests, sets.dev, *sets.metrics) if index]
        seconds = sum(parameter.numel() for parameter in network.parameters()) / _WEIGHTS_A_SECOND
        seconds += _SECONDS_TO_EXPORT * bool(self._settings.export.export_dir)
        if not scored:
            return seconds
        # Rows of about the mean length, which like a whole set's batches have little padding.
        lengths = scored[0].samples
        typical = np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:_ROWS_TIMED]
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            sample = subset([(scored[0], typical.tolist())], scored[0].name, Path(scratch))
            began = time.monotonic()
            emissions = list(self.emissions(network, loader, sample))
            ran = time.monotonic()
        self._decoder.decode_batch([log_probs for _, log_probs, _ in emissions])
        running, decoding = ran - began, time.monotonic() - ran
        if self._draft:
            seconds, decoding = seconds + (self._tuning_seconds or 0), decoding * _COST_OF_A_SCORER
        timed = max(sum(int(lengths[typical[row]]) for row, _, _ in emissions), 1)
        if sets.tests and network.description.architecture.encodes_once:
            scored = list(sets.tests)  # the others are encoded already
        seconds += running * sum(int(index.samples.sum()) for index in scored) / timed
        return seconds + decoding * sum(int(index.samples.sum()) for index in sets.tests) / timed

    def best_decoder(
        self, network: Network, loader: Loader, draft: ScorerDraft | None = None
    ) -> AnyDecoder:
        """With --scorer_text this tunes a scorer for the network, and uses it if it helps."""
        draft, dev = draft or self._draft, self._sets.dev
        if not (draft and dev):
            return self._decoder
        began, seconds, flags = time.monotonic(), self._tuning_seconds, self._settings.decoder
        audio = int(dev.samples.sum()) / self._description.features.sample_rate
        share = (seconds or _MOST_SECONDS_FOR_TUNING) * _AUDIO_FOR_A_SECOND_OF_TUNING / audio
        emissions = self.emissions(network, loader, dev, math.ceil(share * len(dev)))
        samples = [Sample(frames.copy(), dev.row(n).transcript or "") for n, frames, _ in emissions]
        if not samples:
            raise InputError("No row of --dev_files can be read any more. Is its disk still there?")
        target, left = self._folder / TUNED_SCORER, seconds and seconds - (time.monotonic() - began)
        if make_scorer(draft, samples, flags.beam_width, left):
            return make_decoder(self._description, replace(flags, scorer=target))
        target.unlink(missing_ok=True)
        return self._decoder

    def emissions(
        self, network: Network, loader: Loader, index: CorpusIndex, most_rows: int | None = None
    ) -> Iterator[Emission]:
        features, most = self._description.features, None
        if features.kind == "waveform" and self._device.type == "cpu":
            most = Budget(samples=SECONDS_AT_ONCE["cpu"] * features.sample_rate)
        budget = evaluation_budget(self._description, self._settings.batches.test_batch_size, most)
        return Evaluator(loader, World(self._device), budget, most_rows).emissions(network, index)

    @property
    def _tuning_seconds(self) -> float | None:
        minutes = self._settings.recipe.max_minutes
        return minutes and min(60 * minutes * _SHARE_FOR_TUNING, _MOST_SECONDS_FOR_TUNING)

    def _draft_scorer(self, *more: Path) -> ScorerDraft:
        files = [*expand_patterns(self._settings.data.scorer_text), *more]
        draft = draft_scorer(
            files, self._sets.train, self._description, self._folder / TUNED_SCORER
        )
        assert self._sets.dev
        warn_of_leaks(self._sets.dev, draft.scorer, OVERTRUST)
        for index in self._sets.tests:
            warn_of_leaks(index, draft.scorer, "the test will flatter the scorer")
        return draft

    def _trained_rules(self, stored: StoredModel) -> TextRules:
        """Flags may have replaced them in `stored`."""
        if not self._settings.model.text.text_replacements:
            return stored.description.text_rules
        is_ours = holds_checkpoint(stored.source)
        return read_description(stored.source).text_rules if is_ours else TextRules()

    def _test(
        self, network: Network, loader: Loader, decoder: AnyDecoder, trained: TextRules
    ) -> list[SetResult]:
        settings, rules, results = self._settings, self._description.text_rules, []
        plain = None if decoder is self._decoder else self._decoder
        for file, index in zip(settings.data.test_files, self._sets.tests, strict=True):
            result = score_rows(index, self.emissions(network, loader, index), decoder, plain)
            if not result.rows:
                raise InputError(f"No row of {file} can be read any more. Is its disk still there?")
            result = result.rescored(settings.report.replacements(), rules, trained)
            results.append(replace(result, name=str(file)))
            print_report(results[-1], settings.report)
        if results and settings.report.test_output_file:
            write_json(results, settings.report.test_output_file)
        return results


def deadline_for(
    settings: TrainSettings,
    started: float,
    finisher: Finisher | None,
    loader: Loader,
    part: float = 1.0,
) -> Deadline | None:
    """Only the main rank has a finisher, and only its clock counts."""

    def finishing_seconds(network: Network) -> float:
        return finisher.seconds_needed(loader, network) if finisher else 0

    minutes = settings.recipe.max_minutes
    return Deadline(minutes, started, finishing_seconds, part) if minutes else None


def _default_formats(description: ModelDescription) -> tuple[Format, ...]:
    return ("onnx", "pb") if "pb" in description.architecture.export_formats else ("onnx",)


def _transcribe_once(stored: StoredModel, recording: Path, decoder: AnyDecoder) -> str:
    from deepspeech_pt.inference.acoustic import AcousticModel
    from deepspeech_pt.inference.pauses import Segment
    from deepspeech_pt.inference.recogniser import Recogniser

    samples = load(Clip(recording), stored.description.features.sample_rate)
    (result,) = Recogniser(AcousticModel(stored), decoder).recognise([Segment(samples)])
    return result.transcripts[0].text
