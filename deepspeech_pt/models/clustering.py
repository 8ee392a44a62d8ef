"""K-means, for frames that can stand for each other."""

from typing import Any

import numpy as np

from deepspeech_pt.base.arrays import Floats

_ROUNDS = 20


def clusters(frames: Floats, count: int) -> list[list[int]]:
    """At most `count`, each with its members, the nearest to its mean first.

    The seeds are the farthest points, so that a rare kind of frame keeps a cluster of its own.
    """
    points = frames.astype(np.float64)
    squares = (points**2).sum(axis=1)

    def distances(means: Any) -> Any:
        return (means**2).sum(axis=1)[:, None] - 2 * means @ points.T + squares

    to_means = distances(points[-1:])
    while len(to_means) < count:
        to_means = np.r_[to_means, distances(points[[to_means.min(axis=0).argmax()]])]
    for _ in range(_ROUNDS):
        nearest = to_means.argmin(axis=0)
        members = np.unique(nearest)[:, None] == nearest
        to_means = distances(members / members.sum(axis=1, keepdims=True) @ points)
    order, nearest = to_means.min(axis=0).argsort(), to_means.argmin(axis=0)
    return [order[nearest[order] == number].tolist() for number in np.unique(nearest)]
