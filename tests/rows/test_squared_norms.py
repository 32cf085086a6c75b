"""Leverages, with and without a residual's square, by the kernel and by matrix products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from phifit.api.inputs import open_inputs


@pytest.mark.parametrize("size", [300, 10_001])
@pytest.mark.parametrize(("width", "rank"), [(1, 2), (2, 0), (3, 4), (6, 3), (8, 9)])
def test_squared_norms_are_those_of_the_matrix(size, width, rank):
    rng = np.random.default_rng(width)
    rows = open_inputs(rng.normal(size=(size, width)), rng.normal(size=(size, 2))).rows()
    block = rows.block(rows.source.whole())
    phi, y = np.hsplit(block.dense(), [width + 1])
    root, coef = np.triu(rng.normal(size=(width + 1, rank))), rng.normal(size=width + 1)
    norms = np.square(phi @ root).sum(axis=1)
    assert_allclose(block.squared_norms(root), norms, atol=1e-13)
    assert_allclose(
        block.squared_norms(root, coef, 3.0, 1), norms + (y[:, 1] - phi @ coef) ** 2 / 9, atol=1e-13
    )
