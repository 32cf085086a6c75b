"""Splines and radial functions, against SciPy and their definitions."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

from phifit.bases.rbf import Rbf, centre_levels
from phifit.bases.spline import Spline


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("knots", [(0.0, 4.0), (0.0, 0.5, 1.0, 3.0, 4.0)])
def test_splines_match_scipy_inside_and_follow_the_tangent_outside(knots, degree):
    spline, x = Spline(knots, degree), np.linspace(-2, 6, 81)
    columns, values = spline.entries(x)
    ours = np.zeros((len(x), spline.width))
    np.add.at(ours, (np.arange(len(x))[:, None], columns), values)
    oracle = BSpline(np.r_[[0] * degree, knots, [4] * degree], np.eye(spline.width + 1), degree)
    inside = x.clip(0, 4)
    expected = oracle(inside) + (x - inside)[:, None] * oracle(inside, nu=1)
    np.testing.assert_allclose(ours, expected[:, 1:], atol=1e-13)


def test_radial_functions_are_accurate_to_rounding_far_into_their_tails():
    x = np.arange(-24 * 64, 24 * 64) / 64
    ours = Rbf(((0.0,),), ((1.0,),)).entries(x)[1][:, 0]
    np.testing.assert_allclose(ours, np.exp(-(x**2) / 2), rtol=5e-16)


def test_radial_functions_vanish_far_away_and_keep_missing_values():
    values = Rbf(((0.0,),), ((1.0,),)).entries(np.array([30, -1e200, np.nan]))[1]
    np.testing.assert_array_equal(values[:, 0], [0, 0, np.nan])


def test_radial_functions_of_two_variables():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    values = Rbf(((0.0, 1.0), (2.0, -1.0)), ((1.0, 3.0), (0.5, 2.0))).entries(a, b)[1]
    np.testing.assert_allclose(values[:, 1], np.exp(-(((a - 2) / 0.5) ** 2 + ((b + 1) / 2) ** 2) / 2))


@pytest.mark.parametrize("dimensions", [2, 3])
def test_centres_leave_no_large_hole(dimensions):
    centres = centre_levels(64, dimensions)
    points = np.random.default_rng(0).random((2000, dimensions))
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).min(axis=1)
    assert nearest.max() < 1.6 / 64 ** (1 / dimensions)
