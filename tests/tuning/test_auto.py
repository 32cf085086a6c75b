"""Choosing degrees, centres, knots and strengths."""

import numpy as np
import pytest
from sklearn import linear_model
from support import shared

import phifit
from phifit import ElasticNet, Lasso, Ridge
from phifit.data.source import Chunk, Labels
from phifit.errors import DataError
from phifit.tuning import sample
from phifit.tuning.folds import Folds
from phifit.tuning.keys import Key


def quadratic(seed, outliers=0, n=100):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-5, 10, n)
    y = 10 + x + 2 * x**2 + 10 * rng.standard_normal(n)
    y[:outliers] += rng.uniform(300, 1000, outliers)
    return {"x": x, "y": y}


def sparse_signal(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, X[:, :3] @ [2.0, -1.0, 1.0] + rng.standard_normal(n)


def degree(data, **options):
    return phifit.fit("y ~ poly(x, auto)", data, se=None, **options).selection.curves[0].chosen


def folds_of(fit, by=(), **columns):
    """Training and test rows: by the values of the inputs `by`, or else by row."""
    rows, size = fit.training.problem.rows, len(columns["y"])
    response = Key.learnt(rows, rows.basis.design.response)
    keys = [Key.learnt(rows, lambda chunk, name=name: chunk.columns[name]) for name in by]
    folds = Folds.for_size(rows, keys, response, 0) if by else Folds.by_row(rows, response, 0)
    numbers = folds.numbers(Chunk(size, columns))
    return [(np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)) for fold in range(5)]


@pytest.mark.parametrize(
    ("loss", "outliers", "seeds"), [("l2", 0, 100), ("mm", 10, 30), ("l1", 10, 20), ("huber", 10, 20)]
)
def test_degree_of_the_lectures_quadratic(loss, outliers, seeds):
    assert sum(degree(quadratic(seed, outliers), loss=loss) == 2 for seed in range(seeds)) >= 0.9 * seeds


@pytest.mark.parametrize("loss", ["l2", "l1", "linf", "huber", "mm"])
@pytest.mark.parametrize("true", [1, 3])
def test_degree_of_an_exact_polynomial(loss, true):
    x = np.linspace(2000, 2020, 41)
    assert degree({"x": x, "y": (x - 2007) ** true}, loss=loss) == true


@pytest.mark.parametrize("term", ["rbf(times, auto)", "bs(times, auto)"])
def test_mcycle_is_predicted_well_with_no_settings(term):
    times, accel = np.loadtxt(shared("reference/classic/mcycle.csv"), delimiter=",", skiprows=1).T
    errors = []
    for shuffle in range(20):
        order, predicted = np.random.default_rng(shuffle).permutation(times.size), np.empty(times.size)
        for test in np.array_split(order, 5):
            train = np.setdiff1d(order, test)
            fit = phifit.fit(f"accel ~ {term}", {"times": times[train], "accel": accel[train]}, se=None)
            predicted[test] = fit.predict({"times": times[test]})
        errors.append(np.sqrt(np.mean((predicted - accel) ** 2)))
    assert np.median(errors) < 25


@pytest.mark.parametrize("p", [10, 300])
@pytest.mark.parametrize("penalty", [Lasso(standardize=False), Ridge(standardize=False)])
def test_strength_curve_is_that_of_refitting_each_fold(penalty, p):
    X, y = sparse_signal(60, p)
    weights = np.random.default_rng(1).uniform(0.5, 2, 60)
    fit = phifit.fit(X, y, penalty=penalty, weights=weights)
    (curve,) = fit.selection.curves
    for k in 5, 30, 60:
        total = 0.0
        for train, test in folds_of(fit, y=y):
            peer = linear_model.Ridge(curve.values[k] * weights[train].sum())
            if penalty.l1_ratio:
                peer = linear_model.Lasso(curve.values[k], tol=1e-13, max_iter=10**6)
            peer.fit(X[train], y[train], sample_weight=weights[train])
            total += weights[test] @ (y[test] - peer.predict(X[test])) ** 2
        assert curve.scores[k] == pytest.approx(total / weights.sum(), rel=1e-7)
    assert curve.chosen == curve.values[np.argmin(curve.scores)] == fit.penalty.strength
    np.testing.assert_allclose(
        fit.coef, phifit.fit(X, y, penalty=fit.penalty, weights=weights).coef, atol=1e-11
    )


@pytest.mark.parametrize(
    "right", ["poly(x, {})", "poly(x, {}) * g", "poly(x, z, {}) - 1", "poly(x, {}) + x:z"]
)
@pytest.mark.parametrize("loss", ["l2", "q0.7"])
def test_degree_curve_is_that_of_refitting_each_fold(right, loss):
    data = quadratic(0, n=120) | {"g": np.array(["a", "b"] * 60), "z": np.cos(np.arange(120.0))}
    data["n"] = np.random.default_rng(0).uniform(0.5, 3, 120)
    fit = phifit.fit(f"y ~ {right.format('auto')}", data, loss=loss, counts="n")
    least = phifit.fit(f"y ~ {right.format(1)}", data, loss=loss, counts="n")
    columns = data | {"g": Labels(np.arange(120, dtype=np.int32) % 2, ("a", "b"))}
    for size in 1, 3:
        total, folds = 0.0, folds_of(least, "xz" if "z, " in right else "x", **columns)
        never = np.setdiff1d(np.arange(120), np.concatenate([test for _, test in folds]))
        for train, test in folds:
            part = phifit.fit(
                f"y ~ {right.format(size)}", {k: v[train] for k, v in data.items()}, loss=loss, counts="n"
            )
            r = data["y"] - part.predict(data)
            values = data["n"] * (r**2 if loss == "l2" else r * (0.7 - (r < 0)))
            total += values[test].sum() + values[never].sum() / 5
        assert fit.selection.curves[0].scores[size - 1] == pytest.approx(total / data["n"].sum(), rel=1e-8)
    assert "auto" not in fit.formula


