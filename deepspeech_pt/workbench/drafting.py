"""The chosen model's work: it drafts unchecked lines, examines checked ones, and aligns texts."""

import json
import math
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import load, open_clip
from deepspeech_pt.checkpoints.whisper_file import WHISPER_SUFFIX, read_header
from deepspeech_pt.corpus.book import TEST, TRAIN
from deepspeech_pt.decoding.alignment import force_align
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.decoding.whisper import SAMPLE_RATE, Whisper, samples_of
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.evaluation.mislabelled import Suspect, examine
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.alignment import align
from deepspeech_pt.inference.emissions import Emissions
from deepspeech_pt.inference.pauses import SpeechSegment
from deepspeech_pt.inference.recogniser import recogniser_for, segment_of
from deepspeech_pt.inference.rewriting import Rewriter
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.serving.lines import LONGEST_TEXT, EditorLine
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.sentences import sentences_of
from deepspeech_pt.transcription.aligning.rows import cuts_of, unspoken_cuts
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs
from deepspeech_pt.workbench.editing import add_lines, line_of
from deepspeech_pt.workbench.project import Project

_BATCH = 8
_FULL_STOP = 0.7  # seconds to the next line, from which a sentence has ended
_LONGEST_LINE = 120  # seconds, beyond which a network's memory is not bounded


def doubt_of(line: EditorLine) -> float:
    """The wrong words that the model expects, for each second that a person must listen."""
    return sum(1 - word[3] for word in line.words) / (line.end - line.start)


def drafter_for(project: Project, model: Any) -> "Drafter":
    path = project.folder / model["path"]
    if path.suffix == WHISPER_SUFFIX:
        return _WhisperDrafter(project, path, **json.loads(model["flags"]))
    return _CtcDrafter(project, path)


class Drafter(ABC):
    def __init__(self, project: Project, rate: int) -> None:
        self._project, self._rate = project, rate

    def draft(self, row: Any) -> EditorLine | None:
        heard = self._audio_of(row)
        return self._drafted(heard, row) if heard else None

    def hear_lines(self, generation: int) -> int:
        """A few that it has not heard yet, the newest and the edited first. Returns how many."""
        project = self._project
        sql = "SELECT * FROM lines WHERE generation < ? ORDER BY generation LIMIT ?"
        rows = project.run(sql, generation, _BATCH).fetchall()
        if not (results := [self._changes(row) for row in rows]):
            return 0
        with project.transaction() as revision:
            for row, changes in zip(rows, results, strict=True):
                now = project.one("SELECT version, state FROM lines WHERE id = ?", row["id"])
                if tuple(now) == (row["version"], row["state"]):  # nobody has typed meanwhile
                    changes |= {"revision": revision} if "text" in changes else {}
                    project.update("lines", row["id"], generation=generation, **changes)
        return len(rows)

    def align(self, recording: Any, generation: int) -> None:
        """A model that cannot leaves the text for the next."""
        self._project.update("recordings", recording["id"], tried=generation)

    @abstractmethod
    def _drafted(self, heard: SpeechSegment, row: Any) -> EditorLine: ...

    def _examined(self, row: Any) -> Suspect | None:
        return None

    def _changes(self, row: Any) -> dict[str, object]:
        if row["state"] == "draft" and (line := self.draft(row)):
            words = json.dumps(line.words, ensure_ascii=False)
            return {"text": line.text[:LONGEST_TEXT], "words": words, "doubt": doubt_of(line)}
        # To mend a test line where the model disagrees would flatter the model.
        if row["state"] != "checked" or row["part"] == TEST or row["is_confirmed"]:
            return {}
        suspect = self._examined(row)
        return {"doubt": suspect.score, "heard": suspect.heard} if suspect else {"doubt": 0}

    def _audio_of(self, row: Any) -> SpeechSegment | None:
        if row["end"] - row["start"] > _LONGEST_LINE:
            return None
        clip = self._project.clip(row["recording"], row["start"], row["end"])
        try:
            return SpeechSegment(load(clip, self._rate), round(row["start"] * self._rate))
        except AudioError:
            return None


