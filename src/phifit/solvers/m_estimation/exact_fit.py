"""Fits with no scale to estimate: one plane passes through most rows, or there are no rows to spare."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.errors import DataError
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Note
from phifit.objective.estimate import Estimate, ExactFit, Solution
from phifit.rows.residuals import rows_within, squares_within
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import least_squares
from phifit.solvers.m_estimation.sums import Rounding

#: A scale within this many roundings of zero is tested for an exact fit. There ψ still has six digits.
SUSPICIOUS = 1e6
#: The least scale. It ends the descent where y and the fit are both exactly zero, and so have no rounding.
LEAST_SCALE = 1e-145


@dataclass(frozen=True, eq=False)
class Plane:
    """A fit through all but `off` rows. The others have √w·|r| within `reach`, which is rounding."""

    coef: Floats
    low: Floats | None
    off: float
    reach: float
    #: Whether those rows leave a coefficient open that all rows determine.
    open: bool = False

    def estimate(
        self, n: float, objective: float, solution: Solution, factor: GramFactorisation | None, *notes: Note
    ) -> Estimate:
        """With a scale of 0, and a note that says why."""
        rows = f"{n - self.off:,.10g} of the {n:,.10g} rows" if self.off else "every row"
        notes = Note("exact_fit", f"The fit passes exactly through {rows}, so the scale is 0."), *notes
        exact = ExactFit(self.off, self.reach)
        return Estimate(self.coef, objective, 0.0, solution, factor, self.low, notes, exact=exact)


def scale_floor(rounding: Rounding, margin: float, y_resolution: float) -> float:
    """The scale at which to test for an exact fit: `margin` roundings. With none, the least scale.

    Where most of y is exactly 0 the fit has no rounding, so `y_resolution` prompts a test too.
    """
    return max(margin * rounding.working, y_resolution if margin else 0.0, rounding.inputs, LEAST_SCALE)


def plane_through(rows: Rows, coef: Floats, reach: float, rank: int = 0) -> Plane | None:
    """Least squares on the rows within `reach` of a fit, if that leaves only rounding. `rank` is Φ's."""
    near = rows.mapped(partial(rows_within, coef, reach))
    factor = least_squares(near)
    n = near.totals.n
    # Directions that these rows leave open stay as they were.
    exact = factor.coef[0] + factor.null @ coef[~factor.kept]
    rounding = Rounding.of(rows.basis, exact, factor.gram.diagonal(), n).inputs
    # A product of floats overflows to infinity, where a power raises.
    allowed = n * rounding * rounding
    # Where rows tie, the roundings of the Gram matrix share a sign and add up, so the residuals decide.
    if n == 0 or (
        factor.rss[0] > allowed and near.sweep(partial(squares_within, exact, np.inf))[0] > allowed
    ):
        return None
    off = 0.0 if near.totals.size == rows.totals.size else rows.totals.n - n
    low = None if factor.coef_low is None else factor.coef_low[0]
    return Plane(exact, low, off, reach, factor.rank < rank)


def interpolation(rows: Rows, factor: GramFactorisation) -> Estimate | None:
    """The fit where there are as many coefficients as rows, and None where rows are to spare."""
    totals = rows.totals
    if totals.size == factor.rank:
        factor, solution = least_squares(rows), Solution("interpolation", 0, 0.0, unique=True)
        low = None if factor.coef_low is None else factor.coef_low[0]
        if totals.n > factor.rank:
            return Plane(factor.coef[0], low, 0.0, np.inf).estimate(totals.n, 0.0, solution, factor)
        note = "There are as many coefficients as rows, so the fit passes through them all and has no scale."
        return Estimate(factor.coef[0], 0.0, np.nan, solution, factor, low, (Note("interpolation", note),))
    if totals.n <= factor.rank:
        raise too_few_counts(totals.n, factor.rank)
    return None


def too_few_counts(n: float, rank: int) -> DataError:
    return DataError(
        "too_few_rows",
        f"The counts add up to {n:g}, too few to estimate a scale beside {rank} "
        "coefficients. A count says how many times its row occurs, so do not normalise them.",
    )
