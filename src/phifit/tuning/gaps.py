"""Looking at a fitted curve between the data's values, where no held-out row can."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.distinct import Distinct
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk, Labels
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.formula.design import FormulaDesign
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.keys import numbered
from phifit.tuning.keys import Key, of_chunk

#: Where a gap is looked at, both ends included. A basis made for the rows beside it swings close to them.
_EDGE = 2.0 ** -np.arange(4.0, 14, 2)
_STOPS = np.sort([*np.linspace(0, 1, 9), *_EDGE, *(1 - _EDGE)])
#: Where the values are too many to list, a gap counts from one part in twice this many of their bulk.
_BINS = 40 * np.pi
#: The widest so many gaps are looked at.
_MOST_GAPS = 128
#: Between two neighbouring values a curve may pass both by this share of its range: a parabola through
#: evenly spaced ones passes them by up to an eighth.
_LEEWAY = 0.15
#: It may leave the range of y by this share of it. What goes further counts so many times over.
_STRAY, _STRAY_WEIGHT = 0.25, 6.0
#: A peak is confirmed if the curves of larger sizes differ from it by less than this share of its height.
_AGREEMENT = 0.4
#: A loss that can reject rows may take values this many spreads from the middle for outliers.
_FAR = 10.0
#: A combination of columns that vanishes on the rows is no larger than this where they decide the curve.
_UNDETERMINED = 1e-6
_PROBE = Node("column", "\0probe")


class Gaps(NamedTuple):
    """Rows that cross each gap in the design's variable with this number, while all else stands still.

    `shares` are the gaps' parts of the variable's range.
    """

    variable: int
    key: Key
    response: Distinct
    probes: Chunk
    shares: Floats

    @classmethod
    def of(cls, problem: Problem, variable: int, partners: list[str], response: Key) -> "Gaps":
        """`partners` are the inputs that the variable interacts with. Each level has gaps of its own."""
        rows, design = problem.rows, problem.rows.basis.design
        key = Key.learnt(rows, partial(evaluate, design.variables[variable]))
        groups = [name for name in partners if name in design.levels]
        borders = partial(_borders, key, groups, response)
        chunk = rows.sweep(partial(of_chunk, borders), partial(_of_both, borders))
        chunk = chunk.take(np.lexsort([key.of_rows(chunk), *_cells(key, groups, chunk)]))
        values, changes = key.of_rows(chunk), np.diff(_cells(key, groups, chunk)) != 0
        left = np.flatnonzero(changes[0] & ~changes[1:].any(axis=0))
        if not problem.loss.convex:
            near = np.abs(values - np.median(key.distinct.values)) <= _FAR * key.distinct.spread
            left = left[near[left] & near[left + 1]]
        widths = values[left + 1] - values[left]
        if left.size > _MOST_GAPS:
            left = left[widths >= np.sort(widths)[-_MOST_GAPS]]
        stops = values[left, None] * (1 - _STOPS) + values[left + 1, None] * _STOPS
        probes = chunk.take(left.repeat(_STOPS.size))
        probes = probes._replace(columns={**probes.columns, _PROBE.value: stops.ravel()})
        return cls(variable, key, response.distinct, probes, np.ptp(stops, axis=1) / np.ptp(values))

    def curve(self, problem: Problem, estimate: Estimate, local: bool) -> Floats:
        """The prediction, as gaps × stops. A `local` basis gives NaN where the rows leave it undetermined.

        A wave that the rows see only at its zeros is undetermined between all of them, and does no harm.
        """
        basis, design, at = problem.rows.basis, problem.rows.basis.design, self.variable
        assert isinstance(design, FormulaDesign)
        design = replace(design, variables=(*design.variables[:at], _PROBE, *design.variables[at + 1 :]))
        block = Block(self.probes, design, basis.centre, fitting=True)
        curve = block.fitted(estimate.coef) + basis.response_shift[0]
        if local and estimate.factor is not None and (null := estimate.factor.null).size:
            loose = np.abs(block.product(null)) > _UNDETERMINED * np.abs(null).max(axis=0)
            curve[loose.any(axis=1)] = np.nan
        return curve.reshape(-1, _STOPS.size)

    def swing(self, curves: Iterator[Floats], credible: float) -> float:
        """The root mean square, over the variable's range, of how far the first curve goes unsupported.

        That is past its values at both ends of a gap, or out of the range of y. A peak that the data decides
        is the same in the next two `curves`, of larger sizes. Up to a `credible` height it does not count.
        """
        if not self.shares.size or not self.response.spread:
            return 0.0
        curve, (least, greatest) = next(curves), self.response.values[[0, -1]]
        ends = np.sort(np.nan_to_num(curve[:, [0, -1]], nan=least).clip(least, greatest))
        extent = max(np.ptp(ends), self.response.spread)
        height = np.abs(curve - curve.clip(ends[:, :1], ends[:, 1:])) / extent
        stray = (np.abs(curve - curve.clip(least, greatest)) - _STRAY * (greatest - least)) / extent
        swing = np.nan_to_num(np.maximum(height - _LEEWAY, _STRAY_WEIGHT * stray).clip(0), nan=1.0)
        if swing.any() and len(disputes := [np.abs(other - curve) / extent for other in curves]) > 1:
            confirmed = (height < _LEEWAY + credible) & (np.max(disputes, axis=0) < _AGREEMENT * height)
            swing[:, 1:-1][confirmed[:, 1:-1]] = 0.0
        # The mean square of an arch is about half the square of its height.
        return extent * float(np.sqrt(np.square(swing.max(axis=1)) @ self.shares / 2))


def _cells(key: Key, groups: list[str], chunk: Chunk) -> list[Floats]:
    """The variable's value or bin, and the level of each of the categories `groups`."""
    values, levels = key.of_rows(chunk), (chunk.columns[name] for name in groups)
    bins = values if key.distinct.complete else key.distinct.steps(values, _BINS)
    return [bins, *(x.codes.astype(float) if isinstance(x, Labels) else x for x in levels)]


def _borders(key: Key, groups: list[str], response: Key, chunk: Chunk) -> Chunk:
    """The first and the last row of each cell. Ties go by y, and not by the order of the rows."""
    first, *others = _cells(key, groups, chunk)
    cells, found = numbered(first)[0], []
    for levels in others:
        cells = numbered(cells * float(chunk.size) + numbered(levels)[0])[0]
    for extreme, start in (np.minimum, np.inf), (np.maximum, -np.inf):
        rows, within = chunk, cells
        for values_of in key.of_rows, response.of_rows:
            values, best = values_of(rows), np.full(cells.max(initial=0) + 1, start)
            extreme.at(best, within, values)
            index = np.flatnonzero(values == best[within])
            rows, within = rows.take(index), within[index]
        found.append(rows.take(np.unique(within, return_index=True)[1]))
    return joined_chunks(found)


def _of_both(borders: partial[Chunk], left: Chunk, right: Chunk) -> Chunk:
    return borders(joined_chunks([left, right]))
