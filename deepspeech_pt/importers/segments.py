"""Long recordings with time-aligned text. Rows point into the recordings, which are not cut."""

import math
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.corpus.row import bad_row
from deepspeech_pt.importers.annotations import Annotation, AnnotationFile, read_annotations
from deepspeech_pt.importers.entries import (
    Entry,
    audio_by_stem,
    find,
    segment_row,
    set_of,
    stem_key,
)


def read_segments(source: Path, tiers: Sequence[str] = ()) -> Iterator[Entry]:
    folder = source if source.is_dir() else source.parent
    recordings = audio_by_stem(folder)
    described_by: dict[Path, Path] = {}
    for listing in find(source, "*.eaf", "*.textgrid", "*.srt", "*.vtt"):
        try:
            annotations = read_annotations(listing)
        except InputError as error:
            yield None, bad_row(listing, 1, str(error).removeprefix(str(listing)).lstrip(", "))
            continue
        audio, origin = _find_audio(listing, annotations, recordings)
        if (first := described_by.setdefault(audio, listing)) != listing:
            raise InputError(f"{first} and {listing} both describe {audio}. Move one away.")
        segments = [segment for segment in annotations.segments if segment.text.strip()]
        if not (chosen := _choose(listing, segments, tiers)):
            wanted = f"in a tier named {' or '.join(tiers)}" if tiers else "in it"
            detail = f"there is no text {wanted}. Tiers with text: {_tier_names(segments)}."
            yield None, bad_row(listing, 1, detail, "empty_transcript")
        for line, start, end, text, _, speaker in chosen:
            if math.isnan(start + end):
                yield None, bad_row(listing, line, f"{text[:40]!r} has no readable start or end.")
                continue
            times = origin + start, origin + end
            row = segment_row(listing, line, audio, times, " ".join(text.split()), speaker)
            yield set_of(listing, folder), row


def _choose(listing: Path, segments: list[Annotation], tiers: Sequence[str]) -> list[Annotation]:
    """One tier may hold the speech and the next its translation, so there is no guessing."""
    if not tiers and len({segment.tier for segment in segments}) > 1:
        raise InputError(
            f"{listing} has several tiers: {_tier_names(segments)}. Name those that hold the "
            "transcript with --tier."
        )
    return [
        segment
        for segment in segments
        if not (tiers and segment.tier)
        or any(segment.tier == name or fnmatchcase(segment.tier, name) for name in tiers)
    ]


def _tier_names(segments: list[Annotation]) -> str:
    return ", ".join(map(repr, dict.fromkeys(segment.tier for segment in segments))) or "none"


def _find_audio(
    listing: Path, annotations: AnnotationFile, recordings: dict[str, Path]
) -> tuple[Path, float]:
    """The recording, and the second in it from which the annotation's times count."""
    for url, origin in annotations.media:
        path = PureWindowsPath(url.removeprefix("file:"))
        for candidate in (listing.parent / path.as_posix(), listing.parent / path.name):
            if os.path.isfile(candidate):  # noqa: PTH113 (Path's raises on an overlong name)
                return candidate, origin
    for name in (listing, listing.with_suffix("")):  # also talk.en.srt and talk.wav.srt
        if audio := recordings.get(stem_key(name)):
            origins = [origin for url, origin in annotations.media if audio.stem in url]
            return audio, origins[0] if origins else 0.0
    return listing.with_suffix(".wav"), 0.0
