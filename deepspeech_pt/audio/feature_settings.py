"""What a model's input is, and how many frames a clip yields."""

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Literal, TypeVar

from deepspeech_pt.base.errors import InputError

if TYPE_CHECKING:  # --help imports this module, and has no time for NumPy
    from deepspeech_pt.base.arrays import Ints

Length = TypeVar("Length", int, "Ints")

_WIDTHS = {"mfcc": 26, "log_mel": 64, "waveform": 1}
_LOWEST_RATE, _HIGHEST_RATE = 1000, 384000
_LONGEST_MS = 1000


@dataclass(frozen=True)
class FeatureSettings:
    """For the kind "waveform" a frame is one sample, and the window and step are unused."""

    kind: Literal["mfcc", "log_mel", "waveform"] = "mfcc"
    sample_rate: int = 16000
    win_len: float = 32  # ms
    win_step: float = 20  # ms
    upper_frequency: float | None = None  # Hz; None is half the rate. DeepSpeech 0.6 had 4000.

    def __post_init__(self) -> None:
        if self.kind not in _WIDTHS:
            raise InputError(f"Features must be one of {', '.join(_WIDTHS)}, not {self.kind!r}.")
        rate = self.sample_rate
        if not (_is_between(rate, _LOWEST_RATE, _HIGHEST_RATE) and rate == int(rate)):
            raise InputError(
                f"The sample rate (--audio_sample_rate) must be a whole number of hertz from "
                f"{_LOWEST_RATE} to {_HIGHEST_RATE}, not {rate!r}."
            )
        object.__setattr__(self, "sample_rate", int(rate))
        self._check_span("window (--feature_win_len)", self.win_len, fewest_samples=2)
        self._check_span("step (--feature_win_step)", self.win_step, fewest_samples=1)
        upper = self.upper_frequency
        if upper is not None and not _is_between(upper, _LOWEST_RATE / 2, rate / 2):
            raise InputError(
                f"Features that reach {upper!r} Hz do not fit a sample rate of {rate} Hz. "
                "Check --audio_sample_rate."
            )

    @property
    def width(self) -> int:
        return _WIDTHS[self.kind]

    @property
    def window_samples(self) -> int:
        return self._samples_in(self.win_len)

    @property
    def step_samples(self) -> int:
        return self._samples_in(self.win_step)

    def frames_in(self, samples: Length) -> Length:
        frames = (samples - self.window_samples) // self.step_samples + 1
        return frames * (frames > 0)

    def _samples_in(self, milliseconds: float) -> int:
        # Rounds down, as DeepSpeech's client does.
        return 1 if self.kind == "waveform" else int(self.sample_rate * milliseconds / 1000)

    def _check_span(self, name: str, milliseconds: float, fewest_samples: int) -> None:
        if not _is_between(milliseconds, 0, _LONGEST_MS):
            raise InputError(
                f"The {name} must be a number of milliseconds, above 0 and at most {_LONGEST_MS}, "
                f"not {milliseconds!r}."
            )
        if self.kind != "waveform" and self._samples_in(milliseconds) < fewest_samples:
            raise InputError(
                f"The {name} of {milliseconds:g} ms is too short at {self.sample_rate} Hz. "
                "Give it in milliseconds: DeepSpeech's window is 32 and its step 20."
            )


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= value <= high  # type: ignore[operator]
