"""K-means, for frames that can stand for each other."""

from typing import Any

import numpy as np

from deepspeech_pt.base.arrays import Floats

_ROUNDS = 20


def clusters(frames: Floats, count: int) -> list[list[int]]:
    """At most `count`, each with its members, the nearest to its mean first.

    The seeds are the farthest points, so that a rare kind of frame keeps a cluster of its own.
    """
    points = frames - frames.mean(axis=0)
    squares = (points**2).sum(axis=1)

    def distances(means: Any) -> Any:
        """[points, means], less each point's own square."""
        return (means**2).sum(axis=1) - points @ (2 * means.T)

    seeds, to_seeds = [len(points) - 1], np.inf
    while len(seeds) < count:
        to_seeds = np.minimum(to_seeds, distances(points[seeds[-1:]])[:, 0] + squares)
        seeds.append(int(to_seeds.argmax()))
    to_means = distances(points[seeds])
    nearest = to_means.argmin(axis=1)
    for _ in range(_ROUNDS):
        members = (np.unique(before := nearest)[:, None] == nearest).astype(np.float32)
        to_means = distances(members @ points / members.sum(axis=1, keepdims=True))
        if np.array_equal(nearest := to_means.argmin(axis=1), before):
            break
    order = (to_means.min(axis=1) + squares).argsort()
    return [order[nearest[order] == number].tolist() for number in np.unique(nearest)]
