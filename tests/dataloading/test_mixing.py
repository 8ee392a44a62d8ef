from collections import Counter

import numpy as np
import pytest

from deepspeech_pt.dataloading.mixing import Mix, plan_mixed_epoch
from deepspeech_pt.dataloading.sampler import Budget

RANDOM = np.random.default_rng(0)
LONG, SHORT = RANDOM.integers(500, 1500, 4000), RANDOM.integers(100, 500, 133)  # 100 to 1 in audio
SAMPLES, MIX = np.concatenate([LONG, SHORT]), Mix([len(LONG), len(SHORT)], [1, 3])


def batches_of(epoch, budget, shuffle=True):
    planned = plan_mixed_epoch(SAMPLES, MIX, budget, 7, epoch, shuffle)
    return [planned.rows_of(batch) for batch in planned.batches]


def share_of_short(rows):
    return SAMPLES[rows[rows >= len(LONG)]].sum() / SAMPLES[rows].sum()


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("budget", [Budget(1), Budget(4), Budget(None, 3000), Budget(None, 60000)])
def test_each_tenth_of_an_epoch_has_the_shares(budget, shuffle):
    batches = batches_of(1, budget, shuffle)
    for tenth in np.array_split(np.arange(len(batches)), 10):
        rows = np.concatenate([batches[number] for number in tenth])
        assert share_of_short(rows) == pytest.approx(0.75, abs=0.03)
    assert SAMPLES[np.concatenate(batches)].sum() == pytest.approx(SAMPLES.sum(), rel=0.02)


def test_a_large_batch_has_the_shares_and_few_repeats():
    batches = batches_of(0, Budget(40))
    assert np.mean([abs(share_of_short(rows) - 0.75) for rows in batches]) < 0.04
    assert np.mean([len(set(rows)) / len(rows) for rows in batches]) > 0.85


def test_no_row_comes_twice_before_its_whole_set_has_come():
    turns = Counter(
        np.concatenate([b for n in range(6) for b in batches_of(n, Budget(8))]).tolist()
    )
    for first, end in MIX.bounds:
        counts = [turns[row] for row in range(first, end)]
        assert max(counts) - min(counts) <= 1 <= min(counts)
