"""A `Problem` and an `Estimate` whose unknown is a function that a kernel spans."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import sqrt

from scipy.linalg.lapack import dpotrf, dpotrs

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel, Landmarks
from phifit.design.restrictions import BlockPenalty
from phifit.errors import SolverError
from phifit.notes import Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.solvers.kernel.inputs import LandmarkDesign, Scaling

#: A fit is exact when its values are within this share of y's spread of the optimum's, in root mean square.
TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelEstimate(Estimate):
    """offset + Σ coef·k(centre, x). `scale` is the root mean square residual."""

    scale: float = field(kw_only=False)
    centres: Floats
    offset: float


@dataclass(frozen=True, kw_only=True)
class KernelProblem(Problem):
    """The penalty is strength·‖f‖² / 2. `spread` is y's standard deviation; about 0, without an intercept."""

    kernel: Kernel
    inputs: Scaling
    strength: float
    spread: float
    threads: int | None = None

    @property
    def intercept(self) -> bool:
        return self.rows.basis.design.intercept

    @property
    def ridge(self) -> float:
        return self.strength * self.rows.totals.total_weight

    def on(self, landmarks: Landmarks) -> Problem:
        """The problem within the span of the landmarks, which the loss's own solver takes."""
        design = LandmarkDesign(self.rows.basis, self.inputs, landmarks)
        block = BlockPenalty(range(self.intercept, len(design.names)), None, self.strength)
        return Problem(self.rows.through(design), self.loss, seed=self.seed, blocks=(block,))

    def estimate(
        self,
        centres: Floats,
        coef: Floats,
        offset: float,
        rss: float,
        squared_norm: float,
        solution: Solution,
    ) -> KernelEstimate:
        """From the weighted sum of squared residuals and ‖f‖²."""
        mean_square = rss / self.rows.totals.total_weight
        objective = (mean_square + self.strength * squared_norm) / 2
        return KernelEstimate(
            coef, objective, sqrt(mean_square), solution, None, centres=centres, offset=offset
        )

    def cholesky(self, system: Floats) -> Callable[[Floats], Floats]:
        """The function that solves a symmetric system with the ridge in it. Overwrites `system`."""
        lower, failed = dpotrf(system.T, lower=1, overwrite_a=1, clean=0)
        if failed:
            raise self.too_weak("the kernel's system is singular in float64")
        return lambda values: dpotrs(lower, values, lower=1)[0]

    def too_weak(self, symptom: str) -> SolverError:
        """The error for a system that float64 cannot solve."""
        given = Option("strength", float(f"{self.strength:.3g}"), f"strength={self.strength:.3g}")
        scaling = () if self.kernel.is_radial else (", or ", Option("standardize", True))
        remedy = "Use a larger strength, or ", Option("strength", "auto"), *scaling, "."
        return SolverError(
            "penalty_too_weak", "With ", given, f", {symptom}. ", *remedy, strength=self.strength
        )
