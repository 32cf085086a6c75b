"""Exact quantile regression by sweeps, around any solver of reduced problems.

Portnoy and Koenker (1997) keep the rows near a pilot fit and collapse the others into sums. Here the
others are also sampled, with inverse-probability weights, and a linear term makes the reduced problem's
subgradient exact at the current fit. So a pilot that is far off, a gap in the data or a plane of ties needs
no wider band: each round shrinks the error by about √(columns / sampled rows), and a step that stays among
rows of inclusion probability one is exact. The next sweep then finds duals that prove it, on every row.
"""

from collections.abc import Callable, Generator, Sequence
from copy import copy
from math import sqrt
from typing import TypeVar

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.hashing import stream
from phifit.compiled.quantile_scan import Perturbation
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import DENSE_WIDTH
from phifit.rows.rows import Rows
from phifit.rows.typical import WILD, typical_size
from phifit.solvers.quantile.certificate import (
    FAILED_GAP,
    OUTSIZED,
    OptimalityCheck,
    duals_on_all_rows,
    mean_sizes,
)
from phifit.solvers.quantile.reduced import PERTURBATION, CertifiedFit, QuantileProblem, ReducedProblem, Step
from phifit.solvers.quantile.sampling import Sampler
from phifit.solvers.quantile.scan import ScanRequest, ScanResult, scan

T = TypeVar("T")

MAX_ROUNDS = 60
#: The scale of a y that is all zeros.
NO_SIZE = 1e-100
#: The perturbation for residuals that are about as small as the usual one, and the rounds spent on them.
FINE_PERTURBATION, FINE_ROUNDS = 4 * EPS, 8
#: Rounds that are enough unless the sample is too small for the data; and how it grows from then on.
PATIENCE, GROWTH = 3, 1.6
#: Rows × (columns + ROW_COST) up to which solving on all rows beats the overhead of the rounds.
WHOLE_CELLS, ROW_COST = 300_000, 8
#: Rows in a working set: a multiple of √(rows × columns), and at least a multiple of the columns.
ROWS_PER_ROOT, ROWS_PER_COLUMN = 5.0, 40
#: Values that the working set of one level usually holds, and that those of a streamed source ever hold.
USUAL_CELLS, MOST_CELLS = 1 << 20, 1 << 23


