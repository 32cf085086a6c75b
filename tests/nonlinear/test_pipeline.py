"""An equation in each fitting function, result method, picture and front."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from support import shared
from typer.testing import CliRunner

import phifit
from phifit.cli.app import app
from phifit.errors import DataError, ModelFileError

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 8, 60)
G = np.array(["u", "v", "w"] * 20)
Y = np.tile([4, 5, 7], 20) * X / (1.5 + X) + RNG.normal(0, 0.1, 60)
DATA = {"x": X, "g": G, "y": Y}
SATURATION = "y = v*x/(k + x)"
ASSAY = pl.read_csv(phifit.example("assay"))
DOSES = ASSAY.filter(drug="A")


@cache
def saturation():
    return phifit.fit(SATURATION, DATA)


def by_scipy(function, x, y, start, **options):
    return optimize.curve_fit(function, x, y, start, xtol=1e-15, ftol=1e-15, **options)


def hyperbola(x, v, k):
    return v * x / (k + x)


def test_a_plate_gives_its_ec50_and_reads_back_a_density(tmp_path):
    plate, model, picture = (
        shared("reference/bench/elisa.csv"),
        tmp_path / "plate.json",
        tmp_path / "plate.png",
    )
    words = ["fit", plate, "density = logistic4(conc)", "--plot", picture, "--save", model, "--json"]
    printed = json.loads(CliRunner().invoke(app, list(map(str, words))).stdout)
    assert (round(printed["coef"]["ec50"], 2), round(printed["se"]["ec50"], 2)) == (4.51, 0.46)
    assert round(phifit.load(model).inverse(1.5)["x"][0], 2) == 8.03 and picture.stat().st_size > 10_000


def test_errors_bands_and_tests_are_those_of_the_tangent_plane():
    fit, ((v, k), cov) = saturation(), by_scipy(hyperbola, X, Y, [5, 1])
    assert_allclose(fit.coef, [v, k], rtol=1e-7)
    assert_allclose(fit.cov, cov, rtol=1e-5)
    slope = np.array([2 / (k + 2), -2 * v / (k + 2) ** 2])
    reach = stats.t.isf(0.025, 58) * np.sqrt(slope @ cov @ slope + fit.scale**2)
    assert_allclose(
        fit.interval([2.0], "prediction").row(0), hyperbola(2, v, k) + reach * np.r_[0, -1, 1], 1e-6
    )
    assert_allclose(fit.test("k = 1").statistic, (k - 1) ** 2 / cov[1, 1], rtol=1e-5)
    assert_allclose(fit.inverse(3.0)["x"], 3 * k / (v - 3), rtol=1e-6)
    assert_allclose(fit.rows()["fitted"], hyperbola(X, v, k), rtol=1e-7)


def test_a_parameter_per_level_beside_a_shared_one():
    def each(x, *theta):
        return hyperbola(x, np.tile(theta[:3], 20), theta[3])

    fit, (theta, cov) = phifit.fit("y = v[g]*x/(k + x)", DATA), by_scipy(each, X, Y, [5, 5, 5, 1])
    assert fit.names == ("v[u]", "v[v]", "v[w]", "k")
    assert_allclose([fit.coef, fit.se], [theta, np.sqrt(cov.diagonal())], rtol=1e-5)
    found = fit.predict({"g": ["w", None, "u"], "x": [1, 1, None]})
    assert_allclose(found, [hyperbola(1, *theta[2:]), np.nan, np.nan], rtol=1e-6)
    with pytest.raises(DataError, match="never saw"):
        fit.predict({"g": ["z"], "x": [1]})


def test_a_number_may_index_a_parameter_and_be_computed_with():
    data = DATA | {"n": np.tile([1, 2, 4], 20)}
    plain, times = (phifit.fit(f"y = v[n]{factor}*x/(k + x)", data) for factor in ("", "*n"))
    assert plain.names == times.names == ("v[1]", "v[2]", "v[4]", "k")
    assert_allclose(times.coef * [1, 2, 4, 1], plain.coef, rtol=1e-7)


def test_an_f_test_of_nested_equations():
    small, large = saturation(), phifit.fit("y = v[g]*x/(k + x)", DATA)
    expected = (small.objective - large.objective) / 2 / (large.objective / 56)
    assert_allclose(phifit.anova(small, large)["f"][1], expected)
    assert phifit.anova(phifit.fit("y ~ 1", DATA), phifit.fit("y = exponential(x)", DATA))["df"][1] == 2
    with pytest.raises(phifit.PhifitError, match="not nested"):
        phifit.anova(small, phifit.fit("y = a[g]*x**b", DATA))


def test_weights_sigma_and_a_rule_on_the_fitted_value():
    theta, cov = by_scipy(hyperbola, X, Y, [5, 1], sigma=0.1 * X, absolute_sigma=True)
    assert_allclose(phifit.fit(SATURATION, DATA, weights="1/x**2").coef, theta, rtol=1e-6)
    assert_allclose(phifit.fit(SATURATION, DATA, sigma="0.1*x").cov, cov, rtol=1e-5)
    fit = phifit.fit(SATURATION, DATA, weights="1/fitted**2")
    assert_allclose(fit.coef, by_scipy(hyperbola, X, Y, [5, 1], sigma=fit.predict(X))[0], rtol=1e-6)


def test_a_function_on_the_left():
    fit = phifit.fit("log(y) = log(v*x/(k + x))", DATA)
    expected = by_scipy(lambda *given: np.log(hyperbola(*given)), X, np.log(Y), [5, 1])[0]
    assert_allclose(fit.coef, expected, rtol=1e-6)
    assert_allclose(fit.predict([2.0]), np.log(hyperbola(2, *expected)), rtol=1e-6)


def test_dates_count_in_days():
    days = np.datetime64("2024-03-01") + np.arange(60)
    y = 5 * np.exp(-0.5 * ((np.arange(60) - 31) / 6) ** 2)
    fit = phifit.fit("y = gaussian(day)", {"day": days, "y": y})
    assert_allclose(fit.coef, [5, np.datetime64("2024-04-01").astype(int), 6], rtol=1e-9)
    assert_allclose(fit.predict(days[30:33]), y[30:33], rtol=1e-7)
    assert "dates_in_days" in [note.code for note in fit.notes]


def test_rows_with_a_gap_are_left_out_and_an_infinity_is_refused():
    gaps = {"x": np.r_[np.nan, 1, X], "y": np.r_[1, np.nan, Y]}
    fit = phifit.fit(SATURATION, gaps)
    assert fit.totals.missing == 2 and fit.rows()["row"][0] == 2
    assert_allclose(fit.coef, saturation().coef, rtol=1e-9)
    with pytest.raises(DataError, match='no value in "y"'):
        phifit.fit(SATURATION, {"x": X, "y": X * np.nan})
    for name in "xy":
        with pytest.raises(DataError, match=f'"{name}" is infinite.*row 0'):
            phifit.fit(SATURATION, DATA | {name: np.r_[np.inf, DATA[name][1:]]})


def test_a_change_of_the_data_is_noticed():
    fit = phifit.fit(SATURATION, data := {"x": X.copy(), "y": Y})
    data["x"][3] += 1
    with pytest.raises(DataError, match="changed"):
        fit.rows()


def test_a_start_chooses_among_optima_by_name_or_level():
    design = phifit.fit("y = v[g]*x/(k + x)", DATA, start={"v[w]": 7, "v": 4}).model.design
    assert_array_equal(design.hints(), [4, 4, 7, np.nan])


@pytest.mark.parametrize(
    "options", [{}, {"weights": "x"}, {"constraints": "k >= 1.5"}, {"se": "HC3"}], ids=str
)
def test_groups_are_their_own_fits_and_a_bad_one_stops_no_other(options, tmp_path):
    data = {"x": np.r_[X, 1, 2, 3], "y": np.r_[Y, 1, np.inf, 2], "g": [*G, "z", "z", "z"]}
    for rows in slice(60), slice(63):
        groups = phifit.fit_groups(SATURATION, {k: v[rows] for k, v in data.items()}, by="g", **options)
        own = [phifit.fit(SATURATION, {"x": X[key == G], "y": Y[key == G]}, **options) for key in "uvw"]
        assert_allclose(groups.coef[:3], [fit.coef for fit in own], rtol=1e-7)
        errors = [np.full(2, np.nan) if fit.se is None else fit.se for fit in own]
        assert_allclose(groups.se[:3], errors, rtol=1e-6)
        assert_allclose(groups.stats()["r2"][:2], [fit.stats()["r2"] for fit in own[:2]], rtol=1e-7)
    assert list(groups.failures) == ["z"]
    groups.save(tmp_path / "groups.json")
    found = phifit.load(tmp_path / "groups.json").predict({"x": [1, 2, 3], "g": ["w", "z", "u"]})
    assert_allclose(found, [*own[2].predict([1]), np.nan, *own[0].predict([3])], rtol=1e-7)


@pytest.mark.parametrize("se", ["auto", "HC1"])
def test_flat_groups_get_no_finite_interval_and_each_can_be_taken_out(se):
    count, dose = 100 if se == "auto" else 12, np.tile(np.geomspace(0.01, 100, 8), 3)
    y = np.random.default_rng(1).normal(size=(count, 24))
    y[0] += 30 * dose / (1 + dose)
    data = {"g": np.arange(count).repeat(24), "x": np.tile(dose, count), "y": y.ravel()}
    groups = phifit.fit_groups("y = logistic4(x)", data, by="g", se=se)
    finite = groups.table().filter(term="ec50")["upper"].is_finite().fill_null(False).to_numpy()
    assert not groups.failures and finite[0] and finite[1:].mean() <= 0.1
    assert np.isfinite(groups.predict(data)).all()
    for key, objective in enumerate(groups.stats()["objective"][:6]):
        assert groups[key].objective <= objective * (1 + 1e-5)
    data["y"][3] += 1
    with pytest.raises(DataError, match="changed"):
        groups[0]


@pytest.mark.parametrize("curve", ["logistic4(dose)", "gaussian(log(dose + 1)) + c"])
def test_groups_that_change_their_form_keep_their_own_errors(curve):
    groups = phifit.fit_groups(f"response = {curve}", ASSAY, by="drug")
    own = [phifit.fit(groups.formula, ASSAY.filter(drug=drug)) for drug in "AB"]
    assert_allclose([groups.coef, groups.se], [[fit.coef for fit in own], [fit.se for fit in own]], rtol=1e-6)


def test_groups_with_a_parameter_per_level():
    data = DATA | {"half": np.arange(60) // 30}
    groups = phifit.fit_groups("y = v[g]*x/(k + x)", data, by="half")
    expected = np.where(data["half"], groups[1].predict(data), groups[0].predict(data))
    assert_allclose(groups.predict(data), expected, rtol=1e-9)


def test_each_quantile_level_is_a_curve_of_its_own():
    fan = phifit.fit_quantiles(SATURATION, DATA, [0.2, 0.8], se=None)
    own = [phifit.fit(SATURATION, DATA, loss=f"q{level}", se=None) for level in fan.levels]
    assert_allclose(fan.predict(X).T, [hyperbola(X, *fit.coef) for fit in own], rtol=1e-9)
    assert_allclose((Y[:, None] < fan.predict(X) - 1e-9).mean(axis=0), fan.levels, atol=2 / 60)


def axis_of(result, **options):
    return result.plot(ax=Figure().subplots(), **options)


def test_a_dose_response_has_a_logarithmic_axis_that_shows_a_dose_of_zero():
    ax = axis_of(fit := phifit.fit("response = logistic4(dose)", DOSES))
    x, y = ax.lines[0].get_data()
    assert ax.get_xscale() == "symlog" and ax.get_xlim()[0] < x[0] == 0 and np.isfinite(y).all()
    assert np.abs(np.diff(y)).max() < 3
    assert axis_of(fit, log=False).get_xscale() == axis_of(saturation()).get_xscale() == "linear"
    assert axis_of(fit, limits={"dose": (0.1, 300)}).get_xscale() == "log"
    with pytest.raises(phifit.PhifitError, match="logarithmic"):
        axis_of(fit, limits={"dose": (-1, 300)}, log=True)


def test_a_sine_is_drawn_and_inverted_wave_by_wave():
    x = np.arange(0, 400, 0.2)
    fit = phifit.fit("y = sine(x)", {"x": x, "y": np.sin(2 * np.pi * x / 1.1)})
    assert np.diff(axis_of(fit, data=False).lines[0].get_xdata()).max() < 1.1 / 10
    assert fit.inverse(0.999)["note"][0].startswith("728 values")


@pytest.mark.parametrize(
    "flags",
    [[], ["--start", "v=5,k=1"], ["--start", "v=5", "--start", "k=1"], ["--constraints", "k >= 0"]],
    ids=" ".join,
)
def test_the_command_line_takes_hints_and_names_without_backticks(flags, tmp_path):
    pl.DataFrame({"conc (mM)": X, "flow-rate": Y}).write_csv(path := tmp_path / "runs.csv")
    words = ["fit", str(path), "flow-rate = v*conc (mM)/(k + conc (mM))", "--json", *flags]
    found = json.loads(CliRunner().invoke(app, words).stdout)["coef"]
    assert_allclose([found["v"], found["k"]], saturation().coef, rtol=1e-8)


DAMAGE = {
    "right_side": [
        "__import__('os').getcwd()",
        "v[g]*x/(k + x) + extra",
        "v[g]*g/(k + x)",
        "v*x/(k + x)",
        "v[x]*x/(k + x)",
        "v[g]/k",
        "v[g]*x/(k + x",
        "v[g]*logistic4(x)",
        "v[g + 1]*x/(k + x)",
    ],
    "response": ["z", "y[g]", "open(y)"],
    "levels": [{}, {"g": []}, {"g": ["u", "u", "w"]}, {"g": ["u", "v"]}, {"g": ["u", "v", "w"], "x": ["1"]}],
    "names": [["k"]],
    "origin": [None, [1.0], [1.0, 1.0, 1.0, "nan"]],
    "inputs": [[], [{"name": "g", "kind": "label"}, {"name": "x", "kind": "label"}]],
}


def test_a_damaged_equation_is_refused(tmp_path):
    phifit.fit("y = v[g]*x/(k + x)", DATA).save(path := tmp_path / "model.json")
    saved = path.read_text("utf-8")
    for field, values in DAMAGE.items():
        for value in values:
            whole = json.loads(saved)
            whole["result"]["model"]["basis"]["design"][field] = value
            path.write_text(json.dumps(whole))
            with pytest.raises(ModelFileError, match="damaged"):
                phifit.load(path)
                pytest.fail(f"{field} may be {value}")
