"""Kernel ridge regression: minimise Σ w·(y − b − f(x))² / (2 Σ w) + strength·‖f‖² / 2.

With ridge = strength·Σ w, the optimum is f = Σ α·k(x, ·) where (K + ridge / w)·α + b = y and Σ α = 0.
This module picks the method: every row as a centre while that is affordable, else landmarks and sweeps.
"""

from phifit.solvers.kernel.exact import solve_exact
from phifit.solvers.kernel.inputs import Points
from phifit.solvers.kernel.landmarks import solve_landmarks
from phifit.solvers.kernel.problem import TOLERANCE, Expansion, KernelProblem

#: Up to here, a product with the whole kernel matrix takes a fraction of a second.
EXACT_ROWS = 20_000
#: Up to here, such products are still worth their time when landmarks fall short.
HELD_ROWS = 40_000
#: Where there is that choice, landmarks must beat the tolerance by this much, so as to meet it in each row.
MARGIN = 20
#: The most input values that are held as dense numbers: 256 MB.
HELD_CELLS = 1 << 25


def rows_to_hold(inputs: int) -> int:
    """How many rows may be gathered in memory."""
    return max(min(HELD_ROWS, HELD_CELLS // inputs), 64)


def solve_kernel(problem: KernelProblem, held: Points) -> Expansion:
    """The optimum. `held` is every row, or else a sample."""
    complete = held.size == problem.rows.totals.size
    narrow = problem.kernel.is_linear and len(held.x) <= held.size
    if complete and held.size <= EXACT_ROWS and not narrow:
        return solve_exact(problem, held)
    found = solve_landmarks(problem, held)
    return solve_exact(problem, held) if complete and found.solution.gap > TOLERANCE / MARGIN else found
