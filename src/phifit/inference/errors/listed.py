"""Standard errors for the listed levels of eliminated categories, in time that is linear in their number.

Such a coefficient is the same contrast of y's effects, less tᵀ·slopes, where t is that contrast of the
columns' effects. Where rows are independent with one spread in each level, the two parts are uncorrelated.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.leverage import Leverage
from phifit.absorbed.listed import Contrasts
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats
from phifit.errors import quoted
from phifit.inference.errors.absorbed import TIED
from phifit.inference.errors.clusters import add_block
from phifit.inference.errors.known_spread import METHOD
from phifit.inference.errors.sandwich import (
    HC_METHODS,
    VANISHED,
    RowFunction,
    checked_by_design,
    least_squares_score,
    squared_scores,
)
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import leverages, narrowed, scaled, square_root
from phifit.models.linear import LinearModel
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block, vector
from phifit.rows.keys import key_bits
from phifit.rows.residuals import root_weights
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.plain import factorise

#: The numbers that may be held, by row or by level, to give the levels errors from a sandwich.
MOST_HELD = 5e7
#: The rows whose products with a wide root are held at once.
_PIECE = 256


def with_level_errors(problem: Problem, estimate: Estimate, errors: Covariance) -> Covariance:
    rows, design = problem.rows, absorbed_in(problem.rows.basis.design)
    if errors.root is None or design.listed is None:
        return errors
    contrasts, robust = Contrasts.of(design), errors.method in HC_METHODS
    spread = errors.effect_spread or (estimate.scale if problem.loss.quadratic else None)
    spread = 1.0 if rows.weighting.known_spread and errors.method == METHOD else spread
    slopes, terms = (
        _slopes(design, contrasts, rows.basis),
        [each.name for each in design.levels_of.categories],
    )
    variances = np.square(slopes @ errors.root).sum(axis=1)
    if spread is None or design.leverage is None or errors.method == "HAC" or rows.weighting.second_cluster:
        variances = None
    elif not (spread and (robust or rows.weighting.cluster)):
        variances += _classical(design, contrasts, errors.level_excess) * spread**2
    elif robust and len(design.levels_of.sizes) == 1:
        variances += _robust(problem, estimate, errors.method, contrasts, slopes)
    elif (sums := _Sums.of(problem, estimate, errors)) is None:
        variances = None
    else:
        variances = sums.variances(design, contrasts, slopes)
        # Nothing varies between clusters for a level that is one, unless the slopes bear on it.
        variances[variances < (VANISHED * spread) ** 2 * _classical(design, contrasts, None)] = np.nan
    if variances is None:
        text = f"With so many levels, those of {quoted(terms)} and the intercept have no such errors."
        return errors.noting(Note("unmeasured", text, terms=terms))
    if rows.weighting.cluster and errors.df < len(variances):
        text = "The errors of the levels and the intercept are too small where a level spans few clusters."
        errors = errors.noting(Note("few_clusters", text, " Those of the other terms hold."))
    return replace(errors, of_levels=np.sqrt(np.maximum(variances, 0.0)))


def independent_effects(design: AbsorbedDesign, errors: Covariance, spread: float) -> Covariance:
    """With the `effects_root` of independent rows, which takes no data."""
    assert errors.root is not None
    leverage, first = design.leverage, design.elimination.first
    own = design.elimination.inverses[:first] + (0.0 if errors.level_excess is None else errors.level_excess)
    effects = np.diag(np.sqrt(own))
    if leverage is not None and leverage.inverse is not None:
        further = _further(leverage, square_root(leverage.inverse))
        effects = np.hstack([np.pad(effects, ((0, len(further) - first), (0, 0))), further])
    return replace(
        errors,
        root=np.pad(errors.root, ((0, 0), (0, effects.shape[1]))),
        effects_root=np.pad(spread * effects, ((0, 0), (errors.root.shape[1], 0))),
    )


def clustered_effects(problem: Problem, estimate: Estimate, errors: Covariance) -> Covariance:
    """With the `effects_root` of clustered rows, unless they are too many to hold."""
    if (sums := _Sums.of(problem, estimate, errors)) is None:
        return errors
    design, both = absorbed_in(problem.rows.basis.design), vstack([csr_array(sums.of_slopes), sums.of_levels])
    both = both.toarray() if both.shape[1] <= both.shape[0] else square_root((both @ both.T).toarray())
    (of_slopes, of_levels), first = np.split(both, [len(sums.of_slopes)]), design.elimination.first
    effects = np.zeros_like(of_levels)
    effects[:first] = design.elimination.inverses[:first, None] * of_levels[:first]
    if (leverage := design.leverage) is not None and leverage.inverse is not None:
        effects += _further(
            leverage, leverage.inverse @ (of_levels[first:] - leverage.shares.T @ of_levels[:first])
        )
    return replace(errors, root=sums.whiten @ of_slopes, effects_root=effects)


def listed_root(model: LinearModel, root: Floats, effects_root: Floats) -> Floats:
    """A root of the covariance of all the listed coefficients, in the user's units."""
    contrasts = Contrasts.of(design := absorbed_in(model.design))
    own = contrasts.at(effects_root) - _slopes(design, contrasts, model.basis) @ root
    return contrasts.among(own, np.nan_to_num(model.user_directions(root)))


