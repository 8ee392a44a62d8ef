"""Stock Whisper as --teacher. Without --train_files, its labels are the training set."""

import hashlib
import json
import logging
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.audio.reading import load
from deepspeech_pt.base.arrays import Floats
from deepspeech_pt.base.atomic import scratch_beside
from deepspeech_pt.base.checksums import file_sha256
from deepspeech_pt.base.clock import Clock
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, progress, verbosity, warn
from deepspeech_pt.checkpoints.checkpoint import holds_checkpoint
from deepspeech_pt.checkpoints.hugging_face import document_of
from deepspeech_pt.checkpoints.stored import is_published
from deepspeech_pt.checkpoints.whisper_file import IN_A_RUN
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.flags import AUTO
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.corpus.index import CorpusIndex
from deepspeech_pt.corpus.row import MODEL_LABELLED
from deepspeech_pt.corpus.sets import load_set
from deepspeech_pt.corpus.unlabelled import load_unlabelled
from deepspeech_pt.dataloading.cache import entry_path, read_entry, write_entry
from deepspeech_pt.decoding.whisper import SAMPLE_RATE, Whisper
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.evaluation.stock import language_of
from deepspeech_pt.export.stock_whisper import header_of, language_code, pack_whisper
from deepspeech_pt.inference import vad
from deepspeech_pt.inference.samples import is_silent
from deepspeech_pt.inference.vad_filter import is_steady
from deepspeech_pt.text.alphabet import Alphabet
from deepspeech_pt.text.rules import TextRules
from deepspeech_pt.training.run_folder import RunFolder
from deepspeech_pt.training.sets import Sets
from deepspeech_pt.training.settings import DataSettings, TrainSettings
from deepspeech_pt.training.untranscribed import LabelFile, PseudoLabel, untranscribed_speech

_FOLDER = "teacher"  # in the run's
_KEPT, _SHARE_OF_THE_TIME = 0.9, 0.5
_MOST_COMPRESSIBLE = 2.4  # as in Whisper's own test for a text that loops
_RAREST_SCRIPT = 0.02  # of the letters. A rarer one is a slip into another language
_CUT_SHORT = " cut short"


def teaching_whisper(data: DataSettings) -> str | None:
    """The name of a --teacher that is a published Whisper, and no model of ours."""
    if not (data.teacher and is_published(data.teacher)):
        return None
    name = data.teacher.as_posix()
    try:
        header = header_of(name)
    except InputError as error:
        raise InputError(str(error).replace("--pretrained", "--teacher")) from error
    if not data.language:
        raise InputError(f"--teacher {name} needs --language, such as --language en.")
    language_code(data.language, header)
    return name


class WhisperTeacher:
    """It remembers each clip's label, so a stopped run goes on from there."""

    def __init__(
        self,
        data: DataSettings,
        folder: Path,
        scratch: Path,
        alphabet: Alphabet | None,
        rules: TextRules,
    ) -> None:
        assert data.teacher and data.language
        pack_whisper(data.teacher.as_posix(), file := scratch / f"teacher-{IN_A_RUN}")
        whisper = Whisper(file, torch.get_num_threads())
        self.search = WhisperSearch(
            whisper, language_code(data.language, whisper.header), alphabet, rules
        )
        self._cache = folder / _FOLDER / "cache"
        self._settings = file_sha256(file), self.search.language, alphabet, rules

    def labels(self, clips: CorpusIndex, is_late: Callable[[], bool]) -> list[PseudoLabel]:
        """In a shuffled order, so that labelling which is cut short has every source."""
        language = language_of(self.search.whisper, clips)
        if language not in (None, self.search.language):
            warn(
                f"Whisper takes the speech for {language}, and with --language "
                f"{self.search.language} it may translate it. Read some of its labels."
            )
        labels = []
        with progress("Labelling", len(clips)) as advance:
            for number in np.random.default_rng(0).permutation(len(clips)).tolist():
                with suppress(InputError, FileNotFoundError):  # it has gone since the check
                    labels.append(self._label(clips, number))
                advance()
                if is_late():
                    note("--max_minutes leaves no time to label the other clips.")
                    break
        if not (labels := _plausible(labels)):
            raise InputError("Whisper hears no words in --unlabelled_files. Check the audio.")
        return labels

    def _label(self, clips: CorpusIndex, number: int) -> PseudoLabel:
        clip = clips.row(number).clip
        if not (known := read_entry(entry := entry_path(self._cache, clip, self._settings))):
            samples = load(clip, SAMPLE_RATE)
            found = self.search.transcribe(samples, True) if _has_sound(samples) else ("", 0.0)
            write_entry(entry, known := json.dumps(found).encode())
        text, log_prob = json.loads(known)
        return PseudoLabel(math.exp(log_prob), number, text)


