"""Pairs recordings with texts and names the outputs, so that mistakes are found at once."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.atomic import protect, require_writable_file, require_writable_folder
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs
from deepspeech_pt.transcription.aligning.texts import DOCUMENT_SUFFIXES, SUBTITLE_SUFFIXES
from deepspeech_pt.transcription.formats import format_named
from deepspeech_pt.transcription.recordings import Recording, find_recordings, names_one_recording


class AlignmentJob(NamedTuple):
    audio: Clip
    text: Path
    files: dict[str, Path]  # by format


@dataclass(frozen=True)
class AlignmentPlan:
    jobs: list[AlignmentJob | InputError]
    is_single: bool
    shares_text: bool  # the recordings are the parts of one book
    outputs: AlignmentOutputs
    manifest: Path | None


def plan_alignment(
    audio: Sequence[Path], text: Path | None, outputs: AlignmentOutputs
) -> AlignmentPlan:
    is_single, folder = names_one_recording(audio), outputs.output_dir
    asked = {*outputs.output_format, *["json"] * outputs.json}
    if not folder and (len(asked) > 1 or "csv" in asked or (asked - {"json"} and not is_single)):
        raise InputError("This --output_format needs files of its own. Give --output_dir.")
    if text and not text.exists():
        raise InputError(f"The text {text} does not exist. Check --text.")
    jobs = [
        found if isinstance(found, InputError) else _job(found, text, outputs)
        for found in find_recordings(audio)
    ]
    if shares_text := bool(text and not is_single and not text.is_dir()):
        jobs.sort(key=_reading_order)
    if is_single and isinstance(jobs[0], InputError):
        raise jobs[0]
    targets = [file for job in jobs if isinstance(job, AlignmentJob) for file in job.files.values()]
    manifest = None
    if folder and "csv" in outputs.formats:
        manifest = folder / f"{audio[0].stem if is_single else 'aligned'}.csv"
        targets += [manifest, left_out_path(manifest)]
    if folder:
        require_writable_folder(folder, "--output_dir")
    names = Counter(str(target).casefold() for target in targets)
    for target in targets:
        require_writable_file(target, "--output_dir")
        if names[str(target).casefold()] > 1:
            raise InputError(f"Two recordings would both be written to {target}. Rename one.")
        if os.path.lexists(target) and not outputs.overwrite:
            raise InputError(f"{target} exists. Choose another --output_dir, or give --overwrite.")
    return AlignmentPlan(jobs, is_single, shares_text, outputs, manifest)


def _job(
    recording: Recording, text: Path | None, outputs: AlignmentOutputs
) -> AlignmentJob | InputError:
    audio = recording.clip.path
    if recording.place:
        raise InputError(f"{recording.place}: --audio takes recordings, not a manifest of them.")
    if not audio.is_file():
        problem = "is not a file" if audio.exists() else "does not exist"
        return InputError(f"The recording {audio} {problem}. Check --audio.")
    if not text or text.is_dir():
        if isinstance(found := _text_of(recording, text), InputError):
            return found
        text = found
    protect(audio, "a recording")
    protect(text, "a text")
    base = (outputs.output_dir or Path()) / recording.output
    files = {
        name: base.with_suffix(".jsonl" if name == "json" else format_named(name).suffix)
        for name in outputs.formats
        if name != "csv"
    }
    return AlignmentJob(recording.clip, text, files)


def _text_of(recording: Recording, folder: Path | None) -> Path | InputError:
    """Subtitles beside a recording may be a model's, so only those in a named folder count."""
    audio = recording.clip.path
    name = folder / recording.output if folder else audio
    plain = [name.with_suffix(suffix) for suffix in (".txt", ".TXT", f"{name.suffix}.txt")]
    if text := next(filter(Path.is_file, plain), None):
        return text
    suffixes = DOCUMENT_SUFFIXES + (SUBTITLE_SUFFIXES if folder else ())
    spellings = ([name.with_suffix(s), name.with_suffix(s.upper())] for s in suffixes)
    found = [path for paths in spellings if (path := next(filter(Path.is_file, paths), None))]
    if len(found) > 1:
        return InputError(
            f"Both {found[0]} and {found[1]} could be the text of {audio}. Choose one with --text."
        )
    if not found:
        return InputError(f"{audio} has no text. Save it as {plain[0]}, or give --text.")
    return found[0]


def _reading_order(job: AlignmentJob | InputError) -> list[str]:
    """Part 2 comes before part 10."""
    name = str(job.audio) if isinstance(job, AlignmentJob) else ""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def left_out_path(manifest: Path) -> Path:
    return manifest.with_suffix(".left-out.tsv")
