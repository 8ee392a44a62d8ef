"""--freeze_encoder: its cache, its head's training and its checkpoints."""

import errno
import os
import shutil
from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from deepspeech_pt import train
from deepspeech_pt.audio.clip import Clip
from deepspeech_pt.base.errors import InputError
from deepspeech_pt.dataloading import encoder_cache
from deepspeech_pt.inference.acoustic import open_acoustic_model
from deepspeech_pt.models import encoder_head, int8
from deepspeech_pt.models.devices import quick_roundings
from deepspeech_pt.models.encoder_head import ConformerHeadNetwork
from deepspeech_pt.models.network import EncodedTensors, restore_network
from deepspeech_pt.training import allowance, auto_encoder
from tests.models.support import SPEECH, loaded, saved_encoder
from tests.training.support import (
    assert_same_weights,
    before_each_step,
    corpus,
    interrupt_at,
    label_with,
    saved,
    train_tiny,
)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    saved_encoder(folder := tmp_path_factory.mktemp("whisper"), "whisper")
    return folder


@pytest.fixture
def frozen(whisper):
    return {"model": "encoder", "pretrained": whisper, "freeze_encoder": True}


@pytest.fixture
def encoded(monkeypatch):
    """The length of each clip that is encoded for the cache."""
    lengths, encode = [], ConformerHeadNetwork.encode

    def watched(self, samples, these):
        lengths.extend(these.tolist())
        return encode(self, samples, these)

    monkeypatch.setattr(ConformerHeadNetwork, "encode", watched)
    return lengths


def entries(folder):
    return sorted((folder / "run" / "encodings").glob("*/*"))


@pytest.mark.slow
def test_each_clip_is_encoded_once_at_each_speed(tmp_path, frozen, encoded, monkeypatch, capsys):
    dev, seen = corpus(tmp_path, 2, "dev", first=6), {}

    def record(_, pieces, __):
        for batch in pieces:
            assert batch.inputs.shape[2] == 2 * 32 + 3
            for row, length in zip(batch.rows.tolist(), batch.lengths.tolist(), strict=True):
                seen.setdefault(row, set()).add(length)

    before_each_step(monkeypatch, record)
    exact = frozen | {"automatic_mixed_precision": False}
    result = train_tiny(tmp_path, **exact, dev_files=dev, test_files=dev, epochs=4)
    own = {name: [soundfile.info(f).frames for f in tmp_path.glob(f"{name}*.wav")] for name in "td"}
    expected = own["d"] + [length / speed for length in own["t"] for speed in (0.9, 1, 1.1)]
    np.testing.assert_allclose(sorted(encoded), sorted(expected), atol=1)
    assert max(map(len, seen.values())) > 1
    size = sum(file.stat().st_size for file in entries(tmp_path))
    stated = capsys.readouterr().err.partition("speeds included, into ")[2].partition(" MB")[0]
    assert float(stated) == pytest.approx(size / 1e6, abs=0.06)
    # The dev set was scored from the cache, and the test set from its audio.
    epoch = result.history[saved(tmp_path / "run", "best").state["epoch"] - 1]
    assert result.tests[0].loss == pytest.approx(epoch["dev_loss"], rel=1e-3)
    assert result.history[-1]["train_loss"] < result.history[0]["train_loss"]


x86_only = pytest.mark.skipif(not quick_roundings(torch.device("cpu")), reason="needs AVX2")


