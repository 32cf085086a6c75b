"""A column that is a combination of others but for float32's rounding must not be fitted to that rounding."""

import numpy as np
import pytest

import phifit

LOSSES = "l2", "huber", "l1", "linf"
pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


def fitted(loss, constraints=(), formula="y ~ a + b + change"):
    a, b, noise = np.random.default_rng(0).normal(4, 3, (3, 55))
    columns = {"a": a, "b": b, "change": a - b, "y": 0.5 * a + 0.3 * b + noise}
    data = {name: np.float32(values).astype(float) for name, values in columns.items()}
    return phifit.fit(formula, data, loss=loss, constraints=constraints)


@pytest.mark.parametrize("constraint", ["Intercept <= 100", "Intercept <= 2", "a + b == 2"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_constraint_that_does_not_decide_it_leaves_it_redundant(loss, constraint):
    fit = fitted(loss, constraint)
    assert np.isnan(fit.coef[3])
    np.testing.assert_allclose(fit.coef[:3], fitted(loss, constraint, "y ~ a + b").coef, rtol=1e-7)


@pytest.mark.parametrize("constraint", ["a >= 0.5", "a <= 100", "sum(slopes) <= 100"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_limit_on_one_side_is_refused(loss, constraint):
    with pytest.raises(phifit.PhifitError, match='"change"') as caught:
        fitted(loss, constraint)
    assert caught.value.code == "undecided_column"


def test_limits_on_both_sides_leave_a_tie_if_they_need_the_column():
    assert np.isnan(fitted("l2", "-100 <= slopes <= 100").coef[3])
    fit = fitted("l2", "0.01 <= slopes <= 100")
    assert fit.solution.unique is False
    assert fit.objective == pytest.approx(fitted("l2").objective, rel=1e-4)
