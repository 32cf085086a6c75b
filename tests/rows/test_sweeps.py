"""Blocks, threads and what is built on sweeps."""

import multiprocessing
import operator
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import phifit
from phifit import progress
from phifit.api.inputs import open_inputs
from phifit.compiled.hashing import stream, uniform
from phifit.data import order_statistics as selection
from phifit.data.arrays import open_arrays
from phifit.data.threads import map_merge


@pytest.mark.parametrize("sparse", [False, True])
def test_block_products_match_the_dense_matrix(sparse):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(701, 6)) * (rng.random((701, 6)) < 0.4)
    y, v, coef, root = rng.normal(size=701), rng.normal(size=701), rng.normal(size=7), rng.normal(size=(7, 5))
    rows = open_inputs(scipy.sparse.csr_array(X) if sparse else X, y, weights=v**2).rows()
    [block] = rows.sweep(lambda block: [block])
    full = (np.c_[np.ones(701), X, y] - rows.basis.centre[0]) * rows.basis.centre[1]
    phi = full[:, :7]
    assert_array_equal(block.dense(), full)
    assert_array_equal(block.take(np.array([9, 3])).phi, phi[[9, 3]])
    assert_allclose(block.residuals(coef), full[:, 7] - phi @ coef, atol=1e-14)
    assert_allclose(block.transposed(v), phi.T @ v)
    assert_allclose(block.product(root), phi @ root, atol=1e-14)
    assert_allclose(block.squared_norms(root), ((phi @ root) ** 2).sum(axis=1))
    assert_allclose(block.gram(v), full.T * v @ full)
    assert_allclose(block.exact_gram().sum(axis=0), full.T * v**2 @ full)
    assert_array_equal(block.reweighted(None, 1.0 * (v > 0)).dense(), full[v > 0])


def test_merges_keep_order_and_the_first_error_wins():
    assert map_merge(lambda k: [k], range(200), lambda a, b: a + b, 4) == list(range(200))
    with pytest.raises(KeyError, match="50"):
        map_merge(lambda k: k if k < 50 else {}[k], range(200), max, 4)


def values_and_counts(chunk):
    return chunk.columns["v"], chunk.columns.get("c")


@pytest.mark.parametrize("levels", [[0.5], [0, 0.01, 0.3, 0.5, 0.77, 1]])
@pytest.mark.parametrize("kind", ["smooth", "ties", "sorted", "two values", "misleading"])
@pytest.mark.parametrize("n", [1, 10, 300_000])
def test_quantiles_are_those_of_the_repeated_values(n, kind, levels, monkeypatch):
    monkeypatch.setattr(selection, "HELD", 1)
    monkeypatch.setattr(selection, "WHOLE", 2000)
    monkeypatch.setattr(selection, "SKETCH", 20)
    rng = np.random.default_rng(n)
    v, c = rng.standard_cauchy(n), rng.integers(1, 4, n)
    v[:: selection.STRIDE] += 1e3 * (kind == "misleading")
    v = {"misleading": v, "smooth": v, "ties": v.round(), "sorted": np.sort(v), "two values": np.sign(v)}[
        kind
    ]
    plain = selection.weighted_quantiles(open_arrays({"v": v}), values_and_counts, levels)
    counted = selection.weighted_quantiles(open_arrays({"v": v, "c": c}), values_and_counts, levels)
    assert_allclose(plain, np.quantile(v, levels), rtol=1e-9)
    assert_allclose(counted, np.quantile(np.repeat(v, c), levels), rtol=1e-9)


def test_hashed_numbers_are_uniform_and_independent_between_streams():
    positions = np.arange(100_000)
    keys = stream(0, "a"), stream(1, "a"), stream(0, "b")
    draws = np.array([uniform(positions, key) for key in keys])
    assert np.abs(np.sort(draws) - positions / 100_000).max() < 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.02
    assert_array_equal(uniform(positions[500:600], keys[0]), draws[0, 500:600])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_forks_and_joblib_give_the_same_fits():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60_000, 4))
    y = X[:, 0] + rng.standard_t(3, 60_000)
    jobs = [partial(phifit.fit, X, y, loss=loss, se=None) for loss in ("l2", "l1", "huber", "mm") * 2]
    expected = [job().coef for job in jobs]
    with threadpool_limits(2), ThreadPoolExecutor(8) as pool:
        blas = [library["num_threads"] for library in threadpool_info()]
        assert_array_equal([fit.coef for fit in pool.map(operator.call, jobs)], expected)
        assert [library["num_threads"] for library in threadpool_info()] == blas
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert_array_equal([fit.coef for fit in pool.map_async(operator.call, jobs).get(120)], expected)
    fits = joblib.Parallel(2, timeout=300)(joblib.delayed(job)() for job in jobs)
    assert_array_equal([fit.coef for fit in fits], expected)


@pytest.mark.parametrize(
    ("wanted", "patience", "shown"), [(True, 0, True), (True, 99, False), (None, 0, False)]
)
def test_the_bar_shows_only_for_long_work_that_is_watched(wanted, patience, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    phifit.fit(np.arange(300_000.0), np.ones(300_000), progress=wanted)
    captured = capsys.readouterr()
    assert (captured.out, "Sweep" in captured.err) == ("", shown)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_fork_after_polars_has_run_does_not_hang(tmp_path):
    rng, n = np.random.default_rng(2), 200_000
    frame = pl.DataFrame({"x": rng.normal(size=n), "y": rng.normal(size=n), "g": rng.choice(["a", "b"], n)})
    frame = frame.with_columns(h=pl.col("g").reverse().cast(pl.Categorical), t=pl.int_range(n).cast(pl.Date))
    frame.write_csv(tmp_path / "data.csv")
    frame.write_parquet(tmp_path / "data.parquet")
    jobs = [
        partial(phifit.fit, "y ~ .", data)
        for data in (frame, tmp_path / "data.csv", tmp_path / "data.parquet")
    ]
    expected = [job().coef for job in jobs]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for job, coef in zip(jobs[:2], expected, strict=False):
            assert_allclose(pool.apply_async(job).get(30).coef, coef, rtol=1e-10)
        with pytest.raises(phifit.PhifitError, match="spawn"):
            pool.apply_async(jobs[2]).get(30)
