"""Values so wild that the objective cannot tell a wrong fit from the right one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import phifit
from phifit.errors import SolverError
from phifit.solvers.quantile import search
from phifit.solvers.quantile.penalised import rows

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

EXTRAS = {
    "plain": {},
    "lasso": {"penalty": phifit.Lasso(1e-3)},
    "ridge": {"penalty": phifit.Ridge(1e-2)},
    "elastic net": {"penalty": phifit.ElasticNet(1e-2)},
    "slack": {"constraints": "x0 <= 100"},
    "binding": {"constraints": "x0 + x1 <= 2"},
}


@pytest.fixture(params=[201, 3001], ids=["all rows at once", "by rounds"])
def data(request, monkeypatch):
    if request.param > 1000:
        monkeypatch.setattr(search, "WHOLE_CELLS", 0)
    rng = np.random.default_rng(6)
    X = rng.normal(size=(request.param, 3))
    return X, X @ [1, 2, 3] + rng.normal(size=len(X)), np.arange(len(X))


def coef(X, y, loss="q0.85", **options):
    return phifit.fit(X, y, loss=loss, se=None, **options).coef


@pytest.mark.parametrize("wild", [1e20, -9.96921e36])
def test_a_lasso_with_a_fill_value_is_highs_s_on_a_mild_outlier(data, wild):
    X, y, row = data
    limits = np.tile(len(y) * 1e-3 * X.std(axis=0), 2)
    mild = np.where(row == 5, np.copysign(1e3, wild), y)
    dual = linprog(-mild, np.r_[X.T, -X.T], limits, np.ones((1, len(y))), [0], (-1, 1))
    slopes = dual.ineqlin.marginals[3:] - dual.ineqlin.marginals[:3]
    found = coef(X, np.where(row == 5, wild, y), "l1", **EXTRAS["lasso"])
    assert_allclose(found, [-dual.eqlin.marginals[0], *slopes], rtol=1e-8)


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("where", ["one", "at even steps", "most", "most that are not zero"])
def test_the_size_of_wild_values_does_not_matter(data, extra, where):
    X, y, row = data
    wild = {"one": row == 5, "at even steps": row % 49 == 0, "most": row % 5 < 3}.get(where)
    if wild is None:
        wild, y = row % 4 == 0, np.maximum(y - 2.2, 0)
    mild, found = (coef(X, np.where(wild, value, y), **EXTRAS[extra]) for value in (-1e4, -1e20))
    assert_allclose(found, mild, rtol=1e-8)


def test_the_certificate_fails_for_a_wrong_fit_beside_a_wild_value(data, monkeypatch):
    X, y, row = data
    solve = rows._Solver.__call__

    def spoilt(solver, reduced, previous):
        step = solve(solver, reduced, previous)
        return step._replace(coef=step.coef + 0.01)

    monkeypatch.setattr(rows._Solver, "__call__", spoilt)
    monkeypatch.setattr(search, "MAX_ROUNDS", 6)
    with pytest.raises(SolverError, match="could not be proved"):
        coef(X, np.where(row == 5, 1e20, y), **EXTRAS["lasso"])


@pytest.mark.parametrize("extra", ["plain", "slack", "binding"])
@pytest.mark.parametrize("weight", [1e14, 1e20])
def test_any_weight_that_holds_the_fit_gives_the_same_fit(data, extra, weight):
    X, y, row = data
    held, found = (coef(X, y, weights=np.where(row == 5, w, 1.0), **EXTRAS[extra]) for w in (1e5, weight))
    assert_allclose(found, held, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, EXTRAS["lasso"], {"loss": "linf"}], ids=["plain", "lasso", "linf"])
def test_a_wild_row_with_a_term_of_its_own_leaves_the_other_terms(data, options):
    X, y, row = data
    mild, found = (coef(np.c_[X, row == 5], np.where(row == 5, v, y), **options) for v in (1e3, 1e20))
    assert_allclose(found[:4], mild[:4], rtol=1e-7)


def test_a_category_of_fill_values_is_refused_only_where_it_bears_on_other_terms(data):
    X, y, row = data
    y = np.where(filled := row < 8, 1e20, y)
    assert coef(1.0 * filled, y, "l1")[0] == pytest.approx(np.median(y[8:]), rel=1e-12)
    with pytest.raises(SolverError, match="stand for missing"):
        coef(np.c_[X, filled], y, "l1")


@pytest.mark.parametrize("loss", ["l1", "linf"])
@pytest.mark.parametrize("seed", range(8))
def test_constraints_on_columns_far_apart_in_units(loss, seed):
    """Together they leave x1 a wedge too thin to matter, and hold x0 at or below 0."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(61, 3))
    X, y = Z * [1e6, 1e-5, 1], Z.sum(axis=1) + rng.normal(size=61)
    found = phifit.fit(X, y, loss=loss, constraints=["x0 - x1 <= 0", "x0 + 2*x1 <= 0"], se=None)
    simple = phifit.fit(X[:, [0, 2]], y, loss=loss, constraints="x0 <= 0", se=None)
    assert found.objective == pytest.approx(simple.objective, rel=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_heavy_rows_at_an_extreme_level_act_as_constraints(data, seed):
    """The dual of a light row is 1e-5, and lies far below the rounding of a heavy row's."""
    X, _, row = data
    y = X.sum(axis=1) + np.random.default_rng(seed).normal(size=len(X))
    y[:2] -= 3
    Z, tau = np.c_[np.ones(len(X)), X], 0.99999
    bounds = [(None, None)] * 2 + [(-1, tau / (1 - tau))] * (len(y) - 2)
    dual = linprog(-y, A_eq=Z.T, b_eq=np.zeros(4), bounds=bounds)
    found = coef(X, y, phifit.Quantile(tau), weights=np.where(row < 2, 1e14, 1.0))
    assert_allclose(found, -dual.eqlin.marginals, atol=1e-7)