class _CtcDrafter(Drafter):
    def __init__(self, project: Project, path: Path) -> None:
        self._acoustic = open_acoustic_model(path)
        self._recogniser = recogniser_for(self._acoustic, path, DecoderSettings(), None)
        self._description = self._acoustic.description
        self._normalise = Normaliser(self._description.alphabet, self._description.text_rules)
        super().__init__(project, self._recogniser.sample_rate)

    def align(self, recording: Any, generation: int) -> None:
        """Lines that ds-align would make rows of are checked. The others wait for a person."""
        description, number = self._description, recording["id"]
        typed = recording["untimed"].split("\n")
        sentences = sentences_of(typed, description.alphabet, description.text_rules)
        try:
            with open_clip(self._project.clip(number), salvage=True) as sound:
                emissions = Emissions(self._acoustic, sound.resampled(self._rate))
                alignment = align(description, emissions, sentences, recording["duration"])
        except AudioError:
            cuts, missing = [], []
        else:
            cuts = cuts_of(alignment, description, AlignmentOutputs()) if alignment.words else []
            missing = unspoken_cuts(alignment.sentences, {w.sentence for w in alignment.words})
        lines = [
            EditorLine(cut.start, cut.end, cut.text[:LONGEST_TEXT], (), cut.speaker or "", state)
            for cut in cuts
            if cut.start is not None and cut.end is not None and cut.end > cut.start
            for state in ["edited" if cut.reason else "checked"]
        ]
        with self._project.transaction() as revision:
            if not any(line.state == "checked" for line in lines):
                self._project.update("recordings", number, tried=generation)
                return
            add_lines(self._project, number, [(line, TRAIN) for line in lines], revision)
            note = f"{len(missing):,} of its text's sentences were not found." if missing else ""
            self._project.update(
                "recordings", number, untimed=None, note=f"{recording['note']} {note}".strip()
            )

    def _drafted(self, heard: SpeechSegment, row: Any) -> EditorLine:
        """In the written form, as the lines around it suggest."""
        segment = segment_of(self._recogniser.recognise([heard])[0])
        near = "SELECT text FROM live WHERE recording = ? AND start BETWEEN ? AND ? AND id != ?"
        number, start, end = row["recording"], row["start"], row["end"]
        earlier = number, start - _LONGEST_LINE, start, row["id"]
        before = self._project.value(f"{near} ORDER BY start DESC", *earlier) or ""
        closes = not self._project.one(near, number, start, end + _FULL_STOP, row["id"])
        return EditorLine.of(Rewriter(self._acoustic.written_form)([segment], before, closes)[0])

    def _examined(self, row: Any) -> Suspect | None:
        text, alphabet = self._normalise(row["text"]), self._description.alphabet
        if not text or alphabet.unknown(text) or not (heard := self._audio_of(row)):
            return None
        log_probs = self._acoustic.log_probs(heard.samples)
        if force_align(log_probs, alphabet.encode(text)) is None:
            return None
        listed = line_of(row).row(Clip(""))._replace(transcript=text)
        return examine(listed, log_probs, self._description)


class _WhisperDrafter(Drafter):
    """Stock Whisper has no times for its words, so they are spread over the line."""

    def __init__(self, project: Project, file: Path, pretrained: str, language: str) -> None:
        from deepspeech_pt.export.stock_whisper import header_of, language_code, pack_whisper

        code = language_code(
            language, read_header(file) if file.exists() else header_of(pretrained)
        )
        if not file.exists():
            pack_whisper(pretrained, file)
        self._search = WhisperSearch(Whisper(file), code)
        super().__init__(project, SAMPLE_RATE)

    def _drafted(self, heard: SpeechSegment, row: Any) -> EditorLine:
        search, text, log_probs = self._search, "", list[float]()
        for window in search.whisper.windows(heard.samples):
            path = search.greedy(samples := samples_of(window, heard.samples), spells_numbers=True)
            if path.tokens[-1] != search.whisper.end_token:  # denied its digits, it may loop
                path = search.greedy(samples)
            text, log_probs = (
                f"{text}{path.text} ",
                [*log_probs, *search.character_log_probs(path), 0],
            )
        start, seconds = heard.start / self._rate, len(heard.samples) / self._rate
        words = [
            WordMetadata(
                word[0],
                start + seconds * word.start() / len(text),
                start + seconds * word.end() / len(text),
                math.exp(min(log_probs[word.start() : word.end()])),
            )
            for word in re.finditer("[^ ]+", text)
        ]
        return EditorLine.of(Segment(start, start + seconds, words))
