"""The sweep of quantile regression, for several fits at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from phifit.api.inputs import open_inputs
from phifit.compiled.quantile_scan import Perturbation, Rates
from phifit.solvers.quantile.scan import ScanRequest, scan


@pytest.mark.parametrize("width", [1, 4, 7])
def test_requests_that_share_a_sweep_get_what_each_would_alone(width):
    """The last takes every row, so the lists fill up many times within a block."""
    rng = np.random.default_rng(width)
    rows = open_inputs(rng.normal(size=(9001, width)), rng.normal(size=9001)).rows()
    whole, zero, noise = rows.gather(), np.zeros(width + 1), Perturbation(1e-14, 1.0, 5)
    requests = [
        ScanRequest(
            0.1 * (k + 1), rng.normal(size=width + 1), zero, zero, rng.normal(size=(directions, width + 1)),
            noise, Rates(rate, rate, 0.01, 0.0, 1.0, 1.0, 1.0, k % 2 == 0), k // 2, 10**6,
        )
        for k, (directions, rate) in enumerate([(6, 1e-3), (0, 0.1), (3, 0.01), (6, 0.0), (3, 0.0), (0, 1.0)])
    ]  # fmt: skip
    for request, found in zip(requests, scan(rows, requests), strict=True):
        (alone,) = scan(rows, [request])
        assert_array_equal(found.reduced.rows.positions, alone.reduced.rows.positions)
        assert_array_equal(found.reduced.probabilities, alone.reduced.probabilities)
        residuals = whole.y - whole.phi @ request.coef
        duals, reduced = request.tau - (residuals < 0), found.reduced
        assert found.loss == pytest.approx(residuals @ duals, rel=1e-12)
        sampled = (reduced.weights * duals[reduced.rows.positions]) @ reduced.rows.phi
        assert_allclose(reduced.linear + sampled, duals @ whole.phi, atol=1e-8)
    assert found.residuals.size == 9001