def fitted_roots(root: Floats, effects_root: Floats, block: Block) -> Iterator[Floats]:
    """A root of the covariance of the block's fitted values, a few rows at a time."""
    assert block.codes is not None
    phi = block.product(np.eye(block.width))
    for start in range(0, max(block.size, 1), _PIECE):
        some = slice(start, start + _PIECE)
        yield phi[some] @ root + effects_root[block.codes[:, some]].sum(axis=0)


def fitted_variances(root: Floats, errors: Covariance | None, spread: float, block: Block) -> Floats:
    """Those of the block's fitted values, to which its levels' effects add."""
    assert block.codes is not None
    if errors is not None and errors.effects_root is not None:
        pieces = fitted_roots(root, errors.effects_root, block)
        return np.concatenate([np.einsum("ij,ij->i", piece, piece) for piece in pieces])
    own = absorbed_in(block.design).variances(block.codes)
    if errors is not None and errors.level_excess is not None:
        own += errors.level_excess.take(block.codes[0])
    return block.squared_norms(root) + spread**2 * own


def on_columns(
    eliminated: Problem, estimate: Estimate, errors: Covariance | None, rows: Rows, factor: GramFactorisation
) -> Covariance | None:
    """The errors of a robust fit with listed levels, for the same `rows` with a column for each level."""
    if errors is None or errors.root is None or not (spread := errors.effect_spread):
        return None
    if clustered := rows.weighting.cluster is not None:
        errors = with_level_errors(eliminated, estimate, errors)  # for its notes
        joint = clustered_effects(eliminated, estimate, errors)
    else:
        joint = independent_effects(absorbed_in(eliminated.rows.basis.design), errors, spread)
    if joint.root is None or joint.effects_root is None:
        return None
    both = np.vstack([joint.root, joint.effects_root])
    moments = rows.sweep(partial(_products, eliminated.rows, len(joint.effects_root))).T @ both
    root = narrowed(factor.whiten @ (factor.whiten.T @ moments))
    errors = Covariance(errors.method, root, errors.df, errors.notes, effect_spread=spread)
    return checked_by_design([errors], rows, factor)[0] if clustered else errors


def _products(eliminated: Rows, levels: int, block: Block) -> Floats:
    """Of the columns that elimination leaves, and below them the levels' indicators, with the block's."""
    own, sums = eliminated.block(block.chunk), np.zeros((levels, block.width + 1))
    weights = vector(scaled(np.ones(block.size), block.total_weight))
    assert own.codes is not None
    for codes in own.codes:
        add_block(block.alone(), codes.astype(np.int64), weights, sums)
    return np.vstack([*map(block.transposed, own.product(np.eye(own.width)).T * weights), sums[:, :-1]])


def _further(leverage: Leverage, moves: Floats) -> Floats:
    """Moves of the further categories' effects, below those of the largest one's that make up for them."""
    return np.vstack([-leverage.shares @ moves, moves])


def _slopes(design: AbsorbedDesign, contrasts: Contrasts, basis: WorkingBasis) -> Floats:
    """Each listed coefficient's t."""
    slopes = contrasts.at(design.effects[:, :-1])
    if contrasts.baseline is not None and design.inner.to_user is not None:
        slopes[0] -= design.inner.to_user[0][0, 1:]
    return slopes * basis.scale


