"""The flags of `ds-scorer build`, `package` and `info`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.machine import memory_bytes
from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.config.flags import TextFlags

DEFAULT_ALPHA, DEFAULT_BETA = 0.93, 1.18
TUNED_SCORER = "tuned.scorer"  # what `ds-train --scorer_text` leaves in a checkpoint folder

LARGEST_WEIGHT = 1000
CHARACTER_LM_ORDER = 6
_UNSEEN_SHARE_TO_SPELL = 0.05
_FEWEST_WORDS_TO_SPELL = 200  # fewer are likelier a list of commands than a sample of a language
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(%|B|[KMGT](?:I?B)?)?", re.IGNORECASE)


def needs_character_lm(distinct_words: int, unseen_share: float) -> bool:
    """`unseen_share` is that of the words of a new text which the scorer will lack."""
    return distinct_words >= _FEWEST_WORDS_TO_SPELL and unseen_share >= _UNSEEN_SHARE_TO_SPELL


def means_no_scorer(flag: Path | None) -> bool:
    return flag is not None and str(flag).lower() == "none"


@dataclass(frozen=True)
class DecodingDefaults:
    """Stored in the scorer, for the decoder."""

    default_alpha: float | None = setting(
        None,
        f"The language model's weight. Default: {DEFAULT_ALPHA}.",
        at_least=0,
        at_most=LARGEST_WEIGHT,
    )
    default_beta: float | None = setting(
        None,
        f"The bonus for each word. Default: {DEFAULT_BETA}.",
        at_least=-LARGEST_WEIGHT,
        at_most=LARGEST_WEIGHT,
    )
    closed_vocabulary: bool | None = setting(
        None, "Allow no other words, as suits a set of commands. Default: others pay a penalty."
    )

    def weights(
        self, alpha: float = DEFAULT_ALPHA, beta: float = DEFAULT_BETA
    ) -> tuple[float, float]:
        """The flags where they were given, and else the arguments."""
        return (
            alpha if self.default_alpha is None else self.default_alpha,
            beta if self.default_beta is None else self.default_beta,
        )


@dataclass(frozen=True)
class TrieSettings:
    """From an ARPA file."""

    binary_q_bits: int = setting(
        8, "Bits for each probability; 0 keeps them exact.", at_least=0, at_most=25
    )
    binary_a_bits: int = setting(
        255, "The most bits to save on each pointer; 0 saves none.", at_least=0, at_most=255
    )
    max_arpa_memory: str = setting(
        "80%",
        "The memory to use: a share such as 50%, or a size such as 4G. What needs more is "
        "sorted on disk, beside the output.",
    )

    def __post_init__(self) -> None:
        if self.binary_q_bits == 1:
            raise InputError("--binary_q_bits must be 0, or from 2 to 25.")
        self._memory_and_unit()

    def memory_limit(self) -> int:
        """--max_arpa_memory in bytes."""
        number, unit = self._memory_and_unit()
        return int(number * (memory_bytes() / 100 if unit == "%" else 1024 ** "BKMGT".index(unit)))

    def _memory_and_unit(self) -> tuple[float, str]:
        """As for lmplz, a bare number counts kilobytes."""
        if not (match := _SIZE.fullmatch(self.max_arpa_memory.strip())):
            raise InputError(
                "--max_arpa_memory must be a share such as 80% or a size such as 4G, not "
                f"{self.max_arpa_memory!r}."
            )
        return float(match[1]), (match[2] or "K")[0].upper()


@dataclass(frozen=True)
class EstimationSettings(TrieSettings):
    """Language model."""

    arpa_order: int = setting(5, "The longest n-gram, from 2 to 6.", at_least=1, at_most=6)
    arpa_prune: str = setting(
        "",
        'For each order, drop n-grams that occur at most this often, such as "0|0|1". The last '
        "number holds for the higher orders too. Default: keep all.",
    )
    top_k: int | None = setting(
        None, "Keep only this many of the commonest words. Default: all.", at_least=1
    )
    spelling_order: int | None = setting(
        None,
        "The order, from 2 to 9, of a character LM that spells the words which the text lacks; "
        "0 for none. Default: 6 where the text is small enough to lack many, else 0.",
        at_least=0,
        at_most=9,
    )
    kenlm_bins: Path | None = setting(None, "Has no effect: KenLM is not needed.", hidden=True)
    binary_type: Literal["trie", "probing"] = setting(
        "trie", "Has no effect: the model is always a trie.", hidden=True
    )
    discount_fallback: bool = setting(
        True, "Has no effect: the fallback is used where it is needed.", hidden=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spelling_order == 1:
            raise InputError("--spelling_order must be 0, or from 2 to 9.")
        self.thresholds()

    def thresholds(self) -> list[int]:
        """--arpa_prune, with one number for each order."""
        parts = re.split(r"[|,\s]+", self.arpa_prune.strip("\"' ") or "0")
        numbers = [int(part) for part in parts if re.fullmatch(r"[0-9]{1,9}", part)]
        if len(numbers) < len(parts) or numbers != sorted(numbers):
            raise InputError(
                '--arpa_prune must be whole numbers that do not decrease, such as "0|0|1", not '
                f"{self.arpa_prune!r}."
            )
        order = max(self.arpa_order, 2)
        return (numbers + numbers[-1:] * order)[:order]


@dataclass(frozen=True)
class BuildSettings:
    """Input and output."""

    input_txt: tuple[Path, ...] = setting(
        REQUIRED, "Text with one sentence a line, plain or compressed; or training manifests."
    )
    package: Path | None = setting(None, "The scorer to write.", use="write")
    arpa: Path | None = setting(
        None, "Write the model as ARPA text too; NAME.gz compresses it.", use="write"
    )
    output_dir: Path | None = setting(
        None, "Write lm.binary and the vocabulary to this folder, as generate_lm.py did."
    )
    checkpoint_dir: Path | None = setting(
        None, "Take the alphabet and the text rules from this checkpoint folder or export."
    )
    text: TextFlags = TextFlags()
    estimation: EstimationSettings = EstimationSettings()
    decoding: DecodingDefaults = DecodingDefaults()

    def __post_init__(self) -> None:
        if not (self.package or self.arpa or self.output_dir):
            raise InputError("--package is required: the scorer to write, such as lm.scorer.")
        if self.estimation.spelling_order and (self.decoding.closed_vocabulary or not self.package):
            raise InputError(
                "--spelling_order needs --package, and has no use with --closed_vocabulary. "
                "Remove it."
            )


@dataclass(frozen=True)
class PackageSettings:
    """Input and output."""

    lm: Path = setting(REQUIRED, "A KenLM binary, an ARPA file or a scorer.", use="update")
    package: Path = setting(REQUIRED, "The scorer to write.", use="write")
    vocab: Path | None = setting(
        None, "The words, separated by white space. Default: those that --lm lists."
    )
    alphabet: Path | None = setting(
        None, "The acoustic model's alphabet.", aliases=("alphabet_config_path",)
    )
    force_bytes_output_mode: bool | None = setting(
        None,
        "Package for a model in bytes mode. Default: only if there is no --alphabet and each "
        "word is one character.",
        aliases=("bytes_output_mode", "force_utf8"),
    )
    trie: TrieSettings = TrieSettings()
    decoding: DecodingDefaults = DecodingDefaults()


@dataclass(frozen=True)
class InfoSettings:
    """Flags."""

    scorer: Path = setting(
        REQUIRED, "A scorer, a KenLM binary or an ARPA file.", aliases=("scorer_path", "package")
    )
    json: bool = setting(False, "Print one JSON object.")
