"""A `Problem` and an `Estimate` whose unknown is a function that a kernel spans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from phifit.arrays import Floats
from phifit.bases.kernel import Kernel, Landmarks
from phifit.design.matrix import MatrixDesign
from phifit.design.restrictions import BlockPenalty
from phifit.errors import SolverError
from phifit.notes import Option
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.solvers.kernel.inputs import LandmarkDesign, Scaling

#: A fit is exact when its values are within this share of y's spread of the optimum's, in root mean square.
TOLERANCE = 1e-6
#: A tuned fit is solved to this share of the noise instead.
SHARE_OF_NOISE = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelEstimate(Estimate):
    """offset + Σ coef·k(centre, x).

    Attributes:
        landmarks: The centres, if they are fewer than the rows.
        residuals_without: Those of some of the points, from the fit to the rest, where that needs no sweep.
    """

    centres: Floats
    offset: float
    rmse: float
    landmarks: Landmarks | None = None
    residuals_without: Callable[[Sample], Floats] | None = None

    def residuals(self, kernel: Kernel, points: Sample) -> Floats:
        return points.y - self.offset - kernel.expand(self.centres, self.coef, points.matrix.dense)


@dataclass(frozen=True, kw_only=True)
class KernelProblem(Problem):
    """The penalty is strength·‖f‖² / 2.

    Attributes:
        spread: y's standard deviation; about 0, without an intercept.
        tolerance: The share of it by which the fitted values may miss the optimum's.
        noise: For a tuned fit, the variance of a held-out residual over that of the curve's prior.
    """

    kernel: Kernel
    inputs: Scaling
    strength: float
    spread: float
    threads: int | None = None
    tolerance: float = TOLERANCE
    noise: float | None = None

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

    def of_points(self, points: Sample) -> "KernelProblem":
        """The same problem on these points alone."""
        rows, size = Rows.of(points), len(points.matrix.dense)
        rows = rows.through(MatrixDesign.of(size, self.intercept))
        return replace(self, rows=rows, inputs=Scaling(np.zeros(size), np.ones(size)))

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
        rmse = sqrt(mean_square)
        return KernelEstimate(
            coef, objective, None, solution, None, centres=centres, offset=offset, rmse=rmse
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
