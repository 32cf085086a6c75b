"""What cross-validating one model gives."""

from collections.abc import Callable
from typing import NamedTuple

from phifit.arrays import Floats
from phifit.selection.strengths import Grid

#: A score that still falls by this share over the weakest tenth of a grid has not reached its minimum.
_STILL_FALLING = 1e-2
_MAX_CONTINUATIONS = 2


class Trial(NamedTuple):
    """`held_out` has a row for each strength of `grid`, or one row if the strength is not being chosen."""

    grid: Grid | None
    held_out: Floats


class Scores(NamedTuple):
    """The mean score at each strength, and its standard error."""

    means: Floats
    errors: Floats


def along(grid: Grid, attempt: Callable[[Grid], Trial], score: Callable[[Trial], Scores]) -> Trial:
    """The trial on `grid`, or on its continuation while the best strength may lie below it."""
    trial, tenth = attempt(grid), grid.multiples.size // 10
    for _ in range(_MAX_CONTINUATIONS):
        means = score(trial).means
        if (
            means.size < grid.multiples.size
            or means[-1] > means.min()
            or means[-1] >= (1 - _STILL_FALLING) * means[-1 - tenth]
        ):
            break
        trial = attempt(grid := grid.continued())
    return trial
