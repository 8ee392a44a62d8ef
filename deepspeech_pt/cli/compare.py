"""ds-compare"""

from dataclasses import dataclass
from pathlib import Path

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.cli.command import Command
from deepspeech_pt.evaluation.report import compare_files
from deepspeech_pt.text.rules import read_replacements


@dataclass(frozen=True)
class CompareSettings:
    """Results."""

    results: tuple[Path, ...] = setting(REQUIRED, "Two files that --test_output_file wrote.")
    scoring_replacements: Path | None = setting(
        None, "Lines such as `á -> a`, run on the transcripts and the outputs of both."
    )

    def __post_init__(self) -> None:
        if len(self.results) != 2:
            raise InputError(f"Give two results files, not {len(self.results)}.")


def _run(settings: CompareSettings) -> None:
    (first, second), rules = settings.results, settings.scoring_replacements
    print("\n".join(compare_files(first, second, read_replacements(rules) if rules else ())))


COMMAND = Command(
    "ds-compare",
    "Say whether two tests on the same rows differ by more than chance.",
    "ds-compare before.json after.json",
    CompareSettings,
    _run,
    positional="results",
)


def main() -> int:
    return COMMAND.run()
