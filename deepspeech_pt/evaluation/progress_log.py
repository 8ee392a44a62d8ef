"""A model's figure after each command that trained it, and the answer to "is it better?"."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from pathlib import Path

from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.checksums import file_sha256
from deepspeech_pt.base.progress import warn
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.report import paired_change
from deepspeech_pt.evaluation.results import Estimate, Figures, SetResult
from deepspeech_pt.scorer.scorer import Scorer

FILE_NAME = "progress.json"  # in the run's folder


@dataclass(frozen=True)
class Milestone:
    run: str  # and the leg and step that its command ended with
    day: str
    minutes: float  # of transcribed speech that it trained on
    rows: int  # that it was scored on
    wer: float
    cer: float
    cer_low: float
    cer_high: float


@dataclass(frozen=True)
class ProgressLog:
    milestones: Sequence[Milestone] = ()
    # For the last two milestones: what the model wrote, by the digest of the row's audio.
    outputs: Sequence[dict[str, str]] = field(default=(), repr=False)
    # The last milestone's, for an export's card, and the `model_mark` of what gave them.
    figures: Figures | None = None
    model: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "ProgressLog":
        try:
            document = json.loads((folder / FILE_NAME).read_bytes())
            milestones = [Milestone(**each) for each in document["milestones"]]
            if figures := document["figures"]:
                figures = Figures(**figures | {k: Estimate(*figures[k]) for k in ("wer", "cer")})
            return cls(milestones, list(map(dict, document["outputs"])), figures, document["model"])
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (ValueError, KeyError, TypeError):
            warn(f"{folder / FILE_NAME} is damaged, so the model's history begins again.")
            return cls()

    def write(self, folder: Path) -> None:
        write_atomically(folder / FILE_NAME, json.dumps(asdict(self), indent=1))

    def with_result(
        self, run: str, minutes: float, result: SetResult, digests: Sequence[int], model: str | None
    ) -> "ProgressLog":
        """A command that is repeated to finish its run replaces its own milestone."""
        kept = -1 if self.milestones and self.milestones[-1].run == run else None
        figures = len(result.rows), result.wer, *result.estimates[1]
        milestone = Milestone(run, date.today().isoformat(), minutes, *figures)
        written = {
            str(digest): row.hypothesis for digest, row in zip(digests, result.rows, strict=True)
        }
        return ProgressLog(
            [*self.milestones[:kept], milestone],
            [*self.outputs[:kept][-1:], written],
            Figures.of(result),
            model,
        )

    def against_last_time(self, result: SetResult, digests: Sequence[int]) -> str:
        """`result` is the last milestone's. Both are scored against today's transcripts."""
        before = self.outputs[0] if len(self.outputs) > 1 else {}
        shared = [
            (row.reference, before[str(digest)], row.hypothesis)
            for digest, row in zip(digests, result.rows, strict=True)
            if digest and str(digest) in before
        ]
        if not shared:
            return "Last time's rows were other ones." if before else ""
        old, new, change, is_clear = paired_change(shared, "CER")
        verdict = (
            "no clear change from"
            if not is_clear
            else "better than"
            if change.high < 0
            else "worse than"
        )
        rows = (
            "the same rows"
            if len(shared) == len(result.rows)
            else f"the {len(shared):,} rows that both had"
        )
        moved = f"from {old.value:.1%} to {new.value:.1%}"
        return f"That is {verdict} last time: on {rows}, CER went {moved}."


def model_mark(checkpoint: Path, scorer: Scorer | None, decoding: DecoderSettings) -> str | None:
    """None where flags have changed the decoding by more than the beam, which figures state."""
    if replace(decoding, scorer=None, beam_width=None) != DecoderSettings():
        return None
    return f"{checkpoint.name} {scorer and scorer.path.is_file() and file_sha256(scorer.path)}"
