"""What `train` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class TestScores:
    manifest: str
    wer: float
    cer: float
    loss: float
    rows: int
    left_out: int


@dataclass(frozen=True)
class Outcome:
    model: Path | None = None  # the checkpoint that was tested and exported
    history: tuple[Mapping[str, float], ...] = field(default=(), repr=False)  # one for each epoch
    tests: tuple[TestScores, ...] = ()
    exported: tuple[Path, ...] = ()
