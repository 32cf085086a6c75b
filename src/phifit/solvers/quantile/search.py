"""Exact quantile regression by sweeps, around any solver of small problems.

Portnoy and Koenker (1997) keep the rows near a pilot fit and collapse the others into sums. Here the
others are also sampled, with inflated weights, and a linear term makes the reduced problem's gradient
exact at the current fit. So a pilot that is far off, a gap in the data or a plane of ties needs no wider
band: each round shrinks the error by about √(columns / kept rows), and once the step stays among rows
that were kept for sure, it is exact. The next sweep then finds duals that prove it, on every row.
"""

from collections.abc import Callable, Generator, Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.errors import SolverError
from phifit.linalg.block import Block
from phifit.linalg.factor import Factor
from phifit.linalg.hashing import stream, uniform
from phifit.linalg.rows import Rows
from phifit.solvers.quantile.kept import Kept, Matrix
from phifit.solvers.quantile.survey import SKETCH, Jitter, Probe, Rates, Survey, survey

#: Wide enough to decide ties over the rounding of a residual, and too narrow to decide anything else.
JITTER = 256 * EPS
#: Residuals within this many jitters of zero are ties.
TIE = 16.0
#: The relative duality gap that counts as a failure.
FAILED_GAP = 1e-9
MAX_ROUNDS = 60
#: Rounds after which the sample grows, since they are enough unless it is too small for the data.
PATIENCE = 4
#: Rows × (columns + ROW_COST) up to which the simplex on all rows beats the overhead of the rounds.
WHOLE_CELLS, ROW_COST = 200_000, 8
#: Rows kept in a round: a multiple of √(rows × columns), and at least a multiple of the columns.
KEPT_PER_ROOT, KEPT_PER_COLUMN = 5.0, 40
#: Values that the kept rows of one level usually hold, and that those of a streamed source ever hold.
USUAL_CELLS, MOST_CELLS = 1 << 20, 1 << 23
#: The shares of the kept rows that are drawn from everywhere, near the fit, and within its last move.
EVERYWHERE, NEAR, ALONG = 0.25, 0.55, 0.2


class Reduced(NamedTuple):
    """Minimise over d: Σ weights·ρ(residuals − phi·d) − linearᵀd. The new fit is `coef` + `offset` + d.

    `residuals` are those of the jittered y. `sure` marks the rows whose weight is not inflated.
    """

    phi: Matrix
    y: Floats
    weights: Floats
    linear: Floats
    tau: float
    coef: Floats
    residuals: Floats
    offset: Floats
    positions: Ints
    sure: Any
    jitter: Jitter
    #: The step that led here, or None.
    previous: "Step | None"


class Step(NamedTuple):
    """A small solver's answer: `coef` for the true y, and `coef` + `offset` for the jittered.

    `duals` lie in [τ − 1, τ] and prove the reduced problem solved; they are None if it was not.
    `detail` is the solver's own.
    """

    coef: Floats
    duals: Floats | None
    offset: Floats | float = 0.0
    iterations: int = 0
    detail: Any = None


class Goal(NamedTuple):
    """A level, and the solver of its reduced problems.

    A solver that is not exact needs a `jitter` that it can resolve, and a `tolerance` for its duals
    and for the relative gap.
    """

    tau: float
    solve: Callable[[Reduced], Step]
    start: Floats | None = None
    jitter: float = JITTER
    tolerance: float = 0.0


class Optimum(NamedTuple):
    """The fit of the last sweep, with its check loss and relative duality gap over all rows.

    `reduced` is that sweep's problem, and `proof` the solver's answer to it.
    """

    coef: Floats
    loss: float
    gap: float
    iterations: int
    reduced: Reduced
    proof: Step


