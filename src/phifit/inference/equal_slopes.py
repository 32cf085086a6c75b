"""The Wald test that coefficients are the same at several quantiles (Koenker and Bassett, 1982)."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.inference.errors.absorbed import quantile_covariance
from phifit.inference.errors.bootstrap import REPLICATES
from phifit.inference.errors.clusters import cluster_sums
from phifit.inference.errors.quantile import level_errors
from phifit.inference.errors.quantile_bootstrap import QuantileBootstrap
from phifit.inference.errors.quantile_density import Zero
from phifit.inference.fitted import Fitted, testable_root
from phifit.inference.hypotheses import Test, named_directions, wald_test
from phifit.notes import Option
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.rows import Rows
from phifit.solvers.quantile.solve import tie_width

#: The most differences that are tested at once. The test factorises a square of this side.
MOST_DIFFERENCES = 2000


def equal_slopes_test(
    fits: Sequence[Fitted], problem: Problem, estimates: Sequence[Estimate], terms: Sequence[str]
) -> Test:
    """Of the coefficients that `terms` name; by default, all but the intercept."""
    model = fits[0].model
    if problem.regularised or not model.design.linear:
        raise OptionError(
            "untestable", "Slopes are compared only in a linear model without smooths or shapes."
        )
    if terms:
        turn = named_directions(fits[0], terms)
    elif model.design.intercept or model.design.absorbed:
        turn = np.eye(len(model.names))[np.flatnonzero(model.kept)[int(model.design.intercept) :]]
    else:
        raise OptionError(
            "untestable", "The model has no intercept to take up the levels. Name the terms to test."
        )
    if not 0 < (count := len(turn) * (len(fits) - 1)) <= MOST_DIFFERENCES:
        fact = f"There are {count:,} differences of slopes to test, not 1 to {MOST_DIFFERENCES:,}."
        raise OptionError("untestable", f"{fact} Fit a few levels of a model with slopes.")
    df = min(testable_root(fit, "Tests are")[1] for fit in fits)
    roots = _joint_roots(fits, problem, estimates, turn)
    distances = np.diff([turn @ estimate.coef for estimate in estimates], axis=0).ravel()
    if roots is None or not (test := wald_test(distances, np.diff(roots, axis=0).reshape(count, -1), df)):
        raise OptionError(
            "untestable",
            f"The {count:,} differences cannot be tested at once, for ties or too few rows or clusters. "
            "Name fewer terms, or fit fewer levels.",
        )
    return test


def _joint_roots(
    fits: Sequence[Fitted], problem: Problem, estimates: Sequence[Estimate], turn: Floats
) -> Floats | None:
    """Levels × rows of `turn` × columns that all levels share, which give the covariance between levels."""
    rows, factor, levels = problem.rows, estimates[0].factor, np.array([fit.loss.level for fit in fits])
    methods = {fit.errors.method for fit in fits if fit.errors}
    assert factor is not None
    if "HAC" in methods or rows.weighting.second_cluster is not None:
        remedy = "Fit with one column of ", Option("cluster"), ", such as stretches of time."
        raise OptionError("untestable", "HAC and two-way errors give no covariance between levels. ", *remedy)
    if rows.basis.design.absorbed:
        method, pairs = "CR2" if "CR2" in methods else "auto", zip(estimates, levels.tolist(), strict=True)
        roots = [quantile_covariance(problem, one, tau, method, joint=True).root for one, tau in pairs]
        return None if any(root is None for root in roots) else turn @ np.array(roots)
    if any(fit.errors and fit.errors.effect_spread for fit in fits):
        return _aligned(fits, rows, estimates, turn)
    apart, count = "bootstrap" in methods, len(turn) * (len(fits) - 1)
    if apart and QuantileBootstrap.is_quick(rows, factor.rank):
        bootstrap = QuantileBootstrap(rows, factor, problem.seed)
        zeros = [Zero(one.coef, tie_width(rows, factor, one.coef)) for one in estimates]
        moves = np.array(
            [bootstrap.moves(tau, zero).T for tau, zero in zip(levels.tolist(), zeros, strict=True)]
        )
        if 2 * count > REPLICATES or not np.isfinite(moves).all():
            return None
        # The inverse of a covariance from so many replicates is too large by Hotelling's factor.
        return turn @ factor.whiten @ moves * np.sqrt(bootstrap.inflation / (REPLICATES - count - 2))
    if rows.weighting.cluster is None and not apart:
        each = [fit.errors for fit in fits]
    else:
        method = "ker" if "ker" in methods else "CR2" if "CR2" in methods else "auto"
        each = [*level_errors(rows, levels.tolist(), estimates, method, problem.seed, by_cluster=True)]
    found = [errors.root for errors in each if errors and errors.root is not None]
    if len(found) < len(fits) or len({root.shape for root in found}) > 1:
        return None
    turned = turn @ np.array(found)
    return turned if rows.weighting.cluster is not None else _bridged(levels, turned)


def _aligned(fits: Sequence[Fitted], rows: Rows, estimates: Sequence[Estimate], turn: Floats) -> Floats:
    """For errors that columns took from their elimination, whose roots share no columns.

    Each is turned as near as it goes to what the scores alone give: their sums by cluster, or else the root
    of least squares.
    """
    from scipy.linalg import polar

    factor, cluster, roots = estimates[0].factor, rows.weighting.cluster, []
    assert factor is not None
    axes, upper = np.linalg.qr((turn @ factor.whiten).T)
    for fit, estimate in zip(fits, estimates, strict=True):
        own, goal = np.linalg.solve(upper.T, turn @ testable_root(fit, "Tests are")[0]), np.eye(len(turn))
        if cluster is not None:
            zero = Zero(estimate.coef, tie_width(rows, factor, estimate.coef))
            goal = (
                cluster_sums(rows, cluster, partial(zero.scores, fit.loss.level)) @ factor.whiten @ axes
            ).T
        roots.append(upper.T @ own @ polar(own.T @ goal)[0])
    return (
        np.array(roots) if cluster else _bridged(np.array([fit.loss.level for fit in fits]), np.array(roots))
    )


def _bridged(levels: Floats, roots: Floats) -> Floats:
    """The scores of independent rows at two levels have the covariance of a Brownian bridge."""
    bridge = np.linalg.cholesky(np.minimum.outer(levels, levels) - np.outer(levels, levels))
    bridge /= np.sqrt(levels * (1 - levels))[:, None]
    return np.array([np.kron(weights, root) for weights, root in zip(bridge, roots, strict=True)])
