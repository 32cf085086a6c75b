"""The global search on rows that are few enough to sweep thousands of times.

Many draws are ranked by their projected loss, the best take a few steps, and the best of those descend. Then
one term at a time is drawn again, where the residuals are large, until that stops helping. The effort comes
from the equation's structure, since finding the same optimum twice says little about a narrow one elsewhere.

A *chain* is one such search. All arrays have a first axis of chains, which may be on different groups' rows.
"""

from functools import lru_cache
from math import log
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.nonlinear import draws
from phifit.nonlinear.descent import Descent, Points
from phifit.nonlinear.graph import address
from phifit.nonlinear.program import Program
from phifit.nonlinear.sample import Sample
from phifit.nonlinear.spectrum import Spectrum

_FEW_STEPS, _MANY_STEPS = 5, 60
#: A round has helped if it lowers the loss by this share.
_HELPED = 1e-5
#: A loss below this share of Σ w·y² is rounding, and cannot be bettered.
_PERFECT = 1e-26

plan_of = lru_cache(maxsize=256)(draws.plan_of)


class Effort(NamedTuple):
    """Chains; draws at first and for each move; how many in a hundred take steps; rounds that may fail."""

    chains: int
    draws: int
    redraws: int
    patience: int

    @staticmethod
    def of(plan: draws.Plan) -> "Effort":
        count, rugged = len(plan.slots), plan.peaks + plan.kinks + len(plan.waves)
        if count <= 2 and not rugged:
            return Effort(1, 64 * count, 0, 0)
        if count <= 3 and rugged <= 1:
            return Effort(1, 64 * count, 32, 2)
        return Effort(3, 48 * count, 32, 2 + (rugged > 2))


