"""A teacher writes down the untranscribed clips, and its most confident labels are kept.

The teacher is --teacher, or else the run's best model with its scorer.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import all_or_none, back_up, remove_atomically, write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, verbosity
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.corpus.index import CorpusIndex, subset
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.writing import manifest_writer
from deepspeech_pt.dataloading.encoder_cache import EncodedDataset
from deepspeech_pt.dataloading.mixing import Mix
from deepspeech_pt.decoding.decoder import Decoder, choose_weights
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation import verdict
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.tuning import ScorerDraft
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.training.plan import Round
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText, given_decoder, tuned_scorer
from deepspeech_pt.training.stages.encode import encoder_of, fill, missing_from, require_room
from deepspeech_pt.training.stages.prepare import Prepared

_BEAM_WIDTH, _FOLDS = 32, 6
_SECONDS_IN_A_SHARD = 600  # between looks at the clock
_MOST_FOR_LABELLING = 0.6  # of the time left
_FEWEST_SECONDS_FOR_A_ROUND = 20
_LEAST_TRANSCRIBED = 0.2  # of an epoch's audio. Transcribed rows are repeated to reach it
_TRAIN_LONGER = "Train for longer, with more --max_minutes or --epochs, or give a --teacher"


class PseudoLabel(NamedTuple):
    confidence: float
    clip: int
    text: str


@stage
def pseudo_label(run: Run, this: Round, prepared: Prepared) -> bool:
    """Returns whether there is time to train on the labels."""
    folder, state, clips = run.folder, run.folder.state(), prepared.untranscribed
    assert state and clips
    # Which teacher and audio the round's file is from, and for which leg.
    key, wanted = (
        folder.path / f".model-labelled-{this.number}",
        f"{run.plan.labels_from} {this.leg}",
    )
    is_current = key.read_text() == wanted if key.exists() else state.leg == this.leg

    def is_late() -> bool:
        return 0 < state.leg < this.leg and run.seconds_left < _FEWEST_SECONDS_FOR_A_ROUND

    if not ((is_current and folder.pseudo_labels(this.number)) or is_late()):
        # The first labelling may have to encode the clips, which all later rounds gain by.
        part = _MOST_FOR_LABELLING * (this.part_of_time if this.number > 1 else 1)
        labels = _Teacher(run, prepared.scorer_text).labels(clips, part)
        with all_or_none():
            if earlier := folder.pseudo_labels(this.number):
                if key.exists() and earlier.stat().st_mtime > key.stat().st_mtime:
                    back_up(earlier, "labels that have been edited")
                remove_atomically(earlier)
            kind = "tar" if any(row.clip.member for row in clips.rows()) else "csv"
            _write_most_confident(labels, this.kept, clips, folder.path / f"{key.name[1:]}.{kind}")
            write_atomically(key, wanted)
    if is_late():
        note(f"--max_minutes leaves no time for round {this.number}.")
        return False
    return True


def with_pseudo_labels(run: Run, this: Round) -> Run:
    file, transcribed = run.folder.pseudo_labels(this.number), run.sets.train
    if not (file and transcribed):
        raise InputError(f"With --unlabelled_files, every machine must share {run.folder.path}.")
    check = replace(run.plan.check, max_unusable=1.0)
    labelled = load_set([file], run.plan.description, check, name="model-labelled")
    ratio = labelled.samples.sum() / transcribed.samples.sum()
    repeats = max(round(ratio * _LEAST_TRANSCRIBED / (1 - _LEAST_TRANSCRIBED)), 1)
    parts = [(index, range(len(index))) for index in [*repeats * [transcribed], labelled]]
    train = subset(parts, transcribed.name, run.scratch)
    # Of every round's labels: the folder's checkpoint knows those of the earlier ones.
    learnt = (run.sets.learnt | Learnt.by(run.folder.latest_path)).with_rows(labelled)
    if mix := run.sets.mix:
        weights = [*repeats * [*mix.weights], float(ratio) * sum(mix.weights)]
        mix = Mix([*repeats * [*mix.sizes], len(labelled)], weights)
    sets = replace(run.sets, train=train, pseudo_labelled=len(labelled), mix=mix, learnt=learnt)
    return replace(run, sets=sets)


class _Teacher:
    def __init__(self, run: Run, text: ScorerText | None) -> None:
        self._run, teacher = run, run.plan.data.teacher
        self._stored = stored = load_model(teacher or run.folder.path, wanted=RUNNABLE)
        self._model = run.acoustic_model(stored)
        # Another run's cache is only read.
        self._cache = None if stored.is_onnx else run.encoder_cache(stored, stored.source.parent)
        self._text = None if teacher else text
        description = stored.description
        if teacher:
            flags = DecoderSettings(beam_width=_BEAM_WIDTH)
            self._decoder = make_decoder(description, flags, teacher)
        else:
            scorer = self._tuned(text.draft) if text else given_decoder(run.plan).scorer
            self._decoder = Decoder(
                description.alphabet, scorer, _BEAM_WIDTH, text_rules=description.text_rules
            )
        if verdict.is_deaf(result := run.judged(self._model, self._decoder, self._cache)):
            remedy = "Give another --teacher" if teacher else _TRAIN_LONGER
            raise InputError(
                f"{teacher or 'The model'} hears too little to label --unlabelled_files: its CER "
                f"on {result.name} is {result.cer:.0%}. {remedy}."
            )

    def labels(self, clips: CorpusIndex, part_of_time: float) -> list[PseudoLabel]:
        run, left = self._run, len(clips)
        shards: list[list[PseudoLabel]] = []
        stop = run.clock.seconds() + part_of_time * run.seconds_left
        text = self._text if self._text and self._text.is_small else None
        with progress("Labelling", len(clips)) as advance:
            for outputs in self._outputs(clips):
                if text:
                    np.savez(
                        self._kept(len(shards)),
                        allow_pickle=False,
                        **{str(n): o for n, o in outputs.items()},
                    )
                shards.append(_decoded(outputs, self._decoder))
                advance(len(outputs))
                if (left := left - len(outputs)) and run.clock.seconds() > stop:
                    note("--max_minutes leaves no time to label the other clips.")
                    break
        if text and len(shards) > 1:
            self._decode_again(shards, text)
        return [label for shard in shards for label in shard]

    def _outputs(self, clips: CorpusIndex) -> Iterator[dict[int, Floats]]:
        """In shards of a shuffled order, so that labelling which is cut short has every source."""
        plan, cache, encoder = self._run.plan, self._cache, None
        order = np.random.default_rng(plan.recipe.random_seed).permutation(len(clips))
        count = (
            clips.samples.sum() // (_SECONDS_IN_A_SHARD * plan.description.features.sample_rate) + 1
        )
        for shard in np.array_split(order, min(int(count), len(order))):
            if cache and not plan.data.teacher:  # training needs the encoder's outputs too
                longest_first = shard[np.argsort(-clips.samples[shard], kind="stable")]
                if jobs := list(
                    missing_from(EncodedDataset(clips, plan.description, cache), longest_first)
                ):
                    require_room(cache, float(clips.samples[jobs[0][2]].sum()))
                    encoder = encoder or encoder_of(self._stored, cache, self._run.device)
                    with verbosity(logging.WARNING):
                        fill(cache, encoder, jobs)
            yield dict(outputs_of(self._model, clips, shard, cache))

    def _decode_again(self, shards: list[list[PseudoLabel]], text: ScorerText) -> None:
        """A small text lacks many words that the model has written rightly in other clips.

        So each fold of the shards is decoded with the other folds' labels in the scorer. Its own
        would only confirm their errors.
        """

        def draft_with(parts: Iterable[list[PseudoLabel]]) -> ScorerDraft:
            file = self._run.scratch / "model-labelled.txt"
            write_atomically(file, "".join(f"{label.text}\n" for part in parts for label in part))
            return text.draft_with(file)

        first = list(shards)
        if not (tuned := self._tuned(draft_with(first))):
            return
        weights = choose_weights(tuned, None, None, None)
        for fold in range(min(_FOLDS, len(shards))):
            others = (each for number, each in enumerate(first) if number % _FOLDS != fold)
            scorer = draft_with(others).of_order(tuned.order).with_weights(weights)
            decoder = Decoder(self._stored.description.alphabet, scorer, _BEAM_WIDTH)
            for number in range(fold, len(shards), _FOLDS):
                with np.load(self._kept(number)) as kept:
                    shards[number] = _decoded({int(clip): kept[clip] for clip in kept}, decoder)

    def _tuned(self, draft: ScorerDraft) -> Scorer | None:
        return tuned_scorer(self._run, self._model, self._cache, draft)

    def _kept(self, shard: int) -> Path:
        return self._run.scratch / f"outputs-{shard}.npz"


def _decoded(outputs: Mapping[int, Floats], decoder: AnyDecoder) -> list[PseudoLabel]:
    labels = []
    for clip, (best, *_) in zip(outputs, decoder.decode_batch(outputs.values()), strict=True):
        if letters := [word.confidence for word in best.words for _ in word.text]:
            labels.append(PseudoLabel(float(np.mean(letters)), clip, best.text))
    return labels


def _write_most_confident(
    labels: list[PseudoLabel], share: float, clips: CorpusIndex, file: Path
) -> None:
    if not labels:
        raise InputError(f"The model hears no words in --unlabelled_files. {_TRAIN_LONGER}.")
    kept = sorted(labels, reverse=True)[: max(round(share * len(labels)), 1)]
    with manifest_writer(file) as add:
        for label in sorted(kept, key=lambda label: label.clip):
            add(clips.row(label.clip)._replace(transcript=label.text))
    note(
        f"Kept the {len(kept):,} most confident of {len(labels):,} model-labelled clips, in {file}."
    )
