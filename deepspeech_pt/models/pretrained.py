"""Turns what --pretrained names into a model of ours, with the alphabet that is wanted."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.checkpoints.checkpoint import read_description, read_newest
from deepspeech_pt.checkpoints.hugging_face import (
    first_file,
    is_own_checkpoint,
    licence_of,
    pretrained_labels,
    weight_files,
)
from deepspeech_pt.config.architectures import Architecture, Encoder
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.config.model import ModelDescription, StoredModel
from deepspeech_pt.models.network import Network, build_network
from deepspeech_pt.models.relabelling import relabelled
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules

_OUTPUT_LAYER = ("output.weight", "output.bias")
_OF_PRETRAINING = ("quantizer.", "project_hid.", "project_q.")
# Fine-tuned models are often saved without the first. The second is ours, and is computed.
_OFTEN_ABSENT, _CONTEXT = ("encoder.masked_spec_embed",), "encoder.context"


class Pretrained:
    """`alphabet` holds the model's own labels, if it writes text with a layer that is kept."""

    def __init__(self, sizes: Architecture) -> None:
        assert isinstance(sizes, Encoder) and sizes.pretrained
        self.name, self._language = sizes.pretrained, sizes.pretrained_language
        self._is_ours = is_own_checkpoint(self.name)
        self.alphabet: Alphabet | None = None
        self._rows: dict[bytes, int] = {}
        self._blanks = [0]
        self._model_type = sizes.model_type
        self.licence = licence_of(self.name) or "not stated, so ask its publisher"
        if sizes.has_linear_layer and self._is_ours:
            own = read_description(Path(self.name))
            if isinstance(own.architecture, Encoder) and own.architecture.head == "linear":
                self.alphabet, self._blanks = own.alphabet, [own.alphabet.blank]
                self._rows = {label: row for row, label in enumerate(own.alphabet.label_bytes)}
        elif sizes.has_linear_layer and (found := pretrained_labels(self.name, self._language)):
            rows, self._blanks = _in_lower_case(found[0]), found[1]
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

    def writes_script_of(self, alphabet: Alphabet) -> bool:
        return bool(self.alphabet) and 2 * len(self.shared_rows(alphabet)) >= len(alphabet)

    def as_model(self, description: ModelDescription) -> StoredModel:
        """Whatever the pretrained model lacks is drawn afresh."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            network = build_network(description)
        tensors = network.state_dict(keep_vars=True)
        wanted = {key for key in tensors if key.startswith(("encoder.", *_OF_PRETRAINING))}
        wanted = {key for key in wanted if not key.startswith(_CONTEXT)}
        needed = {key for key in wanted if not key.startswith(_OFTEN_ABSENT + _OF_PRETRAINING)}
        output_layer = {}
        for key, tensor in self._weights(wanted.union(_OUTPUT_LAYER if self.alphabet else ())):
            if key in _OUTPUT_LAYER:
                output_layer[key] = tensor.float().numpy()
            elif tensor.shape == tensors[key].shape:
                tensors[key].data = tensor.float().contiguous()
                needed.discard(key)
            else:
                raise InputError(
                    f"The weights of {self.name} cannot be loaded: {key.partition('.')[2]} is "
                    f"{list(tensor.shape)}, and config.json asks for {list(tensors[key].shape)}. "
                    "Copy both again."
                )
        if needed:
            raise InputError(
                f"{self.name} lacks {len(needed)} of the weights that its configuration "
                f"describes, such as {min(needed).partition('.')[2]}. Copy it again."
            )
        weights = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
        if self.alphabet:
            ours = {
                key: weights.get(key.replace(".", ".published."), weights[key])
                for key in _OUTPUT_LAYER
            }
            self._copy_rows(output_layer, ours, description.alphabet, self._blanks[0])
            for blank in self._blanks[1:]:
                self._try_as_blank(blank, output_layer, ours, network)
        return StoredModel(description, weights, Path(self.name))

    def _copy_rows(
        self,
        output_layer: Mapping[str, Floats],
        weights: Mapping[str, Floats],
        alphabet: Alphabet,
        blank: int,
    ) -> None:
        shared = self.shared_rows(alphabet)
        sources = shared | {alphabet.blank: blank}
        for key in _OUTPUT_LAYER:
            if len(rows := output_layer.get(key, np.zeros(0, np.float32))) <= max(sources.values()):
                raise InputError(f"{self.name}: lm_head does not fit vocab.json. Copy both again.")
            weights[key][:] = relabelled(rows, sources, len(alphabet) + 1, rows.ndim == 1)
        if len(shared) < len(alphabet):
            note(f"{len(shared)} of the {len(alphabet)} labels keep their pretrained weights.")

    @torch.no_grad()
    def _try_as_blank(
        self,
        row: int,
        published: Mapping[str, Floats],
        ours: Mapping[str, Floats],
        network: Network,
    ) -> None:
        """Where the files leave it open, the blank is what the model writes for silence."""

        def blank_share() -> float:
            hiss = 1e-3 * torch.randn(1, 16000, 1, generator=torch.Generator().manual_seed(0))
            return float(network.eval()(hiss, torch.tensor([16000]))[..., -1].exp().mean())

        if blank_share() < 0.5:
            stated = [ours[key][-1].copy() for key in _OUTPUT_LAYER]  # `ours` share its memory
            for key in _OUTPUT_LAYER:
                ours[key][-1] = published[key][row]
            if blank_share() < 0.5:
                for key, values in zip(_OUTPUT_LAYER, stated, strict=True):
                    ours[key][-1] = values

    def _weights(self, wanted: set[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """One at a time, so that a decoder is never read. A later one replaces an earlier one."""
        if self._is_ours:
            # A lower contrastive loss can mean a poorer codebook, so "best" means little there.
            is_recogniser = read_description(Path(self.name)).writes_text
            kinds: Any = ("best", "latest") if is_recogniser else ("latest", "best")
            weights = read_newest(Path(self.name), kinds).model.weights
            yield from ((key, torch.tensor(weights[key])) for key in weights if key in wanted)
            return
        files = weight_files(self.name, lambda key: self._our_key(key) in wanted)
        if self._language:
            adapter = f"adapter.{self._language}"
            files.append(first_file(self.name, f"{adapter}.safetensors", f"{adapter}.bin"))
        for file in files:
            try:
                keys, read = open_weights(file)
                yield from ((ours, read(k)) for k in keys if (ours := self._our_key(k)) in wanted)
            except Exception as error:  # its readers' errors share no narrower base
                raise InputError(
                    f"The weights of {self.name} cannot be loaded: {file} is damaged. Copy it, or "
                    f"delete it to fetch it again. ({' '.join(str(error).split())[:200]})"
                ) from error

    def _our_key(self, key: str) -> str:
        """Whether or not the encoder was saved inside a larger model. With today's weight norm."""
        if key.startswith(("lm_head.", *_OF_PRETRAINING)):
            return key.replace("lm_head.", "output.")
        outer = (
            r"(model\.)?encoder" if self._model_type == "whisper" else r"wav2vec2\w*|hubert|wavlm"
        )
        key = "encoder." + re.sub(rf"^({outer})\.", "", key)
        key = key.replace(".weight_g", ".parametrizations.weight.original0")
        return key.replace(".weight_v", ".parametrizations.weight.original1")


