"""The memory that --max_arpa_memory allows, and the temporary files that take the rest."""

import errno
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from deepspeech_pt._native import ngram
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import warn
from deepspeech_pt.scorer.settings import TrieSettings

_BYTES_PER_WORD = 400  # a distinct word's text, count, rank and slot, natively and in Python
_BYTES_PER_EXCESS_BYTE = 140  # of a long word, whose acceptor states no other word shares
_OTHER_BYTES = 160 << 20  # Python, a block of text, the sentences' sample and the quantiser's
_MOST_SORTED_AT_ONCE = 256 << 20  # bytes of an ARPA file's n-grams
_USUAL_BITS = 8
_BYTES_PER_BIN = 32  # for each order: the centres, their copy in the file, and their sample


def scratch_for(outputs: Iterable[Path]) -> Path | None:
    """Not the system's temporary folder, which is often small or in memory itself."""
    files = (path for path in outputs if path.is_file() or not path.exists())
    return next((file.resolve().parent for file in files), None)


class Workspace:
    def __init__(self, settings: TrieSettings, folder: Path | None) -> None:
        self._settings, self.limit = settings, settings.memory_limit()
        self.folder = folder or Path(tempfile.gettempdir())

    def room(self, words: int = 0, excess_bytes: int = 0) -> int:
        """The bytes that a vocabulary of this size leaves for tokens and n-grams."""
        others = min(_OTHER_BYTES, self.limit // 2)
        return self.limit - others - _vocabulary_bytes(words, excess_bytes)

    def warn_of_vocabulary(self, words: int, excess_bytes: int = 0) -> None:
        warn(
            f"--max_arpa_memory {self._settings.max_arpa_memory} may be exceeded: the {words:,} "
            "distinct words and the program itself take up to "
            f"{in_units(_vocabulary_bytes(words, excess_bytes) + _OTHER_BYTES)}."
        )

    def read_arpa(self, pieces: Iterable[bytes]) -> ngram.Table:
        """While n-grams are sorted, the words take a third of what they will."""
        with self.explaining_full_disk():
            memory = min(self.room() * 2 // 3, _MOST_SORTED_AT_ONCE)
            table = ngram.read_arpa(pieces, memory, self.file)
        if _vocabulary_bytes(words := table.counts[0], 0) + _OTHER_BYTES > self.limit:
            self.warn_of_vocabulary(words)
        return table

    def bits_for(self, table: ngram.Table) -> tuple[int, int]:
        """Of weights and of pointers. Bins that outnumber an order's n-grams would stay empty."""
        wanted = self._settings.binary_q_bits
        bits = min(wanted, max((max(table.counts) + 2).bit_length(), _USUAL_BITS))
        needed = _BYTES_PER_BIN * table.order << bits
        if bits > _USUAL_BITS and needed > self.limit // 2:
            raise InputError(
                f"--binary_q_bits {wanted} needs {in_units(needed)} for its bins, too much for "
                f"--max_arpa_memory {self._settings.max_arpa_memory}. Give fewer bits, or 0."
            )
        return bits, self._settings.binary_a_bits

    def mapped_trie(self, table: ngram.Table) -> NDArray[np.uint8]:
        with self.explaining_full_disk(), self.file() as file:
            table.write_trie(*self.bits_for(table), file.write)
            file.flush()
            return np.memmap(file, np.uint8, "r")

    def file(self) -> IO[bytes]:
        """The system removes it, even if the process is killed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.folder)

    @contextmanager
    def explaining_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise InputError(
                f"{self.folder} has no room for the scorer's temporary files ({error.strerror}). "
                "Free some space, write the output to a larger disk, or use less text. In "
                "ds-scorer build, --arpa_prune and a lower --arpa_order need less room."
            ) from error


def in_units(size: float) -> str:
    unit, scale = ("GB", 2**30) if size >= 2**30 else ("MB", 2**20)
    return f"{size / scale:,.{1 if size >= scale else 3}f} {unit}"


def _vocabulary_bytes(words: int, excess_bytes: int) -> int:
    return words * _BYTES_PER_WORD + excess_bytes * _BYTES_PER_EXCESS_BYTE
