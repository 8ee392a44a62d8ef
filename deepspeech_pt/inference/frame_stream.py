"""Runs a streaming network on audio that arrives in pieces."""

import numpy as np

from deepspeech_pt.audio.features import FeatureExtractor
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.inference.runners import OnnxRunner, State

FRAMES_PER_CALL = 256  # summed over a batch; more gains no speed and costs memory


class FrameStream:
    """The results of all calls to `take`, then `rest`, join to the whole clip's."""

    def __init__(
        self, description: ModelDescription, runner: OnnxRunner, extractor: FeatureExtractor
    ) -> None:
        self._traits, self._runner = description.architecture, runner
        self._extractor = extractor.stream()
        self._classes = len(description.alphabet) + 1
        self._padding = np.zeros((self._traits.context, description.features.width), np.float32)
        self._features = self._padding  # the left context, then the frames not yet run
        self._state = runner.initial_state(1)

    def feed(self, samples: Floats) -> None:
        self._features = np.concatenate([self._features, self._extractor.feed(samples)])

    @property
    def ready(self) -> int:
        """Output frames whose right context has arrived."""
        return max(len(self._features) - 2 * self._traits.context, 0) // self._traits.stride

    def take(self) -> Floats:
        """Run the frames that are ready."""
        count = self.ready * self._traits.stride
        log_probs, self._state = self._run(self._features, count)
        self._features = self._features[count:]
        return log_probs

    def rest(self) -> Floats:
        """The remaining frames if the audio ended here. The stream can still go on."""
        count = len(self._features) - self._traits.context
        return self._run(np.concatenate([self._features, self._padding]), count)[0]

    def _run(self, features: Floats, count: int) -> tuple[Floats, State]:
        state, size = self._state, FRAMES_PER_CALL * self._traits.stride
        parts = [np.zeros((0, self._classes), np.float32)]
        for start in range(0, count, size):
            stop = min(start + size, count) + 2 * self._traits.context
            log_probs, state = self._runner.step(features[None, start:stop], state)
            parts.append(log_probs[0])
        return np.concatenate(parts), state
