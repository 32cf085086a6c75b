"""Penalties from very faint to very stiff have the optimum that 100-digit arithmetic finds."""

from dataclasses import replace

import numpy as np
import pytest
from precise import HUGE, precise_optimum
from scipy.interpolate import BSpline
from scipy.optimize import brentq

import phifit
from phifit.design.restrictions import BlockPenalty, Constraint
from phifit.losses.registry import as_loss
from phifit.solvers.choose import solve

HUBER = phifit.Huber(1.5, 0.25)


def optimum(loss, X, y, estimate, coef, root, *others):
    """A smooth loss is replaced by its quadratic model at `coef`, which is a fixed point if right."""
    phi, n, loss = np.column_stack([np.ones(y.size), X]), y.size, as_loss(loss)
    if loss.name == "l2":
        term = y, -HUGE, HUGE, 1
    elif isinstance(loss, phifit.Huber):
        term = y, -loss.k, loss.k, estimate.scale
    elif loss.degree == 1:
        term = y, *loss.score(np.array([-1.0, 1.0]), 1.0, 1.0), 0
    else:
        score, curvature = loss.derivatives(y - phi @ coef, 0.0)
        term = phi @ coef + score / curvature, -HUGE, HUGE, 1 / curvature
    return precise_optimum([(phi, *term), *others], padded(root) * np.sqrt(n))


def padded(rows):
    return np.pad(rows, [(0, 0), (1, 0)])


def solved(X, y, loss, blocks, rules=()):
    problem = phifit.fit(X, y, penalty=phifit.Ridge(1.0)).training.problem
    constraints = tuple(Constraint("shape", {j: v for j, v in enumerate(r) if v}, 0.0, False) for r in rules)
    estimate = solve(
        replace(problem, loss=as_loss(loss), penalty=None, constraints=constraints, blocks=blocks)
    )
    return estimate, problem.rows.basis.user_coef(estimate.coef)


def spline(diagonal):
    """Columns with a gap in x, y, the root of a second-difference penalty, and the map to B-splines."""
    rng, p = np.random.default_rng(2), 8
    x = np.r_[0, 1, rng.uniform(0, 0.3, 15), rng.uniform(0.7, 1, 14)]
    phi = BSpline.design_matrix(x, (np.arange(p + 4) - 3) / (p - 3), 3).toarray()
    turn, root = np.eye(p)[:, 1:], np.diff(np.eye(p), 2, axis=0)
    if diagonal:
        _, values, axes = np.linalg.svd(root, full_matrices=False)
        turn = np.column_stack([np.linspace(-1, 1, p), axes.T])
    root = np.diag(np.r_[0, values])[1:] if diagonal else root @ turn
    return phi @ turn, 2 * x + np.sin(7 * x) + 0.3 * rng.standard_t(3, x.size), root, turn


@pytest.mark.parametrize("strength", [1e-8, 1e6, 1e12])
@pytest.mark.parametrize("order", [None, 1, 2])
@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "l3", "e0.8"])
def test_a_smooth_is_exact_at_any_strength_and_under_a_shape(loss, diagonal, order, strength):
    X, y, root, turn = spline(diagonal)
    rules = padded(-np.diff(turn, order, axis=0) if order else turn[:0])
    estimate, coef = solved(X, y, loss, (BlockPenalty(range(1, 8), root, strength),), rules)
    best = optimum(loss, X, y, estimate, coef, root * strength**0.5, (-rules, 0, 0, HUGE, 0))
    assert coef == pytest.approx(best, abs=1e-8 * np.abs(best).max())


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("loss", ["l2", "huber", "e0.8"])
def test_a_very_stiff_smooth_has_the_degrees_of_freedom_of_a_line(loss, diagonal):
    X, y, root, _ = spline(diagonal)
    assert solved(X, y, loss, (BlockPenalty(range(1, 8), root, 1e12),))[0].df == pytest.approx(2, abs=1e-8)


def groups(seed, redundant):
    """Four groups of eight rows, whose medians and quartiles are intervals."""
    labels = np.arange(32) % 4
    y = 4 * labels + 6 * np.random.default_rng(seed).normal(size=32)
    return (labels[:, None] == np.arange(not redundant, 4)) * 1.0, y


@pytest.mark.parametrize("strength", [1e-9, 1e-12, 1e-15, 1e-25])
@pytest.mark.parametrize("redundant", [False, True])
@pytest.mark.parametrize("loss", ["l1", "q0.25", HUBER])
def test_a_faint_ridge_chooses_the_tie_of_least_norm(loss, redundant, strength):
    X, y = groups(0, redundant)
    fit = phifit.fit(X, y, loss=loss, penalty=phifit.Ridge(strength, standardize=False), se=None)
    estimate, coef = fit.training.estimate, np.asarray(fit.coef)
    best = optimum(loss, X, y, estimate, coef, np.eye(X.shape[1]) * strength**0.5)
    assert coef == pytest.approx(best, abs=1e-9 * np.abs(best).max())
    assert estimate.solution.unique


