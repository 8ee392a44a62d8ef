import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt.dataloading.sampler import Budget, plan_epoch, share_of, shortening, split_to_fit

lengths = st.lists(st.integers(1, 1000), min_size=1, max_size=60).map(np.array)
budgets = st.builds(Budget, st.none() | st.integers(1, 16), st.none() | st.integers(1, 5000))


def fits(rows, samples, budget):
    padded = len(rows) * samples[rows].max()
    return len(rows) == 1 or (
        len(rows) <= (budget.rows or np.inf) and padded <= (budget.samples or np.inf)
    )


@given(lengths, budgets, budgets, st.booleans(), st.integers(1, 5))
def test_every_row_is_used_once_within_the_budgets(samples, budget, device, shuffle, ranks):
    used = []
    for batch in plan_epoch(samples, budget, 1, 0, shuffle):
        assert fits(batch, samples, budget)
        for rank in range(ranks):
            for piece in split_to_fit(share_of(batch, samples, rank, ranks), samples, device):
                assert fits(piece, samples, device)
                assert 2 * samples[piece].sum() >= len(piece) * samples[piece].max()
                used += piece.tolist()
    assert sorted(used) == list(range(len(samples)))


def test_the_plan_follows_from_seed_and_epoch_and_pads_little():
    samples = np.random.default_rng(0).integers(16000, 160000, 2000)

    def plan(seed, epoch):
        return [batch.tolist() for batch in plan_epoch(samples, Budget(16), seed, epoch, True)]

    assert plan(1, 3) == plan(1, 3)
    assert plan(1, 3) != plan(2, 3)
    assert len({frozenset(batch) for batch in plan(1, 3) + plan(1, 4)}) > 240
    assert samples.sum() > 0.92 * sum(len(batch) * samples[batch].max() for batch in plan(1, 3))


def test_clips_played_faster_by_their_shortening_pad_less_than_by_a_draw_of_their_own():
    random = np.random.default_rng(0)
    samples = random.integers(16000, 160000, 2000)
    plan = plan_epoch(samples, Budget(16), 1, 3, True, speed_spread=0.1)

    def filled(draws):
        played = samples / (1 + 0.1 * draws)
        return played.sum() / sum(len(batch) * played[batch].max() for batch in plan)

    assert filled(np.array([shortening(1, 3, row) for row in range(2000)])) > 0.98
    assert filled(random.uniform(-1, 1, 2000)) < 0.92


def test_unshuffled_batches_go_from_short_to_long():
    plan = plan_epoch(np.array([30, 10, 20]), Budget(2), 1, 5, shuffle=False)
    assert [batch.tolist() for batch in plan] == [[1, 2], [0]]
