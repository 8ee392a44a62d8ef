"""The choice of a device, with torch's view of the cards and `nvidia-smi` stood in for."""

import platform
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from deepspeech_pt import InputError
from deepspeech_pt.dataloading.batches import placeholder_batch
from deepspeech_pt.models import devices
from deepspeech_pt.models.network import build_network
from tests.support import describe
from tests.training.support import bare_step, train_tiny

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(cards=(), smi=None, build="13.0", **more):
        def nvidia_smi(command, **_):
            assert command[0] == "nvidia-smi"
            if smi is None:
                raise FileNotFoundError
            return SimpleNamespace(
                stdout=f"name, driver_version, compute_cap\r\n{smi}\r\n".encode()
            )

        answers = {
            "is_available": lambda: bool(cards),
            "device_count": lambda: len(cards),
            "get_device_capability": lambda number: cards[number],
            "get_device_name": lambda number: f"card {number}",
            "get_arch_list": lambda: ["sm_75", "sm_86", "sm_100", "sm_120", "compute_120"],
        }
        for name, answer in (answers | more).items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.version, "cuda", build)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(subprocess, "run", nvidia_smi)
        monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path / "pci")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return set_up


def test_a_run_begins_by_naming_its_device_and_an_idle_card(machine, tmp_path, capsys):
    machine(smi="NVIDIA GeForce RTX 4060, 581.29, 8.9", build=None)
    train_tiny(tmp_path, device=None, epochs=1, threads=1)
    warning, device, *_ = capsys.readouterr().err.splitlines()
    assert "RTX 4060 cannot be used" in warning and "built without CUDA" in warning
    assert warning.endswith("--torch-backend auto torch")
    assert device == "Device: cpu (1 thread)."


def test_an_old_driver_and_card_are_explained_where_cuda_is_asked_for(machine):
    machine(smi="NVIDIA GeForce GTX 1080, 535.54.03, 6.1")
    with pytest.raises(InputError, match=r"CUDA 13\.0, which fails on driver 535.* cu126 "):
        devices.choose_devices(("cuda",))


def test_a_card_without_a_driver_is_found(machine, tmp_path, capsys):
    machine()
    for kind, is_card in (("0x040300\n", False), ("0x030200\n", True)):  # its sound, and itself
        (folder := tmp_path / "pci" / kind.strip()).mkdir(parents=True)
        (folder / "vendor").write_text("0x10de\n")
        (folder / "class").write_text(kind)
        assert devices.choose_devices(()) == [CPU]
        assert ("driver does not answer" in capsys.readouterr().err) == is_card


def test_a_card_that_was_left_out_on_purpose_gets_no_warning(machine, monkeypatch, capsys):
    machine(smi="NVIDIA L4, 580.1, 8.9")
    assert devices.choose_devices(("cpu",)) == [CPU]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_devices(()) == [CPU]
    assert not capsys.readouterr().err


def test_a_card_that_the_build_has_no_kernels_for_is_left_out(machine, capsys):
    machine(cards=[(6, 1), (8, 9), (8, 0), (13, 0)])
    assert [device.index for device in devices.choose_devices(())] == [1, 3]
    assert "no kernels for the card 0" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"cuda:0: .*no kernels.*cu126"):
        devices.choose_devices(("cuda:0",))


@pytest.mark.parametrize(
    ("system", "release", "is_capped"),
    [
        ("Windows", "11", True),
        ("Linux", "6.6-microsoft-standard-WSL2", True),
        ("Linux", "6", False),
    ],
)
def test_windows_may_not_spill_into_main_memory(machine, monkeypatch, system, release, is_capped):
    shares = [1.0]
    machine(
        cards=[(8, 9)],
        set_device=lambda _: None,
        get_rng_state=lambda _: None,
        set_rng_state=lambda *_: None,
        mem_get_info=lambda _: (6e9, 8e9),
        memory_reserved=lambda _: 0,
        get_per_process_memory_fraction=lambda _: shares[-1],
        set_per_process_memory_fraction=lambda share, _: shares.append(share),
    )
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "release", lambda: release)
    with devices.torch_prepared(CUDA, 0, 1):
        assert (0.6 < shares[-1] < 0.75) == is_capped
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("has_bf16", "asked", "by_default", "expected"),
    [
        (True, None, True, torch.bfloat16),
        (True, None, False, None),
        (True, False, True, None),
        (True, True, False, torch.bfloat16),
        (False, None, True, None),
        (False, True, False, torch.float16),
    ],
)
def test_the_precision(machine, has_bf16, asked, by_default, expected):
    machine(is_bf16_supported=lambda including_emulation: has_bf16 or including_emulation)
    assert devices.half_type(CUDA, asked, by_default) == expected


@pytest.mark.parametrize(
    ("has", "asked", "by_default", "expected"),
    [
        ("avx2 avx512_bf16", None, True, torch.bfloat16),
        ("avx2 avx512_bf16", False, True, None),
        ("avx2 avx512_bf16", True, False, None),
        ("avx2", True, True, None),
    ],
)
def test_a_cpu_trains_in_bfloat16_only_by_its_own_instructions(
    monkeypatch, has, asked, by_default, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(has.split(), True))
    assert devices.half_type(torch.device("cpu"), asked, by_default) == expected


def test_a_gpu_has_tensor_cores_and_no_cudnn_attention_until_the_work_ends(machine):
    machine(set_device=lambda _: None, get_rng_state=lambda _: None, set_rng_state=lambda *_: None)
    cuda = torch.backends.cuda
    with pytest.raises(KeyboardInterrupt), devices.torch_prepared(CUDA, 0, 1):
        assert cuda.matmul.allow_tf32 and cuda.matmul.fp32_precision == "tf32"
        assert cuda.flash_sdp_enabled() and not cuda.cudnn_sdp_enabled()
        assert torch.backends.mkldnn.matmul.fp32_precision == "none"  # the CPU's are untouched
        raise KeyboardInterrupt
    assert cuda.cudnn_sdp_enabled() and cuda.matmul.fp32_precision == "none"
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("chosen", ["ieee", "tf32"])
def test_a_callers_own_precision_is_kept(chosen):
    (products := torch.backends.cuda.matmul).fp32_precision = chosen
    with devices.gpu_kernels(CUDA):
        within = products.fp32_precision
    after, products.fp32_precision = products.fp32_precision, "none"
    assert within == after == chosen


def test_a_nan_step_is_skipped_by_a_kernel_that_ignores_found_inf(monkeypatch):
    """As Apple's does before torch 2.13."""
    fused = torch._fused_adamw_
    monkeypatch.setattr(
        torch, "_fused_adamw_", lambda *a, **k: fused(*a, **k | {"found_inf": None})
    )
    network = build_network(description := describe())
    (batch := placeholder_batch(description, 2, 4000)).inputs[0, 0, 0] = np.nan
    assert not bare_step(network).take([batch], 2, 0.01, 0)[1].isfinite()
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_an_apple_gpu_that_cannot_allocate_is_passed_over(machine, monkeypatch):
    def out_of_memory(*_, **__):
        raise RuntimeError("MPS backend out of memory")

    machine()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", out_of_memory)
    assert devices.choose_devices(()) == [CPU]
