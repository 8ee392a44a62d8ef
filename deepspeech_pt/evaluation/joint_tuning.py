"""Chooses on dev rows how much Whisper, CTC and the scorer each count.

A pass of the joint search is slow. So the weights are chosen by ranking its n-best lists again
(Och, 2003), and a second pass measures them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import note, progress
from deepspeech_pt.checkpoints.whisper_file import JointWeights
from deepspeech_pt.decoding.decoder import Decoder
from deepspeech_pt.decoding.joint import Joint, JointDecoder
from deepspeech_pt.decoding.whisper import SAMPLE_RATE
from deepspeech_pt.decoding.whisper_search import TokenPath, WhisperSearch
from deepspeech_pt.evaluation.results import RowResult, SetResult, in_words

_CTC = (0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
_SCORER = (0.03, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8)
_BONUS = (-0.4, -0.2, 0.0, 0.2, 0.4, 0.6, 0.9)
_SHARPNESS = 2.0  # of the choice within a list. A soft one keeps a few rows from deciding


class _Candidate(NamedTuple):
    scores: tuple[float, float, float, float]  # Whisper's, CTC's, the scorer's, and the labels
    result: RowResult


def first_guess(stock: SetResult, alone: SetResult) -> JointWeights:
    """`alone` is the CTC search's result."""
    return JointWeights(0.1 if stock.cer < alone.cer else 0.3, 0.2, 0.2)


def tune_joint(
    search: WhisperSearch,
    decoder: Decoder,
    stock: SetResult,
    alone: SetResult,
    outputs: Sequence[Floats],
) -> tuple[JointWeights | None, SetResult]:
    """The best that are no worse than stock Whisper in WER or in CER, and their result.

    None stands for `decoder`, the CTC search, whose result is `alone`. Both results are for the
    rows of the `outputs`.
    """
    measured: dict[JointWeights | None, SetResult] = {None: alone, JointWeights(): stock}
    lists: list[dict[str, _Candidate]] = [{} for _ in outputs]
    weights = first_guess(stock, alone)
    for _ in range(2):
        if weights not in measured:
            joint = JointDecoder(decoder, Joint(search, weights))
            measured[weights] = _decode(joint, alone, outputs, lists)
            weights = _best_for(lists, stock, _SCORER if decoder.scorer else [weights.scorer])
    allowed = {w: r for w, r in measured.items() if r.wer <= stock.wer and r.cer <= stock.cer}
    best = min(allowed, key=lambda weights: allowed[weights].wer + allowed[weights].cer)
    note(_summary(best, measured))
    return best, measured[best]


def _decode(
    decoder: JointDecoder,
    alone: SetResult,
    outputs: Sequence[Floats],
    lists: Sequence[dict[str, _Candidate]],
) -> SetResult:
    """Adds its hypotheses to the `lists`."""
    (search, weights), best = decoder.joint, []
    with progress("Tuning the joint search", len(outputs)) as advance:
        for result, frames, found in zip(alone.rows, outputs, lists, strict=True):
            samples = load(result.row.clip, SAMPLE_RATE)
            fits = len(samples) <= search.whisper.window_samples
            paths = decoder.paths(samples, frames) if fits else []
            for path in paths or [TokenPath(text=decoder.decode_audio(samples, frames)[0].text)]:
                text_score = path.text_score / weights.scorer
                scores = sum(path.token_log_probs), path.ctc, text_score, path.labels
                compared = RowResult.compare(result.row, path.text, result.loss)
                found[path.text] = _Candidate(scores, compared)
                if not paths or path is paths[0]:
                    best.append(compared)
            advance()
    return replace(alone, rows=best, decoder=in_words(decoder))


def _best_for(
    lists: Sequence[Mapping[str, _Candidate]], stock: SetResult, scorer_weights: Sequence[float]
) -> JointWeights:
    grid = np.array(list(product(_CTC, scorer_weights, _BONUS)))
    factors, expected = np.c_[1 - grid[:, 0], grid], np.zeros(len(grid))
    lengths = np.sum([(row.word_length, row.char_length) for row in stock.rows], axis=0)
    for found in lists:
        scores = _SHARPNESS * factors @ np.array([each.scores for each in found.values()]).T
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = [(each.result.word_distance, each.result.char_distance) for each in found.values()]
        expected += shares @ (errors / lengths).sum(axis=1) / shares.sum(axis=1)
    return JointWeights(*grid[expected.argmin()].tolist())


def _summary(best: JointWeights | None, measured: Mapping[JointWeights | None, SetResult]) -> str:
    def rates(weights: JointWeights | None) -> str:
        return f"WER {measured[weights].wer:.1%}, CER {measured[weights].cer:.1%}"

    alone, stock = f"{rates(None)} by CTC alone", f"{rates(JointWeights())} for stock Whisper"
    if best is None:
        return f"Whisper's decoder does not help, so it is left out: dev {alone}, and {stock}."
    if best.is_stock:
        return (
            "Training has not improved on stock Whisper, so the model writes Whisper's own text: "
            f"dev {stock}, against {alone}."
        )
    return (
        f"Tuned the joint search (CTC {best.ctc:g}, scorer {best.scorer:g}, bonus {best.bonus:g}): "
        f"dev {rates(best)}, against {stock} and {alone}."
    )
