"""Penalised Huber regression with far more columns than rows, solved on few columns.

Coefficients under a ridge alone lie in the span of the rows, so their columns turn into no more than there
are rows. Of the others few leave 0, so they join a working set until no other wants to enter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import cast

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.errors import DataError
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block, Sample
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.rooted import LOST
from phifit.solvers.least_squares.wide import NARROW, VERY_WIDE, strongest
from phifit.solvers.least_squares.wide_ridge import check_side
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.huber_model import Point, Regularised
from phifit.solvers.m_estimation.huber_newton import Newton, State, loss_gradient
from phifit.solvers.m_estimation.sums import Frame
from phifit.solvers.qp.quadratic import best_multipliers

Descend = Callable[[Newton, Point | None], tuple[State, Plane | None]]

#: Columns for each row from which a working set pays.
_COLUMNS_PER_ROW = 3
#: The multiple of a gradient's doubt by which a column must want to enter.
_SURE = 4.0
#: Turns in which idle columns leave the working set. After them it only grows, so that it cannot cycle.
_PRUNED_TURNS = 12


@dataclass(frozen=True, eq=False)
class _Turned:
    """The `ridged` columns as fewer `columns`, with a ridge of 1. b[ridged] = their coefficients · `back`."""

    ridged: Mask
    columns: Floats
    back: Floats

    @classmethod
    def of(cls, phi: Floats, regulariser: Regulariser) -> "_Turned":
        ridged = regulariser.kept & (regulariser.l2 > 0) & (regulariser.l1 == 0) & ~regulariser.constrained()
        units = regulariser.l2[ridged] ** -0.5
        right, values, left = np.linalg.svd((phi[:, ridged] * units).T, full_matrices=False)
        real = values > LOST * values.max(initial=0.0)
        return cls(ridged, left[real].T * values[real], right.T[real] * units)

    def widened(self, coef: Floats, at: Ints) -> Floats:
        """All coefficients, from those of the columns `at` and then the turned ones."""
        out = np.zeros(self.ridged.size)
        out[at], out[self.ridged] = coef[: at.size], coef[at.size :] @ self.back
        return out

    def narrowed(self, coef: Floats, at: Ints, regulariser: Regulariser) -> Floats:
        """The inverse of `widened`."""
        return np.r_[coef[at], self.back @ (coef * regulariser.l2)[self.ridged]]


def on_few_columns(newton: Newton, descend: Descend, warm: Point | None) -> tuple[State, Plane | None]:
    """What `descend` gives for all of `newton`'s columns, but for the vectors and matrices of the sums."""
    rows, subproblem = newton.rows, cast(Regularised, newton.subproblem)
    regulariser, size = subproblem.regulariser, rows.totals.size
    if rows.width <= max(2 * NARROW, _COLUMNS_PER_ROW * size):
        return descend(newton, warm)
    sample = held_sample(rows)
    turned, norms = _Turned.of(sample.phi, regulariser), np.where(subproblem.norms > 0, subproblem.norms, 1.0)
    # A constraint's multiplier is known only if some column can answer to it.
    always = np.isin(np.arange(rows.width), np.abs(regulariser.rows).argmax(axis=1))
    always = (always | _in_use(regulariser, regulariser.feasible)) & ~turned.ridged
    chosen = always | (warm is not None and _in_use(regulariser, warm.coef) & ~turned.ridged)
    for turn in count():
        at = np.flatnonzero(chosen)
        _check_width(at.size, rows)
        part = _narrow(newton, sample, turned, at)
        state, plane = descend(part, warm and warm._replace(coef=turned.narrowed(warm.coef, at, regulariser)))
        newton.iterations += part.iterations
        point = state.point._replace(coef=turned.widened(state.point.coef, at))
        # At a scale of 0 the loss has corners, from which no Newton step leads away.
        warm = None if state.floored else point
        gradient = rows.sweep(partial(loss_gradient, newton.k, *point)) / subproblem.total
        gradient += (
            best_multipliers(regulariser.on(at), point.coef[at], gradient[at], norms[at]) @ regulariser.rows
        )
        least, greatest = regulariser.slopes(point.coef)
        wanted = np.maximum(gradient + least, -gradient - greatest) / norms - _SURE * state.doubt(
            rows.totals.n
        )
        if not (wanted[~chosen & ~turned.ridged] > 0).any():
            break
        waiting = chosen | turned.ridged
        if turn < _PRUNED_TURNS:
            chosen &= always | _in_use(regulariser, point.coef)
        chosen |= strongest(np.where(waiting, 0.0, wanted), chosen)
    return state._replace(point=point), plane and replace(plane, coef=turned.widened(plane.coef, at))


def _in_use(regulariser: Regulariser, coef: Floats) -> Mask:
    return (coef != 0) | ~regulariser.held(coef)


def held_sample(rows: Rows) -> Sample:
    """Every row, dense."""
    check_side(int(np.sqrt(rows.width * rows.totals.size)))
    return rows.gather(_every_row)


def _every_row(block: Block) -> Ints:
    return np.arange(block.size)


def _narrow(newton: Newton, sample: Sample, turned: _Turned, at: Ints) -> Newton:
    """The problem in the columns `at` and the turned ones."""
    subproblem, extra = cast(Regularised, newton.subproblem), len(turned.back)
    phi, part = np.hstack([sample.phi[:, at], turned.columns]), subproblem.regulariser.on(at)
    regulariser = part.with_ridged(extra)
    norms = np.sqrt(np.average(np.square(phi), axis=0, weights=sample.weights * sample.counts))
    subproblem = Regularised(Frame(phi.shape[1]), regulariser, norms, subproblem.total)
    return Newton(Rows.of(sample._replace(phi=phi)), newton.k, subproblem, newton.target)


def _check_width(used: int, rows: Rows) -> None:
    limit = max(3 * NARROW, 8 * rows.totals.size)
    if rows.width > VERY_WIDE and used > limit:
        raise DataError(
            f"This Huber fit uses over {limit:,} of the {rows.width:,} columns, "
            'and would be very slow. Raise the l1_ratio, use a plain Ridge, or use loss="l2".'
        )
