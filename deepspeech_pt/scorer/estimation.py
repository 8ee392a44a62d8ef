"""Counts a text and estimates its model: in memory if that fits, and otherwise with lmplz."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from deepspeech_pt._native import ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.scorer.reader import read_arpa
from deepspeech_pt.scorer.settings import EstimationSettings

_MOST_TOKENS = 2**32 - 2
_BYTES_PER_WORD = 200  # a distinct word's text, count, rank and slot, natively and in Python
_PROJECTION_MARGIN = 1.25  # the start of the input may be denser than the rest


class Estimator:
    """Add all the text, then estimate once. `scratch` is a folder for lmplz's files."""

    def __init__(self, units: ngram.Units, settings: EstimationSettings, scratch: Path) -> None:
        self.corpus = ngram.Corpus(units)
        self._settings, self._scratch = settings, scratch
        self._limit = settings.memory_limit()
        self._lmplz: str | None = None  # set when the text is found not to fit
        self._spilled = scratch / "text.txt"

    def add(self, text: str, done: float) -> None:
        """`done` is the share of the input read so far, by which a refusal comes early; or 0."""
        self.corpus.add(text)
        if not self._lmplz:
            growth = max(1 / (done * _PROJECTION_MARGIN), 1) if done else 1
            tokens = self.corpus.token_count * growth
            self._check_room(tokens * ngram.BYTES_PER_TOKEN, tokens)
        if self._lmplz:
            self._spill()

    def estimate(self, vocabulary: Sequence[int]) -> ngram.Table:
        """`vocabulary` numbers the words of the corpus that the model is to keep."""
        if not self._lmplz and (table := self._estimate_in_memory(vocabulary)):
            return table
        self._spill()
        words = self.corpus.words()
        return read_arpa(self._run_lmplz(), {words[number] for number in vocabulary})

    def _estimate_in_memory(self, vocabulary: Sequence[int]) -> ngram.Table | None:
        counted = ngram.KneserNey(self.corpus, self._settings.thresholds(), vocabulary)
        self._check_room(counted.peak_bytes, self.corpus.token_count)
        if self._lmplz:
            return None
        if orders := counted.fallback_orders:
            note(
                f"The text is too small or too regular to give discounts for order "
                f"{', '.join(map(str, orders))}: using the fallback of 0.5, 1 and 1.5."
            )
        return counted.estimate()

    def _check_room(self, needed: float, tokens: float) -> None:
        needed += self.corpus.word_count * _BYTES_PER_WORD
        if needed <= self._limit and tokens <= _MOST_TOKENS:
            return
        reason = (
            f"This text needs at least {_size(needed)} of memory, and --max_arpa_memory allows "
            f"{_size(self._limit)}"
            if needed > self._limit
            else f"This text has over {_MOST_TOKENS:,} words, too many to count in memory"
        )
        if not (folder := self._settings.kenlm_bins):
            raise InputError(
                f"{reason}. Allow more, use less text, lower --arpa_order, prune with "
                "--arpa_prune, or give --kenlm_bins so that KenLM's lmplz counts on disk."
            )
        self._lmplz = shutil.which("lmplz", path=folder)
        if not self._lmplz:
            raise InputError(f"{reason}, but --kenlm_bins {folder} holds no lmplz. Check the path.")
        note(f"{reason}, so {self._lmplz} will estimate the model.")

    def _spill(self) -> None:
        with self._spilled.open("ab") as file:
            self.corpus.drain(file.write)

    def _run_lmplz(self) -> Path:
        arpa, thresholds = self._scratch / "lm.arpa", self._settings.thresholds()
        command = [
            *(self._lmplz, "--order", len(thresholds), "--memory", f"{self._limit // 1024}K"),
            *("--temp_prefix", self._scratch / "lmplz", "--text", self._spilled, "--arpa", arpa),
            *("--discount_fallback", "--prune", *thresholds),
        ]
        result = subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL)
        if result.returncode or not arpa.is_file():
            raise InputError(
                f"{self._lmplz} failed with status {result.returncode}: see its message above. It "
                f"may need a larger --max_arpa_memory, or more space in {self._scratch.parent}."
            )
        self._spilled.unlink()
        return arpa


def _size(size: float) -> str:
    unit, scale = ("GB", 2**30) if size >= 2**30 else ("MB", 2**20)
    return f"{size / scale:,.{1 if size >= scale else 3}f} {unit}"
