"""Makes the decoder that the flags ask for."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from numpy.typing import ArrayLike

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.exported import DEFAULT_BEAM_WIDTH
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.greedy import GreedyDecoder
from deepspeech_pt.decoding.hypothesis import Hypothesis
from deepspeech_pt.decoding.joint import JointDecoder, joint_of_model
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.decoding.stream import DecoderStream
from deepspeech_pt.scorer.discovery import scorer_of_model
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.scorer.settings import means_no_scorer
from deepspeech_pt.text.alphabet import Alphabet

_KENLM = "kenlm" if sys.version_info < (3, 13) else "ufal-kenlm"


class AnyDecoder(Protocol):
    @property
    def alphabet(self) -> Alphabet: ...

    @property
    def scorer(self) -> Scorer | None: ...

    def decode(self, log_probs: ArrayLike, n_best: int = 1) -> list[Hypothesis]: ...

    def decode_batch(
        self, batch: Iterable[ArrayLike], n_best: int = 1
    ) -> list[list[Hypothesis]]: ...

    def stream(self) -> DecoderStream: ...


def make_decoder(
    description: ModelDescription,
    settings: DecoderSettings,
    model: Path | None = None,
    *,
    only_tuned: bool = False,
    threads: int | None = None,
) -> AnyDecoder:
    """With no --scorer, a search takes the one that lies with `model`: see `scorer_of_model`.

    It also takes that model's Whisper, which runs on so many `threads`.
    """
    settings, found = settings.with_hot_word_files_read(), None
    if means_no_scorer(settings.scorer):
        settings = replace(settings, scorer=None)
    elif model and not settings.scorer and settings.decoder != "greedy":
        found = scorer_of_model(model, description.alphabet, only_tuned=only_tuned)
    if found:
        note(f"Using the scorer {found.path}. --scorer none leaves it out.")
        settings = replace(settings, scorer=found.path)
    if settings.decoder == "greedy":
        if settings.scorer or settings.hot_words:
            flag = "--scorer" if settings.scorer else "--hot_words"
            raise InputError(f"--decoder greedy cannot use {flag}. Remove one of the two.")
        return GreedyDecoder(description.alphabet)
    if settings.decoder == "pyctcdecode":
        try:
            from deepspeech_pt.decoding.pyctcdecode_backend import PyctcDecoder
        except ModuleNotFoundError as error:
            raise InputError(
                f"--decoder pyctcdecode needs the package {error.name}. To install it without a "
                f"pin on NumPy 1: pip install {_KENLM} pygtrie && pip install --no-deps pyctcdecode"
            ) from None
        return PyctcDecoder(description.alphabet, settings, description.text_rules)
    decoder = Decoder(
        description.alphabet,
        found or settings.scorer,
        settings.beam_width or DEFAULT_BEAM_WIDTH,
        settings.lm_alpha,
        settings.lm_beta,
        unknown_word_penalty=settings.unknown_word_penalty,
        beam_margin=settings.beam_margin,
        cutoff_prob=settings.cutoff_prob,
        cutoff_top_n=settings.cutoff_top_n,
        hot_words=settings.boosts(),
        text_rules=description.text_rules,
    )
    joint = joint_of_model(model, description, threads, settings.ctc_weight) if model else None
    return JointDecoder(decoder, joint) if joint else decoder
