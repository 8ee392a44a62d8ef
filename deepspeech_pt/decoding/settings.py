"""The flags that choose and adjust a decoder."""

from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Literal, Self

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.decoding.hot_words import (
    DEFAULT_BOOST,
    names_a_file,
    parse_hot_word,
    with_files_read,
)
from deepspeech_pt.scorer.settings import LARGEST_WEIGHT, means_no_scorer

DEFAULT_CUTOFF_TOP_N = 300


@dataclass(frozen=True)
class SearchSettings:
    """Beam search."""

    beam_width: int | None = setting(
        None,
        f"The most hypotheses that the search keeps. Default: {DEFAULT_BEAM_WIDTH}.",
        at_least=1,
        at_most=1_000_000,
    )
    beam_margin: float | None = setting(
        None,
        "Drop hypotheses that score this much below the best. Larger is slower and more thorough. "
        "Default: grows with --beam_width.",
        above=0,
    )
    cutoff_prob: float = setting(
        1.0,
        "In each frame, try only the likeliest labels that add up to this probability.",
        above=0,
        at_most=1,
    )
    cutoff_top_n: int = setting(
        DEFAULT_CUTOFF_TOP_N, "In each frame, try at most this many labels.", at_least=1
    )


@dataclass(frozen=True)
class DecoderSettings(SearchSettings):
    """Decoding."""

    scorer: Path | None = setting(
        None,
        "A language model: a .scorer, an ARPA file or a KenLM binary; or none. Default: the "
        "scorer in the model's folder, if there is one.",
        aliases=("scorer_path", "lm_binary_path", "lm"),
    )
    decoder: Literal["beam", "greedy", "pyctcdecode"] = setting("beam", "The search to use.")
    lm_alpha: float | None = setting(
        None,
        "The language model's weight. Default: the scorer's.",
        at_least=0,
        at_most=LARGEST_WEIGHT,
    )
    lm_beta: float | None = setting(
        None,
        "The bonus for each word. Default: the scorer's.",
        at_least=-LARGEST_WEIGHT,
        at_most=LARGEST_WEIGHT,
    )
    unknown_word_penalty: float | None = setting(
        None,
        "The cost of each letter of a word that the scorer lacks. Default: the scorer's.",
        at_least=0,
        at_most=LARGEST_WEIGHT,
    )
    ctc_weight: float | None = setting(
        None,
        "For a model that was trained with --language: CTC's share beside Whisper's decoder. "
        "1 leaves that out, which is quicker. Default: the model's.",
        at_least=0,
        at_most=1,
    )
    hot_words: tuple[str, ...] = setting(
        (),
        "Words or phrases to favour, as word:boost, or a file with one on each line. A boost is "
        f"{DEFAULT_BOOST:g} if left out; a negative one discourages.",
    )

    def __post_init__(self) -> None:
        for entry in filterfalse(names_a_file, self.hot_words):
            parse_hot_word(entry)

    def scorer_choices(self) -> list[str]:
        """The flags that were given, of those that tuning a scorer would overrule."""
        names = ("scorer", "decoder", "lm_alpha", "lm_beta", "unknown_word_penalty")
        return [name for name in names if getattr(self, name) != getattr(DecoderSettings(), name)]

    def refuse_beside_phrases(self) -> None:
        has_scorer = self.scorer and not means_no_scorer(self.scorer)
        if has_scorer or self.hot_words or self.decoder != "beam":
            raise InputError("--phrases takes no --scorer, --hot_words or --decoder. Remove that.")

    def with_hot_word_files_read(self) -> Self:
        """Only for the flags of a command: what a server's client sends must never name a file."""
        return replace(self, hot_words=tuple(with_files_read(self.hot_words)))

    def boosts(self) -> dict[str, float]:
        """--hot_words as a mapping of phrase to boost. This reads no file."""
        return dict(map(parse_hot_word, self.hot_words))
