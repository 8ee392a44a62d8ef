"""Listens for keywords in live audio, in bounded memory however long it runs.

A network's chunk lasts too long to wait for. So at each tick a copy of the spotter is given the
frames that are not final yet, as if the audio ended there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.keywords import (
    Keyword,
    Records,
    label_prior,
    pause_records,
    records_of,
    spotter_for,
)
from deepspeech_pt.inference.acoustic import AcousticModel, FrameStream
from deepspeech_pt.inference.pauses import Endpointer, Piece
from deepspeech_pt.inference.samples import is_silent
from deepspeech_pt.inference.settings import KEYWORD_THRESHOLD, PauseSettings

# In seconds. They were chosen on speechocean762's dev speakers.
TICK = 0.2
_PATIENCE = 0.3  # after a hit's last letter, in which the word may turn out to go on
_PAUSES = PauseSettings(split_above=0, min_pause=0.8)  # the network rests in these
_PRIOR_MEMORY = 30.0
_SETTLED = 10.0  # a hit so long ago has been reported, and has no rival to come
# For a network that cannot stream: the audio before and after a final frame, and between its runs.
_LEFT_CONTEXT, _RIGHT_CONTEXT, _WINDOW_TICK = 1.6, 0.8, 0.4


@dataclass(frozen=True, slots=True)
class KeywordHit:
    """`text` is the keyword as it was given. Times are seconds from the start of the stream."""

    text: str
    start_time: float
    end_time: float
    confidence: float  # from 0 to 1


class KeywordStream:
    """For one thread at a time. The hits are the same however the audio is cut into pieces."""

    def __init__(
        self,
        acoustic: AcousticModel,
        keywords: Sequence[Keyword],
        sample_rate: int,
        threshold: float | None = None,
    ) -> None:
        from deepspeech_pt.audio.reading import Resampler  # its decoders would slow every start

        threshold = KEYWORD_THRESHOLD if threshold is None else threshold
        if not (isinstance(threshold, int | float) and 0 < threshold <= 1):
            raise InputError(f"keyword_threshold must be above 0 and at most 1, not {threshold!r}.")
        self._acoustic, self._keywords, model = acoustic, keywords, acoustic.description
        self._rate, self._step = model.features.sample_rate, model.seconds_per_output_frame
        self._tick = round((TICK if acoustic.streams else _WINDOW_TICK) * self._rate)
        self._resampler = Resampler(sample_rate, self._rate)
        self._endpointer = Endpointer(self._rate, _PAUSES)
        self._waiting: Floats = np.zeros(0, np.float32)
        self._now = 0  # samples
        self._utterance: FrameStream | _Windows | None = None
        self._final = self._ahead = spotter_for(keywords, model, threshold)
        self._prior, self._prior_frames = np.zeros(len(model.alphabet), np.float32), 0.0
        self._reported_to = [-math.inf] * len(keywords)  # frames

    def feed(self, samples: Floats) -> list[KeywordHit]:
        waiting, hits = np.concatenate([self._waiting, self._resampler.feed(samples)]), []
        *ticks, rest = np.split(waiting, range(self._tick, len(waiting) + 1, self._tick))
        self._waiting = rest.copy()
        for tick in ticks:
            self._now += len(tick)
            self._hear(list(self._endpointer.feed(tick)))
            hits += self._take((self._now / self._rate - _PATIENCE) / self._step)
        return hits

    def finish(self) -> list[KeywordHit]:
        """Nothing may be fed afterwards."""
        rest = np.concatenate([self._waiting, self._resampler.finish()])
        self._hear(list(self._endpointer.feed(rest)))
        is_word = self._now < self._rate  # tightly cut, with no quiet to rise from
        if (last := self._endpointer.finish()) and (self._utterance or is_word):
            self._hear([last])
        return self._take(math.inf)

    def _hear(self, pieces: list[Piece]) -> None:
        alphabet, is_new = self._acoustic.description.alphabet, False
        for piece in pieces:
            if not self._utterance:
                if is_silent(piece.samples):
                    continue
                pause = round(piece.start / self._rate / self._step - self._final.frames)
                self._final.feed(pause_records(pause, alphabet))
                streams = self._acoustic.streams
                self._utterance = self._acoustic.stream() if streams else _Windows(self._acoustic)
            self._utterance.feed(piece.samples)
            is_new = is_new or piece.is_last or len(piece.samples) > 0
            if piece.is_last:
                self._keep(np.concatenate([self._utterance.take(), self._utterance.rest()]))
                self._utterance = None
        if not is_new:
            return
        if self._utterance:
            self._keep(self._utterance.take())
        self._ahead = self._final.copy()
        if self._utterance:
            self._ahead.feed(self._records(self._utterance.rest()))
        self._ahead.feed(pause_records(0, alphabet))

    def _keep(self, log_probs: Floats) -> None:
        self._final.feed(self._records(log_probs))
        fading = math.exp(-len(log_probs) * self._step / _PRIOR_MEMORY)
        self._prior = fading * self._prior + label_prior(log_probs)
        self._prior_frames = fading * self._prior_frames + len(log_probs)

    def _records(self, log_probs: Floats) -> Records:
        frames = max(self._prior_frames + len(log_probs), 1)
        return records_of(log_probs, (self._prior + label_prior(log_probs)) / frames)

    def _take(self, until: float) -> list[KeywordHit]:
        hits = []
        for found, first, last, probability in self._ahead.take(until).tolist():
            if first >= self._reported_to[number := int(found)] - 1:
                self._reported_to[number], keyword = last, self._keywords[number]
                start, end = (round(frame * self._step, 3) for frame in (first, last))
                hits.append(KeywordHit(keyword.text, start, end, keyword.score(probability)))
        self._final.take(until - _SETTLED / self._step)
        return sorted(hits, key=lambda hit: (hit.end_time, -hit.confidence))


class _Windows:
    """As a `FrameStream`, for a network that cannot stream: it hears the last seconds anew."""

    def __init__(self, acoustic: AcousticModel) -> None:
        self._acoustic, step = acoustic, acoustic.description.seconds_per_output_frame
        self._hop = round(step * acoustic.description.features.sample_rate)
        self._left, self._right = round(_LEFT_CONTEXT / step), round(_RIGHT_CONTEXT / step)
        self._samples: Floats = np.zeros(0, np.float32)
        self._taken = 0  # frames of those
        self._rest = acoustic.no_frames()

    def feed(self, samples: Floats) -> None:
        self._samples = np.concatenate([self._samples, samples])

    def take(self) -> Floats:
        new = self._acoustic.log_probs(self._samples)[self._taken :]
        taken, self._rest = np.split(new, [max(len(new) - self._right, 0)])
        dropped = max(self._taken + len(taken) - self._left, 0)
        self._samples = self._samples[dropped * self._hop :]
        self._taken += len(taken) - dropped
        return taken

    def rest(self) -> Floats:
        """After `take`."""
        return self._rest
