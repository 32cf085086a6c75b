"""Standard errors for the listed levels of eliminated categories, in time that is linear in their number.

Such a coefficient is the same contrast of y's effects, less tᵀ·slopes, where t is that contrast of the
columns' effects. Under the classical assumptions the two parts are uncorrelated.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.listed import Contrasts
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats
from phifit.errors import quoted
from phifit.inference.known_spread import METHOD
from phifit.inference.sandwich import (
    HC_METHODS,
    RowFunction,
    are_dependent,
    least_squares_score,
    squared_scores,
)
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block


def with_level_errors(problem: Problem, estimate: Estimate, errors: Covariance) -> Covariance:
    """Classical errors for any categories, and heteroskedasticity-consistent ones for one."""
    rows, design, scale = problem.rows, absorbed_in(problem.rows.basis.design), estimate.scale
    if errors.root is None or design.listed is None:
        return errors
    contrasts, robust = Contrasts.of(design), errors.method in HC_METHODS
    known = rows.weighting.known_spread and errors.method == METHOD
    if problem.loss.quadratic:
        covered = known or errors.method == "classical" or (robust and len(design.levels_of.sizes) == 1)
    else:
        scale = errors.effect_spread
        covered = errors.effect_spread is not None and not are_dependent(rows, errors.method)
    if not covered or design.leverage is None:
        terms = [each.name for each in design.levels_of.categories]
        text = (
            f"With so many levels, those of {quoted(terms)} and the intercept have no standard errors here."
        )
        return errors.noting(Note("unmeasured", text, terms=terms))
    slopes = contrasts.at(design.tables[:, :-1])
    if contrasts.baseline is not None and design.inner.to_user is not None:
        slopes[0] -= design.inner.to_user[0][0, 1:]
    slopes *= rows.basis.scale
    variances = np.square(slopes @ errors.root).sum(axis=1)
    if robust and scale:
        variances += _robust(problem, estimate, errors.method, contrasts, slopes)
    else:
        variances += _classical(design, contrasts) * (1.0 if known else scale or 0.0) ** 2
    return replace(errors, of_levels=np.sqrt(np.maximum(variances, 0.0)))


def _classical(design: AbsorbedDesign, contrasts: Contrasts) -> Floats:
    """The variances of the contrasts of y's effects, at a scale of one."""
    leverage, first = design.leverage, design.elimination.first
    assert leverage is not None
    if contrasts.baseline is None:
        return leverage.own
    own, between = leverage.own, np.zeros(design.levels_of.size)
    if leverage.inverse is not None:
        own = np.r_[own, leverage.inverse.diagonal()]
        between[:first] = leverage.shares @ (leverage.shares[contrasts.baseline[:1]] @ leverage.inverse)[0]
        for span, reference in zip(design.elimination.spans[1:], contrasts.baseline[1:], strict=True):
            between[span] = leverage.inverse[reference - first, span.start - first : span.stop - first]
    each = own[contrasts.levels] + own[contrasts.references] - 2 * between[contrasts.levels]
    return np.r_[leverage.at(contrasts.baseline[:, None]), each]


def _robust(
    problem: Problem, estimate: Estimate, method: str, contrasts: Contrasts, slopes: Floats
) -> Floats:
    """The variances of the contrasts of the levels' means, less twice their covariances with tᵀ·slopes."""
    rows, factor, scale = problem.rows, estimate.factor, estimate.scale or 1.0
    assert factor is not None
    inverses, n = absorbed_in(rows.basis.design).elimination.inverses, rows.totals.n
    score, power = partial(least_squares_score, estimate.coef, 0), max(HC_METHODS.index(method) - 1, 0)
    sums = tallied(rows, partial(_meats, factor.whiten, score, scale, power))
    own = sums[:, -1] * np.square(inverses)
    if contrasts.baseline is not None:
        own = np.r_[own[contrasts.baseline], own[contrasts.levels] + own[contrasts.references]]
    shared = contrasts.at(sums[:, :-1] * inverses[:, None]) @ factor.whiten
    found = own - 2 * np.einsum("ij,ij->i", shared, slopes @ factor.whiten)
    return np.asarray(found * scale**2 * (n / (n - estimate.df) if method == "HC1" else 1.0))


def _meats(whiten: Floats, score: RowFunction, scale: float, power: int, block: Block) -> Tally:
    assert block.codes is not None
    values, squares = block.unpacked(), squared_scores(whiten, score, None, scale, power, block)[0]
    values[-1] = 1.0
    return Tally.of(absorbed_in(block.design).levels_of.size, block.codes, squares, values)
