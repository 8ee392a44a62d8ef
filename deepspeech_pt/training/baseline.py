"""Stock Whisper on the dev rows: what a run with --language has to beat."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from deepspeech_pt.base.arrays import Ints
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, verbosity, warn
from deepspeech_pt.checkpoints.hugging_face import is_own_checkpoint
from deepspeech_pt.checkpoints.whisper_file import IN_A_RUN, copy_whisper, read_header
from deepspeech_pt.config.architectures import Encoder
from deepspeech_pt.decoding.joint import Joint, joint_of_model
from deepspeech_pt.decoding.whisper import Whisper
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.evaluation.outputs import evenly_spaced
from deepspeech_pt.evaluation.results import RowResult, SetResult
from deepspeech_pt.evaluation.stock import is_useless, language_of, score_stock
from deepspeech_pt.export.stock_whisper import header_of, language_code, pack_whisper
from deepspeech_pt.training.plan import Start
from deepspeech_pt.training.run import Run

_SHARE_OF_THE_TIME = 0.08  # of --max_minutes, for scoring it
_FEWEST_ROWS = 12
_JOINT_COST = 1.6  # of a pass, as a multiple of stock Whisper's
_MOST_RESERVED = 0.5  # of the time that is left
_ROWS_TO_TELL, _CER_OF_A_KNOWN_LANGUAGE = 8, 0.4


@dataclass(frozen=True)
class Baseline:
    search: WhisperSearch
    rows: Ints  # of `Run.judging_rows`, ascending: all of them, unless --max_minutes is too short
    result: SetResult  # in the order of `rows`
    seconds_a_sample: float

    @classmethod
    def scored(cls, run: Run) -> "Baseline | None":
        """None without --language, and where Whisper cannot write the language."""
        if not (language := run.plan.language):
            _suggest_language(run)
            return None
        if not (file := run.folder.path / IN_A_RUN).is_file():
            _copy_or_pack(run.plan.start, file)
        search = _search(run, Whisper(file, torch.get_num_threads()), language)
        search.whisper.load()
        index, began = run.judging_rows(), run.clock.seconds()
        allowed = _SHARE_OF_THE_TIME * 60 * (run.plan.recipe.max_minutes or math.inf)

        def is_enough(found: Sequence[RowResult]) -> bool:
            is_late = run.clock.seconds() - began > allowed
            return len(found) >= _FEWEST_ROWS and (is_late or is_useless(found))

        order = np.random.default_rng(0).permutation(len(index))
        result = score_stock(search, index, order.tolist(), is_enough)
        places = order[: len(result.rows)].argsort()
        rows, result = order[places], replace(result, rows=[result.rows[n] for n in places])
        part = f" of the {len(index):,}" * (len(rows) < len(index))
        wer, cer = result.estimates
        note(
            f"Stock {search.whisper.header.name} has WER {wer} and CER {cer} "
            f"on {len(rows):,}{part} dev rows."
        )
        if is_useless(result.rows):
            warn(
                f"Whisper cannot write these rows as --language {language}, so only its encoder is "
                "used. Check the code."
            )
            return None
        return cls(search, rows, result, (run.clock.seconds() - began) / index.samples[rows].sum())

    def beside(self, dev: SetResult | None) -> str:
        """A sentence for the report. `dev` is the model's result on `Run.judging_rows`."""
        stock = self.result
        rates = f"WER {stock.wer:.1%} and CER {stock.cer:.1%}"
        text = f"On {len(stock.rows):,} dev rows, {stock.decoder} has {rates}"
        if not dev:
            return f"{text}."
        own = replace(dev, rows=[dev.rows[row] for row in self.rows])
        return f"{text}, and this model {own.wer:.1%} and {own.cer:.1%}."

    def seconds_to_reserve(self, run: Run) -> float:
        """For tuning and testing the joint search after training."""
        dev, tests = run.judging_rows().samples, sum(int(t.samples.sum()) for t in run.sets.tests)
        judged = dev.sum() if len(self.rows) < len(dev) else 0  # or tuning's result will do
        samples = _JOINT_COST * (2 * dev[self.rows].sum() + judged + tests) + tests
        return min(float(samples * self.seconds_a_sample), _MOST_RESERVED * run.seconds_left)


def is_whisper(start: Start) -> bool:
    sizes = start.description.architecture
    return isinstance(sizes, Encoder) and sizes.model_type == "whisper"


def language_to_tune(start: Start, given: str | None) -> str | None:
    """--language, or else that of the model which is fine-tuned."""
    if given:
        file = _packed_before(start)
        return language_code(given, read_header(file) if file else header_of(_published(start)))
    return joint.search.language if (joint := _joint_before(start)) else None


def _published(start: Start) -> str:
    sizes = start.description.architecture
    assert isinstance(sizes, Encoder) and sizes.pretrained
    return (is_own_checkpoint(sizes.pretrained) and sizes.base_model) or sizes.pretrained


def _joint_before(start: Start) -> Joint | None:
    return joint_of_model(start.ancestor, start.description) if start.ancestor else None


def _packed_before(start: Start) -> Path | None:
    return joint.search.whisper.file if (joint := _joint_before(start)) else None


def _copy_or_pack(start: Start, file: Path) -> None:
    if earlier := _packed_before(start):
        copy_whisper(earlier, file)
    else:
        pack_whisper(_published(start), file)


def _search(run: Run, whisper: Whisper, language: str) -> WhisperSearch:
    description = run.plan.description
    return WhisperSearch(whisper, language, description.alphabet, description.text_rules)


def _suggest_language(run: Run) -> None:
    """Whisper names some language for any speech, so it has to prove that it can write it."""
    plan, train = run.plan, run.sets.train
    is_new = plan.start.weights == "pretrained" and is_whisper(plan.start)
    if not (train and is_new and not plan.data.language):
        return
    with suppress(InputError), verbosity(logging.WARNING):  # it may have no decoder
        pack_whisper(_published(plan.start), file := run.scratch / IN_A_RUN)
        whisper = Whisper(file, torch.get_num_threads())
        index = train.only(evenly_spaced(train, _ROWS_TO_TELL))
        if language := language_of(whisper, train):
            result = score_stock(_search(run, whisper, language), index, None, _has_failed)
            if result.cer < _CER_OF_A_KNOWN_LANGUAGE:
                warn(
                    f"Whisper knows this language: untrained, it has CER {result.cer:.0%} on "
                    f"{len(result.rows)} of the rows. Add --language {language} to keep its "
                    "decoder. Without that, the model may well be worse than stock Whisper."
                )


def _has_failed(found: Sequence[RowResult]) -> bool:
    return len(found) >= _ROWS_TO_TELL // 2 and is_useless(found)
