"""A scorer's words, how an alphabet spells them, and the OpenFst acceptor that stores them."""

import struct
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.base.progress import warn
from deepspeech_pt.text.alphabet import Alphabet

MARKERS = frozenset({"<unk>", "<s>", "</s>"})
SPACE_MARKER = "<space>"  # a character model's space, in files that split at spaces

# The magic, the FST's type and its arcs' type, the version, and the flag for alignment.
_SIGNATURE = struct.pack("<ii5si8sii", 2125659606, 5, b"const", 8, b"standard", 1, 4)
_SIZES = struct.Struct("<Qqqq")  # properties, start, states, arcs
# Expanded, acceptor, deterministic, free of epsilons, sorted, unweighted, acyclic, connected.
_PROPERTIES = 0x052A_5A95_0001
_ALIGNMENT = 16


def scores_characters(alphabet: Alphabet) -> bool:
    """Whether its words are characters, in bytes mode; or labels, where none is a space."""
    return alphabet.bytes_mode or alphabet.space is None


def labels_of(word: str, alphabet: Alphabet) -> list[int]:
    """The labels that end on a final state of the vocabulary acceptor."""
    return alphabet.encode(word if scores_characters(alphabet) else word + " ")


def _spellings(words: list[str], alphabet: Alphabet) -> tuple[NDArray[np.int32], list[int]]:
    """Each word's `labels_of`, end to end, and their lengths."""
    if scores_characters(alphabet) or alphabet.long_labels:
        each = [labels_of(word, alphabet) for word in words]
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
    lengths, longest = set(map(len, words)), ngram.LONGEST_WORD
    are_usual = not alphabet.long_labels and all(0 < length <= longest for length in lengths)
    if are_usual and " " not in (text := "".join(words)) and not alphabet.unknown(text):
        return words
    spell = alphabet.split if alphabet.long_labels else str
    return [word for word in words if 0 < len(word) <= longest and letters.issuperset(spell(word))]


def warn_of_unspellable(lost: list[str], total: int, source: str) -> None:
    if lost:
        warn(
            f"The alphabet cannot spell {len(lost):,} of the {total:,} distinct words in "
            f"{source}, which are left out: {', '.join(repr(word[:40]) for word in lost[:10])}"
            + (", ..." if len(lost) > 10 else ".")
        )


class Acceptor:
    """Validated arrays, laid out as in native/ngram/acceptor.h: states [n, 5] and arcs [m, 4]."""

    def __init__(self, start: int, states: NDArray[np.uint32], arcs: NDArray[np.int32]) -> None:
        self.start, self.states, self.arcs = start, states, arcs
        self._native = ngram.Acceptor(start, states, arcs)
        self.word_count = self._native.count_words()
        self.labels_needed = int(arcs[:, 0].max(initial=0))

    @classmethod
    def of_words(cls, words: Iterable[str], alphabet: Alphabet) -> "Acceptor":
        """The alphabet must spell every word, and there must be at least one."""
        return cls(*ngram.build_acceptor(*_spellings(list(words), alphabet)))

    def words(self, alphabet: Alphabet, about: int | None = None) -> list[str]:
        """All the words, or an even sample. The alphabet must have `labels_needed` labels."""
        spelt = self._native.spell_words(alphabet.label_bytes, about or self.word_count)
        if scores_characters(alphabet):
            return spelt
        return [word[:-1] if word.endswith(" ") else "" for word in spelt]

    def accepts(self, labels: list[int]) -> bool:
        return self._native.accepts(labels)


def read_acceptor(file: NDArray[np.uint8], offset: int) -> tuple[Acceptor, int]:
    """The acceptor at `offset`, which is not copied, and the offset after it."""
    header = bytes(_take(file, offset, len(_SIGNATURE) + _SIZES.size))
    _, start, state_count, arc_count = _SIZES.unpack_from(header, len(_SIGNATURE))
    if not header.startswith(_SIGNATURE) or min(state_count, arc_count) < 0:
        raise ngram.FormatError("its vocabulary's header is damaged")
    offset = _aligned(offset + len(header))
    states = _take(file, offset, 20 * state_count).view(np.uint32).reshape(-1, 5)
    offset = _aligned(offset + states.nbytes)
    arcs = _take(file, offset, 16 * arc_count).view(np.int32).reshape(-1, 4)
    return Acceptor(start, states, arcs), offset + arcs.nbytes


def acceptor_pieces(acceptor: Acceptor, offset: int) -> Iterator[bytes]:
    """What to write when the file is `offset` bytes long."""
    sizes = _SIZES.pack(_PROPERTIES, acceptor.start, len(acceptor.states), len(acceptor.arcs))
    for piece in (_SIGNATURE + sizes, acceptor.states.tobytes()):
        yield piece.ljust(_aligned(offset + len(piece)) - offset, b"\0")
        offset = 0
    yield acceptor.arcs.tobytes()


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def _take(file: NDArray[np.uint8], offset: int, size: int) -> NDArray[np.uint8]:
    if offset + size > len(file):
        raise ngram.FormatError("it is cut off within its vocabulary")
    return file[offset : offset + size]
