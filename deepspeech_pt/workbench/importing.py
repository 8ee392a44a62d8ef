"""Makes recordings and lines of a batch of uploads, or of a folder or manifest that stays put."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import AUDIO_SUFFIXES, Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.identity import recording_of
from deepspeech_pt.corpus.manifests import files_below, read_rows
from deepspeech_pt.corpus.row import SET_NAMES, Row
from deepspeech_pt.importers.entries import Entry, loose_name, stem_key
from deepspeech_pt.importers.folder import read_folder
from deepspeech_pt.importers.segments import read_annotations, read_segments
from deepspeech_pt.inference.pauses import split_at_pauses
from deepspeech_pt.inference.settings import PauseSettings
from deepspeech_pt.serving.lines import LONGEST_TEXT, EditorLine, PeakMeter
from deepspeech_pt.transcription.aligning.texts import DOCUMENT_SUFFIXES, read_lines
from deepspeech_pt.workbench.editing import add_lines
from deepspeech_pt.workbench.project import Project

UPLOADS = "recordings"
LONGEST_HOURS = 24
_TIMED, _PLAIN = (".eaf", ".textgrid", ".srt", ".vtt", ".trs", ".stm"), (".txt", ".lab")
TEXT_SUFFIXES = (*_TIMED, *_PLAIN, *DOCUMENT_SUFFIXES)
_LONGEST_CLIP, _SHORTEST_LINE = 30, 0.4  # seconds. A longer recording's text is aligned
_PAUSES = PauseSettings(split_above=0, min_pause=0.5)  # shorter ones cut phrases apart
_MOST_NOTES = 8


@dataclass
class _Arrival:
    rows: list[Entry] = field(default_factory=list)  # with times, or from a manifest
    untimed: str | None = None


def run_import(project: Project, job: Any) -> None:
    """It can be run again after a kill, since a recording is known by its sound."""
    importer = _Importer(project, project.folder / job["path"], json.loads(job["options"]))
    tiers: list[str] = []
    try:
        importer.run()
    except InputError as error:
        tiers = importer.tiers() if "--tier" in str(error) else []
        importer.notes.append("Which tiers hold what is spoken?" if tiers else str(error))
    notes = [note.replace(f"{importer.source}/", "") for note in importer.notes]
    more = [f"And {len(notes) - _MOST_NOTES:,} more."] if notes[_MOST_NOTES:] else []
    state = "asking" if tiers else "noted" if notes else "done"
    message = "\n".join(notes[:_MOST_NOTES] + more).encode(errors="replace").decode()
    with project.transaction():
        project.update("imports", job["id"], state=state, message=message, tiers=json.dumps(tiers))


class _Importer:
    def __init__(self, project: Project, source: Path, options: dict[str, Any]) -> None:
        self._project, self.source, self._options = project, source, options
        self._is_upload = source.parent == project.folder / UPLOADS
        self._files: list[Path] = []
        self._arrivals: dict[tuple[Path, int | None], _Arrival] = defaultdict(_Arrival)
        self.notes: list[str] = []

    def run(self) -> None:
        source, sets = self.source, {name: self.source / f"{name}.csv" for name in SET_NAMES}
        if source.is_file() and source.suffix.lower() in AUDIO_SUFFIXES:
            self._arrivals[source, None] = _Arrival()
        elif source.is_file():
            part = source.stem if source.stem in SET_NAMES else None
            self._take([(part, row) for row in read_rows(source)])
        elif sets["train"].is_file() and not self._is_upload:
            for name, path in sets.items():
                self._take([(name, row) for row in read_rows(path)] if path.is_file() else [])
        else:
            self._read_folder()
        if not (self._arrivals or self.notes):
            raise InputError(f"{source} holds no recording.")
        with progress("Adding recordings", len(self._arrivals)) as advance:
            for (file, channel), arrival in self._arrivals.items():
                try:
                    self._add(Clip(str(file), channel=channel), arrival)
                except InputError as error:
                    self.notes.append(str(error))
                advance()

    def tiers(self) -> list[str]:
        found: dict[str, None] = {}
        for path in self._with_suffix(_TIMED):
            with suppress(InputError):
                for file in read_annotations(path, speaker_labels=False):
                    found |= dict.fromkeys(file.filled_tiers)
        return list(found)

    def _with_suffix(self, suffixes: Sequence[str]) -> list[Path]:
        return [file for file in self._files if file.suffix.lower() in suffixes]

    def _read_folder(self) -> None:
        self._files = files_below(self.source, lambda _: True)
        sounds = self._with_suffix(list(AUDIO_SUFFIXES))
        if self._is_upload:  # whatever is not text may be sound, under any name
            sounds = [file for file in self._files if file.suffix.lower() not in TEXT_SUFFIXES]
        self._arrivals.update({(file, None): _Arrival() for file in sounds})
        if self._with_suffix(_TIMED):
            tiers = self._options.get("tiers", ())
            self._take(list(read_segments(self.source, None, (), tiers, (), (), True)))
        texts, by_stem = self._with_suffix(DOCUMENT_SUFFIXES), {stem_key(f): f for f in sounds}
        pairs: list[tuple[Path, Path]] = []
        if self._with_suffix(_PLAIN):
            for part, row in read_folder(self.source, None, ()):
                if row.problem == "missing":
                    texts.append(row.manifest)
                elif row.problem in (None, "too_long") and not row.clip.is_segment:
                    pairs.append((row.manifest, row.clip.path))
                elif row.problem != "empty_transcript":
                    self._take([(part, row)])
        for text in texts:
            only = sounds[0] if len(sounds) == len(texts) == 1 and not pairs else None
            if sound := by_stem.get(stem_key(text)) or only or self._namesake(text):
                pairs.append((text, sound))
            elif self._is_upload:
                self.notes.append(f"{text}: no recording has its name. Add the two together.")
        for text, sound in pairs:
            try:
                self._arrivals[sound, None].untimed = "\n".join(read_lines(text)).strip() or None
            except InputError as error:
                self.notes.append(str(error))

    def _take(self, entries: list[Entry]) -> None:
        """An uploaded file may link to any path, so its audio counts only if it was added too."""
        lost: dict[Path, Path] = {}
        for part, row in entries:
            file: Path | None = row.clip.path
            if row.problem not in (None, "draft") or row.clip.member:
                detail = row.detail or "its audio lies in an archive. Unpack it."
                if not (row.problem == "empty_transcript" and row.clip.is_segment):
                    self.notes.append(f"{row.place}: {detail}")
                continue
            if (file, None) not in self._arrivals and (
                self._is_upload or not row.clip.path.is_file()
            ):
                file = self._namesake(row.clip.path) or self._namesake(row.manifest)
            if file:
                self._arrivals[file, row.clip.channel].rows.append((part, row))
            else:
                lost[row.clip.path] = row.manifest
        for file, listing in lost.items():
            self.notes.append(f"{listing}: its recording {file.name} is missing. Add that too.")

    def _namesake(self, file: Path) -> Path | None:
        """The project's only recording of that name, whatever its suffix."""
        if not self._is_upload:
            return None
        same = self._paths_by_stem.get(loose_name(file.stem), ())
        return self._project.folder / same[0] if len(same) == 1 else None

    @cached_property
    def _paths_by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for name, path in self._project.run(
            "SELECT name, path FROM recordings WHERE NOT is_removed"
        ):
            paths[loose_name(Path(name).stem)].append(path)
        return paths

    def _add(self, clip: Clip, arrival: _Arrival) -> None:
        project, digest = self._project, recording_of(clip)
        known = project.one(
            "SELECT * FROM recordings WHERE digest = ?1 AND channel IS ?2 AND (?1 OR path = ?3)",
            *(digest, clip.channel, path := project.stored_path(clip.path)),
        )
        meter, spans, facts = (None, [], known) if known else _listen(clip, not arrival.rows)
        duration, untimed = facts["duration"], arrival.untimed
        lines = list(self._lines(clip, arrival, duration, spans))
        if any(line.state != "draft" for line, _ in lines):
            untimed = None
        with project.transaction() as revision:
            if meter:
                number = project.insert(
                    "recordings", name=clip.path.name, path=path, digest=digest, **facts
                )
                project.insert("peaks", recording=number, peaks=bytes(meter.peaks))
            else:
                is_there = (project.folder / known["path"]).is_file()
                path = known["path"] if is_there else path
                project.update("recordings", number := known["id"], is_removed=False, path=path)
            if untimed:
                project.update("recordings", number, untimed=untimed, tried=0)
            if left_out := add_lines(project, number, lines, revision):
                self.notes.append(
                    f"{clip.path.name}: {left_out:,} of the new lines were left out, because "
                    "someone has already typed other words there."
                )
        if known and known["path"] != project.stored_path(clip.path) and not (lines or untimed):
            self.notes.append(f"{clip.path.name} is in the project already, as {known['name']}.")

    def _lines(
        self, clip: Clip, arrival: _Arrival, duration: float, spans: list[tuple[float, float]]
    ) -> Iterator[tuple[EditorLine, int | None]]:
        if sentence := self._options.get("sentence"):
            start, end = (spans[0][0], spans[-1][1]) if spans else (0, duration)
            # A model that has learnt a sentence from one reader would flatter itself on another.
            part = self._project.value("SELECT part FROM lines WHERE text = ?", sentence)
            yield EditorLine(start, end, sentence, (), self._options["speaker"], "checked"), part
        elif arrival.rows:
            for name, row in arrival.rows:
                if line := self._timed_line(row, duration):
                    yield line, SET_NAMES.index(name) if name else None
        elif arrival.untimed and duration <= _LONGEST_CLIP:
            text = " ".join(arrival.untimed.split())
            yield EditorLine(0, duration, text[:LONGEST_TEXT], state="checked"), None
        else:
            yield from ((EditorLine(*span), None) for span in spans)

    def _timed_line(self, row: Row, duration: float) -> EditorLine | None:
        start, text = row.clip.offset, " ".join((row.transcript or "").splitlines()).strip()
        end = duration if row.clip.duration is None else min(start + row.clip.duration, duration)
        if end <= start or len(text) > LONGEST_TEXT:
            fault = "lies beyond the end of its recording" if end <= start else "is too long"
            self.notes.append(f"{row.place} {fault}, and is left out.")
            return None
        state = "checked" if text and not row.problem else "draft"
        return EditorLine(start, end, text, (), row.speaker or "", state)


