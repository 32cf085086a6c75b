"""The two methods for a small piecewise-linear program, against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from phifit.solvers.qp.interior import central_optimum
from phifit.solvers.qp.program import PiecewiseLinearQP
from phifit.solvers.qp.solve import solve_piecewise_linear
from phifit.solvers.qp.vertex import sole_vertex


def on_a_line(targets, low, high, linear=0.0):
    """A program in one unknown, with the residuals targets − z."""
    rows, root = np.ones((len(targets), 1)), np.empty((0, 1))
    return PiecewiseLinearQP(
        rows, *(np.array(values, float) for values in (targets, low, high, [linear])), root
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_vertex_is_the_interior_method_s_optimum(seed):
    rng = np.random.default_rng(seed)
    rows, hard = rng.normal(size=(60, 4)), np.arange(60) < 6
    targets = np.where(hard, -0.1 * rng.random(60), rows.sum(axis=1) + rng.normal(size=60))
    low, high = np.where(hard, 0.0, -rng.random(60)), np.where(hard, np.inf, rng.random(60))
    program = PiecewiseLinearQP(rows, targets, low, high, rng.normal(size=4), np.empty((0, 4)))
    vertex, centre = sole_vertex(program), central_optimum(program, 1.0)
    assert centre.unique and np.array_equal(vertex.tight, centre.tight)
    assert_allclose(vertex.z, centre.z, atol=1e-12)
    assert_allclose(vertex.multipliers, centre.multipliers, atol=1e-9)


def test_many_optima_give_one_well_inside_and_no_vertex():
    optimum = solve_piecewise_linear(on_a_line([1, 3], [-1, -1], [1, 1]))
    assert not optimum.unique and 1.2 < optimum.z[0] < 2.8


def test_a_constraint_holds_however_large_its_multiplier():
    """0.001·z ≥ 0.005 takes a multiplier of 1,000, against slopes of one."""
    program = on_a_line([0, 0.005], [-1, 0], [1, np.inf])
    program.rows[1] = 0.001
    assert_allclose(solve_piecewise_linear(program).z, 5)
