"""Calibration: the input at which the curve has a measured value, with its inversion interval.

The interval is the stretch of x around the root over which the value lies within the fit's band. For
a straight line that is Fieller's (1954) interval; it is infinite where the slope may be zero.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.data.arrays import array_column
from phifit.data.days import as_dates, date_text
from phifit.errors import DataError, OptionError, quoted
from phifit.features.matrix import MatrixDesign
from phifit.inference.distributions import check_level
from phifit.inference.intervals import Band, band, why_no_band
from phifit.inference.ranges import sole_input

if TYPE_CHECKING:
    from phifit.results.fit import Fit

Curve = Callable[[Floats], Floats]
#: A function of x for each of the values with these indices.
Excess = Callable[[Floats, Ints], Floats]

#: Steps across the data's range in which turning points are looked for, and then across two such steps.
GRID, ZOOM, ZOOMS = 2048, 32, 5
#: The first steps, which are cut in equal ratios where they hold decades, as in a dilution series.
FINE_STEPS = 32
#: An interval that has not closed this many times the data's range away from it is called infinite.
HORIZON = 2.0**20
#: Halvings that reach the last digit of a float64.
HALVINGS = 60
SHOWN_ROOTS = 6


class _Words(NamedTuple):
    """What the user calls x and y, and whether x is a date."""

    x: str
    y: str
    dated: bool

    @classmethod
    def of(cls, design: Any) -> "_Words":
        (name,) = design.inputs
        # That X held dates is the only note that a matrix has.
        dated = bool(design.notes) if isinstance(design, MatrixDesign) else design.types[name].kind == "date"
        return cls(name, design.response_name, dated)

    def value(self, x: float) -> str:
        return date_text(x) if self.dated else f"{x:.7g}"

    def stretch(self, span: tuple[float, float]) -> str:
        return " to ".join(map(self.value, span))


def invert(
    fit: "Fit", y: Any, kind: str | None = None, level: float = 0.95, weights: Any = None
) -> dict[str, Any]:
    """The columns y, x, lower, upper and note; without lower and upper if the fit has no intervals."""
    check_level(level)
    span, values = _span(fit), _measured(y)
    words = _Words.of(fit.model.basis.design)
    usual = "confidence" if fit.loss.family == "quantile" else "prediction"
    wanted = kind is not None or weights is not None or why_no_band(fit, usual) is None
    ends = band(fit, kind or usual, level) if wanted else None
    try:
        x, notes = _roots(fit.predict, span, values, words)
    except DataError:
        raise DataError(
            f"The curve is not defined everywhere from {words.stretch(span)}, so it cannot be "
            "inverted there. Fit the data on one side of the gap."
        ) from None
    found = {"x": x}
    if ends is not None:
        found["lower"], found["upper"] = _interval(ends, span, values, x, weights)
        unbounded = np.isinf(found["upper"] - found["lower"])
        if words.dated:
            unbounded = np.isnat(as_dates(found["upper"]) - as_dates(found["lower"]))
            unbounded &= ~np.isnan(found["lower"])
        for row in np.flatnonzero(unbounded).tolist():
            notes[row] = "the interval is unbounded: the curve is too flat for its uncertainty"
    inputs = {name: as_dates(column) if words.dated else column for name, column in found.items()}
    return {"y": values, **inputs, "note": notes}


def _span(fit: "Fit") -> tuple[float, float]:
    design: Any = fit.model.basis.design
    if fit.coef.ndim > 1:
        raise OptionError("inverse() is for one response at a time. Fit that column of y alone.")
    if sole_input(design) is None:
        raise OptionError(
            f"inverse() needs one numeric input and no categories, but this model reads "
            f"{quoted(design.inputs) or 'nothing'}. Fit a curve in one input alone."
        )
    if (span := fit.input_range) is None:
        raise DataError("The range of the input is not known, as the data changed after the fit. Fit again.")
    return span


def _measured(y: Any) -> Floats:
    column = array_column("y", [y] if np.isscalar(y) else y)
    if column.width != 1:
        raise DataError(f"y has {column.width} columns. Give a number, or one list of them.")
    values = column.values.astype(float)
    if (bad := np.flatnonzero(np.isinf(values))).size:
        raise DataError(f"y is infinite at row {bad[0]}. Correct the value, or make it missing.")
    return values


def _roots(curve: Curve, span: tuple[float, float], y: Floats, words: _Words) -> tuple[Floats, list[str]]:
    """The root for each y that has exactly one in the span, and what to say of the others."""
    grid = _with_turning_points(curve, _grid(*span))
    heights = curve(grid)
    # A value that the curve reaches but for rounding, at the end of the range say, has its root there.
    slack = 16 * EPS * np.abs(heights).max()
    if np.ptp(heights) <= slack:
        return np.full(y.size, np.nan), [
            f"the curve is flat, so {words.y} says nothing of {words.x}"
        ] * y.size
    found = [_on_branch(curve, grid[part], heights[part], y, slack) for part in _branches(heights, slack)]
    roots = np.array(found)
    roots[1:][roots[1:] == roots[:-1]] = np.nan
    counts = np.count_nonzero(~np.isnan(roots), axis=0)
    notes = [""] * y.size
    none = (
        f"no {words.x} in the data's range, {words.stretch(span)}, gives this value: "
        f"there the curve runs from {heights.min():.7g} to {heights.max():.7g}"
    )
    for row in np.flatnonzero(counts != 1).tolist():
        if np.isnan(y[row]):
            notes[row] = f"{words.y} is missing"
        else:
            notes[row] = _several(roots[:, row], words) if counts[row] else none
    return np.where(counts == 1, np.fmax.reduce(roots, axis=0), np.nan), notes


def _grid(low: float, high: float) -> Floats:
    grid = np.linspace(low, high, GRID + 1)
    if 0 < low < grid[FINE_STEPS] / 2:
        return np.concatenate([np.geomspace(low, grid[FINE_STEPS], GRID // 2), grid[FINE_STEPS + 1 :]])
    return grid


def _several(roots: Floats, words: _Words) -> str:
    shown = [words.value(root) for root in roots[~np.isnan(roots)]]
    more = ", ..." if len(shown) > SHOWN_ROOTS else ""
    listed = ", ".join(shown[:SHOWN_ROOTS]) + more
    return f"{len(shown)} values of {words.x} in the data's range give this value: {listed}"


def _turns(heights: Floats, slack: float) -> Ints:
    """Where the heights change direction by more than rounding."""
    steps = np.diff(heights)
    moving = np.flatnonzero(np.abs(steps) > slack)
    rising = steps[moving] > 0
    starts, stops = moving[:-1][rising[1:] != rising[:-1]] + 1, moving[1:][rising[1:] != rising[:-1]]
    turns = [
        a + np.argmax(np.abs(heights[a : b + 1] - heights[a - 1])) for a, b in zip(starts, stops, strict=True)
    ]
    return np.array(turns, int)


def _branches(heights: Floats, slack: float) -> list[slice]:
    """The monotone stretches. Neighbours share their turning point."""
    return [slice(a, b + 1) for a, b in pairwise([0, *_turns(heights, slack).tolist(), heights.size - 1])]


def _with_turning_points(curve: Curve, grid: Floats) -> Floats:
    """Move the grid's points at the curve's peaks and troughs onto the true ones."""
    heights = curve(grid)
    at = _turns(heights, 16 * EPS * np.abs(heights).max())
    sign, step = np.sign(heights[at] - heights[at - 1])[:, None], (grid[at + 1] - grid[at])[:, None]
    for _ in range(ZOOMS if at.size else 0):
        near = (grid[at, None] + step * np.linspace(-1, 1, ZOOM + 1)).clip(grid[0], grid[-1])
        grid[at] = near[np.arange(at.size), (sign * curve(near.ravel()).reshape(near.shape)).argmax(axis=1)]
        step *= 2 / ZOOM
    return np.sort(grid)


def _on_branch(curve: Curve, grid: Floats, heights: Floats, y: Floats, slack: float) -> Floats:
    sign = 1.0 if heights[-1] >= heights[0] else -1.0
    rising, roots = np.maximum.accumulate(sign * heights), np.full(y.size, np.nan)
    rows = np.flatnonzero((sign * y >= rising[0] - slack) & (sign * y <= rising[-1] + slack))
    wanted = (sign * y[rows]).clip(rising[0], rising[-1])
    above = np.searchsorted(rising, wanted).clip(1, grid.size - 1)
    found = _crossing(lambda x, index: sign * curve(x) - wanted[index], grid[above - 1], grid[above])
    if found.size:
        # Across a pole or a step the curve passes the value without ever taking it.
        missed = np.abs(sign * curve(found) - wanted) > slack + (rising[above] - rising[above - 1]) / 4
        roots[rows] = np.where(missed, np.nan, found)
    return roots


def _crossing(excess: Excess, inside: Floats, outside: Floats) -> Floats:
    """Where `excess` passes zero between points at which it is below and above: by the Illinois method."""
    a, b, index = inside.copy(), outside.copy(), np.arange(inside.size)
    if index.size == 0:
        return b
    at_a, at_b = excess(a, index), excess(b, index)
    b = np.where(at_a >= 0, a, b)
    index = index[(at_a < 0) & (at_b > 0)]
    for _ in range(2 * HALVINGS):
        if index.size == 0:
            break
        x = b[index] + (a[index] - b[index]) * (at_b[index] / (at_b[index] - at_a[index]))
        value = excess(x, index)
        crossed = (value > 0) != (at_b[index] > 0)
        a[index], at_a[index] = (
            np.where(crossed, b[index], a[index]),
            np.where(crossed, at_b[index], at_a[index] / 2),
        )
        b[index], at_b[index] = x, value
        reach = np.abs(inside[index]) + np.abs(x)
        index = index[(value != 0) & (np.abs(a[index] - x) > 2 * EPS * reach)]
    return b


def _interval(ends: Band, span: tuple[float, float], y: Floats, x: Floats, weights: Any) -> list[Floats]:
    """Walk out from each root, in growing steps, until its y leaves the band."""
    if isinstance(weights, str):
        raise OptionError(f'weights="{weights}" names a column, but y has no names. Pass the values.')
    at_root, ends = ends.of(x, weights), replace(ends, weighted=False)
    each = None if weights is None else np.broadcast_to(np.asarray(weights, float).ravel(), y.shape)
    rows, width = np.flatnonzero(~np.isnan(at_root[:, 2])), span[1] - span[0]

    def excess(which: Ints, points: Floats, index: Ints) -> Floats:
        chosen = which[index]
        _, lower, upper = ends.of(points, None if each is None else each[chosen]).T
        return np.maximum(lower - y[chosen], y[chosen] - upper)

    bounds = []
    for sign, edge in zip((-1.0, 1.0), span, strict=True):
        limit = _domain_limit(ends.model.predict, edge, sign * width * HORIZON)
        inside, outside, bound = x[rows], x[rows], np.full(y.size, np.nan)
        index, step, closed = np.arange(rows.size), width / 256, np.zeros(rows.size, bool)
        while index.size:
            inside[index] = outside[index]
            outside[index] = sign * np.minimum(sign * outside[index] + step, sign * limit)
            closed[index] = ~(excess(rows, outside[index], index) <= 0)
            index, step = index[~closed[index] & (outside[index] != limit)], step * 1.5
        bound[rows] = sign * np.inf if limit == edge + sign * width * HORIZON else limit
        bound[rows[closed]] = _crossing(partial(excess, rows[closed]), inside[closed], outside[closed])
        bounds.append(bound)
    return bounds


def _domain_limit(curve: Curve, edge: float, reach: float) -> float:
    """How far from `edge`, up to `reach`, the curve is defined: a logarithm ends at zero."""

    def defined(x: float) -> bool:
        try:
            return bool(np.isfinite(curve(np.array([x]))[0]))
        except DataError:
            return False

    good, bad = edge, edge + reach
    if defined(bad):
        return bad
    for _ in range(HALVINGS):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if defined(middle) else (good, middle)
    return good
