"""Exact quantile regression by sweeps, around any solver of small problems.

Portnoy and Koenker (1997) keep the rows near a pilot fit and collapse the others into sums. Here the
others are also sampled, with inflated weights, and a linear term makes the reduced problem's gradient
exact at the current fit. So a pilot that is far off, a gap in the data or a plane of ties needs no wider
band: each round shrinks the error by about √(columns / kept rows), and once the step stays among rows
that were kept for sure, it is exact. The next sweep then finds duals that prove it, on every row.
"""

from collections.abc import Callable, Generator, Sequence
from copy import copy
from math import sqrt
from typing import Any

import numpy as np

from phifit.arrays import EPS
from phifit.compiled.hashing import stream
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.typical import WILD, typical_size
from phifit.solvers.quantile.certificate import (
    FAILED_GAP,
    OUTSIZED,
    OptimalityCheck,
    duals_on_all_rows,
    term_sizes,
)
from phifit.solvers.quantile.reduced import JITTER, TIE, Jitter, Optimum, QuantileProblem, Reduced, Step
from phifit.solvers.quantile.sampling import Sampler
from phifit.solvers.quantile.scan import ScanRequest, ScanResult, survey
from phifit.solvers.quantile.working_set import DENSE_WIDTH, WorkingSet

__all__ = ["TIE", "QuantileProblem", "Reduced", "Search", "Step"]

MAX_ROUNDS = 60
#: The scale of a y that is all zeros.
NO_SIZE = 1e-100
#: The jitter for residuals that are about as small as the usual one, and the rounds spent on them.
FINE_JITTER, FINE_ROUNDS = 4 * EPS, 8
#: Rounds that are enough unless the sample is too small for the data; and how it grows from then on.
PATIENCE, GROWTH = 3, 1.6
#: Rows × (columns + ROW_COST) up to which solving on all rows beats the overhead of the rounds.
WHOLE_CELLS, ROW_COST = 300_000, 8
#: Rows kept in a round: a multiple of √(rows × columns), and at least a multiple of the columns.
KEPT_PER_ROOT, KEPT_PER_COLUMN = 5.0, 40
#: Values that the kept rows of one level usually hold, and that those of a streamed source ever hold.
USUAL_CELLS, MOST_CELLS = 1 << 20, 1 << 23