@pytest.mark.parametrize(
    ("family", "has", "asked", "rounding"),
    [
        ("whisper", "avx2 avx512_bf16", None, "bfloat16"),
        ("whisper", "avx2 avx512_bf16", False, None),
        ("whisper", "avx2", None, "int7"),
        ("whisper", "", None, None),
        ("w2v-bert", "avx2 avx512_bf16", None, "int7"),
        ("hubert", "avx2 avx512_bf16", None, None),
    ],
)
@x86_only
def test_encoding_is_rounded_as_suits_the_cpu(tmp_path, monkeypatch, family, has, asked, rounding):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(has.split(), True))
    monkeypatch.setattr(int8, "FEWEST_TO_ROTATE", 8)
    monkeypatch.setattr(int8, "MIXED_CHANNELS", 8)
    saved_encoder(tmp_path / "model", family)
    flags = {"pretrained": tmp_path / "model", "freeze_encoder": True, "speeds": 1, "epochs": 1}
    train_tiny(tmp_path, **flags, automatic_mixed_precision=asked)
    stored = saved(tmp_path / "run").model
    cache = encoder_cache.EncoderCache.of(stored, tmp_path / "run" / "encodings", rounding)
    clip = torch.tensor(soundfile.read(file := tmp_path / "train0.wav", dtype="float32")[0])
    exact = restore_network(stored).encode(clip[None], torch.tensor([len(clip)]))[0].numpy()
    error = np.std((cache.read(Clip(str(file)), 1.0).frames - exact)[:, :-1])
    most = 0.03 if rounding == "bfloat16" else 0.05
    assert 1e-3 < error < most if rounding else error < 1e-3


def test_checkpoints_and_networks_share_a_frozen_encoder_but_a_callers_module_does_not(
    tmp_path, frozen
):
    result = train_tiny(tmp_path, **frozen, epochs=1, speeds=1)
    first, second = (saved(tmp_path / "run").model for _ in range(2))
    name, weight = next(restore_network(first).encoder.named_parameters("encoder"))
    assert np.shares_memory(weight.numpy(), second.weights[name])
    assert not np.shares_memory(result.module.get_parameter(name).numpy(), second.weights[name])


@pytest.mark.slow
def test_a_stopped_run_resumes_without_encoding_again(tmp_path, frozen, encoded, monkeypatch):
    train_tiny(tmp_path, **frozen, checkpoint_dir=tmp_path / "whole")
    interrupt_at(monkeypatch, tmp_path, 3, **frozen)
    encoded.clear()
    train_tiny(tmp_path, **frozen)
    assert not encoded
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


@pytest.mark.slow
def test_only_what_is_damaged_or_changed_is_encoded_again(tmp_path, frozen, encoded):
    flags = frozen | {"epochs": 1, "speeds": 1, "feature_cache": tmp_path / "run" / "encodings"}
    train_tiny(tmp_path, **flags)
    half_written = entries(tmp_path)[0]
    half_written.write_bytes(half_written.read_bytes()[:999])
    encoded.clear()
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "second", n_hidden=8)
    assert len(encoded) == 1
    soundfile.write(tmp_path / "train0.wav", SPEECH, 16000)
    train_tiny(tmp_path, **flags)
    assert encoded[1:] == [len(SPEECH)]
    saved_encoder(other := tmp_path / "other", "whisper", encoder_ffn_dim=64)
    train_tiny(tmp_path, **flags | {"pretrained": other}, checkpoint_dir=tmp_path / "third")
    assert len(encoded) == 2 + 6


