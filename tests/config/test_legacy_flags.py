import json
from dataclasses import fields

import pytest

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import flags_by_spelling, flags_of, settings_from
from deepspeech_pt.cli.command import read_flags
from deepspeech_pt.cli.train import COMMAND
from deepspeech_pt.config.legacy_flags import LegacyFlags
from deepspeech_pt.dataloading.augmentation.operations import parse_augmentations
from deepspeech_pt.training.settings import TrainSettings
from tests.support import FIXTURES

# Every flag of DeepSpeech 0.6 to 0.9.3, Mozilla's last commit and Coqui 1.4, with a value that was
# not its default. A switch has no value.
FLAGS = """
alphabet_config_path=a.txt audio_sample_rate=8000 augment=volume automatic_mixed_precision
beam_width=7 beta1=0.8 beta2=0.9 bytes_output_mode cache_for_epochs=3 checkpoint_dir=c
checkpoint_secs=5 cutoff_prob=0.9 cutoff_top_n=9 dev_batch_size=2 dev_files=a.csv,b.csv
drop_source_layers=1 dropout_rate=0.2 dropout_rate2=0.2 dropout_rate3=0.2 dropout_rate4=0.2
dropout_rate5=0.2 dropout_rate6=0.2 early_stop epochs=3 epsilon=1e-6 es_epochs=3 es_min_delta=0.1
export_author_id=me export_batch_size=2 export_beam_width=9 export_contact_info=here
export_description=text export_dir=e export_file_name=f export_language=cy export_license=MIT
export_max_ds_version=1 export_min_ds_version=1 export_model_name=m export_model_version=2
export_tflite export_zip feature_cache=cache feature_win_len=25 feature_win_step=10
force_initialize_learning_rate inter_op_parallelism_threads=2 intra_op_parallelism_threads=2
layer_norm learning_rate=0.01 limit_dev=2 limit_test=2 limit_train=2 lm_alpha=1 lm_alpha_max=2
lm_beta=1 lm_beta_max=2 load_checkpoint_dir=l load_cudnn load_evaluate=last load_train=best
log_level=2 log_placement max_to_keep=2 metrics_files=m.csv n_hidden=100 n_steps=8 n_trials=5
one_shot_infer=a.wav plateau_epochs=2 plateau_reduction=0.5 random_seed=1 read_buffer=30MB
reduce_lr_on_plateau relu_clip=6 remove_export report_count=1 reverse_dev reverse_test reverse_train
save_checkpoint_dir=s scorer=k.scorer scorer_path=k.scorer noshow_progressbar summary_dir=s
test_batch_size=2 test_files=t.csv test_output_file=o.json train_batch_size=2 train_cudnn
train_files=t.csv use_allow_growth utf8 log_dir=logs verbosity=1

nonormalize_sample_rate horovod auto_input_dataset=all.csv shuffle_batches shuffle_start=3
shuffle_buffer=5 skip_batch_test export_quantize export_savedmodel export_min_stt_version=1
export_max_stt_version=1 vocab_file=v.txt

lm_binary_path=lm.binary lm=lm.binary lm_trie_path=trie trie=trie es_steps=6 es_mean_th=0.1
es_std_th=0.1 load=init cudnn_checkpoint=c use_cudnn_rnn data_aug_features_additive=0.2
data_aug_features_multiplicative=0.2 augmentation_spec_dropout_keeprate=0.9
augmentation_speed_up_std=0.1 augmentation_sparse_warp augmentation_sparse_warp_num_control_points=2
augmentation_sparse_warp_time_warping_para=9 augmentation_sparse_warp_interpolation_order=3
augmentation_sparse_warp_regularization_weight=0.1 augmentation_sparse_warp_num_boundary_points=2
augmentation_freq_and_time_masking augmentation_freq_and_time_masking_freq_mask_range=7
augmentation_freq_and_time_masking_number_freq_masks=2
augmentation_freq_and_time_masking_time_mask_range=3
augmentation_freq_and_time_masking_number_time_masks=2 augmentation_pitch_and_tempo_scaling
augmentation_pitch_and_tempo_scaling_min_pitch=0.9
augmentation_pitch_and_tempo_scaling_max_pitch=1.1
augmentation_pitch_and_tempo_scaling_max_tempo=1.1
""".split()  # noqa: SIM905
KNOWN = flags_by_spelling(TrainSettings)


