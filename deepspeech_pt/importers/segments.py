"""Long recordings with time-aligned text. Rows point into the recordings, which are not cut."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path, PureWindowsPath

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
from deepspeech_pt.importers.entries import (
    Entry,
    audio_by_stem,
    find,
    segment_row,
    set_of,
    stem_key,
)

_EVENTS = (
    r"sil|silence|silent|sp|spn|pau|pause|p:?|eps|noise|music|applause|laugh\w*|cough\w*|breath\w*"
    r"|inaudible|unintelligible|unk|xxx+|no.?speech|blank.audio"
)
_PAUSE = re.compile(rf"(?i)sil|sp|spn|xxx+|[\[<{{(*_#]+ ?(?:{_EVENTS}) ?[\]>}})*_#]+|[_#*.…-]+")
_NOT_SPEECH = re.compile(r"(?i).*(transla|tradu|gloss|comment|notes)|f[tev]\b")  # tiers' names
_PERHAPS_PAUSE = re.compile(r"(?i)silence|silent|sounding|pau|pause|noise")


def read_segments(
    source: Path, tiers: Sequence[str], channels: Sequence[str], speaker_labels: bool
) -> Iterator[Entry]:
    folder = source if source.is_dir() else source.parent
    files: dict[Path, AnnotationFile] = {}
    for listing in find(source, "*.eaf", "*.textgrid", "*.srt", "*.vtt"):
        try:
            files[listing] = _read(listing, speaker_labels)
        except InputError as error:
            yield None, bad_row(listing, 1, str(error).removeprefix(str(listing)).lstrip(",: "))
    if not tiers and {tier for file in files.values() for tier in file.tiers} == {"lines", "words"}:
        tiers = ["lines"]  # as ds-align and ds-transcribe write them
    _check_tiers(files, tiers)
    channel_of = _channels_by_name(channels, files.values())
    recordings = _Recordings(folder)
    for listing, file in files.items():
        chosen = _choose(file, tiers)
        if not chosen:
            wanted = f"in a tier named {' or '.join(tiers)}" if tiers else "in it"
            detail = f"there is no text {wanted}. Tiers with text: {_listed(file.filled_tiers)}."
            yield None, bad_row(listing, 1, detail, "empty_transcript")
            continue
        media = recordings.of(listing, file.media, chosen)
        rows = [_row(listing, each, media[each.tier], channel_of) for each in chosen]
        _remark_on(listing, [row for row in rows if not row.problem])
        yield from ((set_of(listing, folder), row) for row in rows)


def _read(listing: Path, speaker_labels: bool) -> AnnotationFile:
    if listing.suffix.lower() in (".srt", ".vtt"):
        return AnnotationFile(read_captions(listing, speaker_labels))
    return read_elan(listing) if listing.suffix.lower() == ".eaf" else read_textgrid(listing)


def _row(listing: Path, annotation: Annotation, medium: Medium, channel_of: dict[str, int]) -> Row:
    line, start, end, text, tier, speaker = annotation
    if math.isnan(start + end):
        return bad_row(listing, line, f"{text[:40]!r} has no readable start or end.")
    times, text = (medium.origin + start, medium.origin + end), " ".join(text.split())
    row = segment_row(listing, line, Path(medium.name), times, text, speaker)
    if _PAUSE.fullmatch(text):
        return row._replace(problem="empty_transcript", detail=f"{text!r} marks a pause or noise.")
    channel = channel_of.get(tier, channel_of.get(speaker or ""))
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


def _check_tiers(files: dict[Path, AnnotationFile], patterns: Sequence[str]) -> None:
    """One tier may hold the speech and the next its translation, so there is no guessing."""
    everywhere = list(dict.fromkeys(tier for file in files.values() for tier in file.tiers))
    for pattern in patterns:
        if everywhere and not _matching(pattern, everywhere):
            warn(f"--tier {pattern} matches no tier. There are {_listed(everywhere)}.")
    if patterns:
        return
    filled = {tier for file in files.values() for tier in file.filled_tiers}
    for listing, file in files.items():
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

    def loose(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold()

    exact = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
    return exact or [name for name in names if fnmatchcase(loose(name), loose(pattern))]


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


class _Recordings:
    """Finds the audio of annotation files, also after it was moved, renamed or converted."""

    def __init__(self, folder: Path) -> None:
        self._by_stem = audio_by_stem(folder)
        self._by_name = defaultdict(list)
        for stem, file in self._by_stem.items():
            self._by_name[Path(stem).name.casefold()].append(file)
        self._described_by: dict[str, Path] = {}

    def of(
        self, listing: Path, links: Sequence[Medium], chosen: Sequence[Annotation]
    ) -> dict[str, Medium]:
        """The recording of each tier."""
        media, by_tier = self._media(listing, links), {}
        for tier, speaker in {each.tier: each.speaker for each in chosen}.items():
            names = [_words(name) for name in (speaker, tier) if name]
            own = [m for m in media if any(name <= _words(Path(m.name).stem) for name in names)]
            by_tier[tier] = medium = (own or media)[0]
            if len(media) > 1 and len(own) != 1:
                warn(
                    f"{listing} links several recordings: {_listed([m.name for m in media])}. "
                    f"{medium.name} is taken for the tier {tier!r}. For another, put the tier's "
                    "name or participant in that file's name, or link it first."
                )
            if (first := self._described_by.setdefault(medium.name, listing)) != listing:
                raise InputError(
                    f"{first} and {listing} both describe {medium.name}. Move one away."
                )
        return by_tier

    def _media(self, listing: Path, links: Sequence[Medium]) -> list[Medium]:
        links = sorted(links, key=lambda link: link.is_video)
        found = [m._replace(name=str(file)) for m in links if (file := _linked(listing, m))]
        found = found or [
            link._replace(name=str(file))
            for link in links
            if (file := self._by_stem.get(stem_key(listing.parent / f"{_stem(link)}.wav")))
        ]
        namesakes = (self._by_stem.get(stem_key(n)) for n in (listing, listing.with_suffix("")))
        if not found and (file := next(filter(None, namesakes), None)):  # also talk.en.srt
            origin = links[0].origin if links else 0.0
            if any(link.origin for link in links):
                warn(
                    f"{listing}: {file.name} stands in for {PureWindowsPath(links[0].name).name}, "
                    f"with its time origin of {origin:g} s. If it was trimmed, link it in ELAN."
                )
            found = [Medium(str(file), origin)]
        for link in [] if found else links or [Medium(listing.name)]:
            if len(elsewhere := self._by_name[_stem(link).casefold()]) == 1:
                found.append(link._replace(name=str(elsewhere[0])))
        if found:
            sound = [medium for medium in found if not medium.is_video] or found[:1]
            return list({medium.name: medium for medium in sound}.values())
        name = PureWindowsPath(links[0].name).name if links else f"{listing.stem}.wav"
        return [Medium(str(listing.parent / name))]


def _linked(listing: Path, link: Medium) -> Path | None:
    for url in (link.relative, link.name):
        path = PureWindowsPath(re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", url))
        for candidate in (listing.parent / path.as_posix(), listing.parent / path.name):
            if os.path.isfile(candidate):  # noqa: PTH113 (Path's raises on an overlong name)
                return candidate
    return None


def _stem(link: Medium) -> str:
    return unicodedata.normalize("NFC", PureWindowsPath(link.name).stem)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", unicodedata.normalize("NFC", name).casefold()))