class Search:
    """Finds optima on one set of rows. All share the pilot sample, and those sought together their sweeps."""

    def __init__(self, rows: Rows, factor: Factor, seed: int) -> None:
        self.rows, self.factor, self.seed, census = rows, factor, seed, rows.census
        self.size, self.mass, rank = census.size, census.mass, max(factor.rank, 1)
        cells = min(rows.basis.design.dense_width, rows.width) + ROW_COST
        usual = min(KEPT_PER_ROOT * sqrt(self.size * rank), (USUAL_CELLS + self.size / 4) / cells)
        self.budget = max(usual, KEPT_PER_COLUMN * rank)
        self.most = max(self.size if rows.source.resident else MOST_CELLS / cells, 2 * self.budget)
        self.whole = self.size * cells <= WHOLE_CELLS or self.size <= 2 * self.budget
        self.zero = np.zeros(rows.width)
        #: How many levels may share a sweep.
        self.together = max(
            1, int((2 * USUAL_CELLS if rows.source.resident else MOST_CELLS) / (self.budget * cells))
        )
        if self.whole:
            self.pilot, self.chances = Kept.joined(rows.sweep(_all_rows)), np.ones(self.size)
        else:
            rate = self.budget / (4 * rank)
            (found,) = survey(rows, [self._first_probe(Rates(rate, rate, 0, 0, *self._evenness()))])
            self.pilot, self.chances = found.kept, found.chances
        self.scale = _typical_size(self.pilot.y)

    def run(self, goals: Sequence[Goal], finish: Callable[[Optimum], Any] = lambda x: x) -> list[Any]:
        """`finish` of each goal's optimum."""
        if self.whole:
            return [finish(self._at_once(goal)) for goal in goals]
        results: dict[int, Any] = {}
        waiting: dict[int, Any] = dict.fromkeys(range(len(goals)))
        rounds = [self._rounds(goal) for goal in goals]
        while True:
            probes = {}
            for k in list(waiting):
                try:
                    probes[k] = rounds[k].send(waiting.pop(k))
                except StopIteration as end:
                    results[k] = finish(end.value)
            if not probes:
                return [results[k] for k in range(len(goals))]
            waiting = dict(zip(probes, survey(self.rows, list(probes.values())), strict=True))

    def _at_once(self, goal: Goal) -> Optimum:
        """With every row in hand, a step's duals can be held against its own residuals."""
        kept, step, iterations = self.pilot, None, 0
        for _ in range(MAX_ROUNDS):
            reduced = self._piloted(goal, step)
            step = goal.solve(reduced)
            iterations += step.iterations
            if step.duals is not None:
                residuals = kept.y - kept.phi.times(step.coef)
                weighted, signs = kept.mass * residuals, goal.tau - (residuals < 0)
                loss, gap = float(weighted @ signs), float(weighted @ (signs - step.duals))
                if (gap := self._relative(gap, loss, step.coef, goal)) <= max(goal.tolerance, FAILED_GAP):
                    return Optimum(step.coef, loss, gap, iterations, reduced, step)
        raise _failure(goal)

    def _rounds(self, goal: Goal) -> Generator[Probe, Survey, Optimum]:
        reduced, chances = self._piloted(goal, None), self.chances
        step = goal.solve(reduced) if goal.start is None else Step(goal.start, None)
        budget, iterations, best = self.budget, step.iterations, np.inf
        for number in range(1, MAX_ROUNDS):
            probe = self._probe(reduced, chances, step, budget, number)
            del reduced
            found = yield probe
            reduced, chances = _reduce(probe, found, step), found.chances
            step = goal.solve(reduced)
            iterations += step.iterations
            if (gap := self._certified(goal, probe, found, step)) is not None:
                return Optimum(probe.coef, found.loss, gap, iterations, reduced, step)
            if number >= PATIENCE or found.loss > best * (1 + FAILED_GAP):
                budget = min(1.6 * budget, self.most)
            best = min(best, found.loss)
            del found
        raise _failure(goal)

    def _piloted(self, goal: Goal, step: Step | None) -> Reduced:
        kept, jitter = self.pilot, Jitter(goal.jitter, self.scale, stream(self.seed, "quantile ties"))
        coef = step.coef if step else self.factor.coef[0] if goal.start is None else goal.start
        residuals, offset = kept.y - kept.phi.times(coef) + jitter.of(kept.y, kept.positions), self.zero
        if step:
            residuals -= kept.phi.times(offset := offset + step.offset)
        weights, sure = kept.mass / self.chances, self.chances == 1
        return Reduced(
            kept.phi, kept.y, weights, self.zero, goal.tau, coef, residuals, offset, kept.positions, sure, jitter, step
        )  # fmt: skip

    def _evenness(self) -> tuple[float, float]:
        return max(self.factor.rank, 1) / self.mass, self.mass / self.size

    def _sketch(self, number: int) -> Floats:
        """Directions whose squared products with a row add up, on average, to its leverage."""
        whiten = self.factor.whiten
        if whiten.shape[1] <= SKETCH:
            return whiten @ np.eye(whiten.shape[1], SKETCH)
        draws = uniform(np.arange(whiten.shape[1] * SKETCH), stream(self.seed + number, "quantile sketch"))
        return whiten @ ((draws.reshape(-1, SKETCH) - 0.5) * sqrt(12 / SKETCH))

    def _first_probe(self, rates: Rates) -> Probe:
        zero, key = self.zero, stream(self.seed, "quantile pilot")
        return Probe(
            0.5, zero, zero, zero, self._sketch(0), Jitter(0.0, 0.0, 0), rates, key, int(3 * self.budget)
        )

    def _probe(self, last: Reduced, chances: Floats, step: Step, budget: float, number: int) -> Probe:
        """Ask for about `budget` rows around the step's fit, at rates estimated from the last sample."""
        offset, sketch, (even, usual_mass) = self.zero + step.offset, self._sketch(number), self._evenness()
        move = (step.coef - last.coef) + (offset - last.offset) if number > 1 else self.zero
        products = last.phi.times(np.column_stack([step.coef, offset, move, sketch]))
        residuals = last.y - products[:, 0] + (last.jitter.of(last.y, last.positions) - products[:, 1])
        leverages, mass = np.einsum("ij,ij->i", products[:, 3:], products[:, 3:]), last.weights * chances
        closeness = np.maximum(mass / usual_mass, 1.0) / (np.abs(residuals) + 1e-3 * EPS * self.scale)
        # Rows that the fit was made to pass through stand for no others.
        stands_for = 1 / chances
        stands_for[np.argpartition(closeness, -(rank := min(self.factor.rank, mass.size)))[-rank:]] = 1.0
        shares, under = mass * (leverages + even) / chances, residuals < 0
        # Each side gets half of the sample: in a tail, the few rows beyond the fit are what holds it.
        above, below = (
            EVERYWHERE * budget / 2 / max(float(shares @ side), expected * rank)
            for side, expected in ((~under, 1 - last.tau), (under, last.tau))
        )
        near = _rate(np.sqrt(leverages) * closeness, stands_for, NEAR * budget)
        along = min(_rate(np.abs(products[:, 2]) * closeness, stands_for, ALONG * budget), 1.0)
        rates, key = (
            Rates(above, below, near, along, even, usual_mass),
            stream(self.seed + number, "quantile rows"),
        )
        return Probe(last.tau, step.coef, offset, move, sketch, last.jitter, rates, key, int(3 * budget))

    def _certified(self, goal: Goal, probe: Probe, found: Survey, step: Step) -> float | None:
        """The relative gap of the probed fit, if the step's duals prove it optimal on all rows."""
        if found.loss <= 2 * EPS * magnitude(self.factor, self.mass, probe.coef):
            return self._relative(found.loss, found.loss, probe.coef, goal)  # Zero duals prove an exact fit.
        if step.duals is None:
            return None
        tau, kept, residuals = goal.tau, found.kept, found.residuals
        before = tau - (found.jittered < 0)
        # A sampled row stands for many, so it alone must bear the change of all their duals.
        duals = before + (step.duals - before) / found.chances
        outside = np.abs(duals - (tau - 0.5)) - 0.5
        if outside[found.chances < 1].max(initial=0.0) > goal.tolerance + 4 * EPS / found.chances.min():
            return None
        untied = np.maximum(np.abs(residuals) - TIE * probe.jitter.widths(kept.y), 0.0)
        if step.iterations and kept.mass @ (np.abs(duals - before) * untied) > goal.tolerance * found.loss:
            return None
        gap = found.gap + float(kept.mass @ ((before - duals) * residuals))
        gap = self._relative(gap, found.loss, probe.coef, goal)
        return gap if gap <= max(goal.tolerance, FAILED_GAP) else None

    def _relative(self, gap: float, loss: float, coef: Floats, goal: Goal) -> float:
        """The gap relative to the loss, or to the least loss that rounding lets one resolve to `FAILED_GAP`."""
        rounding = JITTER * (self.mass * self.scale + magnitude(self.factor, self.mass, coef))
        return abs(gap) / (loss + rounding / FAILED_GAP)


