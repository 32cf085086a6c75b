"""Float32's rounding is no variation, however the values were stored; exact small variation is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import shared

import phifit
from phifit.errors import PhifitWarning

STORED = {
    "float64": lambda values: values.astype(float),
    "15 digits": lambda values: np.array([float(f"{value:.15g}") for value in values.tolist()]),
    "9 digits": lambda values: np.array([float(f"{value:.9g}") for value in values.tolist()]),
    "shortest": lambda values: np.array([float(str(value)) for value in values]),
}


def summed(rows, store, offset=0):
    rng = np.random.default_rng(rows)
    a, b = (offset + rng.normal(size=(2, rows))).astype(np.float32)
    return {"a": store(a), "b": store(b), "c": store(a + b), "y": a + rng.normal(size=rows)}


def test_a_difference_of_rates():
    path = shared("reference/bench/phillips.csv")
    with pytest.warns(PhifitWarning, match="cinf"):
        fit = phifit.fit("unem ~ inf + inf_1 + cinf", path)
    assert_allclose(fit.coef, [*phifit.fit("unem ~ inf + inf_1", path).coef, np.nan])


@pytest.mark.parametrize("store", STORED.values(), ids=STORED)
@pytest.mark.parametrize(("rows", "offset"), [(50, 0), (20_000, 0), (20_000, 1000)])
def test_a_sum_in_float32_is_redundant(store, rows, offset):
    data = summed(rows, store, offset)
    for arguments in ("y ~ a + b + c", data), (np.column_stack([data[name] for name in "abc"]), data["y"]):
        with pytest.warns(PhifitWarning, match="redundant"):
            fit = phifit.fit(*arguments)
        assert_allclose(fit.coef, [*phifit.fit("y ~ a + b", data).coef, np.nan], 1e-7)
    assert np.isfinite(fit.predict(arguments[0])).all()


@pytest.mark.parametrize("options", [{"loss": "l1"}, {"loss": "huber"}, {"penalty": phifit.Ridge(0)}])
def test_under_other_objectives(options):
    with pytest.warns(PhifitWarning, match="redundant"):
        assert phifit.fit("y ~ a + b + c", summed(50, STORED["float64"]), **options).aliased == ("c",)


def test_in_groups():
    with pytest.warns(PhifitWarning, match="redundant"):
        groups = phifit.fit_groups("y ~ a + b + c", summed(60, STORED["float64"]), by=np.arange(60) % 3)
    assert np.isnan(groups.coef).tolist() == [[False, False, False, True]] * 3


@pytest.mark.parametrize(
    ("size", "step"), [(2**23, 1), (2**30, 128), (2**21, 0.25), (2**10, 2**-8), (1, 1e-7), (1000, 1e-9)]
)
def test_exact_small_variation_is_kept(size, step):
    rng = np.random.default_rng(0)
    a, extra = size + step * rng.integers(0, size // 2 / step + 1e6, 200), rng.integers(0, 2, 200)
    fit = phifit.fit("y ~ a + b", {"a": a, "b": a + step * extra, "y": extra})
    assert_allclose(fit.coef[1:] * step, [-1, 1], 1e-3)
