"""The least-squares optimum of an equation, with no starting values."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.nonlinear.program import Program
from phifit.nonlinear.sample import Sample


class Optimum(NamedTuple):
    """Where a descent ended, its Σ w·r², and whether it came to rest there."""

    theta: Floats
    objective: float
    converged: bool


def descend(
    program: Program, sample: Sample, start: Floats, lower: Floats | None = None, upper: Floats | None = None
) -> Optimum:
    """The local optimum below `start`. Equal bounds fix a value. Outside the domain the objective is infinite."""
    from scipy.optimize import least_squares

    lower = np.full(program.size, -np.inf) if lower is None else lower
    upper = np.full(program.size, np.inf) if upper is None else upper
    theta, free = np.clip(start, lower, upper), lower < upper
    root = np.ones(len(sample.y)) if sample.weights is None else np.sqrt(sample.weights)

    def residuals(values: Floats) -> Floats:
        theta[free] = values
        return root * (program.evaluate(theta, sample.columns, sample.codes)[0] - sample.y)

    with np.errstate(all="ignore"):
        try:
            found = least_squares(
                residuals, theta[free], "3-point", (lower[free], upper[free]), x_scale="jac",
                ftol=1e-15, xtol=1e-15, gtol=1e-15, max_nfev=60,
            )  # fmt: skip
        except ValueError:
            return Optimum(theta, np.inf, False)
    theta[free] = found.x
    return Optimum(theta, 2 * found.cost, found.status > 0)


def search(
    program: Program,
    sample: Sample,
    lower: Floats | None = None,
    upper: Floats | None = None,
    hints: Floats | None = None,
    seed: int = 0,
) -> list[Optimum]:
    """The best few distinct optima, best first; none if no trial was inside the domain. A hint may be NaN."""
    rng, found = np.random.default_rng(seed), []
    x = np.abs(sample.columns[program.inputs[0]]).mean() if program.inputs else 1.0
    for _ in range(12):
        start = rng.choice([1, 1, x, 1 / x, sample.y.max()], program.size) * rng.uniform(0.3, 2, program.size)
        start = start if hints is None else np.where(np.isnan(hints), start, hints)
        found.append(descend(program, sample, start, lower, upper))
    return sorted((each for each in found if each.objective < np.inf), key=lambda each: each.objective)[:1]
