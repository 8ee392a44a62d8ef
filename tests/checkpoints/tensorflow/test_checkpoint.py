import json
import shutil

import numpy as np
import pytest

from deepspeech_pt.audio.feature_settings import FeatureSettings
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.checkpoints.stored import load_model, locate
from deepspeech_pt.checkpoints.tensorflow.variables import LSTM, placeholder_alphabet
from deepspeech_pt.config.architectures import DeepSpeech
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.text.alphabet import Alphabet
from tests.checkpoints.tensorflow.support import (
    COQUI,
    RUSSIAN,
    SPEECH,
    coqui_tensors,
    probabilities,
    with_labels,
    write_alphabet,
    write_bundle,
)
from tests.support import ENGLISH, random_checkpoint


def read(path, prefer="auto", any_alphabet=False, **flags):
    flags = settings_from(ModelFlags, flags)
    return load_model(path, flags, prefer, any_alphabet=any_alphabet)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(COQUI / "checkpoint", tmp_path / "checkpoint")


@pytest.fixture
def bare(tmp_path):
    """Makes a checkpoint with this many labels and no file beside it."""
    return lambda labels: write_bundle(
        tmp_path / "bare" / "train-1", with_labels(coqui_tensors(), labels)
    )


def test_gives_tensorflows_probabilities():
    stored = read(COQUI / "checkpoint")
    assert stored.description.architecture == DeepSpeech(16, layer_norm=True, relu_clip=6)
    assert stored.description.features == FeatureSettings(sample_rate=22050, win_len=40)
    found = probabilities(stored, SPEECH[22050])
    np.testing.assert_allclose(found, np.load(COQUI / "probabilities.npy"), atol=1e-4)


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001"])
def test_one_checkpoint_can_be_named(suffix):
    path = COQUI / "checkpoint" / f"train-120{suffix}"
    assert locate(path).storage == "tensorflow_checkpoint"
    assert read(path).source == COQUI / "checkpoint" / "train-120"


def test_shards_and_many_blocks(tmp_path):
    stored = read(write_bundle(tmp_path / "train-1", coqui_tensors(), shards=3))
    np.testing.assert_equal(stored.weights, read(COQUI / "checkpoint").weights)


def test_adams_moments_are_laid_out_like_their_weights(tmp_path):
    tensors = coqui_tensors()
    for name in coqui_tensors(without=["Adam", "power", "global_step", "learning_rate"]):
        tensors |= {f"{name}/Adam": -tensors[name], f"{name}/Adam_1": tensors[name] ** 2}
    stored = read(write_bundle(tmp_path / "train-1", tensors))
    assert stored.adam.step == 120
    untrained = {"feature_mean", "feature_scale", "lstm.bias_hh_l0"}
    assert stored.adam.first_moments.keys() == stored.weights.keys() - untrained
    for key, moment in stored.adam.first_moments.items():
        np.testing.assert_array_equal(moment, -stored.weights[key])
        np.testing.assert_array_equal(stored.adam.second_moments[key], stored.weights[key] ** 2)


def test_a_cudnn_checkpoint_has_no_moments_for_its_lstm(tmp_path):
    tensors = coqui_tensors(without=[f"{LSTM}/kernel/Adam", f"{LSTM}/bias/Adam"])
    tensors["cudnn_lstm/opaque_kernel/Adam"] = np.ones(2176, np.float32)
    stored = read(write_bundle(tmp_path / "best_dev-1", tensors))
    np.testing.assert_equal(stored.weights, read(COQUI / "checkpoint").weights)
    assert "layer_1.linear.weight" in stored.adam.first_moments
    assert not any(key.startswith("lstm") for key in stored.adam.first_moments)


def test_weights_alone_load(tmp_path):
    tensors = coqui_tensors(without=["Adam", "power", "global_step"])
    assert read(write_bundle(tmp_path / "train-1", tensors)).adam is None


@pytest.mark.parametrize(
    ("pointed", "name"),
    [
        ("/home/someone/checkpoints/train-5", "train-5"),
        ("../train-5", "train-5"),
        (r"C:\\Users\\someone\\train-5", "train-5"),
        (r"/data/\320\260/\320\266-5", "ж-5"),
    ],
)
def test_a_pointer_counts_only_by_its_last_part(tmp_path, capsys, pointed, name):
    for stem in (name, "train-9"):
        write_bundle(tmp_path / stem, coqui_tensors())
    lines = f'model_checkpoint_path: "{pointed}"\r\nall_model_checkpoint_paths: "train-9"\r\n'
    (tmp_path / "checkpoint").write_text(lines)
    assert read(tmp_path).source == tmp_path / name
    assert "Warning" not in capsys.readouterr().err