class _Sums(NamedTuple):
    """What each cluster, or else each row, adds to the equations of the whitened slopes and of the levels.

    The small-sample factor, and the bread of a robust loss, are those of the slopes' own errors.
    """

    of_slopes: Floats
    of_levels: Any
    whiten: Floats

    @classmethod
    def of(cls, problem: Problem, estimate: Estimate, errors: Covariance) -> "_Sums | None":
        rows, design = problem.rows, absorbed_in(problem.rows.basis.design)
        first, size = design.elimination.first, design.levels_of.size
        held = max(size * (size - first), rows.totals.size * (rows.width + 3))
        if errors.root is None or not errors.root.any() or design.leverage is None or held > MOST_HELD:
            return None
        factor, cluster = estimate.factor or factorise(rows), rows.weighting.cluster
        found = rows.sweep(partial(_scored, problem.loss, estimate, errors, factor.whiten, cluster))
        scores, codes, phi, keys = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        groups = np.unique(keys, return_inverse=True)[1]
        of_slopes = np.array([np.bincount(groups, x * scores) for x in phi])
        root = factor.whiten.T @ factor.gram[: rows.width, : rows.width] @ errors.root
        scores *= np.linalg.norm(root) / np.linalg.norm(of_slopes)
        cells = codes.ravel(), np.tile(groups, len(codes))
        of_levels = csr_array((np.tile(scores, len(codes)), cells), (size, groups.max() + 1))
        # The slopes' own root, turned as near to those sums as it goes.
        left, _, right = np.linalg.svd(root.T @ of_slopes, full_matrices=False)
        return cls(root @ left @ right, of_levels, factor.whiten)

    def variances(self, design: AbsorbedDesign, contrasts: Contrasts, slopes: Floats) -> Floats:
        """A coefficient moves with its level's mean, and with the slopes, reference and further effects."""
        (of_slopes, sums, whiten), leverage = self, design.leverage
        first, size, own = design.elimination.first, design.levels_of.size, design.elimination.inverses
        base = int(contrasts.references[0] if contrasts.baseline is None else contrasts.baseline[0])
        shared, loads = [eye_array(1, size, k=base)], [np.eye(size, 1, -base) * own[base]]
        if leverage is not None and leverage.inverse is not None:
            shared.append(hstack([-leverage.shares.T, eye_array(size - first)]))
            loads.append(_further(leverage, leverage.inverse))
        few, load = vstack(shared, "csr"), np.hstack([-slopes @ whiten, contrasts.at(np.hstack(loads))])
        # A row links few levels, and a cluster may link all, which decides the cheaper order of the product.
        by_row = sums.nnz <= sums.shape[1] * len(design.levels_of.sizes)
        cross = sums @ sums.T @ few.T if by_row else sums @ (few @ sums).T
        cross = np.hstack([sums @ of_slopes.T, cross.toarray()])
        meat = np.block([[of_slopes @ of_slopes.T, (few @ cross[:, : len(of_slopes)]).T], [few @ cross]])
        at = contrasts.levels if contrasts.baseline is None else np.r_[base, contrasts.levels]
        own = own[at] * (at < first) * (at != base)
        shared_part = ((2 * own[:, None] * cross[at] + load @ meat) * load).sum(1)
        return np.asarray(own**2 * (sums * sums).sum(1)[at] + shared_part)


def _scored(
    loss: Loss, estimate: Estimate, errors: Covariance, whiten: Floats, cluster: str | None, block: Block
) -> list[tuple[Any, ...]]:
    """Each row's score, levels, whitened columns and cluster. A row of leverage 1 has the average spread."""
    residuals, counts = block.residuals(estimate.coef), 1.0 if block.counts is None else block.counts
    residuals[np.abs(residuals) * root_weights(block) <= TIED * (errors.effect_spread or 0.0)] = 0.0
    scores = loss.score(residuals, 1.0 if block.weights is None else block.weights, estimate.scale or 1.0)
    if errors.method in HC_METHODS:
        free, power = 1 - leverages(block, whiten), max(HC_METHODS.index(errors.method) - 1, 0)
        usual = loss.score(root_weights(block) * (estimate.scale or 0.0), 1.0, 1.0)
        scores = np.where(free > 0, scores / np.where(free > 0, free, 1.0) ** (power / 2), usual)
    keys = block.positions() if cluster is None else key_bits(block.chunk.columns[cluster]).ravel()
    return [(scores * counts ** (1.0 if cluster else 0.5), block.codes, block.product(whiten).T, keys)]


def _classical(design: AbsorbedDesign, contrasts: Contrasts, excess: Floats | None) -> Floats:
    """The variances of the contrasts of y's effects, at a spread of one."""
    leverage, first = design.leverage, design.elimination.first
    assert leverage is not None
    leverage = leverage if excess is None else leverage._replace(own=leverage.own + excess)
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
