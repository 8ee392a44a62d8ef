import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.models.encoders import masked_spans
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import (
    MMS,
    SPEECH,
    TOKENS,
    WELSH_TOKENS,
    XLS_R,
    flags,
    in_their_names,
    pretrained_as_it_is,
    pretrained_for_training,
    saved_encoder,
    saved_model,
    their_logits,
)
from tests.support import ENGLISH

CLIPS = [np.random.default_rng(n).normal(0.1, 0.2, n).astype(np.float32) for n in (9000, 3111, 400)]


def padded(clips):
    batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(clip) for clip in clips], True)
    return batch[..., None], torch.tensor([len(clip) for clip in clips])


def assert_same_outputs(stored, theirs, tokens):
    labels = [label.replace(" ", "|") for label in stored.description.alphabet.labels]
    rows = [[token.lower() for token in tokens].index(label) for label in [*labels, "<pad>"]]
    for clip, found in zip(CLIPS, restore_network(stored)(*padded(CLIPS)), strict=True):
        expected = their_logits(theirs, clip)[:, rows].log_softmax(-1)
        assert len(expected) == stored.description.output_frames(len(clip))
        torch.testing.assert_close(found[: len(expected)], expected, atol=1e-3, rtol=0)


def for_labels(folder, labels):
    return pretrained_for_training(flags(pretrained=folder), lambda _: Alphabet(tuple(labels)))


@pytest.mark.parametrize("config", [{}, XLS_R, MMS], ids=["base", "xls-r", "mms"])
@pytest.mark.slow
def test_a_padded_batch_gives_what_transformers_gives_for_each_clip_alone(tmp_path, config):
    theirs = saved_model(tmp_path, **config)
    stored = pretrained_as_it_is(flags(pretrained=tmp_path))
    assert stored.description.alphabet == Alphabet.from_file(ENGLISH)
    assert_same_outputs(stored, theirs, TOKENS)


@pytest.mark.parametrize("model", [None, "auto"])
@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("mms", {}),
        ("hubert-large", {}),
        ("wavlm-ctc", {}),
        ("w2v-bert-ctc", {}),
        ("w2v-bert-ctc", {"add_adapter": False}),
    ],
)
def test_every_family_starts_as_its_published_recogniser(tmp_path, family, config, model):
    theirs, extractor = saved_encoder(tmp_path, family, **config)
    given = flags(pretrained=tmp_path, model=model)
    stored = pretrained_for_training(given, lambda _: Alphabet(tuple("ab ")))
    labels = [label.replace(" ", "|").upper() for label in stored.description.alphabet.labels]
    rows = [TOKENS.index(label) for label in [*labels, "<pad>"]]
    clips = [SPEECH[3000:12200], SPEECH[8000:11120], SPEECH[5000:5600]]  # of whole pairs of mels
    for clip, found in zip(clips, restore_network(stored)(*padded(clips)), strict=True):
        logits = theirs(**extractor(clip, sampling_rate=16000, return_tensors="pt")).logits[0]
        assert len(logits) == stored.description.output_frames(len(clip))
        expected = logits[:, rows].log_softmax(-1)
        torch.testing.assert_close(found[: len(expected)], expected, atol=3e-3, rtol=0)


@pytest.mark.parametrize(
    ("family", "heads"),
    [
        ("whisper", ["conformer", "conformer", "conformer"]),
        ("hubert", ["conformer", "conformer", "conformer"]),
        ("xls-r", ["linear", "conformer", "conformer"]),
        ("wav2vec2", ["linear", "both", "both"]),
        ("hubert-large", ["linear", "both", "both"]),
    ],
)
def test_the_head_follows_the_model_s_files_unless_flags_name_one(tmp_path, family, heads):
    saved_encoder(tmp_path, family)

    def head(**given):
        return architecture_from(flags(pretrained=tmp_path, **given)).head

    assert [head(), head(model="auto"), head(freeze_encoder=True)] == heads
    assert head(model="encoder") == head(model="auto", encoder_layers=1) == "conformer"
    if family == "whisper":
        with pytest.raises(InputError, match=r"is a whisper model.*--model encoder"):
            head(model="wav2vec2")
    else:
        assert head(model="wav2vec2") == "linear"


