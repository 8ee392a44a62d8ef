import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from deepspeech_pt import Model, train
from deepspeech_pt.dataloading.batches import placeholder_batch
from deepspeech_pt.models.network import build_network
from tests.support import DEMO, describe, run
from tests.training.gpu_cases import two_steps
from tests.training.support import (
    STEADY,
    assert_same_weights,
    bare_step,
    before_each_step,
    corpus,
    interrupt_at,
    tiny,
    train_tiny,
    words,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


@pytest.mark.parametrize("mixed", [False, True])
def test_the_demo_corpus_is_learned_and_runs_on_a_cpu(tmp_path, mixed):
    outcome = train(
        train_files=DEMO / "train.csv",
        test_files=DEMO / "dev.csv",
        n_hidden=256,
        epochs=12,
        device="cuda:0",
        automatic_mixed_precision=mixed,
        checkpoint_dir=tmp_path,
        export_dir=tmp_path,
    )
    assert outcome.tests[0].cer < 0.15
    assert Model(outcome.exported[0]).stt(next(DEMO.glob("clips/dev-*")))


def test_an_interrupted_gpu_run_matches_the_cpu(tmp_path, monkeypatch):
    train_tiny(tmp_path, **STEADY, checkpoint_dir=tmp_path / "cpu")
    interrupt_at(monkeypatch, tmp_path, 3, **STEADY, device="cuda:0")
    train_tiny(tmp_path, **STEADY, device="cuda:0")
    assert_same_weights(tmp_path / "cpu", tmp_path / "run", atol=5e-3)


def test_the_lstm_runs_on_cudnn_and_a_nan_step_is_skipped():
    network = build_network(description := describe())
    optimizer = bare_step(network, device="cuda:0")
    (batch := placeholder_batch(description, 2, 16000)).inputs[0, 0, 0] = np.nan
    with torch.profiler.profile() as profile:
        assert not optimizer.take([batch], 2, 0.01, 0)[1].isfinite()
    assert any("cudnn_rnn" in event.key for event in profile.key_averages())
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_a_batch_too_large_for_the_gpu_goes_in_parts(tmp_path, capsys):
    corpus(tmp_path, 300)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info(0)[1], 0)
    try:
        train_tiny(tmp_path, device="cuda:0", n_hidden=1024, train_batch_size=300)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert "in parts" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_every_gpu_is_used_without_a_flag(tmp_path):
    notes = run("ds-train", *words(tiny(tmp_path, device=None))).stderr
    assert f"in {torch.cuda.device_count()} processes" in notes


@pytest.mark.parametrize("half", [None, torch.bfloat16])
def test_a_step_has_fused_attention_and_waits_only_inside_ctc(untrained, on_cpu, half, monkeypatch):
    if half and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs bf16")
    ctc_loss, strictly = torch.nn.functional.ctc_loss, torch.cuda.set_sync_debug_mode

    def excused(*arguments, **options):
        strictly("default")
        losses = ctc_loss(*arguments, **options)
        losses.grad_fn.register_prehook(lambda _: strictly("default"))
        losses.grad_fn.register_hook(lambda *_: strictly("error"))
        strictly("error")
        return losses

    monkeypatch.setattr(torch.nn.functional, "ctc_loss", excused)
    try:
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            found = two_steps(untrained, torch.device("cuda", 0), lambda: strictly("error"), half)
    finally:
        strictly("default")
    torch.testing.assert_close(found[0, 0].cpu(), on_cpu[0, 0], rtol=0.2, atol=0)  # other masks


def test_a_run_survives_losing_most_of_its_memory(tmp_path, monkeypatch, capsys):
    corpus(tmp_path, 64)
    flags = STEADY | {"device": "cuda:0", "n_hidden": 256, "train_batch_size": 64, "epochs": 3}
    train_tiny(tmp_path, **flags, checkpoint_dir=tmp_path / "whole")

    def shrink(_, __, step):
        if step == 1:
            held, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
            torch.cuda.empty_cache()
            room = torch.cuda.memory_reserved() + (peak - held) / 2
            torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info(0)[1], 0)
        torch.cuda.reset_peak_memory_stats()

    before_each_step(monkeypatch, shrink)
    try:
        train_tiny(tmp_path, **flags)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert "Memory ran out" in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", tmp_path / "run", atol=5e-3)
