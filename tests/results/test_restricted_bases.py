"""Fits that share their sweeps still obey what a basis asks for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.bases.spline import Spline
from phifit.formula.parse import Formula

X = np.linspace(0, 12, 120)
DATA = {"x": X, "g": list("ab") * 60, "y": X + np.random.default_rng(0).normal(0, 0.1, 120)}


@pytest.fixture(autouse=True)
def last_column_at_most_two(monkeypatch):
    monkeypatch.setattr(Spline, "constraints", lambda self: [(np.eye(self.width)[-1], 2.0, False)])


def test_quantiles():
    assert_allclose(phifit.fit_quantiles("y ~ bs(x, 4)", DATA, [0.3, 0.7]).coef[:, -1], 2)


def test_groups_that_could_share_one_design(monkeypatch):
    monkeypatch.setattr(Formula, "learns", property(lambda self: False))
    assert_allclose(phifit.fit_groups("y ~ bs(x, 4)", DATA, by="g").coef[:, -1], 2)
