"""The flags that say what ds-align writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.settings import setting
from deepspeech_pt.transcription.settings import TimedFormat


@dataclass(frozen=True)
class AlignmentOutputs:
    """Output."""

    json: bool = setting(False, "Print one JSON object for each line, with its words' times.")
    output_dir: Path | None = setting(None, "Write files into this folder.")
    output_format: tuple[Literal["csv", "json", TimedFormat], ...] = setting(
        (),
        "A manifest to train on, JSON, subtitles, or tiers for Praat or ELAN. Default: csv.",
    )
    overwrite: bool = setting(False, "Replace the files of an earlier run.")
    min_confidence: float = setting(
        0.5, "Leave less certain lines out of the manifest.", at_least=0, at_most=1
    )
    max_clip_seconds: float = setting(
        20.0, "Cut a longer line into sentences, and those at their pauses.", at_least=1
    )

    @property
    def formats(self) -> tuple[str, ...]:
        """Those of the files in `output_dir`."""
        return tuple(dict.fromkeys(self.output_format or ["csv"])) if self.output_dir else ()
