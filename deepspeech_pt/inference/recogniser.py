"""An acoustic model and a decoder together: samples in, timed transcripts out."""

from collections.abc import Sequence
from dataclasses import dataclass

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.decoding.factory import AnyDecoder
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.inference.metadata import CandidateTranscript, Metadata, Timeline
from deepspeech_pt.inference.pauses import Segment
from deepspeech_pt.inference.samples import is_silent


@dataclass(frozen=True)
class Recogniser:
    """Immutable and thread-safe."""

    acoustic: AcousticModel
    decoder: AnyDecoder

    @property
    def sample_rate(self) -> int:
        return self.acoustic.description.features.sample_rate

    def recognise(self, segments: Sequence[Segment], n_best: int = 1) -> list[Metadata]:
        clips = [_unless_silent(segment.samples) for segment in segments]
        decoded = self.decoder.decode_batch(self.acoustic.log_probs_batch(clips), n_best)
        return [
            self.metadata(hypotheses, segment.start, segment.speech)
            for hypotheses, segment in zip(decoded, segments, strict=True)
        ]

    def metadata(
        self, hypotheses: list[Hypothesis], start: int, speech: tuple[int, int] | None = None
    ) -> Metadata:
        """`start` and `speech` are a `Segment`'s."""
        seconds = [position / self.sample_rate for position in (start, *(speech or ()))]
        timeline = Timeline(self.acoustic.description.seconds_per_output_frame, *seconds)
        return Metadata([CandidateTranscript(each, timeline) for each in hypotheses])


def _unless_silent(samples: Floats) -> Floats:
    return samples[:0] if is_silent(samples) else samples
