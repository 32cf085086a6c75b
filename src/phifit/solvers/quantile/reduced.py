"""What passes between the sweeps and a solver of reduced problems.

Ties make a linear program degenerate, so every solver works on a slightly perturbed y. A fit is then a pair:
`coef` for the true y, and `coef` + `offset` for the perturbed one.
"""

from collections.abc import Callable
from typing import NamedTuple

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.quantile_scan import Perturbation
from phifit.rows.sample import Sample

#: Wide enough to decide ties over the rounding of a residual, and too narrow to decide anything else.
PERTURBATION = 256 * EPS
#: A residual within this many widths of the perturbation is a tie.
TIE = 16.0


class ReducedProblem(NamedTuple):
    """Minimise over d: Σ weights·ρ(residuals − φᵀd) − linearᵀd, on a working set of `rows`.

    The perturbed fit is `coef` + `offset` + d. `weights` are the rows' own over their inclusion
    `probabilities`, and `linear` makes the subgradient at d = 0 that of all rows.
    """

    rows: Sample
    probabilities: Floats
    weights: Floats
    linear: Floats
    tau: float
    perturbation: Perturbation
    coef: Floats
    offset: Floats
    residuals: Floats


class BasicSolution(NamedTuple):
    """A vertex's basis, as rows of its reduced problem and as positions; its edges; and `coef`'s low part."""

    basis: Ints
    positions: Ints
    edges: Floats
    #: How far each basic row's dual may be off through rounding.
    slack: Floats
    low: Floats


class Step(NamedTuple):
    """The answer to a reduced problem. `duals` lie in [τ − 1, τ] and prove it; None if they do not.

    The simplex adds its `vertex`; a solver with a penalty, what it knows of a proved optimum.
    """

    coef: Floats
    duals: Floats | None
    offset: Floats | float = 0.0
    iterations: int = 0
    vertex: BasicSolution | None = None
    unique: bool | None = None
    df: float = 0.0


class QuantileProblem(NamedTuple):
    """A level, and the solver of its reduced problems, which is also given the step before.

    A `near` start saves fitting the pilot sample. A solver that is not exact gives a `tolerance` for its
    duals and for the relative gap.
    """

    tau: float
    solve: Callable[[ReducedProblem, Step | None], Step]
    start: Floats
    near: bool = True
    tolerance: float = 0.0
    #: The share of the usual working set that the first round needs.
    share: float = 1.0


class CertifiedFit(NamedTuple):
    """A fit, its check loss and relative duality gap on all rows, and the last reduced problem's solution."""

    coef: Floats
    loss: float
    gap: float
    iterations: int
    reduced: ReducedProblem
    proof: Step
