"""A search goes on where its optimum leaves doubt, so that neither the seed nor the batch decides a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import ONLY, Descent
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample

LINE = Program.of(Node("product", "*", (Node("parameter", "a"), Node("column", "x"))))


def test_a_projection_gives_the_gram_matrix_of_its_own_group():
    x = np.array([1.0, 2, 3, 40, 50, 60])
    descent = Descent(LINE, Sample({"x": x}, 2 * x), edges=np.array([0, 3, 6]))
    grams = descent.finish(np.arange(2), np.ones((2, 1, 1)), trials=0)[1]
    assert_allclose(grams[:, 0, 0, 0], [14, 7700])


@pytest.mark.parametrize("bend", [0, 3])
def test_a_pattern_shows_in_any_order_of_the_rows(bend):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 60)
    descent = Descent(LINE, Sample({"x": x}, 2 * x + bend * x * (1 - x) + rng.normal(0, 0.05, 60)))
    assert descent.patterned(ONLY, np.array([[2.0]])).tolist() == [bend > 0]


@pytest.mark.filterwarnings("ignore")
def test_peaks_of_the_wrong_shape_have_one_optimum_on_every_seed():
    """The best is a wide pair that nearly cancels. The two peaks themselves leave a fifth more."""
    x = np.linspace(0, 100, 300)
    y = 3 * np.exp(-0.5 * ((x - 40) / 4) ** 2) + 2 * np.exp(-0.5 * ((x - 52) / 3) ** 2) + 1 + 0.01 * x
    data = {"x": x, "y": y + np.random.default_rng(1).normal(0, 0.1, 300)}
    known = 7.05 * np.exp(-0.5 * ((x - 33.4) / 12.81) ** 2) - 7.59 / (1 + ((x - 29.25) / 13.63) ** 2) + 2.3
    for seed in range(10):
        fit = phifit.fit("y = gaussian(x) + lorentzian(x) + c", data, seed=seed)
        assert np.square(fit.predict(data) - data["y"]).sum() <= np.square(known - data["y"]).sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wobble", [0, 0.05])
def test_groups_with_several_basins_end_where_single_fits_do(wobble):
    rng, count, equation = np.random.default_rng(2), 300, "y = d*(1 - exp(-a*(x - r)))**2 + c"
    x = np.linspace(0.7, 4, 30)
    y = (1 - np.exp(-rng.uniform(1, 2.5, (count, 1)) * (x - rng.uniform(1, 1.5, (count, 1))))) ** 2
    waves = np.sin(rng.uniform(1, 3, (count, 1)) * x + rng.uniform(0, 6, (count, 1)))
    y += np.ptp(y, axis=1, keepdims=True) * (wobble * waves + rng.normal(0, 0.01, y.shape))
    data = {"g": np.arange(count).repeat(30), "x": np.tile(x, count), "y": y.ravel()}
    fitted = np.reshape(phifit.fit_groups(equation, data, by="g").predict(data), y.shape)
    alone = [phifit.fit(equation, {"x": x, "y": one}, se=None).predict({"x": x}) for one in y]
    assert_allclose(np.square(fitted - y).sum(axis=1), np.square(alone - y).sum(axis=1), 1e-5)
