"""The optimum and its uniqueness against HiGHS, on all rows at once and through the sampled rounds."""

import numpy as np
import pytest
from quantile_oracle import check_loss, has_one_optimum, least_loss
from support import awkward_cases

import phifit
from phifit.api.inputs import open_inputs
from phifit.errors import SolverError
from phifit.losses.quantile import Quantile
from phifit.objective.problem import Problem
from phifit.solvers.qp import simplex
from phifit.solvers.quantile import search, vertex
from phifit.solvers.quantile.solve import solve_quantile

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


@pytest.fixture(params=["whole", "rounds"])
def route(request, monkeypatch):
    """The rounds are made to run on data small enough for the oracle."""
    if request.param == "rounds":
        monkeypatch.setattr(search, "WHOLE_CELLS", 0)
        monkeypatch.setattr(search, "ROWS_PER_ROOT", 1.5)
        monkeypatch.setattr(search, "ROWS_PER_COLUMN", 20)
    return request.param


def assert_optimal(X, y, tau, weights=None, **options):
    fit = phifit.fit(X, y, loss=Quantile(tau), weights=weights, se=None, **options)
    rounding = 1e-14 * np.abs(y).mean() * (len(y) if weights is None else weights.sum())
    best = least_loss(X, y, tau, weights, options.get("intercept", True))
    assert fit.objective <= best * (1 + 1e-9) + rounding
    reached = check_loss(y - fit.predict(X), tau, 1.0 if weights is None else weights)
    assert fit.objective == pytest.approx(reached, rel=1e-9, abs=rounding)
    return fit


def hard_case(name, n, seed):
    rng = np.random.default_rng(seed)
    (x, z, e), group = rng.standard_normal((3, n)), rng.integers(0, 4, n)
    dummies = np.eye(4)[group, 1:]
    by_group = np.c_[x, dummies, dummies * x[:, None]]
    return {
        "ties in some groups": (by_group, np.exp(e) * (rng.random(n) < 0.25 + 0.15 * group), 0.5),
        "spreads by group": (by_group, x + e * 100.0**group, 0.5),
        "counts": (np.c_[x, dummies], rng.poisson(np.exp(0.05 * x + 0.3 * group)).astype(float), 0.5),
        "decimal grid": (np.round(np.c_[x, z] * 3) / 10, np.round(3 * x + z + e) / 10, 0.3),
        "most rows on a plane": (np.c_[x, z], 0.3 + 0.1 * x + 1.7 * z + (group == 0) * e, 0.5),
        "beyond the last row": (np.c_[x, z], x + e, 1e-7),
        "two lines": (np.c_[x, z], np.where(np.arange(n) % 2, x + 10, -10.0), 0.5),
        "one row off zero": (np.c_[x, z], 1.0 * (np.arange(n) == 5), 0.5),
    }[name]


HARD = [
    "ties in some groups", "spreads by group", "counts", "decimal grid", "most rows on a plane",
    "beyond the last row", "two lines", "one row off zero",
]  # fmt: skip


@pytest.mark.parametrize("generate", awkward_cases())
def test_awkward_inputs_reach_the_optimum(generate, route):
    for seed, n in enumerate((40, 150) if route == "whole" else (900, 1500)):
        X, y, tau = generate(n, seed)
        if route == "whole" or X.shape[1] < 100:
            assert_optimal(X, y, tau)


@pytest.mark.parametrize("generate", awkward_cases())
def test_awkward_inputs_take_few_sweeps_and_agree_with_the_whole_simplex(generate, monkeypatch):
    X, y, tau = generate(40_000, 3)
    swept = phifit.fit(X, y, loss=Quantile(tau), se=None)
    monkeypatch.setattr(search, "WHOLE_CELLS", np.inf)
    whole = phifit.fit(X, y, loss=Quantile(tau), se=None)
    assert swept.solution.sweeps <= 10
    assert swept.objective == pytest.approx(whole.objective, rel=1e-11, abs=1e-14 * np.abs(y).sum())
    assert swept.solution.unique == whole.solution.unique


@pytest.mark.parametrize("name", HARD)
def test_ties_and_uneven_spreads(name, route):
    for seed in range(2):
        fit = assert_optimal(*hard_case(name, 1200, seed), seed=seed)
        assert (fit.solution.method == "simplex") == (route == "whole")


@pytest.mark.parametrize("name", HARD)
def test_the_rows_kept_stay_few(name, monkeypatch):
    sizes, solve = [], vertex.VertexSolver.__call__
    monkeypatch.setattr(
        vertex.VertexSolver,
        "__call__",
        lambda self, reduced, last: sizes.append(reduced.rows.size) or solve(self, reduced, last),
    )
    X, y, tau = hard_case(name, 300_000, 0)
    assert phifit.fit(X, y, loss=Quantile(tau), se=None).solution.sweeps <= 10
    assert max(sizes) < 50_000


@pytest.mark.parametrize("seed", range(6))
def test_terms_that_cancel_beyond_the_perturbation(seed):
    """The baseline's quantile is huge, so the other groups' small fits are differences of huge terms."""
    rng = np.random.default_rng(seed)
    group, x = rng.integers(0, 3, 60_000), rng.integers(0, 10, 60_000) / 10
    y = np.where(group == 0, 1e10, 0.0) + np.round(x + rng.standard_normal(60_000), 1)
    fit = phifit.fit("y ~ x + C(g)", {"x": x, "g": group, "y": y}, loss="q0.9", se=None)
    small = phifit.fit(
        "y ~ x + C(g)", {"x": x, "g": group, "y": y - 1e10 * (group == 0)}, loss="q0.9", se=None
    )
    assert fit.objective == pytest.approx(small.objective, abs=1e-14 * y.sum())


