"""Flags of DeepSpeech, Coqui STT and their flag library that have no setting of their own here."""

import os
from dataclasses import dataclass, fields
from typing import Any

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import setting

# What a flag file holds for a flag that nobody set, where that is not zero or false.
_OLD_DEFAULTS: dict[str, object] = {
    "read_buffer": "1048576",
    "shuffle_start": 1,
    "shuffle_buffer": 1000,
    "normalize_sample_rate": True,
    "n_trials": 2400,
    "lm_alpha_max": 5,
    "lm_beta_max": 5,
    "verbosity": "0",
    "stderrthreshold": "fatal",
    "showprefixforinfo": True,
    "use_cprofile_for_profiling": True,
    "test_random_seed": 301,
    "augmentation_spec_dropout_keeprate": 1,
    "augmentation_sparse_warp_num_control_points": 1,
    "augmentation_sparse_warp_time_warping_para": 20,
    "augmentation_sparse_warp_interpolation_order": 2,
    "augmentation_sparse_warp_num_boundary_points": 1,
    "augmentation_freq_and_time_masking_freq_mask_range": 5,
    "augmentation_freq_and_time_masking_number_freq_masks": 3,
    "augmentation_freq_and_time_masking_time_mask_range": 2,
    "augmentation_freq_and_time_masking_number_time_masks": 3,
    "augmentation_pitch_and_tempo_scaling_min_pitch": 0.95,
    "augmentation_pitch_and_tempo_scaling_max_pitch": 1.2,
    "augmentation_pitch_and_tempo_scaling_max_tempo": 1.2,
}
_OLD_STEP_MS = 20  # 0.6 measured time masks in frames

_CUDNN = "Has no effect: a GPU always uses cuDNN, and any checkpoint loads on any device."
_SHUFFLE = "Has no effect: the whole set is shuffled, from the first epoch."
_TUNING = "Has no effect on training: ds-scorer tune takes it."
_LOGGING = "Has no effect: notes go to standard error, and --log_level chooses which."
_DEBUGGING = "Has no effect: run python -m pdb or python -m cProfile on ds-train instead."
_TESTING = "Has no effect: it belongs to TensorFlow's test runner."
_NO_TRAINING = "Asks for no training. Remove it; --help lists the flags and ds-check checks data."
_WARP = "Has no counterpart in --augment warp, whose strength is wt."
_MASKS = "Became n and size of --augment frequency_mask and time_mask."
_PITCH = "Became the range of --augment pitch or tempo."


def _old(note: str, **options: Any) -> Any:
    return setting(None, note, hidden=True, **options)


