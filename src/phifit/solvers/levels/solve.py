"""The front of the solvers for absorbed categories: their limit, and what to say of small levels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.panel import Panel
from phifit.absorbed.within import partialled
from phifit.arrays import Mask
from phifit.errors import DataError, quoted
from phifit.notes import Note, Option
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.typical import typical_size
from phifit.solvers.extreme_weights import ON_GRAM, check_weights
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.levels.gather import Gathered
from phifit.solvers.m_estimation.exact_fit import too_few_counts
from phifit.solvers.m_estimation.levels import RARE_ROWS

#: The levels that the categories beside the largest may have in all. Each is a column of a dense Hessian.
FURTHER_LEVELS = 1000
#: With fewer rows of a level beyond the quantile than this, its effect is too rough to take out.
FEWEST_BEYOND = 10
#: An input is wild at this times its usual distance from its level's median; a residual, at so many scales.
WILD_INPUT, REJECTED = 100.0, 10.0


def further_levels(design: AbsorbedDesign) -> int:
    return sum(map(design.levels_of.count, design.levels_of.by_size[1:]))


def solve_absorbed(problem: Problem, solve: Callable[[Concentrated], LevelFit]) -> Estimate:
    """What `solve` finds on the gathered rows."""
    rows, loss, design = problem.rows, problem.loss, absorbed_in(problem.rows.basis.design)
    if (count := further_levels(design)) > FURTHER_LEVELS:
        largest, *others = (category.name for category in design.levels_of.by_size)
        raise DataError(
            "too_many_levels",
            f'The loss "{loss.name}" takes one category of any size, here "{largest}", and '
            f"{FURTHER_LEVELS:,} levels in the others, but there are {count:,} in {quoted(others)}. "
            "Use coarser ones, or ",
            Option("loss", "l2"),
            ".",
        )
    factor = factorise(rows)
    check_weights(rows, ON_GRAM)
    gathered = Gathered.of(rows, factor, resistant=not loss.convex)
    if loss.has_scale and gathered.panel.n <= gathered.panel.rank < gathered.panel.sample.size:
        raise too_few_counts(gathered.panel.n, gathered.panel.rank)
    fit = solve(gathered.objective())
    if not loss.convex and (wild := _rejected_inputs(gathered.panel, fit)).any():
        # Through its level's mean, such a value would cost every prediction its digits and widen its band.
        rows = partialled(rows, gathered.by_row(gathered.panel.sample.weights * ~wild))
        gathered = Gathered.of(rows, factor, resistant=True)
        fit = solve(gathered.objective())
    estimate = gathered.restored(fit, factor)
    return replace(estimate, notes=estimate.notes + _small_level_notes(gathered.panel, loss, design))


def _rejected_inputs(panel: Panel, fit: LevelFit) -> Mask:
    """Which rows are far from the fit, and wild in an input."""
    sample, wild = panel.sample, np.zeros(panel.sample.size, bool)
    for column in sample.matrix.dense:
        wild |= np.abs(column) > WILD_INPUT * typical_size(column)
    residuals = sample.y - sample.matrix.times(fit.estimate.coef) - panel.spread(fit.effects)
    reach = fit.estimate.exact.tolerance if fit.estimate.exact else REJECTED * (fit.estimate.scale or 0.0)
    return wild & (np.abs(residuals) * np.sqrt(sample.weights) > reach)


def _small_level_notes(panel: Panel, loss: Loss, design: AbsorbedDesign) -> tuple[Note, ...]:
    sizes, name = panel.sums(panel.sample.counts), design.levels_of.by_size[0].name
    if loss.level != 0.5:
        typical = panel.n / sizes.size
        if not panel.slopes or typical * min(loss.level, 1 - loss.level) >= FEWEST_BEYOND:
            return ()
        text = (
            f'A level of "{name}" has about {typical:.3g} rows, too few to place its tail. If the spread '
            "varies with an input, its coefficient leans towards that of the centre, and the errors do not "
            "show that."
        )
        return (Note("small_levels", text),)
    if not (loss.has_scale and (count := int(np.count_nonzero(sizes < RARE_ROWS)))):
        return ()
    text = (
        f'{count:,} of the {sizes.size:,} levels of "{name}" have fewer than {RARE_ROWS} rows, which can '
        "hardly outvote an outlier among them. Their effects are rough."
    )
    return (Note("rare_levels", text, count=count),)
