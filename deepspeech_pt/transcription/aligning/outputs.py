"""Writes what ds-align has found: each recording's files, the manifest, and a summary."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.row import Row
from deepspeech_pt.corpus.writing import manifest_writer, spreadsheet_text
from deepspeech_pt.inference.alignment import AlignedLine, Alignment, TimedWord
from deepspeech_pt.inference.transcript import Segment, Transcript, WordMetadata
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.transcription.aligning.plan import AlignmentJob, AlignmentPlan, left_out_path
from deepspeech_pt.transcription.aligning.rows import Cut, clips_of
from deepspeech_pt.transcription.formats import WriteOptions, format_named
from deepspeech_pt.transcription.writing import write_transcript

_REASONS = {
    "not_spoken": "not found in the recording",
    "alphabet": "with numerals, [notes] or letters that the alphabet cannot spell",
    "unsure": "below --min_confidence, as where the text and the speech differ",
    "no_pause": "with no pause to cut in",
    "too_long": "with no pause for longer than --max_clip_seconds",
}
_LISTED = ("line", "text", "start", "end", "confidence", "reason")


class PlacedCut(NamedTuple):
    audio: Clip | None  # None for what none of a book's parts holds
    text: Path
    cut: Cut


def write_timings(
    alignment: Alignment, lines: list[AlignedLine], job: AlignmentJob, plan: AlignmentPlan
) -> None:
    def write(format: str, file: Path | None = None) -> None:
        if format != "json":
            clips = clips_of(alignment, plan.outputs.max_clip_seconds)
            segments = [_segment(words, alignment.speakers[words[0].sentence]) for words in clips]
            transcript = Transcript(segments, alignment.pauses.duration, job.audio)
            write_transcript(transcript, format_named(format), file, WriteOptions())
            return
        name = {} if plan.is_single else {"audio": str(job.audio)}
        content = "".join(json.dumps(name | _fields(line)) + "\n" for line in lines)
        if file:
            write_atomically(file, content)
        else:
            print(content, end="", flush=True)

    for format, file in job.files.items():
        write(format, file)
    if plan.outputs.json:
        write("json")
    elif not plan.outputs.output_dir and plan.outputs.output_format:
        write(plan.outputs.output_format[0])
    elif not plan.outputs.output_dir:
        for line in lines:
            times = ["-"] * 2 if line.start is None else [f"{line.start:.2f}", f"{line.end:.2f}"]
            name = [] if plan.is_single else [job.audio]
            text = " ".join(line.text.split())
            print(*name, line.line, *times, f"{line.confidence:.2f}", text, sep="\t")


def _fields(line: AlignedLine) -> dict[str, object]:
    return {name: value for name, value in asdict(line).items() if value or name != "speaker"}


def _segment(words: list[TimedWord], speaker: str | None) -> Segment:
    timed = [
        WordMetadata(w.typed.text, w.start.time, w.end.time, w.confidence, w.typed.is_spaced)
        for w in words
    ]
    return Segment(words[0].start.cut, words[-1].end.cut, timed, speaker)


def write_rows(manifest: Path, cuts: Iterable[PlacedCut]) -> None:
    left_out = io.StringIO()
    table = csv.writer(left_out, "excel-tab", lineterminator="\n")
    table.writerow(["audio", *_LISTED])
    with manifest_writer(manifest) as add:
        for audio, text, cut in cuts:
            if cut.reason or not audio or cut.start is None or cut.end is None:
                cells = [audio, *(getattr(cut, name) for name in _LISTED)]
                table.writerow("" if cell is None else spreadsheet_text(cell) for cell in cells)
                continue
            clip = Clip(audio.path.absolute(), None, cut.start, cut.end - cut.start)
            add(Row(text, cut.line, clip, cut.text, cut.speaker))
    write_atomically(left_out_path(manifest), left_out.getvalue().encode(errors="replace"))


def summarise(
    cuts: list[Cut], seconds: float, description: ModelDescription, manifest: Path | None
) -> None:
    lengths = defaultdict(list)
    for cut in cuts:
        lengths[cut.reason].append((cut.end or 0) - (cut.start or 0))
    kept = lengths[""]
    rest = seconds - sum(map(sum, lengths.values()))
    where = f", in {manifest}" if manifest else ""
    note(f"Fit to train on: {len(kept):,} rows, {_time(sum(kept))} of {_time(seconds)}{where}.")
    if speakers := list(dict.fromkeys(cut.speaker for cut in cuts if cut.speaker)):
        note(f"Speakers: {', '.join(speakers[:8])}{' and more' * (len(speakers) > 8)}.")
    listed = f" (listed in {left_out_path(manifest)})" if manifest else ""
    note(f"Left out: {_time(seconds - sum(kept))}{listed if len(kept) < len(cuts) else ''}")
    for reason, explanation in _REASONS.items():
        if lost := lengths.get(reason):
            note(f"  {len(lost):,} {explanation}" + (f": {_time(sum(lost))}" if sum(lost) else ""))
    note(f"  pauses, and sound that the text omits: {_time(max(rest, 0))}")
    normalise = Normaliser(description.alphabet, description.text_rules)
    unspelt = (normalise(cut.text) for cut in cuts if cut.reason == "alphabet")
    if unknown := Counter(
        each[0] for text in unspelt for each in description.alphabet.unknown(text)
    ):
        named = ", ".join(describe_character(each) for each, _ in unknown.most_common(6))
        note(f"The alphabet lacks {named}. To keep those rows, spell their words as they are said.")


def _time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.2f} h"
