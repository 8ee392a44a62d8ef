"""Scores stock Whisper on transcribed rows, in their spelling."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.progress import progress
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.decoding.whisper import SAMPLE_RATE, Whisper
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.evaluation.outputs import evenly_spaced
from deepspeech_pt.evaluation.results import RowResult, SetResult

_USELESS_CER = 0.7
_ROWS_TO_TELL, _SURE = 6, 0.5


def score_stock(
    search: WhisperSearch,
    index: CorpusIndex,
    rows: Iterable[int] | None = None,
    is_enough: Callable[[Sequence[RowResult]], bool] = lambda found: False,
) -> SetResult:
    """In the order of `rows`."""
    found: list[RowResult] = []
    with progress(f"Testing stock Whisper on {index.name}", len(index)) as advance:
        for row in map(index.row, range(len(index)) if rows is None else rows):
            text, _ = search.transcribe(load(row.clip, SAMPLE_RATE))
            found.append(RowResult.compare(row, text, np.nan))
            advance()
            if is_enough(found):
                break
    return SetResult(index.name, found, decoder=f"stock {search.whisper.header.name}")


def is_useless(rows: Sequence[RowResult]) -> bool:
    """As in a language or a script that it cannot write. A row in which it loops counts once."""
    errors = sum(min(row.char_distance, row.char_length) for row in rows)
    return errors >= _USELESS_CER * sum(row.char_length for row in rows)


def language_of(whisper: Whisper, index: CorpusIndex) -> str | None:
    """None unless Whisper is fairly sure of it."""
    shares, rows = Counter[str](), evenly_spaced(index, _ROWS_TO_TELL).tolist()
    for row in map(index.row, rows):
        samples = load(row.clip, SAMPLE_RATE)[: whisper.window_samples]
        shares.update(whisper.language_shares(samples))
    ((language, share),) = shares.most_common(1)
    return language if share > _SURE * len(rows) else None