@pytest.mark.parametrize(("labels", "head"), [("ab é3", "both"), ("да нет", "conformer")])
def test_auto_keeps_a_published_layer_only_for_its_own_script(tmp_path, labels, head):
    saved_model(tmp_path)
    given = flags(model="auto", pretrained=tmp_path)
    stored = pretrained_for_training(given, lambda _: Alphabet(tuple(labels)))
    assert stored.description.architecture.head == head


@pytest.mark.parametrize(
    "change", [{"adapter_stride": 4}, {"use_intermediate_ffn_before_adapter": True}]
)
def test_an_output_layer_that_cannot_be_kept_is_refused_or_replaced(tmp_path, change):
    saved_encoder(tmp_path, "w2v-bert-ctc", **change)
    with pytest.raises(InputError, match=r"for a decoder.*--model encoder"):
        architecture_from(flags(pretrained=tmp_path))
    assert architecture_from(flags(model="auto", pretrained=tmp_path)).head == "conformer"


def test_a_language_of_an_mms_model_brings_its_adapter_and_labels(tmp_path):
    theirs = saved_model(tmp_path, **MMS)
    theirs.config.name_or_path = tmp_path
    theirs.load_adapter("cym")
    stored = pretrained_as_it_is(flags(pretrained=tmp_path, pretrained_language="cym"))
    assert stored.description.alphabet.labels == (" ", "a", "d", "ŵ")
    assert_same_outputs(stored, theirs, WELSH_TOKENS)
    with pytest.raises(InputError, match=r"--pretrained_language must be .*\(cym, eng\)"):
        pretrained_as_it_is(flags(pretrained=tmp_path, pretrained_language="fra"))


@pytest.mark.parametrize(
    ("labels", "tokens"),
    [("é bz", [None, "|", "B", "Z"]), ("ÉZ", [None, "Z"]), ("éZz", [None, None, "Z"])],
)
def test_shared_labels_keep_their_output_rows_whatever_their_case(tmp_path, labels, tokens):
    theirs = saved_model(tmp_path).lm_head.weight.detach().numpy()
    (given := tmp_path / "alphabet.txt").write_text("\n".join(labels) + "\n", "utf-8")
    with_alphabet = flags(pretrained=tmp_path, alphabet_config_path=given)
    ours = pretrained_for_training(with_alphabet, None).weights["output.weight"]
    for row, token in zip(ours, [*tokens, "<pad>"], strict=True):
        copied_from = [TOKENS[n] for n in np.flatnonzero((theirs == row).all(1))]
        assert copied_from == ([token] if token else [])


def test_a_model_keeps_labels_that_a_small_corpus_lacks(tmp_path):
    saved_model(tmp_path)
    assert for_labels(tmp_path, "eno").description.alphabet == Alphabet.from_file(ENGLISH)


def test_a_model_without_an_output_layer_only_fine_tunes(tmp_path):
    theirs = saved_model(tmp_path, head=False, **XLS_R).state_dict()
    ours = in_their_names(for_labels(tmp_path, "да").weights)
    assert len(ours["output.bias"]) == 3
    for key in ours.keys() - {"output.weight", "output.bias"}:
        np.testing.assert_array_equal(ours[key], theirs[key])
    with pytest.raises(InputError, match="cannot write text yet"):
        pretrained_as_it_is(flags(pretrained=tmp_path))


def test_a_model_saved_without_its_mask_embedding_gets_one(tmp_path):
    saved_model(tmp_path, mask_time_prob=0.0)
    embedding = for_labels(tmp_path, "a").weights["encoder.masked_spec_embed"]
    assert ((embedding > 0) & (embedding < 1)).all()


