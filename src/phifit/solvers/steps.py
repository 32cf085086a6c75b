"""Steps from given coefficients, in whitened coordinates, and what the constraints allow of them."""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.compiled.echelon import CANCELLED
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.echelon import Echelon, product
from phifit.solvers.qp.program import RANK, PiecewiseLinearQP, PrimalDual, unit_rows

#: Directions in which the data has less than this share of a column's variance are stretched no further.
FLOOR = 1e-8
FEASIBLE = 1e-9
#: A direction that moves the fit by less than this share of its length is a redundancy.
STILL = 1e-13
#: Constraints whose cosine is within this of −1 leave only a thin wedge between them.
THIN = 1e-8
#: A start whose terms are this many times those of y and least squares would leave its rounding behind.
REMOTE = 1e3


@dataclass(frozen=True, eq=False)
class Steps:
    """A step z changes the coefficients by `whiten`·z, and the fit by at most ‖z‖ in the mean square.

    Steps keep to the equalities. The first `idle` entries of z move along redundancies, and not the fit.
    """

    regulariser: Regulariser
    whiten: Floats
    idle: int
    constrained: bool

    @classmethod
    def of(cls, factor: GramFactorisation, regulariser: Regulariser, total_weight: float) -> "Steps":
        kept = np.flatnonzero(regulariser.kept)
        idle = max(kept.size - factor.rank, 0)
        if kept.size == factor.rank and not regulariser.penalised().any():
            whiten = factor.whiten * np.sqrt(total_weight)
        else:
            gram = factor.gram[np.ix_(kept, kept)] / total_weight
            norms = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
            if regulariser.root.size:
                # A spline that the rows barely touch is held by its block, which a stretch would make stiff.
                tied = (regulariser.root[:, kept] != 0).astype(np.float32)
                beside = ((tied.T @ tied > 0) * np.sqrt(gram.diagonal())).max(axis=1)
                norms = np.where(
                    gram.diagonal() > 0, np.maximum(norms, beside), np.where(beside, beside, 1.0)
                )
            # A column of zeros keeps an axis of its own, lest rounding tie it to the others' penalty.
            live, variances, axes = np.flatnonzero(gram.diagonal()), np.zeros(kept.size), np.zeros(gram.shape)
            empty = kept.size - live.size
            axes[gram.diagonal() == 0, np.arange(empty)] = 1.0
            correlations = (gram / norms / norms[:, None])[live][:, live]
            variances[empty:], axes[live, empty:] = np.linalg.eigh(correlations)
            # Along a redundancy the fit does not move at all, and a stretch would only inflate coefficients.
            variances[:idle] = 1.0
            whiten = np.zeros((regulariser.kept.size, kept.size))
            whiten[kept] = axes / np.sqrt(np.maximum(variances, FLOOR)) / norms[:, None]
        constrained = bool(regulariser.constrained().any() or regulariser.limits.size)
        if constrained and (equal := regulariser.as_rows()[2][:, kept]).any():
            whiten, idle = _along(equal, whiten, kept, idle)
        return cls(regulariser, whiten, idle, constrained)

    def constraints(self, coef: Floats, unit: float, reach: float) -> tuple[Floats, Floats]:
        """(A, y) with y − A·z ≤ 0, for a step of unit·z from `coef`, then |z| ≤ `reach`; in unit rows."""
        width = self.whiten.shape[1]
        box = np.eye(width if reach < np.inf else 0, width)
        rows, room = np.concatenate([box, -box]), np.full(2 * len(box), -reach)
        if not self.constrained:
            return rows, room
        table = np.column_stack(self.regulariser.as_rows()[:2])
        table = _with_tips(table, self.whiten) if self.regulariser.limits.size else table
        turned, breach = product(-table[:, :-1], self.whiten), product(table, np.append(coef, -1.0)) / unit
        felt = (norms := np.linalg.norm(turned, axis=1)) > 0
        turned, breach = turned[felt] / norms[felt, None], breach[felt] / norms[felt]
        return np.vstack([turned, rows]), np.append(breach, room)

    def can_start(self, coef: Floats, factor: GramFactorisation) -> bool:
        """Whether `coef` is feasible, and near enough to set out from."""
        norms = np.sqrt(factor.gram.diagonal())
        usual = norms[:-1] @ np.abs(factor.coef[0]) + norms[-1]
        return bool(norms[:-1] @ np.abs(coef) <= REMOTE * usual) and self.is_feasible(coef)

    def df(self, program: PiecewiseLinearQP, optimum: PrimalDual, size: int) -> float:
        """The degrees of freedom of a program over steps, whose first `size` rows are the data's.

        They are the directions in which the fit follows y, with the other tight rows kept so. Under a
        quadratic penalty it follows only the rows that it interpolates (Li, Liu and Zhu, 2007).
        """
        width, tight = self.whiten.shape[1], optimum.tight
        binding = program.rows[size:][tight[size:], :width]
        if not program.root.size and optimum.unique and np.count_nonzero(tight) == optimum.z.size:
            return float(width - len(binding))
        followed = (
            program.rows[:size][tight[:size], :width] if program.root.size else np.eye(width)[self.idle :]
        )
        both = unit_rows(np.concatenate([followed, binding]))
        return float(_rank(both) - _rank(binding))

    def moved(self, coef: Floats, step: Floats, error: float = 0.0) -> Floats:
        """The coefficients after a step known to `error`. Any that near a bound or zero are put on it."""
        error += 1024 * EPS * np.abs(step).max(initial=0.0)
        coef, tolerance = coef + self.whiten @ step, self.rounding(coef, error)
        # A row whose every part should be zero cannot be met by parts that are all rounding.
        coef[self.regulariser.rows.any(axis=0) & (np.abs(coef) <= tolerance)] = 0.0
        coef = self.regulariser.snapped(coef, tolerance)
        return self._onto_rows(coef) if self.regulariser.limits.size else coef

    def onto_equalities(self, coef: Floats) -> Floats:
        """Coefficients from which a step can reach every constraint."""
        if not self.constrained and self.regulariser.kept.all():
            return coef
        _, _, equal, to = self.regulariser.as_rows()
        return _solved(equal, to, coef, np.ones(coef.size, bool)) if to.size else coef

    def _onto_rows(self, coef: Floats) -> Floats:
        """A step is accurate only beside its largest entry, and a constraint may be among the smallest."""
        regulariser = self.regulariser
        slack = regulariser.slack(coef)
        if np.where(regulariser.equal, np.abs(slack), -slack).max() <= CANCELLED:
            return coef
        binding, free = regulariser.equal | (slack < FEASIBLE), ~regulariser.held(coef)
        while True:
            coef = _solved(regulariser.rows[binding], regulariser.limits[binding], coef, free)
            # A row whose parts are all rounding seems slack, and meeting the others may break it.
            if not (broken := ~binding & (regulariser.slack(coef) < -CANCELLED)).any():
                return coef
            binding |= broken

    def rounding(self, coef: Floats, error: float) -> Floats:
        """How well each coefficient is known, if a step is known to `error`."""
        return 64 * EPS * np.abs(coef) + error * np.abs(self.whiten).sum(axis=1)

    def is_feasible(self, coef: Floats) -> bool:
        return self.regulariser.excess(coef) < FEASIBLE