def magnitude(factor: Factor, mass: float, coef: Floats) -> float:
    """A bound on Σ mass·Σ|φ·coef|, which the rounding of the loss goes with."""
    return float(np.sqrt(factor.gram.diagonal()[:-1] * mass) @ np.abs(coef))


def _reduce(probe: Probe, found: Survey, previous: Step) -> Reduced:
    kept, weights = found.kept, found.kept.mass / found.chances
    linear = found.pull - kept.phi.transposed(weights * (probe.tau - (found.jittered < 0)))
    return Reduced(
        kept.phi, kept.y, weights, linear, probe.tau, probe.coef, found.jittered, probe.offset, kept.positions,
        found.chances == 1, probe.jitter, previous,
    )  # fmt: skip


def _rate(closeness: Floats, stands_for: Floats, wanted: float) -> float:
    """The c for which Σ stands_for·min(1, c·closeness) is about `wanted`."""
    order = np.argsort(closeness)
    closeness, stands_for = closeness[order], stands_for[order]
    partly, surely = np.cumsum(closeness * stands_for), stands_for.sum() - np.cumsum(stands_for)
    enough = np.count_nonzero(partly + closeness * surely >= wanted * closeness)
    last = max(enough - 1, 0)
    return float((wanted - surely[last]) / partly[last]) if partly[last] > 0 else 0.0


def _all_rows(block: Block) -> list[Kept]:
    return [Kept.of(block, np.arange(block.size))]


def _typical_size(y: Floats) -> float:
    """The median size of the values that are not zero: neither ties nor wild values decide it."""
    sizes = np.abs(y[y != 0])
    sizes.partition(middle := sizes.size // 2) if sizes.size else None
    return float(sizes[middle]) if sizes.size else 1e-100


def _failure(goal: Goal) -> SolverError:
    return SolverError(
        f"The fit at the quantile {goal.tau:g} could not be proved optimal in {MAX_ROUNDS} rounds. "
        "Look for columns that nearly repeat each other, or weights that span more than twelve powers of ten."
    )
