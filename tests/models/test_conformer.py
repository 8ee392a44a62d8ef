from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from deepspeech_pt.base.errors import InputError
from deepspeech_pt.config.architectures import Conformer
from deepspeech_pt.config.model import ModelDescription
from deepspeech_pt.models import conformer
from deepspeech_pt.models.network import BatchTensors, build_network
from deepspeech_pt.text.alphabet import Alphabet
from tests.support import ENGLISH

both = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streaming"])


def network_of(streaming=False, **sizes):
    torch.manual_seed(0)
    sizes = Conformer(**{"n_hidden": 16, "n_layers": 6} | sizes, streaming=streaming)
    alphabet = Alphabet.from_file(ENGLISH)
    return build_network(ModelDescription(sizes, alphabet, sizes.default_features)).eval()


def batch(*lengths):
    inputs = 3 * torch.randn(len(lengths), max(lengths), 64) - 4
    for row, length in zip(inputs, lengths, strict=True):
        row[length:] = 0
    return inputs, torch.tensor(lengths)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@both
@pytest.mark.parametrize("training", [False, True])
def test_a_clip_gives_the_same_alone_as_padded_and_in_training_as_after(streaming, training):
    network = network_of(streaming)
    inputs, lengths = batch(533, 241, 120, 61, 2, 1)
    found = network.train(training)(inputs, lengths)
    for row, length, padded in zip(inputs, lengths, found, strict=True):
        alone = network.eval()(row[None, :length], length[None])[0]
        assert len(alone) == network.output_frames(length)
        assert_close(padded[: len(alone)], alone)


@pytest.mark.parametrize("chunks", [[1] * 9, [9], [2, 6, 1]])
@pytest.mark.parametrize("preset", ["small", "medium"])
def test_steps_join_to_the_whole_clip(chunks, preset):
    network = network_of(streaming=True, preset=preset)
    inputs, lengths = batch(533, 500)
    state, parts = network.initial_state(2), []
    for piece in functional.pad(inputs, (0, 0, 0, 7)).split([60 * n for n in chunks], 1):
        log_probs, new = network.step(piece, state)
        assert [part.shape for part in new] == [part.shape for part in state]
        state, parts = new, [*parts, log_probs]
    assert_close(torch.cat(parts, 1)[:, :267], network(inputs, lengths))


def test_a_stream_looks_ahead_at_most_640_ms():
    network = network_of(streaming=True)
    inputs, lengths = batch(240)
    changed = torch.cat([inputs[:, :120], batch(120)[0]], 1)
    before, after = network(inputs, lengths), network(changed, lengths)
    assert_close(after[:, :60], before[:, :60])
    assert (after[:, 60] - before[:, 60]).abs().max() > 1e-3
    assert network.description.features.frames_in(int(0.64 * 16000)) >= Conformer.chunk


@both
def test_the_recording_level_changes_nothing(streaming):
    network = network_of(streaming)
    inputs, lengths = batch(200)
    assert_close(network(inputs - 4.6, lengths), network(inputs, lengths))


@both
def test_digital_silence_is_taken_as_any_quiet(streaming):
    speech = batch(60)[0]
    found = [
        network_of(streaming)._normalised_clips(torch.cat([speech, torch.full_like(speech, v)], 1))
        for v in (-18.0, -28.0)
    ]
    torch.testing.assert_close(*found, atol=0.02, rtol=0)


def test_a_long_pause_does_not_deafen_a_stream():
    network, speech = network_of(streaming=True), batch(120)[0]
    after_pauses = [
        network._normalised_clips(torch.cat([torch.full((1, frames, 64), -10.0), speech], 1))
        for frames in (60, 60_000)
    ]
    torch.testing.assert_close(*(each[:, -120:] for each in after_pauses), atol=0.15, rtol=0)


def test_spliced_frames_keep_their_share_of_the_alignments(monkeypatch):
    """Each input frame is marked with its number, and a second pass is worth its cross-entropy."""
    network = network_of().train()
    network.configure(replace(Conformer().recipe(), splice=1, voice_variation=0, masked_share=0))
    lengths, labels = torch.tensor([160, 160]), torch.arange(20)
    inputs = torch.arange(320.0).view(2, 160, 1).expand(-1, -1, 64)
    path = torch.full((2, 80), 28)
    path[:, 3::8] = labels.view(2, 10)
    log_probs = (30.0 * functional.one_hot(path, 29)).log_softmax(2).requires_grad_()
    losses = network.loss(log_probs, lengths, labels, torch.tensor([10, 10]))
    heard = []

    def by_the_marks(pieces, _):
        heard.append(pieces[:, ::2, 0].long() // 2)
        return (functional.one_hot(path.flatten()[heard[0]], 29) - 1.0) * 100 - 1

    monkeypatch.setattr(network, "_normalised_clips", lambda inputs: inputs)
    monkeypatch.setattr(network, "_from_start", by_the_marks)
    batch = BatchTensors(inputs, lengths, labels, torch.tensor([10, 10]))
    assert network.auxiliary_loss(batch, log_probs, losses) == pytest.approx(160, 1e-3)
    order = heard[0].flatten()
    assert sorted(order.tolist()) == list(range(160))
    assert 2 < (order.diff() != 1).sum() < 20


@both
def test_a_loud_clip_trains_in_half_precision(streaming):
    network = network_of(streaming, n_layers=3).train()
    network.configure(replace(Conformer().recipe(), splice=1))
    inputs, lengths = torch.rand(1, 600, 64) + 9, torch.tensor([600])
    with torch.autocast("cpu", torch.float16):
        log_probs = network(inputs, lengths)
        batch = BatchTensors(inputs, lengths, torch.arange(5), torch.tensor([5]))
        losses = network.loss(log_probs, *batch[1:])
        assert network.auxiliary_loss(batch, log_probs, losses).isfinite()


def test_time_masks_hide_about_their_share():
    torch.manual_seed(0)
    hidden = ~conformer._masked(torch.ones(50, 400, 64), 0.1).any(2)
    assert hidden.float().mean() == pytest.approx(0.095, abs=0.01)


def test_fast_speech_fits_in_bytes_mode():
    fast = "быстрая речь идёт".encode()  # in one second
    assert network_of().description.output_frames(16000) >= 1.5 * len(fast)


@pytest.mark.parametrize(
    ("preset", "millions"), [("small", 0.6), ("medium", 12.3), ("large", 72.7)]
)
def test_presets_keep_their_sizes(preset, millions):
    with torch.device("meta"):
        network = network_of(preset=preset, n_hidden=0, n_layers=0)
    assert np.round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == millions


def test_impossible_sizes_are_refused():
    with pytest.raises(InputError, match="multiple of 4"):
        Conformer(n_hidden=30)
    with pytest.raises(InputError, match="small or medium or large"):
        Conformer("base")
