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

from phifit.arrays import Floats, Ints, Mask
from phifit.nonlinear import draws
from phifit.nonlinear.descent import Descent, Points
from phifit.nonlinear.graph import address
from phifit.nonlinear.program import Program
from phifit.nonlinear.sample import Sample
from phifit.nonlinear.spectrum import Spectrum

_FEW_STEPS, _MANY_STEPS = 5, 60
#: The draws of each move that take a few steps, and the gain below which they stop.
_ENTRANTS, _LOOSE = 3, 1e-4
#: A round has helped if it lowers the loss by this share.
_HELPED = 1e-5
#: A loss below this share of Σ w·y² is rounding, and cannot be bettered.
_PERFECT = 1e-26

plan_of = lru_cache(maxsize=256)(draws.plan_of)


class Effort(NamedTuple):
    """Chains; draws at first, for each move and for each mirror image; and rounds in a row that may fail."""

    chains: int
    draws: int
    redraws: int
    mirror_draws: int
    patience: int

    @staticmethod
    def of(plan: draws.Plan) -> "Effort":
        count, rugged = len(plan.slots), plan.peaks + plan.kinks + len(plan.waves)
        if count <= 2 and not rugged:
            return Effort(1, 64 * count, 0, 0, 0)
        if count <= 3 and rugged <= 1:
            return Effort(2, 48 * count, 32, 48, 2)
        return Effort(3, 48 * count, 32, 48 * (count <= 6), 2 + (rugged > 2))


