"""Local least squares: the rows laid out for the compiled descent, and the optima that it finds."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.compiled import marquardt
from phifit.compiled.lanes import WIDTH
from phifit.data.threads import map_merge
from phifit.interrupts import checkpoint
from phifit.nonlinear.evaluating.graph import address
from phifit.nonlinear.evaluating.program import GROUP, Program
from phifit.nonlinear.evaluating.sample import Sample

#: The share of the loss that a step must gain to be worth taking. The last leaves 1e-12 of a standard error.
ROUGH, EXACT = 1e-7, 1e-25
#: The first damping, far from an optimum and near one.
FAR, NEAR = 1e-2, 1e-9
MAX_TRIALS = 500
#: The groups of a descent that has only one.
ONLY = np.zeros(1, np.int64)
#: Products in one compiled call, which is a few tenths of a second between looks for Ctrl-C.
_CALL = 4e9
#: Rows that a thread sweeps at a time.
_BLOCK = 1 << 17
#: Standard errors from which a correlation of neighbouring residuals is a pattern.
_PATTERN = 2.2


class Optimum(NamedTuple):
    """Where a descent ended, its Σ w·r², whether it came to rest, and [J | r]ᵀW[J | r] there."""

    theta: Floats
    objective: float
    converged: bool
    gram: Floats


class Points(NamedTuple):
    """Values of θ along the last axis, with their losses and whether their descents came to rest."""

    theta: Floats
    loss: Floats
    rested: Floats


class Descent:
    """Descents on the rows of any group. Group g has the rows from `edges[g]` to `edges[g + 1]`."""

    def __init__(
        self,
        program: Program,
        sample: Sample,
        lower: Floats | None = None,
        upper: Floats | None = None,
        edges: Ints | None = None,
    ) -> None:
        size, rows = program.size, len(sample.y)
        self.program, self.edges = program, np.array([0, rows]) if edges is None else edges
        self.sample, cells, groups = _in_cells(program, sample, self.edges)
        self.bounds = bounds = np.empty((2, size))
        bounds[0], bounds[1] = -np.inf if lower is None else lower, np.inf if upper is None else upper
        self._side = side = -(-(size + 1) // WIDTH) * WIDTH
        full, linear = program.sweeps(sample.weights is not None, sample.wary)
        columns = self.sample.arrays(program.inputs)
        table = np.array([*map(address, columns)], np.int64)
        room = np.empty(side * (marquardt.VECTORS + 3 * (size + 1)) + max(full.room, linear.room))
        self._kept = columns, table, cells, groups, room
        tables = map(address, (table, cells, groups, program.roles, bounds))
        sizes = size, 8 * side, cells.strides[0]
        self._frame = np.array([*sizes, full.address, linear.address, *tables, (address(room) + 63) & -64])
        #: About how many products a trial takes.
        self.work = rows / (len(self.edges) - 1) * (len(program.slots) ** 2 + 2 * full.code[0]) + 20 * size**2

    def run(
        self, groups: Ints, theta: Floats, trials: int, tolerance: float = ROUGH, damping: float = FAR
    ) -> Points:
        """Descend from `theta[i, k]` on the rows of `groups[i]`. No `trials` solve for the linear values."""
        return self._run(groups, theta, trials, tolerance, damping, None)

    def finish(
        self,
        groups: Ints,
        theta: Floats,
        tolerance: float = EXACT,
        damping: float = NEAR,
        trials: int = MAX_TRIALS,
    ) -> tuple[Points, Floats]:
        """Descend all the way, and give each [J | r]ᵀW[J | r] too."""
        size = self.program.size
        grams = np.empty((*theta.shape[:2], size + 1, self._side))
        return self._run(groups, theta, trials, tolerance, damping, grams), grams[..., : size + 1]

    @cached_property
    def variation(self) -> Floats:
        """Each group's Σ w·(y − ȳ)²."""
        return self.sample.moments(self.edges)[2]

    def patterned(self, groups: Ints, thetas: Floats) -> Mask:
        """Whether each group's residuals, at its row of `thetas`, are alike in neighbours along some input.

        A better optimum differs by a smooth curve, which is then in the residuals. The correlation of mere
        noise has an error of 1/√n, and each parameter takes about 1/n from it.
        """
        counts, found = self.edges[groups + 1] - self.edges[groups], np.zeros(len(groups), bool)
        owners, starts = np.arange(len(groups)).repeat(counts), counts.cumsum() - counts
        rows = self.sample.take(np.arange(len(owners)) + (self.edges[groups] - starts).repeat(counts))
        codes = {**rows.codes, GROUP: owners}
        residuals = rows.y - self.program.evaluate(thetas, rows.columns, codes, jacobian=False)[0]
        residuals *= 1 if rows.weights is None else np.sqrt(rows.weights)
        limits = np.add.reduceat(residuals**2, starts) * (_PATTERN * counts**0.5 - self.program.size) / counts
        within, products = owners[1:] == owners[:-1], np.zeros(len(owners))
        for x in map(rows.columns.__getitem__, self.program.inputs):
            along = residuals[np.lexsort((x, owners))] if (within & (x[1:] < x[:-1])).any() else residuals
            np.multiply(along[1:], along[:-1], out=products[:-1], where=within)
            found |= np.add.reduceat(products, starts) > limits
        return found

    def _run(
        self, groups: Ints, theta: Floats, trials: int, tolerance: float, damping: float, grams: Floats | None
    ) -> Points:
        count, each, size = theta.shape
        points = np.zeros((count, each, self._side + WIDTH))
        points[..., :size] = theta
        flat, owners = points.reshape(count * each, -1), groups.repeat(each)
        batch = int(_CALL / (self.work * (trials + 1))) + 1
        for start in range(0, len(flat), batch):
            checkpoint()
            target = 0 if grams is None else address(grams) + start * grams.strides[1]
            part = slice(start, start + batch)
            marquardt.descend(self._frame, owners[part], flat[part], target, trials, tolerance, damping)
        return Points(points[..., :size], points[..., -2], points[..., -1])


