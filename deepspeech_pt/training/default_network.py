"""Fits DeepSpeech's network to the data, the device and the time, where the flags leave it open."""

import math
from dataclasses import replace

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.progress import note
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.deepspeech import WIDEST_TO_SPLICE
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.training.allowance import Allowance, capped_flat_start
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.recipes import WITHOUT_END, Flags, usual_recipe

_WIDTHS = 128, 192, 256, 384, 512, 768, 1024, 1536, 2048
_UNITS_FOR_AN_HOUR, _GROWTH = 192, 0.4  # the width grows as that power of the hours
_WIDEST_ON_A_CPU = 512
_FEWEST_EPOCHS = 25  # with time for fewer, a narrower network gets further
_SECONDS_OF_A_WORD = 1  # such clips hold no sentences to learn by heart


def suited_network(
    start: Start, model: ModelFlags, flags: Flags, seconds: Floats, allowance: Allowance
) -> tuple[Start, Flags]:
    """For fresh weights: the start with its width, and values for absent flags of the recipe.

    `seconds` are the lengths of the training rows.
    """
    hours = float(seconds.sum()) / 3600
    description = start.description
    sizes, features = description.architecture, description.features
    if not isinstance(sizes, DeepSpeech) or flags.get("recipe") == "deepspeech":
        return start, {}

    def epochs_in_time(units: int) -> float:
        below, above = (
            (2 * DeepSpeech.context + 1) * features.width * units + 2 * units**2,
            9 * units**2,
        )
        passed = below + above * (1 + (units <= WIDEST_TO_SPLICE))  # weights, by each frame
        frames = 3600_000 * hours / features.win_step
        return allowance.operations() / (6 * passed * frames)

    if not model.n_hidden:
        wanted = _UNITS_FOR_AN_HOUR * hours**_GROWTH
        widest = _WIDEST_ON_A_CPU if allowance.device.type == "cpu" else math.inf
        fewest = min(flags.get("epochs", math.inf), _FEWEST_EPOCHS)
        possible = [n for n in _WIDTHS if n <= widest and epochs_in_time(n) >= fewest]
        units = min(possible or _WIDTHS[:1], key=lambda n: abs(math.log(n / wanted)))
        sizes = replace(sizes, n_hidden=units)
        start = replace(start, description=replace(description, architecture=sizes))
        note(
            f"DeepSpeech's network gets --n_hidden {units}, to suit this much speech, the device "
            "and any --max_minutes. --model auto usually makes fewer errors."
        )
    recipe, choices = usual_recipe(start, flags), Flags()
    epochs = min(flags.get("epochs", recipe.epochs), epochs_in_time(sizes.n_hidden))
    if epochs < WITHOUT_END:
        choices |= capped_flat_start(recipe.flat_start, hours, epochs)
    if recipe.splice and seconds.mean() < _SECONDS_OF_A_WORD:
        choices["splice"] = 0.0
    return start, choices
