"""What every loss must do, alone and with whatever penalty or constraint it takes."""

import json
from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import phifit
from phifit.cli.app import app
from phifit.display.plot import save_plot
from phifit.errors import OptionError
from phifit.losses.registry import EXAMPLES, as_loss
from phifit.sklearn import EquationRegressor, Regressor
from phifit.solvers.choose import check_supported

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(201, 3))
Y = 4 + X @ [1, 2, 3] + RNG.standard_t(5, 201)
EXTRAS = {
    "plain": {},
    "lasso": {"penalty": phifit.Lasso(0.05)},
    "ridge": {"penalty": phifit.Ridge(0.05)},
    "slack": {"constraints": ("x0 >= 0",)},
    "binding": {"constraints": ("x1 <= 0",)},
}


def supported():
    for loss in map(as_loss, EXAMPLES):
        for name, extra in EXTRAS.items():
            try:
                check_supported(loss, extra.get("penalty"), extra.get("constraints", ()), "auto")
            except OptionError:
                continue
            yield pytest.param(loss, name, id=f"{loss.name}-{name}")


CASES = list(supported())
every_case = pytest.mark.parametrize(("loss", "extra"), CASES)


def coef(loss, extra, *data, **options):
    return phifit.fit(*data, loss=loss, se=None, **EXTRAS[extra] | options).coef


@cache
def usual(loss, extra):
    return coef(loss, extra, X, Y)


def assert_same(found, expected):
    assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@every_case
def test_a_shift_moves_only_the_intercept(loss, extra):
    shift = np.array([1e5, -300, 0.5])
    found = coef(loss, extra, X + shift, Y - 1e6)
    assert_same([found[0] + found[1:] @ shift + 1e6, *found[1:]], usual(loss, extra))


@every_case
def test_coefficients_follow_the_units_of_the_columns(loss, extra):
    units = np.array([1e-12, 3.0, 1e15])
    assert_same(coef(loss, extra, X * units, Y) * [1, *units], usual(loss, extra))


@every_case
@pytest.mark.parametrize("unit", [1e-15, 1e12])
def test_coefficients_follow_the_unit_of_y(loss, extra, unit):
    options = {}
    if penalty := EXTRAS[extra].get("penalty"):
        # The strength has the unit of the loss over that of the penalty.
        options["penalty"] = type(penalty)(penalty.strength * unit ** (loss.degree - 2 + penalty.l1_ratio))
    assert_same(coef(loss, extra, X, Y * unit, **options) / unit, usual(loss, extra))


@every_case
def test_the_order_of_the_rows_does_not_matter(loss, extra):
    order = np.argsort(Y)
    assert_same(coef(loss, extra, X[order], Y[order]), usual(loss, extra))


@every_case
def test_counts_are_repeated_rows(loss, extra):
    counts = np.random.default_rng(1).integers(0, 4, len(Y))
    counts[0] += counts.sum() % 10 in (0, 2, 4, 5, 6, 8)  # so that no quantile falls between two rows
    repeated = coef(loss, extra, X.repeat(counts, axis=0), Y.repeat(counts))
    assert_same(coef(loss, extra, X, Y, counts=counts), repeated)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    for k, part in enumerate(np.split(np.c_[X, Y], [1, 3, 70])):
        np.savetxt(folder / f"{k}.csv", part, delimiter=",", header="x0,x1,x2,y", comments="")
    return str(folder / "*.csv")


@every_case
def test_rows_may_come_in_blocks(loss, extra, blocks):
    assert_same(coef(loss, extra, "y ~ x0 + x1 + x2", blocks), usual(loss, extra))


@pytest.mark.parametrize(("loss", "extra"), [c for c in CASES if c.values[0].bounded_score])
@pytest.mark.parametrize("wild", [1e20, -9.96921e36])
def test_a_wild_y_is_no_worse_than_an_outlier(loss, extra, wild):
    mild, found = (
        coef(loss, extra, X, np.r_[Y[:5], value, Y[6:]]) for value in (np.copysign(1e3, wild), wild)
    )
    assert_same(found, mild)


every_loss = pytest.mark.parametrize("loss", [as_loss(word) for word in EXAMPLES], ids=EXAMPLES)
TABLE = {"x0": X[:, 0], "x1": X[:, 1], "x2": X[:, 2], "y": Y}


@every_loss
def test_the_score_is_the_derivative_of_the_value(loss):
    residuals, weights = np.linspace(-9.05, 9, 40), np.linspace(0.5, 2, 40)
    above, below = (loss.value(residuals + step, weights, 1.7) for step in (1e-6, -1e-6))
    assert_allclose(loss.score(residuals, weights, 1.7), (above - below) / 2e-6, atol=1e-6)


@every_case
def test_a_warm_start_gives_the_same_optimum(loss, extra):
    problem, cold = phifit.fit(X, Y, loss=loss, se=None, **EXTRAS[extra]).data()
    elsewhere = phifit.fit(X, Y + 0.2 * X[:, 0], loss=loss, se=None).data().estimate
    for start in cold, elsewhere:
        assert_same(loss.solve(problem, start).coef, cold.coef)


@every_case
def test_cvxpy_agrees(loss, extra):
    if "cvxpy" not in loss.general_solvers:
        pytest.skip("the loss is not convex")
    assert phifit.fit(X, Y, loss=loss, se=None, solver="cvxpy", **EXTRAS[extra]).solution.gap < 1e-6