def _in_cells(program: Program, sample: Sample, edges: Ints) -> tuple[Sample, Ints, Ints]:
    """The rows in runs that share their group and levels, the table of those, and each group's first."""
    cuts, groups = edges, np.arange(len(edges))
    if program.factors:
        keys = np.array(
            [*(sample.codes[name] for name in program.factors), groups[:-1].repeat(np.diff(edges))]
        )
        order = np.lexsort(keys)
        sample = sample.take(order)
        cuts = np.flatnonzero(np.r_[True, np.diff(keys[:, order]).any(axis=0), True])
        groups = cuts.searchsorted(edges)
    cells = np.empty((len(cuts) - 1, len(program.slots) + 3), np.int64)
    cells[:] = [0, 0, *(slot.first for slot in program.slots), program.size]
    cells[:, 0], cells[:, 1] = cuts[:-1], cuts[1:]
    for j, slot in enumerate(program.slots, 2):
        if slot.by:
            cells[:, j] += sample.codes[slot.by][cuts[:-1]]
    return sample, cells, groups


def descend(
    program: Program, sample: Sample, start: Floats, lower: Floats | None = None, upper: Floats | None = None
) -> Optimum:
    """The local optimum below `start`. Equal bounds fix a value. Outside the domain the loss is infinite."""
    found, grams = Descent(program, sample, lower, upper).finish(ONLY, start[None, None], damping=1e-4)
    return Optimum(found.theta[0, 0], float(found.loss[0, 0]), bool(found.rested[0, 0]), grams[0, 0])


def normal_equations(program: Program, sample: Sample, theta: Floats, threads: int | None = 1) -> Floats:
    """[J | r]ᵀW[J | r] at θ, in one sweep. It is NaN outside the domain."""

    def part(start: int) -> Floats:
        found = descend(program, sample.take(slice(start, start + _BLOCK)), theta, theta, theta)
        return found.gram if found.objective < np.inf else np.full_like(found.gram, np.nan)

    return (
        part(0)
        if len(sample.y) <= _BLOCK
        else map_merge(part, range(0, len(sample.y), _BLOCK), np.add, threads)
    )