@given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.floats(0.01, 0.9))
def test_masks_stay_inside_each_clip_and_near_their_share(frames, share):
    masked = masked_spans(torch.tensor(frames), 400, share)
    for row, length in zip(masked, frames, strict=True):
        assert not row[length:].any()
        assert 0.8 * int(share * length) <= row.sum() <= share * length


def test_gradient_checkpointing_saves_memory_and_changes_no_gradient(tmp_path):
    saved_model(tmp_path)
    stored = pretrained_as_it_is(flags(pretrained=tmp_path))

    def step(checkpointing):
        network, sizes = restore_network(stored).train(), []
        recipe = stored.description.architecture.recipe()
        network.configure(
            replace(recipe, gradient_checkpointing=checkpointing, freeze_feature_encoder=False)
        )
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: (sizes.append(tensor.nbytes), tensor.detach())[1], lambda tensor: tensor
        ):
            loss = network(*padded(CLIPS))[..., 0].sum()
        loss.backward()
        return sum(sizes), {key: weight.grad for key, weight in network.named_parameters()}

    (plain_bytes, plain), (saving_bytes, saving) = step(False), step(True)
    assert saving_bytes < plain_bytes / 2
    torch.testing.assert_close(saving, plain)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", None, "holds no config.json"),
        ("config.json", b"{", "config.json is not JSON"),
        ("config.json", b"[]", "must hold a JSON object"),
        ("config.json", {"add_adapter": True}, "too few frames"),
        ("config.json", {"conv_stride": [5, 0]}, "conv_stride cannot be"),
        ("config.json", {"conv_stride": [5]}, "the same length"),
        ("config.json", {"hidden_size": "32"}, "hidden_size cannot be '32'"),
        ("config.json", {"hidden_act": "wavy"}, "cannot build that configuration"),
        ("config.json", {"num_attention_heads": 5}, "cannot build that configuration"),
        ("config.json", {"num_hidden_layers": 3}, "lacks 16 of the weights"),
        ("config.json", {"intermediate_size": 8}, "cannot be loaded"),
        ("model.safetensors", None, "cannot be loaded"),
        ("model.safetensors", b"version https://git-lfs", "cannot be loaded"),
        ("preprocessor_config.json", {"sampling_rate": 8000}, "takes audio at 8000 Hz"),
        ("vocab.json", {"É": 99}, "does not fit vocab.json"),
        ("vocab.json", {"É": "1"}, "a number for each label"),
        ("vocab.json", None, "cannot write text yet"),
    ],
)
def test_a_broken_or_foreign_folder_is_explained(tmp_path, file, change, message):
    saved_model(tmp_path)
    if isinstance(change, dict):
        change = json.dumps(json.loads((tmp_path / file).read_text()) | change).encode()
    (tmp_path / file).write_bytes(change) if change else (tmp_path / file).unlink()
    with pytest.raises(InputError, match=message):
        pretrained_as_it_is(flags(pretrained=tmp_path))


def test_flags_that_do_not_suit_the_model_are_refused(tmp_path):
    saved_model(tmp_path)
    for mistake, message in [
        ({"preset": "base"}, "Remove --preset"),
        ({"n_hidden": 8}, "--n_hidden does not apply"),
        ({"audio_sample_rate": 8000}, "resampled to 16000 Hz"),
        ({"pretrained_language": "cym"}, "no language adapters"),
        ({"bytes_output_mode": True}, "cannot write 227 of the alphabet's labels"),
        ({"pretrained": tmp_path / "absent"}, "is not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            pretrained_as_it_is(flags(**{"pretrained": tmp_path} | mistake))


def test_a_model_that_cannot_be_fetched_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="nobody/nothing is no folder here, and could not be"):
        architecture_from(flags(pretrained="nobody/nothing"))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(
        "deepspeech_pt.base.installed.is_installed", lambda name: name != "transformers"
    )
    with pytest.raises(InputError, match=r"pip install 'deepspeech_pt\[wav2vec2\]'"):
        architecture_from(flags(model="wav2vec2"))
