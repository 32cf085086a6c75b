"""Loaded groups give, from their arrays, what each group's own fit gives without reading a row."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import phifit
from phifit.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 9, 120)
DATA = pd.DataFrame({"x": X, "g": np.tile(["a", "b"], 60), "h": RNG.choice(["u", "v", "w"], 120)})
DATA["y"] = 5 * X / (2 + X) + (DATA["h"] == "v") + RNG.normal(0, 0.1, 120)
DATA["far"], DATA["tiny"], DATA["twice"] = 1e9 + X, 1e-12 * X, 2 * X
#: Group "a" has no row of this level, so its slope there is undetermined.
DATA["k"] = np.where((DATA["g"] == "b") & (DATA["h"] == "w") & (X > 5), "q", np.where(X > 5, "p", "q"))
NEW = DATA.iloc[:6]


def reloaded(result, folder):
    result.save(folder / "groups.json")
    return phifit.load(folder / "groups.json")


@pytest.mark.parametrize(
    ("model", "name", "options"),
    [
        ("y ~ poly(x, 3)*h", "x", {}),
        ("y ~ x*h", "h", {"se": "HC3"}),
        ("y ~ poly(far, 2) + h", "far", {}),
        ("y ~ log(tiny) + I(1/tiny) - 1", "tiny", {"weights": "1/x"}),
        ("y ~ x + twice + h", "x", {}),
        ("y ~ x + h*k", "k", {}),
        ("y ~ ns(x, 3)", "x", {"loss": "huber"}),
        ("y ~ s(x) + h", "x", {}),
        ("y ~ poly(x, 2) | h", "x", {}),
        ("y ~ x | h", "x", {"loss": "l1"}),
        ("y = a*x/(b + x)", "x", {}),
        ("y = a[h]*x/(b + x)", "x", {"sigma": 0.1}),
        ("y ~ x", "x", {"se": None}),
    ],
)
def test_slopes_and_equations(model, name, options, tmp_path):
    groups = phifit.fit_groups(model, DATA, by="g", **options)
    loaded, expected = reloaded(groups, tmp_path), groups.slope(name, at=NEW)
    pd.testing.assert_frame_equal(loaded.slope(name, at=NEW), expected, rtol=1e-5, atol=1e-8)
    for key, source in loaded.equation("python").items():
        exec(source, scope := {})
        assert_allclose(scope["predict"](DATA), groups[key].predict(DATA), 1e-7)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_slopes_of_arrays(form, tmp_path):
    x = np.column_stack([X, X**2])
    groups = phifit.fit_groups(form(x), DATA["y"].to_numpy(), by=DATA["g"].to_numpy())
    found = reloaded(groups, tmp_path).slope("x1", at=x[:1])
    assert_allclose([found["estimate"], found["se"]], [groups.coef[:, 2], groups.se[:, 2]], 1e-7)


def test_a_picture_has_the_bands_and_an_average_is_refused(tmp_path):
    loaded = reloaded(phifit.fit_groups("y ~ x", DATA, by="g"), tmp_path)
    ax = loaded.plot(file=tmp_path / "groups.svg")
    assert len(ax.lines) == len(ax.collections) == 2 and np.ptp(ax.lines[0].get_xdata()) > 7
    with pytest.raises(phifit.PhifitError, match="no rows to average over"):
        loaded.slope("x")


def test_absorbed_groups_have_estimates_and_effects(tmp_path):
    groups = phifit.fit_groups("y ~ x + log(x) | h", DATA, by="g")
    found, own = reloaded(groups, tmp_path).estimate("x/`log(x)`").iloc[1:, 2:], groups["b"]
    assert_allclose(found, own.estimate("x/`log(x)`").iloc[:, 1:], 1e-8)
    CliRunner().invoke(app, ["show", str(tmp_path / "groups.json"), "--effects", str(tmp_path / "e.csv")])
    assert_allclose(pd.read_csv(tmp_path / "e.csv").query("g == 'b'")["effect"], own.effects()["effect"])


@pytest.mark.parametrize(
    ("make", "by"),
    [
        (lambda: phifit.compare("y ~ x", DATA, ["l2", "huber"]), None),
        (lambda: phifit.fit_rolling("y ~ x", DATA, window=8, by=["g", "h"]), NEW[["g", "h"]]),
    ],
)
def test_the_command_line_reads_only_the_columns_that_make_groups(make, by, tmp_path):
    expected = reloaded(make(), tmp_path).inverse(NEW["y"], by=by).iloc[:, 1]
    NEW[["y", "g", "h"]].to_csv(new := tmp_path / "new.csv", index=False)
    printed = CliRunner().invoke(app, ["predict", str(tmp_path / "groups.json"), str(new), "--inverse"])
    assert_allclose(pd.read_csv(io.StringIO(printed.stdout)).iloc[:, 3], expected)


def test_by_is_refused_without_groups():
    with pytest.raises(phifit.PhifitError, match="has none"):
        phifit.fit("y ~ x", DATA).interval(NEW, by="g")
