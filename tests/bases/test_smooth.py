"""`s()`: its optimum and its errors against plain linear algebra, and what its curves do."""

import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from equation_runners import in_python
from numpy.testing import assert_allclose
from support import shared

import phifit
from phifit.errors import PhifitError

pytestmark = pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.random(240), "z": RNG.random(240), "w": RNG.normal(size=240)})
DATA["g"] = RNG.choice(["a", "b", "c"], 240)
DATA["y"] = np.sin(6 * DATA["x"]) + DATA["z"] ** 2 + DATA["w"] / 2 + RNG.normal(0, 0.3, 240)
TERMS = ["s(x) + s(z) + w", "s(x, z)", "s(x, by=g)", "s(x, by=w)", "s(x, period=1)", 's(z, shape="convex")']


def wave(x):
    return np.sin(2 * np.pi * x)


def curve(x, y, term="s(x)", **options):
    return phifit.fit(f"y ~ {term}", {"x": x, "y": y}, **options)


def penalty_root(fit):
    parts = []
    for columns, root, strength in fit.data().problem.blocks:
        parts.append(np.zeros((len(root), len(fit.names))))
        parts[-1][:, columns] = root * strength**0.5
    return np.vstack(parts)


@pytest.mark.parametrize("terms", TERMS[:-1])
def test_coefficients_errors_and_edf_are_those_of_the_penalised_normal_equations(terms):
    weights = 1 + DATA["z"].to_numpy()
    fit = phifit.fit(f"y ~ {terms}", DATA, weights=weights)
    phi, root = fit.design(DATA), penalty_root(fit)
    gram = phi.T * weights @ phi
    inverse = np.linalg.inv(gram + weights.sum() * root.T @ root)
    coef, edf = inverse @ (phi.T * weights @ DATA["y"]), np.trace(inverse @ gram)
    variance = weights @ np.square(DATA["y"] - phi @ coef) / (240 - edf)
    assert_allclose(fit.coef, coef, atol=1e-6)
    assert_allclose([fit.stats()["edf"], *fit.se], [edf, *np.sqrt(variance * inverse.diagonal())], rtol=1e-5)


@pytest.mark.parametrize("term", ["s(x)", 's(x, shape="concave")'])
@pytest.mark.parametrize("loss", ["l2", "q0.8", "l1.5"])
def test_the_optimum_at_the_chosen_smoothness_is_exact(loss, term):
    fit = phifit.fit(f"y ~ {term} + w", DATA, loss=loss)
    coef = cp.Variable(len(fit.names))
    r = DATA["y"].to_numpy() - fit.design(DATA) @ coef
    losses = {"l2": cp.square(r) / 2, "q0.8": cp.maximum(0.8 * r, -0.2 * r), "l1.5": cp.abs(r) ** 1.5 / 1.5}
    limits = [
        sum(v * coef[j] for j, v in one.multipliers.items()) <= 0 for one in fit.data().problem.constraints
    ]
    best = cp.Problem(
        cp.Minimize(cp.mean(losses[loss]) + cp.sum_squares(penalty_root(fit) @ coef) / 2), limits
    )
    assert fit.objective == pytest.approx(best.solve(solver="CLARABEL"), rel=1e-6)


@pytest.mark.parametrize("loss", ["l2", "huber", "q0.8"])
@pytest.mark.parametrize("terms", TERMS)
def test_units_and_the_order_of_rows_do_not_matter(terms, loss):
    moved = DATA.assign(x=DATA["x"] * 60 + 1e4, z=DATA["z"] / 1e6, w=DATA["w"] * 1e3, y=DATA["y"] * 1e5 - 7)
    fit = phifit.fit(f"y ~ {terms}", DATA, loss=loss, se=None)
    other = phifit.fit(f"y ~ {terms.replace('=1', '=60')}", moved[::-1], loss=loss, se=None)
    assert_allclose((other.predict(moved) + 7) / 1e5, fit.predict(DATA), atol=1e-6)


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_counts_are_repeated_rows(loss):
    counts = RNG.integers(1, 4, 240)
    counted = phifit.fit("y ~ s(x) + w", DATA, counts=counts, loss=loss)
    repeated = phifit.fit("y ~ s(x) + w", DATA.loc[DATA.index.repeat(counts)], loss=loss)
    assert_allclose([counted.coef, counted.se], [repeated.coef, repeated.se], atol=1e-6)


def test_a_smooth_averages_zero_and_the_summary_gives_it_one_line():
    fit = phifit.fit("y ~ s(x) + s(z)", DATA)
    assert fit.coef[0] == pytest.approx(DATA["y"].mean())
    assert "[1]" not in str(fit) and list(fit.smooths()["term"]) == ["s(x)", "s(z)"]
    assert sum(fit.smooths()["edf"]) + 1 == pytest.approx(fit.stats()["edf"])
    assert fit.test("s(z)").p_value == fit.smooths()["p_value"][1]


def test_a_slope_that_another_term_has_is_left_to_it():
    both, alone = phifit.fit("y ~ x + s(x)", DATA), phifit.fit("y ~ s(x)", DATA)
    assert_allclose(both.predict(DATA), alone.predict(DATA), atol=1e-3)
    assert both.coef[1] == pytest.approx(np.polyfit(DATA["x"], DATA["y"], 1)[0])


