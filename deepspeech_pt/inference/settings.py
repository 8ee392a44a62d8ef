"""The flags that say how recordings are split, what to listen for, and what old models lack."""

from dataclasses import asdict, dataclass
from pathlib import Path

from deepspeech_pt.base.settings import setting, settings_from
from deepspeech_pt.config.flags import ModelFlags

_LONGEST_WHOLE = 20.0  # seconds
KEYWORD_THRESHOLD = 0.15


@dataclass(frozen=True)
class OldCheckpointFlags:
    """What a TensorFlow checkpoint does not record."""

    alphabet_config_path: Path | None = setting(None, "Its alphabet.", hidden=True)
    bytes_output_mode: bool | None = setting(None, "It writes UTF-8 bytes.", hidden=True)
    audio_sample_rate: int | None = setting(None, "The rate it was trained at.", hidden=True)
    feature_win_len: float | None = setting(None, "Its feature window in ms.", hidden=True)
    feature_win_step: float | None = setting(None, "Its feature step in ms.", hidden=True)
    feature_upper_frequency: float | None = setting(
        None, "Where its mel filters end, in Hz.", hidden=True
    )
    relu_clip: float | None = setting(None, "The ceiling of its ReLUs.", hidden=True)

    def model_flags(self) -> ModelFlags:
        return settings_from(ModelFlags, asdict(self))


@dataclass(frozen=True)
class PauseSettings:
    """Long recordings."""

    split_above: float | None = setting(
        None,
        "Split a recording at its pauses if it is longer than this many seconds. 0 splits all. "
        f"Default: {_LONGEST_WHOLE:g}.",
        at_least=0,
        at_most=1e6,
    )
    min_pause: float = setting(
        0.3, "The shortest pause to split at, in seconds.", at_least=0.1, at_most=4
    )

    @property
    def longest_whole(self) -> float:
        return _LONGEST_WHOLE if self.split_above is None else self.split_above


@dataclass(frozen=True)
class WakeSettings:
    """Wake words."""

    keywords: tuple[str, ...] = setting(
        (), "Words, or phrases in quotes, to listen for in live audio.", split_commas=False
    )
    keyword_threshold: float | None = setting(
        None,
        "The lowest confidence of a keyword that counts. Higher gives fewer false alarms. "
        f"Default: {KEYWORD_THRESHOLD}.",
        above=0,
        at_most=1,
    )
