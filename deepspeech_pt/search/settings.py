"""The flags that say which hits are given, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class HitOutput:
    """Hits."""

    threshold: float | None = setting(
        None,
        f"The lowest score of a hit. Default: {DEFAULT_THRESHOLD}, or none with --limit.",
        above=0,
        at_most=1,
    )
    limit: int | None = setting(
        None, "Give each query's so many best, however doubtful.", at_least=1, at_most=1e6
    )
    output_format: Literal["table", "json", "eaf", "textgrid", "clips"] | None = setting(
        None,
        "A table, a line of JSON for each hit, tiers for ELAN or Praat, or a WAV for each hit. "
        "Default: table.",
    )
    json: bool = setting(False, "Short for --output_format json.")
    output_dir: Path | None = setting(None, "The folder for tiers or clips.")
    overwrite: bool = setting(False, "Replace the files that --output_dir has.")

    def __post_init__(self) -> None:
        if self.json and self.output_format not in (None, "json"):
            raise InputError(f"--json contradicts --output_format {self.output_format}. Give one.")
        if bool(self.output_dir) == (self.format in ("table", "json")):
            raise InputError(
                "--output_format eaf, textgrid and clips need --output_dir. The table and JSON "
                "take none: they go to standard output."
            )

    @property
    def format(self) -> str:
        return self.output_format or ("json" if self.json else "table")

    @property
    def lowest_score(self) -> float:
        return self.threshold or (0 if self.limit else DEFAULT_THRESHOLD)