@pytest.mark.parametrize("terms", TERMS[1:])
def test_it_is_saved_and_exported(terms, tmp_path):
    fit, new = phifit.fit(f"y ~ {terms}", DATA), DATA.assign(x=DATA["x"] * 3 - 1, z=DATA["z"] * 2)
    fit.save(tmp_path / "model.json")
    loaded = phifit.load(tmp_path / "model.json")
    assert loaded.smooth_terms == fit.smooth_terms
    assert_allclose(np.asarray(loaded.interval(new)), np.asarray(fit.interval(new)))
    assert_allclose(in_python(loaded.equation("python"), new), fit.predict(new), atol=1e-8)


@pytest.mark.parametrize("loss", ["l2", "l1"])
@pytest.mark.parametrize(
    ("shape", "order", "sign"),
    [("increasing", 1, 1), ("decreasing", 1, -1), ("convex", 2, 1), ("concave", 2, -1)],
)
def test_a_shape_holds_between_and_beyond_the_data(shape, order, sign, loss):
    fit = phifit.fit(f'y ~ s(x, shape="{shape}")', DATA.assign(y=DATA["y"] + sign * DATA["x"]), loss=loss)
    assert (sign * np.diff(fit.predict(np.linspace(-2, 3, 2001)), order)).min() > -1e-10
    assert fit.has_interval()


def test_a_cycle_joins_smoothly():
    x = RNG.uniform(5, 80, 400)
    fit, grid = (
        curve(x, wave(x / 24) + RNG.normal(0, 0.1, 400), "s(x, period=24)"),
        np.linspace(-30, 99, 5000),
    )
    assert_allclose(fit.predict(grid), wave(grid / 24), atol=0.06)
    assert_allclose(fit.predict(grid + 48), fit.predict(grid), atol=1e-12)
    assert np.abs(np.diff(fit.predict(grid), 2)).max() < 1e-4


SPREADS = {
    "gap": (np.r_[RNG.random(100), 9 + RNG.random(100)], wave),
    "one far value": (np.r_[RNG.random(200), 1e3], wave),
    "two very far values": (np.r_[-1e9, RNG.random(200), 1e9], lambda x: wave(x % 1)),
    "skewed": (RNG.lognormal(0, 2, 400), np.log),
    "doses": (np.repeat(10.0 ** np.arange(-3, 4), 12), lambda x: 2 * x / (1 + x)),
    "three values": (np.repeat([0.0, 1, 2], 10), lambda x: (x - 1) ** 2),
    "timestamps": (1.7e9 + 3600 * RNG.random(200), lambda x: wave(x / 3600)),
    "many cycles": (RNG.random(1500), lambda x: wave(25 * x)),
}


@pytest.mark.parametrize("name", SPREADS)
def test_a_curve_follows_the_data_and_behaves_between_its_values(name):
    x, truth = SPREADS[name]
    fit = curve(x, y := truth(x) + np.random.default_rng(1).normal(0, 0.1, x.size))
    assert np.std(fit.predict(x) - truth(x)) < 0.05
    between = fit.predict(np.interp(np.linspace(0, x.size - 1, 20 * x.size), np.arange(x.size), np.sort(x)))
    assert y.min() - np.ptp(y) / 4 < between.min() and between.max() < y.max() + np.ptp(y) / 4


def test_near_copies_count_as_one_row():
    x = np.repeat(np.arange(200.0), 3) + np.tile([0, 1, 2], 200) / 3600
    fit = curve(x, 10 * wave(x / 100) + np.repeat(RNG.normal(0, 3, 200), 3) + RNG.normal(0, 0.01, 600))
    assert np.std(fit.predict(x) - 10 * wave(x / 100)) < 1
    assert next(note for note in fit.notes if note.code == "near_copies").fields["rows"] == pytest.approx(
        200, 0.01
    )


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
@pytest.mark.parametrize("truth", [np.zeros_like, lambda x: 2 * x + 1, wave])
def test_exact_data(truth, loss):
    x, grid = np.linspace(0, 1, 80), np.linspace(0, 1, 333)
    assert_allclose(curve(x, truth(x), loss=loss).predict(grid), truth(grid), atol=1e-4)


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_a_robust_loss_ignores_a_wild_value(loss):
    x = RNG.random(200)
    y = np.where(np.arange(200) == 5, 1e9, wave(x) + RNG.normal(0, 0.1, 200))
    assert np.abs(curve(x, y, loss=loss).predict(x) - wave(x)).max() < 0.15


@pytest.mark.parametrize("noise", [1e-4, 0.0])
def test_a_precise_peak_is_no_outlier(noise):
    rng = np.random.default_rng(0)
    truth = np.exp(-np.square(((x := rng.random(400)) - 0.3) / 0.03)) + x
    assert_allclose(curve(x, truth + rng.normal(0, noise, 400), loss="mm").predict(x), truth, atol=0.01)


