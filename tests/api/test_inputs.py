"""Missing values, bad input, and what a fit leaves alone."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit

X, Y = np.arange(12.0).reshape(6, 2) ** [1, 2], np.array([1.0, 3, 2, 5, 4, 6])


def with_value(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.mark.parametrize("n", [30, 150_000])
def test_missing_rows_are_left_out_and_named(n):
    rng = np.random.default_rng(0)
    inputs, y, weights = rng.normal(size=(n, 4)), rng.normal(size=n), np.ones(n)
    inputs[2, 1] = y[n - 1] = weights[5] = np.nan
    weights[7], inputs[7] = 0, np.inf
    before, good = inputs.copy(), np.setdiff1d(np.arange(n), [2, 5, 7, n - 1])
    fit = phifit.fit(inputs, y, weights=weights)
    assert_allclose(fit.coef, phifit.fit(inputs[good], y[good]).coef, rtol=1e-10)
    assert fit.n == n - 4
    assert f"3 rows were left out for a missing value: row 2, row 5, row {n - 1}." in fit.notes
    assert_array_equal(np.isnan(fit.predict(inputs[:4])), [False, False, True, False])
    assert_array_equal(inputs, before)


def test_masked_values_are_missing():
    masked = np.ma.masked_equal(with_value(Y, 1, -999), -999)
    assert_allclose(phifit.fit(X, masked).coef, phifit.fit(np.delete(X, 1, 0), np.delete(Y, 1)).coef)


def test_a_frame_as_x_keeps_its_names():
    frame = pd.DataFrame(X, columns=["y", "a b"])
    fit = phifit.fit(frame, Y)
    assert fit.names == ("Intercept", "y", "a b")
    assert_allclose(fit.predict(frame[["a b", "y"]]), phifit.fit(X, Y).predict(X))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X, Y * np.nan), {}, '6 have a missing value. There is no value in "y"'),
        ((X, Y[:5]), {}, "X has 6, y has 5"),
        ((with_value(X, (4, 1), np.inf), Y), {}, '"x1" is infinite .* row 4'),
        ((X, with_value(Y, 3, -np.inf)), {}, '"y" is infinite .* row 3'),
        ((X, Y), {"weights": with_value(Y, 2, -1)}, "weight at row 2 is -1"),
        ((X, Y), {"counts": with_value(Y, 2, np.inf)}, "count at row 2 is inf"),
        ((X, Y), {"weights": "w"}, "arrays have no names"),
        (([[1, 2], [3, "x"]], [1, 2]), {}, '"x" at row 1, column 1'),
        (([[1, 2], [3]], [1, 2]), {}, "differ in length"),
        ((X * 1j, Y), {}, "complex"),
        ((X, Y * 1e-200), {}, "other units"),
        ((X[None], Y), {}, "shape"),
        ((X, Y), {"loss": "q1.5"}, "1.5 is not strictly between"),
        ((X, Y), {"loss": "hubber"}, 'Did you mean "huber"'),
        ((X, Y), {"solver": "newton"}, "no solver"),
        ((X, Y), {"threads": 0}, "threads is 0"),
        ((X, Y), {"seed": None}, "seed is None"),
        ((X, Y), {"progress": "yes"}, "progress is 'yes'"),
        ((X, np.c_[Y, Y]), {"loss": "l1"}, "one by one"),
        ((X,), {}, "data is missing"),
        (({"x": Y, "y": Y}, "y ~ x"), {}, "formula comes first"),
        (("y ~ x", {"x": Y, "y": Y}), {"intercept": False}, "- 1"),
        (("y ~ temperture", {"temperature": Y, "y": Y}), {}, 'Did you mean "temperature"'),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(phifit.PhifitError, match=message):
        phifit.fit(*arguments, **options)


def test_predict_refuses_infinities_and_other_shapes():
    fit = phifit.fit(X, Y)
    assert fit.predict(X[0]) == fit.predict(X)[0]
    with pytest.raises(phifit.PhifitError, match="infinite"):
        fit.predict([[1, np.inf]])
    with pytest.raises(phifit.PhifitError, match="3 columns"):
        fit.predict(np.ones((2, 3)))


@pytest.mark.parametrize("n", [20, 100_000])
def test_changed_data_is_an_error(n):
    rng = np.random.default_rng(1)
    inputs, y = rng.integers(0, 4, (n, 3)).astype(float), rng.normal(size=n)
    inputs[:2, 0] = 2, 3
    fit = phifit.fit(inputs, y)
    inputs[:2, 0] = 3, 2
    with pytest.raises(phifit.PhifitError, match="changed"):
        fit.rows()


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_x_is_not_copied(loss):
    rng = np.random.default_rng(2)
    inputs, y = rng.normal(size=(500_000, 40)), rng.normal(size=500_000)
    phifit.fit(inputs[:50_000], y[:50_000], loss=loss, se=None)
    tracemalloc.start()
    phifit.fit(inputs, y, loss=loss, se=None, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6 + 3 * y.nbytes < inputs.nbytes


def test_importing_loads_nothing_heavy():
    code = "import sys, phifit; print(sorted({'numba', 'scipy', 'polars', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_times_finer_than_a_float64_are_warned_of():
    times = 1_700_000_000_123_456_789 + 10_000 * np.arange(6)
    for column in times, times.astype("datetime64[ns]"):
        with pytest.warns(phifit.PhifitWarning, match="last five digits"):
            phifit.fit("y ~ t", {"t": column, "y": Y})
    assert phifit.fit(1.7e9 + np.arange(6), Y).notes == ()
