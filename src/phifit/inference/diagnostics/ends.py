"""A wild row at the very end of a smooth.

No neighbour beyond it holds the curve back, so a penalty that is chosen with it may let the curve run through
it, and leave no residual to judge. So the curve's end is refitted without it, by the rule for any other row.
"""

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.expressions.arithmetic import evaluate
from phifit.inference.diagnostics.pattern import learn_pattern
from phifit.inference.diagnostics.predictive import Predictive
from phifit.inference.diagnostics.regression import regress
from phifit.inference.diagnostics.remoteness import Remoteness
from phifit.inference.diagnostics.survey import Survey
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts

#: The places that an end is refitted to; but only if its t from a parabola through the next few passes this.
_NEAR, _NEXT, _SUSPECT = 24, 8, 2.5
#: An end has its chance to be flagged as any row has, so this second one must add little.
_LEVEL = 0.005
#: With fewer places there is no judging. With more rows, the knots lie too far apart to single one out.
_LEAST_PLACES, MOST_ROWS = 12, 5_000


def wild_ends(block: Block, coef: Floats) -> dict[int, float]:
    """The position of each such row among all the rows, with its score."""
    design, found = block.design, {}
    pairs = zip(design.spans, design.products, strict=True) if block.size <= MOST_ROWS else ()
    for span, (monomial, numbers) in pairs:
        if monomial or len(numbers) != 1:
            continue
        variables, basis = design.families[numbers[0]]
        if not basis.smooth or len(variables) > 1 or basis.wavelength < np.inf:
            continue
        others = coef.copy()
        others[span] = 0.0
        places, first, at = np.unique(evaluate(design.variables[variables[0]], block.chunk), True, True)
        if places.size < _LEAST_PLACES:
            continue
        weights, counts = np.square(root_weights(block)) * row_counts(block), row_counts(block)
        totals, rows = np.bincount(at, weights).astype(float), np.bincount(at, counts)
        means = np.bincount(at, weights * block.residuals(others)) / totals
        for way in 1, -1:
            x, y, weights = (one[::way][:_NEAR] for one in (places, means, totals))
            if rows[::way][0] <= 1 and (score := _wildness(x, y, weights, block.size)):
                found[int(block.positions()[first[::way][0]])] = score
    return found


def _wildness(x: Floats, y: Floats, weights: Floats, n: int) -> float:
    """The first value's score if it is an outlier among n rows, or else 0."""
    u, roots, at = (x - x[0]) / np.ptp(x), np.sqrt(weights / weights.mean()), np.arange(x.size)
    values = (y - np.median(y)) / (max(np.ptp(y[1:]), EPS * np.abs(y).max()) or 1.0)
    powers, own = np.vander(u[: _NEXT + 1], 3) * roots[: _NEXT + 1, None], values * roots
    fit = regress(powers[1:], own[1 : _NEXT + 1])
    noise = np.sqrt(fit.rss[-1] / (_NEXT - 3) * (1 + fit.leverages(powers)[0]))
    # Where the next rows lie on an exact line, as tied ones do, there is no noise to go by.
    if not abs(own[0] - powers[0] @ fit.coef) > _SUSPECT * noise > 1e-6 * np.ptp(own[1:]):
        return 0.0
    survey = Survey.of(np.column_stack([u, u]), values, roots, at)
    # A wild next row is the best sign of a steep end, so all the others are trusted.
    if (pattern := learn_pattern(survey, at > 0)) is None:
        return 0.0
    scores, p_values = Predictive.of(survey, pattern, Remoteness([])).judge(survey, n)
    return float(scores[0]) if p_values[0] < _LEVEL / n else 0.0
