"""Aligns recordings with their untimed texts, and writes training rows, subtitles and tiers."""

import csv
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.atomic import (
    all_or_none,
    protect,
    require_writable_file,
    require_writable_folder,
    write_atomically,
)
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.alignment import Alignment, TimedWord, align
from deepspeech_pt.inference.settings import AlignmentOutputs
from deepspeech_pt.text.files import read_text
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.transcription import subtitles
from deepspeech_pt.transcription.recordings import Recording, find_recordings, names_one_recording
from deepspeech_pt.transcription.subtitles import Utterance, Word, timed_text

_SUFFIXES = {"json": ".jsonl", **subtitles.SUFFIXES}
_REASONS = {
    "not_spoken": "not found in the recording",
    "alphabet": "with words that the alphabet cannot spell",
    "unsure": "below --min_confidence",
    "no_pause": "with no pause to cut in",
    "too_long": "with no pause for longer than --max_clip_seconds",
}


class _Job(NamedTuple):
    audio: Clip
    text: Path
    files: dict[str, Path]  # by format


@dataclass(frozen=True)
class Plan:
    jobs: list[_Job | InputError]
    is_single: bool
    outputs: AlignmentOutputs
    manifest: Path | None


class Cut(NamedTuple):
    """A training row, or what would have been one but for the `reason`."""

    line: int  # from 1
    text: str
    start: float | None = None
    end: float | None = None
    confidence: float | None = None
    reason: str = ""


def plan_alignment(audio: Sequence[Path], text: Path | None, outputs: AlignmentOutputs) -> Plan:
    """Pairs recordings with texts and names the outputs, so that mistakes are found at once."""
    is_single, folder = names_one_recording(audio), outputs.output_dir
    asked = {*outputs.output_format, *["json"] * outputs.json}
    if not folder and (len(asked) > 1 or "csv" in asked or (asked - {"json"} and not is_single)):
        raise InputError("This --output_format needs files of its own. Give --output_dir.")
    if text and not is_single and not text.is_dir():
        raise InputError(f"--text {text} is no folder. Several recordings need a NAME.txt each.")
    jobs = [
        found if isinstance(found, InputError) else _job(found, text, outputs)
        for found in find_recordings(audio)
    ]
    if is_single and isinstance(jobs[0], InputError):
        raise jobs[0]
    targets = [file for job in jobs if isinstance(job, _Job) for file in job.files.values()]
    manifest = None
    if folder and "csv" in outputs.formats:
        manifest = folder / f"{audio[0].stem if is_single else 'aligned'}.csv"
        targets += [manifest, _left_out_path(manifest)]
    if folder:
        require_writable_folder(folder, "--output_dir")
    names = Counter(str(target).casefold() for target in targets)
    for target in targets:
        require_writable_file(target, "--output_dir")
        if names[str(target).casefold()] > 1:
            raise InputError(f"Two recordings would both be written to {target}. Rename one.")
        if os.path.lexists(target) and not outputs.overwrite:
            raise InputError(f"{target} exists. Choose another --output_dir, or give --overwrite.")
    return Plan(jobs, is_single, outputs, manifest)


def _job(recording: Recording, text: Path | None, outputs: AlignmentOutputs) -> _Job | InputError:
    audio = recording.clip.path
    if recording.place:
        raise InputError(f"{recording.place}: --audio takes recordings, not a manifest of them.")
    if not audio.is_file():
        problem = "is no file, and must be read twice" if audio.exists() else "does not exist"
        return InputError(f"The recording {audio} {problem}. Check --audio.")
    if not text or text.is_dir():
        name = text / recording.output if text else audio
        names = [name.with_suffix(suffix) for suffix in (".txt", ".TXT", f"{name.suffix}.txt")]
        if not (text := next(filter(Path.is_file, names), None)):
            return InputError(f"{audio} has no text. Save it as {names[0]}, or give --text.")
    elif not text.exists():
        return InputError(f"The text {text} does not exist. Check --text.")
    protect(audio, "a recording")
    protect(text, "a text")
    base = (outputs.output_dir or Path()) / recording.output
    files = {name: base.with_suffix(_SUFFIXES[name]) for name in outputs.formats if name != "csv"}
    return _Job(recording.clip, text, files)


