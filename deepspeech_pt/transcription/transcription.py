"""Transcribes many recordings of any length, in batches and in order."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import Advance, note, progress, warn
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import Recogniser, segment_of
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.transcript import Transcript
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.lines import lines_of
from deepspeech_pt.transcription.output_names import output_paths
from deepspeech_pt.transcription.recordings import Recording, find_recordings, names_one_recording
from deepspeech_pt.transcription.settings import OutputSettings
from deepspeech_pt.transcription.writing import write_transcript

_MOST_SECONDS_PER_BATCH = 120


@dataclass
class _Job:
    recording: Recording
    target: Path | None  # None is standard output
    transcript: Transcript


_Task = tuple[Recording, Path | None] | InputError
_Step = tuple[_Job, SpeechSegment | None] | InputError  # no segment: the recording has ended


def check_output(paths: Sequence[Path], output: OutputSettings) -> None:
    if output.output_dir:
        require_writable_folder(output.output_dir, "--output_dir")
    elif format_named(output.format).has_lines and not names_one_recording(paths):
        raise InputError(
            f"--output_format {output.format} needs a file for each recording. Give --output_dir."
        )


def transcribe_files(
    recogniser: Recogniser,
    paths: Sequence[Path],
    output: OutputSettings,
    pauses: PauseSettings,
    batch_size: int,
) -> int:
    """Returns how many recordings failed or were damaged. If all fail, that is an error."""
    is_single = names_one_recording(paths)
    folder = output.output_dir
    tasks, kept = _tasks(paths, output)
    done = failed = damaged = 0
    with progress("Transcribing", None) as advance:
        steps = _steps(tasks, recogniser.sample_rate, pauses)
        for job in _finished(recogniser, steps, output, pauses, batch_size, advance):
            if isinstance(job, InputError):
                if is_single:
                    raise job
                warn(str(job))
                failed += 1
            elif job.target and _is_kept(job.target, output):  # made while the job was running
                kept.append(job.target)
            else:
                _write(job, output, is_single)
                done += 1
                damaged += bool(job.recording.faults)
    if not done and not kept:
        raise InputError("No recording could be transcribed. See the warnings above.")
    if failed or folder:
        where = f" into {folder}" if folder else ""
        note(f"Transcribed {done} of {done + failed + len(kept)} recordings{where}.")
    if kept:
        others = f" and {len(kept) - 1:,} more that were" if kept[1:] else ", which was"
        note(f"Kept {kept[0]}{others} there already. To transcribe again, give --overwrite.")
    return failed + damaged


def _tasks(paths: Sequence[Path], output: OutputSettings) -> tuple[Iterable[_Task], list[Path]]:
    """What is to be transcribed, and the files that are kept instead."""
    found = _with_distinct_ids(find_recordings(paths))
    if not output.output_dir:
        return (each if isinstance(each, InputError) else (each, None) for each in found), []
    listed = list(found)
    recordings = [each for each in listed if isinstance(each, Recording)]
    inputs = expand_patterns(paths)
    suffix = format_named(output.format).suffix
    targets = output_paths(recordings, output.output_dir, suffix, inputs)
    tasks: list[_Task] = [each for each in listed if isinstance(each, InputError)]
    kept = []
    for target, recording in dict(zip(targets, recordings, strict=True)).items():
        if _is_kept(target, output):
            kept.append(target)
        else:
            tasks.append((recording, target))
    return tasks, kept


def _with_distinct_ids(found: Iterable[Recording | InputError]) -> Iterator[Recording | InputError]:
    counts: Counter[str] = Counter()
    for each in found:
        if isinstance(each, InputError):
            yield each
            continue
        counts[name := each.utterance_id] += 1
        yield each if counts[name] == 1 else replace(each, utterance_id=f"{name}#{counts[name]}")


def _is_kept(target: Path, output: OutputSettings) -> bool:
    """Someone may have corrected it, or it may be the recording's true transcript."""
    return not output.overwrite and os.path.lexists(target)


def _steps(tasks: Iterable[_Task], rate: int, pauses: PauseSettings) -> Iterator[_Step]:
    for task in tasks:
        if isinstance(task, InputError):
            yield task
            continue
        recording, target = task
        job = _Job(recording, target, Transcript(audio=recording.clip))
        try:
            for segment in split_at_pauses(_timed_blocks(job, rate), rate, pauses):
                yield job, segment
            yield job, None
        except InputError as error:
            yield InputError(f"{recording.place}: {error}") if recording.place else error


def _timed_blocks(job: _Job, rate: int) -> Iterator[Floats]:
    for block in job.recording.blocks(rate):
        job.transcript.duration += len(block) / rate
        yield block


def _finished(
    recogniser: Recogniser,
    steps: Iterable[_Step],
    output: OutputSettings,
    pauses: PauseSettings,
    batch_size: int,
    advance: Advance,
) -> Iterator[_Job | InputError]:
    format, rate = format_named(output.format), recogniser.sample_rate
    n_best = output.candidate_transcripts if format.has_alternatives else 1
    for batch, segments in _batches(steps, batch_size, _MOST_SECONDS_PER_BATCH * rate):
        results = iter(recogniser.recognise(segments, n_best))
        for step in batch:
            if isinstance(step, InputError):
                yield step
            elif step[1] is None:
                advance()
                yield step[0]
            else:
                (job, heard), result = step, next(results)
                job.transcript.segments += (
                    lines_of(result, heard, rate, pauses)
                    if format.has_lines
                    else [segment_of(result)]
                )
                advance(0, f"{job.recording.clip}, minute {step[1].start / rate / 60:.0f}")


def _batches(
    steps: Iterable[_Step], most_segments: int, most_samples: int
) -> Iterator[tuple[list[_Step], list[SpeechSegment]]]:
    batch: list[_Step] = []
    segments: list[SpeechSegment] = []
    for step in steps:
        if not isinstance(step, InputError) and step[1] is not None:
            held = sum(len(segment.samples) for segment in segments)
            if len(segments) == most_segments or held >= most_samples:
                yield batch, segments
                batch, segments = [], []
            segments.append(step[1])
        batch.append(step)
    yield batch, segments


def _write(job: _Job, output: OutputSettings, is_single: bool) -> None:
    name = None if is_single or job.target else str(job.recording.clip)
    options = WriteOptions(name, extended=output.extended, utterance_id=job.recording.utterance_id)
    write_transcript(job.transcript, format_named(output.format), job.target, options)
