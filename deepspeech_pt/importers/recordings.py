"""Finds the audio of annotation files, also after it was moved, renamed or converted."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.importers.annotations import Annotation, Medium
from deepspeech_pt.importers.entries import loose_name, stem_key
from deepspeech_pt.importers.pairing import rival_texts, without_language


class RecordingFinder:
    """`choices` are those of --recording: `PATTERN`, or `TIER=PATTERN`."""

    def __init__(self, by_stem: Mapping[str, Path], choices: Sequence[str]) -> None:
        self._by_stem, self._by_name = by_stem, defaultdict(list)
        for stem, file in by_stem.items():
            self._by_name[Path(stem).name.casefold()].append(file)
        self._choices = [loose_name(choice).rpartition("=")[::2] for choice in choices]
        self._described_by: dict[str, Path] = {}

    def of(
        self, listing: Path, stem: str, links: Sequence[Medium], chosen: Sequence[Annotation]
    ) -> dict[str, Medium]:
        """The recording of each tier. `stem` is that of one named as the listing, or empty."""
        links = [self._spelt(listing, link) for link in links]
        media = self._linked(listing, links) or self._namesake(listing, stem, links)
        media = media or self._elsewhere(listing, stem, links)
        media = media or [_missing(listing, links[0] if links else Medium(f"{listing.stem}.wav"))]
        by_tier = {}
        for tier, speaker in {each.tier: each.speaker for each in chosen}.items():
            by_tier[tier] = medium = self._choose(listing, media, tier, speaker)
            if (first := self._described_by.setdefault(medium.name, listing)) != listing:
                raise rival_texts(Path(medium.name), first, listing)
        return by_tier

    def _spelt(self, listing: Path, link: Medium) -> Medium:
        """ELAN writes a path as it is, and other programs percent-encode it."""
        decoded = link._replace(name=unquote(link.name), relative=unquote(link.relative))
        is_named = _stem(link) != _stem(decoded) and self._by_name[_stem(link).casefold()]
        return link if is_named or _at_link(listing, link) else decoded

    def _choose(self, listing: Path, media: list[Medium], tier: str, speaker: str | None) -> Medium:
        if len(media) == 1:
            return media[0]
        names = [loose_name(name) for name in (speaker, tier) if name]
        for owner, pattern in self._choices:
            if not owner or any(name == owner or fnmatchcase(name, owner) for name in names):
                own = [m for m in media if fnmatchcase(loose_name(m.name), f"*/{pattern}")]
                if len(own) == 1:
                    return own[0]
        own = [
            m for m in media if any(_words(n) <= _words(Path(m.name).stem) for n in names if tier)
        ]
        if len(own) == 1:
            return own[0]
        first, second = (Path(medium.name) for medium in (own or media)[:2])
        example = first.name if first.name != second.name else f"{first.parent.name}/*"
        per_tier = f", or for one tier, as in {f'{tier}={example}'!r}" if tier else ""
        raise InputError(
            f"{listing}: {first} and {second} could each be the recording"
            f"{f' of the tier {tier!r}' if tier else ''}. Choose with --recording {example!r}"
            f"{per_tier}. * stands for any text."
        )

    def _linked(self, listing: Path, links: Sequence[Medium]) -> list[Medium]:
        """Sound before video. One microphone does not stand in for another that is missing."""
        files = {
            link: _at_link(listing, link)
            or self._by_stem.get(stem_key(listing.parent / f"{_stem(link)}.wav"))
            for link in sorted(links, key=lambda link: link.is_video)
        }
        found = {link: link._replace(name=str(file)) for link, file in files.items() if file}
        sounds = [medium for medium in found.values() if not medium.is_video]
        if not sounds:
            return list(found.values())[:1]
        sounds += [_missing(listing, link) for link in files if not (files[link] or link.is_video)]
        distinct: dict[str, Medium] = {}  # the same name in another format is the same recording
        for medium in sounds:
            distinct.setdefault(stem_key(Path(medium.name)), medium)
        return list(distinct.values())

    def _namesake(self, listing: Path, stem: str, links: Sequence[Medium]) -> list[Medium]:
        file = self._by_stem.get(stem) or self._by_stem.get(without_language(stem))
        origin = links[0].origin if links else 0.0
        if file and any(link.origin for link in links):
            warn(
                f"{listing}: {file.name} stands in for {PureWindowsPath(links[0].name).name}, "
                f"with its time origin of {origin:g} s. If it was trimmed, link it in ELAN."
            )
        return [Medium(str(file), origin)] if file else []

    def _elsewhere(self, listing: Path, stem: str, links: Sequence[Medium]) -> list[Medium]:
        """By name. Of wav/ana/1.wav and wav/bo/1.wav, eaf/ana/1.eaf takes the first."""
        named = {link: self._by_name[_stem(link).casefold()] for link in links}
        if not any(named.values()):
            own = Medium(listing.name, links[0].origin if links else 0.0)
            named = {own: self._by_name[Path(stem).name.casefold()]}
        found: list[Medium] = []
        for link, files in sorted(named.items(), key=lambda item: item[0].is_video):
            shared = {file: len({*file.parent.parts} & {*listing.parent.parts}) for file in files}
            most = max(shared.values(), default=0)
            if not (link.is_video and found):
                found += [link._replace(name=str(file)) for file in files if shared[file] == most]
        if any(not link.is_video for link in found):
            lost = [link for link, files in named.items() if not (files or link.is_video)]
            found += [_missing(listing, link) for link in lost]
        return list({medium.name: medium for medium in found}.values())


def _at_link(listing: Path, link: Medium) -> Path | None:
    for url in (link.relative, link.name):
        path = PureWindowsPath(re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", url))
        for candidate in (listing.parent / path.as_posix(), listing.parent / path.name):
            if os.path.isfile(candidate):  # noqa: PTH113 (Path's raises on an overlong name)
                return candidate
    return None


def _missing(listing: Path, link: Medium) -> Medium:
    return link._replace(name=str(listing.parent / PureWindowsPath(link.name).name))


def _stem(link: Medium) -> str:
    return unicodedata.normalize("NFC", PureWindowsPath(link.name).stem)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", loose_name(name)))
