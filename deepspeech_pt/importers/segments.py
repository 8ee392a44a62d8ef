"""Long recordings with time-aligned text. Rows point into the recordings, which are not cut."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from deepspeech_pt.audio.clip import Clip, channel_name
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.corpus.manifests.cells import parse_channel, probe
from deepspeech_pt.corpus.row import Row, bad_row
from deepspeech_pt.importers.annotations import (
    Annotation,
    AnnotationFile,
    Medium,
    read_elan,
    read_textgrid,
)
from deepspeech_pt.importers.captions import read_captions
from deepspeech_pt.importers.drafts import DraftFilter
from deepspeech_pt.importers.entries import (
    Entry,
    annotated_row,
    audio_by_stem,
    loose_name,
    sets_of,
)
from deepspeech_pt.importers.pairing import find_texts
from deepspeech_pt.importers.recordings import RecordingFinder
from deepspeech_pt.importers.stm import read_stm
from deepspeech_pt.importers.trs import read_trs

_SUFFIXES = (".eaf", ".textgrid", ".srt", ".vtt", ".trs", ".stm")
_SILENCE_DETECTED = {"silent", "sounding"}
_NOT_SPEECH = re.compile(r"(?i).*(transla|tradu|gloss|comment|notes)|f[tev]\b")  # tiers' names
_OWN_CHANNELS = {channel_name(channel): channel for channel in range(64)}
_PERHAPS_PAUSE = re.compile(r"(?i)silence|silent|sounding|pau|pause|noise")


def read_segments(
    source: Path,
    transcripts: str | None,
    checked: Sequence[str],
    tier: Sequence[str],
    recording: Sequence[str],
    channel: Sequence[str],
    speaker_labels: bool,
) -> Iterator[Entry]:
    folder = source if source.is_dir() else source.parent
    audio = audio_by_stem(folder)
    stems = find_texts(source, _SUFFIXES, transcripts, audio)
    drafts = DraftFilter(checked, stems)
    files: list[tuple[Path, AnnotationFile]] = []
    for listing in stems:
        try:
            described = read_annotations(listing, speaker_labels)
        except InputError as error:
            yield None, bad_row(listing, 1, str(error).removeprefix(str(listing)).lstrip(",: "))
            continue
        files += [(listing, file) for file in described]
        if len(described) > 1:
            stems[listing] = ""  # no recording is named as this file
    names = {name for _, file in files for name in file.tiers}
    if not tier and {name.partition("@")[0] for name in names} == {"lines", "words"}:
        # As ds-align and ds-transcribe write them.
        tier = sorted({re.sub("@.*", "@*", name) for name in names if name.startswith("lines")})
    _check_tiers(files, tier)
    channel_of = _channels_by_name(channel, (file for _, file in files))
    finder, set_of = RecordingFinder(audio, recording), sets_of(stems, folder)
    for listing, file in files:
        if not (chosen := _choose(file, tier)):
            wanted = f"in a tier named {' or '.join(tier)}" if tier and file.tiers else "in it"
            filled = f" Tiers with text: {_listed(file.filled_tiers)}." if file.tiers else ""
            yield (
                None,
                bad_row(listing, 1, f"there is no text {wanted}.{filled}", "empty_transcript"),
            )
            continue
        media = finder.of(listing, stems[listing], file.media, chosen)
        chosen = [e._replace(channel=_OWN_CHANNELS.get(e.speaker, e.channel)) for e in chosen]
        if any(each.channel is not None for each in chosen):
            _, count = probe(Clip(media[chosen[0].tier].name)) or (0, 1)
            chosen = [each._replace(channel=None) for each in chosen] if count == 1 else chosen
        if {each.text.strip() for each in chosen} <= _SILENCE_DETECTED:
            chosen = [each._replace(doubt="it is a label of Praat's detector.") for each in chosen]
        rows = [_row(listing, each, media[each.tier], channel_of) for each in chosen]
        rows = drafts.of_annotations(listing, file.draft, chosen, rows)
        _remark_on(listing, [row for row in rows if not row.problem])
        yield from ((set_of[listing.parent], row) for row in rows)
    drafts.report()


def read_annotations(listing: Path, speaker_labels: bool) -> list[AnnotationFile]:
    match listing.suffix.lower():
        case ".eaf":
            return [read_elan(listing)]
        case ".textgrid":
            return [read_textgrid(listing)]
        case ".trs":
            return [read_trs(listing)]
        case ".stm":
            return read_stm(listing)
    return [read_captions(listing, speaker_labels)]


def _row(listing: Path, annotation: Annotation, medium: Medium, channel_of: dict[str, int]) -> Row:
    line, start, end, text, tier, speaker, channel, doubt = annotation
    if math.isnan(start + end):
        return bad_row(listing, line, f"{text[:40]!r} has no readable start or end.")
    times = medium.origin + start, medium.origin + end
    row = annotated_row(listing, line, Path(medium.name), times, text, speaker)
    if doubt:
        return row._replace(problem="malformed", detail=f"{text[:40]!r} is no transcript: {doubt}")
    channel = channel_of.get(tier, channel_of.get(speaker or "", channel))
    return row._replace(clip=row.clip._replace(channel=channel))


def _remark_on(listing: Path, rows: list[Row]) -> None:
    if pause := next((row for row in rows if _PERHAPS_PAUSE.fullmatch(row.transcript or "")), None):
        note(f"{pause.place}: {pause.transcript!r} is kept as speech, but may be a pause label.")
    mixed = sorted((row for row in rows if row.clip.channel is None), key=_position)
    speakers = list(dict.fromkeys(row.speaker for row in mixed if row.speaker))
    if len(speakers) > 1 and (probe(mixed[0].clip) or (0, 1))[1] > 1:
        note(
            f"The channels of {mixed[0].clip.file} are averaged. If each speaker has their own, "
            f"give --channel '{speakers[0]}=0' '{speakers[1]}=1'."
        )
    overlaps = [
        later
        for earlier, later in pairwise(mixed)
        if earlier.clip.file == later.clip.file
        and earlier.clip.offset + (earlier.clip.duration or 0) > later.clip.offset + 0.5
    ]
    if overlaps:
        note(
            f"{listing}: {len(overlaps):,} of its rows overlap another (first: line "
            f"{overlaps[0].line}). Their audio holds words that their transcripts lack."
        )


def _position(row: Row) -> tuple[str, float]:
    return os.fspath(row.clip.file), row.clip.offset


def _check_tiers(files: list[tuple[Path, AnnotationFile]], patterns: Sequence[str]) -> None:
    """One tier may hold the speech and the next its translation, so there is no guessing."""
    everywhere = list(dict.fromkeys(tier for _, file in files for tier in file.tiers))
    for pattern in patterns:
        if everywhere and not _matching(pattern, everywhere):
            warn(f"--tier {pattern} matches no tier. There are {_listed(everywhere)}.")
    if patterns:
        return
    filled = {tier for _, file in files for tier in file.filled_tiers}
    for listing, file in files:
        rivals = [tier for tier in file.tiers if tier in filled]
        if file.filled_tiers and len(rivals) > 1:
            raise InputError(
                f"{listing} has several tiers: {_listed(rivals)}. Name those that hold the "
                "transcript with --tier."
            )
    if len(everywhere) > 1 and (doubtful := sorted(filter(_NOT_SPEECH.match, filled))):
        raise InputError(
            f"The tier {doubtful[0]!r} may not hold what is spoken. There are "
            f"{_listed(everywhere)}. Name those that hold the transcript with --tier."
        )
    if len(everywhere) > 1:
        note(f"Taking the text of the tiers {_listed(sorted(filled))}. --tier chooses others.")


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    """In another letter case only if none matches as it is typed."""
    exact = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    return exact or [
        name for name in names if fnmatchcase(loose_name(name).strip(), loose_name(pattern).strip())
    ]


def _choose(file: AnnotationFile, patterns: Sequence[str]) -> list[Annotation]:
    """Where several tiers are taken, each stands for a speaker."""
    tiers = {tier for pattern in patterns or ["*"] for tier in _matching(pattern, file.tiers)}
    return [
        each._replace(speaker=each.speaker or each.tier.rpartition("@")[2])
        if "@" in each.tier or (patterns and len(tiers) > 1)
        else each
        for each in file.annotations
        if each.text.strip() and (each.tier in tiers or not file.tiers)
    ]


def _channels_by_name(choices: Sequence[str], files: Iterable[AnnotationFile]) -> dict[str, int]:
    annotations = (each for file in files for each in file.annotations)
    names = sorted({name for each in annotations for name in (each.tier, each.speaker) if name})
    channel_of: dict[str, int] = {}
    for choice in choices:
        pattern, _, side = choice.rpartition("=")
        if (channel := parse_channel(side)) is None or not (found := _matching(pattern, names)):
            raise InputError(
                f"--channel {choice}: write a tier or speaker, then = and a channel from 0, such "
                f"as agent=0. There are {_listed(names)}."
            )
        channel_of |= dict.fromkeys(found, channel)
    return channel_of


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:30])) + (" ..." if names[30:] else "") or "none"