@pytest.mark.parametrize("penalty", [Lasso(), Ridge(), ElasticNet()])
@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_auto_does_not_depend_on_the_units_of_y(loss, penalty):
    X, y = sparse_signal(51, 5)
    small, large = (phifit.fit(X, y * unit, loss=loss, penalty=penalty) for unit in (1.0, 1e6))
    np.testing.assert_allclose(large.coef / 1e6, small.coef, atol=1e-7)
    assert np.abs(small.coef[1:4] - [2, -1, 1]).max() < 0.7


def test_strength_follows_a_signal_far_above_the_noise():
    X, y = sparse_signal(200, 5)
    fit = phifit.fit(X, y + 1e5 * X[:, 4], penalty=Lasso())
    np.testing.assert_allclose(fit.coef[1:], [2, -1, 1, 0, 1e5], atol=0.5)


def test_several_sizes_and_a_strength_at_once():
    rng = np.random.default_rng(5)
    x, z = rng.uniform(-2, 2, (2, 500))
    truth = x**3 + np.sin(4 * z)
    data = {"x": x, "z": z, "y": truth + 0.2 * rng.standard_normal(500)}
    fit = phifit.fit("y ~ poly(x, auto) + bs(z, auto)", data, penalty=Ridge())
    assert [curve.kind for curve in fit.selection.curves] == ["degree", "knots", "strength"]
    assert fit.selection.curves[0].chosen == 3 and np.std(fit.predict(data) - truth) < 0.06
    assert set(fit.selection.notes) <= set(fit.notes)


def test_a_degree_that_lacks_a_constrained_coefficient_is_no_candidate():
    fit = phifit.fit("y ~ poly(x, auto)", quadratic(1), constraints="x**3 >= 0")
    assert fit.selection.curves[0].values[0] == 3


@pytest.mark.parametrize("labelled", [False, True])
def test_clusters_stay_whole_and_fill_every_fold(labelled):
    X, y = sparse_signal(70, 3)
    codes = np.arange(70) % 7
    keys = Labels(codes, tuple("abcdefg")) if labelled else codes.astype(float)
    fit = phifit.fit(X, y, cluster=np.array(list("abcdefg"))[codes] if labelled else keys)
    held = [set(codes[test]) for _, test in folds_of(fit, y=y, cluster=keys)]
    assert sorted(map(len, held)) == [1, 1, 1, 2, 2] and set.union(*held) == set(range(7))


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_clusters_keep_nearly_repeated_rows_from_buying_a_higher_degree(loss):
    degrees = []
    for seed in range(10):
        data = {name: values.repeat(10) for name, values in quadratic(seed, n=12).items()}
        data["x"] += np.random.default_rng(0).uniform(0, 1e-3, 120)
        data["id"] = np.arange(12).repeat(10)
        degrees.append((degree(data, loss=loss, cluster="id"), degree(data, loss=loss)))
    assert sum(clustered == 2 < free for clustered, free in degrees) >= 7


def test_seed_shuffles_the_folds_and_threads_do_not():
    X, y = sparse_signal(60_000, 4)
    one, two, other = (
        phifit.fit(X, y, penalty=Lasso(), **o).selection for o in ({"threads": 1}, {}, {"seed": 1})
    )
    assert one == two and one.curves[0].scores != other.curves[0].scores


def test_large_data_is_sampled_for_other_losses(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 1000)
    data = quadratic(3, outliers=5000, n=100_000) | {"g": np.array(["a", "b"])[np.arange(100_000) // 50_000]}
    fit = phifit.fit("y ~ poly(x, auto) + g", data, loss="l1", se=None)
    assert (
        fit.selection.curves[0].chosen == 2
        and fit.n == 100_000
        and "random sample" in fit.selection.notes[-1]
    )


@pytest.mark.parametrize("solver", ["gd", "cvxpy"])
def test_the_final_fit_uses_the_solver_that_was_asked_for(solver):
    X, y = sparse_signal(50, 4)
    direct, fit = (phifit.fit(X, y, penalty=Ridge(), solver=one) for one in ("auto", solver))
    assert fit.solution.method != direct.solution.method and fit.penalty == direct.penalty


def test_too_little_to_cross_validate():
    with pytest.raises(DataError, match="too few rows"):
        phifit.fit([1.0], [2.0], penalty=Ridge())
    with pytest.raises(DataError, match="too few clusters"):
        phifit.fit("y ~ poly(x, auto)", quadratic(0) | {"id": np.ones(100)}, cluster="id")


def test_the_path_reaches_a_faint_strength_on_wide_data():
    X, y = sparse_signal(40, 200)
    path = phifit.fit(X, y, penalty=Lasso(0.1)).path([1e-13])
    np.testing.assert_allclose(path.coef[0], phifit.fit(X, y, penalty=Lasso(1e-13)).coef, atol=1e-8)
