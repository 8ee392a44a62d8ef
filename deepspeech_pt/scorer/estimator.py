"""Kneser-Ney estimation: in memory for as long as the text fits, and from then on on disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.base.progress import note
from deepspeech_pt.scorer.settings import EstimationSettings
from deepspeech_pt.scorer.workspace import Workspace, in_units

_MOST_TOKENS = 2**31  # in memory, positions have 32 bits


class Estimator:
    def __init__(
        self, units: ngram.Units, settings: EstimationSettings, scratch: Path | None
    ) -> None:
        self.corpus, self._units = ngram.Corpus(units), units
        self._settings, self._workspace = settings, Workspace(settings, scratch)
        self._is_on_disk = False

    def another(self) -> "Estimator":
        """For another text of the same units."""
        return Estimator(self._units, self._settings, self._workspace.folder)

    def add(self, text: str) -> None:
        self.corpus.add(text)
        tokens = self.corpus.token_count
        if self._is_on_disk or tokens * ngram.BYTES_PER_TOKEN > self.room or tokens > _MOST_TOKENS:
            self._spill()

    def estimate(
        self, vocabulary: Sequence[int], order: int, private: int = 0, padded_size: int = 0
    ) -> ngram.Table:
        """`vocabulary` numbers the words to keep, and `private` counts the last sentences.

        The probability of <unk> is that of one word among at least `padded_size`.
        """
        counting = self.corpus, replace(self._settings, arpa_order=order).thresholds(), vocabulary
        if not self._is_on_disk:
            counted = ngram.KneserNey(*counting, private, padded_size)
            if counted.peak_bytes <= self.room:
                _note_fallback(counted.fallback_orders)
                return counted.estimate()
            del counted
            self._spill()
        if private:  # on disk they cannot be told from the others
            counting = self.corpus, [0] + [1] * (order - 1), vocabulary
        workspace = self._workspace
        if self.room < (least := workspace.limit // 8):
            workspace.warn_of_vocabulary(self.corpus.word_count, self.corpus.excess_bytes)
        with workspace.explaining_full_disk():
            table, orders = ngram.estimate_on_disk(
                *counting, max(self.room, least), workspace.file, padded_size
            )
        _note_fallback(orders)
        return table

    def trie_of(self, table: ngram.Table) -> NDArray[np.uint8]:
        if self._is_on_disk:
            return self._workspace.mapped_trie(table)
        return table.to_trie(*self._workspace.bits_for(table))

    @property
    def room(self) -> int:
        """The bytes that are left for tokens and n-grams."""
        return self._workspace.room(self.corpus.word_count, self.corpus.excess_bytes)

    def _spill(self) -> None:
        workspace = self._workspace
        if not self._is_on_disk:
            note(
                f"This text does not fit in {in_units(workspace.limit)} of memory "
                f"(--max_arpa_memory), so it is sorted on disk, in {workspace.folder}."
            )
        self._is_on_disk = True
        with workspace.explaining_full_disk():
            self.corpus.spill(workspace.file)


def _note_fallback(orders: Sequence[int]) -> None:
    if orders:
        note(
            f"The text is too small or too regular to give discounts for order "
            f"{', '.join(map(str, orders))}: using the fallback of 0.5, 1 and 1.5."
        )
