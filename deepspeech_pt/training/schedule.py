"""The learning rate over a run."""

import math

from deepspeech_pt.config.recipe import Recipe


def rate_factor(recipe: Recipe, progress: float) -> float:
    """The share of the peak rate to use, `progress` of the way through the run."""
    if progress < recipe.warmup:
        return progress / recipe.warmup
    decayed = (progress - recipe.warmup) / (1 - recipe.warmup)
    if recipe.lr_decay == "cosine":
        return (1 + math.cos(math.pi * decayed)) / 2
    return 1 - decayed if recipe.lr_decay == "linear" else 1.0
