"""Kernel fits against a dense solve of the bordered system, with scikit-learn's kernel matrices."""

import json
import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.metrics import pairwise
from support import shared

import phifit
from phifit import PhifitError, fit_kernel
from phifit.solvers.kernel import landmarks as kernel_landmarks
from phifit.solvers.kernel import solve as choice

MATRICES = {
    "rbf": lambda a, b, h: RBF(h)(a, b),
    "matern0.5": lambda a, b, h: Matern(h, nu=0.5)(a, b),
    "matern": lambda a, b, h: Matern(h, nu=1.5)(a, b),
    "matern2.5": lambda a, b, h: Matern(h, nu=2.5)(a, b),
    "laplacian": lambda a, b, h: pairwise.laplacian_kernel(a, b, 1 / h),
    "polynomial": lambda a, b, h: pairwise.polynomial_kernel(a, b, 3, 1 / h**2),
    "polynomial4": lambda a, b, h: pairwise.polynomial_kernel(a, b, 4, 1 / h**2),
    "linear": lambda a, b, h: a @ b.T,
}


def dense(
    X, y, new, kernel="rbf", bandwidth=1.0, strength=1e-3, weights=None, standardize=True, intercept=True
):
    """Predictions at `new`, and the objective."""
    n, w = len(y), np.ones(len(y)) if weights is None else weights
    if standardize:
        mean = np.average(X, axis=0, weights=w)
        deviation = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=w))
        shift = mean if intercept or kernel != "linear" else 0.0
        X, new = (X - shift) / deviation, (new - shift) / deviation
    K = MATRICES[kernel](X, X, bandwidth)
    system = np.block([[K + np.diag(strength * w.sum() / w), np.ones((n, 1))], [np.ones(n), 0.0]])
    solved = np.linalg.solve(system[: n + intercept, : n + intercept], np.append(y, 0.0)[: n + intercept])
    alpha, offset = solved[:n], solved[n:].sum()
    objective = np.average((y - K @ alpha - offset) ** 2, weights=w) / 2 + strength * alpha @ K @ alpha / 2
    return MATRICES[kernel](new, X, bandwidth) @ alpha + offset, objective


