"""Has a model write down untranscribed clips, and keeps the labels that it is surest of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import torch

from deepspeech_pt.base.arrays import Floats, Ints
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint
from deepspeech_pt.checkpoints.stored import load_model
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.dataloading.loader import BatchMaker, Loader
from deepspeech_pt.decoding.decoder import Decoder, choose_weights
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.exported import outputs_of
from deepspeech_pt.evaluation.tuning import ScorerDraft
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.training.distributed import World
from deepspeech_pt.training.encoding import FOLDER_NAME, EncodedBatchMaker, EncodingCache
from deepspeech_pt.training.finishing import Finisher
from deepspeech_pt.training.validation import Evaluator, evaluation_budget

_BEAM_WIDTH = 32
_FOLDS = 6


class Label(NamedTuple):
    confidence: float
    clip: int
    text: str


class Labeller:
    """Hears the clips in shards, and then gives the labels of all."""

    _decoder: AnyDecoder

    def __init__(self) -> None:
        self._shards: list[list[Label]] = []

    def hear(self, shard: CorpusIndex, clips: Ints, loader: Loader) -> None:
        """`clips` are the numbers that the shard's rows get in their labels."""
        self._label({int(clips[row]): frames for row, frames in self._outputs(shard, loader)})

    def labels(self, loader: Loader) -> list[Label]:
        """`loader` is for the dev set."""
        return [label for shard in self._shards for label in shard]

    def _label(self, outputs: Mapping[int, Floats]) -> None:
        self._shards.append(_decoded(outputs, self._decoder))

    def _outputs(self, shard: CorpusIndex, loader: Loader) -> Iterable[tuple[int, Floats]]:
        raise NotImplementedError


class ExportedTeacher(Labeller):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._model, flags = open_acoustic_model(path), DecoderSettings(beam_width=_BEAM_WIDTH)
        self._decoder = make_decoder(self._model.description, flags, path)

    def _outputs(self, shard: CorpusIndex, loader: Loader) -> Iterable[tuple[int, Floats]]:
        return outputs_of(self._model, shard)


class CheckpointTeacher(Labeller):
    """Runs on the training device, and from its own run's encodings if it has any."""

    def __init__(self, path: Path, feature_cache: Path | None, device: torch.device) -> None:
        super().__init__()
        stored, self._world = load_model(path), World(device)
        description, self._network = stored.description, restore_network(stored).to(device)
        self._decoder = make_decoder(description, DecoderSettings(beam_width=_BEAM_WIDTH), path)
        self._maker = BatchMaker(description)
        if description.architecture.encodes_once:
            cache = EncodingCache.of(stored, feature_cache or stored.source.parent / FOLDER_NAME)
            self._maker = EncodedBatchMaker(description, cache)

    def _outputs(self, shard: CorpusIndex, loader: Loader) -> Iterator[tuple[int, Floats]]:
        budget = evaluation_budget(self._network.description, None)
        with Loader(self._maker) as own:
            for row, frames, _ in Evaluator(own, self._world, budget).emissions(
                self._network, shard
            ):
                yield row, frames


def open_teacher(path: Path, feature_cache: Path | None, device: torch.device) -> Labeller:
    if holds_checkpoint(path):
        return CheckpointTeacher(path, feature_cache, device)
    return ExportedTeacher(path)


class SelfLabeller(Labeller):
    """The run's best model, with its scorer.

    A small text lacks many words that the model has written rightly in other clips. So each fold of
    the shards is decoded again, with the other folds' labels in the scorer. Its own would only
    confirm their errors.
    """

    def __init__(
        self,
        folder: Path,
        flags: DecoderSettings,
        finisher: Finisher,
        loader: Loader,
        device: torch.device,
        scratch: Path,
    ) -> None:
        super().__init__()
        stored = load_model(folder)
        self._network, self._finisher = restore_network(stored).to(device), finisher
        scorer = finisher.best_decoder(self._network, loader).scorer
        flags = replace(flags, scorer=scorer.path if scorer else None, beam_width=_BEAM_WIDTH)
        self._decoder = make_decoder(stored.description, flags)
        self._scratch = Path(mkdtemp(dir=scratch))

    def labels(self, loader: Loader) -> list[Label]:
        shards, finisher = list(self._shards), self._finisher
        if len(shards) < 2 or not finisher.wants_more_text:
            return super().labels(loader)
        del self._decoder  # Windows cannot replace a scorer that is mapped
        tuned = finisher.best_decoder(self._network, loader, self._draft_with(shards)).scorer
        if not tuned:
            return super().labels(loader)
        weights = choose_weights(tuned, None, None, None)
        for fold in range(min(_FOLDS, len(shards))):
            others = [each for number, each in enumerate(shards) if number % _FOLDS != fold]
            scorer = self._draft_with(others).of_order(tuned.order).with_weights(weights)
            decoder = Decoder(self._network.description.alphabet, scorer, _BEAM_WIDTH)
            for number in range(fold, len(shards), _FOLDS):
                with np.load(self._kept(number)) as kept:
                    outputs = {int(clip): kept[clip] for clip in kept}
                self._shards[number] = _decoded(outputs, decoder)
                self._kept(number).unlink()
        return super().labels(loader)

    def _label(self, outputs: Mapping[int, Floats]) -> None:
        if self._finisher.wants_more_text:
            named: dict[str, Any] = {str(clip): frames for clip, frames in outputs.items()}
            np.savez(self._kept(len(self._shards)), **named)
        super()._label(outputs)

    def _outputs(self, shard: CorpusIndex, loader: Loader) -> Iterator[tuple[int, Floats]]:
        emissions = self._finisher.emissions(self._network, loader, shard)
        return ((row, frames) for row, frames, _ in emissions)

    def _kept(self, shard: int) -> Path:
        return self._scratch / f"{shard}.npz"

    def _draft_with(self, shards: Iterable[Sequence[Label]]) -> ScorerDraft:
        file = self._scratch / "model-labelled.txt"
        write_atomically(file, "".join(f"{label.text}\n" for shard in shards for label in shard))
        return self._finisher.draft_with(file)


def write_surest(labels: Sequence[Label], share: float, clips: CorpusIndex, file: Path) -> None:
    if not labels:
        raise InputError(
            "The model hears no words in --unlabelled_files. Train for longer on the transcribed "
            "rows first, or give a --teacher that knows the language."
        )
    kept = sorted(labels, reverse=True)[: max(round(share * len(labels)), 1)]
    with manifest_writer(file) as add:
        for label in sorted(kept, key=lambda label: label.clip):
            add(clips.row(label.clip)._replace(transcript=label.text))
    note(f"Kept the {len(kept):,} surest of {len(labels):,} model-labelled clips, in {file}.")


def _decoded(outputs: Mapping[int, Floats], decoder: AnyDecoder) -> list[Label]:
    labels = []
    for clip, (best, *_) in zip(outputs, decoder.decode_batch(outputs.values()), strict=True):
        if letters := [word.confidence for word in best.words for _ in word.text]:
            labels.append(Label(float(np.mean(letters)), clip, best.text))
    return labels