def _rank(rows: Floats) -> int:
    return int(np.linalg.matrix_rank(rows, RANK)) if rows.size else 0


def _with_tips(table: Floats, whiten: Floats) -> Floats:
    """Add the constraint that ends each thin wedge between two nearly opposite ones. Rows are [A | c].

    Columns in very different units make such wedges, whose sides would need huge multipliers to keep the
    fit at the tip. Eliminating their largest term leaves a constraint that both imply, and that binds there.
    """
    turned = unit_rows(table[:, :-1] @ whiten)
    sizes, tips = np.abs(table[:, :-1]) * np.linalg.norm(whiten, axis=1), []
    for pair in np.argwhere(np.triu(turned @ turned.T < THIN - 1)):
        left, right = table[pair, sizes[pair[0]].argmax()]
        if left * right < 0:
            tips.append(product(table[pair].T, np.abs([right, left])))
    return np.vstack([table, *tips])


def _along(equal: Floats, whiten: Floats, kept: Ints, idle: int) -> tuple[Floats, int]:
    """Whitened directions that `equal` does not feel, accurate entry by entry; and how many are idle."""
    free = Echelon.of(equal).null_space()
    axes, upper = np.linalg.qr(np.linalg.solve(whiten[kept], free))
    along = np.zeros((len(whiten), free.shape[1]))
    along[kept] = free @ np.linalg.inv(upper)
    if not idle:
        return along, 0
    _, moves, turn = np.linalg.svd(axes[idle:])
    idle = len(turn) - int(np.count_nonzero(moves > STILL))
    return along @ turn[::-1].T if idle else along, idle


def _solved(rows: Floats, sides: Floats, coef: Floats, free: Mask) -> Floats:
    """`coef`, with some of the `free` entries changed so that rows·coef = sides."""
    echelon, coef = Echelon.of(rows * free), coef.copy()
    coef[echelon.basic] = 0.0
    coef[echelon.basic] = echelon.mixing @ (sides - rows @ coef)
    return coef
