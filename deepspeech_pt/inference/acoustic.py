"""Samples in, log-probabilities out: whole clips in batches, or audio that arrives in pieces."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import EncoderOutput, Floats, Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.config.architectures import Chunking
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.inference.runtime import Runtime, State, runtime_for
from deepspeech_pt.models.opening import open_model
from deepspeech_pt.text.written_form import WrittenForm

_FRAMES_PER_STEP = 256  # of one clip's output; more gains no speed and costs memory


class AcousticModel:
    """Thread-safe. Samples are float32, mono, at the model's rate."""

    def __init__(self, stored: StoredModel, runtime: Runtime | None = None) -> None:
        self.description, self.source = stored.description, stored.source
        self.beam_width = stored.beam_width or DEFAULT_BEAM_WIDTH
        self.language, self._written_form = stored.language, stored.written_form
        self.runtime = runtime or runtime_for(stored)
        self.features = FeatureExtractor(self.description.features)
        self._chunking = self.description.architecture.chunking

    @property
    def streams(self) -> bool:
        return self._chunking is not None

    @cached_property
    def written_form(self) -> WrittenForm | None:
        """Nobody asked for it by name, so a damaged one costs a warning and not the model."""
        try:
            return WrittenForm.read(self._written_form) if self._written_form else None
        except (InputError, OSError) as error:
            warn(f"The model's written form is not used. {error}")
            return None

    def log_probs(self, samples: Floats) -> Floats:
        """[output frames, labels + 1], blank last."""
        return self.log_probs_batch([samples])[0]

    def log_probs_batch(self, clips: Sequence[Floats]) -> list[Floats]:
        """Each clip's result is what `log_probs` gives for it alone."""
        results = [self.no_frames() for _ in clips]
        for group in self.groups(np.array([len(clip) for clip in clips], np.int64)):
            outputs = self.run([self.features(clips[number]) for number in group])
            for number, output in zip(group, outputs, strict=True):
                results[number] = output
        return results

    def groups(self, lengths: Ints, most_clips: int | None = None) -> Iterator[list[int]]:
        """The numbers of the clips that yield any frames, longest first, a call's worth at once."""
        order = np.argsort(-lengths, kind="stable")
        order = order[self.description.output_frames(lengths[order]) > 0]
        while len(order):
            size = min(self.runtime.call_size.clips, most_clips or len(order))
            if not self.runtime.only_steps:
                size = max(min(size, self._most_samples // lengths[order[0]]), 1)
            yield order[:size].tolist()
            order = order[size:]

    def run(self, features: list[Floats]) -> list[Floats]:
        """For the clips of one of the `groups`."""
        lengths = np.array([len(clip) for clip in features], np.int64)
        is_long = lengths[0] * self.description.features.step_samples > self._most_samples
        if self.runtime.only_steps or (self.streams and is_long):
            return self._cut(self.run_in_steps(features, 0, lengths[0])[0], lengths)
        return self._cut(self.runtime.run(_window(features, 0, lengths.max()), lengths), lengths)

    def run_encoded(self, clips: list[EncoderOutput]) -> list[Floats]:
        frames = [clip.frames for clip in clips]
        lengths = np.array([clip.samples for clip in clips], np.int64)
        padded = _window(frames, 0, max(map(len, frames)))
        return self._cut(self.runtime.run_encoded(padded, lengths), lengths)

    def stream(self) -> "FrameStream":
        if not self._chunking:
            raise InputError(
                f"A {self.description.architecture.name} model cannot stream, because each of its "
                "outputs depends on later audio. Give it whole clips, or have it answer at each "
                "pause with createStream(min_pause=0.5)."
            )
        return FrameStream(self, self._chunking)

    def run_in_steps(
        self, features: list[Floats], start: int, end: int, state: State | None = None
    ) -> tuple[list[Floats], State]:
        """Step through those input frames of clips that come longest first, to a chunk's end.

        Memory stays bounded however long the clips are, and each leaves the batch as it ends.
        """
        assert self._chunking
        (chunk, history, look_ahead), stride = self._chunking, self.description.architecture.stride
        state = self.runtime.initial_state(len(features)) if state is None else state
        outputs = [[self.no_frames()] for _ in features]
        while start < end:
            running = [clip for clip in features if len(clip) > start]
            frames = min(self.runtime.call_size.frames // len(running), _FRAMES_PER_STEP)
            most_chunks = max(frames * stride // chunk, 1)
            stop = start + chunk * min(most_chunks, -((start - end) // chunk))
            window = _window(running, start - history, stop + look_ahead)
            log_probs, state = self.runtime.step(window, state)
            for parts, part in zip(outputs, log_probs, strict=False):
                parts.append(part)
            start = stop
        return [np.concatenate(parts) for parts in outputs], state

    def no_frames(self) -> Floats:
        return np.zeros((0, len(self.description.alphabet) + 1), np.float32)

    @property
    def _most_samples(self) -> int:
        features, size = self.description.features, self.runtime.call_size
        seconds = size.seconds_of_waveform if features.kind == "waveform" else size.seconds
        return seconds * features.sample_rate

    def _cut(self, padded: Iterable[Floats], lengths: Ints) -> list[Floats]:
        counts = self.description.architecture.output_frames(lengths)
        return [output[:count] for output, count in zip(padded, counts, strict=True)]


class FrameStream:
    """The results of all calls to `take`, then `rest`, join to the whole clip's."""

    def __init__(self, model: AcousticModel, chunking: Chunking) -> None:
        self._model, self._chunking, self._traits = model, chunking, model.description.architecture
        self._extractor = model.features.stream()
        # The history, then the frames not yet run.
        self._features = np.zeros((chunking.history, model.description.features.width), np.float32)
        self._state = model.runtime.initial_state(1)

    def feed(self, samples: Floats) -> None:
        self._features = np.concatenate([self._features, self._extractor.feed(samples)])

    @property
    def ready(self) -> int:
        """Output frames of the whole chunks whose look-ahead has arrived."""
        chunk, _, look_ahead = self._chunking
        return max(self._unrun - look_ahead, 0) // chunk * chunk // self._traits.stride

    def take(self) -> Floats:
        """Run the frames that are ready."""
        return self.take_together([self])[0]

    def rest(self) -> Floats:
        """The remaining frames if the audio ended here. The stream can still go on."""
        return self.rest_together([self])[0]

    @staticmethod
    def take_together(streams: Sequence["FrameStream"]) -> list[Floats]:
        """`take` for several streams of one model, as a batch."""
        found = {stream: [stream._model.no_frames()] for stream in streams}
        while running := [stream for stream in streams if stream.ready]:
            count = min(stream.ready for stream in running) * running[0]._traits.stride
            outputs, state = FrameStream._run(running, count)
            states = running[0]._model.runtime.split(state, len(running))
            for stream, output, own in zip(running, outputs, states, strict=True):
                found[stream].append(output)
                stream._features, stream._state = stream._features[count:], own
        return [np.concatenate(parts) for parts in found.values()]

    @staticmethod
    def rest_together(streams: Sequence["FrameStream"]) -> list[Floats]:
        found = {stream: stream._model.no_frames() for stream in streams}
        if running := sorted((s for s in streams if s._unrun), key=lambda s: -s._unrun):
            outputs, _ = FrameStream._run(running, running[0]._unrun)
            for stream, output in zip(running, outputs, strict=True):
                found[stream] = output[: stream._traits.output_frames(stream._unrun)]
        return list(found.values())

    @property
    def _unrun(self) -> int:
        return len(self._features) - self._chunking.history

    @staticmethod
    def _run(streams: list["FrameStream"], count: int) -> tuple[list[Floats], State]:
        model, start = streams[0]._model, streams[0]._chunking.history
        state = model.runtime.joined([stream._state for stream in streams])
        features = [stream._features for stream in streams]
        return model.run_in_steps(features, start, start + count, state)


def open_acoustic_model(
    path: Path, flags: ModelFlags | None = None, threads: int | None = None, device: str = "cpu"
) -> AcousticModel:
    stored = open_model(path, flags or ModelFlags())
    return AcousticModel(stored, runtime_for(stored, threads, device))


def _window(features: list[Floats], start: int, stop: int) -> Floats:
    """Those frames of each clip, with zeros beyond its ends: [clips, stop - start, width]."""
    window = np.zeros((len(features), stop - start, features[0].shape[1]), np.float32)
    before = max(-start, 0)
    for row, clip in zip(window, features, strict=True):
        part = clip[start + before : stop]
        row[before : before + len(part)] = part
    return window