def description_to_train(
    flags: ModelFlags, derive: Callable[[TextRules], Alphabet]
) -> ModelDescription:
    """Unless an alphabet is given, the model keeps its own, with any letters that it lacks."""
    architecture, rules = architecture_from(flags), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if (alphabet := flags.text.alphabet()) is None:
        alphabet = derive(rules)
        if (own := source.alphabet) and source.writes_script_of(alphabet):
            known = source.shared_rows(alphabet)
            new = tuple(label for row, label in enumerate(alphabet.labels) if row not in known)
            alphabet = Alphabet(own.labels + new)
            more = f", and gains {' '.join(new)}" if new else ""
            note(f"{source.name} keeps its own {len(own)} labels{more}.")
    if (
        isinstance(architecture, Encoder)
        and architecture.head == "both"
        and not source.writes_script_of(alphabet)
    ):
        note(f"{source.name} writes another script, so it gets a new head.")
        architecture = architecture_from(replace(flags, model=Encoder.name))
    note(f"Starting from {source.name}. Its licence: {source.licence}.")
    return ModelDescription(architecture, alphabet, features, rules)


def description_as_published(flags: ModelFlags) -> ModelDescription:
    architecture, rules = architecture_from(flags), flags.text.rules()
    features, source = flags.features(architecture.default_features), Pretrained(architecture)
    if flags.model == Encoder.name or flags.encoder_layers:
        raise InputError("--model encoder adds a head that has yet to learn. Give --train_files.")
    if (
        source.alphabet is None
        and is_own_checkpoint(source.name)
        and read_description(Path(source.name)).writes_text
    ):
        raise InputError(
            f"--pretrained leaves out the head of {source.name}. Give it as --checkpoint_dir."
        )
    if source.alphabet is None:
        raise InputError(
            f"{source.name} has no output layer with a vocab.json, so it cannot write text yet. "
            "Fine-tune it with --train_files."
        )
    alphabet = flags.text.alphabet() or source.alphabet
    shared = source.shared_rows(alphabet)
    if unknown := [label for row, label in enumerate(alphabet.labels) if row not in shared]:
        raise InputError(
            f"{source.name} cannot write {len(unknown)} of the alphabet's labels, such as "
            f"{unknown[0]!r}. Leave the alphabet out, or fine-tune it with --train_files."
        )
    note(f"Using {source.name} as it is, without fine-tuning. Its licence: {source.licence}.")
    return ModelDescription(architecture, alphabet, features, rules)


def pretrained_model(description: ModelDescription) -> StoredModel:
    return Pretrained(description.architecture).as_model(description)


def open_weights(file: Path) -> tuple[Iterable[str], Callable[[str], torch.Tensor]]:
    if file.suffix == ".safetensors":
        opened: Any = safetensors.safe_open(file, "pt")
        return opened.keys(), opened.get_tensor
    # Files from before torch 1.6 are not zip archives, and cannot be mapped.
    tensors = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    return tensors.keys(), tensors.__getitem__


def _in_lower_case(rows: Mapping[str, int]) -> Mapping[str, int]:
    """Like a derived alphabet, unless the model tells the cases apart."""
    lowered = {label.lower(): row for label, row in rows.items() if len(label.lower()) == 1}
    return lowered if len(lowered) == len(rows) else rows


def _usual_order(label: str) -> tuple[bool, bool, str]:
    """That of DeepSpeech's English alphabet, so that scorers which were built for it fit."""
    return label != " ", not label.isalpha(), label
