"""The exact optimum at the chosen smoothness, and its uncertainty."""

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.errors import quoted
from phifit.linalg.penalised import LIFT
from phifit.notes import Note
from phifit.objective.constraints import as_matrix
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.smooths.posterior import Posterior
from phifit.smooths.record import SmoothTerm
from phifit.smooths.smoothing import Smoothing
from phifit.smooths.terms import smooth_terms
from phifit.solvers.choose import solve

#: The relative error from which the Gram matrix's own optimum gives way to the general solver's.
_ACCURATE = 1e-7
#: A scale below this share of the one at which the smoothness was chosen shows that outliers misled it.
_MISLED = 0.8
#: A constraint binds within this share of its terms, or of the errors' scale.
_BINDING = 1e-8


def solve_smooths(problem: Problem, smoothing: Smoothing) -> tuple[Problem, Estimate, Smoothing]:
    """The problem with the smoothing's penalties, its optimum, and the smoothing, which that may revise."""
    loss, problem = problem.loss, replace(problem, blocks=smoothing.blocks(), df=smoothing.df)
    if loss.has_scale and loss.bounded_score:
        problem = replace(problem, least_scale=smoothing.floor)
    estimate, scores = _solved(problem, smoothing), smoothing.scores
    if not loss.convex and scores and 0 < (estimate.scale or 0) < _MISLED * scores.scale:
        smoothing = smoothing.under(loss, estimate.coef)
        estimate = _solved(problem := replace(problem, blocks=smoothing.blocks()), smoothing)
    return problem, estimate, smoothing


def inferred(
    problem: Problem, estimate: Estimate, smoothing: Smoothing, se: str | None
) -> tuple[Estimate, Covariance | None, tuple[SmoothTerm, ...]]:
    """The estimate with the smoother's degrees of freedom and leverages; its errors; a line a curve."""
    kept = np.ones(problem.rows.width, bool) if estimate.factor is None else estimate.factor.kept.copy()
    kept[smoothing.lines.redundant] = False
    posterior = Posterior.of(problem, smoothing.gram, kept, smoothing.scores, smoothing.curvature)
    rows, binding = _binding(problem, estimate.coef, smoothing.spread)
    shares, errors = posterior.holding(rows[binding]).shares(), None
    if problem.penalty is None:
        lines = smoothing.lines
        coef, factor = estimate.coef * kept, posterior.factor(estimate, lines.redundant, lines.null)
        estimate = replace(estimate, coef=coef, df=float(shares[0].sum()), factor=factor)
        # A shape leaves the errors as they are without it: the truth need not rest on the same constraints.
        given = problem.constraints[: len(rows) - len(problem.rows.basis.design.constraints)]
        equal = [k for k, one in enumerate(given) if one.equal]
        free = posterior.holding(rows[equal])
        errors = free.covariance(estimate, se, min(smoothing.n, problem.rows.totals.n))
        if errors and (held := [one.text for k, one in enumerate(given) if binding[k] and not one.equal]):
            errors = withheld(errors.method, f"the fit is held by {quoted(held)}")
        fixed = tuple(j for k in equal if len(given[k].multipliers) == 1 for j in given[k].multipliers)
        if errors and errors.root is not None:
            root = np.hstack([errors.root, *_gap_roots(smoothing, coef)])
            errors = replace(
                errors, root=root, fixed=fixed, ends=free.ends(smoothing.runs, coef, smoothing.scale) or None
            )
    return estimate, errors, smooth_terms(posterior, estimate.coef, shares, errors)


def _gap_roots(smoothing: Smoothing, coef: Floats) -> Iterator[Floats]:
    for curve, basis, columns in smoothing.runs:
        for gap, bridged in curve.gaps.items():
            own = gap.root(basis, coef[columns], bridged)
            root = np.zeros((coef.size, own.shape[1]))
            root[columns] = own
            yield root


def _solved(problem: Problem, smoothing: Smoothing) -> Estimate:
    """REML's last fit is the optimum of least squares, unless columns are nearly redundant or constrained."""
    fit, totals, df = smoothing.choice.fit, problem.rows.totals, smoothing.df
    inflation = float(smoothing.gram.diagonal()[:-1] @ np.square(fit.whiten).sum(axis=1))
    solution = Solution("REML, QR", 0, max(LIFT * inflation, EPS), unique=True)
    rss, spare = smoothing.squares.at(fit.coef), totals.n - df
    scale = sqrt(rss / spare) if spare > 1e-6 else np.nan
    start = Estimate(fit.coef, fit.value / (2 * totals.total_weight), scale, solution, None, df=df)
    plain = problem.loss.quadratic and problem.penalty is None and problem.solver == "auto"
    if plain and not problem.constraints and solution.gap < _ACCURATE:
        return start
    return solve(problem, replace(start, scale=smoothing.scores and smoothing.scores.scale))


def _binding(problem: Problem, coef: Floats, scale: float) -> tuple[Floats, Mask]:
    """The constraints as rows of unit length on the working coefficients, and whether each one binds."""
    basis = problem.rows.basis
    if not problem.constraints:
        return np.empty((0, basis.width)), np.empty(0, bool)
    matrix, limits = as_matrix(problem.constraints, basis.width)
    user, rows = basis.user_coef(coef), matrix @ basis.user_directions(np.eye(basis.width))
    norms = np.linalg.norm(rows, axis=1)
    sizes = np.abs(matrix) @ np.abs(user) + norms * scale
    return rows / norms[:, None], limits - matrix @ user <= _BINDING * sizes


def copy_notes(smoothing: Smoothing) -> tuple[Note, ...]:
    n = smoothing.rows.totals.n
    text = (
        "Rows with nearly the same inputs have nearly the same errors, so the smoothness and the standard "
        f"errors take the {n:,.0f} rows for {smoothing.n:,.0f} independent ones."
    )
    return (Note("near_copies", text, rows=smoothing.n),) if smoothing.n < 0.9 * n else ()