def parse(*words):
    return settings_from(TrainSettings, read_flags(words, KNOWN))


def name_of(entry):
    name = entry.partition("=")[0]
    return name if name in KNOWN else name.removeprefix("no")


@pytest.mark.parametrize("entry", FLAGS)
def test_every_flag_is_a_setting_or_gets_a_note(entry):
    settings = parse(f"--{entry}")
    assert settings != parse()
    name, _, value = entry.partition("=")
    assert parse(f"--{name.replace('_', '-')}", *value.split()) == settings
    notes = settings.legacy.notes()
    if settings.legacy == LegacyFlags():
        assert not notes
    else:
        [line] = notes
        assert line.startswith(f"--{KNOWN[name_of(entry)].name} ") and "\n" not in line
        assert "--augment" in line or "aug" not in name


def test_coquis_own_settings_are_all_known():
    assert json.loads((FIXTURES / "coqui/checkpoint/flags.txt").read_text()).keys() <= KNOWN.keys()


def test_deepspeechs_own_flag_file_gets_one_note():
    settings = parse("--flagfile", str(FIXTURES / "deepspeech/english/checkpoint/flags.txt"))
    assert (settings.model.n_hidden, settings.model.audio_sample_rate) == (32, 16000)
    [line] = settings.legacy.notes()
    assert all(name in line for name in ("train_cudnn", "read_buffer", "verbosity", "n_trials"))


def test_old_defaults_share_a_line():
    notes = parse("--notrain_cudnn", "--n_trials=2400", "--nohelp", "--log_dir=logs").legacy.notes()
    assert notes == [
        "--log_dir has no effect: notes go to standard error, and --log_level chooses which.",
        "These old flags have no effect here: train_cudnn, n_trials, help.",
    ]


def test_no_flag_of_the_group_is_passed_over():
    for flag in flags_of(LegacyFlags):
        given = settings_from(LegacyFlags, {flag.name: False if flag.kind is bool else 1})
        assert flag.name in " ".join(given.notes())


def test_the_augmentations_of_0_6_are_translated():
    legacy = parse(*(f"--{entry}" for entry in FLAGS if "aug_" in entry or "tion_" in entry)).legacy
    assert legacy.augmentations() == (
        "dropout[rate=0.1]",
        "warp[nt=2]",
        "frequency_mask[n=2,size=3~3]",
        "time_mask[n=2,size=30~30]",
        "pitch[pitch=1~0.1]",
        "tempo[factor=1.05~0.05]",
        "tempo[factor=1.08~0.08]",
        "multiply[stddev=0.2]",
        "add[stddev=0.2]",
    )
    assert len(parse_augmentations(legacy.augmentations())) == 9
    assert not LegacyFlags(augmentation_spec_dropout_keeprate=1).augmentations()


def test_what_would_mislead_is_refused(monkeypatch):
    with pytest.raises(InputError, match="--only_check_args"):
        LegacyFlags(only_check_args=True).notes()
    monkeypatch.setenv("HOROVOD_SIZE", "4")
    with pytest.raises(InputError, match="torchrun"):
        LegacyFlags(horovod=True).notes()


def test_help_keeps_them_out_of_the_way(capsys):
    shown = {}
    for switch in ("--help", "--helpfull"):
        assert COMMAND.run([switch]) == 0
        shown[switch] = {line.split()[0] for line in capsys.readouterr().out.split("\n  --")}
    names = {field.name for field in fields(LegacyFlags)}
    assert names <= shown["--helpfull"] and not names & shown["--help"]
