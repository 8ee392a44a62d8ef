"""The flags of the data check."""

from dataclasses import dataclass

from deepspeech_pt.base.settings import setting


@dataclass(frozen=True)
class RowLimits:
    """Checking each row."""

    max_clip_seconds: float = setting(
        600.0, "A longer clip is unusable, with the problem too_long.", above=0, at_most=86400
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