def test_a_full_disk_is_explained_and_loses_no_work(tmp_path, frozen, encoded, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
        with pytest.raises(InputError, match=r"outputs need .* has 0.0 MB free.*--feature_cache"):
            train_tiny(tmp_path, **frozen)
    assert not encoded
    write = encoder_cache.write_entry

    def until_full(entry, values):
        if len(entries(tmp_path)) == 10:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(entry, values)

    with monkeypatch.context() as patch:
        patch.setattr(encoder_cache, "write_entry", until_full)
        with pytest.raises(
            InputError, match=r"Could not keep the encoder's output .* No space left"
        ):
            train_tiny(tmp_path, **frozen)
    encoded.clear()
    train_tiny(tmp_path, **frozen, epochs=1)
    assert len(encoded) == 18 - 10


def test_a_clip_too_short_to_speed_up_keeps_its_speed(tmp_path, frozen, encoded):
    manifest = corpus(tmp_path, 2, transcripts=["ab" * 7 + "c", "ab"], seconds=0.3)
    result = train_tiny(tmp_path, **frozen, train_files=manifest, speeds=1.2)
    assert sorted(encoded) == [4000, 4800]
    assert np.isfinite(result.history[-1]["train_loss"])


@pytest.mark.parametrize("average", [None, True])
@pytest.mark.slow
def test_a_frozen_encoder_is_stored_once_and_the_folder_stands_alone(tmp_path, average):
    saved_encoder(tmp_path / "model", "whisper")
    flags = {"pretrained": tmp_path / "model", "freeze_encoder": True, "average_weights": average}
    train_tiny(tmp_path, **flags, dev_files=corpus(tmp_path), speeds=1)
    before = loaded(tmp_path / "model").weights
    shutil.rmtree(tmp_path / "model")
    shutil.rmtree(tmp_path / "run" / "encodings")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    holders = [f for f in moved.rglob("*.safetensors") if b"encoder.conv1" in f.read_bytes()]
    assert [file.parent for file in holders] == [moved]
    after = saved(moved).model.weights
    published = [key for key in before if key.startswith("encoder.") and "context" not in key]
    assert all(np.array_equal(after[key], before[key]) for key in published)

    newest = max(moved.glob("latest-*"))
    assert len(open_acoustic_model(newest).log_probs(SPEECH))
    with pytest.raises(InputError, match=r"needs frozen-\w+.safetensors beside it"):
        open_acoustic_model(Path(shutil.copytree(newest, tmp_path / "alone")))


@pytest.mark.slow
def test_starting_afresh_leaves_the_earlier_run_whole(tmp_path, frozen):
    train_tiny(tmp_path, **frozen, epochs=1, speeds=1)
    before = open_acoustic_model(tmp_path / "run").log_probs(SPEECH)
    train_tiny(tmp_path, **frozen, epochs=1, speeds=1, load_train="init", encoder_layers=1)
    earlier = open_acoustic_model(tmp_path / "run" / "earlier-run-1")
    np.testing.assert_array_equal(earlier.log_probs(SPEECH), before)


@pytest.mark.slow
def test_a_frozen_run_can_go_on_with_its_encoder_learning(tmp_path, frozen):
    train_tiny(tmp_path, **frozen, epochs=1, speeds=1)
    folders = {"load_checkpoint_dir": tmp_path / "run", "checkpoint_dir": tmp_path / "full"}
    train_tiny(tmp_path, **folders, freeze_encoder=False, epochs=1)
    first, second = (saved(tmp_path / name).model.weights for name in ("run", "full"))
    key = "encoder.layers.0.fc1.weight"
    assert 0 < np.abs(second[key] - first[key]).max() < 1e-3
    train_tiny(
        tmp_path, **frozen | {"pretrained": tmp_path / "full"}, checkpoint_dir=tmp_path / "b"
    )
    np.testing.assert_array_equal(saved(tmp_path / "b").model.weights[key], second[key])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"augment": "volume"}, "--augment cannot vary it"),
        ({"masked_share": 0.2}, "--masked_share does not apply .* with --freeze_encoder"),
        ({"freeze_encoder": False, "speeds": 1}, "--speeds does not .* without --freeze_encoder"),
        ({"freeze_encoder": False, "adapters_only": True}, "--adapters_only does not apply"),
        ({"export_format": "transformers", "export_dir": "out"}, "has no encoder network"),
    ],
)
def test_flags_that_do_not_suit_the_route_are_refused(
    tmp_path, frozen, monkeypatch, mistake, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        train_tiny(tmp_path, **frozen | mistake)
    assert not entries(tmp_path)


@pytest.mark.parametrize(
    ("seconds_affordable", "speeds", "layers"), [(1000, 3, 2), (25, 1, 2), (5, 1, 1)]
)
@pytest.mark.slow
def test_auto_fits_the_encoding_to_the_time(
    tmp_path, whisper, encoded, monkeypatch, capsys, seconds_affordable, speeds, layers
):
    weights = sum(array.size for array in loaded(whisper, 256, n_hidden=16).weights.values())
    flops = seconds_affordable * 2 * weights * 50 / (auto_encoder._SHARE_FOR_ENCODING * 600)
    monkeypatch.setattr(allowance, "_CPU_FLOPS", flops)
    monkeypatch.setattr(allowance, "_MOST_USEFUL_THREADS", 1)
    monkeypatch.setattr(
        allowance, "_GAINS_OF_ROUNDING", dict.fromkeys(allowance._GAINS_OF_ROUNDING, 1)
    )
    sets = {"train_files": corpus(tmp_path), "dev_files": corpus(tmp_path, 2, "dev", 6)}
    flags = {"model": "auto", "pretrained": whisper, "max_minutes": 10, "scorer": "none"}
    train_tiny(tmp_path, **sets, **flags, epochs=1)
    sizes = saved(tmp_path / "run").model.description.architecture
    assert (sizes.freeze_encoder, sizes.encoder_layers) == (True, layers)
    assert len(encoded) == 6 * speeds + 2
    assert "Downloading nothing" not in capsys.readouterr().err
    monkeypatch.setattr(allowance, "_CPU_FLOPS", 1e15)  # resumed on a faster machine
    train_tiny(tmp_path, **sets, **flags, epochs=1)
    assert len(encoded) == 6 * speeds + 2


@pytest.mark.slow
def test_whispers_context_names_the_encodings(tmp_path, frozen, encoded):
    flags = frozen | {"epochs": 1, "speeds": 1, "feature_cache": tmp_path / "shared"}
    train_tiny(tmp_path, **flags)
    for clip in tmp_path.glob("train[1-5].wav"):
        soundfile.write(clip, SPEECH, 16000)
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "second")
    assert len(encoded) == 2 * 6