class QuantileSearch:
    """Finds optima on one set of rows. All share the pilot sample, and those sought together their sweeps."""

    def __init__(self, rows: Rows, factor: GramFactorisation, seed: int, whole: bool = False) -> None:
        self.rows, self.factor, totals = rows, factor, rows.totals
        size, self.total_weight, rank = totals.size, totals.total_weight, max(factor.rank, 1)
        cells = min(max(rows.basis.design.dense_width, DENSE_WIDTH), rows.width) + ROW_COST
        room = min(USUAL_CELLS + size / 4, MOST_CELLS / 2) / cells
        self.budget = max(min(ROWS_PER_ROOT * sqrt(size * rank), room), ROWS_PER_COLUMN * rank)
        self.most = max(size if rows.source.resident else MOST_CELLS / cells, 2 * self.budget)
        #: Whether the pilot is every row.
        self.whole = whole or size * cells <= WHOLE_CELLS or size <= 2 * self.budget
        shared = 2 * USUAL_CELLS if rows.source.resident else MOST_CELLS
        #: How many levels may share a sweep.
        self.together = max(1, int(shared / (self.budget * cells)))
        self.sampler, self.rounds = Sampler(factor, totals, seed), MAX_ROUNDS
        if self.whole:
            self.pilot, self.probabilities = rows.gather(sparse=True), np.ones(size)
        else:
            if (held := rows.pilot) is None or held[0] is not factor or held[1] != seed:
                drawn = scan(rows, [self.sampler.pilot(self.budget)])[0].reduced
                held = rows.pilot = factor, seed, (drawn.rows, drawn.probabilities)
            self.pilot, self.probabilities = held[2]
        self.weights = self.pilot.total_weight / self.probabilities
        scale, key = typical_size(self.pilot.y) or NO_SIZE, stream(seed, "quantile ties")
        self._perturb(Perturbation(PERTURBATION, scale, key))
        sizes = mean_sizes(factor, self.total_weight)
        self.check = OptimalityCheck(sizes, self.total_weight, self.perturbation, self.pilot)

    def _perturb(self, perturbation: Perturbation) -> None:
        self.perturbation, self.pilot_noise = (
            perturbation,
            perturbation.of(self.pilot.y, self.pilot.positions),
        )

    def finer(self) -> "QuantileSearch":
        """The same search for a very close fit. It may fail, as its perturbation leaves some ties."""
        finer = copy(self)
        finer._perturb(self.perturbation._replace(size=FINE_PERTURBATION))
        finer.rounds = FINE_ROUNDS
        return finer

    def run(self, problems: Sequence[QuantileProblem], finish: Callable[[CertifiedFit], T]) -> list[T]:
        """`finish` of each optimum. It is called as each is found, so that its working set can be freed."""
        if self.whole:
            return [finish(self._rescaled(problem, self._at_once(problem))) for problem in problems]
        results: dict[int, T] = {}
        rounds = [self._rounds(problem) for problem in problems]
        requests = {k: next(one) for k, one in enumerate(rounds)}
        while requests:
            found = scan(self.rows, list(requests.values()))
            for k in list(requests):
                try:
                    requests[k] = rounds[k].send(found.pop(0))
                except StopIteration as end:
                    results[k] = finish(self._rescaled(problems[k], end.value))
                    del requests[k]
        return [results[k] for k in range(len(problems))]

    def _at_once(self, problem: QuantileProblem) -> CertifiedFit:
        """With every row in hand, one step is enough unless it came from so far that it lost digits."""
        step, iterations = None, 0
        for _ in range(self.rounds):
            reduced = self._on_pilot(problem, step)
            step = problem.solve(reduced, step)
            iterations += step.iterations
            loss, gap = self.check.whole(problem, reduced, step)
            if gap is not None and not self.check.came_from_afar(reduced.coef, step.coef):
                return CertifiedFit(step.coef, loss, gap, iterations, reduced, step)
        raise _failure(problem)

    def _rounds(self, problem: QuantileProblem) -> Generator[ScanRequest, ScanResult, CertifiedFit]:
        """Yields what it wants of each sweep, and is sent the answer."""
        pilot = self._on_pilot(problem, None)
        step = Step(problem.start, None) if problem.near else problem.solve(pilot, None)
        budget, iterations, best = self.budget, step.iterations, np.inf
        request = self.sampler.around(pilot, None, step, problem.share * budget, 1)
        del pilot  # Many levels wait here at once, so none holds a reduced problem through a sweep.
        for number in range(1, self.rounds):
            found = yield request
            step, duals, fit = self._stepped(problem, found, step)
            iterations += step.iterations
            exact = not fit and duals is not None and problem.tolerance == 0
            # Only rounding can undo an exact step, so a far smaller sample serves to prove it.
            if exact and (narrow := self.sampler.confirming(request, step)):
                fit = self._stepped(problem, (yield narrow), step)[2]
            if fit:
                return fit._replace(iterations=iterations)
            if number >= PATIENCE or found.loss > best * (1 + FAILED_GAP):
                budget = min(GROWTH * budget, self.most)
            best = min(best, found.loss)
            request = self.sampler.around(found.reduced, request, step, budget, number + 1)
            del found
        raise _failure(problem)

    def _stepped(
        self, problem: QuantileProblem, found: ScanResult, previous: Step
    ) -> tuple[Step, Floats | None, CertifiedFit | None]:
        """The next step; its duals if they hold on all rows; and the scanned fit if they prove it."""
        step = problem.solve(reduced := found.reduced, previous)
        duals = duals_on_all_rows(problem, reduced, step)
        gap = self.check.scanned(problem, found, step, duals)
        fit = None if gap is None else CertifiedFit(reduced.coef, found.loss, gap, 0, reduced, step)
        return step, duals, fit

    def _on_pilot(self, problem: QuantileProblem, step: Step | None) -> ReducedProblem:
        rows, zero = self.pilot, self.sampler.zero
        coef, offset = step.coef if step else problem.start, zero
        residuals = rows.y - rows.matrix.times(coef) + self.pilot_noise
        if step:
            residuals -= rows.matrix.times(offset := zero + step.offset)
        fit = self.perturbation, coef, offset, residuals
        return ReducedProblem(rows, self.probabilities, self.weights, zero, problem.tau, *fit)

    def _rescaled(self, problem: QuantileProblem, fit: CertifiedFit) -> CertifiedFit:
        """The fit, unless it is so far above or below a typical y that the perturbation did not suit it.

        Wild values can outnumber the others that are not zero. Only a fit far below them shows that.
        """
        scale, y = self.perturbation.scale, self.pilot.y
        if scale / WILD < self.check.sizes.dot(np.abs(fit.coef)) <= OUTSIZED * scale:
            return fit
        if scale > NO_SIZE and self.check.is_swamped(self.rows, fit.coef):
            raise SolverError(
                "wild_values",
                f"The fit at the quantile {problem.tau:g} has terms so far beyond the typical y of "
                f"{scale:.0e} that the others are lost in their rounding. Look for huge values that stand "
                "for missing ones, and make them NaN.",
            )
        size = self.check.fit_size(fit.coef)
        if WILD * size >= scale or (faint := typical_size(y[WILD * np.abs(y) < scale])) <= NO_SIZE:
            return fit
        lower = copy(self)
        lower._perturb(self.perturbation._replace(scale=max(faint, size / WILD)))
        lower.check = self.check._replace(perturbation=lower.perturbation)
        return lower.run([problem._replace(start=fit.coef, near=True)], lambda again: again)[0]


def _failure(problem: QuantileProblem) -> SolverError:
    return SolverError(
        "not_optimal",
        f"The fit at the quantile {problem.tau:g} could not be proved optimal in {MAX_ROUNDS} rounds. "
        "Look for columns that nearly repeat each other, a huge value that stands for a missing one, "
        "or weights that differ by many powers of ten.",
    )