class Search:
    """Finds optima on one set of rows. All share the pilot sample, and those sought together their sweeps."""

    def __init__(self, rows: Rows, factor: GramFactorisation, seed: int, whole: bool = False) -> None:
        self.rows, self.factor, totals = rows, factor, rows.totals
        self.size, self.total_weight, rank = totals.size, totals.total_weight, max(factor.rank, 1)
        cells = min(max(rows.basis.design.dense_width, DENSE_WIDTH), rows.width) + ROW_COST
        room = min(USUAL_CELLS + self.size / 4, MOST_CELLS / 2) / cells
        self.budget = max(min(KEPT_PER_ROOT * sqrt(self.size * rank), room), KEPT_PER_COLUMN * rank)
        self.most = max(self.size if rows.source.resident else MOST_CELLS / cells, 2 * self.budget)
        self.whole = whole or self.size * cells <= WHOLE_CELLS or self.size <= 2 * self.budget
        shared = 2 * USUAL_CELLS if rows.source.resident else MOST_CELLS
        #: How many levels may share a sweep.
        self.together = max(1, int(shared / (self.budget * cells)))
        self.sampler, self.rounds = Sampler(factor, totals, seed), MAX_ROUNDS
        if self.whole:
            self.pilot, self.chances = WorkingSet.joined(rows.sweep(_all_rows)), np.ones(self.size)
        else:
            (found,) = survey(rows, [self.sampler.pilot(self.budget)])
            self.pilot, self.chances = found.kept, found.chances
        self.jitter = Jitter(JITTER, typical_size(self.pilot.y) or NO_SIZE, stream(seed, "quantile ties"))
        self.judge = OptimalityCheck(
            term_sizes(factor, self.total_weight) / self.total_weight,
            self.total_weight,
            self.jitter,
            self.pilot,
        )

    def finer(self) -> "Search":
        """The same search for a very close fit. Its jitter is too narrow for some ties, so it may fail."""
        finer = copy(self)
        finer.jitter, finer.rounds = self.jitter._replace(size=FINE_JITTER), FINE_ROUNDS
        return finer

    def run(
        self, goals: Sequence[QuantileProblem], finish: Callable[[Optimum], Any] = lambda x: x
    ) -> list[Any]:
        """`finish` of each goal's optimum."""
        return self._optima(goals, lambda goal, optimum: finish(self._rescaled(goal, optimum)))

    def _rescaled(self, goal: QuantileProblem, optimum: Optimum) -> Optimum:
        """The optimum, unless it is so far above or below a typical y that the jitter did not suit it.

        Wild values can outnumber the others that are not zero. Only a fit far below them shows that.
        """
        scale, y = self.jitter.scale, self.pilot.y
        if scale / WILD < self.judge.sizes.dot(np.abs(optimum.coef)) <= OUTSIZED * scale:
            return optimum
        if scale > NO_SIZE and self.judge.is_swamped(self.rows, optimum.coef):
            raise SolverError(
                f"The fit at the quantile {goal.tau:g} has terms so far beyond the typical y of {scale:.0e} "
                "that the others are lost in their rounding. Look for huge values that stand for missing "
                "ones, and make them NaN."
            )
        if WILD * (size := self.judge.fit_size(optimum.coef)) >= scale:
            return optimum
        if (faint := typical_size(y[WILD * np.abs(y) < scale])) <= NO_SIZE:
            return optimum
        lower = copy(self)
        lower.jitter = self.jitter._replace(scale=max(faint, size / WILD))
        lower.judge = self.judge._replace(jitter=lower.jitter)
        again: Optimum = lower.run([goal._replace(start=optimum.coef)])[0]
        return again

    def _optima(
        self, goals: Sequence[QuantileProblem], finish: Callable[[QuantileProblem, Optimum], Any]
    ) -> list[Any]:
        if self.whole:
            return [finish(goal, self._at_once(goal)) for goal in goals]
        results: dict[int, Any] = {}
        waiting: dict[int, Any] = dict.fromkeys(range(len(goals)))
        rounds = [self._rounds(goal) for goal in goals]
        while True:
            probes = {}
            for k in list(waiting):
                try:
                    probes[k] = rounds[k].send(waiting.pop(k))
                except StopIteration as end:
                    results[k] = finish(goals[k], end.value)
            if not probes:
                return [results[k] for k in range(len(goals))]
            waiting = dict(zip(probes, survey(self.rows, list(probes.values())), strict=True))

    def _at_once(self, goal: QuantileProblem) -> Optimum:
        """With every row in hand, one step is enough unless it came from so far that it lost digits."""
        step, iterations = None, 0
        for _ in range(self.rounds):
            reduced = self._piloted(goal, step)
            step = goal.solve(reduced)
            iterations += step.iterations
            loss, gap = self.judge.whole(goal, step)
            if gap is not None and not self.judge.came_from_afar(reduced.coef, step.coef):
                return Optimum(step.coef, loss, gap, iterations, reduced, step)
        raise _failure(goal)

    def _rounds(self, goal: QuantileProblem) -> Generator[ScanRequest, ScanResult, Optimum]:
        """Yields what it wants of each sweep, and is sent the answer."""
        reduced = self._piloted(goal, None)
        step = goal.solve(reduced) if goal.start is None else Step(goal.start, None)
        budget, iterations, best, probe = self.budget, step.iterations, np.inf, None
        for number in range(1, self.rounds):
            probe = self.sampler.around(reduced, probe, step, budget, number)
            del reduced
            found = yield probe
            reduced = _reduce(probe, found, step)
            step = goal.solve(reduced)
            iterations += step.iterations
            duals = duals_on_all_rows(goal, found, step)
            if (gap := self.judge.swept(goal, probe, found, step, duals)) is not None:
                return Optimum(probe.coef, found.loss, gap, iterations, reduced, step)
            if duals is not None and goal.tolerance == 0 and (light := self.sampler.confirming(probe, step)):
                optimum = yield from self._confirmed(goal, light, step)
                if optimum is not None:
                    return optimum._replace(iterations=iterations)
            if number >= PATIENCE or found.loss > best * (1 + FAILED_GAP):
                budget = min(GROWTH * budget, self.most)
            best = min(best, found.loss)
            del found
        raise _failure(goal)

    def _confirmed(
        self, goal: QuantileProblem, probe: ScanRequest, step: Step
    ) -> Generator[ScanRequest, ScanResult, Optimum | None]:
        """The proof of a step that stayed among rows kept for sure. Only rounding can undo it."""
        found = yield probe
        reduced = _reduce(probe, found, step)
        proof = goal.solve(reduced)
        gap = self.judge.swept(goal, probe, found, proof, duals_on_all_rows(goal, found, proof))
        return None if gap is None else Optimum(probe.coef, found.loss, gap, 0, reduced, proof)

    def _piloted(self, goal: QuantileProblem, step: Step | None) -> Reduced:
        kept, zero = self.pilot, self.sampler.zero
        coef = step.coef if step else self.factor.coef[0] if goal.start is None else goal.start
        residuals, offset = kept.y - kept.phi.times(coef) + self.jitter.of(kept.y, kept.positions), zero
        if step:
            residuals -= kept.phi.times(offset := zero + step.offset)
        return Reduced(
            kept.phi, kept.y, kept.total_weight / self.chances, zero, goal.tau, coef, residuals, offset,
            kept.positions, self.chances, self.jitter, step,
        )  # fmt: skip


def _reduce(probe: ScanRequest, found: ScanResult, previous: Step) -> Reduced:
    kept, weights = found.kept, found.kept.total_weight / found.chances
    linear = found.pull - kept.phi.transposed(weights * (probe.tau - (found.jittered < 0)))
    return Reduced(
        kept.phi, kept.y, weights, linear, probe.tau, probe.coef, found.jittered, probe.offset,
        kept.positions, found.chances, probe.jitter, previous,
    )  # fmt: skip


def _all_rows(block: Block) -> list[WorkingSet]:
    return [WorkingSet.of(block, np.arange(block.size))]


def _failure(goal: QuantileProblem) -> SolverError:
    return SolverError(
        f"The fit at the quantile {goal.tau:g} could not be proved optimal in {MAX_ROUNDS} rounds. "
        "Look for columns that nearly repeat each other, a huge value that stands for a missing one, "
        "or weights that differ by many powers of ten."
    )