@every_loss
def test_every_method_gives_errors_near_the_bootstraps(loss):
    x, y = np.random.default_rng(3).normal(size=(2, 1500))
    spread = phifit.fit(x, y, loss=loss, se="bootstrap").se
    for method in loss.se_methods:
        fit = phifit.fit(x, y, loss=loss, se=method, cluster=np.arange(1500) if "CR" in method else None)
        assert_allclose(fit.se, spread, rtol=0.35)
        _, lower, upper = fit.interval([0.0]).row(0)
        assert lower < fit.coef[0] < upper


@every_loss
def test_auto_finds_a_parabola_and_a_strength(loss):
    curved = {"x": X[:, 0], "y": 20 * X[:, 0] ** 2 + np.random.default_rng(2).uniform(size=201)}
    assert phifit.fit("y ~ poly(x, auto)", curved, loss=loss).formula == "y ~ poly(x, 2)"
    if not loss.why_unsupported(True, False):
        assert_allclose(coef(loss, "plain", X, Y, penalty=phifit.Lasso("auto"))[1:], [1, 2, 3], atol=0.5)


@every_loss
def test_every_front_gives_the_same_fit(loss, blocks, tmp_path):
    expected, model = usual(loss, "plain"), tmp_path / "model.json"
    both = phifit.fit_groups(np.r_[X, X], np.r_[Y, -Y], by=np.arange(402) // 201, loss=loss, se=None)
    assert_same(both.coef[0], expected)
    assert_same(coef(loss, "plain", da.from_array(X, (70, 3)), da.from_array(Y, 70)), expected)
    assert_same(Regressor(loss=loss.name).fit(X, Y).coef_, expected[1:])
    words = ["fit", blocks, "y ~ .", "--loss", loss.name, "--json", "--save", str(model)]
    assert_same(list(json.loads(CliRunner().invoke(app, words).stdout)["coef"].values()), expected)
    assert phifit.load(model).loss == loss


@every_loss
def test_a_fit_prints_and_draws(loss, tmp_path):
    fit = phifit.fit("y ~ x2", TABLE, loss=loss)
    assert str(fit).startswith(loss.title) and len(fit.rows()) == len(Y)
    save_plot(fit, tmp_path / "fit.svg")
    assert (tmp_path / "fit.svg").stat().st_size > 10_000


@every_loss
@pytest.mark.parametrize("wild", [1e8, 1e12, 1e15, 1e20])
def test_a_wild_y_with_a_column_of_its_own_moves_no_other_or_is_refused(loss, wild):
    def others(value):
        return coef(loss, "plain", np.c_[X, np.arange(201) == 5], np.r_[Y[:5], value, Y[6:]])[:4]

    try:
        assert_allclose(others(wild), others(1e3), atol=1e-5)
    except phifit.PhifitError as error:
        assert wild > 1e8 and error.code in ("wild_value", "not_optimal")


DOSE = np.random.default_rng(4).uniform(0, 6, 201)
CURVE = {"x": DOSE, "y": 1 + 5 * np.exp(-0.7 * DOSE) + (Y - 4 - X @ [1, 2, 3]) / 20}
DECAY = "y = exponential(x)"


@cache
def decay(loss):
    return phifit.fit(DECAY, CURVE, loss=loss, se=None)


@every_loss
def test_an_equation_of_a_plane_is_the_formula(loss):
    fit = phifit.fit("y = c + b0*x0 + b1*x1 + b2*x2", TABLE, loss=loss, se=None)
    assert_allclose(fit.coef, usual(loss, "plain"), rtol=1e-5)


@every_loss
def test_an_equation_follows_units_order_and_counts(loss):
    def found(data, **options):
        return phifit.fit(DECAY, data, loss=loss, se=None, **options).coef

    expected, order, counts = decay(loss).coef, np.argsort(CURVE["y"]), 1 + (np.arange(201) % 7 == 0)
    assert_allclose(expected, [5, 0.7, 1], rtol=0.2)
    moved = {"x": 1e-6 * DOSE[order], "y": 1e6 * CURVE["y"][order]}
    assert_allclose(found(moved) / 1e6, expected, rtol=1e-5)
    repeated = {name: values.repeat(counts) for name, values in CURVE.items()}
    assert_allclose(found(CURVE, counts=counts), found(repeated), rtol=1e-5)


@every_loss
def test_an_equation_keeps_a_bound(loss):
    assert phifit.fit(DECAY, CURVE, loss=loss, se=None, constraints="rate <= 0.65").coef[1] == 0.65


@every_loss
def test_every_front_gives_the_same_equation(loss, tmp_path):
    expected, frame, model = decay(loss).coef, pd.DataFrame(CURVE), tmp_path / "model.json"
    for k, part in enumerate([frame[:3], frame[3:70], frame[70:]]):
        part.to_csv(tmp_path / f"{k}.csv", index=False)
    words = ["fit", str(tmp_path / "*.csv"), DECAY, "--loss", loss.name, "--json", "--save", str(model)]
    both = pd.concat([frame.assign(g=0), frame.assign(g=1, y=-frame.y)], ignore_index=True)
    for found in (
        list(json.loads(CliRunner().invoke(app, words).stdout)["coef"].values()),
        phifit.load(model).coef,
        phifit.fit(DECAY, dd.from_pandas(frame, npartitions=3), loss=loss, se=None).coef,
        phifit.fit_groups(DECAY, both, by="g", loss=loss, se=None).coef[0],
        list(EquationRegressor("exponential(x)", loss=loss).fit(DOSE[:, None], frame.y).params_.values()),
    ):
        assert_allclose(found, expected, rtol=1e-5)
