"""Under equality constraints, the errors are those of the model in which they are solved for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit

RNG = np.random.default_rng(7)
A, B, C, NOISE = RNG.normal(size=(4, 300))
DATA = {"a": A + 50, "b": B * 1e3, "c": C, "g": np.arange(300) % 15, "y": A + 2 * C + NOISE * (1 + C**2)}
METHODS = [{}, {"se": "HC3"}, {"se": "HAC"}, {"se": "CR2", "cluster": "g"}, {"se": "bootstrap"}]


@pytest.mark.parametrize("options", [*METHODS, {"loss": "e0.8"}, {"loss": "l1", "se": "ker"}], ids=str)
def test_tied_and_fixed_coefficients_have_the_smaller_models_errors(options, tmp_path):
    held = phifit.fit("y ~ a + b + c", DATA, constraints=["2*a == c", "b == 0.001", "a >= -9"], **options)
    small = phifit.fit("I(y - 0.001*b) ~ I(a + 2*c)", DATA, **options)
    held.save(tmp_path / "model.json")
    for fit in held, phifit.load(tmp_path / "model.json"):
        assert_allclose(fit.se, small.se[[0, 1, 1, 1]] * [1, 1, 0, 2], rtol=1e-6)
        assert_allclose(fit.table()["p_value"][:2], small.table()["p_value"], rtol=1e-4)
        assert np.isnan(fit.table()["p_value"][2])
    reach = [(band := fit.interval(DATA))["upper"] - band["fit"] for fit in (held, small)]
    assert_allclose(*reach, rtol=1e-6)


def test_a_constraint_may_identify_the_model():
    data = DATA | {"u": 1.0 * (C > 0), "v": 1.0 * (C <= 0)}
    held, small = phifit.fit("y ~ u + v", data, constraints="u + v == 0"), phifit.fit("y ~ I(u - v)", data)
    assert_allclose(held.se, small.se[[0, 1, 1]], rtol=1e-9)


@pytest.mark.parametrize("hypothesis", ["b = 0", "2*a = c", "2*a - c + b = 1"])
def test_what_the_constraints_decide_has_no_test(hypothesis):
    fit = phifit.fit("y ~ a + b + c", DATA, constraints=["2*a == c", "b == 0.001"])
    with pytest.raises(phifit.PhifitError, match="constraints"):
        fit.test(hypothesis)


def test_with_every_coefficient_fixed_the_errors_are_zero():
    assert phifit.fit("y ~ c", DATA, constraints=["Intercept == 0", "c == 2"]).se.tolist() == [0, 0]


def test_an_inequality_that_binds_still_leaves_none():
    assert phifit.fit("y ~ a + c", DATA, constraints=["a == 1", "c <= 0"]).se is None
