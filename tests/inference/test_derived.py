"""`estimate` and `slope`: against statsmodels where linear, and calculus or a bootstrap elsewhere."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import phifit
from phifit import PhifitError, PhifitWarning

COLUMNS = ["estimate", "se", "lower", "upper"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x, z, g = rng.uniform(1, 9, 120), rng.normal(size=120), rng.choice(["a", "b-1", "c"], 120)
    y = 1 + 2 * x - 0.2 * x**2 + z + 0.3 * x * (g == "c") + rng.normal(size=120)
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": y, "firm": np.arange(120) % 15})


@pytest.fixture(scope="module")
def decay():
    t = np.linspace(0, 8, 60)
    return {"t": t, "y": 5 * np.exp(-0.6 * t) + 1 + np.random.default_rng(1).normal(0, 0.15, 60)}


def numbers(table):
    return np.column_stack([np.asarray(table[name]) for name in COLUMNS])


def t_test(reference, rows, level=0.95):
    matrix = pd.DataFrame(rows, columns=reference.params.index).fillna(0.0).to_numpy(float)
    test = reference.t_test(matrix, use_t=True)
    return np.column_stack([np.ravel(test.effect), np.ravel(test.sd), test.conf_int(1 - level)])


@pytest.mark.parametrize("errors", ["classical", "HC3", "cluster"])
def test_linear_quantities_are_statsmodels_t_tests(data, errors):
    ours, theirs = {
        "classical": ({"se": "classical"}, {}),
        "HC3": ({"se": "HC3"}, {"cov_type": "HC3"}),
        "cluster": ({"cluster": "firm"}, {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}}),
    }[errors]
    formula = "y ~ x*g + I(x**2) + z"
    fit, reference = phifit.fit(formula, data, **ours), smf.ols(formula, data).fit(**theirs)
    contrasts = [{"g[T.b-1]": 1, "g[T.c]": -1}, {"x": 1, "x:g[T.c]": 1, "I(x ** 2)": 6}, {"z": 0.5}]
    found = fit.estimate("g[T.b-1] - g[T.c]", "x + x:g[T.c] + 2*3*I(x**2)", half="z/2", level=0.9)
    assert list(found.columns) == ["term", *COLUMNS]
    assert found.term[2] == "half"
    assert_allclose(numbers(found), t_test(reference, contrasts, 0.9), rtol=1e-9)

    at = pd.DataFrame({"x": [3.0, 20.0], "g": ["c", "a"], "z": 0.0}, index=["p", "q"])
    slopes = fit.slope("x", at)
    assert list(slopes.index) == ["p", "q"]
    assert_allclose(numbers(slopes), t_test(reference, [contrasts[1], {"x": 1, "I(x ** 2)": 40}]), rtol=1e-9)

    mean, shares = data.x.mean(), {f"x:g[T.{level}]": (data.g == level).mean() for level in ("b-1", "c")}
    average, held = {"x": 1, "I(x ** 2)": 2 * mean, **shares}, {"x": 1, "I(x ** 2)": 4, **shares}
    assert_allclose(numbers(fit.slope("x")), t_test(reference, [average]), rtol=1e-9)
    assert_allclose(numbers(fit.slope("x", 2)), t_test(reference, [held]), rtol=1e-9)
    steps = [{f"g[T.{level}]": 1, f"x:g[T.{level}]": mean} for level in ("b-1", "c")]
    assert_allclose(numbers(fit.slope("g")), t_test(reference, steps), rtol=1e-9)


def test_a_ratio_has_fiellers_interval(data):
    fit = phifit.fit("y ~ poly(x, 2) + z", data, se="classical")
    (b, c), cov, t = fit.coef[1:3], fit.cov[1:3, 1:3], stats.t.ppf(0.975, fit.df_resid)
    # b + 2·c·x is within t errors of zero.
    quadratic = 4 * (c * c - t * t * cov[1, 1]), 4 * (b * c - t * t * cov[0, 1]), b * b - t * t * cov[0, 0]
    found = numbers(fit.estimate("-x/(2*x**2)"))[0]
    assert_allclose(found[[0, 2, 3]], [-b / (2 * c), *np.sort(np.roots(quadratic))], rtol=1e-9)


def test_a_turning_point_follows_its_timestamps(data):
    shifted = data.assign(x=data.x * 1e4 + 1.7e9)
    plain, late = (phifit.fit("y ~ poly(x, 2)", each) for each in (data, shifted))
    turning = numbers(plain.estimate("-x/(2*x**2)")) * 1e4
    assert_allclose(numbers(late.estimate("-x/(2*x**2)")) - [1.7e9, 0, 1.7e9, 1.7e9], turning, rtol=1e-7)
    assert_allclose(numbers(late.slope("x")) * 1e4, numbers(plain.slope("x")), rtol=1e-8)


def test_limits_at_poles_edges_and_peaks(data):
    fit = phifit.fit("y ~ x + firm + z", data.assign(firm=-data.firm), se="classical")
    (_, _, low, high), sign = numbers(fit.estimate("firm"))[0], np.sign(fit.coef[2])
    assert low < 0 < high
    far = max(-low, high)
    texts = "z/firm", f"log({sign}*firm)", f"sqrt({sign}*firm)", "(firm)**2", "1/(firm)**2"
    ends = [[-np.inf, np.inf], [-np.inf, np.log(far)], [0, far**0.5], [0, far**2], [far**-2, np.inf]]
    assert_allclose(numbers(fit.estimate(*texts))[:, 2:], ends, rtol=1e-9, atol=1e-7)


def test_a_function_of_one_parameter_keeps_its_profile_limits(decay, tmp_path):
    fit = phifit.fit("y = a*exp(-k*t) + c", decay)
    _, k, se, *_, low, high = fit.table().row(1)
    expected = np.log(2) * np.array([[1 / k, se / k**2, 1 / high, 1 / low]])
    assert_allclose(numbers(fit.estimate("log(2)/k")), expected, rtol=1e-9)
    fit.save(tmp_path / "model.json")
    loaded = phifit.load(tmp_path / "model.json")
    assert_allclose(numbers(loaded.estimate("log(2)/k")), expected, rtol=1e-9)
    assert_allclose(numbers(loaded.slope("t", [1, 2])), numbers(fit.slope("t", [1, 2])))
    with pytest.raises(PhifitError, match="no rows to average"):
        loaded.slope("t")


def test_curved_quantities_match_a_bootstrap(decay):
    fit, rng, draws = phifit.fit("y = a*exp(-k*t) + c", decay), np.random.default_rng(0), 2000
    t, curve = decay["t"], fit.predict(decay)
    residuals = (decay["y"] - curve) * np.sqrt(60 / 57)
    again = {"t": np.tile(t, draws), "y": (curve + rng.choice(residuals, (draws, 60))).ravel()}
    a, k, c = phifit.fit_groups(fit.formula, again, by=np.arange(draws).repeat(60)).coef.T
    average = -a * k * np.exp(-np.outer(k, t)).mean(axis=1)
    samples = np.array([a / k, np.log(a / c) / k, -a * k * np.exp(-k), average])
    tables = fit.estimate("a/k", "log(a/c)/k"), fit.slope("t", 1.0), fit.slope("t")
    found = np.vstack(list(map(numbers, tables)))
    assert_allclose(found[:, 1], samples.std(axis=1), rtol=0.06)
    assert (abs(found[:, 2:] - np.quantile(samples, [0.025, 0.975], axis=1).T) < 0.2 * found[:, 1:2]).all()


def test_slopes_at_every_scale_and_at_edges():
    x = np.geomspace(1e-9, 1e3, 40)
    y = np.log(x) + x / 100 + np.random.default_rng(0).normal(0, 0.1, 40)
    fit = phifit.fit("y ~ log(x) + x", {"x": x, "y": y})
    assert_allclose(fit.slope("x", x)["estimate"], fit.coef[1] / x + fit.coef[2], rtol=1e-8)
    x = np.arange(10.0)
    kinked = phifit.fit("y ~ x + maximum(x - 3, 0) + sqrt(x)", {"x": x, "y": np.sin(x)})
    _, b, c, d = kinked.coef
    at = np.array([3 - 1e-7, 3, 3 + 1e-7, 1e-6])
    assert_allclose(kinked.slope("x", at)["estimate"], b + c * (at >= 3) + d / (2 * at**0.5), rtol=1e-7)
    with pytest.warns(PhifitWarning, match="vertical"):
        assert np.isnan(numbers(kinked.slope("x", [0, np.nan]))).all()


def test_an_input_that_cannot_change_alone_has_no_slope(data):
    fit = phifit.fit("y ~ x + twice + z", data.assign(twice=2 * data.x))
    with pytest.warns(PhifitWarning, match="does not determine"):
        assert np.isnan(numbers(fit.slope("x"))).all()
    assert_allclose(fit.slope("z").estimate, fit.coef[3])
    assert np.isnan(numbers(fit.estimate("twice + z"))).all()


def test_counts_repeat_rows_in_the_average(data):
    counts = np.arange(120) % 3
    counted = phifit.fit("y ~ poly(x, 2)", data, counts=counts, se="classical")
    repeated = phifit.fit("y ~ poly(x, 2)", data.loc[data.index.repeat(counts)], se="classical")
    assert_allclose(numbers(counted.slope("x")), numbers(repeated.slope("x")), rtol=1e-9)


def test_arrays_and_fits_without_errors(data):
    X, y = data[["x", "z"]].to_numpy(), data.y.to_numpy()
    fit = phifit.fit(X, y)
    for table in fit.slope("x1"), fit.slope("x1", [[1.0, 2.0]]):
        assert_allclose(numbers(table), numbers(fit.table())[2:], rtol=1e-9)
    bare = phifit.fit(X, y, se=None)
    assert bare.slope("x0").columns == bare.estimate("x0/x1").columns == ["term", "estimate"]


@pytest.mark.parametrize("model", ["smooth", "rbf", "laplacian"])
def test_slopes_of_flexible_models_cover_the_truth(model):
    rng, covered, widths = np.random.default_rng(5), [], []
    for _ in range(20):
        x = rng.uniform(0, 6, 100)
        data = {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, 100)}
        fit = (
            phifit.fit("y ~ s(x)", data)
            if model == "smooth"
            else phifit.fit_kernel("y ~ x", data, kernel=model)
        )
        _, _, low, high = np.vstack([numbers(fit.slope("x")), numbers(fit.slope("x", [0.3, 2, 4]))]).T
        truth = np.r_[np.cos(x).mean(), np.cos([0.3, 2, 4])]
        covered.append((low < truth) & (truth < high))
        widths.append(high[0] - low[0])
    assert np.mean(covered) > 0.88
    assert np.median(widths) < (2 if model == "laplacian" else 0.3)


def test_sets_give_each_fits_rows_under_its_key(data):
    lone = pd.DataFrame({"x": [1.0], "y": [np.nan], "g": ["d"]})
    groups = phifit.fit_groups("y ~ poly(x, 2)", pd.concat([data, lone], ignore_index=True), by="g")
    turning, slopes = groups.estimate("-x/(2*x**2)"), groups.slope("x", [2, 5])
    alone = phifit.fit("y ~ poly(x, 2)", data[data.g == "c"])
    assert_allclose(numbers(turning[turning.g == "c"]), numbers(alone.estimate("-x/(2*x**2)")))
    assert_allclose(numbers(slopes[slopes.g == "c"]), numbers(alone.slope("x", [2, 5])))
    assert list(turning.g) == list(groups.keys())
    levels = phifit.fit_quantiles("y ~ x", data, [0.25, 0.75])
    assert_allclose(levels.slope("x").estimate, levels.coef[:, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zz/2", 'no coefficient "zz".*"z"'),
        ("x**2", r'no coefficient "x\*\*2".*\(x\)\*\*2'),
        ("g/2", '"g" has 2 coefficients'),
        ("1/3", "uses no coefficient"),
        ("x +", "ends too soon"),
        ("print(x)", "never runs code"),
        (3, "not text"),
    ],
)
def test_bad_quantities_are_refused(data, text, message):
    with pytest.raises(PhifitError, match=message):
        phifit.fit("y ~ x + z + g", data).estimate(text)


@pytest.mark.parametrize("size", [6, 40])
def test_a_detection_limit_has_nearly_the_noncentral_t_interval(size):
    from scipy import optimize, stats

    x = np.linspace(0, 10, size)
    weights = 1 / (1 + (x / 2) ** 2)
    y = 1 + x + np.random.default_rng(3).normal(0, 0.3 / np.sqrt(weights))
    reference, df = smf.wls("y ~ x", pd.DataFrame({"x": x, "y": y}), weights=weights).fit(), size - 2
    s, t = np.sqrt(reference.scale), reference.tvalues["x"]
    found = numbers(phifit.fit("y ~ x", {"x": x, "y": y}, weights=weights).estimate("scale", "3.3*scale/x"))
    assert_allclose(found[0], s / np.sqrt([1, 2 * df, *stats.chi2.ppf([0.975, 0.025], df) / df]))
    # The slope's t has the noncentrality slope / σ, times a constant of the design.
    centres = [
        optimize.brentq(lambda c, p=p: stats.nct.cdf(t, df, c) - p, 0.1, 2 * t) for p in (0.025, 0.975)
    ]
    limit = 3.3 * s / reference.params["x"]
    assert_allclose(found[1, 0], limit)
    assert_allclose(found[1, 2:], limit * t / np.array(centres), rtol=0.03)


def test_the_scale_has_no_interval_where_chi_square_fails_and_yields_to_a_term(data):
    for options in {"loss": "huber"}, {"se": "HC3"}:
        with pytest.warns(phifit.PhifitWarning, match="reads the scale"):
            found = numbers((fit := phifit.fit("y ~ x", data, **options)).estimate("scale/x"))
        assert_allclose(found[0], [fit.scale / fit.coef[1], np.nan, np.nan, np.nan])
    named = phifit.fit("y ~ scale", data.assign(scale=data.x))
    assert numbers(named.estimate("scale"))[0, 0] == named.coef[1]


def test_a_misspelt_input_is_refused(data):
    fit = phifit.fit("y ~ x + z", data)
    for name, at in ("w", None), ("x", {"zz": 1}):
        with pytest.raises(PhifitError, match="reads no column"):
            fit.slope(name, at)


def test_slope_stays_in_the_domain_of_an_offset(data):
    fit, x = phifit.fit("y ~ x + offset(log(x))", data), np.array([1e-6, 0.01, 2.0])
    assert_allclose(fit.slope("x", at=x)["estimate"], fit.params["x"] + 1 / x, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_beyond_the_breaks_of_cut_is_missing(data, tmp_path):
    formula = "y ~ x + cut(x, [2, 5, 8])"
    fit = phifit.fit(formula, data)
    fit.save(tmp_path / "model.json")
    inside = data.assign(bin=pd.cut(data.x, [2, 5, 8]))
    expected = smf.ols("y ~ x + bin", inside).fit()
    for each in fit, phifit.load(tmp_path / "model.json"):
        assert_allclose(each.predict(data), expected.fittedvalues.reindex(data.index))
        assert_allclose(each.slope("x", at=[2.0001, 8.0])["estimate"], expected.params["x"])
    with pytest.raises(PhifitError, match="no category"):
        phifit.fit(formula, data[data.x <= 5]).predict({"x": [6.0]})


def test_limits_hold_both_sides_of_a_pole(data):
    fit = phifit.fit("y ~ x + firm + z", data, se="classical")
    assert np.prod(numbers(fit.estimate("firm"))[0, 2:]) < 0
    found = numbers(fit.estimate("10**(z/firm)", "10**(-z/firm)", "atan(z/firm)", "1/(firm*firm)"))[:, 2:]
    assert_allclose(found[:3], [[0, np.inf], [0, np.inf], [-np.pi / 2, np.pi / 2]], atol=1e-9)
    assert 0 < found[3, 0] < found[3, 1] == np.inf
    low, high = numbers(fit.estimate("tan(firm + 1.5708)"))[0, 2:]
    assert low < -1e12 < 1e12 < high


def test_a_set_estimates_beside_a_category_that_was_eliminated():
    x, noise = np.random.default_rng(0).normal(size=(2, 6000))
    data = pd.DataFrame({"x": x, "f": np.arange(6000) % 600, "y": x + noise})
    models = phifit.compare([phifit.fit("y ~ x", data), fit := phifit.fit("y ~ x + C(f)", data)])
    assert "x" in fit.model.design.names[:1]
    assert_allclose(models.estimate("x").estimate, models.params["x"])
    assert_allclose(models.slope("x").estimate, models.params["x"])
    assert_allclose(numbers(models.estimate("x"))[1], numbers(fit.table().query("term == 'x'"))[0])


def test_a_model_that_lacks_one_coefficient_still_estimates_the_others(data):
    models = phifit.compare(["y ~ x", "y ~ x + z"], data)
    assert_allclose(models.estimate("x", "z").estimate, models.coef[:, 1:].ravel())
    with pytest.raises(PhifitError, match='no coefficient "w"'):
        models.estimate("x", "w")


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm", "se": "CR2"}, {"loss": "huber", "weights": "x"}, {"se": None}]
)
def test_groups_estimate_from_what_they_store(data, options, tmp_path):
    formula = "y ~ poly(x, 2) + z + g"
    data = data.assign(part=np.arange(120) // 40)
    data = data[(data.part != 1) | (data.g != "c")]
    phifit.fit_groups(formula, data, by="part", **options).save(tmp_path / "model.json")
    texts = ["-x/(2*x**2)", "Intercept + 5*x", "exp(z)", "g[T.c] - g[T.b-1]"]
    found = phifit.load(tmp_path / "model.json").estimate_columns(texts)
    for part, rows in data.groupby("part"):
        known = texts[: 3 if part == 1 else 4]
        expected = phifit.fit(formula, rows, **options).estimate_columns(known)
        assert list(found) == ["part", *expected]
        for name in list(expected)[1:]:
            assert_allclose(found[name][4 * part :][: len(known)], expected[name], rtol=1e-7)
    assert np.isnan(found["estimate"][7])


def test_booleans_and_numeric_categories_step_between_their_values(data):
    data = data.assign(on=data.z > 0, year=2000 + data.firm % 2)
    for formula, name, values in (
        ("y ~ where(on, x, x**2)", "on", (False, True)),
        ("y ~ I(on & (x > 4)) + x", "on", (False, True)),
        ("y ~ C(on) + on:x", "on", (False, True)),
        ("y ~ C(year) + year:x", "year", (2000, 2001)),
    ):
        fit = phifit.fit(formula, data)
        before, after = (fit.predict(data.assign(**{name: value})) for value in values)
        assert_allclose(fit.slope(name).estimate, np.mean(after - before))


@pytest.mark.parametrize("spacing", [1, 101])
def test_an_input_that_cannot_leave_its_categories_has_no_slope(data, spacing):
    fit = phifit.fit("y ~ x + C(f % 2)", data.assign(f=data.firm * spacing))
    with pytest.raises(PhifitError, match='"f" has no slope'):
        fit.slope("f")


def test_the_slope_at_the_edge_of_the_first_band_is_taken_to_the_right(data):
    fit = phifit.fit("y ~ firm + C(floor(firm / 5))", data)
    assert_allclose(fit.slope("firm")["estimate"], fit.params["firm"])


def test_a_group_with_one_level_has_no_slope_in_that_category(data):
    data = data.assign(g=data["g"].where(data["z"] > 0, "a"), high=data["z"] > 0)
    groups = phifit.fit_groups("y ~ g:x", data, by="high")
    slopes = groups.slope("g")
    assert slopes["estimate"].notna().tolist() == [False, False, True, True]
    with pytest.raises(PhifitError, match='"g" is "a" in every fitted row'):
        groups[False].slope("g")