@pytest.mark.parametrize("intercept", [True, False])
def test_weights_over_many_powers_of_ten(route, intercept):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((1500, 3))
    y = X.sum(axis=1) + rng.standard_normal(1500)
    assert_optimal(X, y, 0.2, rng.lognormal(0, 3, 1500), intercept=intercept)


@pytest.mark.parametrize("seed", range(60))
def test_uniqueness_on_small_integer_data(seed):
    rng = np.random.default_rng(seed)
    n, tau = int(rng.integers(4, 25)), rng.choice([0.25, 0.5, 0.5, 0.75])
    X, y = rng.integers(0, 3, (n, 1 + seed % 3)), rng.integers(0, 3, n).astype(float)
    assert assert_optimal(X, y, tau).solution.unique == has_one_optimum(X, y, tau)


@pytest.mark.parametrize(("ones", "unique"), [(30_000, False), (30_001, True)])
def test_one_row_among_many_ties_decides_uniqueness(ones, unique):
    y = np.random.default_rng(0).permutation(np.r_[np.zeros(30_000), np.ones(ones)])
    fit = phifit.fit("y ~ 1", {"y": y}, loss="l1", se=None)
    assert fit.solution.unique is unique
    assert fit.objective == 30_000


@pytest.mark.parametrize("n", [3000, 60_000])
def test_many_categories_each_get_their_own_quantile(n):
    rng = np.random.default_rng(5)
    group = np.minimum(rng.zipf(1.4, n), 300)
    y = group % 7 + rng.standard_normal(n)
    fit = phifit.fit("y ~ C(g)", {"g": group, "y": y}, loss="q0.8", se=None)
    parts = [y[group == level] for level in np.unique(group)]
    best = sum(check_loss(part - np.quantile(part, 0.8, method="inverted_cdf"), 0.8) for part in parts)
    assert fit.objective == pytest.approx(best, rel=1e-12)


def test_sparse_and_dense_columns_together(route):
    rng = np.random.default_rng(6)
    group, x = rng.integers(0, 45, 2000), rng.standard_normal(2000)
    y = x + group % 5 + rng.standard_normal(2000)
    fit = phifit.fit("y ~ C(g) + x", {"g": group, "x": x, "y": y}, loss="q0.3", se=None)
    assert fit.objective == pytest.approx(least_loss(np.c_[x, np.eye(45)[group]], y, 0.3), rel=1e-10)


@pytest.mark.parametrize(("errors", "tau"), [("uneven", 0.7), ("cauchy", 0.95), ("rounded", 0.5)])
def test_many_dense_columns(errors, tau, route):
    rng = np.random.default_rng(10)
    X, e = rng.standard_normal((2000, 30)), rng.standard_normal(2000)
    noise = {"uneven": e * np.exp(X[:, 0]), "cauchy": rng.standard_cauchy(2000), "rounded": np.round(e)}
    assert_optimal(X, X.sum(axis=1) + noise[errors], tau)


def test_layout_threads_seed_and_order_do_not_change_a_unique_optimum():
    rng = np.random.default_rng(7)
    X = rng.standard_normal((70_001, 5))
    y = X @ np.arange(5) + rng.standard_cauchy(len(X))
    order, base = np.argsort(y), phifit.fit(X, y, loss="q0.7", se=None).coef
    for inputs, options in (
        ((np.asfortranarray(X), y), {}), ((X, y), {"threads": 1}), ((X, y), {"seed": 9}),
        ((X[order], y[order]), {}),
    ):  # fmt: skip
        np.testing.assert_allclose(
            phifit.fit(*inputs, loss="q0.7", se=None, **options).coef, base, atol=1e-13
        )


@pytest.mark.parametrize("start", [[0.0, 0.0, 0.0], [1e9, -1e9, 5.0]])
def test_any_start_leads_to_the_optimum(route, start):
    rng = np.random.default_rng(8)
    x, y = rng.standard_normal((2, 1501))
    problem = Problem(open_inputs(np.c_[x, 2 * x], y).rows(), Quantile(0.4))
    estimate = solve_quantile(problem.rows, 0.4, start=np.array(start))
    assert estimate.objective == pytest.approx(least_loss(x, y, 0.4), rel=1e-12)
    assert estimate.coef[2] == 0


def test_degenerate_shapes():
    assert phifit.fit([1.0], [3.0], loss="l1").predict([1.0]) == 3
    wide = phifit.fit(np.random.default_rng(0).random((3, 6)), [1.0, 5, 2], loss="q0.9")
    assert len(wide.aliased) == 4
    assert wide.objective < 1e-13
    nothing = phifit.fit(np.zeros(4), [1.0, -2, 3, 4], loss="l1", intercept=False)
    assert nothing.objective == 10


def test_a_simplex_that_stops_short_is_caught(route, monkeypatch):
    """The kernel is told that its sums are so noisy that it may stop early."""
    descend = simplex.pivot
    monkeypatch.setattr(simplex, "pivot", lambda *given: descend(*given[:2], 0.5, *given[3:]))
    x, y = np.random.default_rng(9).standard_normal((2, 1000))
    with pytest.raises(SolverError, match="could not be proved optimal"):
        phifit.fit(x, y, loss="l1", se=None)
