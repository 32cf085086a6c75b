"""A Gram matrix that would not fit in memory is refused before it is made."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import phifit
from phifit.errors import DataError


@pytest.mark.parametrize("loss", ["l2", "l1", "q0.9", "linf", "huber", "mm"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_far_more_columns_than_rows(loss, container):
    rng = np.random.default_rng(0)
    X, y = container(rng.normal(size=(20, 9_000))), rng.normal(size=20)
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"9,000 columns and only 20 rows.*Ridge"):
            phifit.fit(X, y, loss=loss)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_a_long_sparse_matrix_of_too_many_columns():
    X = sparse.vstack([sparse.eye_array(30_000)] * 2, format="csr")
    with pytest.raises(DataError, match=r"30,000 columns.*limit is 20,000"):
        phifit.fit(X, np.arange(60_000.0))
