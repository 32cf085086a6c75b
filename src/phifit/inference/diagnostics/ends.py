"""A wild row at the very end of a smooth.

No neighbour beyond it holds the curve back, so a penalty that is chosen with it may let the curve run through
it, and leave no residual to judge. So it is judged by how far it lies off the line through the next two rows,
beside the same for the rows that follow.
"""

import numpy as np

from phifit.arrays import Floats
from phifit.expressions.arithmetic import evaluate
from phifit.rows.block import Block
from phifit.rows.residuals import NORMAL_MAD, root_weights, row_counts

#: The kinks that show what is usual near an end, and the multiple of that from which one is wild.
_NEAR, _WILD = 4, 7.0
#: Next to a pole each kink is many times the one after. So those that bend the same way, by more than so many
#: times the noise, count this much more.
_CHANCE, _STEEPENING = 1.5, 15.0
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
            kinks = _kinks(places[::way], means[::way], totals[::way])
            noise, near = np.median(np.abs(kinks)) / NORMAL_MAD, kinks[1 : 1 + _NEAR]
            bend = (np.sign(kinks[0]) * near).max() - _CHANCE * noise
            usual = max(noise, np.sqrt(np.square(near).mean()), _STEEPENING * bend)
            # Where the next rows lie on an exact line, as tied ones do, there is no noise to go by.
            if rows[::way][0] <= 1 and abs(kinks[0]) > _WILD * usual > 1e-6 * np.ptp(means[::way][1:]):
                found[int(block.positions()[first[::way][0]])] = float(kinks[0] / usual)
    return found


def _kinks(x: Floats, y: Floats, weights: Floats) -> Floats:
    """How far each value lies off the line through the next two, in units of the noise at weight one."""
    reach = (x[1:-1] - x[:-2]) / (x[2:] - x[1:-1])
    variances = 1 / weights[:-2] + np.square(1 + reach) / weights[1:-1] + np.square(reach) / weights[2:]
    return (y[:-2] - (1 + reach) * y[1:-1] + reach * y[2:]) / np.sqrt(variances)