class Explorer:
    """`whole` is the rows that the descent's stand for, whose periodogram is sharper than theirs."""

    def __init__(self, descent: Descent, rng: np.random.Generator, whole: Sample | None = None) -> None:
        self.descent, self.rng, self.program, self.sample = descent, rng, descent.program, descent.sample
        self.whole, self.edges, bounds = whole, descent.edges, descent.bounds
        self.plan = plan_of(self.program, bool(np.isfinite(bounds).any()))
        self.fixed = np.where(bounds[0] == bounds[1], bounds[0], np.nan)
        self._firsts, self._table = _layout(self.program, self.plan)[:2]
        self._scalars = np.empty(1 + 2 * len(self._firsts))
        self._scalars[0] = log(len(self.sample.y) / (len(self.edges) - 1))
        self._scalars[1:] = bounds.T[self._firsts].ravel()
        values = np.array([*map(self.sample.columns.get, self.program.inputs), self.sample.y], float)
        ends = (extreme.reduceat(values, self.edges[:-1], axis=1) for extreme in (np.minimum, np.maximum))
        self._values = np.concatenate([values, *ends], axis=1)
        self._spectra: dict[tuple[int, object], Spectrum] = {}

    def first_round(
        self, groups: Ints, count: int, hints: Floats | None = None, finalists: int = 3
    ) -> Points:
        """The ends of a few descents for each chain, best first."""
        kept = np.empty((len(groups), 1, count, self.program.size))
        kept[:] = self.fixed if hints is None else np.where(np.isnan(self.fixed), hints, self.fixed)
        return self._compete(groups, self._drawn(groups, kept, None), max(count // 8, finalists), finalists)

    def improved(self, groups: Ints, best: Points, effort: Effort) -> list[Points]:
        """Lower each chain's point in `best`, in place. The result has the ends of all descents on the way."""
        moves = _layout(self.program, self.plan)[2] & np.isnan(self.fixed)
        floor = (
            _PERFECT * np.add.reduceat(self._weighted(self.sample, self.sample.y**2), self.edges[:-1])[groups]
        )
        chances, ends = np.full(len(groups), effort.patience), []
        for _ in range(3 * (effort.patience + len(moves))):
            if not len(active := np.flatnonzero((chances > 0) & (best.loss > floor))):
                break
            base = np.where(np.isfinite(best.loss[active, None]), best.theta[active], self.fixed)
            kept = np.where(moves[:, None], np.nan, base[:, None, None]).repeat(effort.redraws, axis=2)
            trials = self._drawn(groups[active], kept, base)
            # The last move goes only part of the way, to reach the small basins beside the present one.
            share = 1e-3 ** self.rng.random((len(active), effort.redraws, 1))
            trials[:, -1] = base[:, None] + share * (trials[:, -1] - base[:, None])
            ends.append(found := self._compete(groups[active], trials, 3, 3))
            helped = found.loss[:, 0] < best.loss[active] * (1 - _HELPED)
            chances[active] = np.where(helped, effort.patience, chances[active] - 1)
            lower = found.loss[:, 0] < best.loss[active]
            for old, new in zip(best, found, strict=True):
                old[active[lower]] = new[lower, 0]
        return ends

    def _compete(self, groups: Ints, trials: Floats, entrants: int, finalists: int) -> Points:
        """Of each move's trials, `entrants` take a few steps. Of all those, `finalists` descend."""
        chains, moves, count, size = trials.shape
        scored = self.descent.run(groups.repeat(moves), trials.reshape(-1, count, size), 0)
        theta = _best(scored, entrants).theta.reshape(chains, -1, size)
        if theta.shape[1] > finalists:
            theta = _best(self.descent.run(groups, theta, _FEW_STEPS, 1e-4), finalists).theta
        return _best(self.descent.run(groups, theta, _MANY_STEPS), finalists)

    def _drawn(self, groups: Ints, kept: Floats, base: Floats | None) -> Floats:
        """`kept` with draws in the place of its NaNs, guided by what the points `base` leave unfitted."""
        plan, chains, size = self.plan, len(groups), self.program.size
        flat = kept.reshape(-1, size)
        total, guided = len(flat), base is not None or plan.peaks or plan.waves
        uniforms = self.rng.random((plan.uniforms + plan.rows, total))
        shares = uniforms[plan.uniforms :].reshape(plan.rows, chains, -1)
        starts, stops = self.edges[groups, None], self.edges[groups + 1, None]
        rows = (starts + shares * (stops - starts)).astype(np.int64)
        rows[draws.LEAST] = len(self.sample.y) + groups[:, None]
        rows[draws.GREATEST] = rows[draws.LEAST] + (len(self.edges) - 1)
        frequencies = np.empty((len(plan.waves), chains, total // chains))
        for chain in range(chains if guided else 0):
            part = self.sample.take(slice(starts[chain, 0], stops[chain, 0]))
            residuals = self._residuals(part, None if base is None else base[chain])
            squares = self._weighted(part, residuals**2)
            chances = (squares + 0.5 * squares.mean()).cumsum()
            found = chances[:-1].searchsorted(shares[draws.FIRST_RANDOM :: 2, chain] * chances[-1])
            rows[draws.FIRST_RANDOM :: 2, chain] = starts[chain] + found
            if plan.waves:
                if self.whole:
                    residuals = self._residuals(part := self.whole, None if base is None else base[chain])
                frequencies[:, chain] = self._frequencies(groups[chain], part, residuals, total // chains)
        blocks = (
            uniforms,
            self._values.take(rows.reshape(-1), axis=1),
            flat.T[self._firsts].copy(),
            frequencies,
        )
        columns = np.array([*map(address, blocks)])[self._table[0]] + self._table[1] * (8 * total)
        values = np.zeros((len(self._firsts), total))
        values[list(plan.slots)] = plan.listing.tabulate_at(columns, total, self._scalars)
        return np.where(np.isnan(flat), values.T[:, self.program.slot_of], flat).reshape(kept.shape)

    def _residuals(self, rows: Sample, theta: Floats | None) -> Floats:
        if theta is not None:
            residuals = rows.y - self.program.evaluate(theta, rows.columns, rows.codes, jacobian=False)[0]
            if np.isfinite(residuals).all():
                return residuals
        return rows.y - rows.y.mean()

    def _frequencies(self, group: int, rows: Sample, residuals: Floats, count: int) -> Floats:
        waves, drawn = self.plan.waves, np.empty((len(self.plan.waves), count))
        for wave in dict.fromkeys(waves):
            if (group, wave) not in self._spectra:
                x = Program.of(wave).evaluate(np.empty(0), rows.columns, jacobian=False)[0]
                self._spectra[group, wave] = Spectrum(x)
            same = [each == wave for each in waves]
            found = self._spectra[group, wave].draw(
                self._weighted(rows, residuals), sum(same) * count, self.rng
            )
            drawn[same] = found.reshape(-1, count)
        return drawn

    @staticmethod
    def _weighted(rows: Sample, values: Floats) -> Floats:
        return values if rows.weights is None else rows.weights * values


@lru_cache(maxsize=256)
def _layout(program: Program, plan: draws.Plan) -> tuple[Ints, Ints, Ints]:
    """Each slot's first place in θ; each column's block and row in it; and what each move draws."""
    width = len(program.inputs) + 1
    table = [
        (kind, k % width * plan.rows + k // width if kind == draws.ROW else k) for kind, k in plan.columns
    ]
    moves = [np.isin(program.slot_of, move) for move in (*plan.moves, plan.slots, plan.slots)]
    firsts = np.array([slot.first for slot in program.slots])
    return firsts, np.array(table, np.int64).reshape(-1, 2).T, np.array(moves)


def _best(points: Points, count: int) -> Points:
    order = points.loss.argsort(axis=1)[:, :count]
    chains = np.arange(len(order))[:, None]
    return Points(points.theta[chains, order], points.loss[chains, order], points.rested[chains, order])