def test_the_head_standardises_the_training_set_s_encodings(tmp_path, frozen, monkeypatch):
    seen = []
    before_each_step(
        monkeypatch,
        lambda _, pieces, __: seen.extend(c for b in pieces for c in b.inputs),
    )
    train_tiny(tmp_path, **frozen, epochs=1, speeds=0.9)
    frames = np.concatenate(seen).astype(np.float32)
    frames = frames[frames.any(1), :-3]
    weights = saved(tmp_path / "run").model.weights
    np.testing.assert_allclose(weights["mix.mean"].ravel(), frames.mean(0), atol=1e-4)
    np.testing.assert_allclose(weights["mix.deviation"].ravel(), frames.std(0), atol=1e-4)


def test_each_epoch_hears_a_clip_s_frames_in_order_at_another_pace(tmp_path, frozen, monkeypatch):
    epochs, manifest = [], corpus(tmp_path, 1, seconds=1.2)
    before_each_step(monkeypatch, lambda _, pieces, __: epochs.append(pieces[0].inputs[0]))
    train_tiny(tmp_path, **frozen, train_files=manifest, speeds=1, epochs=3)
    (entry,) = entries(tmp_path)
    cached = np.frombuffer(entry.read_bytes()[4:], "<f2").reshape(epochs[0].shape)
    sources = np.array([(heard[:, None] == cached).all(2).argmax(1) for heard in epochs])
    np.testing.assert_array_equal(cached[sources], epochs)
    assert set(np.diff(sources).ravel()) == {0, 1, 2}
    assert len(np.unique(sources, axis=0)) == 3
    assert (sources[:, 0] == 0).all() and (sources[:, -1] == len(cached) - 1).all()


