"""Natural splines have the columns of R's `splines::ns`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import phifit

X = np.array([0.3, 1, 1.7, 2.2, 3.5, 4.1, 6, 7.7, 9, 12])
#: In R: predict(ns(x, ...), c(-1, 2.5, 13)).
FROM_R = {
    "1": [[-0.08908708063747], [0.150762751848], [0.8703122493046]],
    "2": [[-0.2036843916931, 0.1197541398397], [0.3245850475243, -0.1777698812065],
          [0.2186369861823, 1.022208405109]],
    "df=4": [[0, 0.2190546658266, -0.5992130276844, 0.3801583618578],
             [0.2644689637651, -0.186390656161, 0.5175437003793, -0.3283449395056],
             [0, -0.3979405446743, 0.4536257227334, 0.9443148219409]],
    "knots=[2, 3, 5, 8, 10]": [
        [0, 0, 0, 0.2209711528713, -0.662913458614, 0.4419423057427],
        [0.4621256895193, 0.006944444444444, 0, -0.1297381195482, 0.3892143586445, -0.2594762390963],
        [0, 0, 0, -0.6785714285714, 0.5357142857143, 1.142857142857],
    ],
}  # fmt: skip


@pytest.mark.parametrize(("size", "expected"), FROM_R.items())
def test_columns_match_r_inside_and_outside_the_data(size, expected):
    fit = phifit.fit(f"y ~ ns(x, {size})", {"x": X, "y": np.sin(X)})
    assert_allclose(fit.design([-1, 2.5, 13])[:, 1:], expected, atol=1e-12)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1.7e9, 3600), (0, 1e-150)])
def test_a_knot_on_each_repeated_value_gives_the_natural_interpolant(shift, scale):
    x, means, grid = np.arange(5.0), np.array([0.0, 1, 5, 1, 2]), np.linspace(0, 4, 17)
    fit = phifit.fit("y ~ ns(x, 4)", {"x": shift + scale * x.repeat(6), "y": means.repeat(6)})
    assert_allclose(
        fit.predict(shift + scale * grid), CubicSpline(x, means, bc_type="natural")(grid), atol=1e-12
    )


@pytest.mark.parametrize(
    "call", ["ns(x, 0)", "ns(x, 4, degree=2)", "ns(x, y, 4)", "ns(x, knots=[12])", "log(ns(x, 2))"]
)
def test_mistakes_are_refused(call):
    with pytest.raises(phifit.errors.PhifitError, match="ns"):
        phifit.fit(f"y ~ {call}", {"x": X, "y": X})
