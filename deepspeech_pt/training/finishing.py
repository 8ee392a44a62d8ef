"""What is done with trained weights: the tests, the report and the export."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.dataloading.loader import Loader
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.evaluation.report import print_report, write_json
from deepspeech_pt.evaluation.results import SetResult, score_rows
from deepspeech_pt.export.settings import Format
from deepspeech_pt.models.interface import restore_network
from deepspeech_pt.training.scoring import Scoring, scoring_budget
from deepspeech_pt.training.settings import TrainSettings
from deepspeech_pt.training.team import Team


def default_formats(description: ModelDescription) -> tuple[Format, ...]:
    return ("onnx", "pb") if description.architecture.has_legacy_formats else ("onnx",)


def run_tests(
    settings: TrainSettings,
    stored: StoredModel,
    tests: Sequence[CorpusIndex],
    decoder: AnyDecoder,
    loader: Loader,
    team: Team,
) -> list[SetResult]:
    if not tests:
        return []
    network = restore_network(stored).to(team.device)
    budget = scoring_budget(stored.description, settings.batches.test_batch_size)
    scoring = Scoring(loader, Team(team.device), budget)
    results = []
    for file, index in zip(settings.data.test_files, tests, strict=True):
        result = score_rows(index, scoring.emissions(network, index), decoder)
        if not result.rows:
            raise InputError(f"No row of {file} can be read any more. Is its disk still there?")
        results.append(replace(result, name=str(file)))
        print_report(results[-1], settings.report)
    if settings.report.test_output_file:
        write_json(results, settings.report.test_output_file)
    return results


def write_report(
    path: Path,
    description: ModelDescription,
    history: Sequence[Mapping[str, float]],
    results: Sequence[SetResult],
) -> None:
    from deepspeech_pt.evaluation.html_report import write_html_report

    write_html_report(path, description, history, results)
    note(f"Report: {path}")


def transcribe_once(stored: StoredModel, recording: Path, decoder: AnyDecoder) -> str:
    from deepspeech_pt.inference.acoustic import acoustic_model_of
    from deepspeech_pt.inference.pauses import Segment
    from deepspeech_pt.inference.recogniser import Recogniser

    samples = load(Clip(recording), stored.description.features.sample_rate)
    (result,) = Recogniser(acoustic_model_of(stored), decoder).recognise([Segment(samples)])
    return result.transcripts[0].text
