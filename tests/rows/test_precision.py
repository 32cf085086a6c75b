"""Float32's rounding is no variation, however the values were stored; exact small variation is."""

import numpy as np
import polars as pl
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
@pytest.mark.parametrize("unit", [1, 2.54])
def test_exact_small_variation_is_kept(size, step, unit):
    rng = np.random.default_rng(0)
    a, extra = size + step * rng.integers(0, size // 2 / step + 1e6, 200), rng.integers(0, 2, 200)
    fit = phifit.fit("y ~ a + b", {"a": unit * a, "b": unit * (a + step * extra), "y": extra})
    assert_allclose(fit.coef[1:] * step * unit, [-1, 1], 1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(0.01, 0), (1 / 3, 0), (1.8, 32), (1e9, 0), (1, -4)])
def test_a_difference_of_rates_in_other_units(scale, shift):
    data = pl.read_csv(shared("reference/bench/phillips.csv"))
    data = data.with_columns(pl.col("inf", "inf_1", "cinf") * scale + shift)
    with pytest.warns(PhifitWarning, match="cinf"):
        fit = phifit.fit("unem ~ inf + inf_1 + cinf", data)
    assert_allclose(fit.coef, [*phifit.fit("unem ~ inf + inf_1", data.drop_nulls()).coef, np.nan])


@pytest.mark.parametrize("rows", [100, 20_000])
@pytest.mark.parametrize(
    ("store", "convert"),
    [
        ("float64", lambda x: 2.54 * x),
        ("15 digits", lambda x: x / 7),
        ("9 digits", lambda x: x / 100),
        ("float64", lambda x: (x - x.mean()) / x.std()),
    ],
)
def test_a_sum_in_float32_is_redundant_in_other_units(store, convert, rows):
    data = summed(rows, lambda values: convert(STORED[store](values)), 2)
    with pytest.warns(PhifitWarning, match="redundant"):
        assert phifit.fit("y ~ a + b + c", data).aliased == ("c",)


def test_an_offset_does_not_magnify_the_rounding():
    x = np.random.default_rng(0).normal(size=500).astype(np.float32).astype(float) + 2.0**24
    assert_allclose(phifit.fit("y ~ x", {"x": x, "y": 3 * (x - 2.0**24)}).coef[1], 3)


@pytest.mark.parametrize("rows", [200, 50_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("terms", ["I(1/T) + log(T) + T", "I(1/T) + I(1/T**2) + I(1/T**3)"])
def test_functions_of_one_input_share_its_rounding(terms, dtype, rows):
    T = np.random.default_rng(0).uniform(290, 300, rows).astype(np.float32).astype(float)
    y = 1e4 * (1 / T - 1 / 295) + ((T - 295) / 3) ** 3
    fit = phifit.fit(f"y ~ {terms}", {"T": T.astype(dtype), "y": y})
    assert fit.aliased == ()
    assert np.std(fit.predict({"T": T}) - y) < 0.02


def test_levels_that_were_rounded_in_two_ways_are_not_more_levels():
    x = np.float32([1, 2, 3] * 10)
    x[::2] = np.nextafter(x[::2], np.float32(9))
    with pytest.warns(PhifitWarning, match="redundant"):
        assert phifit.fit("y ~ x + log(x) + I(1/x)", {"x": x, "y": np.arange(30.0)}).aliased == ("I(1/x)",)
