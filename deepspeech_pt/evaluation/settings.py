"""The flags of `ds-scorer tune`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deepspeech_pt.base.settings import REQUIRED, setting
from deepspeech_pt.corpus.settings import CheckSettings
from deepspeech_pt.decoding.settings import SearchSettings
from deepspeech_pt.inference.settings import OldCheckpointFlags
from deepspeech_pt.scorer.settings import LARGEST_WEIGHT


@dataclass(frozen=True)
class TuningSettings:
    """Tuning."""

    model: Path = setting(
        REQUIRED,
        "An export, a checkpoint folder, or DeepSpeech's .pb, .pbmm or .tflite.",
        aliases=("checkpoint_dir",),
    )
    scorer: Path = setting(
        REQUIRED,
        "The scorer, which receives the best weights.",
        aliases=("scorer_path", "package"),
        use="update",
    )
    dev_files: tuple[Path, ...] = setting(
        REQUIRED,
        "Manifests that neither the model nor the scorer was made from.",
        aliases=("test_files",),
    )
    metric: Literal["auto", "wer", "cer"] = setting(
        "auto", "The error rate to lower. Default: WER, or CER for a scorer of characters."
    )
    n_trials: int = setting(100, "How many sets of weights to try.", at_least=1)
    lm_alpha_max: float = setting(5.0, "The highest alpha to try.", above=0, at_most=LARGEST_WEIGHT)
    lm_beta_max: float = setting(5.0, "The highest beta to try.", above=0, at_most=LARGEST_WEIGHT)
    random_seed: int = setting(4568, "Seeds the trials.", at_least=0, at_most=2**32 - 1)
    dry_run: bool = setting(False, "Print the best weights and leave the scorer as it is.")
    search: SearchSettings = SearchSettings()
    check: CheckSettings = CheckSettings()
    old_checkpoint: OldCheckpointFlags = OldCheckpointFlags()
