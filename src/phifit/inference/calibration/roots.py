"""Where a curve in one variable takes given values: each monotone stretch is searched for its own root."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.errors import DataError

Curve = Callable[[Floats], Floats]
#: A function of x for each of the values with these indices.
Excess = Callable[[Floats, Ints], Floats]

#: Steps across the data's range in which turning points are looked for, and then across two such steps.
GRID, ZOOM, ZOOMS = 2048, 32, 5
#: The first steps, which are cut in equal ratios where they hold decades, as in a dilution series.
FINE_STEPS = 32
#: Halvings that reach the last digit of a float64.
HALVINGS = 60


class Roots(NamedTuple):
    """`x` is stretches × values, with NaN for no root. The curve runs from `least` to `greatest`."""

    x: Floats
    least: float
    greatest: float


def find_roots(curve: Curve, span: tuple[float, float], y: Floats, steps: int = GRID) -> Roots | None:
    """Every x in the span at which the curve takes each y. None if the curve is flat."""
    grid = _with_turning_points(curve, _grid(*span, steps))
    heights = curve(grid)
    # A value that the curve reaches but for rounding, at the end of the range say, has its root there.
    slack = _rounding(heights)
    if np.ptp(heights) <= slack:
        return None
    x = np.array([_on_branch(curve, grid[at], heights[at], y, slack) for at in _branches(heights, slack)])
    x[1:][x[1:] == x[:-1]] = np.nan
    return Roots(x, heights.min(), heights.max())


def roots_beyond(curve: Curve, edge: float, reach: float, y: Floats) -> Floats:
    """The x at which the curve takes each y, followed from `edge` for `reach`, or until it turns or ends."""
    limit = domain_limit(curve, edge, reach)
    if limit == edge:
        return np.full(y.size, np.nan)
    # Steps grow away from the edge, and shrink towards a limit at which the curve may run off.
    shares = np.geomspace(EPS, 0.5, GRID)
    grid = np.r_[edge, edge + (limit - edge) * shares, limit + (edge - limit) * shares[-2::-1], limit]
    heights = curve(grid)
    for _ in range(2 * ZOOMS):
        # The turn, or the pole, is within a step of the run's last point.
        if not 2 <= (stop := _run_length(heights)) < grid.size:
            break
        near = np.linspace(grid[stop - 2], grid[stop], ZOOM + 1)
        try:
            grid, heights = np.r_[grid[: stop - 2], near], np.r_[heights[: stop - 2], curve(near)]
        except DataError:
            break
    if (stop := _run_length(heights)) < 2:
        return np.full(y.size, np.nan)
    # The last height may be an asymptote's, which the curve takes only by rounding.
    wanted = np.where((heights[stop - 1] - y) * np.sign(heights[stop - 1] - heights[0]) > 0, y, np.nan)
    return _on_branch(curve, grid[:stop], heights[:stop], wanted, 0.0)


def _run_length(heights: Floats) -> int:
    """How many of the heights come before they first change direction by more than rounding, or are NaN."""
    steps, sizes = np.diff(heights), np.fmax.accumulate(np.abs(heights))
    moves = np.where(np.abs(steps) <= 16 * EPS * sizes[1:], 0.0, np.sign(steps))
    direction = moves[(moves != 0).argmax()]
    return int(np.append((moves != 0) & (moves != direction), True).argmax()) + 1


def _rounding(heights: Floats) -> float:
    return 16 * EPS * np.abs(heights).max()


def _grid(low: float, high: float, steps: int) -> Floats:
    grid = np.linspace(low, high, steps + 1)
    if 0 < low < grid[FINE_STEPS] / 2:
        return np.concatenate([np.geomspace(low, grid[FINE_STEPS], GRID // 2), grid[FINE_STEPS + 1 :]])
    return grid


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
    at = _turns(heights, _rounding(heights))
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
    found = crossing(lambda x, index: sign * curve(x) - wanted[index], grid[above - 1], grid[above])
    if found.size:
        # Across a pole or a step the curve passes the value without ever taking it.
        allowed = np.maximum(slack, 16 * EPS * np.abs(wanted)) + (rising[above] - rising[above - 1]) / 4
        missed = np.abs(sign * curve(found) - wanted) > allowed
        roots[rows] = np.where(missed, np.nan, found)
    return roots


def crossing(excess: Excess, inside: Floats, outside: Floats) -> Floats:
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


def domain_limit(curve: Curve, edge: float, reach: float) -> float:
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
