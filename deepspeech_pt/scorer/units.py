"""What a scorer counts as a word, and how an alphabet spells it."""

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
