"""On the way to a limit a curve loses its digits. That noise must not pass for a better fit."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")

X = np.linspace(1, 10, 12)
LINES = 1 + 2 * X + 1e-3 * X**3 + np.random.default_rng(0).normal(0, 0.05, (6, X.size))


def exact_logistic(theta):
    with mpmath.workdps(60):
        bottom, top, ec50, hill = map(mpmath.mpf, theta)
        return np.array([float(bottom + (top - bottom) / (1 + (ec50 / x) ** hill)) for x in X.tolist()])


@pytest.mark.parametrize(("loss", "power", "count"), [("l2", 2, 6), ("l1", 1, 2)])
def test_the_loss_is_that_of_the_exact_curve(loss, power, count):
    fits = [phifit.fit("y = logistic4(x)", {"x": X, "y": y}, loss=loss) for y in LINES[:count]]
    assert any(np.isnan(fit.coef).any() for fit in fits)
    for fit, y in zip(fits, LINES, strict=False):
        assert_allclose(fit.objective, np.sum(np.abs(y - exact_logistic(fit.model.theta)) ** power), 1e-5)


def test_groups_and_single_fits_end_at_the_limit():
    """As `ec50` runs off, the logistic becomes a power with an offset."""
    data = {"g": np.arange(len(LINES)).repeat(X.size), "x": np.tile(X, len(LINES)), "y": LINES.ravel()}
    groups = phifit.fit_groups("y = logistic4(x)", data, by="g")
    running = np.isnan(groups.coef[:, 2])
    assert running.any()
    for y, together in zip(LINES[running], groups.predict(data).reshape(LINES.shape)[running], strict=True):
        alone, limit = (phifit.fit(f"y = {f}", {"x": X, "y": y}) for f in ("logistic4(x)", "power(x) + c"))
        assert_allclose([alone.objective, np.square(y - together).sum()], limit.objective, 1e-4)
