"""The flags of the data check."""

import re
from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting

LONGEST_RECORDING = 86400  # seconds


@dataclass(frozen=True)
class RowLimits:
    """Checking each row."""

    max_clip_seconds: float = setting(
        600.0,
        "A longer clip is unusable, with the problem too_long.",
        above=0,
        at_most=LONGEST_RECORDING,
    )
    check_workers: int | None = setting(
        None,
        "Processes that decode a large corpus. Default: one a core, up to 16.",
        at_least=1,
        at_most=256,
    )


@dataclass(frozen=True)
class CheckSettings(RowLimits):
    """Checking the data."""

    max_unusable: float = setting(
        0.1, "Stop if more than this share of a set's rows is unusable.", at_least=0, at_most=1
    )


@dataclass(frozen=True)
class CheckOutputs:
    """Files to write."""

    write_manifest: Path | None = setting(
        None,
        "The usable rows with their normalised transcripts: a CSV, or a shard if named .tar.",
        use="write",
    )
    write_alphabet: Path | None = setting(
        None, "The alphabet, derived unless one is given.", use="write"
    )
    write_replacements: Path | None = setting(
        None,
        "A draft for --text_replacements: numbers, symbols and words of another script.",
        use="write",
    )


@dataclass(frozen=True)
class SplitSettings:
    """Making the sets that a corpus lacks."""

    dev_share: float = setting(0.1, "The share of rows for the dev set.", at_least=0, at_most=1)
    test_share: float = setting(0.1, "The share of rows for the test set.", at_least=0, at_most=1)
    random_seed: int = setting(0, "The same seed gives the same sets.")
    speakers_apart: bool = setting(
        True, "Keep each speaker, or else each long recording, in one set."
    )
    speaker_pattern: str | None = setting(
        None,
        "A regular expression that finds the speaker in a clip's path, such as "
        "'([^/]+)/[^/]+$' for a folder a speaker.",
    )

    def __post_init__(self) -> None:
        if self.dev_share + self.test_share >= 1:
            raise InputError("--dev_share and --test_share leave nothing to train on. Lower them.")
        try:
            re.compile(self.speaker_pattern or "")
        except re.error as error:
            raise InputError(f"--speaker_pattern is no regular expression: {error}.") from None
