"""A teacher writes down the untranscribed clips, and its most confident labels are kept.

The teacher is --teacher, or else the run's best model with its scorer.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import write_atomically
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, verbosity
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model
from deepspeech_pt.corpus.index import CorpusIndex, subset
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.dataloading.encoder_cache import EncodedDataset
from deepspeech_pt.dataloading.mixing import Mix
from deepspeech_pt.decoding.decoder import Decoder, choose_weights
from deepspeech_pt.decoding.factory import AnyDecoder, make_decoder
from deepspeech_pt.decoding.joint import Joint, JointDecoder, decode_clips
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.decoding.whisper import SAMPLE_RATE
from deepspeech_pt.evaluation import verdict
from deepspeech_pt.evaluation.joint_tuning import first_guess
from deepspeech_pt.evaluation.outputs import evenly_spaced, outputs_of
from deepspeech_pt.evaluation.scorer_draft import ScorerDraft
from deepspeech_pt.evaluation.stock import is_useless, score_stock
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.inference.vad_filter import filtered
from deepspeech_pt.scorer.scorer import Scorer
from deepspeech_pt.training.plan import Round
from deepspeech_pt.training.run import Run, stage
from deepspeech_pt.training.scorer_text import ScorerText, given_decoder, tuned_scorer
from deepspeech_pt.training.stages.encode import encoder_of, fill, missing_from, require_room
from deepspeech_pt.training.stages.prepare import Prepared
from deepspeech_pt.training.untranscribed import PseudoLabel
from deepspeech_pt.training.whisper_teacher import WhisperTeacher, teaching_whisper

_BEAM_WIDTH, _FOLDS = 32, 6
_ROWS_TO_TRY_WHISPER = 12
_SECONDS_IN_A_SHARD = 600  # between looks at the clock
_MOST_FOR_LABELLING = 0.6  # of the time left
_FEWEST_SECONDS_FOR_A_ROUND = 20
_LEAST_TRANSCRIBED = 0.2  # of an epoch's audio. Transcribed rows are repeated to reach it
_TRAIN_LONGER = "Train for longer, with more --max_minutes or --epochs, or give a --teacher"


@stage
def pseudo_label(run: Run, this: Round, prepared: Prepared) -> bool:
    """Returns whether there is time to train on the labels."""
    file = run.folder.pseudo_labels(this.number)
    state, clips = run.folder.state(), prepared.untranscribed
    assert state and clips
    wanted = f"{run.plan.labels_from} {this.leg}"  # the teacher and the audio, and the leg
    is_current = file.key == wanted if file.key else state.leg == this.leg

    def is_late() -> bool:
        return 0 < state.leg < this.leg and run.seconds_left < _FEWEST_SECONDS_FOR_A_ROUND

    if not ((is_current and file.path) or is_late()):
        # The first labelling may have to encode the clips, which all later rounds gain by.
        part = _MOST_FOR_LABELLING * (this.part_of_time if this.number > 1 else 1)
        if teaching_whisper(run.plan.data):
            labels = _whispers_labels(run, clips, part)
        else:
            labels = _Teacher(run, prepared).labels(clips, part)
        if not labels:
            raise InputError(f"The model hears no words in --unlabelled_files. {_TRAIN_LONGER}.")
        file.write(labels, this.kept, clips, wanted)
    if is_late():
        note(f"--max_minutes leaves no time for round {this.number}.")
        return False
    return True


def with_pseudo_labels(run: Run, this: Round) -> Run:
    file, transcribed = run.folder.pseudo_labels(this.number).path, run.sets.train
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


def _whispers_labels(run: Run, clips: CorpusIndex, part_of_time: float) -> list[PseudoLabel]:
    data, description, rows = run.plan.data, run.plan.description, run.judging_rows()
    teacher = WhisperTeacher(
        data, run.folder.path, run.scratch, description.alphabet, description.text_rules
    )
    result = score_stock(teacher.search, rows, evenly_spaced(rows, _ROWS_TO_TRY_WHISPER).tolist())
    if is_useless(result.rows):
        raise InputError(
            f"{data.teacher} cannot write {result.name} as --language {data.language}: its CER is "
            f"{result.cer:.0%}. Check the code, or give another --teacher."
        )
    stop = run.clock.seconds() + part_of_time * run.seconds_left
    return teacher.labels(clips, lambda: run.clock.seconds() > stop)


class _Teacher:
    def __init__(self, run: Run, prepared: Prepared) -> None:
        self._run, teacher, text = run, run.plan.data.teacher, prepared.scorer_text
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
        result = run.judged(self._model, self._decoder, self._cache)
        if (stock := prepared.baseline) and isinstance(self._decoder, Decoder) and not teacher:
            joint = JointDecoder(
                self._decoder, Joint(stock.search, first_guess(stock.result, result))
            )
            if verdict.is_no_worse(
                with_whisper := run.judged(self._model, joint, self._cache), result
            ):
                self._decoder, self._text, result = joint, None, with_whisper
        if verdict.is_deaf(result):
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
                shards.append(_decoded(clips, outputs, self._decoder))
                advance(len(outputs))
                if (left := left - len(outputs)) and run.clock.seconds() > stop:
                    note("--max_minutes leaves no time to label the other clips.")
                    break
        if text and len(shards) > 1:
            self._decode_again(clips, shards, text)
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
            own = self._stored.description
            yield {
                clip: filtered(frames, load(clips.row(clip).clip, own.features.sample_rate), own)
                for clip, frames in outputs_of(self._model, clips, shard, cache)
            }

    def _decode_again(
        self, clips: CorpusIndex, shards: list[list[PseudoLabel]], text: ScorerText
    ) -> None:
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
                    shards[number] = _decoded(
                        clips, {int(clip): kept[clip] for clip in kept}, decoder
                    )

    def _tuned(self, draft: ScorerDraft) -> Scorer | None:
        return tuned_scorer(self._run, self._model, self._cache, draft)

    def _kept(self, shard: int) -> Path:
        return self._run.scratch / f"outputs-{shard}.npz"


def _decoded(
    clips: CorpusIndex, outputs: Mapping[int, Floats], decoder: AnyDecoder
) -> list[PseudoLabel]:
    labels, audio = [], (load(clips.row(clip).clip, SAMPLE_RATE) for clip in outputs)
    for clip, (best, *_) in zip(
        outputs, decode_clips(decoder, audio, [*outputs.values()]), strict=True
    ):
        if letters := [word.confidence for word in best.words for _ in word.text]:
            labels.append(PseudoLabel(float(np.mean(letters)), clip, best.text))
    return labels
