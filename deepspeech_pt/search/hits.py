"""Searches the tracks of an index, and ranks what is found."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.audio.reading import blocks
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.keywords import Keyword, spoken_keyword, spotter_for
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.pauses import SpeechSegment
from deepspeech_pt.inference.recogniser import heard_log_probs
from deepspeech_pt.search.index import IndexedTrack, SearchIndex

_LONGEST_EXAMPLE = 15  # seconds
_SETTLED_FRAMES = 3000  # a hit so long ago has no rival to come
_RECORDS_TIMES_KEYWORDS = 1 << 21  # fed at once, which bounds the hits that a spotter holds
_MOST_UNRANKED = 200_000


class Hit(NamedTuple):
    """Times are seconds from the start of the file, also in a manifest's segment."""

    query: str
    track: IndexedTrack
    start: float
    end: float
    score: float

    @property
    def clip(self) -> Clip:
        """Its whole file, or the channel of it."""
        file, member, *_, channel = self.track.recording.clip
        return Clip(file, member, channel=self.track.channel if channel is None else channel)


def example_keyword(file: Path, acoustic: AcousticModel) -> Keyword:
    rate, samples = acoustic.description.features.sample_rate, np.zeros(0, np.float32)
    for block in blocks(file, rate):
        if len(samples := np.concatenate([samples, block])) > _LONGEST_EXAMPLE * rate:
            raise InputError(f"{file} lasts over {_LONGEST_EXAMPLE} s. Cut out the word itself.")
    (log_probs,) = heard_log_probs(acoustic, [SpeechSegment(samples)])
    return spoken_keyword(str(file), log_probs, acoustic.description.alphabet)


def find_hits(
    index: SearchIndex,
    tracks: Sequence[IndexedTrack],
    keywords: Sequence[Keyword],
    threshold: float,
    limit: int | None = None,
) -> list[Hit]:
    """By keyword, and the best first. With a `limit`, so many of each at most."""
    spotter = spotter_for(keywords, index.description, threshold)
    size = max(_RECORDS_TIMES_KEYWORDS // len(keywords), 1)
    found, unranked = [np.zeros((0, 5))], 0
    for number, records, is_last in index.read(tracks):
        for at in range(0, len(records), size):
            spotter.feed(records[at : at + size])
            has_ended = is_last and at + size >= len(records)
            if len(
                rows := spotter.take(math.inf if has_ended else spotter.frames - _SETTLED_FRAMES)
            ):
                found.append(np.column_stack([rows, np.full(len(rows), number)]))
            if limit and (unranked := unranked + len(rows)) > _MOST_UNRANKED:
                found, unranked = [_ranked(found, limit)], 0
        if is_last:
            spotter.reset()
    hits, step = [], index.description.seconds_per_output_frame
    for keyword_number, first, last, probability, track_number in _ranked(found, limit).tolist():
        keyword, track = keywords[int(keyword_number)], tracks[int(track_number)]
        offset = track.recording.clip.offset
        start, end = (
            round(offset + min(frame * step, track.seconds), 3) for frame in (first, last)
        )
        hits.append(Hit(keyword.text, track, start, end, keyword.score(probability)))
    return hits


def _ranked(found: list[NDArray[np.float64]], limit: int | None) -> NDArray[np.float64]:
    rows = np.concatenate(found)
    rows = rows[np.lexsort((-rows[:, 3], rows[:, 0]))]
    ranks = np.arange(len(rows)) - np.searchsorted(rows[:, 0], rows[:, 0])
    return rows[ranks < limit] if limit else rows
