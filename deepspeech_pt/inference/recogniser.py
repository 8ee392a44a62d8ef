"""An acoustic model and a decoder together, and their timed results under `deepspeech`'s names."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.decoder import Decoder, normalised_boosts
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.decoding.joint import JointDecoder, decode_clips
from deepspeech_pt.decoding.phrases import PhraseDecoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.pauses import SpeechSegment
from deepspeech_pt.inference.samples import is_silent
from deepspeech_pt.inference.transcript import Segment, WordMetadata
from deepspeech_pt.inference.vad_filter import filtered


@dataclass(frozen=True, slots=True)
class TokenMetadata:
    """One character. `timestep` counts the model's output frames; times are in seconds."""

    text: str
    timestep: int
    start_time: float


@dataclass(frozen=True)
class Timeline:
    """Where frames lie in their recording, in seconds."""

    seconds_per_frame: float
    start: float = 0
    # A network sees a little ahead, so it can write a word before the sound begins.
    earliest: float = 0
    latest: float = math.inf
    end: float | None = None  # of the clip, where it is known

    def time_of(self, frame: int) -> float:
        time = self.start + frame * self.seconds_per_frame
        return round(min(max(time, self.earliest), self.latest), 6)


class CandidateTranscript:
    """`confidence` is the decoder's score: a logarithm, to compare the candidates of one clip.

    Tokens and words are made on first use, which keeps a long stream's partial results cheap.
    """

    def __init__(self, hypothesis: Hypothesis, timeline: Timeline) -> None:
        self.text = hypothesis.text
        self.confidence = hypothesis.score
        self._hypothesis, self._timeline = hypothesis, timeline

    @cached_property
    def tokens(self) -> list[TokenMetadata]:
        timeline = self._timeline
        times = [(token.text, timeline.time_of(token.frame)) for token in self._hypothesis.tokens]
        return [
            TokenMetadata(text, round(time / timeline.seconds_per_frame), time)
            for text, time in times
        ]

    @cached_property
    def words(self) -> list[WordMetadata]:
        time_of = self._timeline.time_of
        return [
            WordMetadata(w.text, time_of(w.start_frame), time_of(w.end_frame), w.confidence)
            for w in self._hypothesis.words
        ]

    @property
    def start_time(self) -> float:
        """Of the clip, or of the stretch between pauses; in a stream, of the first word."""
        if self._timeline.end is None and self.words:
            return self.words[0].start_time
        return round(self._timeline.start, 6)

    @property
    def end_time(self) -> float:
        if self._timeline.end is None:
            return self.words[-1].end_time if self.words else self.start_time
        return round(self._timeline.end, 6)

    def __repr__(self) -> str:
        return f"CandidateTranscript(confidence={self.confidence!r}, tokens={self.tokens!r})"


@dataclass(frozen=True)
class Metadata:
    transcripts: list[CandidateTranscript]  # the best first; never empty


def segment_of(result: Metadata) -> Segment:
    """It keeps no tokens, since hours of them would outweigh the model."""
    best, *others = (
        Segment(each.start_time, each.end_time, each.words, is_draft=True, score=each.confidence)
        for each in result.transcripts
    )
    return replace(best, alternatives=others) if others else best


@dataclass(frozen=True)
class Recogniser:
    """Immutable and thread-safe."""

    acoustic: AcousticModel
    decoder: AnyDecoder

    @property
    def sample_rate(self) -> int:
        return self.acoustic.description.features.sample_rate

    def adapted(
        self, phrases: Iterable[str] | None, hot_words: Mapping[str, float] | None
    ) -> "Recogniser":
        """For one call: with a phrase list in place of the decoder, or with more hot words."""
        alphabet, rules = self.acoustic.description.alphabet, self.acoustic.description.text_rules
        decoder = self.decoder if phrases is None else PhraseDecoder(alphabet, phrases, rules)
        if hot_words:
            if not isinstance(decoder, Decoder):
                raise InputError("Hot words need the beam search, and no phrase list. Remove them.")
            decoder = decoder._favouring(normalised_boosts(hot_words, alphabet, rules))
        return Recogniser(self.acoustic, decoder)

    def recognise(self, segments: Sequence[SpeechSegment], n_best: int = 1) -> list[Metadata]:
        outputs = heard_log_probs(self.acoustic, segments)
        clips = (_unless_silent(segment.samples) for segment in segments)
        decoded = decode_clips(self.decoder, clips, outputs, n_best)
        return [
            self.metadata(hypotheses, segment.start, segment.speech, len(segment.samples))
            for hypotheses, segment in zip(decoded, segments, strict=True)
        ]

    def metadata(
        self,
        hypotheses: list[Hypothesis],
        start: int,
        speech: tuple[int, int] | None = None,
        length: int | None = None,
    ) -> Metadata:
        """`start`, `speech` and `length` are a `SpeechSegment`'s."""
        seconds = [position / self.sample_rate for position in (start, *(speech or ()))]
        timeline = Timeline(self.acoustic.description.seconds_per_output_frame, *seconds)
        if length is not None:
            timeline = replace(timeline, end=(start + length) / self.sample_rate)
        return Metadata([CandidateTranscript(each, timeline) for each in hypotheses])


def recogniser_for(
    acoustic: AcousticModel,
    path: Path,
    decoding: DecoderSettings,
    phrases: Path | None,
    threads: int | None = None,
) -> Recogniser:
    """As a command's flags ask. The model's `path` may hold a scorer."""
    if phrases:
        return Recogniser(acoustic, PhraseDecoder.from_file(phrases, acoustic.description))
    decoding = replace(decoding, beam_width=decoding.beam_width or acoustic.beam_width)
    decoder = make_decoder(acoustic.description, decoding, path, threads=threads)
    if isinstance(decoder, JointDecoder):
        decoder.joint.search.whisper.load()  # so that a fault shows now
    elif decoding.ctc_weight not in (None, 1):
        raise InputError(
            "--ctc_weight needs the beam search, and a model that was trained with --language. "
            "Remove it."
        )
    return Recogniser(acoustic, decoder)


def heard_log_probs(acoustic: AcousticModel, segments: Sequence[SpeechSegment]) -> list[Floats]:
    """The network's output, corrected by the VAD."""
    outputs = acoustic.log_probs_batch([_unless_silent(segment.samples) for segment in segments])
    return [
        filtered(log_probs, segment.samples, acoustic.description)
        if segment.has_long_pauses
        else log_probs
        for log_probs, segment in zip(outputs, segments, strict=True)
    ]


def _unless_silent(samples: Floats) -> Floats:
    return samples[:0] if is_silent(samples) else samples
