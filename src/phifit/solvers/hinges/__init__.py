"""The small programs to which L∞ fits, and quantile fits with a penalty or constraints, reduce."""

from phifit.solvers.hinges.interior import central_optimum
from phifit.solvers.hinges.program import Hinges, Optimum
from phifit.solvers.hinges.vertex import sole_vertex

__all__ = ["Hinges", "Optimum", "solve_hinges"]


def solve_hinges(program: Hinges) -> Optimum:
    """The optimum. The program must be feasible and bounded; callers certify the answer on their own data.

    The simplex is several times as quick, but takes no quadratic and cannot find the middle of many optima.
    """
    return sole_vertex(program) or central_optimum(program)
