"""What `train()` returns."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

from torch import nn

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.evaluation.results import SetResult
from deepspeech_pt.models.network import restore_network


@dataclass(frozen=True)
class TestScores:
    manifest: str
    wer: float
    cer: float
    loss: float
    rows: int
    left_out: int  # as unusable
    heard: int  # left out too, as the model has learnt from their audio
    is_training_error: bool
    voices: str  # "new", "in training" or "unknown"
    wer_interval: tuple[float, float]
    cer_interval: tuple[float, float]
    substitutions: int
    deletions: int
    insertions: int
    records: list[dict[str, Any]] = field(repr=False)  # one for each row

    @classmethod
    def of(cls, result: SetResult) -> "TestScores":
        standing, (wer, cer) = result.standing, result.estimates
        return cls(
            manifest=result.name,
            wer=result.wer,
            cer=result.cer,
            loss=result.loss,
            rows=len(result.rows),
            left_out=result.left_out,
            heard=standing.heard,
            is_training_error=standing.is_training_error,
            voices=standing.voices,
            wer_interval=(wer.low, wer.high),
            cer_interval=(cer.low, cer.high),
            **result.word_edits._asdict(),
            records=list(result.records()),
        )


@dataclass(frozen=True)
class TrainResult:
    model: Path | None = None  # the checkpoint that was tested and exported
    history: tuple[Mapping[str, float], ...] = field(default=(), repr=False)  # one for each epoch
    tests: tuple[TestScores, ...] = ()
    exported: tuple[Path, ...] = ()
    report: Path | None = None
    _load: Callable[[], StoredModel] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def module(self) -> nn.Module:
        """The network of `model`, on the CPU and in eval mode. It is read on first use."""
        if not self._load:
            raise InputError("This call has no model. Under torchrun, ask rank 0's result.")
        return deepcopy(restore_network(self._load()))  # a frozen encoder's memory is shared

    def _repr_html_(self) -> str | None:
        """For a notebook. A frame keeps the report's styles to itself."""
        if self.report and self.report.is_file():
            page = escape(self.report.read_text("utf-8"))
            return (
                f'<iframe sandbox srcdoc="{page}" style="width:100%;height:50em;border:0"></iframe>'
            )
        rows = "".join(
            f"<tr><th>{escape(each.manifest)}</th><td>{each.rows:,}</td>"
            f"<td>{_rate(each.wer, each.wer_interval)}</td>"
            f"<td>{_rate(each.cer, each.cer_interval)}</td></tr>"
            for each in self.tests
        )
        heading = "<tr><th>Test</th><th>Rows</th><th>WER</th><th>CER</th></tr>"
        return f"<table>{heading}{rows}</table>" if rows else None


def _rate(value: float, interval: tuple[float, float]) -> str:
    return "{:.1%} ({:.1%} to {:.1%})".format(value, *interval)
