"""What the data does not determine is NaN and named, and all else keeps its value."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import phifit
from phifit.errors import OptionError, PhifitWarning

LOSSES = ["l2", "l1", "q0.8", "linf", "huber", "mm"]
CELLS = {"a": list("ppqq"), "b": list("uvuv")}


def quietly(function, *args, **options):
    with warnings.catch_warnings(action="ignore", category=PhifitWarning):
        return function(*args, **options)


def undetermined(function, *args):
    with pytest.warns(PhifitWarning, match="does not determine"):
        return function(*args)


def three_cells():
    y = np.repeat([1.0, 2, 4], 7) + np.tile(np.linspace(-0.3, 0.3, 7), 3)
    return {"a": np.repeat(list("ppq"), 7), "b": np.repeat(list("uvu"), 7), "y": y}


def panel(ids=30, each=5, seed=0):
    rng = np.random.default_rng(seed)
    unit, x = np.arange(ids).repeat(each), rng.normal(size=ids * each)
    z = rng.normal(size=ids)[unit]
    y = 3 * z + 2 * x + rng.normal(size=x.size)
    return {"id": rng.permutation(ids)[unit], "z": z, "s": np.where(z > 0, "m", "f"), "x": x, "y": y}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ 0 + a:b"])
def test_an_empty_cell_has_no_prediction(formula, loss, tmp_path):
    fit = quietly(phifit.fit, formula, three_cells(), loss=loss)
    fit.save(tmp_path / "model.json")
    expected = np.array([1, 2, 4, np.nan]) + 0.2 * (loss == "q0.8")
    for model in fit, phifit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(undetermined(model.predict, CELLS), expected, atol=1e-6)


def test_nor_an_interval_or_a_quantile():
    ends = undetermined(quietly(phifit.fit, "y ~ a*b", three_cells()).interval, CELLS).to_numpy()
    fan = undetermined(quietly(phifit.fit_quantiles, "y ~ a*b", three_cells(), [0.3, 0.7]).predict, CELLS)
    for values in ends, fan:
        assert np.isfinite(values[:3]).all() and np.isnan(values[3]).all()


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_a_slack_bound_decides_nothing_and_an_equality_does(loss):
    bounded = quietly(phifit.fit, "y ~ a*b", three_cells(), loss=loss, constraints="slopes >= -10")
    assert_allclose(undetermined(bounded.predict, CELLS), [1, 2, 4, np.nan], atol=1e-6)
    tied = quietly(phifit.fit, "y ~ a*b", three_cells(), loss=loss, constraints="sum(slopes) == 0")
    assert_allclose(tied.predict(CELLS), [1, 2, 4, 1], atol=1e-6)


@pytest.mark.parametrize("rows", [6, 300, 40_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_is_predicted_if_it_keeps_the_relation(rows, dtype, container):
    rng = np.random.default_rng(rows)
    free = (rng.normal(size=(rows + 50, 3)) * [1, 30, 0.01] + [50, 0, 1]).astype(dtype)
    X = np.column_stack([free, free[:, 0] - dtype(0.3) * free[:, 1]])
    X[-5:] *= 1000
    fit = quietly(phifit.fit, container(X[:rows]), rng.normal(size=rows))
    assert fit.aliased == ("x3",)
    assert np.isfinite(fit.predict(container(X))).all()
    X[:, 3] += 0.1
    assert np.isnan(undetermined(fit.predict, container(X[:-5]))).all()


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_each_group_has_its_own_relations(loss, tmp_path):
    data = panel()
    data["z"][:5] = data["x"][:5] ** 2
    groups = quietly(phifit.fit_groups, "y ~ x + z", data, by="id", loss=loss)
    groups.save(tmp_path / "groups.json")
    new = {"id": data["id"][[0, 5, 5]], "x": [1.0, 1, 1], "z": [9, data["z"][5], 9]}
    for model in groups, phifit.load(tmp_path / "groups.json"):
        assert np.isfinite(model.predict(data)).all()
        assert np.isnan(undetermined(model.predict, new)).tolist() == [False, False, True]


def test_a_curve_is_not_inverted_where_it_is_undetermined():
    x = np.repeat([0.0, 1, 2], 2)
    data = {"x": x, "y": x + [-0.01, 0.01] * 3}
    assert np.isnan(undetermined(quietly(phifit.fit, "y ~ poly(x, 3)", data).inverse, 0.5)["x"][0])
    assert_allclose(quietly(phifit.fit, "y ~ x + I(2*x)", data).inverse(0.5)["x"], 0.5)


@pytest.mark.parametrize("ids", [30, 400])
@pytest.mark.parametrize(
    ("right", "without", "aliased"),
    [
        ("z + x + C(id)", "x + C(id)", ("z",)),
        ("C(id) + x + z", "x + C(id)", ("z",)),
        ("0 + z + x + C(id)", "x + C(id)", ("z",)),
        ("s + x + C(id)", "x + C(id)", ("s[T.m]",)),
        ("poly(z, 2) + x + C(id)", "x + C(id)", ("z", "z**2")),
        ("x*z + x*C(id)", "x*C(id)", ("z", "x:z")),
    ],
)
def test_a_category_absorbs_what_is_constant_within_it(right, without, aliased, ids):
    data = panel(ids)
    with pytest.warns(PhifitWarning, match=r'redundant.*"C\(id\)"'):
        fit = phifit.fit(f"y ~ {right}", data)
    assert fit.aliased == aliased
    plain = phifit.fit(f"y ~ {without}", data)
    assert_allclose(fit.predict(data), plain.predict(data), atol=1e-9)
    assert_allclose(fit.se[fit.names.index("x")], plain.se[plain.names.index("x")])
    with pytest.raises(OptionError, match="redundant"):
        fit.test(aliased[0])


def test_the_levels_are_tested_for_what_they_add():
    data = panel()
    large = quietly(phifit.fit, "y ~ z + x + C(id)", data)
    expected = phifit.anova(phifit.fit("y ~ z + x", data), large)["f"][1]
    assert large.test("C(id)").df1 == 28
    assert_allclose(large.test("C(id)").statistic, expected)
