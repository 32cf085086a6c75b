"""More columns than rows: solve on a few columns, until the rows' duals show that no other would help.

At most as many lasso coefficients as there are rows are not 0, so a working set finds them. Under a ridge
term any number can be, but each is a function of the duals. Newton's method on the dual (as in Li, Sun and
Toh, 2018) then guesses which are free, and those act through no more directions than there are rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.errors import SolverError
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Sample
from phifit.rows.rows import Rows
from phifit.rows.typical import tamed, typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.least_squares.wide import Wide
from phifit.solvers.least_squares.wide_ridge import dense
from phifit.solvers.quantile.penalised.rows import CERTIFIED, Found, by_rows

MAX_ROUNDS = 200
#: Columns that may enter in a round, if the rows are fewer.
BATCH = 40
#: Coefficients per row that are not 0, from which Newton's method is quicker than a working set.
CROWDED = 2
#: The most values in a dense copy of the free columns: 0.8 GB.
MAX_CELLS = 100_000_000
HALVINGS = 20


def by_columns(wide: Wide, regulariser: Regulariser, tau: float, seed: int) -> Found:
    """The least mean check loss plus penalty."""
    return _Columns(wide, regulariser, tau, seed).by_working_set()


@dataclass(frozen=True)
class _Columns:
    wide: Wide
    regulariser: Regulariser
    tau: float
    seed: int

    def by_working_set(self) -> Found:
        regulariser, size = self.regulariser, self.wide.y.size
        linked = regulariser.rows.any(axis=0)
        curved = regulariser.kept & (regulariser.l2 > 0) & ~linked
        always = linked | (regulariser.kept & (regulariser.l1 == 0) & ~curved)
        if curved.any() and not regulariser.l1.any():
            return self._by_newton(curved, np.zeros(size), 0)
        always |= regulariser.feasible != 0
        chosen, iterations, best = always, 0, np.inf
        least, greatest = regulariser.slopes(np.zeros(always.size))
        for _ in range(MAX_ROUNDS):
            found = self._solved(np.flatnonzero(chosen), 0 * regulariser.l1, np.empty(0, np.int64))
            iterations, pulls = iterations + found.iterations, self._pulls(found.duals)
            # A column that only ties enters too, since it may make the optimum one of many.
            excess = np.maximum(pulls - greatest, least - pulls) + CERTIFIED * regulariser.l1
            if not (excess[~chosen] > 0).any():
                return found._replace(iterations=iterations)
            if np.count_nonzero(found.coef[curved]) > CROWDED * size:
                return self._by_newton(curved, found.duals, iterations)
            # Columns leave only after progress, so that no set comes round again.
            objective = self._tame_objective(found.coef)
            if objective < best * (1 - CERTIFIED):
                chosen = always | (found.coef != 0)
            scores = np.where(
                chosen, -np.inf, excess / np.maximum(self.wide.norms[:-1], np.finfo(float).tiny)
            )
            entering = np.argsort(-scores)[: max(size, BATCH)]
            chosen, best = chosen.copy(), min(best, objective)
            chosen[entering[np.isfinite(scores[entering])]] = True
        raise self._failure()

    def _by_newton(self, curved: Mask, duals: Floats, iterations: int) -> Found:
        regulariser, norms = self.regulariser, self.wide.norms[:-1]
        others, pulls = np.flatnonzero(regulariser.kept & ~curved), self._pulls(duals)
        for _ in range(MAX_ROUNDS):
            guess = self._answering(pulls, curved)
            free, face = np.flatnonzero(curved & ~regulariser.held(guess)), self._face(guess)
            # With its sign known, a lasso term only moves the centre of the ridge.
            guess[free] = -np.sign(guess[free]) * regulariser.l1[free] / regulariser.l2[free]
            found = self._solved(others, guess, free)
            iterations, change = iterations + found.iterations, self._pulls(found.duals) - pulls
            answer = self._answering(pulls + change, curved)
            misses, sizes = (np.abs(x) * norms * curved for x in (answer - found.coef, found.coef))
            if (self._face(answer) == face).all() or misses.max() <= CERTIFIED * sizes.max():
                coef = found.coef.clip(regulariser.lower, regulariser.upper)
                return found._replace(coef=coef, iterations=iterations)
            # The dual rises along the step while this slope is positive; a wild residual only adds to it.
            residuals = self._residuals(found.coef)
            residuals = tamed(residuals, typical_size(self.wide.y / self.wide.roots))
            rise = (residuals * self.wide.roots**2) @ (found.duals - duals) / self.wide.total_weight
            length = self._length(pulls, change, curved, float(rise + change @ (found.coef * curved)))
            duals, pulls = duals + length * (found.duals - duals), pulls + length * change
        raise self._failure()

    def _face(self, coef: Floats) -> Floats:
        """Labels that stay the same for as long as the coefficients are linear in the duals."""
        regulariser = self.regulariser
        return np.array(
            [coef <= regulariser.lower, coef >= regulariser.upper, np.sign(coef) * regulariser.l1]
        )

    def _length(self, pulls: Floats, change: Floats, curved: Mask, level: float) -> float:
        """The share of a step at which change·coef, which rises with it, reaches `level`; at most one."""
        short = 1.0
        while change @ self._answering(pulls + short * change, curved) > level and short > CERTIFIED**3:
            short /= 2
        width = short * (short < 1)
        for _ in range(HALVINGS if width else 0):
            width /= 2
            if change @ self._answering(pulls + (short + width) * change, curved) <= level:
                short += width
        return short

    def _answering(self, pulls: Floats, curved: Mask) -> Floats:
        """The coefficients at which the penalty balances these pulls; 0 for those that are not `curved`."""
        regulariser = self.regulariser
        beyond = pulls - pulls.clip(-regulariser.l1, regulariser.l1)
        coef = np.divide(beyond, regulariser.l2, out=np.zeros(pulls.size), where=curved)
        return coef.clip(regulariser.lower, regulariser.upper) * curved

    def _solved(self, columns: Ints, base: Floats, free: Ints) -> Found:
        """The optimum over `columns`, and the `free` ones under a ridge about `base`. The rest stay there."""
        wide, ones = self.wide, np.ones(self.wide.y.size)
        if (columns.size + free.size) * ones.size > MAX_CELLS:
            raise self._failure()
        scales = np.sqrt(self.regulariser.l2[free])
        axes, turned = np.linalg.qr(dense(wide.columns[free]) / scales[:, None])
        phi = np.vstack([dense(wide.columns[columns]), turned]).T / wide.roots[:, None]
        rows = Rows.of(Sample(phi, self._residuals(base), wide.roots**2, ones, np.arange(ones.size)))
        regulariser = _with_ridge(self.regulariser.on(columns), len(turned))
        found = by_rows(rows, factorise(rows), regulariser, self.tau, self.seed, whole=True)
        coef = base.copy()
        coef[columns] = found.coef[: columns.size]
        coef[free] += axes @ found.coef[columns.size :] / scales
        return found._replace(coef=coef)

    def _residuals(self, coef: Floats) -> Floats:
        return np.asarray((self.wide.y - coef @ self.wide.columns) / self.wide.roots)

    def _pulls(self, duals: Floats) -> Floats:
        return np.asarray(self.wide.columns @ (duals * self.wide.roots) / self.wide.total_weight)

    def _tame_objective(self, coef: Floats) -> float:
        """The objective with wild values of y drawn in, so that they do not hide its progress."""
        wide, y = self.wide, self.wide.y / self.wide.roots
        residuals = tamed(y, typical_size(y)) - coef @ wide.columns / wide.roots
        loss = wide.roots**2 @ (residuals * (self.tau - (residuals < 0))) / wide.total_weight
        return float(loss) + self.regulariser.value(coef)

    def _failure(self) -> SolverError:
        return SolverError(
            f"The fit of {self.regulariser.l1.size:,} columns to {self.wide.y.size:,} rows could not be "
            "proved optimal. Use a stronger Lasso, which leaves fewer columns in the fit."
        )


def _with_ridge(regulariser: Regulariser, count: int) -> Regulariser:
    """With `count` more coefficients, each under a ridge of one."""
    fills = {"l1": 0.0, "l2": 1.0, "lower": -np.inf, "upper": np.inf, "feasible": 0.0, "kept": True}
    longer = {name: np.r_[getattr(regulariser, name), np.full(count, fill)] for name, fill in fills.items()}
    return replace(regulariser, rows=np.pad(regulariser.rows, [(0, 0), (0, count)]), **longer)