class Explorer:
    """`whole` is the rows that the descent's stand for, whose periodogram is sharper than theirs."""

    def __init__(self, descent: Descent, rng: np.random.Generator, whole: Sample | None = None) -> None:
        self.descent, self.rng, self.program, self.sample = descent, rng, descent.program, descent.sample
        self.whole, self.edges, bounds = whole, descent.edges, descent.bounds
        self.plan = plan_of(self.program, bool(np.isfinite(bounds).any()))
        self.fixed = np.where(bounds[0] == bounds[1], bounds[0], np.nan)
        self._layout = _layout(self.program, self.plan)
        self._scalars = np.empty(1 + 2 * len(self._layout.firsts))
        self._scalars[0] = log(len(self.sample.y) / (len(self.edges) - 1))
        self._scalars[1:] = bounds.T[self._layout.firsts].ravel()
        values = np.array([*map(self.sample.columns.get, self.program.inputs), self.sample.y], float)
        ends = (extreme.reduceat(values, self.edges[:-1], axis=1) for extreme in (np.minimum, np.maximum))
        self._values = np.concatenate([values, *ends], axis=1)
        self._spectra: dict[tuple[int, object], Spectrum] = {}

    def first_round(
        self, groups: Ints, count: int, hints: Floats | None = None, finalists: int = 4
    ) -> Points:
        """The ends of a few descents for each chain, best first. `hints` may have a row a chain."""
        kept = np.empty((len(groups), count, self.program.size))
        kept[:] = (
            self.fixed if hints is None else np.where(np.isnan(self.fixed), hints, self.fixed)[..., None, :]
        )
        entrants = _best(
            self.descent.run(groups, self._drawn(groups, kept, None), 0), max(count // 8, finalists)
        )
        if entrants.loss.shape[1] > finalists:
            entrants = _best(self.descent.run(groups, entrants.theta, _FEW_STEPS, _LOOSE), finalists)
        return _best(self.descent.run(groups, entrants.theta, _MANY_STEPS), finalists)

    def mirrored(self, groups: Ints, theta: Floats, count: int) -> Points:
        """Descents from each chain's θ with one sign changed, and from `count` draws with that one value.

        A curve and its near mirror image fit about as well as each other, and no descent leads between them.
        """
        signs = self._layout.signs
        starts = theta[:, None] * signs
        if count:
            hints = np.where(signs < 0, starts, np.nan).reshape(-1, self.program.size)
            found = self.first_round(groups.repeat(len(signs)), count, hints, 1)
            starts = np.concatenate([starts, found.theta.reshape(starts.shape)], axis=1)
        return _best(self.descent.run(groups, starts, _MANY_STEPS), 3)

    def improved(self, groups: Ints, best: Points, effort: Effort) -> list[Points]:
        """Lower each chain's point in `best`, in place. The result has the ends of all descents."""
        squares = np.add.reduceat(self._weighted(self.sample, self.sample.y**2), self.edges[:-1])
        chances, ends = np.full(len(groups), effort.patience), []
        for _ in range(3 * (effort.patience + len(self._layout.moves))):
            if not len(active := np.flatnonzero((chances > 0) & (best.loss > _PERFECT * squares[groups]))):
                break
            loss = best.loss[active]
            ends.append(found := self._next_round(groups[active], best.theta[active], loss, effort.redraws))
            chances[active] = np.where(
                found.loss[:, 0] < loss * (1 - _HELPED), effort.patience, chances[active] - 1
            )
            lower = found.loss[:, 0] < loss
            for old, new in zip(best, found, strict=True):
                old[active[lower]] = new[lower, 0]
        return ends

    def _next_round(self, groups: Ints, base: Floats, loss: Floats, count: int) -> Points:
        """The best of `count` draws for each move take a few steps, and the best of all those descend."""
        chains, size = base.shape
        moves, everything = self._layout.moves, ~self._layout.linear[None]
        if len(moves) > 2:
            # Two terms can cancel, so that neither can go alone.
            pairs = moves | moves[self.rng.permutation(len(moves))]
            moves = np.concatenate([moves, pairs])
        # A linear value starts from 0, since one that was huge would leave its successor no digits.
        drawn = (np.concatenate([moves, everything, everything]) | self._layout.linear) & np.isnan(self.fixed)
        kept = np.where(drawn[:, None], np.nan, base[:, None, None]).repeat(count, axis=2)
        trials = self._drawn(groups, kept, base)
        # The last move goes only part of the way, to reach the small basins beside the present one.
        share = 1e-3 ** self.rng.random((chains, count, 1))
        trials[:, -1] += everything * (1 - share) * (base[:, None] - trials[:, -1])
        scored = self.descent.run(groups.repeat(len(drawn)), trials.reshape(-1, count, size), 0)
        entrants = _best(scored, _ENTRANTS).theta.reshape(chains, -1, size)
        stepped = self.descent.run(groups, entrants, _FEW_STEPS, _LOOSE)
        # Those that are on their way back to the present point would crowd out the others.
        stepped.loss[
            (stepped.loss >= loss[:, None] * (1 - _HELPED)) & (stepped.loss < loss[:, None] * (1 + _LOOSE))
        ] = np.inf
        return _best(self.descent.run(groups, _best(stepped, 3).theta, _MANY_STEPS), 3)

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
            flat.T[self._layout.firsts].copy(),
            frequencies,
        )
        columns = np.array([*map(address, blocks)])[self._layout.blocks] + self._layout.rows * (8 * total)
        values = np.zeros((len(self._layout.firsts), total))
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


class _Layout(NamedTuple):
    """What `Explorer` needs of a plan, as arrays.

    These are each slot's first place in θ; each column's block and its row there; and, for each place in θ,
    whether it is linear, whether each move draws it, and its sign in each mirror image.
    """

    firsts: Ints
    blocks: Ints
    rows: Ints
    linear: Mask
    moves: Mask
    signs: Floats


@lru_cache(maxsize=256)
def _layout(program: Program, plan: draws.Plan) -> _Layout:
    width, slot_of = len(program.inputs) + 1, program.slot_of
    rows = [k % width * plan.rows + k // width if kind == draws.ROW else k for kind, k in plan.columns]
    return _Layout(
        np.array([slot.first for slot in program.slots]),
        np.array([kind for kind, _ in plan.columns]),
        np.array(rows),
        np.isin(slot_of, program.linear),
        np.array([np.isin(slot_of, move) for move in plan.moves], bool).reshape(-1, program.size),
        np.where(slot_of == np.array(plan.slots)[:, None], -1.0, 1.0),
    )


def _best(points: Points, count: int) -> Points:
    order = points.loss.argsort(axis=1)[:, :count]
    chains = np.arange(len(order))[:, None]
    return Points(points.theta[chains, order], points.loss[chains, order], points.rested[chains, order])