def align_files(acoustic: AcousticModel, plan: Plan) -> int:
    """Returns how many recordings failed. Each is reported; if all fail, that is an error."""
    done: list[tuple[_Job, list[Cut]]] = []
    seconds = 0.0
    with all_or_none():
        for number, job in enumerate(plan.jobs, 1):
            try:
                if isinstance(job, InputError):
                    raise job
                if not plan.is_single:
                    note(f"Recording {number} of {len(plan.jobs)}: {job.audio}")
                alignment = _aligned(acoustic, job)
            except InputError as error:
                if plan.is_single:
                    raise
                warn(str(error))
                continue
            _write(alignment, job, plan)
            done.append((job, cuts_of(alignment, acoustic.description, plan.outputs)))
            seconds += alignment.duration
        if not done:
            raise InputError("No recording could be aligned. See the warnings above.")
        if plan.manifest:
            _write_rows(plan.manifest, done)
    _summarise([cut for _, cuts in done for cut in cuts], seconds, plan)
    if failed := len(plan.jobs) - len(done):
        note(f"{failed} of {len(plan.jobs)} recordings could not be aligned.")
    return failed


def _aligned(acoustic: AcousticModel, job: _Job) -> Alignment:
    typed, description = read_text(job.text), acoustic.description
    if not any(map(str.isalnum, typed)):
        raise InputError(f"{job.text} has no words. Save the recording's text in it.")
    normalise = Normaliser(description.alphabet, replace(description.text_rules, normalize=True))
    letters = Counter(filter(str.isalpha, normalise(typed)))
    unknown = description.alphabet.unknown("".join(dict(letters.most_common())))
    if sum(letters[letter] for letter in unknown) > letters.total() / 2:
        raise InputError(
            f"The model's alphabet lacks much of {job.text}, such as {' '.join(unknown[:8])}. "
            "Use a model of that language and script."
        )
    recording = partial(blocks, job.audio, description.features.sample_rate)
    alignment = align(acoustic, recording, typed.split("\n"))
    if not alignment.speech:
        raise InputError(f"{job.audio} holds no speech. Check that it plays.")
    if not alignment.words:
        raise InputError(
            f"{job.text} does not match what is said in {job.audio}. Check that they belong "
            "together. If they do, the model cannot follow this speech yet: train it on more."
        )
    return alignment


def cuts_of(
    alignment: Alignment, description: ModelDescription, outputs: AlignmentOutputs
) -> list[Cut]:
    """The whole text, in order. Lines with no pause between them share a row."""
    normalise = Normaliser(description.alphabet, description.text_rules)
    cuts = []
    for words in _clips(alignment, outputs.max_clip_seconds, joins_lines=True):
        text, start, end = _utterance(alignment, words).text, words[0].start, words[-1].end
        confidence = min(word.confidence for word in words)
        faults = {
            "alphabet": description.alphabet.unknown(normalise(text)),
            "unsure": confidence < outputs.min_confidence,
            "no_pause": not (start.pause and end.pause),
            "too_long": end.cut - start.cut > outputs.max_clip_seconds,
        }
        reason = next(filter(faults.get, faults), "")
        cut = Cut(words[0].line + 1, text, start.cut, end.cut, confidence, reason)
        cuts.append((words[0].sentence, cut))
    found = {word.sentence for word in alignment.words}
    for number, (line, typed) in enumerate(alignment.sentences):
        if number not in found:
            text = alignment.typed[line][typed[0].start : typed[-1].stop]
            cuts.append((number, Cut(line + 1, text, reason="not_spoken")))
    return [cut for _, cut in sorted(cuts, key=lambda numbered: numbered[0])]


_Words = list[TimedWord]


def _clips(alignment: Alignment, longest: float, joins_lines: bool) -> Iterator[_Words]:
    """Lines; sentences where a line is too long; and parts of those, from pause to pause."""

    def parts(before: TimedWord, after: TimedWord) -> bool:
        if before.sentence == after.sentence:
            return False
        if after.sentence > before.sentence + 1 or alignment.has_speech_between(before, after):
            return True
        return before.line != after.line and (bool(before.end.pause) or not joins_lines)

    def ends_sentence(before: TimedWord, after: TimedWord) -> bool:
        return before.sentence != after.sentence and bool(before.end.pause)

    for line in _split(alignment.words, parts):
        if line[-1].end.cut - line[0].start.cut <= longest:
            yield line
            continue
        for sentence in _split(line, ends_sentence):
            yield from _shortened(sentence, longest)


