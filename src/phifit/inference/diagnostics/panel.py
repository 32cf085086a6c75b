"""The check that a fit's errors allow for correlation within its absorbed levels."""

from functools import partial

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Floats
from phifit.inference.errors.absorbed import METHOD
from phifit.inference.errors.clusters import FEW_CLUSTERS
from phifit.inference.errors.sandwich import HC_METHODS, RowFunction, own_score
from phifit.linalg.whitening import scaled
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block

#: The chance of a false alarm, and the ratio from which larger errors matter.
LEVEL, LEAST_RATIO = 0.005, 1.15


def dependence_notes(
    problem: Problem, estimate: Estimate, model: LinearModel, errors: Covariance | None
) -> tuple[Note, ...]:
    """Whether errors clustered by one of the categories exceed the fit's by more than their own noise."""
    from scipy.special import chdtri

    factor, levels = estimate.factor, absorbed_in(model.design).levels_of
    plain = problem.loss.quadratic and not problem.regularised
    independent = ("classical", *HC_METHODS) if plain else (METHOD,) if problem.loss.bounded_score else ()
    if not (factor and factor.rank and errors and errors.method in independent) or errors.root is None:
        return ()
    to_user = model.user_directions(factor.whiten)[model.kept] @ factor.whiten.T
    rows, score = problem.rows, partial(own_score, problem.loss, estimate)
    if problem.loss.quadratic:
        usual = np.square(model.user_directions(errors.root)[model.kept]).sum(axis=1)
    else:
        # The ratio hardly depends on the bread, so both meats get that of least squares.
        usual = rows.sweep(partial(_squares, to_user, score)) * rows.totals.n / rows.df + np.finfo(float).tiny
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


def _scores(size: int, score: RowFunction, block: Block) -> Tally:
    assert block.codes is not None
    return Tally.of(size, block.codes, scaled(score(block), block.counts), block.unpacked()[:-1])


def _squares(to_user: Floats, score: RowFunction, block: Block) -> Floats:
    return scaled(np.square(score(block)), block.counts) @ np.square(block.product(to_user.T))
