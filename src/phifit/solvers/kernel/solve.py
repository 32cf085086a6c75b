"""Kernel regression: minimise the mean loss of y − b − f(x), plus strength·‖f‖² / 2.

Under least squares, with ridge = strength·Σ w, the optimum is f = Σ α·k(x, ·) where (K + ridge / w)·α + b = y
and Σ α = 0. This module picks the method: every row as a centre while that is affordable, else landmarks.
"""

from dataclasses import replace

from phifit.bases.kernel import Landmarks
from phifit.notes import Note
from phifit.rows.sample import Sample
from phifit.solvers.kernel.exact import solve_exact
from phifit.solvers.kernel.landmarks import fit_landmarks, most_centres, solve_landmarks
from phifit.solvers.kernel.problem import KernelEstimate, KernelProblem

#: Up to here, a product with the whole kernel matrix takes a fraction of a second.
EXACT_ROWS = 20_000
#: Up to here, such products are still worth their time when landmarks fall short.
HELD_ROWS = 40_000
#: Where there is that choice, landmarks must beat the tolerance by this much, so as to meet it in each row.
MARGIN = 20
#: The most input values that are held as dense numbers: 256 MB.
HELD_CELLS = 1 << 25


def held_points(problem: KernelProblem) -> Sample:
    """Every row if they may be held in memory, and else a sample."""
    most, rows = max(min(HELD_ROWS, HELD_CELLS // problem.inputs.shift.size), 64), problem.rows
    return problem.inputs.points(rows.sample(most / rows.totals.size, problem.seed, "kernel sample"))


def solve_kernel(problem: KernelProblem, held: Sample, landmarks: Landmarks | None = None) -> KernelEstimate:
    """The optimum, within the span of `landmarks` if they are given. `held` is from `held_points`."""
    if landmarks is not None:
        return fit_landmarks(problem, landmarks)[0]
    complete = held.size == problem.rows.totals.size
    last = not (complete and problem.loss.quadratic)
    narrow = problem.kernel.is_linear and problem.inputs.shift.size <= held.size
    if narrow or last or held.size > EXACT_ROWS:
        found = solve_landmarks(problem, held)
        enough = problem.noise is not None and len(found.coef) < most_centres(problem)
        if last or enough or found.solution.gap <= problem.tolerance / MARGIN:
            gap, size = found.solution.gap, problem.rows.totals.size
            return _noted(
                found,
                f"{len(found.coef):,} centres stand for {size:,} rows. Its values are within an estimated "
                f"{gap * problem.spread:.2g} of the exact fit's (root mean square), or {gap:.1e} of y's "
                "spread. A smoother kernel, a wider bandwidth or a larger strength would bring it closer.",
            )
    found = solve_exact(problem, held)
    return _noted(
        found,
        f"at so small a strength, its values may be {found.solution.gap:.1e} of y's spread from the exact "
        "ones (root mean square). A larger strength would make it exact.",
    )


def _noted(found: KernelEstimate, why: str) -> KernelEstimate:
    note = Note("approximate", "The fit is approximate: ", why, gap=found.solution.gap)
    return found if found.solution.converged else replace(found, notes=(note,))