def _split(words: _Words, parts: Callable[[TimedWord, TimedWord], bool]) -> Iterator[_Words]:
    first = 0
    for position in range(1, len(words) + 1):
        if position == len(words) or parts(words[position - 1], words[position]):
            yield words[first:position]
            first = position


def _shortened(words: _Words, longest: float) -> Iterator[_Words]:
    """Each cut is in the longest pause within reach, or else in the next pause."""
    first, pauses = 0, list[int]()
    for position, word in enumerate(words):
        while pauses and word.end.cut - words[first].start.cut > longest:
            last = max(reversed(pauses), key=lambda number: words[number].end.pause)
            yield words[first : last + 1]
            first, pauses = last + 1, [number for number in pauses if number > last]
        if word.end.pause:
            pauses.append(position)
    yield words[first:]


def _utterance(alignment: Alignment, words: _Words) -> Utterance:
    timed = []
    for word in words:
        line, first = alignment.typed[word.line], word.characters.start
        space = " " if not first or line[first - 1].isspace() else ""
        text = " ".join(line[word.characters].split())
        timed.append(Word(word.start.time, word.end.time, text, space))
    return Utterance(words[0].start.cut, words[-1].end.cut, timed)


def _write(alignment: Alignment, job: _Job, plan: Plan) -> None:
    def formatted(format: str, folder: Path | None = None) -> str:
        if format == "json":
            name = {} if plan.is_single else {"audio": str(job.audio)}
            return "".join(json.dumps(name | asdict(line)) + "\n" for line in alignment.lines())
        clips = _clips(alignment, plan.outputs.max_clip_seconds, joins_lines=False)
        utterances = [_utterance(alignment, words) for words in clips]
        return timed_text(format, utterances, alignment.duration, job.audio, folder)

    for format, file in job.files.items():
        write_atomically(file, formatted(format, file.parent))
    if plan.outputs.json:
        print(formatted("json"), end="", flush=True)
    elif not plan.outputs.output_dir and plan.outputs.output_format:
        print(formatted(plan.outputs.output_format[0]), end="", flush=True)
    elif not plan.outputs.output_dir:
        for line in alignment.lines():
            times = ["-"] * 2 if line.start is None else [f"{line.start:.2f}", f"{line.end:.2f}"]
            name = [] if plan.is_single else [job.audio]
            text = " ".join(line.text.split())
            print(*name, line.line, *times, f"{line.confidence:.2f}", text, sep="\t")


def _left_out_path(manifest: Path) -> Path:
    return manifest.with_suffix(".left-out.tsv")


def _write_rows(manifest: Path, done: Iterable[tuple[_Job, list[Cut]]]) -> None:
    left_out = io.StringIO()
    table = csv.writer(left_out, "excel-tab", lineterminator="\n")
    table.writerow(["audio", *Cut._fields])
    with manifest_writer(manifest) as add:
        for job, cuts in done:
            for cut in cuts:
                if cut.reason or cut.start is None or cut.end is None:
                    table.writerow([job.audio, *cut])
                    continue
                clip = Clip(job.audio.path.absolute(), None, cut.start, cut.end - cut.start)
                add(Row(job.text, cut.line, clip, cut.text))
    write_atomically(_left_out_path(manifest), left_out.getvalue().encode(errors="replace"))


def _summarise(cuts: list[Cut], seconds: float, plan: Plan) -> None:
    by_reason = groupby(sorted(cuts, key=lambda cut: cut.reason), lambda cut: cut.reason)
    lengths = {
        reason: [(cut.end or 0) - (cut.start or 0) for cut in group] for reason, group in by_reason
    }
    kept = lengths.get("", [])
    rest = seconds - sum(map(sum, lengths.values()))
    where = f", in {plan.manifest}" if plan.manifest else ""
    note(f"Fit to train on: {len(kept):,} rows, {_time(sum(kept))} of {_time(seconds)}{where}.")
    listed = f" (listed in {_left_out_path(plan.manifest)})" if plan.manifest else ""
    note(f"Left out: {_time(seconds - sum(kept))}{listed if len(kept) < len(cuts) else ''}")
    for reason, explanation in _REASONS.items():
        if lost := lengths.get(reason):
            note(f"  {len(lost):,} {explanation}" + (f": {_time(sum(lost))}" if sum(lost) else ""))
    note(f"  pauses, and sound that the text omits: {_time(max(rest, 0))}")


def _time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.2f} h"