def with_teachers_rows(settings: TrainSettings, folder: RunFolder, clock: Clock) -> TrainSettings:
    """The same command with the labels as its --train_files, for a small streaming student."""
    data, model, check = settings.data, settings.model, settings.check
    if not teaching_whisper(data):
        raise InputError(
            "--unlabelled_files needs --train_files too: some transcribed rows. Only a Whisper as "
            "--teacher does without, with --language."
        )
    # No labels are read yet, so any model at Whisper's rate will do.
    reader = ModelDescription(Conformer(), Alphabet.of_bytes(), Conformer.default_features)
    labels = LabelFile(folder.path / _FOLDER, MODEL_LABELLED)
    with folder.claimed(), scratch_beside(folder.path / "scratch") as scratch:
        with verbosity(logging.ERROR):  # they are checked again with their transcripts
            files, lenient = (*data.dev_files, *data.test_files), replace(check, max_unusable=1.0)
            held_out = [
                load_set([file], reader, lenient, name=str(file), labelled=False) for file in files
            ]
        recordings = load_unlabelled(data.unlabelled_files, reader, check, "unlabelled")
        sources = (
            data.teacher,
            data.language,
            *(each.fingerprint for each in (recordings, *held_out)),
        )
        key = hashlib.sha256(ascii(sources).encode()).hexdigest()
        resumes = bool((state := folder.state()) and state.step and not folder.is_finished(state))
        if not (labels.path and labels.key in (key, key + _CUT_SHORT * resumes)):
            clips = untranscribed_speech(
                Sets(tests=held_out, unlabelled=recordings), reader, scratch
            )
            teacher = WhisperTeacher(
                data, folder.path, scratch, model.text.alphabet(), model.text.rules()
            )
            seconds = 60 * _SHARE_OF_THE_TIME * (settings.recipe.max_minutes or math.inf)
            found = teacher.labels(clips, lambda: clock.seconds() > seconds)
            labels.write(found, _KEPT, clips, key + _CUT_SHORT * (clock.seconds() > seconds))
    assert labels.path
    is_new = not (holds_checkpoint(folder.path) or settings.checkpoints.load_checkpoint_dir)
    if is_new and model.model in (None, AUTO):
        streams = model.streaming if model.pretrained else model.streaming is not False
        model = replace(model, model=AUTO, streaming=streams)
    if not data.dev_files:
        note("With no --dev_files, the dev figures are agreement with Whisper, not accuracy.")
    config = document_of(model.pretrained, "config.json") if model.pretrained else {}
    if config.get("model_type") != "whisper":  # so the language was only the teacher's
        data = replace(data, language=None)
    data = replace(data, train_files=(labels.path,), unlabelled_files=(), teacher=None)
    return replace(settings, model=model, data=data)


def _has_sound(samples: Floats) -> bool:
    """Whisper writes words in silence and in steady noise."""
    return not (is_silent(samples) or is_steady(vad.band_powers(samples, SAMPLE_RATE)))


def _plausible(labels: Sequence[PseudoLabel]) -> list[PseudoLabel]:
    def scripts_of(text: str) -> list[str]:
        return [re.split("[ -]", unicodedata.name(c, ""))[0] for c in text if c.isalpha()]

    scripts = Counter(script for label in labels for script in scripts_of(label.text))
    usual = {name for name, count in scripts.items() if count >= _RAREST_SCRIPT * scripts.total()}

    def is_plausible(text: str) -> bool:
        loops = len(text) > _MOST_COMPRESSIBLE * len(zlib.compress(text.encode()))
        return bool(own := set(scripts_of(text))) and own <= usual and not loops

    return [label for label in labels if is_plausible(label.text)]