@dataclass(frozen=True)
class LegacyFlags:
    """Kept for older command lines.

    Each flag's help is also the note for whoever gives it.
    """

    train_cudnn: bool | None = _old(_CUDNN)
    use_cudnn_rnn: bool | None = _old(_CUDNN)
    load_cudnn: bool | None = _old(_CUDNN)
    use_allow_growth: bool | None = _old("Has no effect: GPU memory is always taken as needed.")
    log_placement: bool | None = _old("Has no effect: the whole network runs on one device.")
    inter_op_parallelism_threads: int | None = _old(
        "Has no effect: --intra_op_parallelism_threads sets the number of threads."
    )
    op_conversion_fallback_to_while_loop: bool | None = _old("Has no effect: it tuned TensorFlow.")
    horovod: bool | None = _old("Has no effect: start ds-train with torchrun for several GPUs.")
    read_buffer: str | None = _old("Has no effect: the operating system buffers reads.")
    shuffle_start: int | None = _old(_SHUFFLE)
    shuffle_buffer: int | None = _old(_SHUFFLE)
    cache_for_epochs: int | None = _old("Has no effect: the cache never holds augmented features.")
    normalize_sample_rate: bool | None = _old(
        "Has no effect: audio is always resampled to the model's rate."
    )
    force_initialize_learning_rate: bool | None = _old(
        "Restarts the rate when a finished run trains on. A new --learning_rate does so anyway."
    )
    export_savedmodel: bool | None = _old(
        "Writes no SavedModel, which needs TensorFlow: serve the ONNX export instead."
    )
    dropout_rate5: float | None = _old(
        "Has no effect, as in DeepSpeech: --dropout_rate6 acts on the fifth layer."
    )
    vocab_file: str | None = _old("Has no effect: the vocabulary comes from the scorer.")
    lm_trie_path: str | None = _old(
        "Is not read: the vocabulary comes from the language model.", aliases=("trie",)
    )
    n_trials: int | None = _old(_TUNING)
    lm_alpha_max: float | None = _old(_TUNING)
    lm_beta_max: float | None = _old(_TUNING)

    log_dir: str | None = _old(_LOGGING)
    verbosity: str | None = _old(_LOGGING, aliases=("v",))
    logger_levels: str | None = _old(_LOGGING)
    logtostderr: bool | None = _old(_LOGGING)
    alsologtostderr: bool | None = _old(_LOGGING)
    stderrthreshold: str | None = _old(_LOGGING)
    showprefixforinfo: bool | None = _old(_LOGGING)
    pdb: bool | None = _old(_DEBUGGING)
    pdb_post_mortem: bool | None = _old(_DEBUGGING)
    run_with_pdb: bool | None = _old(_DEBUGGING)
    run_with_profiling: bool | None = _old(_DEBUGGING)
    use_cprofile_for_profiling: bool | None = _old(_DEBUGGING)
    profile_file: str | None = _old(_DEBUGGING)
    test_random_seed: int | None = _old(_TESTING)
    test_randomize_ordering_seed: str | None = _old(_TESTING)
    test_srcdir: str | None = _old(_TESTING)
    test_tmpdir: str | None = _old(_TESTING)
    xml_output_file: str | None = _old(_TESTING)
    undefok: str | None = _old("Has no effect: an unknown flag is always an error.")
    only_check_args: bool | None = _old(_NO_TRAINING)
    help: bool | None = _old(_NO_TRAINING)
    helpshort: bool | None = _old(_NO_TRAINING)
    helpfull: bool | None = _old(_NO_TRAINING)
    helpxml: bool | None = _old(_NO_TRAINING)

    data_aug_features_additive: float | None = _old("Became --augment add.", at_least=0)
    data_aug_features_multiplicative: float | None = _old("Became --augment multiply.", at_least=0)
    augmentation_spec_dropout_keeprate: float | None = _old(
        "Became --augment dropout.", above=0, at_most=1
    )
    augmentation_speed_up_std: float | None = _old("Became --augment tempo.", at_least=0)
    augmentation_sparse_warp: bool | None = _old("Became --augment warp.")
    augmentation_sparse_warp_num_control_points: int | None = _old(
        "Became nt of --augment warp.", at_least=1
    )
    augmentation_sparse_warp_time_warping_para: int | None = _old(_WARP)
    augmentation_sparse_warp_interpolation_order: int | None = _old(_WARP)
    augmentation_sparse_warp_regularization_weight: float | None = _old(_WARP)
    augmentation_sparse_warp_num_boundary_points: int | None = _old(_WARP)
    augmentation_freq_and_time_masking: bool | None = _old(
        "Became --augment frequency_mask and time_mask."
    )
    augmentation_freq_and_time_masking_freq_mask_range: int | None = _old(_MASKS, at_least=0)
    augmentation_freq_and_time_masking_number_freq_masks: int | None = _old(_MASKS, at_least=0)
    augmentation_freq_and_time_masking_time_mask_range: int | None = _old(_MASKS, at_least=0)
    augmentation_freq_and_time_masking_number_time_masks: int | None = _old(_MASKS, at_least=0)
    augmentation_pitch_and_tempo_scaling: bool | None = _old("Became --augment pitch and tempo.")
    augmentation_pitch_and_tempo_scaling_min_pitch: float | None = _old(_PITCH, above=0)
    augmentation_pitch_and_tempo_scaling_max_pitch: float | None = _old(_PITCH, above=0)
    augmentation_pitch_and_tempo_scaling_max_tempo: float | None = _old(_PITCH, at_least=1)

    def notes(self) -> list[str]:
        """A line for each flag that was set, and one for all that were given their old default."""
        self._refuse_what_would_mislead()
        replacements = self._replacements()
        lines, at_default = [], []
        for field in fields(self):
            name, text = field.name, field.metadata["help"]
            if getattr(self, name) is None:
                continue
            if name in replacements:
                flags = " ".join(f"--augment '{spec}'" for spec in replacements[name])
                lines.append(f"--{name} is replaced by {flags}.")
            elif getattr(self, name) == _OLD_DEFAULTS.get(name, 0):
                at_default.append(name)
            else:
                lines.append(f"--{name} {text[0].lower()}{text[1:]}")
        if at_default:
            lines.append(f"These old flags have no effect here: {', '.join(at_default)}.")
        return lines

    def augmentations(self) -> tuple[str, ...]:
        """The values of --augment that do what DeepSpeech 0.6's augmentation flags did."""
        return tuple(spec for specs in self._replacements().values() for spec in specs)

    def _refuse_what_would_mislead(self) -> None:
        for field in fields(self):
            if field.metadata["help"] == _NO_TRAINING and getattr(self, field.name):
                raise InputError(f"--{field.name}: {_NO_TRAINING}")
        sizes = [os.environ.get(name, "1") for name in ("HOROVOD_SIZE", "OMPI_COMM_WORLD_SIZE")]
        if self.horovod and sizes != ["1", "1"] and "WORLD_SIZE" not in os.environ:
            raise InputError(
                "--horovod: each of these processes would train on its own. "
                "Start ds-train with torchrun, not with horovodrun or mpirun."
            )

    def _replacements(self) -> dict[str, list[str]]:
        """Keyed by the flag that turns an augmentation on, in the order that 0.6 applied them."""
        specs = {}
        if rate := 1 - self._value("augmentation_spec_dropout_keeprate"):
            specs["augmentation_spec_dropout_keeprate"] = [f"dropout[rate={_plain(rate)}]"]
        if self.augmentation_sparse_warp:
            points = self._value("augmentation_sparse_warp_num_control_points")
            specs["augmentation_sparse_warp"] = [f"warp[nt={points}]"]
        if self.augmentation_freq_and_time_masking:
            specs["augmentation_freq_and_time_masking"] = self._masks()
        if self.augmentation_pitch_and_tempo_scaling:
            specs["augmentation_pitch_and_tempo_scaling"] = self._pitch_and_tempo()
        if deviation := self.augmentation_speed_up_std:
            # The factor was 1 + |N(0, deviation)|. This range has the same mean.
            specs["augmentation_speed_up_std"] = [f"tempo[factor={_range(1, 1 + 1.6 * deviation)}]"]
        if deviation := self.data_aug_features_multiplicative:
            specs["data_aug_features_multiplicative"] = [f"multiply[stddev={_plain(deviation)}]"]
        if deviation := self.data_aug_features_additive:
            specs["data_aug_features_additive"] = [f"add[stddev={_plain(deviation)}]"]
        return specs

    def _masks(self) -> list[str]:
        bands, band_bins, spans, span_frames = (
            self._value(f"augmentation_freq_and_time_masking_{name}")
            for name in (
                "number_freq_masks",
                "freq_mask_range",
                "number_time_masks",
                "time_mask_range",
            )
        )
        return [
            f"frequency_mask[n={bands},size={_range(0, band_bins - band_bins % 2)}]",
            f"time_mask[n={spans},size={_range(0, span_frames * _OLD_STEP_MS)}]",
        ]

    def _pitch_and_tempo(self) -> list[str]:
        lowest, highest, fastest = (
            self._value(f"augmentation_pitch_and_tempo_scaling_{name}")
            for name in ("min_pitch", "max_pitch", "max_tempo")
        )
        return [f"pitch[pitch={_range(lowest, highest)}]", f"tempo[factor={_range(1, fastest)}]"]

    def _value(self, name: str) -> Any:
        return _OLD_DEFAULTS[name] if getattr(self, name) is None else getattr(self, name)


def _range(one_end: float, other_end: float) -> str:
    return f"{_plain((one_end + other_end) / 2)}~{_plain(abs(other_end - one_end) / 2)}"


def _plain(number: float) -> str:
    return f"{number:.8f}".rstrip("0").rstrip(".")