def test_without_a_useful_pointer_the_highest_step_of_each_kind_is_taken(tmp_path, capsys):
    for stem in ("train-9", "train-10", "best_dev-2", "best_dev-8"):
        write_bundle(tmp_path / stem, coqui_tensors())
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/gone/train-99"')
    chosen = [read(tmp_path, prefer).source.name for prefer in ("auto", "best", "last")]
    assert chosen == ["best_dev-8", "best_dev-8", "train-10"]
    assert "names no checkpoint" in capsys.readouterr().err


def test_asking_for_a_kind_that_is_not_there():
    with pytest.raises(InputError, match="holds no best checkpoint, only train-120"):
        read(COQUI / "checkpoint", "best")


def test_our_checkpoint_outranks_theirs(folder):
    random_checkpoint(folder)
    assert read(folder).description.architecture.n_hidden == 32


def test_flags_outrank_flags_txt_and_tensors_outrank_both(folder, capsys):
    saved = json.loads((folder / "flags.txt").read_text()) | {"n_hidden": 99, "layer_norm": False}
    (folder / "flags.txt").write_text(json.dumps(saved))
    description = read(folder, audio_sample_rate=8000, relu_clip=9, n_hidden=7).description
    assert description.architecture == DeepSpeech(16, layer_norm=True, relu_clip=9)
    assert description.features == FeatureSettings(sample_rate=8000, win_len=40)
    assert "says --n_hidden 99" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_deepspeechs_flag_file(folder, encoding):
    lines = "--noutf8\n--export_description=two\nlines\n--audio_sample_rate=8000\n--relu_clip 3.5\n"
    (folder / "flags.txt").write_text(lines, encoding=encoding, newline="\r\n")
    description = read(folder).description
    assert (description.features.sample_rate, description.architecture.relu_clip) == (8000, 3.5)


@pytest.mark.parametrize("content", ['{"n_hidden": 1', "--audio_sample_rate=fast", "no flags"])
def test_an_unreadable_flags_txt_is_not_passed_over(folder, content):
    (folder / "flags.txt").write_text(content)
    with pytest.raises(InputError, match=r"flags\.txt cannot be read"):
        read(folder)


@pytest.mark.parametrize(
    ("without", "flags_txt", "flags", "upper_frequency"),
    [
        (["learning_rate"], "", {}, 4000),
        (["learning_rate"], "--lm_trie_path=data/lm/trie", {}, 4000),
        (["learning_rate"], "--scorer_path=", {}, None),
        (["learning_rate"], "", {"audio_sample_rate": 8000}, None),
        (["learning_rate"], "", {"feature_upper_frequency": 8000}, None),
        (["learning_rate", "Adam", "power"], "", {}, None),
        (["learning_rate", "Adam", "power"], "--lm_trie_path=trie", {}, 4000),
        ([], "", {}, None),
    ],
)
def test_the_features_of_0_6_stop_at_4000_hz(
    tmp_path, capsys, without, flags_txt, flags, upper_frequency
):
    write_bundle(tmp_path / "train-1", coqui_tensors(without=["LayerNorm", *without]))
    (tmp_path / "flags.txt").write_text(flags_txt)
    features = read(tmp_path, **flags).description.features
    half = features.sample_rate / 2
    assert (features.upper_frequency or half) == (upper_frequency or half)
    assert ("4000 Hz" in capsys.readouterr().err) == bool(upper_frequency)


def test_assumptions_are_told(bare, capsys):
    assert read(bare(28)).description.alphabet == Alphabet.from_file(ENGLISH)
    assert read(bare(255)).description.alphabet.bytes_mode
    notes = capsys.readouterr().err
    assert all(part in notes for part in ("English alphabet", "bytes mode", "Assuming 16000 Hz"))


def test_an_unknown_alphabet_is_asked_for(bare, tmp_path):
    folder = bare(len(RUSSIAN))
    with pytest.raises(InputError, match=r"none of 34 labels.*--alphabet_config_path"):
        read(folder)
    file = write_alphabet(tmp_path / "ru.txt", RUSSIAN)
    assert read(folder, alphabet_config_path=file).description.alphabet.labels == tuple(RUSSIAN)


@pytest.mark.parametrize("named", ["/elsewhere/ru.txt", r"C:\data\ru.txt"])
def test_the_alphabet_that_flags_txt_names_is_found_beside_it(bare, named):
    folder = bare(len(RUSSIAN))
    (folder / "flags.txt").write_text(f"--alphabet_config_path={named}")
    write_alphabet(folder / "alphabet.txt", "stale")
    write_alphabet(folder / "ru.txt", RUSSIAN)
    assert read(folder).description.alphabet.labels == tuple(RUSSIAN)


