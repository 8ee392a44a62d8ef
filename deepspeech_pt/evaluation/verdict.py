"""Whether a model hears at all, and whether it may replace another."""

from collections.abc import Sequence

from deepspeech_pt.evaluation.results import RowResult, SetResult
from deepspeech_pt.text.error_rates import char_distance

_DEAF_CER, _DOUBTFUL_CER = 0.9, 0.6
_FEWEST_ROWS_TO_SWAP, _LEAST_GAIN_FROM_LISTENING = 8, 0.03
WER_SHARE = 0.15  # of a model's or a scorer's cost. CER has the rest


def is_deaf(result: SetResult) -> bool:
    """A network that ignores the audio and writes common letters has a CER of about 0.7.

    Its outputs then fit the transcripts of other clips of the same length just as well.
    """
    if result.cer >= _DEAF_CER:
        return True
    if result.cer < _DOUBTFUL_CER or len(result.rows) < _FEWEST_ROWS_TO_SWAP:
        return False
    rows = sorted(result.rows, key=lambda row: row.char_length)
    swapped = _errors_against(rows, [*rows[1:], rows[-2]]) + _errors_against(
        rows, [rows[1], *rows[:-1]]
    )
    return 2 * sum(row.char_distance for row in rows) > (1 - _LEAST_GAIN_FROM_LISTENING) * swapped


def is_no_worse(new: SetResult, old: SetResult) -> bool:
    """On the same rows. A few more wrong words may come with far fewer wrong letters."""
    letters, words = new.cer - old.cer, new.wer - old.wer
    return letters <= 0 and letters + WER_SHARE * (words - letters) <= 0


def _errors_against(rows: Sequence[RowResult], others: Sequence[RowResult]) -> int:
    pairs = zip(rows, others, strict=True)
    return sum(char_distance(row.reference, other.hypothesis) for row, other in pairs)
