"""More columns than rows: solve on a working set of columns, until no other violates optimality.

Few coefficients of a lasso are not 0 (Tibshirani and others, 2012). Those under a ridge alone lie in the
span of the rows, so their columns rotate into no more than there are rows.
"""

from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.errors import DataError
from phifit.objective.regulariser import Regulariser
from phifit.rows.rows import Rows
from phifit.rows.sample import Matrix, Sample
from phifit.solvers.qp.quadratic import best_multipliers

#: Rounds in which unused columns leave the working set. After them it only grows, so that it cannot cycle.
PRUNED_ROUNDS = 12
#: Columns that may enter in a round, if the working set has fewer.
BATCH = 50
#: Columns per row that a start may bring in.
STARTING = 3
#: The most values in a dense copy of some columns: 0.8 GB.
MAX_CELLS = 100_000_000


class Rotation(NamedTuple):
    """The `ridged` columns as fewer `columns` with a ridge of 1, whose coefficients·`back` are b[ridged]."""

    ridged: Mask
    columns: Floats
    back: Floats

    @classmethod
    def of(cls, phi: Matrix, l2: Floats, ridged: Mask) -> "Rotation":
        units = l2[ridged] ** -0.5
        right, values, left = np.linalg.svd(
            (_dense(phi, np.flatnonzero(ridged)) * units).T, full_matrices=False
        )
        real = values > 64 * EPS * values.max(initial=0.0)
        return cls(ridged, left[real].T * values[real], right.T[real] * units)


class RestrictedProblem:
    """The `rows` and `regulariser` on the columns `at`, followed by the rotated ones."""

    def __init__(self, sample: Sample, regulariser: Regulariser, at: Ints, rotation: Rotation) -> None:
        self.at, self._rotation, self._l2 = at, rotation, regulariser.l2
        self.phi = np.hstack([_dense(sample.matrix, at), rotation.columns])
        self.rows = Rows.of(Sample.of(self.phi, sample.y, sample.weights, sample.counts))
        self.regulariser = regulariser.on(at).with_ridged(len(rotation.back))

    def widened(self, coef: Floats) -> Floats:
        """All coefficients, from this problem's."""
        out, (ridged, _, back) = np.zeros(self._l2.size), self._rotation
        out[self.at], out[ridged] = coef[: self.at.size], coef[self.at.size :] @ back
        return out

    def narrowed(self, coef: Floats) -> Floats:
        """The inverse of `widened`."""
        return np.r_[coef[self.at], self._rotation.back @ (coef * self._l2)[self._rotation.ridged]]


class WorkingColumns:
    """The working set, `chosen`. Solve what `restricted` gives until `grow` is false."""

    def __init__(self, sample: Sample, regulariser: Regulariser, norms: Floats, start: Floats | None) -> None:
        self.sample, self.regulariser, self.norms = sample, regulariser, np.where(norms > 0, norms, 1.0)
        alone = regulariser.kept & (regulariser.l1 == 0) & ~regulariser.constrained() & ~regulariser.coupled()
        self.rotation = Rotation.of(sample.matrix, regulariser.l2, alone & (regulariser.l2 > 0))
        # A constraint's multiplier is determined only if one of its columns is in the set.
        self.always = self._in_use(regulariser.feasible)
        self.always[np.abs(regulariser.rows).argmax(axis=1)] = True
        # A solver needs a column, and without an intercept a lasso starts with none.
        self.always[regulariser.kept.argmax()] |= not (self.always | self.rotation.ridged).any()
        self.chosen, self.rounds = self.always.copy(), 0
        if start is not None:
            self.chosen |= _largest(np.abs(start) * self.norms * self._in_use(start), STARTING * sample.size)

    def restricted(self) -> RestrictedProblem:
        return RestrictedProblem(self.sample, self.regulariser, np.flatnonzero(self.chosen), self.rotation)

    def grow(self, coef: Floats, gradient: Floats, tolerance: Floats | float) -> bool:
        """Add the columns whose violations, per unit norm, exceed `tolerance`; false if there are none.

        `coef` is the restricted optimum, and `gradient` that of the mean loss there, for all columns.
        """
        regulariser, at = self.regulariser, np.flatnonzero(self.chosen)
        multipliers = best_multipliers(regulariser.on(at), coef[at], gradient[at], self.norms[at])
        gradient, (least, greatest) = gradient + multipliers @ regulariser.rows, regulariser.slopes(coef)
        violations = np.maximum(gradient + least, -gradient - greatest) / self.norms - tolerance
        violations[self.chosen | self.rotation.ridged] = 0.0
        self.rounds += 1
        if (violated := bool((violations > 0).any())) and self.rounds <= PRUNED_ROUNDS:
            self.chosen &= self.always | self._in_use(coef)
        self.chosen |= entering(violations, self.chosen)
        return violated

    def _in_use(self, coef: Floats) -> Mask:
        return ((coef != 0) | ~self.regulariser.held(coef)) & ~self.rotation.ridged


def entering(violations: Floats, chosen: Mask) -> Mask:
    """The worst columns outside a working set: as many as it has, or a batch."""
    return _largest(np.where(chosen, 0.0, violations), max(BATCH, int(chosen.sum())))


def _largest(values: Floats, count: int) -> Mask:
    """Up to `count` of the positive values."""
    chosen = np.zeros(values.size, bool)
    chosen[np.argpartition(-values, min(count, values.size - 1))[:count]] = True
    return chosen & (values > 0)


def _dense(phi: Matrix, at: Ints) -> Floats:
    """The columns `at`, which are in order, as rows × columns."""
    if at.size * phi.dense.shape[1] > MAX_CELLS:
        raise DataError(
            "too_many_columns",
            f"This fit needs a dense copy of {at.size:,} columns and {phi.dense.shape[1]:,} rows. "
            "Use a stronger Lasso, which leaves fewer columns in the fit.",
        )
    if phi.sparse is None:
        return phi.dense[at].T
    out = phi.sparse[:, at].toarray()
    out[:, np.isin(at, phi.at)] = phi.dense[np.isin(phi.at, at)].T
    return out
