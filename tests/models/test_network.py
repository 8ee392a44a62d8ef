import torch

from deepspeech_pt.models.network import padded_for

GPU = torch.device("cuda")


def test_a_gpu_is_given_few_lengths_with_little_padding():
    lengths = {n: padded_for(torch.ones(1, n, 1), GPU).shape[1] for n in range(100, 1600)}
    assert len(set(lengths.values())) <= 4 * 8 + 1
    assert all(n <= padded <= 1.125 * n for n, padded in lengths.items())
    assert padded_for(torch.ones(1, 101, 1), GPU).sum() == 101
    assert padded_for(torch.ones(1, 101, 1), torch.device("cpu")).shape[1] == 101
