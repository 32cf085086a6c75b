"""Penalised Huber regression with far more columns than rows, by column generation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phifit.errors import DataError
from phifit.linalg.whitening import Whitening
from phifit.notes import Option
from phifit.solvers.column_generation import WorkingColumns
from phifit.solvers.least_squares.wide import NARROW, VERY_WIDE
from phifit.solvers.m_estimation.exact_fit import Plane
from phifit.solvers.m_estimation.huber_model import Point, Regularised
from phifit.solvers.m_estimation.huber_newton import Iterate, Newton, loss_gradient

Descend = Callable[[Newton, Point | None], tuple[Iterate, Plane | None]]

#: Columns for each row from which a working set pays.
_COLUMNS_PER_ROW = 3
#: The multiple of a gradient's doubt by which a column must violate optimality to enter.
_SURE = 4.0


def on_few_columns(newton: Newton, descend: Descend, warm: Point | None) -> tuple[Iterate, Plane | None]:
    """What `descend` gives for all of `newton`'s columns, but for the vectors and matrices of the sums."""
    rows, whole = newton.rows, newton.subproblem
    assert isinstance(whole, Regularised)
    if rows.width <= max(2 * NARROW, _COLUMNS_PER_ROW * rows.totals.size):
        return descend(newton, warm)
    sample, limit = rows.gather(sparse=True), max(3 * NARROW, 8 * rows.totals.size)
    working = WorkingColumns(sample, whole.regulariser, whole.norms, warm.coef if warm else None)
    while rows.width <= VERY_WIDE or working.chosen.sum() <= limit:
        part = working.restricted()
        norms = np.sqrt(np.average(np.square(part.phi), axis=0, weights=sample.total_weight))
        subproblem = Regularised(Whitening.unfactorised(norms.size), part.regulariser, norms, whole.total)
        narrow = Newton(part.rows, newton.k, subproblem, newton.target)
        state, plane = descend(narrow, warm and warm._replace(coef=part.narrowed(warm.coef)))
        newton.iterations += narrow.iterations
        point = state.point._replace(coef=part.widened(state.point.coef))
        gradient = rows.sweep(partial(loss_gradient, newton.k, *point)) / whole.total
        if not working.grow(point.coef, gradient, _SURE * state.doubt(rows.totals.n)):
            return state._replace(point=point), plane and replace(plane, coef=part.widened(plane.coef))
        # At a scale of 0 the loss has corners, from which no Newton step leads away.
        warm = None if state.floored else point
    raise DataError(
        "too_wide",
        f"This Huber fit uses over {limit:,} of the {rows.width:,} columns, "
        "and would be very slow. Raise the l1_ratio, use a plain Ridge, or use ",
        Option("loss", "l2"),
        ".",
    )
