"""What the kernel solvers are given, and what they give back."""

from collections.abc import Callable
from dataclasses import dataclass

from scipy.linalg.lapack import dpotrf, dpotrs

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel
from phifit.errors import SolverError
from phifit.objective.estimate import Solution
from phifit.rows.rows import Rows
from phifit.solvers.kernel.inputs import Scaling

#: A fit is exact when its values are within this share of y's spread of the optimum's, in root mean square.
TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class KernelProblem:
    """`spread` is the standard deviation of y; about zero, if there is no intercept."""

    rows: Rows
    inputs: Scaling
    kernel: Kernel
    strength: float
    spread: float
    seed: int = 0
    threads: int | None = None

    @property
    def intercept(self) -> bool:
        return self.rows.basis.design.intercept

    @property
    def ridge(self) -> float:
        return self.strength * self.rows.totals.total_weight

    def cholesky(self, system: Floats) -> Callable[[Floats], Floats]:
        """The function that solves a symmetric system with the ridge in it. Overwrites `system`."""
        lower, failed = dpotrf(system.T, lower=1, overwrite_a=1, clean=0)
        if failed:
            raise self.too_weak("the kernel's system is singular in float64")
        return lambda values: dpotrs(lower, values, lower=1)[0]

    def too_weak(self, symptom: str) -> SolverError:
        """The error for a system that float64 cannot solve."""
        scaling = "" if self.kernel.is_radial else ", or standardize=True"
        return SolverError(
            f"With strength={self.strength:.3g}, {symptom}. "
            f'Use a larger strength, or strength="auto"{scaling}.'
        )


@dataclass(frozen=True, eq=False)
class Expansion:
    """offset + Σ coef·k(centre, x), with its weighted sum of squared residuals and ‖f‖²."""

    centres: Floats
    coef: Floats
    offset: float
    rss: float
    squared_norm: float
    solution: Solution
    notes: tuple[str, ...] = ()