def _listen(clip: Clip, cuts: bool) -> tuple[PeakMeter, list[tuple[float, float]], dict[str, Any]]:
    """One pass for the waveform and, if it `cuts`, for the stretches between pauses."""
    with (
        open_clip(clip, salvage=True) as sound,
        progress(f"Listening to {clip.path.name}", sound.stated_seconds or None) as advance,
    ):
        meter, rate, spans = PeakMeter(sound.rate), sound.rate, []

        def blocks() -> Iterator[Any]:
            for block in meter.measuring(sound.blocks):
                if max(sound.stated_seconds, meter.samples / rate) > 3600 * LONGEST_HOURS:
                    raise InputError(f"{clip} is longer than {LONGEST_HOURS} hours. Split it.")
                advance(len(block) / rate)
                yield block

        source = blocks()
        for part in split_at_pauses(source, rate, _PAUSES) if cuts else ():
            if len(part.samples) >= _SHORTEST_LINE * rate:
                spans.append((part.start / rate, (part.start + len(part.samples)) / rate))
        for _ in source:
            pass
    if not meter.samples:
        raise InputError(f"{clip} holds no sound.")
    note = " ".join(fault.detail for fault in sound.faults)
    facts = {"channel": clip.channel, "rate": rate, "duration": meter.samples / rate}
    return meter, spans, facts | {"note": note[:1].upper() + note[1:]}
