"""A kernel fit's intervals and outliers."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

import phifit
from phifit import PhifitError, fit_kernel
from phifit.inference.kernel import held_out, outliers, posterior
from phifit.solvers.kernel import solve


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return x, np.sin(6 * x) + 0.3 * rng.standard_normal(n)


def covered(ends, values):
    return np.mean((ends["lower"].to_numpy() <= values) & (values <= ends["upper"].to_numpy()))


@pytest.fixture
def few_held(monkeypatch):
    """Treat a few thousand rows as too many to hold, and a few hundred as too many to factorise."""
    monkeypatch.setattr(solve, "HELD_ROWS", 1_200)
    for module in held_out, outliers, posterior:
        monkeypatch.setattr(module, "DENSE_SITES", 200)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_band_has_the_shape_of_a_gaussian_process(intercept):
    (x, y), new = sample(40), np.linspace(-1, 2, 30)
    w = np.random.default_rng(1).uniform(0.5, 2, 40)
    options = {"bandwidth": 0.4, "strength": 0.01, "standardize": False, "intercept": intercept}
    ends = fit_kernel(x, y, kernel="matern", weights=w, **options).interval(new)
    covariance = Matern(0.4, nu=1.5) + ConstantKernel(1e6 if intercept else 1e-12)
    process = GaussianProcessRegressor(covariance, alpha=0.01 * w.sum() / w, optimizer=None)
    mean, deviation = process.fit(x[:, None], y).predict(new[:, None], return_std=True)
    ratios = (ends["upper"] - ends["fit"]).to_numpy() / deviation
    assert ends["fit"].to_numpy() == pytest.approx(mean, abs=1e-5)
    assert ratios == pytest.approx(ratios[0], rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"bandwidth": 0.8, "strength": 1e-3}])
def test_intervals_cover(options):
    new, readings = sample(1_000, 99)
    fits = [fit_kernel(*sample(100, seed), **options) for seed in range(12)]
    assert 0.93 < np.mean([covered(fit.interval(new, "prediction"), readings) for fit in fits]) < 0.97
    assert 0.88 < np.mean([covered(fit.interval(new), np.sin(6 * new)) for fit in fits]) < 0.995
    assert sum(len(fit.outliers()) > 0 for fit in fits) <= 2


@pytest.mark.parametrize("rule", [{"weights": "1/(0.05 + x)**2"}, {"sigma": "0.05 + x"}])
def test_prediction_intervals_follow_the_weights(rule):
    rng = np.random.default_rng(0)
    x = rng.random(2_300)
    table = pl.DataFrame({"x": x, "y": np.sin(6 * x) + (0.05 + x) * rng.standard_normal(len(x))})
    fit = fit_kernel("y ~ x", table[:300], **rule)
    for part in table[300:].filter(pl.col("x") < 0.3), table[300:].filter(pl.col("x") > 0.7):
        assert 0.91 < covered(fit.interval(part, "prediction"), part["y"].to_numpy()) < 0.98


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_file_too_large_to_hold_has_intervals_and_outliers(few_held, tmp_path, loss):
    (x, y), (new, readings) = sample(3_000), sample(1_000, 1)
    y[[5, 2_500]] += 2.5
    pl.DataFrame({"x": x, "y": y}).write_csv(path := tmp_path / "rows.csv")
    fit = fit_kernel("y ~ x", pl.scan_csv(path), loss=loss)
    assert "landmarks" in fit.solution.method
    assert fit.outliers()["row"].to_list() == [5, 2_500]
    assert 0.92 < covered(fit.interval({"x": new}, "prediction"), readings) < 0.98
    assert np.abs(fit.predict({"x": new}) - np.sin(6 * new)).mean() < 0.03


def test_a_robust_fit_of_a_dask_frame_is_that_of_its_rows():
    frames = pytest.importorskip("dask.dataframe")
    table = pl.DataFrame(dict(zip("xy", sample(300), strict=True))).to_pandas()
    spread, whole = (fit_kernel("y ~ x", d, loss="huber") for d in (frames.from_pandas(table, 3), table))
    assert spread.interval(table).to_numpy() == pytest.approx(whole.interval(table).to_numpy(), abs=1e-6)


def test_a_saved_model_keeps_its_loss_bandwidths_and_intervals(tmp_path):
    X = np.random.default_rng(0).random((60, 2))
    fit = fit_kernel(X, sample(60)[1] + 3 * X[:, 0], loss=phifit.Huber(k=2))
    ends = fit.interval(X, "prediction")
    fit.save(path := tmp_path / "model.json")
    for copy in phifit.load(path), pickle.loads(pickle.dumps(fit)):
        assert copy.interval(X, "prediction").equals(ends)
        assert (copy.loss, copy.to_dict()) == (fit.loss, fit.to_dict())
    saved = json.loads(path.read_text())
    saved["result"]["posterior"]["noise"].pop()
    path.write_text(json.dumps(saved))
    with pytest.raises(PhifitError, match="damaged"):
        phifit.load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_file_has_no_intervals_and_says_so(version):
    fit = phifit.load(Path(__file__).parents[1] / f"results/saving/saved/v{version}-kernel.json")
    assert (fit.loss.name, fit.has_interval(), set(fit.bandwidths.values())) == ("l2", False, {fit.bandwidth})
    with pytest.raises(PhifitError, match="Fit it again"):
        fit.band()


def test_a_quantile_has_no_prediction_interval():
    with pytest.raises(PhifitError, match="no prediction interval"):
        fit_kernel(*sample(40), loss="q0.7").interval([0.5], "prediction")


@pytest.mark.parametrize(("fitting", "formula"), [(fit_kernel, "y ~ x"), (phifit.fit, "y ~ s(x)")])
def test_slopes_cover_at_a_steep_end_and_stay_sharp_inside(fitting, formula, tmp_path):
    rng, at, errors, reaches = np.random.default_rng(0), np.array([0.1, 5.0]), [], []
    for _ in range(20):
        x = rng.uniform(0, 10, 120)
        fit = fitting(formula, {"x": x, "y": np.log1p(x) + 0.1 * rng.standard_normal(120)})
        table = pl.concat([fit.slope("x", at), fit.slope("x")])
        errors.append(table["estimate"].to_numpy() - [*1 / (1 + at), np.mean(1 / (1 + x))])
        reaches.append((table["upper"] - table["estimate"]).to_numpy())
    assert (np.mean(np.abs(errors) < reaches, axis=0) >= 0.85).all()
    assert (np.median(reaches, axis=0) < 4 * np.sqrt(np.mean(np.square(errors), axis=0))).all()
    fit.save(path := tmp_path / "model.json")
    assert phifit.load(path).slope("x", at)["se"].to_numpy() == pytest.approx(table["se"][:2].to_numpy())


@pytest.mark.parametrize("loss", ["l1.5", "q0.8"])
def test_counts_give_the_band_of_repeated_rows(loss):
    rng = np.random.default_rng(0)
    x, counts = rng.random(20), rng.integers(1, 5, 20)
    y = np.sin(4 * x) + x * rng.standard_normal(20) / 2
    counted = fit_kernel(x, y, loss=loss, counts=counts).interval(x).to_numpy()
    repeated = fit_kernel(x.repeat(counts), y.repeat(counts), loss=loss).interval(x).to_numpy()
    assert counted == pytest.approx(repeated, abs=1e-4)


def test_slopes_cover_inside_noisy_data():
    covered, at = [], np.array([1.3, 2.0, 2.5])
    for rng in map(np.random.default_rng, range(40)):
        x = rng.uniform(0, 5, 100)
        table = fit_kernel("y ~ x", {"x": x, "y": np.arcsinh(x) + rng.normal(0, 0.3, 100)}).slope("x", at)
        covered.append(abs(table["estimate"].to_numpy() - 1 / np.hypot(1, at)) < 2 * table["se"].to_numpy())
    assert np.mean(covered) > 0.88