def test_the_second_pass_moves_each_clip_so_far_and_worse_than_noise_would(whisper, monkeypatch):
    torch.manual_seed(0)
    network = ConformerHeadNetwork(loaded(whisper, freeze_encoder=True).description)
    network.configure(replace(network.sizes.recipe(), adversarial=0.05, dropout_rate=0))
    monkeypatch.setattr(encoder_head, "_SHIFT", 0)
    heard, head = [], network._head
    monkeypatch.setattr(network, "_head", lambda *given: heard.append(given[0]) or head(*given))
    lengths, counts = torch.tensor([40, 11]) * 320, torch.tensor([3, 2])
    batch = EncodedTensors(torch.randn(2, 40, 65), lengths, torch.tensor([0, 1, 2, 1, 0]), counts)
    losses, _, moved = network.training_pass(batch, True)
    rise = moved - losses.sum()

    move = (heard[1] - heard[0]).detach()
    sizes = [float(clip.square().mean().sqrt()) for clip in (move[0], move[1, :11])]
    assert sizes == pytest.approx([0.05, 0.05], rel=1e-3) and not move[1, 11:].any()
    noisy = network.loss(head(heard[0] + 0.05 * torch.randn_like(move), lengths), *batch[1:])
    assert rise > 5 * abs(noisy.sum() - losses.sum())

    network.configure(replace(network.sizes.recipe(), adversarial=0))
    assert network.training_pass(batch, True).auxiliary is None


@pytest.mark.slow
def test_unlabelled_clips_are_encoded_once_even_for_a_student(
    tmp_path, frozen, encoded, monkeypatch
):
    corpus(tmp_path / "other", 5, first=20)
    label_with(monkeypatch, lambda _: (1, "a"))
    flags = {"unlabelled_files": tmp_path / "other", "epochs": 1}
    train_tiny(tmp_path, **frozen, **flags)
    assert len(encoded) == 6 * 3 + 5
    monkeypatch.delattr(ConformerHeadNetwork, "_layers_of")
    train_tiny(tmp_path, **flags, teacher=tmp_path / "run", checkpoint_dir=tmp_path / "student")
    assert len((tmp_path / "student" / "model-labelled-1.csv").read_text().splitlines()) == 1 + 4


@pytest.mark.parametrize("given", [{}, {"weight_decay": 0.4, "learning_rate": 0.006}])
@pytest.mark.slow
def test_a_head_s_recipe_follows_its_labels_unless_flags_fix_it(
    tmp_path, frozen, monkeypatch, given
):
    seen = []
    label_with(monkeypatch, lambda _: (1, "a"))
    before_each_step(
        monkeypatch,
        lambda o, *_: seen.append(
            (o.optimizer.recipe.weight_decay, o.optimizer.recipe.learning_rate)
        ),
    )
    corpus(tmp_path / "other", 6, first=20, seconds=0.9)
    sets = {"train_files": corpus(tmp_path, 2, transcripts=["a", "b"], seconds=0.9)}
    train_tiny(tmp_path, **frozen, **sets, **given, unlabelled_files=tmp_path / "other", epochs=1)
    assert seen[-1] == pytest.approx(seen[0] if given else (0.05, seen[0][1] / 3))
    assert seen[0][0] == 0.4


def test_a_recipe_without_speeds_encodes_each_clip_as_it_is(tmp_path, frozen, encoded):
    train_tiny(tmp_path, **frozen, recipe="deepspeech", epochs=1)
    assert len(encoded) == 6


@pytest.mark.slow
def test_a_tested_checkpoint_needs_no_flags(tmp_path, frozen):
    first = train_tiny(tmp_path, **frozen, epochs=1, speeds=1, test_files=corpus(tmp_path))
    again = train(checkpoint_dir=tmp_path / "run", test_files=tmp_path / "train.csv", beam_width=4)
    assert again.tests[0].loss == pytest.approx(first.tests[0].loss, rel=1e-4)


@pytest.mark.slow
def test_outputs_in_bfloat16_are_not_reused_for_float32(tmp_path, frozen, encoded, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": True})
    flags = frozen | {"epochs": 1, "speeds": 1}
    train_tiny(tmp_path, **flags)
    train_tiny(tmp_path, **flags, automatic_mixed_precision=False)
    assert len(encoded) == 2 * 6
