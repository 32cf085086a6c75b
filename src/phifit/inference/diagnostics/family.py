"""The bends and spreads that the errors may have, each with its chance before any y is seen.

A bend is a Gaussian process along one axis: its curvature is random, and constant on each cell between
knots. So it is the less certain the further a row lies from those that it was learnt from.
"""

from dataclasses import dataclass

import numpy as np

from phifit.arrays import Floats
from phifit.inference.diagnostics.spread import Spread
from phifit.inference.diagnostics.survey import Survey

#: The chances of no bend; of a parabola, or nearly; of any smooth curve; and of those that steepen towards
#: either end, as beside a pole. Those could excuse any end row, so the next must show them.
BEND_CHANCES = np.array([0.45, 0.35, 0.2, 0.001, 0.001, 0.001, 0.001])
#: A bend's variance over that of the noise, in the direction that the rows show best.
STRENGTHS = np.geomspace(10, 1e9, 11)
#: Cells with equal shares of an axis's values. The outermost are halved again and again.
CELLS = 16
#: What a curve that is nearly a parabola has of other curvature.
WOBBLE = 0.003
#: A curve steepens as a power of the distance from a place so many gaps beyond the end: as log x, or as 1/x.
STEEPENINGS = (2.0, 1.0), (3.0, 0.0)
#: The chance that the spread grows along the fitted value, one way or the other. It does so evenly, from one
#: of so many places beyond the rows; or as this power of the distance from a place a whole range beyond.
GROWING, FORMS, POWERS = 0.55, 5, (3.0, 5.0)
#: A power's chance over that of an even growth. Only the last rows can refute it, and it excuses any of them.
CONVEX = 0.1
#: The chance of the spread that was fitted to the rows, which that flatters; and that the weights are amiss.
FITTED = 0.001


@dataclass(frozen=True, eq=False)
class Bends:
    """Along (`axis` − `centre`) / `unit`. The columns' coefficients are a `shapes` times independent ones."""

    axis: int
    centre: float
    unit: float
    knots: Floats
    shapes: Floats

    @classmethod
    def along(cls, axis: int, survey: Survey) -> "Bends | None":
        values = _distinct(survey.axes[:, axis])
        if (last := values.size - 1) < 2:
            return None
        outer = 2 ** np.arange(max(last // CELLS, 1).bit_length())
        at = np.unique(np.r_[np.linspace(0, last, CELLS + 1).round(), outer, last - outer]).astype(int)
        centre, unit = values[at[at.size // 2]], values[-1] - values[0]
        knots = (values[at] - centre) / unit
        # Rows that the survey did not draw may lie beyond it.
        knots = np.r_[knots[0] - 1, knots, knots[-1] + 1]
        roots, size = np.sqrt(np.diff(knots)), knots.size - 1
        middles, gaps = (knots[1:] + knots[:-1]) / 2, np.diff(knots)[[1, -2]]
        steep = [
            (np.abs(middles - end) + beyond * gap) ** -power
            for end, gap in zip(knots[[1, -2]], gaps, strict=True)
            for power, beyond in STEEPENINGS
        ]
        sizes = np.array([np.full(size, np.sqrt(WOBBLE)), np.ones(size), *steep])
        shapes = np.zeros((len(sizes), size + 1, size + 2))
        shapes[:, range(size), range(size)] = sizes
        # All cells share a curvature; and the fit may lack the line that a bend would bring with it.
        shapes[:2, :size, size], shapes[:, size, size + 1] = roots, (sizes * roots)[:, 1:-1].max(axis=1)
        return cls(axis, centre, unit, knots, shapes)

    def columns(self, survey: Survey) -> Floats:
        """For each cell the curve that bends there alone, and is 0 on the centre's side; then the line."""
        u, widths = (survey.axes[:, self.axis, None] - self.centre) / self.unit, np.diff(self.knots)
        past = np.where(self.knots[:-1] < 0, self.knots[1:] - u, u - self.knots[:-1]).clip(0)
        within = np.minimum(past, widths)
        return np.hstack([within * (past - within / 2) / np.sqrt(widths), u])


@dataclass(frozen=True, eq=False)
class Spreads:
    """One spread for all rows; `powers` of the fitted value's distance from `zeros`; the `fitted` one.

    They apply to weighted errors. So where the rows are `weighted`, one more undoes the weights.
    """

    zeros: Floats
    powers: Floats
    unit: float
    weighted: bool
    fitted: Spread | None

    @classmethod
    def of(cls, survey: Survey, fitted: Spread | None, *, growing: bool) -> "Spreads":
        values, weighted = _distinct(survey.axes[:, -1]), bool(np.ptp(survey.roots))
        if not growing or (span := values[-1] - values[0]) <= 1e-9 * np.abs(values).max():
            return cls(np.empty(0), np.empty(0), 1.0, weighted, fitted)
        gaps = np.array([values[1] - values[0], values[-1] - values[-2]]).clip(4e-6 * span, span / 10)
        low, high = np.vstack([np.geomspace(gaps / 4, span / 2, FORMS), np.full((len(POWERS), 2), span)]).T
        return cls(
            np.r_[values[0] - low, values[-1] + high],
            np.tile([1.0] * FORMS + [*POWERS], 2),
            span,
            weighted,
            fitted,
        )

    @property
    def chances(self) -> Floats:
        odds = np.where(self.powers > 1, CONVEX, 1.0)
        return np.r_[
            1 - GROWING, GROWING * odds / odds.sum(), [FITTED] * (self.weighted + (self.fitted is not None))
        ]

    def sizes(self, survey: Survey) -> Floats:
        """Spreads × rows."""
        fitted = [] if self.fitted is None else [self.fitted.sizes(survey)]
        growing = np.abs(survey.axes[:, -1] - self.zeros[:, None]) / self.unit
        return np.vstack(
            [np.ones(survey.size), growing ** self.powers[:, None], *[survey.roots] * self.weighted, *fitted]
        )


def _distinct(values: Floats) -> Floats:
    """In order, without those that only rounding may have parted from the last."""
    values = np.sort(values)
    return values[np.diff(values, prepend=-np.inf) > 1e-10 * (values[-1] - values[0])]
