"""Column moments and samples, against NumPy on the same rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from phifit.data.arrays import open_arrays
from phifit.data.weighting import Weighting
from phifit.design.matrix import MatrixDesign
from phifit.linalg.moments import Moments
from phifit.rows.rows import Rows


def rows_of(X, y, weights):
    source = open_arrays({"X": X, "y": y, "weights": weights})
    return Rows.open(source, MatrixDesign.of(X.shape[1], False), Weighting("weights", None))


@pytest.mark.parametrize("stored", [np.asarray, csr_array])
def test_an_offset_does_not_cancel_and_a_constant_has_no_variance(stored):
    rng = np.random.default_rng(0)
    noise, weights = rng.normal(size=(3000, 4)), rng.uniform(0.1, 3, 3000)
    table = np.column_stack([1e9 + noise[:, 0], np.full(3000, 0.1), noise[:, 2] > 1, noise[:, 3]])
    rows = rows_of(stored(table[:, :3]), table[:, 3], weights).costing(5000)
    found, scale = Moments.of(rows, responses=True), rows.basis.centre[1]
    assert_allclose(found.means / scale, np.average(table, 0, weights), 1e-12)
    assert_allclose(
        found.variances / scale**2, np.cov(table.T - table[:1].T, aweights=weights, ddof=0).diagonal(), 1e-7
    )


def test_a_sample_is_unbiased_and_does_not_depend_on_the_blocks():
    y = np.arange(20_000.0)
    rows = rows_of(y[:, None], y, np.ones(y.size))
    assert_array_equal(rows.sample(0.1, 1, "a").positions, rows.costing(5000).sample(0.1, 1, "a").positions)
    uneven = rows.sample(lambda block: np.where(block.positions() < 1000, 5.0, 0.2), 1, "a")
    assert uneven.size < 5100
    assert_allclose(uneven.counts.sum(), y.size, 0.05)
