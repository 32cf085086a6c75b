"""The small programs to which L∞ fits, and quantile fits with a penalty or constraints, reduce."""

from dataclasses import replace

import numpy as np

from phifit.rows.typical import WILD, tamed, typical_size
from phifit.solvers.qp.interior import central_optimum
from phifit.solvers.qp.program import PiecewiseLinearQP, PrimalDual
from phifit.solvers.qp.vertex import sole_vertex

#: A row may be this many times as steep as a typical one before it blurs their multipliers.
STEEPEST = 1e4


def solve_piecewise_linear(
    program: PiecewiseLinearQP, most: float = np.inf, least: float = 0.0
) -> PrimalDual:
    """The optimum. The program must be feasible and bounded; callers certify the answer on their own data.

    A row that stays clear of the fit may be drawn in, and one that stays on it made less steep, without
    moving the optimum. So wild rows are tamed, and given more room only if that turns out to matter.
    `most` and `least` bound what counts as a typical residual.

    The simplex is several times as quick, but takes no quadratic and cannot find the middle of many optima.
    """
    broken = program.targets[np.isinf(program.high)].max(initial=0.0)
    unit = max(min(typical_size(program.targets), most), least, broken / np.sqrt(WILD)) or 1.0
    slopes, steepest, iterations = program.slopes, STEEPEST * program.typical_slope(unit), 0
    if slopes.max(initial=0.0) <= steepest and np.abs(program.targets).max(initial=0.0) <= WILD * unit:
        return sole_vertex(program) or central_optimum(program, unit)
    while True:
        shares = np.divide(steepest, slopes, out=np.ones(slopes.size), where=slopes > steepest)
        targets = tamed(program.targets, unit)
        tame = replace(program, targets=targets, low=program.low * shares, high=program.high * shares)
        optimum = sole_vertex(tame) or central_optimum(tame, unit)
        iterations += optimum.iterations
        reached = optimum.tight | (targets * (targets - program.rows @ optimum.z) <= 0)
        if (reached & (targets != program.targets)).any():
            unit *= WILD
        elif (~optimum.tight & (shares < 1)).any():
            steepest *= STEEPEST
        else:
            # The little that a far row's multiplier is off its bound counts for much at its true distance.
            bounds = np.where(targets > 0, program.high, program.low)
            multipliers = np.where(targets == program.targets, optimum.multipliers, bounds)
            return optimum._replace(multipliers=multipliers, iterations=iterations)
