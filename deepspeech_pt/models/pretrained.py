"""Turns what --pretrained names into a model of ours, with the alphabet that is wanted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import read_description, read_newest
from deepspeech_pt.checkpoints.hugging_face import is_own_checkpoint, pretrained_labels
from deepspeech_pt.config.architectures import Architecture, Wav2Vec2
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.network import build_network
from deepspeech_pt.text.alphabet import Alphabet

_OUTPUT_LAYER = ("lm_head.weight", "lm_head.bias")
_MASK_EMBEDDING = "wav2vec2.masked_spec_embed"  # fine-tuned models are often saved without it


class Pretrained:
    """`alphabet` holds the model's own labels, if it writes text."""

    def __init__(self, sizes: Architecture) -> None:
        assert isinstance(sizes, Wav2Vec2) and sizes.pretrained
        self.name, self._language = sizes.pretrained, sizes.pretrained_language
        self._is_ours = is_own_checkpoint(self.name)
        self.alphabet: Alphabet | None = None
        self._rows: dict[bytes, int] = {}
        self._blank = 0
        if self._is_ours:
            if (own := read_description(Path(self.name))).architecture.transcribes:
                self.alphabet, self._blank = own.alphabet, own.alphabet.blank
                self._rows = {label: row for row, label in enumerate(own.alphabet.label_bytes)}
        elif found := pretrained_labels(self.name, self._language):
            rows, self._blank = _in_lower_case(found[0]), found[1]
            self.alphabet = Alphabet(tuple(sorted(rows, key=_usual_order)))
            self._rows = {label.encode(): row for label, row in rows.items()}

    def shared_rows(self, alphabet: Alphabet) -> dict[int, int]:
        """The model's output row for each label that it knows, in either case."""
        wanted, shared = set(alphabet.label_bytes), {}
        for row, label in enumerate(alphabet.label_bytes):
            other_case = label.decode(errors="ignore").swapcase().encode()
            if label in self._rows:
                shared[row] = self._rows[label]
            elif other_case in self._rows and other_case not in wanted:
                shared[row] = self._rows[other_case]
        return shared

    def as_model(self, description: ModelDescription) -> StoredModel:
        """Whatever the pretrained model lacks is drawn afresh."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            weights = _arrays(build_network(description).state_dict())
            loaded = dict(self._weights(description.architecture.transcribes))
        output_layer = {key: loaded.pop(key) for key in _OUTPUT_LAYER if key in loaded}
        needed = {key for key in weights if key.startswith("wav2vec2.")} - {_MASK_EMBEDDING}
        if missing := sorted(needed - loaded.keys()):
            raise InputError(
                f"{self.name} lacks {len(missing)} of the weights that its configuration "
                f"describes, such as {missing[0]}. Copy it again."
            )
        weights |= {key: array for key, array in loaded.items() if key in weights}
        if description.architecture.transcribes and self.alphabet:
            self._copy_rows(output_layer, weights, description.alphabet)
        return StoredModel(description, weights, Path(self.name))

    def _copy_rows(
        self, output_layer: Mapping[str, Floats], weights: Mapping[str, Floats], alphabet: Alphabet
    ) -> None:
        shared = self.shared_rows(alphabet)
        new_rows, old_rows = np.array([*shared.items(), (alphabet.blank, self._blank)]).T
        for key in _OUTPUT_LAYER:
            if len(output_layer.get(key, ())) <= old_rows.max():
                raise InputError(f"{self.name}: {key} does not fit vocab.json. Copy both again.")
            weights[key][new_rows] = output_layer[key][old_rows]
        if len(shared) < len(alphabet):
            note(f"{len(shared)} of the {len(alphabet)} labels keep their pretrained weights.")

    def _weights(self, for_recognition: bool) -> Mapping[str, Floats]:
        if self._is_ours:
            # A lower contrastive loss can mean a poorer codebook, so "best" means little there.
            kinds: Any = ("best", "latest") if self.alphabet else ("latest", "best")
            return read_newest(Path(self.name), kinds).model.weights
        from transformers import Wav2Vec2ForCTC, Wav2Vec2ForPreTraining

        has_head = self._language or (for_recognition and self.alphabet)
        kind: Any = Wav2Vec2ForCTC if has_head else Wav2Vec2ForPreTraining
        try:
            with quiet_transformers():
                model, loading = kind.from_pretrained(self.name, output_loading_info=True)
                if self._language:
                    model.load_adapter(self._language)
        except Exception as error:  # its readers' errors share no narrower base
            raise InputError(
                f"The weights of {self.name} cannot be loaded. Check the files, or the network. "
                f"({' '.join(str(error).split())[:300]})"
            ) from error
        weights = _arrays(model.state_dict())
        return {key: weights[key] for key in weights.keys() - set(loading["missing_keys"])}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """It reports each weight that a model lacks, which is normal here and checked by the caller."""
    from transformers.utils import logging

    controls: Any = logging
    level, shows_progress = controls.get_verbosity(), controls.is_progress_bar_enabled()
    controls.set_verbosity_error()
    controls.disable_progress_bar()
    try:
        yield
    finally:
        controls.set_verbosity(level)
        if shows_progress:
            controls.enable_progress_bar()


def _arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Floats]:
    return {key: tensor.float().numpy() for key, tensor in tensors.items()}


def _in_lower_case(rows: Mapping[str, int]) -> Mapping[str, int]:
    """Like a derived alphabet, unless the model tells the cases apart."""
    lowered = {label.lower(): row for label, row in rows.items() if len(label.lower()) == 1}
    return lowered if len(lowered) == len(rows) else rows


def _usual_order(label: str) -> tuple[bool, bool, str]:
    """That of DeepSpeech's English alphabet, so that scorers which were built for it fit."""
    return label != " ", not label.isalpha(), label
