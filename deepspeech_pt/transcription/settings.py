"""The flags that say how transcripts are written."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting

# Each names a module of formats/. ds-align and the page of ds-serve write the timed ones too.
TimedFormat = Literal["srt", "vtt", "textgrid", "eaf"]
OutputFormat = Literal["text", "json", "jsonl", "ctm", "trn", TimedFormat]


@dataclass(frozen=True)
class OutputSettings:
    """Output."""

    output_format: OutputFormat | None = setting(
        None,
        "Plain text, JSON with word times, a line of JSON for each utterance, NIST's files for "
        "sclite, subtitles, or tiers for Praat or ELAN. Default: text.",
    )
    json: bool = setting(False, "Short for --output_format json.")
    extended: bool = setting(
        False, "Add each transcript's text and each word's confidence to the JSON."
    )
    candidate_transcripts: int = setting(
        3, "The most transcripts in the JSON of a recording that is not split.", at_least=1
    )
    speakers: str | None = setting(
        None,
        "Who spoke: channels, to transcribe each channel alone; a diarizer's RTTM file, or a "
        "folder of them; or none. Default: channels if two hold different voices, else none.",
    )
    written_form: bool | None = setting(
        None,
        "Write capitals and sentence ends as the model's text had them. Default: in subtitles and "
        "tiers, if the model has learnt them.",
    )
    output_replacements: Path | None = setting(
        None, "A file of `old -> new` lines, to apply to the words that the model writes."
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
        if self.rttm and not self.rttm.exists():
            raise InputError(
                f"--speakers takes channels, none or an RTTM file: there is no file {self.rttm}."
            )

    @property
    def rttm(self) -> Path | None:
        is_word = self.speakers in (None, "channels", "none")
        return None if is_word else Path(os.path.expanduser(self.speakers or ""))  # noqa: PTH111

    @property
    def format(self) -> OutputFormat:
        return self.output_format or ("json" if self.json else "text")
