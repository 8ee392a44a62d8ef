"""A scorer as the decoders use it: opened, checked against the alphabet, and weighted."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakKeyDictionary

from deepspeech_pt._native import decoder as native
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.decoding.arguments import as_number
from deepspeech_pt.scorer.settings import LARGEST_WEIGHT
from deepspeech_pt.text.alphabet import Alphabet

if TYPE_CHECKING:
    from deepspeech_pt.scorer.reader import Scorer

ScorerSource: TypeAlias = "str | os.PathLike[str] | Scorer | None"

DEFAULT_UNKNOWN_WORD_PENALTY = 3.0

_prepared: "WeakKeyDictionary[Scorer, dict[Alphabet, native.Language]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Weights:
    alpha: float
    beta: float
    unknown_word_penalty: float


def open_fitting(source: ScorerSource, alphabet: Alphabet) -> "Scorer | None":
    if source is None:
        return None
    from deepspeech_pt.scorer.reader import Scorer, open_scorer

    if not isinstance(source, str | os.PathLike | Scorer):
        raise InputError(f"scorer must be the path of a language model, or None, not {source!r}.")
    scorer = source if isinstance(source, Scorer) else open_scorer(Path(source))
    scorer.check_fits(alphabet)
    return scorer


def choose_weights(
    scorer: "Scorer | None", alpha: float | None, beta: float | None, penalty: float | None
) -> Weights:
    """Each weight as given, or else as the scorer records it."""
    if alpha is None:
        alpha = scorer.alpha if scorer else 0
    if beta is None:
        beta = scorer.beta if scorer else 0
    if penalty is None:
        recorded = scorer.unknown_word_penalty if scorer else None
        penalty = DEFAULT_UNKNOWN_WORD_PENALTY if recorded is None else recorded
    return Weights(
        as_number("alpha", alpha, 0, LARGEST_WEIGHT),
        as_number("beta", beta, -LARGEST_WEIGHT, LARGEST_WEIGHT),
        as_number("unknown_word_penalty", penalty, 0, LARGEST_WEIGHT),
    )


def native_labels(alphabet: Alphabet) -> native.Labels:
    return native.Labels(alphabet.label_bytes, alphabet.space)


def native_language(scorer: "Scorer", alphabet: Alphabet) -> native.Language:
    """Indexes the vocabulary on first use, and keeps it for as long as the scorer is open."""
    from deepspeech_pt.scorer.units import scores_characters

    prepared = _prepared.setdefault(scorer, {})
    if alphabet not in prepared:
        if not (acceptor := scorer.acceptor(alphabet)):
            note(f"{scorer.path} has no word list, so it is used with an open vocabulary.")
        try:
            prepared[alphabet] = native.Language(
                scorer.model_bytes,
                (acceptor.start, acceptor.states, acceptor.arcs) if acceptor else None,
                native_labels(alphabet),
                scores_characters(alphabet),
                scorer.closed_vocabulary,
            )
        except native.FormatError as error:
            raise InputError(f"{scorer.path}: {error}. Copy or build it again.") from None
    return prepared[alphabet]
