"""How much work a CPU does in --max_minutes. Nothing is timed, so that a rerun chooses alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from deepspeech_pt.config.encoder import Rounding
from deepspeech_pt.models.devices import quickest_rounding
from deepspeech_pt.training.recipes import Flags

_CPU_FLOPS, _MOST_USEFUL_THREADS = 65e9, 8  # of one core
_GAINS_OF_ROUNDING = {"bfloat16": 3.5, "int8": 3, "int7": 2}  # over float32
_CPU_HOURS_A_MINUTE = 3.3  # of speech, that one core trains a Conformer of 128 units on
_GAIN_OF_BFLOAT16 = 2.5  # for a Conformer, with that of the newer cores that have it
_MOST_HOURS_OF_FLAT_START = 7  # of speech over all epochs. It only has to find the timing


@dataclass(frozen=True)
class Allowance:
    """It has no end on a GPU, or without a limit."""

    minutes: float
    cores: int
    device: torch.device
    may_round: bool | None

    @classmethod
    def of(cls, flags: Flags, device: torch.device, ranks: int) -> "Allowance":
        minutes = flags.get("max_minutes") or math.inf
        cores = min(torch.get_num_threads(), _MOST_USEFUL_THREADS) * ranks
        return cls(minutes, cores, device, flags.get("automatic_mixed_precision"))

    def operations(self, roundings: Sequence[Rounding] = ()) -> float:
        """In large products, which may be rounded in any of those ways."""
        rounding = quickest_rounding(self.device, self.may_round, roundings)
        gain = _GAINS_OF_ROUNDING[rounding] if rounding else 1
        return 60 * self._cpu_minutes * self.cores * _CPU_FLOPS * gain

    def conformer_hours(self, units: int) -> float:
        """Of speech over all epochs. Its products are too small to keep every core busy."""
        is_halved = quickest_rounding(self.device, self.may_round, ["bfloat16"])
        pace = _CPU_HOURS_A_MINUTE * math.sqrt(self.cores) * 128 / units
        return self._cpu_minutes * pace * (_GAIN_OF_BFLOAT16 if is_halved else 1)

    @property
    def _cpu_minutes(self) -> float:
        return self.minutes if self.device.type == "cpu" else math.inf


def capped_flat_start(share: float, hours: float, epochs: float) -> Flags:
    """No flags, unless that share of the run would be longer than a flat start needs."""
    if share * hours * epochs > _MOST_HOURS_OF_FLAT_START:
        return {"flat_start": round(_MOST_HOURS_OF_FLAT_START / hours / epochs, 4)}
    return {}