def test_bands_cover_and_tests_have_their_size():
    covered, p_values = [], []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        data = {"x": rng.random(150), "z": rng.random(150)}
        fit = phifit.fit("y ~ s(x) + s(z)", data | {"y": wave(data["x"]) + rng.normal(0, 0.5, 150)})
        band = fit.interval(data)
        covered.append(
            np.mean(
                (band["lower"].to_numpy() < wave(data["x"])) & (wave(data["x"]) < band["upper"].to_numpy())
            )
        )
        p_values.append(fit.smooths()["p_value"])
    assert 0.93 < np.mean(covered) < 0.98
    assert np.max(p_values, axis=0)[0] < 1e-6 and 0.01 < np.mean(np.array(p_values)[:, 1] < 0.05) < 0.12


@pytest.mark.parametrize("loss", ["l1", "huber"])
def test_a_surface_over_a_thin_ring(loss):
    """Most of its splines touch few rows or none."""
    rng = np.random.default_rng(2)
    angle, radius = rng.uniform(0, 2 * np.pi, 300), rng.normal(1, 0.03, 300)
    data = {"a": radius * np.cos(angle), "b": radius * np.sin(angle)}
    fit = phifit.fit("y ~ s(a, b)", data | {"y": np.sin(3 * angle) + rng.normal(0, 0.1, 300)}, loss=loss)
    assert np.std(fit.predict(data) - np.sin(3 * angle)) < 0.06
    assert fit.scale is None or fit.scale == pytest.approx(0.1, rel=0.12)


@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_a_level_with_one_row_has_no_curve(loss):
    fit = phifit.fit("y ~ s(x, by=g)", DATA.assign(g=["d", *DATA["g"][1:]]), loss=loss)
    predicted = fit.predict({"x": [DATA["x"][0], 0.1, 0.1], "g": ["d", "d", "a"]})
    assert predicted[0] == pytest.approx(DATA["y"][0]) and np.isnan(predicted).tolist() == [
        False,
        True,
        False,
    ]


def test_a_surface_over_a_line_is_a_curve_there():
    data = DATA.assign(z=2 * DATA["x"])
    surface = phifit.fit("y ~ s(x, z)", data)
    assert_allclose(surface.predict(data), phifit.fit("y ~ s(x)", data).predict(data), atol=0.1)
    assert np.isnan(surface.predict({"x": [0.2], "z": [1.5]}))


def test_quantiles_share_their_knots():
    fan = phifit.fit_quantiles("y ~ s(x) + w", DATA, [0.2, 0.5, 0.8])
    assert_allclose((DATA["y"].to_numpy()[:, None] < fan.predict(DATA)).mean(axis=0), fan.levels, atol=0.03)


def test_a_penalty_is_for_the_other_terms():
    fit = phifit.fit("y ~ s(x) + w", DATA, penalty=phifit.Lasso(10.0))
    assert fit.coef[-1] == 0 and np.ptp(fit.predict(DATA)) > 1.5


@pytest.mark.parametrize("name", ["mcycle", "airquality", "trees", "faithful", "co2"])
def test_held_out_error_is_no_worse_than_mgcv(name):
    case = json.loads(shared("reference/smooths/expected.json").read_text())["cases"][name]
    data, formula = pd.read_csv(shared(f"reference/smooths/{case['file']}")), case["formula"]
    folds, response = np.arange(len(data)) % 10, formula.split()[0]
    errors = [
        phifit.fit(formula, data[folds != k], se=None).predict(data[folds == k]) - data[response][folds == k]
        for k in range(10)
    ]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 1.03 * case["default"]["cv_rmse"]


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("s(x, 5)", "own size"),
        ("s(x, z, w)", "one variable or two"),
        ("s(x):s(z)", "surface"),
        ('s(x, shape="up")', "increasing"),
        ('s(x, z, shape="convex")', "one variable"),
        ('s(x, shape="convex", period=1)', "or a period"),
        ("s(x, period=0)", "positive"),
        ("s(x) - 1", "intercept"),
        ("s(0*x)", "to vary"),
    ],
)
def test_refusals(terms, advice):
    with pytest.raises(PhifitError, match=advice):
        phifit.fit(f"y ~ {terms}", DATA)


@pytest.mark.parametrize("seed", range(4))
def test_a_surface_on_few_skewed_rows_keeps_few_columns(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0.5, 1, 60)
    z = x + rng.standard_normal(60)
    truth = 9 - 6 * np.exp(-x / 3) + np.sin(z)
    fit = phifit.fit("y ~ s(x, z)", {"x": x, "z": z, "y": truth + 0.05 * rng.standard_normal(60)})
    assert len(fit.coef) < 800
    assert np.sqrt(np.mean(np.square(fit.fitted - truth))) < 0.06


@pytest.mark.parametrize("seed", [1, 4, 10])
def test_more_columns_than_precise_rows_make_no_exact_fit_of_the_noise(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.lognormal(0.5, 1, 80), rng.standard_normal(80)
    y = 9 - 6 * np.exp(-x / 3) + 0.2 * z + 0.005 * rng.standard_normal(80)
    assert 0.003 < phifit.fit("y ~ s(x, z)", {"x": x, "z": z, "y": y}, loss="mm").scale < 0.008
