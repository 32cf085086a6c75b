"""What cross-validating one model gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.tuning.record import MINIMUM, ONE_ERROR, Curve
from phifit.tuning.strengths import Grid


#: Scores that differ by less than this share of their bulk are equal: the simpler model wins.
_TIE = 1e-9
#: A score that still falls by this share over the weakest tenth of a grid has not reached its minimum.
_STILL_FALLING = 1e-2
_MAX_CONTINUATIONS = 2


class Trial(NamedTuple):
    """`held_out` has a row for each strength of `grid`, or one row if the strength is not being chosen."""

    grid: Grid | None
    held_out: Floats


class Scores(NamedTuple):
    """The mean score at each strength, its standard error, and its `bulk`: the mean less gross outliers."""

    means: Floats
    errors: Floats
    bulk: Floats

    @classmethod
    def best_of_each(cls, models: list["Scores"]) -> "Scores":
        """The score of each model at its best strength."""
        return cls(*np.transpose([np.array(one)[:, one.means.argmin()] for one in models]))


def standard_errors(each: Floats, shares: Floats, least: float) -> Floats:
    """Of the mean of each row of folds' scores. Folds can agree by chance, hence a `least` share of it."""
    means = each @ shares
    relative = each / np.where(means > 0, means, 1.0)[:, None] - 1  # The scores' own squares may overflow.
    return means * np.maximum(np.sqrt(np.square(relative) @ shares / (shares.size - 1)), least)


def curve_of(
    name: str, kind: str, values: Sequence[float], scores: Scores, allowed: Mask | bool = True
) -> Curve:
    """Values run from the simplest model, so the first allowed one that is good enough is chosen."""
    means = np.where(allowed, scores.means, np.inf)
    rule, best = ONE_ERROR if kind == "degree" else MINIMUM, int(np.argmin(means))
    enough = means[best] + _TIE * scores.bulk[best] + (scores.errors[best] if rule == ONE_ERROR else 0.0)
    chosen = values[int(np.argmax(means <= enough))]
    return Curve(
        name, kind, tuple(values), tuple(scores.means.tolist()), tuple(scores.errors.tolist()), chosen, rule
    )


def along(grid: Grid, attempt: Callable[[Grid], Trial], score: Callable[[Trial], Scores]) -> Trial:
    """The trial on `grid`, or on its continuation while the best strength may lie below it."""
    trial, tenth = attempt(grid), grid.multiples.size // 10
    for _ in range(_MAX_CONTINUATIONS):
        means, _, bulk = score(trial)
        if (
            means.size < grid.multiples.size
            or means[-1] > means.min()
            or means[-1 - tenth] - means[-1] <= _STILL_FALLING * bulk[-1 - tenth]
        ):
            break
        trial = attempt(grid := grid.continued())
    return trial
