import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.checkpoints.agreement import architecture_from
from deepspeech_pt.config import encoder_families
from deepspeech_pt.models import encoders
from deepspeech_pt.text.alphabet import Alphabet
from tests.models.support import (
    CLIPS,
    FAMILIES,
    SPEECH,
    context,
    flags,
    loaded,
    our_layers,
    pretrained_as_it_is,
    pretrained_for_training,
    saved_encoder,
)


@torch.no_grad()
def outputs_of_layers(encoder, run, before=None):
    """`before(number, hidden)` may change what a layer is given."""
    outputs, hooks = [], []
    for number, layer in enumerate(encoder.layers):
        hooks.append(
            layer.register_forward_hook(
                lambda _, __, out: outputs.append((out[0] if isinstance(out, tuple) else out)[0])
            )
        )
        if before:
            hooks.append(
                layer.register_forward_pre_hook(lambda _, a, n=number: (before(n, a[0]), *a[1:]))
            )
    run()
    for hook in hooks:
        hook.remove()
    return torch.stack(outputs)


def their_layers(model, extractor, clip):
    encoder, inputs = model.base_model.encoder, extractor(clip, sampling_rate=16000)
    inputs = {name: torch.tensor(np.array(value)) for name, value in inputs.items()}
    if model.config.model_type != "whisper":
        outputs = outputs_of_layers(encoder, lambda: model.base_model(**inputs))
        return outputs[:, inputs["attention_mask"][0] == 1] if len(inputs) > 1 else outputs
    # Whisper on its whole window, with the frames after the clip as they are in the context.
    window = model.config.max_source_positions
    features = inputs["input_features"][..., : 2 * window]
    other = extractor(
        context(320 * window), sampling_rate=16000, return_tensors="pt"
    ).input_features
    kept, frames = {}, -(-len(clip) // 320)
    # The convolutions see a little past the window's end.
    below = torch.nn.Sequential(encoder.conv1, torch.nn.GELU(), encoder.conv2, torch.nn.GELU())
    first = below(other).mT[:, :window] + encoder.embed_positions.weight
    outputs_of_layers(
        encoder,
        lambda: encoder(features),
        lambda number, hidden: kept.setdefault(number, hidden if number else first),
    )
    return outputs_of_layers(
        encoder,
        lambda: encoder(features),
        lambda number, hidden: torch.cat([hidden[:, :frames], kept[number][:, frames:]], 1),
    )[:, :frames]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_gives_the_layers_that_transformers_gives_for_each_clip(tmp_path, family):
    model, extractor = saved_encoder(tmp_path, family)
    for clip, found in zip(CLIPS, our_layers(loaded(tmp_path), CLIPS), strict=True):
        torch.testing.assert_close(found, their_layers(model, extractor, clip), atol=3e-3, rtol=0)


@pytest.mark.parametrize("model_type", encoder_families.FAMILIES)
def test_the_stored_defaults_are_those_of_transformers(model_type):
    theirs = json.loads(json.dumps(transformers.AutoConfig.for_model(model_type).to_dict()))
    ours = {
        **encoder_families.FAMILIES[model_type],
        **encoder_families._ONLY_VALUES.get(model_type, {}),
    }
    assert {key: theirs[key] for key in ours} == ours


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.parametrize(("clusters", "least"), [(0, 0.95), (32, 0.9)])
def test_the_published_whisper_is_nearer_its_whole_window_with_a_context_than_without(
    clusters, least
):
    name = "openai/whisper-tiny"
    try:
        stored = loaded(name, clusters)
    except InputError as error:
        pytest.skip(f"needs {name} from Hugging Face: {error}")
    assert stored.description.architecture.licence == "apache-2.0"
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    window = np.concatenate([SPEECH, context(30 * 16000)[len(SPEECH) :]])
    features = transformers.WhisperFeatureExtractor()(window, sampling_rate=16000).input_features
    expected = outputs_of_layers(encoder, lambda: encoder(torch.tensor(np.array(features))))[-1]

    def likeness(model):
        found = our_layers(model, [SPEECH])[0][-1]
        pair = [torch.nn.functional.normalize(x) for x in (found, expected[: len(found)])]
        return torch.cosine_similarity(*(x - x.mean(0) for x in pair)).mean()

    unheard = {"encoder.context": 0 * stored.weights["encoder.context"]}
    assert likeness(stored) > least > likeness(replace(stored, weights=stored.weights | unheard))


def test_a_clip_longer_than_whispers_window_takes_several_whatever_its_batch(tmp_path):
    saved_encoder(tmp_path, "whisper", max_source_positions=12)
    stored = loaded(tmp_path)
    for clip, found in zip(CLIPS, our_layers(stored, CLIPS), strict=True):
        torch.testing.assert_close(found, our_layers(stored, [clip])[0], atol=1e-4, rtol=0)
    changed = CLIPS[0].copy()
    changed[-500:] /= 2
    before, after = our_layers(stored, [CLIPS[0], changed])
    assert torch.equal(before[:, :24], after[:, :24])
    assert not torch.allclose(before[:, 24], after[:, 24])


@pytest.mark.parametrize("family", ["whisper", "wavlm"])
def test_fewer_layers_are_the_lower_ones(tmp_path, family):
    saved_encoder(tmp_path, family)
    whole, lower = loaded(tmp_path), loaded(tmp_path, encoder_layers=1)
    assert not any(".layers.1." in key for key in lower.weights)
    torch.testing.assert_close(our_layers(lower, CLIPS)[0], our_layers(whole, CLIPS)[0][:1])
    with pytest.raises(InputError, match="--encoder_layers must be at most 2"):
        loaded(tmp_path, encoder_layers=3)


@pytest.mark.parametrize("layout", ["shards", "float16", "bin", "old bin"])
def test_each_published_layout_of_weights_loads(tmp_path, layout):
    model, _ = saved_encoder(tmp_path, "hubert-large")
    expected, file = loaded(tmp_path).weights, tmp_path / "model.safetensors"
    tensors = {key: tensor.clone() for key, tensor in safetensors.torch.load_file(file).items()}
    file.unlink()
    if layout == "shards":
        model.save_pretrained(tmp_path, max_shard_size="20KB")
        assert len(list(tmp_path.glob("model-*"))) > 2
    elif layout == "float16":
        model.half().save_pretrained(tmp_path)
    else:
        old = {"parametrizations.weight.original0": "weight_g"}
        for new_name, old_name in (old | {"parametrizations.weight.original1": "weight_v"}).items():
            tensors = {key.replace(new_name, old_name): value for key, value in tensors.items()}
        is_zip = layout == "bin"
        torch.save(tensors, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    for key, found in loaded(tmp_path).weights.items():
        np.testing.assert_allclose(found, expected[key], 1e-3 * (layout == "float16"), 1e-7)


def test_a_hub_model_is_fetched_once_in_one_format(tmp_path, monkeypatch):
    from huggingface_hub.errors import EntryNotFoundError

    model, _ = saved_encoder(tmp_path, "xls-r")
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    fetched = []

    def download(_, file_name):
        if not (tmp_path / file_name).exists():
            raise EntryNotFoundError(file_name)
        fetched.append(file_name)
        if broken and file_name.endswith("bin"):
            raise OSError(28, "No space left on device")
        return str(tmp_path / file_name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    broken = False
    for model_flag in ("encoder", "wav2vec2"):
        given = flags(model=model_flag, pretrained="someone/model")
        pretrained_for_training(given, lambda _: Alphabet(("a",)))
    assert [name for name in fetched if "model" in name] == ["pytorch_model.bin"] * 2
    broken = True
    with pytest.raises(InputError, match=r"could not be fetched .*room in HF_HOME.*No space"):
        loaded("someone/model")


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlicense: mit\n---\n", "mit"),
        ("---\r\nlicense:\r\n- mit\r\n- cc0-1.0\r\n---\r\n", "mit, cc0-1.0"),
        ("---\nlicense: other\nlicense_name: ours\n---\n", "ours"),
        ("---\n: [\n---\n", "not stated"),
        ("license: none of this is a header", "not stated"),
    ],
)
def test_the_licence_is_printed(tmp_path, capsys, card, licence):
    saved_encoder(tmp_path, "whisper")
    (tmp_path / "README.md").write_bytes(card.encode())
    loaded(tmp_path)
    assert f"Its licence: {licence}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("whisper", {"model_type": "bert"}, "is a bert model. Choose .* whisper, wav2vec2"),
        ("whisper", {"d_model": 31}, "multiple of encoder_attention_heads"),
        ("whisper", {"encoder_layers": 3}, "lacks 15 of the weights"),
        ("whisper", {"num_mel_bins": 128}, r"conv1.weight is \[32, 80, 3\]"),
        ("hubert", {"conv_pos_batch_norm": True}, "conv_pos_batch_norm must be false"),
        ("w2v-bert", {"position_embeddings_type": "rotary"}, 'must be "relative_key"'),
    ],
)
def test_a_configuration_that_cannot_be_used_is_explained(tmp_path, family, change, message):
    saved_encoder(tmp_path, family)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=message):
        loaded(tmp_path)


def test_a_new_head_says_what_it_is_missing(tmp_path):
    saved_encoder(tmp_path, "whisper")
    with pytest.raises(InputError, match="--model encoder needs --pretrained"):
        architecture_from(flags(model="encoder"))
    with pytest.raises(InputError, match="Give --train_files"):
        pretrained_as_it_is(flags(model="encoder", pretrained=tmp_path))


@pytest.mark.parametrize("family", ["wav2vec2", "xls-r"])
def test_convolutions_keep_to_a_devices_limit(tmp_path, monkeypatch, family):
    saved_encoder(tmp_path, family)
    stored, lengths = loaded(tmp_path), []
    expected, convolve = our_layers(stored, CLIPS), torch.nn.Conv1d.forward

    def watched(self, inputs):
        lengths.append((outputs := convolve(self, inputs)).shape[2])
        return outputs

    monkeypatch.setitem(encoders._LONGEST_CONVOLUTION, "cpu", 200)
    monkeypatch.setattr(torch.nn.Conv1d, "forward", watched)
    torch.testing.assert_close(our_layers(stored, CLIPS), expected, atol=1e-4, rtol=0)
    assert max(lengths) == 200
