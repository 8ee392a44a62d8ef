"""The scorer that goes with an export, and the one that an earlier export left."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from deepspeech_pt.base.atomic import atomic_path, back_up, remove_atomically
from deepspeech_pt.base.checksums import file_sha256
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.exported import ScorerRecord
from deepspeech_pt.decoding.decoder import choose_weights
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.export.card import header_line
from deepspeech_pt.scorer.scorer import Scorer, Weights
from deepspeech_pt.scorer.settings import TUNED_SCORER

_TUNED_KEY = "tuned_scorer"  # by which the cards of release 0.2.0 name a scorer from ds-train
_WORD_LIST = "Its word list comes from the author's text"
_PRIVATE = f"{_WORD_LIST}. It holds no sequence of words or letters that only one transcript has."
_EXACT = f"{_WORD_LIST}, or text that the author chose. Sentences can be read back from it."


@dataclass(frozen=True)
class ExportedScorer:
    """`scorer` has the weights that the export is used with, and its path in the export."""

    scorer: Scorer
    source: Path
    sha256: str

    @property
    def record(self) -> ScorerRecord:
        return ScorerRecord(self.scorer.path.name, self.sha256, asdict(self._weights))

    @property
    def card_entries(self) -> dict[str, object]:
        """The checksum marks a copy, which a later export may replace."""
        return {
            "scorer": self.scorer.path.name,
            **({"scorer_sha256": self.sha256} if self._is_copy else {}),
            "lm_alpha": self._weights.alpha,
            "lm_beta": self._weights.beta,
            "scorer_text": _PRIVATE if self.scorer.trailer.is_private else _EXACT,
        }

    def write(self) -> Path:
        target = self.scorer.path
        if not self.scorer.trailer.is_private:
            warn(
                f"{self.source} goes with the model as it is, and sentences of its text can be "
                "read back from it. If those are private, let ds-train --scorer_text make the "
                "scorer."
            )
        if self._is_copy:
            if target.is_file() and not (
                _was_exported(target) or file_sha256(target) == self.sha256
            ):
                back_up(target, "another scorer")
            with atomic_path(target) as partial:
                shutil.copyfile(self.source, partial)
        return target

    @property
    def _weights(self) -> Weights:
        return choose_weights(self.scorer, None, None, None)

    @property
    def _is_copy(self) -> bool:
        return self.source.resolve() != self.scorer.path.resolve()


def exported_scorer(
    scorer: Scorer | None, decoding: DecoderSettings, target: Path
) -> ExportedScorer | None:
    """None, with the reason, for one that cannot be handed on."""
    if not scorer:
        return None
    source = scorer.path
    was_tuned = source.name == TUNED_SCORER or _card_says(source, _TUNED_KEY, source.name)
    if was_tuned and not scorer.trailer.is_private:
        warn(
            f"{source} is left out of the export: an earlier release made it, and the transcripts "
            "in its text can be read back from it. To make one that keeps them private, run "
            "ds-train with the run's --checkpoint_dir, --scorer_text TRAIN.csv --dev_files DEV.csv "
            f"--export_dir {target.parent}."
        )
        return None
    if not source.is_file():
        warn(f"{source} is left out of the export: a pipe cannot be read again. Give a file.")
        return None
    given = decoding.lm_alpha, decoding.lm_beta, decoding.unknown_word_penalty
    weighted = replace(scorer.with_weights(choose_weights(scorer, *given)), path=target)
    return ExportedScorer(weighted, source, file_sha256(source))


def clear_earlier_scorer(file: Path) -> None:
    """For an export that has none."""
    if file.is_file() and _was_exported(file):
        remove_atomically(file)
        note(f"Removed {file}, the scorer of the earlier export.")
    elif file.is_file():
        note(f"{file} stays, but is not this model's scorer. --scorer would make it that.")


def _was_exported(scorer: Path) -> bool:
    """People keep scorers of their own under the model's name, as DeepSpeech's releases did."""
    is_copy = _card_says(scorer, "scorer_sha256", file_sha256(scorer))
    return is_copy or _card_says(scorer, _TUNED_KEY, scorer.name)


def _card_says(scorer: Path, key: str, value: str) -> bool:
    line = f"\n{header_line(key, value)}\n".encode()
    return any(card.is_file() and line in card.read_bytes() for card in scorer.parent.glob("*.md"))
