"""An output layer for another alphabet."""

from collections.abc import Mapping

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.models.network import Network
from deepspeech_pt.text.alphabet import Alphabet

_HEAD_START = 2.0  # of the old labels, in logits


def relabelled(rows: Floats, sources: Mapping[int, int], classes: int, is_bias: bool) -> Floats:
    """`sources` gives the old row for each class that has one.

    A new label gets the mean of those rows (Hewitt, 2021). Its logit is then below the best old
    one in every frame, so the model's text stays as it was until the label has been learnt.
    """
    kept = rows[list(sources.values())]
    result: Floats = np.stack([kept.mean(0) - np.float32(_HEAD_START * is_bias)] * classes)
    result[list(sources)] = kept
    return result


def shared_classes(old: Alphabet, new: Alphabet) -> dict[int, int]:
    old_row = {label: row for row, label in enumerate(old.label_bytes)}
    shared = {row: old_row[label] for row, label in enumerate(new.label_bytes) if label in old_row}
    return shared | {new.blank: old.blank}


def with_alphabet(
    arrays: Mapping[str, Floats], network: Network, old: Alphabet
) -> dict[str, Floats]:
    """Weights, or a trainer's arrays, of a model with the `old` alphabet, made to fit `network`."""
    new, outputs = network.description.alphabet, keys_of_last_layers(network, 1)
    sources, changed = shared_classes(old, new), dict(arrays)
    for name, rows in arrays.items():
        field, _, key = name.rpartition("/")
        if key in outputs and rows.ndim and old != new:
            changed[name] = relabelled(
                rows, sources, len(new) + 1, rows.ndim == 1 and field in ("", "live")
            )
    return changed


def keys_of_last_layers(network: Network, count: int) -> set[str]:
    layers = network.layers()[-count:] if count else []
    named = ((name, module) for name, module in network.named_modules() if module in layers)
    return {f"{name}.{key}" for name, module in named for key in module.state_dict()}