def curved(n, p, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5
    return X, 5 + np.sin(2 * X[:, 0]) + X[:, -1] ** 2 / 3 + noise * rng.standard_normal(n)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture
def landmarks(monkeypatch):
    """Treat a few thousand rows as too many to hold."""
    monkeypatch.setattr(choice, "HELD_ROWS", 600)
    monkeypatch.setattr(kernel_landmarks, "FEWEST_CENTRES", 400)
    monkeypatch.setattr(kernel_landmarks, "MOST_CENTRES", 400)


def test_close_points_among_many_inputs_keep_their_digits():
    X, y = curved(60, 64)
    X[30:] = X[:30] + 1e-9 * X[30:]
    options = {"kernel": "matern0.5", "bandwidth": 5.0, "strength": 1e-7}
    assert fit_kernel(X, y, **options).predict(X) == pytest.approx(dense(X, y, X, **options)[0], abs=1e-8)


def test_a_wide_sparse_matrix_is_held_in_part(monkeypatch):
    monkeypatch.setattr(choice, "HELD_CELLS", 60 * 200)
    X = sparse.random_array((900, 60), density=0.05, format="csr", random_state=0)
    y = X @ np.arange(60.0)
    fit = fit_kernel(X, y, bandwidth=200.0, strength=1e-4)
    error = rms(fit.predict(X) - dense(X.toarray(), y, X.toarray(), "rbf", 200.0, 1e-4)[0]) / y.std()
    assert len(fit.model.coef) < 900
    assert error < 2 * fit.solution.gap < 0.01


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_are_standardised_or_refused(unit):
    X, y = curved(50, 2)
    assert fit_kernel(X * unit, y).predict(X * unit) == pytest.approx(fit_kernel(X, y).predict(X))
    with pytest.raises(PhifitError, match="standardize=True"):
        fit_kernel(X * unit, y, standardize=False)


def test_an_offset_in_y_is_not_shrunk():
    y = 1000 + np.array([0, 1, 0, -1, 0])
    fit = fit_kernel(np.arange(5), y, bandwidth=1, strength=0.02, standardize=False)
    assert fit.predict([1, 3, 10]) == pytest.approx([1000.844302038, 999.155697962, 1000.000000013], abs=1e-9)


@pytest.mark.parametrize("kernel", MATRICES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("n", "p"), [(3, 6), (300, 5), (40, 50)])
def test_small_fits_match_the_dense_solve(kernel, intercept, standardize, n, p):
    (X, y), new = curved(n, p), 2 * curved(40, p, 1)[0]
    options = {"kernel": kernel, "strength": 1e-3, "intercept": intercept, "standardize": standardize}
    options |= {"weights": np.random.default_rng(2).lognormal(size=n)}
    options |= {} if kernel == "linear" else {"bandwidth": 1.7}
    fit, (expected, objective) = fit_kernel(X, y, **options), dense(X, y, new, **options)
    assert np.abs(fit.predict(new) - expected).max() < 1e-7 * y.std()
    assert fit.objective == pytest.approx(objective, rel=1e-7)
    assert fit.solution.converged


@pytest.mark.parametrize(
    ("kernel", "p", "bandwidth", "strength"),
    [
        ("rbf", 2, 1.0, 1e-8),
        ("rbf", 8, 2.0, 1e-6),
        ("rbf", 30, 5.0, 1e-4),
        ("matern2.5", 60, 9.0, 1e-5),
        ("rbf", 3, 0.01, 1e-4),
        ("laplacian", 2, 2.0, 1e-6),
        ("matern", 1, 0.5, 1e-7),
        ("polynomial", 3, 2.0, 1e-5),
    ],
)
def test_iterative_fits_match_the_dense_solve_also_far_from_the_data(kernel, p, bandwidth, strength):
    X, y = curved(1_700, p)
    new = np.vstack([X[:100], 2 * curved(100, p, 1)[0]])
    options = {"kernel": kernel, "bandwidth": bandwidth, "strength": strength}
    options |= {"weights": np.random.default_rng(2).lognormal(size=len(y)), "intercept": p != 3}
    fit, (expected, objective) = fit_kernel(X, y, **options), dense(X, y, new, **options)
    assert "conjugate gradients" in fit.solution.method
    assert np.abs(fit.predict(new) - expected).max() < 1e-6 * y.std()
    assert fit.objective == pytest.approx(objective, rel=1e-6)


@pytest.mark.parametrize("tails", [2, 30])
@pytest.mark.parametrize("intercept", [True, False])
def test_landmarks_are_exact_for_a_smooth_kernel(landmarks, tails, intercept):
    rng = np.random.default_rng(tails)
    X = rng.standard_t(tails, (1_800, 2))
    y = np.sin(X[:, 0]) + 0.3 * rng.standard_normal(len(X))
    options = {
        "bandwidth": 1.0,
        "strength": 1e-5,
        "weights": rng.uniform(0.5, 2, len(X)),
        "intercept": intercept,
    }
    fit, (expected, objective) = fit_kernel(X, y, **options), dense(X, y, X, **options)
    assert "landmarks" in fit.solution.method
    assert (fit.solution.converged, fit.fit_notes) == (True, ())
    assert rms(fit.predict(X) - expected) < 1e-6 * y.std()
    assert fit.objective == pytest.approx(objective, rel=1e-6)


@pytest.mark.parametrize(("kernel", "p"), [("laplacian", 2), ("matern2.5", 2), ("rbf", 6)])
def test_an_approximate_fit_says_by_how_much(landmarks, kernel, p):
    X, y = curved(1_800, p)
    options = {"kernel": kernel, "bandwidth": 3.0, "strength": 1e-4}
    fit = fit_kernel(X, y, **options)
    error = rms(fit.predict(X) - dense(X, y, X, **options)[0]) / y.std()
    assert not fit.solution.converged
    assert 0.7 * error < fit.solution.gap < 4 * error
    assert "approximate" in fit.notes[0]
    assert f"{fit.solution.gap:.1e}" in fit.notes[0]


def test_memory_stays_far_below_the_kernel_matrix():
    X, y = curved(60_000, 1)
    fit_kernel(X[:50], y[:50])
    tracemalloc.start()
    fit = fit_kernel(X, y, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600e6
    assert fit.solution.converged
    assert fit.rmse == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("n", [2_200, 45_000])
def test_threads_do_not_change_the_result(n):
    X, y = curved(n, 1)
    one, three = (fit_kernel(X, y, threads=threads).predict(X[:50]) for threads in (1, 3))
    assert np.array_equal(one, three)


def test_the_linear_kernel_is_ridge_whatever_the_units():
    X, y = curved(500, 3)
    X = X * [1e6, 1, 1e-6] + [0, 1.7e9, 0]
    for standardize in True, False:
        ridge = phifit.fit(X, y, penalty=phifit.Ridge(0.1, standardize=standardize))
        fit = fit_kernel(X, y, kernel="linear", strength=0.1, standardize=standardize)
        assert fit.predict(X) == pytest.approx(ridge.predict(X), abs=1e-9)
        assert fit.objective == pytest.approx(ridge.objective, rel=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "linear"])
def test_tuned_fits_follow_units_order_and_counts(kernel):
    X, y = curved(120, 2)
    X, rng = np.round(X * 1024) / 1024, np.random.default_rng(5)
    counts = rng.integers(0, 4, len(y))
    expected = fit_kernel(X, y, kernel=kernel, counts=counts).predict(X)
    repeated = rng.permutation(np.repeat(np.arange(len(y)), counts))
    moved = X[:, ::-1] * [1e-9, 1] + [0, 1.7e9]
    fit = fit_kernel(moved[repeated], 1e9 * y[repeated], kernel=kernel)
    assert fit.predict(moved) / 1e9 == pytest.approx(expected, abs=1e-6)
    assert fit.n == counts.sum()


def test_tuning_scores_are_leave_one_out_errors():
    X, y = curved(25, 2)
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = fit_kernel(X, y, kernel="rbf", weights=w, standardize=False)
    errors = []
    for i in range(len(y)):
        rest = np.arange(len(y)) != i
        strength = fit.strength * w.sum() / w[rest].sum()
        errors.append(
            y[i] - dense(X[rest], y[rest], X[[i]], "rbf", fit.bandwidth, strength, w[rest], False)[0][0]
        )
    tuning = fit.tuning
    expected = np.sqrt(np.average(np.square(errors), weights=w))
    assert tuning.strength_scores.min() == pytest.approx(expected, rel=1e-5)
    assert tuning.score == pytest.approx(expected * np.exp(2 / len(y)), rel=1e-5)
    assert tuning.bandwidths[tuning.bandwidth_scores.argmin()] == fit.bandwidth
    assert tuning.strengths[tuning.strength_scores.argmin()] == fit.strength


def test_only_what_is_auto_is_tuned():
    X, y = curved(80, 1)
    narrow, strong = fit_kernel(X, y, bandwidth=0.3), fit_kernel(X, y, strength=0.01)
    assert (narrow.bandwidth, narrow.tuning.tuned, narrow.tuning.bandwidths.size) == (0.3, ("strength",), 0)
    assert (strong.strength, strong.tuning.tuned, strong.tuning.strengths.size) == (0.01, ("bandwidth",), 0)
    assert fit_kernel(X, y, bandwidth=1, strength=1).tuning is None


@pytest.mark.parametrize(("frequency", "noise", "most"), [(300, 0.1, 0.04), (6, 0, 1e-4), (0, 1, 0.12)])
def test_tuning_finds_the_scale_of_the_signal(frequency, noise, most):
    rng = np.random.default_rng(3)
    x, new = rng.random(2_000), np.linspace(0.01, 0.99, 500)
    fit = fit_kernel(x, np.sin(frequency * x) + noise * rng.standard_normal(len(x)))
    assert rms(fit.predict(new) - np.sin(frequency * new)) < most


def test_copies_of_rows_do_not_make_the_fit_chase_noise():
    X, y = curved(150, 1)
    assert fit_kernel(np.tile(X, (3, 1)), np.tile(y, 3)).predict(X) == pytest.approx(
        fit_kernel(X, y).predict(X)
    )


def test_ties_in_a_coarse_response_do_not_flatten_the_fit():
    rng = np.random.default_rng(0)
    x, chance = rng.integers(0, 5, 5_000), np.array([0.2, 0.8, 0.3, 0.7, 0.1])
    fit = fit_kernel(x, rng.random(len(x)) < chance[x])
    assert fit.predict(np.arange(5)) == pytest.approx(chance, abs=0.05)


def test_motorcycle_data_needs_no_settings():
    data = pl.read_csv(shared("reference/classic/mcycle.csv"))
    x, y = data["times"].to_numpy(), data["accel"].to_numpy()

    def cross_validated(seed):
        fold = np.random.default_rng(seed).permutation(len(y)) % 5
        errors = [
            y[fold == k] - fit_kernel(x[fold != k], y[fold != k]).predict(x[fold == k]) for k in range(5)
        ]
        return rms(np.concatenate(errors))

    assert np.median([cross_validated(seed) for seed in range(20)]) < 25


def test_frames_files_and_sparse_matrices_agree_with_arrays(tmp_path):
    X, y = curved(200, 2)
    group = np.arange(len(y)) % 3
    matrix = np.column_stack([X, group == 0, group == 1, group == 2])
    table = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": np.array(["p", "q", "r"])[group], "y": y})
    table.write_csv(path := tmp_path / "rows.csv")
    expected = fit_kernel(matrix, y).predict(matrix)
    for data in table, table.to_pandas(), path:
        assert fit_kernel("y ~ a + b + g", data).predict(data) == pytest.approx(expected, abs=1e-7)
    stored = sparse.csr_array(matrix)
    assert fit_kernel(stored, y).predict(stored) == pytest.approx(expected, abs=1e-7)
    assert fit_kernel("y ~ a", path).rows()["line"][0] == 2


def test_missing_rows_are_named_and_keep_their_place():
    X, y = curved(60, 2)
    X[4, 1] = np.nan
    fit = fit_kernel(X, y)
    rows, predicted = fit.rows(), fit.predict(X)
    assert fit.n == 59
    assert "row 4" in fit.notes[0]
    assert np.flatnonzero(np.isnan(predicted)).tolist() == [4]
    assert rows["residual"].to_numpy() == pytest.approx((y - predicted)[rows["row"].to_numpy()])
    assert rms(rows["residual"].to_numpy()) == pytest.approx(fit.rmse)
    assert fit.predict(X[:0]).shape == (0,)
    with pytest.raises(PhifitError, match="infinite"):
        fit.predict([[0, np.inf]])
    y[0] += 1
    with pytest.raises(PhifitError, match="changed"):
        fit.rows()


@pytest.mark.parametrize("kernel", ["rbf", "matern", "polynomial", "linear"])
def test_degenerate_data(kernel):
    X, y = curved(30, 1)
    assert fit_kernel([2.0], [7.0], kernel=kernel).predict([2.0]) == pytest.approx([7.0])
    assert fit_kernel(X, np.full(30, 0.1), kernel=kernel).predict(X) == pytest.approx(np.full(30, 0.1))
    flat = fit_kernel(np.full(30, 0.1), y, kernel=kernel)
    assert flat.predict([0.1]) == pytest.approx([y.mean()])
    assert '"x"' in flat.notes[0]
    padded = np.column_stack([X, np.full(30, 0.1)])
    expected = fit_kernel(X, y, kernel=kernel).predict(X)
    assert fit_kernel(padded, y, kernel=kernel).predict(padded) == pytest.approx(expected)


def test_the_result_pickles_saves_prints_and_becomes_json(tmp_path):
    X, y = curved(50, 2)
    fit = fit_kernel(X, y, kernel="matern")
    fit.save(tmp_path / "model.json")
    for copy in pickle.loads(pickle.dumps(fit)), phifit.load(tmp_path / "model.json"):
        assert np.array_equal(copy.predict(X), fit.predict(X))
        with pytest.raises(PhifitError, match="training rows"):
            copy.rows()
    plain = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert (plain["kernel"], plain["n"], plain["tuning"]["tuned"]) == (
        "matern1.5",
        50,
        ["bandwidth", "strength"],
    )
    assert "matern1.5" in repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "laplace"}, 'Did you mean "laplacian"'),
        ({"kernel": "polynomial40"}, "from 1 to 10"),
        ({"kernel": "linear", "bandwidth": 2}, "has no bandwidth"),
        ({"bandwidth": -1}, "bandwidth is -1"),
        ({"bandwidth": float("nan")}, "bandwidth is nan"),
        ({"strength": 0}, "strength is 0"),
        ({"strength": "best"}, "strength is 'best'"),
        ({"standardize": "yes"}, "standardize is 'yes'"),
        ({"bandwidth": 5, "strength": 1e-30}, "larger strength"),
        ({"kernel": "polynomial10", "bandwidth": 1e-30, "strength": 1}, "wider bandwidth"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(PhifitError, match=message):
        fit_kernel(*curved(200, 1), **options)


@pytest.mark.parametrize(
    ("formula", "message"), [("y ~ 1", "needs an input"), ("y ~ bs(x, auto)", "own curves")]
)
def test_formulas_that_a_kernel_cannot_use(formula, message):
    with pytest.raises(PhifitError, match=message):
        fit_kernel(formula, {"x": [1, 2, 3], "y": [1, 3, 2]})


def test_a_dask_frame_gives_the_fit_of_its_rows(landmarks):
    frames = pytest.importorskip("dask.dataframe")
    X, y = curved(3_000, 1)
    table = pl.DataFrame({"x": X[:, 0], "y": y}).to_pandas()
    spread, whole = fit_kernel("y ~ x", frames.from_pandas(table, npartitions=4)), fit_kernel("y ~ x", table)
    assert "landmarks" in spread.solution.method
    assert spread.predict(table) == pytest.approx(whole.predict(table), abs=1e-5)


@pytest.mark.parametrize("field", ["coef", "centres", "offset"])
def test_a_saved_model_with_a_missing_value_is_refused(tmp_path, field):
    fit_kernel(*curved(5, 2)).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    model = saved["result"]["model"]
    model[field] = np.full(np.shape(model[field]), "nan").tolist()
    path.write_text(json.dumps(saved))
    with pytest.raises(PhifitError, match="damaged"):
        phifit.load(path)
