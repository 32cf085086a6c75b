"""A negative dose is refused wherever in the data it is."""

import numpy as np
import pytest

import phifit


def plates(count):
    """The last plate has the logarithms of its doses."""
    x = np.tile(np.geomspace(1e-9, 1e-4, 10), count)
    y = 1 / (1 + 3e-7 / x) + np.random.default_rng(0).normal(0, 0.01, x.size)
    x[-10:] = np.log10(x[-10:])
    return {"g": np.arange(count).repeat(10), "x": x, "y": y}


def test_a_single_negative_dose_is_named():
    data = plates(3000)
    data["x"] = np.abs(data["x"])
    data["x"][12_347] = -1
    with pytest.raises(phifit.PhifitError, match=r"takes a dose, but x is negative at row 12,?347"):
        phifit.fit("y = logistic4(x)", data)


@pytest.mark.filterwarnings("ignore")
def test_a_late_group_of_logarithms_fails_alone():
    failures = phifit.fit_groups("y = logistic4(x)", plates(3000), by="g").failures
    assert list(failures) == [2999] and "logistic4(10**x)" in str(failures[2999])
