"""The checks of a fit with absorbed categories: whether its errors allow for its levels, and its outliers.

Within a level the residuals sum to 0, so the tests of shape, spread and order would mistake that for a flaw.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats
from phifit.inference.clusters import FEW_CLUSTERS
from phifit.inference.covariance import is_exact
from phifit.inference.diagnostics.advice import influence_note
from phifit.inference.diagnostics.influence import SUSPECT, flagged_rows
from phifit.inference.diagnostics.pattern import limit
from phifit.inference.diagnostics.review import Review
from phifit.inference.level_errors import METHOD
from phifit.inference.sandwich import HC_METHODS, RowFunction
from phifit.linalg.whitening import scaled, weighted_residuals
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block
from phifit.rows.residuals import median_scale

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule

#: The chance of a false alarm, and the ratio from which larger errors matter.
LEVEL, LEAST_RATIO = 0.005, 1.15
#: A scale this many times that of the median residual is taken to be inflated.
INFLATED = 1.1


def review(
    problem: Problem,
    estimate: Estimate,
    model: LinearModel,
    errors: Covariance | None,
    rule: "Callable[[], OutlierRule] | None",
    response: int,
) -> Review:
    """As `diagnostics.review.review`. Outliers are searched for only if a residual gives cause."""
    rows, factor, spare = problem.rows, estimate.factor, problem.rows.totals.n - estimate.df
    plain = problem.loss.quadratic and not problem.regularised
    if factor is None or spare < 3 or (plain and is_exact(factor, estimate.objective, 0)):
        return Review((), False)
    notes = tuple[Note, ...]()
    independent = ("classical", *HC_METHODS) if plain else (METHOD,) if problem.loss.bounded_score else ()
    if errors and errors.method in independent:
        notes = _dependence_notes(problem, estimate, model, errors)
    if rule and problem.loss.convex:
        # Many outliers inflate the fit's own scale, and so would hide each other.
        own = (estimate.scale or np.inf) * np.sqrt(spare / rows.totals.n)
        usual = min(own, INFLATED * median_scale(rows, estimate.coef)) * limit(
            rows.totals.n, spare - 1, SUSPECT
        )
        rule = rule if rows.sweep(partial(_largest, estimate.coef), max) > usual else None
    if rule is None:
        return Review(notes, False)
    flagged = flagged_rows(rows, rule())
    if flagged.pulling and not problem.loss.bounded_score:
        notes += (influence_note(problem, flagged.rows, None),)
    return Review(notes + rule().notes, bool(flagged.rows.total))


def _dependence_notes(
    problem: Problem, estimate: Estimate, model: LinearModel, errors: Covariance
) -> tuple[Note, ...]:
    """Whether errors clustered by one of the categories exceed the fit's by more than their own noise."""
    from scipy.special import chdtri

    factor, levels = estimate.factor, absorbed_in(model.design).levels_of
    if factor is None or not factor.rank or errors.root is None:
        return ()
    to_user = model.user_directions(factor.whiten)[model.kept] @ factor.whiten.T
    rows, score = problem.rows, partial(_own_score, problem.loss, estimate)
    if problem.loss.quadratic:
        usual = np.square(model.user_directions(errors.root)[model.kept]).sum(axis=1)
    else:
        # The ratio hardly depends on the bread, so both meats get that of least squares.
        usual = (
            rows.sweep(partial(_squares, to_user, score)) * (rows.totals.n / rows.df) + np.finfo(float).tiny
        )
    sums, found = tallied(rows, partial(_scores, levels.size, score)), []
    for each in (each for each in levels.categories if levels.count(each) >= FEW_CLUSTERS):
        shares = np.square(sums[levels.span(each)] @ to_user.T) / usual
        # A few levels may hold most of the variance, which is then measured on no more than those.
        ratios = shares.sum(axis=0)
        df = np.minimum(
            3 * ratios**2 / np.maximum(np.square(shares).sum(axis=0), 1e-300), levels.count(each) - 1
        )
        sure = ratios > np.maximum(chdtri(df, LEVEL / df.size / len(levels.sizes)) / df, LEAST_RATIO**2)
        found += [(float(np.sqrt(ratios[sure].max())), ":".join(each.columns))] if sure.any() else []
    if not found:
        return ()
    ratio, name = max(found)
    text = (
        f'Within levels of "{name}" the errors are correlated or differ in spread: clustered standard errors '
        f"are up to {ratio:.2g} times as large. Use "
    )
    remedy = (Option("cluster", name),) if name in model.design.types else (Option("cluster"), " for them")
    return (Note("clustered_errors", text, *remedy, ".", ratio=ratio, cluster=name),)


def _own_score(loss: Loss, estimate: Estimate, block: Block) -> Floats:
    weights = 1.0 if block.weights is None else block.weights
    return loss.score(block.residuals(estimate.coef), weights, estimate.scale or 1.0)


def _scores(size: int, score: RowFunction, block: Block) -> Tally:
    assert block.codes is not None
    return Tally.of(size, block.codes, scaled(score(block), block.counts), block.unpacked()[:-1])


def _squares(to_user: Floats, score: RowFunction, block: Block) -> Floats:
    return scaled(np.square(score(block)), block.counts) @ np.square(block.product(to_user.T))


def _largest(coef: Floats, block: Block) -> float:
    return float(np.abs(weighted_residuals(block, block.residuals(coef))).max(initial=0.0))
