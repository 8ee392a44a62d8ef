"""The native CTC loss, against a sum over every path."""

from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_pt._native import alignment

BLANK = 2


@given(labels=st.lists(st.integers(0, 1), max_size=4), frames=st.integers(0, 6))
def test_the_loss_and_each_class_s_share_of_it(labels, frames):
    chances = np.random.default_rng(frames).dirichlet(np.ones(3), frames)
    total, expected = 0.0, np.zeros((frames, 3))
    for path in map(list, product(range(3), repeat=frames)):
        if [label for label, _ in groupby(path) if label != BLANK] == labels:
            total += (chance := chances[range(frames), path].prod())
            expected[range(frames), path] += chance
    given = np.log(chances).astype(np.float32), np.array(labels, np.int32)
    shares = np.zeros((frames, 3), np.float32)
    for loss in (alignment.ctc_loss(*given), alignment.ctc_loss(*given, shares)):
        assert np.exp(-loss) == pytest.approx(total, rel=1e-5, abs=0)
    np.testing.assert_allclose(shares, expected / (total or np.nan), atol=1e-5)


@pytest.mark.parametrize("label", [-1, BLANK, 3])
def test_a_label_without_a_column_is_refused(label):
    with pytest.raises(ValueError, match="no column"):
        alignment.ctc_loss(np.zeros((5, 3), np.float32), np.array([label], np.int32))
