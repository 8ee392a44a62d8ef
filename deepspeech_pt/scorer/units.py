"""What a scorer counts as a word, and how an alphabet spells it."""

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt.base.progress import warn
from deepspeech_pt.text.alphabet import Alphabet

MARKERS = frozenset({"<unk>", "<s>", "</s>"})
SPACE_MARKER = "<space>"  # a character model's space, in files that split at spaces


def scores_characters(alphabet: Alphabet) -> bool:
    """Whether each character is a word of its own: in bytes mode, and where no label is a space."""
    return alphabet.bytes_mode or alphabet.space is None


def spelling(word: str, alphabet: Alphabet) -> list[int]:
    """The labels that end on a final state of the vocabulary acceptor."""
    return alphabet.encode(word if scores_characters(alphabet) else word + " ")


def spellings(words: list[str], alphabet: Alphabet) -> tuple[NDArray[np.int32], list[int]]:
    """Each word's `spelling`, end to end, and their lengths."""
    if scores_characters(alphabet):
        each = [spelling(word, alphabet) for word in words]
        return np.concatenate(each, dtype=np.int32), list(map(len, each))
    codes = list(map(ord, alphabet.labels))
    index_of = np.zeros(max(codes) + 1, np.int32)
    index_of[codes] = np.arange(len(codes))
    text = np.frombuffer(" ".join([*words, ""]).encode("utf-32-le"), np.uint32)
    return index_of[text], [len(word) + 1 for word in words]


def spellable(words: list[str], alphabet: Alphabet) -> list[str]:
    if alphabet.bytes_mode:
        return [word for word in words if len(word) == 1 and word != "\0"]
    letters = frozenset(alphabet.labels) - {" "}
    if scores_characters(alphabet):
        return [word for word in words if word in letters]
    return [word for word in words if word and letters.issuperset(word)]


def warn_of_unspellable(words: list[str], spelt: list[str], source: str) -> None:
    """Count and show the words that are not among `spelt`, the first ones first."""
    if len(spelt) == len(words):
        return
    kept = set(spelt)
    lost = [word for word in words if word not in kept]
    warn(
        f"The alphabet cannot spell {len(lost):,} of the {len(words):,} distinct words in "
        f"{source}, which are left out: {', '.join(repr(word[:40]) for word in lost[:10])}"
        + (", ..." if len(lost) > 10 else ".")
    )
