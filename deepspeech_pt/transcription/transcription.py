"""Transcribes many recordings of any length, in batches and in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.clip import channel_name
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import Advance, note, progress, warn
from deepspeech_pt.corpus.manifests import expand_patterns
from deepspeech_pt.inference.pauses import SpeechSegment, split_at_pauses
from deepspeech_pt.inference.recogniser import Recogniser, segment_of
from deepspeech_pt.inference.rewriting import Rewriter
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.inference.transcript import Segment, Transcript
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.lines import lines_of
from deepspeech_pt.transcription.output_names import output_paths
from deepspeech_pt.transcription.recordings import Recording, find_recordings, names_one_recording
from deepspeech_pt.transcription.rttm import Diarization, SpeakerTurn, attributed
from deepspeech_pt.transcription.settings import OutputSettings
from deepspeech_pt.transcription.writing import rewriter_for, write_transcript

_MOST_SECONDS_PER_BATCH = 120


@dataclass
class _Job:
    recording: Recording
    target: Path | None  # None is standard output
    turns: list[SpeakerTurn] | None
    segments: dict[int | None, list[Segment]]  # by channel
    duration: float = 0.0

    @property
    def has_speakers(self) -> bool:
        return bool(self.turns) or None not in self.segments

    def transcript(self, rewrite: Rewriter) -> Transcript:
        segments: list[Segment] = []
        for channel, own in self.segments.items():
            named = (replace(each, speaker=channel_name(channel)) for each in own)
            segments += attributed(own, self.turns) if self.turns else named
        segments.sort(key=lambda segment: segment.start_time)
        return Transcript(rewrite(segments), self.duration, self.recording.clip)


class _Step(NamedTuple):
    job: _Job
    channel: int | None = None
    heard: SpeechSegment | None = None  # None: the recording has ended


_Task = tuple[Recording, Path | None] | InputError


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
    folder, rewrite = output.output_dir, rewriter_for(recogniser.acoustic, output)
    diarization = Diarization(output.rttm) if output.rttm else None
    tasks, kept = _tasks(paths, output)
    done = failed = damaged = 0
    with progress("Transcribing", None) as advance:
        start = partial(_job, output=output, diarization=diarization, is_single=is_single)
        steps = _steps(tasks, start, recogniser.sample_rate, pauses)
        for job in _finished(recogniser, steps, output, pauses, batch_size, advance):
            if isinstance(job, InputError):
                if is_single:
                    raise job
                warn(str(job))
                failed += 1
            elif job.target and _is_kept(job.target, output):  # made while the job was running
                kept.append(job.target)
            else:
                _write(job, rewrite, output, is_single)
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


def _job(
    recording: Recording,
    target: Path | None,
    output: OutputSettings,
    diarization: Diarization | None,
    is_single: bool,
) -> _Job:
    turns = diarization.turns_of(recording, is_single) if diarization else None
    channels = recording.channels(output.speakers)
    if channels != [None] and output.speakers != "channels":
        note(
            f"{recording.clip}: its channels hold different voices, so each is transcribed alone. "
            "--speakers none mixes them."
        )
    return _Job(recording, target, turns, {channel: [] for channel in channels})


def _steps(
    tasks: Iterable[_Task],
    start: Callable[[Recording, Path | None], _Job],
    rate: int,
    pauses: PauseSettings,
) -> Iterator[_Step | InputError]:
    for task in tasks:
        if isinstance(task, InputError):
            yield task
            continue
        try:
            job = start(*task)
            for channel in job.segments:
                for segment in split_at_pauses(_timed_blocks(job, channel, rate), rate, pauses):
                    yield _Step(job, channel, segment)
            yield _Step(job)
        except InputError as error:
            yield task[0].placed(error)


def _timed_blocks(job: _Job, channel: int | None, rate: int) -> Iterator[Floats]:
    job.duration = 0.0
    for block in job.recording.blocks(rate, channel):
        job.duration += len(block) / rate
        yield block


def _finished(
    recogniser: Recogniser,
    steps: Iterable[_Step | InputError],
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
            elif step.heard is None:
                advance()
                yield step.job
            else:
                (job, channel, heard), result = step, next(results)
                job.segments[channel] += (  # speakers may take turns within a short clip
                    lines_of(result, heard, rate, pauses)
                    if format.has_lines or job.has_speakers
                    else [segment_of(result)]
                )
                advance(0, f"{job.recording.clip}, minute {step.heard.start / rate / 60:.0f}")


def _batches(
    steps: Iterable[_Step | InputError], most_segments: int, most_samples: int
) -> Iterator[tuple[list[_Step | InputError], list[SpeechSegment]]]:
    batch: list[_Step | InputError] = []
    segments: list[SpeechSegment] = []
    for step in steps:
        if not isinstance(step, InputError) and step.heard is not None:
            held = sum(len(segment.samples) for segment in segments)
            if len(segments) == most_segments or held >= most_samples:
                yield batch, segments
                batch, segments = [], []
            segments.append(step.heard)
        batch.append(step)
    yield batch, segments


def _write(job: _Job, rewrite: Rewriter, output: OutputSettings, is_single: bool) -> None:
    name = None if is_single or job.target else str(job.recording.clip)
    options = WriteOptions(name, extended=output.extended, utterance_id=job.recording.utterance_id)
    write_transcript(job.transcript(rewrite), format_named(output.format), job.target, options)
