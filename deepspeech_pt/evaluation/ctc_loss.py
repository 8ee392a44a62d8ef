"""The CTC loss of one clip, without torch."""

from collections.abc import Sequence

import numpy as np

from deepspeech_pt.base.arrays import Floats


def ctc_loss(log_probs: Floats, labels: Sequence[int]) -> float:
    """-ln P(labels) by the forward algorithm (Graves et al. 2006, equations 6 to 8)."""
    blank = log_probs.shape[1] - 1
    states = np.full(2 * len(labels) + 1, blank)  # the labels, with blanks around each
    states[1::2] = labels
    skip_cost = np.full(len(states), -np.inf)  # of passing over the blank before a state
    skip_cost[3::2] = np.where(np.diff(labels) != 0, 0, -np.inf)

    alpha = np.full(2 + len(states), -np.inf)  # two states that nothing reaches come first
    alpha[2] = 0
    for frame in log_probs:
        stayed_or_moved = np.logaddexp(alpha[2:], alpha[1:-1])
        alpha[2:] = np.logaddexp(stayed_or_moved, alpha[:-2] + skip_cost) + frame[states]
    return -float(np.logaddexp(alpha[-1], alpha[-2]))
