"""Long blocks of splines take their entries four at a time."""

import numpy as np
import pytest

import phifit
from phifit.rows.block import FOURS_ROWS


@pytest.mark.parametrize(
    "terms", ["bs(a, 30) + z + bs(b, 4)", "bs(a, 6) * bs(b, 5)", "bs(a, 9) + bs(b, 5, degree=2) + g"]
)
def test_the_gram_matrix_is_that_of_the_dense_columns(terms):
    rng = np.random.default_rng(0)
    data = dict(zip("abzy", rng.random((4, 40_000)), strict=True), g=rng.choice(list("pqrst"), 40_000))
    block = phifit.fit(f"y ~ {terms}", data).training.problem.rows.sweep(lambda block: [block])[0]
    dense, weights = block.dense(), rng.standard_normal(block.size)
    assert block.size >= FOURS_ROWS
    assert block.gram(weights) == pytest.approx(dense.T * weights @ dense, abs=1e-10)
    assert block.gram(None) == pytest.approx(dense.T @ dense, abs=1e-9)
