"""Aligns each recording of a plan with its text."""

from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import open_clip
from deepspeech_pt.base.atomic import all_or_none
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.alignment import Alignment, align
from deepspeech_pt.inference.emissions import Emissions
from deepspeech_pt.text.alphabet import describe_character
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.text.sentences import OPTIONAL_MARK, sentences_of
from deepspeech_pt.transcription.aligning.outputs import (
    PlacedCut,
    summarise,
    write_rows,
    write_timings,
)
from deepspeech_pt.transcription.aligning.plan import AlignmentJob, AlignmentPlan
from deepspeech_pt.transcription.aligning.rows import cuts_of, text_of, unspoken_cuts
from deepspeech_pt.transcription.aligning.texts import read_lines

# How far from the last part's end a book's next part is sought first, in characters.
_REACH, _REACH_PER_SECOND = 4000, 40


def align_files(acoustic: AcousticModel, plan: AlignmentPlan) -> int:
    """Returns how many recordings failed. Each is reported; if all fail, that is an error."""
    description = acoustic.description
    paths = [job.text for job in plan.jobs if isinstance(job, AlignmentJob)]
    book = _Text(paths[0], description) if plan.shares_text and paths else None
    cuts: list[PlacedCut] = []
    failed, seconds = 0, 0.0
    with all_or_none():
        for number, job in enumerate(plan.jobs, 1):
            try:
                if isinstance(job, InputError):
                    raise job
                if not plan.is_single:
                    note(f"Recording {number} of {len(plan.jobs)}: {job.audio}")
                text = book or _Text(job.text, description)
                alignment = text.align(acoustic, job.audio, is_part=bool(book))
            except InputError as error:
                if plan.is_single:
                    raise
                warn(str(error))
                failed += 1
                continue
            lines = alignment.found_lines(text.lines) if book else alignment.lines(text.lines)
            write_timings(alignment, lines, job, plan)
            own = cuts_of(alignment, description, plan.outputs)
            own += [] if book else unspoken_cuts(text.sentences, text.found)
            own.sort(key=lambda cut: cut.line)
            cuts += [PlacedCut(job.audio, job.text, cut) for cut in own]
            seconds += alignment.pauses.duration
        if failed == len(plan.jobs):
            raise InputError("No recording could be aligned. See the warnings above.")
        if book:
            unspoken = unspoken_cuts(book.sentences, book.found)
            cuts += [PlacedCut(None, book.path, cut) for cut in unspoken]
        if plan.manifest:
            write_rows(plan.manifest, cuts)
    summarise([each.cut for each in cuts], seconds, description, plan.manifest)
    if failed:
        note(f"{failed} of {len(plan.jobs)} recordings could not be aligned.")
    return failed


class _Text:
    """A text file, and which of its sentences have been found in recordings."""

    def __init__(self, path: Path, description: ModelDescription) -> None:
        self.path, self.lines = path, read_lines(path)
        _check_spelling(path, "\n".join(self.lines), description)
        self.sentences = sentences_of(self.lines, description.alphabet, description.text_rules)
        self.found: set[int] = set()
        self._last = 0  # the sentence found last

    def align(self, acoustic: AcousticModel, audio: Clip, is_part: bool) -> Alignment:
        """A book's part is first sought near the one before, so that a book takes linear time."""
        among = whole = range(len(self.sentences))
        if is_part:
            with open_clip(audio) as sound:
                among = self._near(sound.stated_seconds) if sound.stated_seconds else whole
        alignment = self._aligned(acoustic, audio, among)
        if among != whole and not _lies_within(alignment, among, whole):
            alignment = self._aligned(acoustic, audio, among := whole)
        if not alignment.pauses.speech:
            raise InputError(f"{audio} holds no speech. Check that it plays.")
        if not alignment.words:
            raise InputError(
                f"{self.path} does not match what is said in {audio}. Check that they belong "
                "together. If they do, the model cannot follow this speech yet: train it on more."
            )
        self.sentences[among.start : among.stop] = alignment.sentences  # some may be cut anew
        self.found.update(among[word.sentence] for word in alignment.words)
        self._last = among[alignment.words[-1].sentence]
        return alignment

    @cached_property
    def _offsets(self) -> list[int]:
        """The characters before each sentence."""
        return [0, *accumulate(len(text_of(each.words)) for each in self.sentences[:-1])]

    def _near(self, seconds: float) -> range:
        offsets, reach = self._offsets, _REACH + _REACH_PER_SECOND * seconds
        here = offsets[self._last]
        return range(bisect_left(offsets, here - _REACH), bisect_left(offsets, here + reach))

    def _aligned(self, acoustic: AcousticModel, audio: Clip, among: range) -> Alignment:
        description, sentences = acoustic.description, self.sentences[among.start : among.stop]
        with open_clip(audio) as sound:
            emissions = Emissions(acoustic, sound.resampled(description.features.sample_rate))
            return align(description, emissions, sentences, sound.stated_seconds)


def _lies_within(alignment: Alignment, among: range, whole: range) -> bool:
    """Whether most of the speech was found, and none of it so near an end that more may follow.

    Unsure sentences do not count: they may only resemble those that are said.
    """
    if not (words := alignment.words):
        return False
    speech = sum(end - start for start, end in alignment.pauses.speech)
    margin = len(among) // 20 + 1
    return (
        sum(word.end.time - word.start.time for word in words if word.confidence > 0.5) > speech / 2
        and (among.start == whole.start or words[0].sentence >= margin)
        and (among.stop == whole.stop or words[-1].sentence < len(among) - margin)
    )


def _check_spelling(path: Path, typed: str, description: ModelDescription) -> None:
    if not any(map(str.isalnum, typed)):
        raise InputError(f"{path} has no words. Save the recording's text in it.")
    normalise = Normaliser(description.alphabet, replace(description.text_rules, normalize=True))
    letters = Counter(filter(str.isalpha, text := normalise(typed)))
    unknown = description.alphabet.unknown("".join(dict(letters.most_common())))
    if sum(letters[letter] for letter in unknown) > letters.total() / 2:
        raise InputError(
            f"The model's alphabet lacks much of {path}, such as {' '.join(unknown[:8])}. "
            "Use a model of that language and script."
        )
    if marks := description.alphabet.unknown("".join(OPTIONAL_MARK.findall(text))):
        named = ", ".join(describe_character(mark[0]) for mark in marks[:4])
        note(f"{path}: marks that the alphabet lacks are left out, such as {named}.")
