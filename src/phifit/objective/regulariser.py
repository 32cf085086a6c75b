"""A penalty and constraints as numbers, in the basis that solvers work in."""

from dataclasses import dataclass, replace

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.region import Region, unit_rows

#: A block's curvature over the loss's, from which its rounding costs the loss more than three digits.
_STIFF = 1e3


@dataclass(frozen=True, eq=False)
class Regulariser(Region):
    """Adds l1·|b| + l2·b²/2 + ‖root·b‖²/2 to the mean loss in a region. `root` holds any block penalties.

    Columns that are not `kept` are redundant, and held at 0; `null` has a vanishing combination for each.
    """

    l1: Floats
    l2: Floats
    kept: Mask
    null: Floats
    root: Floats

    @classmethod
    def box(cls, lower: Floats, upper: Floats) -> "Regulariser":
        """Bounds alone."""
        zeros, kept, rows = np.zeros(lower.size), np.ones(lower.size, bool), np.empty((0, lower.size))
        start = np.minimum(np.maximum(zeros, lower), upper)
        return cls(
            lower, upper, rows, np.empty(0), np.empty(0, bool), start, zeros, zeros, kept, rows.T, rows
        )

    def value(self, coef: Floats) -> float:
        """The penalty."""
        return float(
            self.l1 @ np.abs(coef) + 0.5 * (self.l2 * coef @ coef + np.square(self.root @ coef).sum())
        )

    def rise(self, old: Floats, new: Floats) -> float:
        """The change of the penalty, with the digits that a difference of its values would lose."""
        move, both = new - old, new + old
        smooth = self.l2 * move @ both + (self.root @ move) @ (self.root @ both)
        return float(self.l1 @ (np.abs(new) - np.abs(old)) + 0.5 * smooth)

    def smooth_gradient(self, coef: Floats) -> Floats:
        """The gradient of the quadratic part."""
        return self.l2 * coef + (self.root @ coef) @ self.root if self.root.size else self.l2 * coef

    def quadratic_root(self) -> Floats:
        """Rows R such that the whole quadratic part is ‖R·b‖²/2."""
        return np.vstack([unit_rows(self.l2 > 0) * np.sqrt(self.l2), self.root])

    def penalised(self) -> Mask:
        """The coefficients that some part of the penalty applies to."""
        return (self.l1 > 0) | (self.l2 > 0) | self.root.any(axis=0)

    def is_plain_ridge(self) -> bool:
        """Whether there is an L2 penalty and nothing else."""
        return bool(self.l2.any() and not (self.l1.any() or self.root.size or self.constrained().any()))

    def without_blocks(self) -> "Regulariser":
        """For a solver that has added `root` to its own quadratic."""
        return replace(self, root=self.root[:0]) if self.root.size else self

    def stiff(self, curvatures: Floats) -> Mask:
        """The rows of `root` whose rounding would swamp a loss with these curvatures, if added to it."""
        return np.asarray(((np.square(self.root) > _STIFF * curvatures) & (curvatures > 0)).any(axis=1))

    def times(self, strength: float) -> "Regulariser":
        """The same constraints, with the whole penalty multiplied."""
        return replace(self, l1=self.l1 * strength, l2=self.l2 * strength, root=self.root * strength**0.5)

    def at_strength(self, strength: float) -> "Regulariser":
        """A point on a path, along which the blocks in `root` keep their own strengths."""
        return replace(self, l1=self.l1 * strength, l2=self.l2 * strength)

    def on(self, columns: Ints) -> "Regulariser":
        """For these columns alone, with the others at 0."""
        vectors = {n: vars(self)[n][columns] for n in ("l1", "l2", "lower", "upper", "feasible", "kept")}
        return replace(
            self, rows=self.rows[:, columns], null=self.null[columns], root=self.root[:, columns], **vectors
        )

    def with_ridged(self, count: int) -> "Regulariser":
        """With `count` more coefficients, each under a ridge of 1 and nothing else."""
        fills = {"l1": 0.0, "l2": 1.0, "lower": -np.inf, "upper": np.inf, "feasible": 0.0, "kept": True}
        longer = {name: np.r_[vars(self)[name], np.full(count, fill)] for name, fill in fills.items()}
        wider = {name: np.pad(vars(self)[name], [(0, 0), (0, count)]) for name in ("rows", "root")}
        return replace(self, **longer, **wider)

    def constrained(self) -> Mask:
        """The coefficients that take part in a constraint."""
        return self.kept & (np.isfinite(self.lower) | np.isfinite(self.upper) | self.rows.any(axis=0))

    def coupled(self) -> Mask:
        """The coefficients that a general constraint or a block ties to others."""
        return np.asarray(self.rows.any(axis=0) | self.root.any(axis=0))

    def held(self, coef: Floats) -> Mask:
        """The coefficients at a bound, or at the corner that an L1 penalty has at 0."""
        return super().held(coef) | ((coef == 0) & (self.l1 > 0))

    def slopes(self, coef: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest subgradient of the penalty and the bounds."""
        smooth = self.smooth_gradient(coef)
        least = np.where(coef <= self.lower, -np.inf, smooth + np.where(coef > 0, self.l1, -self.l1))
        return least, np.where(coef >= self.upper, np.inf, smooth + np.where(coef < 0, -self.l1, self.l1))

    def snapped(self, coef: Floats, tolerance: Floats | float) -> Floats:
        """`coef`, with values within `tolerance` of a bound or an L1 penalty's corner put on it."""
        coef = np.where((np.abs(coef) <= tolerance) & (self.l1 > 0), 0.0, coef)
        coef = np.where(coef <= self.lower + tolerance, self.lower, coef)
        return np.where(coef >= self.upper - tolerance, self.upper, coef)

    def reported(self, factor: GramFactorisation | None) -> GramFactorisation | None:
        """The factor for an estimate: a collinear column that the penalty or a constraint decides is kept."""
        if factor is not None:
            return replace(factor, kept=self.kept, null=self.null)
        if self.kept.all():
            return None
        width, empty = self.kept.size, np.empty((0, 0))
        return GramFactorisation(empty, self.kept, np.empty((width, 0)), self.null, empty, None, np.empty(0))
