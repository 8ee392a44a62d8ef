"""Each operation's stage and parameters. Its effect is the function of the same name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Stage = Literal["sample", "signal", "spectrogram", "features"]

DOMAINS: tuple[Stage, ...] = ("signal", "spectrogram", "features")
FULL_SCALE_DBFS = 3.0103  # DeepSpeech's level for a peak of 1


@dataclass(frozen=True)
class Parameter:
    default: str
    lowest: float = -math.inf
    highest: float = math.inf
    whole: bool = False
    takes_range: bool = True


@dataclass(frozen=True)
class Operation:
    stage: Stage
    parameters: Mapping[str, Parameter]
    takes_domain: bool = False  # then `stage` is only the default
    takes_source: bool = False
    uses_torchaudio: bool = False


CHANCE = Parameter("1", 0, 1, takes_range=False)

_MASK_COUNT = Parameter("3", 0, 10000, whole=True)
_GRID_POINTS = Parameter("1", 0, 1000, whole=True)
# A negative deviation acts as its opposite: DeepSpeech's manual has `stddev=0~0.5`.
_DEVIATION = Parameter("5", -1e6, 1e6)

OPERATIONS = {
    "overlay": Operation(
        "sample",
        {"snr": Parameter("3", -200, 200), "layers": Parameter("1", 0, 1000, whole=True)},
        takes_source=True,
    ),
    "reverb": Operation(
        "sample",
        {"delay": Parameter("20", 0, 10000), "decay": Parameter("10", 0)},
        uses_torchaudio=True,
    ),
    "resample": Operation(
        "sample", {"rate": Parameter("8000", 500, 384000, whole=True)}, uses_torchaudio=True
    ),
    "codec": Operation("sample", {"bitrate": Parameter("3200", 500, 256000, whole=True)}),
    "volume": Operation("sample", {"dbfs": Parameter(str(FULL_SCALE_DBFS), -200, 200)}),
    "speed": Operation("sample", {"factor": Parameter("1~0.1", 0.25, 4)}),
    "pitch": Operation("spectrogram", {"pitch": Parameter("1.075~0.125", 0.1, 10)}),
    "tempo": Operation(
        "spectrogram",
        {"factor": Parameter("1.1", 0.1, 10), "max_time": Parameter("-1", takes_range=False)},
    ),
    "warp": Operation(
        "spectrogram",
        {
            "nt": _GRID_POINTS,
            "nf": _GRID_POINTS,
            "wt": Parameter("0.1", -100, 100),
            "wf": Parameter("0", -100, 100),
        },
    ),
    "frequency_mask": Operation(
        "spectrogram", {"n": _MASK_COUNT, "size": Parameter("2", 0, 1e6, whole=True)}
    ),
    "time_mask": Operation(
        "spectrogram", {"n": _MASK_COUNT, "size": Parameter("10", 0, 1e6)}, takes_domain=True
    ),
    "dropout": Operation("spectrogram", {"rate": Parameter("0.05", 0, 1)}, takes_domain=True),
    "add": Operation("features", {"stddev": _DEVIATION}, takes_domain=True),
    "multiply": Operation("features", {"stddev": _DEVIATION}, takes_domain=True),
}
