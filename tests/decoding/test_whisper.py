import copy
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.decoding.whisper import Whisper, samples_of
from deepspeech_pt.decoding.whisper_search import WhisperSearch
from deepspeech_pt.models.clustering import clusters
from tests.decoding.support import demo_clip

pytestmark = [pytest.mark.download, pytest.mark.slow]


@pytest.mark.parametrize("repeats", [1, 14])
def test_it_gives_what_transformers_does_with_a_whole_window(tiny_whisper, repeats):
    samples = np.concatenate([demo_clip(n)[0] for n in range(repeats)])[:480000]
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    path = WhisperSearch(tiny_whisper, "en").greedy(samples)
    prompt, tokens = tiny_whisper.header.prompts["en"], list(path.tokens[:-1][:40])
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        logits = theirs(features, decoder_input_ids=torch.tensor([prompt + tokens])).logits
    expected, state = logits[0].log_softmax(1).numpy(), tiny_whisper.encode(samples)
    found = np.concatenate([state.start(prompt), *(state.extend([0], [t]) for t in tokens)])
    assert (np.exp(expected) * (expected - found)).sum(axis=1).mean() < 0.02
    assert path.written.decode() == processor.decode(path.tokens[:-1]) != ""
    assert processor.tokenizer.convert_ids_to_tokens([*prompt, prompt[-1] - 1]) == [
        f"<|{name}|>"
        for name in ("startoftranscript", "en", "transcribe", "notimestamps", "nocaptions")
    ]


def test_hypotheses_that_share_the_pool_are_as_each_is_alone(tiny_whisper):
    samples, prompt, random = (
        demo_clip(0)[0],
        tiny_whisper.header.prompts["en"],
        np.random.default_rng(0),
    )
    state, texts = tiny_whisper.encode(samples), [[]]
    state.start(prompt)
    for _ in range(30):  # the pool both grows and takes freed places again
        parents, tokens = random.integers(len(texts), size=4), random.integers(300, 900, 4).tolist()
        texts = [[*texts[parent], token] for parent, token in zip(parents, tokens, strict=True)]
        together = state.extend(parents, tokens)
    for text, found in zip(texts, together, strict=True):
        alone = tiny_whisper.encode(samples).start(prompt + text)[-1]
        assert (np.exp(alone) * (alone - found)).sum() < 0.01


def test_a_frame_of_silence_counts_as_often_as_its_group_is_large(tiny_whisper):
    def log_probs(silence):
        thinned = copy.copy(tiny_whisper)
        thinned.header = replace(tiny_whisper.header, silence=silence)
        return thinned.encode(demo_clip(0)[0]).start(tiny_whisper.header.prompts["en"])

    repeated = log_probs(200 * [[700]])
    grouped, single = (
        (np.exp(repeated) * (repeated - log_probs([group]))).sum(axis=1).mean()
        for group in ([*range(700, 900)], [700])
    )
    assert grouped < 0.01 < single


def test_frames_that_are_alike_are_grouped_with_the_most_typical_first():
    frames = np.array([[0], [10], [1], [2], [12], [11], [50]], np.float32)
    groups = clusters(frames, 3)
    assert {group[0]: set(group) for group in groups} == {2: {0, 2, 3}, 5: {1, 4, 5}, 6: {6}}


def test_a_long_clip_is_cut_in_a_pause(tiny_whisper):
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16000 + 7).astype(np.float32)
    for pause in (3, 24, 50):
        samples[pause * 16000 :][:4000] = 0
    windows = tiny_whisper.windows(samples)
    assert [window.start // 50 for window in windows] == [0, 24, 50]
    assert np.array_equal(np.concatenate([samples_of(w, samples) for w in windows]), samples)


def test_it_tells_the_language(tiny_whisper):
    assert tiny_whisper.language_shares(demo_clip(0)[0])["en"] > 0.5


@pytest.mark.parametrize(
    ("header", "message"),
    [(None, "is missing"), ("[]", "is damaged"), ('{"format_version": 9}', "Upgrade")],
)
def test_a_bad_file_is_named(tmp_path, header, message):
    if header:
        with zipfile.ZipFile(tmp_path / "a.whisper", "w") as archive:
            archive.writestr("whisper.json", header)
    with pytest.raises(InputError, match=f"a.whisper.* {message}"):
        Whisper(tmp_path / "a.whisper")


def test_a_changed_byte_in_the_weights_is_found(tiny_whisper, tmp_path):
    content = bytearray(tiny_whisper.file.read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "a.whisper").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        Whisper(tmp_path / "a.whisper").load()
