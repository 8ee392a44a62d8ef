"""The weights by which n-gram models are mixed: those under which the dev text is likeliest."""

from collections.abc import Sequence

import numpy as np

from deepspeech_pt._native import ngram

# A dev set is small, and may well lack the jargon for whose sake a text was given.
_LEAST_WEIGHT = 0.02
_ITERATIONS = 100


def interpolation_weights(
    tables: Sequence[ngram.Table], sentences: Sequence[Sequence[str]]
) -> list[float]:
    """By expectation-maximisation. Without sentences they are equal."""
    models = (ngram.Model(table.to_trie(0, 0), ngram.MAX_STORED_ORDER) for table in tables)
    probs = 10 ** np.array(
        [[log for units in sentences for log, _ in model.score_sentence(units)] for model in models]
    )
    weights = np.full(len(tables), 1 / len(tables))
    for _ in range(_ITERATIONS if sentences else 0):
        weights *= (probs / (weights @ probs)).mean(1)
    weights = np.maximum(weights, _LEAST_WEIGHT)
    return list(map(float, weights / weights.sum()))
