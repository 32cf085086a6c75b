"""Standard errors for the listed levels of eliminated categories, in time that is linear in their number.

Such a coefficient is the same contrast of y's effects, less tᵀ·slopes, where t is that contrast of the
columns' effects. Under the classical assumptions the two parts are uncorrelated.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.listed import Contrasts
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats
from phifit.errors import quoted
from phifit.inference.errors.clusters import key_bits
from phifit.inference.errors.known_spread import METHOD
from phifit.inference.errors.sandwich import (
    HC_METHODS,
    RowFunction,
    least_squares_score,
    own_score,
    squared_scores,
)
from phifit.linalg.whitening import leverages, square_root
from phifit.models.linear import LinearModel
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.plain import factorise

#: The numbers that may be held, by row or by level, to give the levels errors from a sandwich.
MOST_HELD = 5e7


def with_level_errors(problem: Problem, estimate: Estimate, errors: Covariance) -> Covariance:
    rows, design, scale = problem.rows, absorbed_in(problem.rows.basis.design), estimate.scale
    if errors.root is None or design.listed is None:
        return errors
    contrasts, robust = Contrasts.of(design), errors.method in HC_METHODS
    spread = errors.effect_spread or (scale if problem.loss.quadratic else None)
    spread = 1.0 if rows.weighting.known_spread and errors.method == METHOD else spread
    slopes = _slopes(design, contrasts, rows.basis)
    variances = np.square(slopes @ errors.root).sum(axis=1)
    if design.leverage is None or errors.method == "HAC" or rows.weighting.second_cluster:
        variances = None
    elif spread is not None and not (spread and (robust or rows.weighting.cluster)):
        variances += _classical(design, contrasts) * spread**2
    elif robust and problem.loss.quadratic and len(design.levels_of.sizes) == 1:
        variances += _robust(problem, estimate, errors.method, contrasts, slopes)
    else:
        variances = _sandwiched(problem, estimate, errors, contrasts, slopes) if errors.root.any() else None
    if variances is None:
        terms = [each.name for each in design.levels_of.categories]
        text = f"With so many levels, those of {quoted(terms)} and the intercept have no such errors."
        return errors.noting(Note("unmeasured", text, terms=terms))
    if rows.weighting.cluster and errors.df < len(variances):
        text = "The errors of the levels and the intercept are too small where a level spans few clusters."
        errors = errors.noting(Note("few_clusters", text, " Those of the other terms hold."))
    return replace(errors, of_levels=np.sqrt(np.maximum(variances, 0.0)))


def classical_root(model: LinearModel, root: Floats, spread: float) -> Floats:
    """A root of the covariance of all the listed coefficients, where rows are independent with one spread."""
    design = absorbed_in(model.design)
    contrasts, leverage, first = Contrasts.of(design), design.leverage, design.elimination.first
    effects = np.diag(np.sqrt(design.elimination.inverses))
    if leverage is not None and leverage.inverse is not None:
        others = square_root(leverage.inverse)
        effects = np.hstack([effects[:, :first], np.vstack([-leverage.shares @ others, others])])
    own = np.hstack([-_slopes(design, contrasts, model.basis) @ root, spread * contrasts.at(effects)])
    return contrasts.among(own, np.pad(model.user_directions(root), ((0, 0), (0, effects.shape[1]))))


def _slopes(design: AbsorbedDesign, contrasts: Contrasts, basis: WorkingBasis) -> Floats:
    """Each listed coefficient's t."""
    slopes = contrasts.at(design.tables[:, :-1])
    if contrasts.baseline is not None and design.inner.to_user is not None:
        slopes[0] -= design.inner.to_user[0][0, 1:]
    return slopes * basis.scale


def _sandwiched(
    problem: Problem, estimate: Estimate, errors: Covariance, contrasts: Contrasts, slopes: Floats
) -> Floats | None:
    """A cluster, or else a row, moves a coefficient through its level's mean and through a few shared sums.

    Those are for the slopes, the reference and the further effects. The small-sample factor, and the bread of
    a loss other than least squares, are those of the slopes' own errors.
    """
    rows, design = problem.rows, absorbed_in(problem.rows.basis.design)
    leverage, first, size = design.leverage, design.elimination.first, design.levels_of.size
    held = max(size * (size - first), rows.totals.size * (rows.width + 3))
    if errors.root is None or leverage is None or held > MOST_HELD:
        return None
    whiten, cluster = (estimate.factor or factorise(rows)).whiten, rows.weighting.cluster
    found = rows.sweep(partial(_scored, problem.loss, estimate, errors.method, whiten, cluster))
    scores, codes, phi, keys = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    groups, own = np.unique(keys, return_inverse=True)[1], design.elimination.inverses
    cells = codes.ravel(), np.tile(groups, len(codes))
    sums = csr_array((np.tile(scores, len(codes)), cells), (size, groups.max() + 1))
    base = int(contrasts.references[0] if contrasts.baseline is None else contrasts.baseline[0])
    of_slopes = np.array([np.bincount(groups, x * scores) for x in phi])
    shared, loads = [eye_array(1, size, k=base)], [np.eye(size, 1, -base) * own[base]]
    if leverage.inverse is not None:
        shared.append(hstack([-leverage.shares.T, eye_array(size - first)]))
        loads.append(np.vstack([-leverage.shares @ leverage.inverse, leverage.inverse]))
    few, load = vstack(shared, "csr"), np.hstack([-slopes @ whiten, contrasts.at(np.hstack(loads))])
    # A row links few levels, and a cluster may link all, which decides the cheaper order of the product.
    cross = sums @ (few @ sums).T if cluster else sums @ sums.T @ few.T
    cross = np.hstack([sums @ of_slopes.T, cross.toarray()])
    meat = np.block([[of_slopes @ of_slopes.T, (few @ cross[:, : len(phi)]).T], [few @ cross]])
    at = contrasts.levels if contrasts.baseline is None else np.r_[base, contrasts.levels]
    own = own[at] * (at < first) * (at != base)
    found = own**2 * (sums * sums).sum(1)[at] + ((2 * own[:, None] * cross[at] + load @ meat) * load).sum(1)
    return np.asarray(found * np.square(errors.root).sum() / np.square(whiten @ of_slopes).sum())


def _scored(
    loss: Loss, estimate: Estimate, method: str, whiten: Floats, cluster: str | None, block: Block
) -> list[tuple[Any, ...]]:
    """Each row's score, levels, whitened columns and cluster. A row of leverage 1 has the average spread."""
    scores, counts = own_score(loss, estimate, block), 1.0 if block.counts is None else block.counts
    if method in HC_METHODS and loss.quadratic:
        free, power = 1 - leverages(block, whiten), max(HC_METHODS.index(method) - 1, 0)
        usual = loss.score(root_weights(block) * (estimate.scale or 0.0), 1.0, 1.0)
        scores = np.where(free > 0, scores / np.where(free > 0, free, 1.0) ** (power / 2), usual)
    keys = block.positions() if cluster is None else key_bits(block.chunk.columns[cluster], False).ravel()
    return [(scores * counts ** (1.0 if cluster else 0.5), block.codes, block.product(whiten).T, keys)]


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
