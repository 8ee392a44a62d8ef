"""Folds the feature normalisation of DeepSpeech's network into its first layer, for export."""

from collections.abc import Mapping

import numpy as np

from deepspeech_pt.base.arrays import Floats


def fold_normalisation(weights: Mapping[str, Floats]) -> dict[str, Floats]:
    """The same function, with a mean of zero and a scale of one."""
    mean, scale = weights["feature_mean"], weights["feature_scale"]
    kernel = weights["layer_1.linear.weight"].astype(np.float64)  # [units, stacked frames * width]
    stacked_frames = kernel.shape[1] // len(mean)
    kernel *= np.tile(scale, stacked_frames)
    bias = weights["layer_1.linear.bias"] - kernel @ np.tile(mean, stacked_frames)
    return {
        **weights,
        "feature_mean": np.zeros_like(mean),
        "feature_scale": np.ones_like(scale),
        "layer_1.linear.weight": kernel.astype(np.float32),
        "layer_1.linear.bias": bias.astype(np.float32),
    }