@pytest.mark.parametrize("repeats", [1, 1500])
@pytest.mark.parametrize("strengths", [(1e-14, 1.0), (1e-14, 1e12), (1e-22, 1e-8)])
@pytest.mark.parametrize("loss", ["l1", HUBER])
def test_a_faint_block_decides_ties_beside_a_firmer_one(loss, strengths, repeats):
    X, y = groups(1, redundant=True)
    blocks = BlockPenalty(range(1, 4), None, strengths[0]), BlockPenalty(range(4, 5), np.eye(1), strengths[1])
    estimate, coef = solved(np.tile(X, (repeats, 1)), np.tile(y, repeats), loss, blocks)
    best = optimum(loss, X, y, estimate, coef, np.diag(np.repeat(strengths, [3, 1]) ** 0.5))
    assert coef == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize(("loss", "unit"), [("l30", 1e-2), ("l10", 1e-4), ("l4", 1e-12)])
def test_a_ridge_that_outweighs_a_high_power_leaves_it_the_intercept(loss, unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = 1 + 2 * x + rng.normal(size=60)
    data, rule = {"x": x, "z": x[::-1], "y": y * unit}, f"x + z == {2 * unit}"
    fit = phifit.fit("y ~ x + z", data, loss=loss, penalty=phifit.Ridge(1.0), constraints=rule, se=None)
    left, power = y - x - x[::-1], as_loss(loss).degree - 1
    centre = brentq(lambda c: np.sum((left - c) ** power), -9, 9, xtol=1e-14)
    assert np.asarray(fit.coef) / unit == pytest.approx([centre, 1, 1], rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_faint_ridge_is_exact_among_whole_numbers_under_a_constraint(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (16, 4)) * 1.0
    y, ridge = rng.integers(0, 5, 16) + X @ [1, 0, 2, -1], phifit.Ridge(1e-13, standardize=False)
    fit = phifit.fit(X, y, loss="l1", penalty=ridge, constraints="x0 + x1 <= 0", se=None)
    coef, rule = np.asarray(fit.coef), (-np.array([[0, 1, 1, 0, 0]]), 0, 0, HUGE, 0)
    best = optimum("l1", X, y, None, coef, np.eye(4) * 1e-13**0.5, rule)
    # The intercept is free of the ridge, and may still be one of many.
    assert coef[1:] == pytest.approx(best[1:], abs=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_a_wild_value_does_not_change_the_tie_that_a_faint_ridge_chooses(seed):
    X, y = groups(seed, redundant=True)
    wild, mild = (
        np.asarray(phifit.fit(X, np.r_[far, y[1:]], loss=HUBER, penalty=phifit.Ridge(1e-22), se=None).coef)
        for far in (1e15, 1e3)
    )
    assert wild == pytest.approx(mild, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_leaves_the_vertex_where_all_the_rows_of_a_shape_meet(seed):
    rng, p = np.random.default_rng(seed), 30
    x, root = np.arange(24) % 6 / 5, np.diff(np.eye(p), 2, axis=0)
    turn = np.column_stack([np.linspace(-1, 1, p), np.linalg.svd(root, full_matrices=False)[2].T])
    X = BSpline.design_matrix(x, (np.arange(p + 4) - 3) / (p - 3), 3).toarray() @ turn
    y, rules = np.sin(7 * x) + 0.3 * rng.normal(size=24), padded(np.diff(turn, axis=0))
    problem = phifit.fit(X, y, penalty=phifit.ElasticNet(0.02, 0.5, standardize=False)).training.problem
    constraints = tuple(Constraint("shape", dict(enumerate(rule[1:], 1)), 0.0, False) for rule in rules)
    estimate = solve(replace(problem, loss=as_loss("e0.8"), constraints=constraints))
    coef, axes = problem.rows.basis.user_coef(estimate.coef), np.eye(p - 1)
    others = (-rules, 0, 0, HUGE, 0), (padded(axes), 0, -0.24, 0.24, 0)
    assert coef == pytest.approx(optimum("e0.8", X, y, estimate, coef, 0.1 * axes, *others), abs=1e-8)


@pytest.mark.parametrize("strength", [1e-12, 1e-14])
def test_a_faint_ridge_reaches_the_end_of_a_tie_beside_a_row_that_is_held(strength):
    X, y = np.diag([0.1, 10.0]).repeat(4, axis=0), np.array([-5.0, -6, -1, 2, 1, 4, -6, 0])
    ridge = phifit.Ridge(strength, standardize=False)
    fit = phifit.fit(X, y, loss="l1", intercept=False, penalty=ridge, se=None)
    assert np.asarray(fit.coef) == pytest.approx([-10, 0], abs=1e-9)
