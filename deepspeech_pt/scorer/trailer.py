"""What we add after the parts that DeepSpeech reads. docs/scorer.md gives the layout."""

import json
import math
import struct
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.scorer.settings import CHARACTER_LM_ORDER
from deepspeech_pt.scorer.spelling import Spelling
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

_MAGIC = b"DSPT-SCR"
_PLAIN_VERSION, _SPELLING_VERSION, _HIGH_ORDER_VERSION = 1, 2, 3
_OPENING = struct.Struct("<8sIII")  # magic, version, fingerprints, bytes of JSON
_CLOSING = struct.Struct("<I8s")  # CRC-32C of all the file before it, magic
CLOSING_SIZE = _CLOSING.size
_SAMPLE_SHARE_OF_FILE = 0.006
_FEWEST_SAMPLED, _MOST_SAMPLED = 600, 1_000_000


class NewerVersionError(ValueError):
    pass


@dataclass(frozen=True, eq=False)
class SentenceSample:
    """Every sentence whose 64-bit hash is below `bound`, each by the low half of that hash.

    By these, tuning and testing notice their own sentences in a scorer's text.
    """

    bound: int = 0
    fingerprints: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))

    @classmethod
    def of(cls, corpus: ngram.Corpus, file_bytes: int) -> "SentenceSample":
        room = min(max(int(file_bytes * _SAMPLE_SHARE_OF_FILE / 4), _FEWEST_SAMPLED), _MOST_SAMPLED)
        hashes = corpus.lowest_sentence_hashes(room + 1)
        bound = int(hashes[room]) if len(hashes) > room else 2**64
        return cls(bound, np.sort(hashes[:room].astype(np.uint32)))

    def holds(self, units: list[str]) -> bool | None:
        """None for a sentence that the sample would not hold in any case."""
        full_hash = ngram.hash_sentence(units)
        if full_hash >= self.bound:
            return None
        fingerprint = np.uint32(full_hash & 0xFFFF_FFFF)
        place = np.searchsorted(self.fingerprints, fingerprint)
        return fingerprint in self.fingerprints[place : place + 1]


@dataclass(frozen=True)
class Trailer:
    """The defaults are what holds for a scorer that DeepSpeech made."""

    alphabet: Alphabet | None = None
    any_alphabet: bool = False  # none was given, so `alphabet` only tells how words are stored
    closed_vocabulary: bool = True
    unknown_word_penalty: float | None = None
    text_rules: TextRules | None = None
    sentences: SentenceSample = field(default_factory=SentenceSample)
    spelling: Spelling | None = None
    other_words: tuple[str, ...] = ()  # which the alphabet spells only once they are normalised
    is_private: bool = False  # as in private.py
    tuned_from: tuple[str, ...] = ()  # the file's SHA-256 before each change of its weights


def trailer_bytes(trailer: Trailer) -> bytes:
    """All but the closing."""
    alphabet = trailer.alphabet
    document: dict[str, Any] = {
        "alphabet": alphabet and ("bytes" if alphabet.bytes_mode else alphabet.labels),
        "any_alphabet": trailer.any_alphabet,
        "closed_vocabulary": trailer.closed_vocabulary,
        "unknown_word_penalty": trailer.unknown_word_penalty,
        "text_rules": trailer.text_rules and asdict(trailer.text_rules),
        "sentence_bound": str(trailer.sentences.bound),
    }
    optional = {
        "other_words": trailer.other_words,
        "private": trailer.is_private,
        "tuned_from": trailer.tuned_from,
    }
    document |= {key: value for key, value in optional.items() if value}
    version, models = _PLAIN_VERSION, b""
    if spelling := trailer.spelling:
        version = _HIGH_ORDER_VERSION if spelling.order > CHARACTER_LM_ORDER else _SPELLING_VERSION
        models = spelling.letters.tobytes() + spelling.prior.tobytes()
        document |= {"letter_bonus": spelling.letter_bonus, "letter_prior": spelling.letter_prior}
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    fingerprints = trailer.sentences.fingerprints
    opening = _OPENING.pack(_MAGIC, version, len(fingerprints), len(text))
    return opening + fingerprints.tobytes() + text + models


def closing_bytes(checksum: int) -> bytes:
    return _CLOSING.pack(checksum, _MAGIC)


def read_trailer(rest: NDArray[np.uint8]) -> tuple[Trailer, int | None]:
    """The trailer in the bytes after the vocabulary, and the checksum that it records."""
    start, end = bytes(rest[: len(_MAGIC)]), bytes(rest[-len(_MAGIC) :])
    if not start or not (_MAGIC.startswith(start) or end == _MAGIC):
        return Trailer(), None  # like DeepSpeech, pass over what someone else has appended
    if len(rest) < _OPENING.size + _CLOSING.size:
        raise ngram.FormatError("it is cut off within its last part")
    _, version, fingerprint_count, text_size = _OPENING.unpack_from(rest.data)
    if version > _HIGH_ORDER_VERSION:
        raise NewerVersionError
    text_start = _OPENING.size + 4 * fingerprint_count
    text_end = text_start + text_size
    spare = len(rest) - text_end - _CLOSING.size
    if spare < 0 or (spare > 0) != (version >= _SPELLING_VERSION) or end != _MAGIC:
        raise ngram.FormatError("its last part is cut off or damaged")
    fingerprints = rest[_OPENING.size : text_start].view(np.uint32)
    try:
        document = json.loads(bytes(rest[text_start:text_end]))
        trailer = _from_json(document, fingerprints, rest[text_end:-CLOSING_SIZE])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ngram.FormatError("its last part is damaged") from error
    return trailer, _CLOSING.unpack(bytes(rest[-CLOSING_SIZE:]))[0]


def _from_json(
    document: dict[str, Any], fingerprints: NDArray[np.uint32], models: NDArray[np.uint8]
) -> Trailer:
    labels, rules = document["alphabet"], document["text_rules"]
    penalty = document["unknown_word_penalty"]
    if penalty is not None and not math.isfinite(penalty):
        raise ValueError(penalty)
    alphabet = text_rules = spelling = None
    if labels is not None:
        alphabet = Alphabet.of_bytes() if labels == "bytes" else Alphabet(tuple(map(str, labels)))
    if rules is not None:
        replacements = tuple((str(old), str(new)) for old, new in rules["replacements"])
        text_rules = TextRules(bool(rules["normalize"]), replacements)
    if len(models):
        spelling = Spelling.read(models, document["letter_bonus"], document["letter_prior"])
    return Trailer(
        alphabet,
        bool(document["any_alphabet"]),
        bool(document["closed_vocabulary"]),
        penalty,
        text_rules,
        SentenceSample(int(document["sentence_bound"]), fingerprints),
        spelling,
        tuple(word.encode().decode() for word in map(str, document.get("other_words", ()))),
        is_private=document.get("private") is True,
        tuned_from=tuple(map(str, document.get("tuned_from", ()))),
    )