def test_an_alphabet_of_another_size_points_to_transfer_learning(tmp_path):
    file = write_alphabet(tmp_path / "ru.txt", RUSSIAN)
    with pytest.raises(InputError, match=r"has 28 labels, but .*ru\.txt has 34.*drop_source"):
        read(COQUI / "checkpoint", alphabet_config_path=file)


def test_a_given_alphabet_outranks_the_one_beside_unless_it_is_the_new_one(tmp_path, capsys):
    flags = {"alphabet_config_path": write_alphabet(tmp_path / "ru.txt", RUSSIAN[:28])}
    assert read(COQUI / "checkpoint", **flags).description.alphabet.labels[1] == "а"
    assert "alphabet.txt gives others" in capsys.readouterr().err
    kept = read(COQUI / "checkpoint", any_alphabet=True, **flags).description.alphabet
    assert kept == Alphabet.from_file(ENGLISH)


def test_the_old_alphabet_need_not_be_known_for_transfer_learning(bare, tmp_path):
    file = write_alphabet(tmp_path / "ru.txt", RUSSIAN)
    found = {
        labels: read(
            bare(labels), any_alphabet=True, alphabet_config_path=file
        ).description.alphabet
        for labels in (28, 34, 40)
    }
    assert found[28] == Alphabet.from_file(ENGLISH)
    assert found[34].labels == tuple(RUSSIAN)
    assert found[40] == placeholder_alphabet(40)


@pytest.mark.parametrize(
    ("content", "places"),
    [
        ("a\nb\na\nc\n", {"b": 1, "a": 2, "c": 3}),
        ("\ufeff# A comment\r\na\r\n\r\n\\#\r\nc", {"a": 1, "#": 2, "c": 3}),
        ("a\n\nb\n\n", {"a": 0, "b": 2}),
        ("a\nb c\nch\nd\n", {"a": 0, "ch": 2, "d": 3}),
    ],
    ids=["repeated", "byte-order mark", "empty lines until 0.7", "long lines"],
)
def test_lines_that_deepspeech_took_for_labels_keep_their_places(bare, tmp_path, content, places):
    folder, file = bare(4), tmp_path / "typed.txt"
    file.write_bytes(content.encode())
    with pytest.raises(InputError, match=r"typed\.txt has empty, repeated or stray.*alphabet\.txt"):
        read(folder, alphabet_config_path=file)
    file.rename(folder / "alphabet.txt")
    expected = list(placeholder_alphabet(4).labels)
    for label, place in places.items():
        expected[place] = label
    assert read(folder).description.alphabet.labels == tuple(expected)


def test_coquis_alphabet_file_of_bytes_is_not_text(bare):
    folder = bare(255)
    (folder / "alphabet.txt").write_bytes(b"".join(bytes([byte, 10]) for byte in range(1, 256)))
    assert read(folder).description.alphabet.bytes_mode


@pytest.mark.parametrize(
    ("content", "message"), [(b"a\nb\n", "alphabet.txt has 2"), (b"\xe0\n", "not UTF-8")]
)
def test_english_is_not_assumed_against_an_alphabet_beside_it(bare, content, message):
    folder = bare(28)
    (folder / "alphabet.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(folder)
    assert len(read(folder, alphabet_config_path=ENGLISH).description.alphabet) == 28


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{LSTM}/kernel": None}, "not a checkpoint of DeepSpeech 0.6 or later"),
        ({"layer_3/LayerNorm/beta": None}, "has no layer_3/LayerNorm/beta"),
        ({"layer_1/weights": np.ones((26, 16), np.float32)}, r"has the shape \(26, 16\)"),
        ({"layer_4/bias": np.ones(16, np.float32)}, "layer_4/bias is no part"),
        ({f"{LSTM}/bias".replace("_0", "_1"): np.ones(64, np.float32)}, "cell_1.*is no part"),
        ({"layer_2/bias": np.full(16, np.nan, np.float32)}, "layer_2/bias holds NaN"),
    ],
)
def test_another_network_or_a_diverged_one_is_refused(tmp_path, change, message):
    tensors = {name: t for name, t in (coqui_tensors() | change).items() if t is not None}
    with pytest.raises(InputError, match=rf"train-1\.index.*{message}"):
        read(write_bundle(tmp_path / "train-1", tensors))


@pytest.mark.parametrize("name", ["train-120.index", "train-120.data-00000-of-00001"])
def test_half_a_checkpoint_names_the_missing_file(folder, name):
    (folder / name).unlink()
    assert locate(folder).storage == "tensorflow_checkpoint"
    with pytest.raises(InputError, match=f"{name} is missing"):
        read(folder)


def test_a_pointer_without_its_checkpoint_is_not_an_empty_folder(folder):
    for file in folder.glob("train-120.*"):
        file.unlink()
    assert locate(folder).storage == "tensorflow_checkpoint"
    with pytest.raises(InputError, match="checkpoint names train-120, but its"):
        read(folder)
