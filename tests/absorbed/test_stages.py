"""Each way of solving for the effects, and the sums by level beneath them, against known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from phifit.absorbed.elimination import Elimination
from phifit.absorbed.sums import level_sums


@pytest.mark.parametrize("width", range(1, 10))
def test_sums_by_level_of_any_number_of_columns(width):
    rng = np.random.default_rng(width)
    codes, values = rng.integers(7, size=(2, 1045)), rng.normal(size=(width, 1045))
    for weights in None, rng.random(1045):
        expected = np.eye(7)[codes].sum(axis=0).T @ (values if weights is None else values * weights).T
        assert_allclose(level_sums(codes, weights, values, 7), expected, atol=1e-11)


@pytest.mark.parametrize(("reach", "spread", "factorised"), [(299, 0, False), (1, 0, True), (299, 2, True)])
def test_only_thin_or_unevenly_weighted_graphs_are_factorised(reach, spread, factorised):
    rng, workers, firms = np.random.default_rng(0), 1500, 300
    first = np.arange(workers) % firms
    jobs = np.c_[first, (first + rng.integers(1, reach + 1, workers)) % firms]
    codes = np.array([np.arange(workers).repeat(2), workers + jobs.ravel()])
    weights, effects = np.exp(spread * rng.normal(size=2 * workers)), rng.normal(size=workers + firms)
    y = effects[codes].sum(axis=0)
    elimination = Elimination.of(codes, (workers, firms), weights)
    found = elimination.solve(level_sums(codes, weights, y[None], workers + firms))
    assert_allclose(found[codes, 0].sum(axis=0), y, atol=1e-9)
    assert "_formed" in vars(elimination)
    assert ("_factorised" in vars(elimination)) == factorised
