"""Constraints and quadratic penalties as numbers, on coefficients in the user's units."""

from typing import NamedTuple

from phifit.arrays import Floats


class Constraint(NamedTuple):
    """Σ multiplier · coefficient ≤ limit, or = limit. `text` is what it came from."""

    text: str
    multipliers: dict[int, float]
    limit: float
    equal: bool


class BlockPenalty(NamedTuple):
    """Adds strength · ‖root · b[columns]‖² / 2 to the mean loss. A `root` of None is the identity.

    The intercept is not among the `columns`.
    """

    columns: range
    root: Floats | None
    strength: float
