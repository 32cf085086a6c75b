"""Where to centre a variable that enters powers or products, and by how much to scale it.

A *frame* is such a centre and scale, as a `Shifted` whose variable is yet to be numbered.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from phifit.bases.powers import Shifted
from phifit.expressions.arithmetic import learnt_from
from phifit.expressions.syntax import Node
from phifit.formula.column_stats import ColumnStats, VariableSummary
from phifit.formula.leja import heights, leja_points

#: Rows that a preview must have to stand in for a sweep.
_ENOUGH_ROWS = 8
#: Rounding errors that a preview must vary by. Less might hide rare values, and make a column look redundant.
_ENOUGH_VARIATION = 1e5
#: Centres are rounded to this part of the scale, so that they read well in an equation.
_CENTRE_STEP = 1 / 8
#: Scales within this factor of one cannot take a power out of range, and are not worth a multiplication.
_HARMLESS_SCALE = 256.0
#: From this degree on, far values can cost powers all their digits, so every row is looked at.
NODES_DEGREE = 4
#: Bits that powers about one centre may lose to cancellation before Newton's basis takes their place.
_HARMLESS_BITS = 13
#: Rounding errors by which values must differ to be different nodes.
_DISTINCT = 10.0


def previewed_centres(variables: Sequence[Node], stats: ColumnStats) -> dict[Node, Shifted]:
    """Frames from a few rows, for the variables that vary there. Only accuracy may depend on these.

    A streamed source shows only its first rows, which say little of a column that is sorted.
    """
    source = stats.source
    plain = [variable for variable in variables if not learnt_from(variable)]
    if not plain or not source.resident:
        return {}
    frames = {}
    for variable, values in zip(plain, stats.preview(list(map(stats.resolved, plain))), strict=True):
        if len(values) >= _ENOUGH_ROWS:
            median = float(np.sort(values)[len(values) // 2])
            spread = float((np.abs(values - median) / len(values)).sum())
            rounding = abs(median) * max(source.types[name].precision for name in variable.columns())
            if spread > _ENOUGH_VARIATION * rounding:
                frames[variable] = _rounded(median, spread)
    return frames


def learnt_centre(moments: VariableSummary, penalised: bool) -> Shifted:
    """A frame from all the rows. A penalty sees the basis, which is then centred on the exact mean."""
    spread = moments.root / math.sqrt(moments.total_weight)
    return (
        Shifted(0, moments.mean, 1.0, spread) if penalised or not spread else _rounded(moments.mean, spread)
    )


def newton_centres(moments: VariableSummary, degree: int, precision: float) -> list[Shifted]:
    """A frame for each factor of the highest power, or none if one centre serves them all."""
    _, centre, _, spread, *_ = learnt_centre(moments, penalised=False)
    nodes = leja_points(moments.candidates, int(np.abs(moments.candidates - centre).argmin()), degree + 1)
    ordered = np.sort(nodes)
    # With too few values some powers are redundant, which a product of rounding errors would not show.
    if len(nodes) <= degree or (np.diff(ordered) <= _DISTINCT * precision * np.abs(ordered[1:])).any():
        return []
    sizes, reach = heights(nodes), max(moments.greatest - centre, centre - moments.least)
    if degree * math.log2(reach) - sizes[-1] <= _HARMLESS_BITS:
        return []
    steps = (after - before for before, after in pairwise(map(round, sizes)))
    return [Shifted(0, node, _power_of_two(step), spread) for node, step in zip(nodes, steps, strict=False)]


def _power_of_two(exponent: int) -> float:
    return math.ldexp(1.0, min(max(exponent, -1000), 1000))


def _rounded(centre: float, spread: float) -> Shifted:
    scale = _power_of_two(math.frexp(spread)[1])
    if abs(centre) <= spread / 2:
        return Shifted(0, 0.0, 1.0 if 1 / _HARMLESS_SCALE <= scale <= _HARMLESS_SCALE else scale, spread)
    step = scale * _CENTRE_STEP
    return Shifted(0, round(centre / step) * step, scale, spread)
