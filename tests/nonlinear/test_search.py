"""The search ends no higher than SciPy's descent from the truth, with no start and in any units."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import phifit

UNIT = np.linspace(0, 1, 200)
DOSES = np.r_[0, np.geomspace(3e-4, 1, 12)].repeat(3)


def peaks(count):
    equation = " + ".join(f"a{k}*exp(-((x - m{k})/s{k})**2)" for k in range(count))
    values = {
        "a": lambda k: 1 + k % 3,
        "m": lambda k: (k + 0.5) / count,
        "s": lambda k: (0.2 + k % 2 / 8) / count,
    }
    return equation, {f"{name}{k}": value(k) for k in range(count) for name, value in values.items()}


def simulated(equation, truth, x, seed, noise=0.01):
    """Noisy values, and the least loss near the truth."""

    def curve(theta):
        with np.errstate(all="ignore"):
            return eval(equation, vars(np) | dict(zip(truth, theta, strict=True)) | {"x": x})

    clean = curve(start := np.array([*truth.values()], float))
    y = clean + noise * np.ptp(clean) * np.random.default_rng(seed).standard_normal(len(x))
    return y, 2 * least_squares(lambda theta: curve(theta) - y, start, x_scale="jac").cost


def loss(equation, x, y, **options):
    return np.sum((phifit.fit(f"y = {equation}", {"x": x, "y": y}, **options).predict({"x": x}) - y) ** 2)


@pytest.mark.parametrize(
    ("equation", "truth", "x"),
    [
        (*peaks(6), UNIT),
        (
            "a*sin(u*x + p) + b*sin(v*x + q) + c",
            {"a": 1, "u": 31, "p": 1, "b": 0.3, "v": 410, "q": -2, "c": 9},
            UNIT,
        ),
        ("a*cos(u*x + p)*cos(v*x + q)", {"a": 1, "u": 200, "p": 1, "v": 17, "q": -2}, UNIT),
        ("d + (a - d)/(1 + (x/c)**b)**g", {"d": 3, "a": 1, "c": 0.02, "b": -1, "g": 2.3}, DOSES),
        ("a*exp(b/(x - t))", {"a": 1, "b": 400, "t": 190}, 250 + 150 * UNIT),
        ("a/(x - m) + c", {"a": 1, "m": -0.6321, "c": 3}, UNIT[::6] - 1),
        ("(a + b*x + c*x**2)/(1 + d*x + e*x**2)", {"a": 1, "b": -1, "c": 2, "d": -5, "e": 9}, UNIT),
        (
            "a + b*x + c*maximum(x - k, 0) + d*maximum(x - l, 0)",
            {"a": 1, "b": 1, "c": -3, "k": 1930, "d": 4, "l": 1970},
            1900 + 100 * UNIT,
        ),
        ("k*p*exp(r*x)/(k + p*(exp(r*x) - 1))", {"k": 1, "p": 0.01, "r": 9}, UNIT),
        (
            "(1 + f*exp(-x/s))/(n*(1 + x/t))",
            {"f": 0.4, "s": 0.01, "n": 2, "t": 3},
            np.geomspace(1e-3, 1e3, 80),
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_the_optimum_is_found_in_any_units(equation, truth, x):
    for seed, (across, up) in enumerate([(1, 1), (1e-6, 1e6), (1e6, 1e-6)]):
        y, least = simulated(equation, truth, x, seed)
        assert loss(equation, x * across, y * up, seed=seed) <= least * up**2 * (1 + 1e-6)


@pytest.mark.parametrize(
    ("equation", "truth", "noise"),
    [
        ("a*exp(-((x - m)/s)**2) + c", {"a": 1, "m": 0.6543, "s": 2e-4, "c": 1}, 0.1),
        ("a*exp(-k*x) + b*exp(-l*x)", {"a": 1, "k": 1, "b": 1, "l": 1e4}, 0.02),
        ("a*sin(w*x + p)", {"a": 1, "w": 50_000, "p": 1}, 3),
    ],
    ids=["narrow peak", "fast decay", "faint wave"],
)
def test_what_a_sample_would_miss_is_found_in_many_rows(equation, truth, noise):
    y, least = simulated(equation, truth, x := np.linspace(0, 1, 60_000), 0, noise)
    assert loss(equation, x, y) <= least * (1 + 1e-9)


def test_many_rows_are_finished_alike_on_any_number_of_threads():
    x = np.random.default_rng(0).random(270_000)
    y, least = simulated(equation := "a*x/(k + x)", {"a": 1, "k": 0.2}, x, 0)
    one, two = (phifit.fit(f"y = {equation}", {"x": x, "y": y}, threads=threads) for threads in (1, 2))
    assert (one.coef == two.coef).all()
    assert np.sum((one.predict({"x": x}) - y) ** 2) <= least * (1 + 1e-12)


def test_each_level_finds_its_own_peak():
    centres, x, g = np.array([0.8, 0.15, 0.5, 0.9]), np.tile(UNIT[::4], 4), np.arange(4).repeat(50)
    y = np.exp(-(((x - centres[g]) / 0.04) ** 2)) + 0.01 * np.random.default_rng(0).standard_normal(200)
    fit = phifit.fit("y = a*exp(-((x - m[g])/s)**2)", {"x": x, "y": y, "g": np.array([*"abcd"])[g]})
    assert fit.coef == pytest.approx([1, *centres, 0.04], rel=0.02)


@pytest.mark.parametrize(
    ("equation", "truth"),
    [
        ("a*exp(-(x/t)**b) + c", {"a": 1, "t": 0.2, "b": 1.7, "c": 1}),
        ("a*exp(-k*x) + b*exp(-l*x)", {"a": -3, "k": 2, "b": 1, "l": 14}),
    ],
)
def test_every_group_reaches_its_optimum(equation, truth):
    ys, leasts = zip(*(simulated(equation, truth, UNIT[::6], seed) for seed in range(60)), strict=True)
    data = {"g": np.arange(60).repeat(34), "x": np.tile(UNIT[::6], 60), "y": np.concatenate(ys)}
    fitted = phifit.fit_groups(f"y = {equation}", data, by="g").predict(data).reshape(60, -1)
    assert (np.sum((fitted - ys) ** 2, axis=1) <= np.array(leasts) * (1 + 1e-6)).all()


@pytest.mark.parametrize("constraint", ["v >= 5", "v <= 1", "v = 3"])
def test_a_divisor_keeps_its_bounds(constraint):
    fit = phifit.fit("y = exp(-k*x)/v", {"x": UNIT, "y": np.exp(-3 * UNIT) / 2}, constraints=constraint)
    v = float(constraint.split()[-1])
    best = least_squares(lambda k: np.exp(-k * UNIT) / v - np.exp(-3 * UNIT) / 2, 3, xtol=1e-14, ftol=1e-14)
    assert fit.coef == pytest.approx([best.x[0], v], rel=1e-6)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
def test_crowded_peaks_merge_so_that_one_can_go_elsewhere():
    """The best known optimum is 6.7% below the one beside the truth."""
    equation, names = peaks(6)
    values = np.random.default_rng(19).uniform([0.2, 0.18, 0.02], [1.5, 0.82, 0.11], (6, 3))
    y, least = simulated(equation, dict(zip(names, values.ravel(), strict=True)), UNIT, 19, 0.005)
    assert loss(equation, UNIT, y, se=None) <= 0.94 * least


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("curve", ["logistic4", "gompertz"])
def test_a_group_of_mere_noise_ends_where_it_does_alone(curve):
    rng, text = np.random.default_rng(0), f"y = {curve}(x)"
    g = np.arange(70).repeat(rng.integers(30, 90, 70))
    x, y = rng.uniform(1, 100, g.size), rng.normal(50, 5, g.size)
    together = phifit.fit_groups(text, {"x": x, "y": y, "g": g}, by="g")
    alone = [np.square(phifit.fit(text, {"x": x[g == k], "y": y[g == k]}).residuals).sum() for k in range(70)]
    np.testing.assert_allclose(np.bincount(g, np.square(together.residuals)), alone, 1e-5)
