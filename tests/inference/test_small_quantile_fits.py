"""Intervals where a quantile has few rows beyond it, and the test of equal slopes."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import phifit
from tests.inference.test_dependent_errors import DATA, MODEL


def line(seed, size=60):
    rng = np.random.default_rng(seed)
    return (x := rng.uniform(0, 4, size)), 1 + 2 * x + rng.standard_normal(size)


def test_the_ninth_decile_of_sixty_rows_is_covered():
    tables = [phifit.fit(*line(seed), loss="q0.9").columns() for seed in range(120)]
    truth = [1 + ndtri(0.9), 2]
    estimate, se, lower, upper = (
        np.array([one[name] for one in tables]) for name in ("estimate", "se", "lower", "upper")
    )
    assert ((lower < truth) & (truth < upper)).mean() >= 0.9
    assert_allclose(se.mean(axis=0), estimate.std(axis=0), rtol=0.3)


def test_a_median_with_three_rows_a_term_has_errors_near_those_of_refitting():
    X = np.random.default_rng(0).standard_normal((32, 11))
    auto, refitted = (phifit.fit(X[:, 1:], X[:, 0], loss="l1", se=se) for se in ("auto", "bootstrap"))
    assert auto.errors.method == "bootstrap" and auto.has_interval()
    assert_allclose(auto.se, refitted.se * np.sqrt(21 / 33), rtol=0.25)


def test_units_order_counts_and_sources_do_not_matter():
    def se(x, y, **options):
        return phifit.fit(x, y, loss="q0.9", **options).se

    (x, y), twice = line(0, 30), np.r_[0:30, 0:15]
    assert se(7 - x[::-1] * 1e3, y[::-1] * 1e-6 + 1)[1] == pytest.approx(se(x, y)[1] * 1e-9, rel=1e-6)
    assert_allclose(se(da.from_array(x, 8), da.from_array(y, 8)), se(x, y), rtol=1e-6)
    assert_allclose(se(x, y, counts=np.bincount(twice)), se(x[twice], y[twice]), rtol=1e-6)
    assert_allclose(se(x, y, weights=np.full(30, 1e6)), se(x, y), rtol=1e-6)


def test_one_wild_value_does_not_set_the_errors():
    x, y = line(1)
    for row in range(0, 60, 6):
        if 1 < x[row] < 3:
            assert (phifit.fit(x, np.where(np.arange(60) == row, 1e15, y), loss="q0.9").se < 3).all()


@pytest.mark.parametrize("weight", [1e2, 1e8, 1e20, 1e32])
@pytest.mark.parametrize("se", ["auto", "nid"])
def test_rows_that_pin_the_fit_leave_no_errors(weight, se):
    x, y = line(4, 200)
    for heavy in 1, 2:
        fit = phifit.fit(
            x, y, loss="l1", se=se, weights=np.where(np.arange(200) < heavy, weight * heavy**4, 1)
        )
        assert fit.se is None and "outweigh" in fit.errors.notes[0]
    many = phifit.fit(x, y, loss="l1", se=se, weights=np.where(np.arange(200) < 60, weight, 1))
    assert_allclose(many.se, phifit.fit(x[:60], y[:60], loss="l1", se=se).se, rtol=0.4)


def test_copies_in_one_cluster_add_nothing():
    x, y = line(2, 30)
    once = phifit.fit(x, y, loss="q0.9", cluster=np.arange(30))
    copied = phifit.fit(x.repeat(3), y.repeat(3), loss="q0.9", cluster=np.arange(30).repeat(3))
    assert_allclose(copied.se, once.se, rtol=0.03)


def test_the_statistic_of_equal_slopes_is_that_of_rs_anova():
    fan = phifit.fit_quantiles(MODEL, DATA, [0.25, 0.5, 0.75], se="nid")
    assert (fan.test_slopes().statistic, fan.test_slopes().df1) == (pytest.approx(2.907667269), 4)
    assert fan.test_slopes("a").statistic == pytest.approx(4.0303239015)


@pytest.mark.parametrize("options", [{}, {"se": "bootstrap"}, {"cluster": np.arange(600) % 100}])
def test_equal_slopes_are_rejected_only_where_the_spread_grows(options):
    x, y = line(3, 600)
    p_values = [
        phifit.fit_quantiles(x, values, [0.25, 0.75], **options).test_slopes().p_value
        for values in (y, (y - 1 - 2 * x) * (1 + x))
    ]
    assert p_values[0] > 0.05 > 1e-3 > p_values[1]


@pytest.mark.parametrize(
    ("formula", "levels", "options", "words"),
    [
        (MODEL, [0.5], {}, "0 differences"),
        ("y = p*exp(k*a/9)", [0.3, 0.6], {}, "linear model"),
        ("y ~ a - 1", [0.3, 0.6], {}, "no intercept"),
        (MODEL, [0.3, 0.6], {"se": None}, "se=None"),
        (MODEL, [0.3, 0.6], {"se": "HAC"}, "between levels"),
    ],
)
def test_slopes_that_cannot_be_compared_are_refused(formula, levels, options, words):
    with pytest.raises(phifit.PhifitError, match=words):
        phifit.fit_quantiles(formula, DATA, levels, **options).test_slopes()


def test_a_coefficient_that_few_rows_decide_has_fewer_degrees_of_freedom():
    x, y = line(0, 500)
    even, skewed = (phifit.fit(values, y - 2 * x, loss="q0.99").df_terms for values in (x, np.exp(x * x / 2)))
    assert skewed[1] < 0.7 * min(skewed[0], even[1])
    assert phifit.fit(1e6 + 1e-3 * x, y, loss="q0.99").df_terms[1] == pytest.approx(even[1], rel=1e-5)
