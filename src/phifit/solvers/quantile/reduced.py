"""What passes between the sweeps and a solver of small problems."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import uniform
from phifit.solvers.quantile.working_set import Matrix

#: Wide enough to decide ties over the rounding of a residual, and too narrow to decide anything else.
JITTER = 256 * EPS
#: Residuals within this many jitters of zero are ties.
TIE = 16.0


class Jitter(NamedTuple):
    """Breaks ties: a row's y is moved by up to ± `size`·(`scale` + |y|) / 2, as its position decides."""

    size: float
    scale: float
    key: int

    def widths(self, y: Floats) -> Floats:
        return self.size * (self.scale + np.abs(y))

    def of(self, y: Floats, positions: Ints) -> Floats:
        return (uniform(positions, self.key) - 0.5) * self.widths(y)


class Step(NamedTuple):
    """A small solver's answer: `coef` for the true y, and `coef` + `offset` for the jittered.

    `duals` lie in [τ − 1, τ] and prove the reduced problem solved; they are None if it was not.
    `detail` is the solver's own.
    """

    coef: Floats
    duals: Floats | None
    offset: Floats | float = 0.0
    iterations: int = 0
    detail: Any = None


class Reduced(NamedTuple):
    """Minimise over d: Σ weights·ρ(residuals − phi·d) − linearᵀd. The new fit is `coef` + `offset` + d.

    `residuals` are those of the jittered y. A row's weight is its mass over its chance of being kept.
    """

    phi: Matrix
    y: Floats
    weights: Floats
    linear: Floats
    tau: float
    coef: Floats
    residuals: Floats
    offset: Floats
    positions: Ints
    chances: Floats
    jitter: Jitter
    #: The step that led here, or None.
    previous: Step | None


class QuantileProblem(NamedTuple):
    """A level, and the solver of its reduced problems.

    A solver that is not exact gives a `tolerance` for its duals and for the relative gap.
    """

    tau: float
    solve: Callable[[Reduced], Step]
    start: Floats | None = None
    tolerance: float = 0.0


class Optimum(NamedTuple):
    """The fit of the last sweep, with its check loss and relative duality gap over all rows.

    `reduced` is that sweep's problem, and `proof` the solver's answer to it.
    """

    coef: Floats
    loss: float
    gap: float
    iterations: int
    reduced: Reduced
    proof: Step
