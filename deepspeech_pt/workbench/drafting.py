"""The chosen model's work: it drafts unchecked lines, examines checked ones, and aligns texts."""

import json
from typing import Any

from deepspeech_pt.audio.clip import AudioError, Clip
from deepspeech_pt.audio.reading import load, open_clip
from deepspeech_pt.corpus.book import TEST, TRAIN
from deepspeech_pt.decoding.alignment import force_align
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.mislabelled import examine
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.inference.alignment import align
from deepspeech_pt.inference.emissions import Emissions
from deepspeech_pt.inference.pauses import SpeechSegment
from deepspeech_pt.inference.recogniser import recogniser_for, segment_of
from deepspeech_pt.serving.lines import LONGEST_TEXT, EditorLine
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.sentences import sentences_of
from deepspeech_pt.transcription.aligning.rows import cuts_of, unspoken_cuts
from deepspeech_pt.transcription.aligning.settings import AlignmentOutputs
from deepspeech_pt.workbench.editing import add_lines, line_of
from deepspeech_pt.workbench.project import Project

_BATCH = 8
_LONGEST_LINE = 120  # seconds, beyond which a network's memory is not bounded


def doubt_of(line: EditorLine) -> float:
    """The wrong words that the model expects, for each second that a person must listen."""
    return sum(1 - word[3] for word in line.words) / (line.end - line.start)


class Drafter:
    def __init__(self, project: Project, model: Any) -> None:
        self._project, path = project, project.folder / model["path"]
        self._acoustic = open_acoustic_model(path)
        self._recogniser = recogniser_for(self._acoustic, path, DecoderSettings(), None)
        self._description = self._acoustic.description
        self._normalise = Normaliser(self._description.alphabet, self._description.text_rules)

    def draft(self, row: Any) -> EditorLine | None:
        if not (heard := self._audio_of(row)):
            return None
        return EditorLine.of(segment_of(self._recogniser.recognise([heard])[0]))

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
        """Lines that ds-align would make rows of are checked. The others wait for a person."""
        description, number = self._description, recording["id"]
        typed = recording["untimed"].split("\n")
        sentences = sentences_of(typed, description.alphabet, description.text_rules)
        try:
            with open_clip(self._project.clip(number), salvage=True) as sound:
                emissions = Emissions(self._acoustic, sound.resampled(self._recogniser.sample_rate))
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

    def _changes(self, row: Any) -> dict[str, object]:
        if row["state"] == "draft" and (line := self.draft(row)):
            words = json.dumps(line.words, ensure_ascii=False)
            return {"text": line.text[:LONGEST_TEXT], "words": words, "doubt": doubt_of(line)}
        # To mend a test line where the model disagrees would flatter the model.
        if row["state"] != "checked" or row["part"] == TEST or row["is_confirmed"]:
            return {}
        text = self._normalise(row["text"])
        if text and not self._description.alphabet.unknown(text) and (heard := self._audio_of(row)):
            listed = line_of(row).row(Clip(""))._replace(transcript=text)
            log_probs = self._acoustic.log_probs(heard.samples)
            if force_align(log_probs, self._description.alphabet.encode(text)) is None:
                return {"doubt": 0}
            suspect = examine(listed, log_probs, self._description)
            return {"doubt": suspect.score, "heard": suspect.heard}
        return {"doubt": 0}

    def _audio_of(self, row: Any) -> SpeechSegment | None:
        if row["end"] - row["start"] > _LONGEST_LINE:
            return None
        rate, clip = self._recogniser.sample_rate, self._project.clip(*row[1:4])
        try:
            return SpeechSegment(load(clip, rate), round(row["start"] * rate))
        except AudioError:
            return None
