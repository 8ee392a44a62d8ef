"""Tiny random models, saved by `transformers` itself in the shapes of the published ones."""

import json
import re
import string
from dataclasses import replace

import numpy as np
import safetensors.torch
import soundfile
import torch
import transformers

from deepspeech_pt.base.settings import settings_from
from deepspeech_pt.config.flags import ModelFlags
from deepspeech_pt.models.network import restore_network
from deepspeech_pt.models.pretrained import (
    description_as_published,
    description_to_train,
    pretrained_model,
)
from deepspeech_pt.models.whisper_context import clustered
from deepspeech_pt.text.alphabet import Alphabet
from tests.support import FIXTURES

TINY = {
    "conv_dim": [16] * 7,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 128,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "num_codevectors_per_group": 8,
    "codevector_dim": 8,
    "proj_codevector_dim": 8,
}
XLS_R = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
MMS = XLS_R | {"adapter_attn_dim": 4}
# As in facebook/wav2vec2-base-960h: the blank first, a bar for the space, and capitals.
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", *reversed(string.ascii_uppercase), "'"]
WELSH_TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "|", "a", "ŵ", "d"]


def flags(**given):
    return settings_from(ModelFlags, given)


def saved_model(folder, head=True, **config):
    """Returns the model, in eval mode. With adapters it speaks "eng" and "cym"."""
    torch.manual_seed(1)
    kind = transformers.Wav2Vec2ForCTC if head else transformers.Wav2Vec2ForPreTraining
    model = kind(transformers.Wav2Vec2Config(**TINY | config, vocab_size=len(TOKENS))).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    if head:
        model.lm_head.bias.data[1:4] = -100  # a trained model never writes its special tokens
        model.save_pretrained(folder)
        _save_vocabulary(folder, model)
    return model


_CONVOLUTIONAL = {key: value for key, value in TINY.items() if "codevector" not in key}
_WHISPER = {"d_model": 32, "encoder_attention_heads": 2, "encoder_ffn_dim": 128} | {
    "encoder_layers": 2,
    "max_source_positions": 40,
    "decoder_layers": 1,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 8,
    "max_target_positions": 4,
    "vocab_size": 4,
    "begin_suppress_tokens": None,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0),
}
_BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2} | {
    "intermediate_size": 128,
    "left_max_position_embeddings": 6,
    "right_max_position_embeddings": 2,
    "conv_depthwise_kernel_size": 5,
}
_WAVLM = _CONVOLUTIONAL | {"num_buckets": 16, "max_bucket_distance": 20}
# The class that each publisher saved, and the settings in which its models differ.
FAMILIES = {
    "whisper": ("WhisperForConditionalGeneration", _WHISPER),
    "whisper-v3": ("WhisperForConditionalGeneration", _WHISPER | {"num_mel_bins": 128}),
    "wav2vec2": ("Wav2Vec2ForCTC", TINY),
    "xls-r": ("Wav2Vec2ForPreTraining", TINY | XLS_R),
    "mms": ("Wav2Vec2ForCTC", TINY | MMS),
    "hubert": ("HubertModel", _CONVOLUTIONAL),
    "hubert-large": ("HubertForCTC", _CONVOLUTIONAL | XLS_R | {"feat_proj_layer_norm": False}),
    "wavlm": ("WavLMModel", _WAVLM),
    "wavlm-large": ("WavLMModel", _WAVLM | XLS_R),
    "wavlm-ctc": ("WavLMForCTC", _WAVLM),
    "w2v-bert": ("Wav2Vec2BertModel", _BERT),
    "w2v-bert-ctc": ("Wav2Vec2BertForCTC", _BERT | {"add_adapter": True}),
}


def saved_encoder(folder, family, **config):
    """Returns the model, in eval mode, and its feature extractor."""
    torch.manual_seed(1)
    kind = getattr(transformers, FAMILIES[family][0])
    is_for_ctc = kind.__name__.endswith("ForCTC")
    labels = {"vocab_size": len(TOKENS)} if is_for_ctc else {}
    model = kind(kind.config_class(**FAMILIES[family][1] | labels | config)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if "whisper" in family:
        extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    elif "w2v-bert" in family:
        extractor = transformers.SeamlessM4TFeatureExtractor()
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=family != "wavlm")
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    if is_for_ctc:
        _save_vocabulary(folder, model)
    (folder / "README.md").write_text("---\ntags:\n- audio\nlicense: cc-by-nc-4.0\n---\nA model.")
    return model, extractor


def _save_vocabulary(folder, model):
    vocabulary, language = {token: row for row, token in enumerate(TOKENS)}, None
    if getattr(model.config, "adapter_attn_dim", None):
        welsh = {token: row for row, token in enumerate(WELSH_TOKENS)}
        vocabulary, language = {"eng": vocabulary, "cym": welsh}, "eng"
        adapter = {k: torch.randn_like(v) for k, v in model.state_dict().items() if "adapter" in k}
        adapter["lm_head.weight"] = torch.randn(len(welsh), TINY["hidden_size"])
        adapter["lm_head.bias"] = torch.randn(len(welsh))
        safetensors.torch.save_file(adapter, folder / "adapter.cym.safetensors")
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang=language)
    tokenizer.save_pretrained(folder)


def their_logits(model, samples):
    prepared = transformers.Wav2Vec2FeatureExtractor()(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        return model(prepared.input_values).logits[0]


def in_their_names(weights):
    return {re.sub(r"^encoder\.", "wav2vec2.", key): array for key, array in weights.items()}


def tiny_config(folder, **config):
    (file := folder / "tiny.json").write_text(json.dumps(TINY | config))
    return file


def pretrained_for_training(given, derive):
    return pretrained_model(description_to_train(given, derive))


def pretrained_as_it_is(given):
    return pretrained_model(description_as_published(given))


SPEECH = soundfile.read(FIXTURES / "mfcc" / "speech_16000.wav", dtype="float32")[0]
CLIPS = [SPEECH[3000:12000], SPEECH[8000:11111], SPEECH[5000:5720]]


def loaded(folder, clusters=0, **given):
    """Whisper's context is that of `context`, with every frame unless it is in `clusters`."""
    given = flags(model="encoder", pretrained=folder, **given)
    description = description_to_train(given, lambda _: Alphabet(tuple("ab ")))
    sizes = replace(description.architecture, context_clusters=clusters)
    stored = pretrained_model(replace(description, architecture=sizes))
    if not sizes.context_samples:
        return stored
    speech = torch.tensor(context(sizes.context_samples))
    frames = restore_network(stored).encoder.keys_and_values(speech).numpy()
    return replace(stored, weights={**stored.weights, **clustered(frames, clusters)})


def context(samples):
    return np.resize(np.pad(SPEECH[::-1], (0, 4000)), samples)


def padded(clips):
    batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(clip) for clip in clips], True)
    return batch, torch.tensor([len(clip) for clip in clips])


@torch.no_grad()
def our_layers(stored, clips):
    """For each clip [layers, frames, width]."""
    states = torch.stack(list(restore_network(stored).encoder.masked_states(*padded(clips))), 1)
    frames = [stored.description.output_frames(len(clip)) for clip in clips]
    return [state[:, :count] for state, count in zip(states, frames, strict=True)]
