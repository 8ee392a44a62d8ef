"""The export that a run would replace, which stands until it is beaten on unheard dev rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deepspeech_pt.base.atomic import unguarded
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.progress import note, warn
from deepspeech_pt.checkpoints.heard import exported_weights
from deepspeech_pt.checkpoints.stored import RUNNABLE, load_model, weights_checksum
from deepspeech_pt.config.model import StoredModel
from deepspeech_pt.decoding.factory import make_decoder
from deepspeech_pt.decoding.settings import DecoderSettings
from deepspeech_pt.evaluation.outputs import outputs_of
from deepspeech_pt.evaluation.results import RowResult, SetResult, score_rows
from deepspeech_pt.evaluation.unheard import Learnt
from deepspeech_pt.evaluation.verdict import is_no_worse
from deepspeech_pt.export.exporter import runnable_export
from deepspeech_pt.inference.acoustic import AcousticModel
from deepspeech_pt.text.normaliser import Normaliser
from deepspeech_pt.training.run import Run


@dataclass(frozen=True)
class Incumbent:
    file: Path
    result: SetResult  # on those of `Run.judging_rows` that it has not learnt from

    @classmethod
    def scored(cls, run: Run) -> "Incumbent | None":
        """None where there is none that can be compared."""
        plan, dev = run.plan, run.sets.dev
        if not (file := runnable_export(plan.export)):
            return None
        if not dev or run.sets.standings[dev.name].is_training_error:
            warn(f"With no dev rows that are new to it, this model cannot be compared with {file}.")
            return None
        try:
            with unguarded():
                stored = load_model(file, wanted=RUNNABLE)
                flags = DecoderSettings(beam_width=stored.beam_width)
                beside = file if file.suffix == ".onnx" else file.parent
                decoder = make_decoder(stored.description, flags, beside)
            index = run.judging_rows()
            rows = np.flatnonzero(~Learnt.by(file).audio.holds(index))
            outputs = outputs_of(AcousticModel(stored), index, rows)
            result = score_rows(index, outputs, decoder)
        except InputError as error:
            warn(f"The earlier export cannot be compared with this run's model: {error}")
            return None
        spelt = Normaliser(
            plan.description.alphabet, replace(plan.description.text_rules, replacements=())
        )
        result = replace(
            result,
            rows=[RowResult.compare(r.row, spelt(r.hypothesis), r.loss) for r in result.rows],
        )
        if not result.rows:
            warn(f"{file} has learnt from all the dev rows, so it cannot be compared.")
            return None
        note(f"The earlier export has WER {result.wer:.1%} and CER {result.cer:.1%} on dev.")
        return cls(file, result)

    def stands_against(self, stored: StoredModel, dev: SetResult) -> bool:
        if exported_weights(self.file) == weights_checksum(stored):  # only in another form
            return False
        compared = {row.row for row in self.result.rows}
        new = replace(dev, rows=[row for row in dev.rows if row.row in compared])
        if stands := not is_no_worse(new, self.result):
            warn(
                f"{self.file} stays, and nothing is exported. On {len(new.rows):,} dev rows it has "
                f"WER {self.result.wer:.1%} and CER {self.result.cer:.1%}, and this model "
                f"{new.wer:.1%} and {new.cer:.1%}. To export this one anyway, give another "
                "--export_dir, or use ds-export."
            )
        return stands
