"""The flags that say how recordings are split and how transcripts are written."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting, settings_from
from deepspeech_pt.config.flags import ModelFlags

OutputFormat = Literal["text", "json", "jsonl", "srt", "vtt", "textgrid", "eaf"]

_LONGEST_WHOLE = 20.0  # seconds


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
class OutputSettings:
    """Output."""

    output_format: OutputFormat | None = setting(
        None,
        "Plain text, JSON with word times, a line of JSON for each utterance, subtitles, or tiers "
        "for Praat or ELAN. Default: text.",
    )
    json: bool = setting(False, "Short for --output_format json.")
    extended: bool = setting(
        False, "Add each transcript's text and each word's confidence to the JSON."
    )
    candidate_transcripts: int = setting(
        3, "The most transcripts in the JSON of a recording that is not split.", at_least=1
    )
    output_dir: Path | None = setting(
        None, "Write one file for each recording into this folder, not to standard output."
    )
    overwrite: bool = setting(
        False, "Replace the files that --output_dir has. Otherwise their recordings are skipped."
    )

    def __post_init__(self) -> None:
        if self.json and self.output_format not in (None, "json"):
            raise InputError(f"--json contradicts --output_format {self.output_format}. Give one.")

    @property
    def format(self) -> OutputFormat:
        return self.output_format or ("json" if self.json else "text")

    @property
    def n_best(self) -> int:
        return self.candidate_transcripts if self.format in ("json", "jsonl") else 1
