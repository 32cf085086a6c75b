"""What Huber and MM fits have in common: invariances, exact fits and clustered errors."""

import numpy as np
import polars as pl
import pytest

import phifit
from phifit import Huber

pytestmark = pytest.mark.parametrize("loss", ["huber", Huber(scale="mad"), "mm"], ids=["joint", "mad", "mm"])


def contaminated(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    return rng, X, 1 + X @ [1, 2, 3] + rng.standard_normal(n) + 30 * (rng.random(n) < 0.1)


def assert_same(left, right, rtol=1e-9):
    np.testing.assert_allclose([*left.coef, left.scale], [*right.coef, right.scale], rtol=rtol)
    np.testing.assert_allclose(left.se, right.se, rtol=rtol)


def test_counts_repeat_rows(loss):
    rng, X, y = contaminated(80, 0)
    counts, weights = rng.integers(0, 4, 80), rng.lognormal(size=80)
    repeated = phifit.fit(X.repeat(counts, 0), y.repeat(counts), loss=loss, weights=weights.repeat(counts))
    assert_same(phifit.fit(X, y, loss=loss, counts=counts, weights=weights), repeated)


def test_weights_scale_rows(loss):
    rng, X, y = contaminated(150, 1)
    roots = rng.lognormal(0, 0.5, 150)
    scaled = phifit.fit(np.c_[np.ones(150), X] * roots[:, None], y * roots, loss=loss, intercept=False)
    assert_same(phifit.fit(X, y, loss=loss, weights=roots**2), scaled)


def test_units_and_order_do_not_matter(loss):
    rng, X, y = contaminated(150, 2)
    order, units = rng.permutation(150), np.array([1e-7, 1.0, 1e9])
    plain = phifit.fit(X, y, loss=loss)
    moved = phifit.fit((X + 100)[order] * units, 1e-20 * (y[order] - 500), loss=loss)
    np.testing.assert_allclose(moved.coef[1:] * units * 1e20, plain.coef[1:], rtol=1e-9)
    np.testing.assert_allclose(moved.se[1:] * units * 1e20, plain.se[1:], rtol=1e-9)


def test_threads_and_sources_do_not_matter(loss, tmp_path):
    _, X, y = contaminated(150_000, 3)
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y}).sort("y")
    frame.write_parquet(path := tmp_path / "rows.parquet", row_group_size=11_111)
    one, two = (phifit.fit("y ~ .", frame, loss=loss, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.coef, two.coef)
    assert_same(phifit.fit("y ~ .", path, loss=loss), one, rtol=1e-10)


def test_a_redundant_column_changes_nothing(loss):
    _, X, y = contaminated(100, 4)
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(np.c_[X[:, :2], X[:, 0] - X[:, 1], X[:, 2]], y, loss=loss)
    plain = phifit.fit(X, y, loss=loss)
    np.testing.assert_allclose(fit.coef, np.insert(plain.coef, 3, np.nan), rtol=1e-9)
    np.testing.assert_allclose(fit.se, np.insert(plain.se, 3, np.nan), rtol=1e-9)


def test_most_points_on_a_line(loss):
    x = np.arange(1.0, 10)
    fit = phifit.fit(x, np.r_[2 * x[:-1] + 1, 100], loss=loss)
    assert (*fit.coef, fit.scale, fit.se) == (1, 2, 0, None)
    assert any("exactly through 8 of the 9 rows" in note for note in fit.notes)
    assert fit.outliers()["row"].to_list() == [8]


@pytest.mark.parametrize("n", [200, 10_000])
def test_a_plane_through_most_rows_or_mostly_zeros(loss, n):
    _, X, y = contaminated(n, 5)
    off = np.arange(n) < n // 10
    for truth in np.array([0.1, 0.2, 0.3, 0.7]), np.zeros(4):
        fit = phifit.fit(X, np.where(off, y, truth[0] + X @ truth[1:]), loss=loss)
        np.testing.assert_allclose(fit.coef, truth, atol=1e-14)
        assert fit.scale == 0
        np.testing.assert_array_equal(fit.rows()["outlier"], off)


@pytest.mark.parametrize("value", [0.0, 7.1])
def test_constant_y(loss, value):
    fit = phifit.fit(np.arange(9.0), np.full(9, value), loss=loss)
    assert (*fit.coef, fit.scale, fit.objective) == (value, 0, 0, 0)
    assert any("every row" in note for note in fit.notes)


def test_as_many_rows_as_coefficients(loss):
    fit = phifit.fit([1.0, 2.0], [3.0, 5.0], loss=loss)
    assert (*fit.coef, fit.se) == (1, 2, None)


def test_normalised_counts_are_refused(loss):
    _, X, y = contaminated(50, 6)
    with pytest.raises(phifit.PhifitError, match="counts add up to 1,"):
        phifit.fit(X, y, loss=loss, counts=np.full(50, 0.02))


def test_clustered_errors_match_the_spread_of_the_estimates(loss):
    rng, cluster, slopes, errors = np.random.default_rng(7), np.arange(400) // 5, [], []
    for _ in range(150):
        x, noise = rng.standard_normal((2, 80))[:, cluster] + 0.3 * rng.standard_normal((2, 400))
        fit = phifit.fit(x, x + noise, loss=loss, cluster=cluster)
        slopes.append(fit.coef[1])
        errors.append(fit.se[1])
    assert np.mean(errors) == pytest.approx(np.std(slopes), rel=0.17)


def test_repeats_of_as_many_rows_as_coefficients_are_an_exact_fit(loss):
    rng, counts = np.random.default_rng(3), np.array([2, 4, 1, 3])
    for _ in range(10):
        data = {"t": 1.7e9 + 1000 * rng.standard_normal(4), "y": rng.standard_normal(4)}
        repeated = {name: values.repeat(counts) for name, values in data.items()}
        assert phifit.fit("y ~ poly(t, 3)", data, loss=loss, counts=counts).scale == 0
        assert phifit.fit("y ~ poly(t, 3)", repeated, loss=loss).scale == 0


@pytest.mark.parametrize("seed", range(4))
def test_tiny_errors_on_the_other_rows_do_not_hide_an_exact_fit(loss, seed):
    rng = np.random.default_rng(seed)
    X, off = rng.standard_normal((60, 2)), np.arange(60) < 6
    fit = phifit.fit(X, 1 + X @ [2.0, -1.0] + 1e-10 * off * rng.standard_normal(60), loss=loss)
    assert fit.scale == 0 and "exact_fit" in [note.code for note in fit.notes]
    np.testing.assert_allclose(fit.coef, [1, 2, -1], rtol=1e-14)
