"""MM regression against R, planted truths, and its own equations in plain NumPy."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from support import awkward_cases, classic_cases, in_order, shared

import phifit
from phifit.compiled.rho import bisquare_constant

CASES = classic_cases(lambda case: case["loss"] == "mm")


def psi(u, c):
    return u * np.clip(1 - (u / c) ** 2, 0, None) ** 2


@pytest.mark.parametrize("case", CASES)
def test_matches_lmrob(case):
    fit = phifit.fit(case["formula"], case["path"], loss="mm", se="lmrob")
    np.testing.assert_allclose(fit.coef, in_order(fit, case["coef"]), rtol=1e-7)
    np.testing.assert_allclose(fit.se, in_order(fit, case["se"]), rtol=1e-7)
    np.testing.assert_allclose([fit.scale, fit.objective], [case["scale"], case["objective"]], rtol=1e-7)
    np.testing.assert_allclose(fit.rows()["robustness_weight"], case["robustness_weights"], atol=1e-7)


@pytest.mark.parametrize("case", CASES)
def test_ten_seeds_reach_the_best_scale(case):
    fits = [phifit.fit(case["formula"], case["path"], loss="mm", se=None, seed=seed) for seed in range(10)]
    np.testing.assert_allclose([fit.scale for fit in fits], case["scale"], rtol=1e-7)


def test_weights_are_inverse_variances_as_in_r():
    data = np.genfromtxt(shared("reference/classic/engel.csv"), delimiter=",", names=True)
    fit = phifit.fit("foodexp ~ income", data, loss="mm", weights=1 / data["income"])
    np.testing.assert_allclose(fit.coef, [67.6907658, 0.574625783], rtol=1e-8)


def test_outliers_far_out_in_x():
    y = [1.1, 1.9, 3.2, 3.8, 5.1, 6.0, 6.9, 8.2, 8.9, 10.1, 0, 1, 0]
    fit = phifit.fit(np.r_[1:11, 30:33], y, loss="mm")
    np.testing.assert_allclose([*fit.coef, fit.scale], [0.01440042806, 1.001075122, 0.273058586], rtol=1e-7)


@pytest.mark.parametrize(("n", "p", "seeds"), [(200, 5, 10), (200_000, 5, 2), (2000, 30, 2)])
def test_recovers_the_truth_beside_a_cluster_of_bad_leverage(n, p, seeds):
    for seed in range(seeds):
        rng, bad = np.random.default_rng(seed), 3 * n // 10
        X = rng.standard_normal((n, p))
        X[:bad] *= 0.1 if seed % 2 else 1.0
        X[:bad, 0] += 10
        y = 1 + X.sum(axis=1) + rng.standard_normal(n) + 50 * (np.arange(n) < bad)
        np.testing.assert_allclose(phifit.fit(X, y, loss="mm", se=None).coef, 1, atol=6 / np.sqrt(n))


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("generator", awkward_cases())
def test_awkward_inputs_solve_the_equations(generator):
    X, y, _ = generator(60 if generator.__name__ == "p_close_to_n" else 4000, 0)
    fit = phifit.fit(X, y, loss="mm", se=None)
    residuals = y - fit.predict(X)
    if fit.scale == 0:
        assert np.median(np.abs(residuals)) < 1e-12
        return
    centred = np.c_[np.ones(len(y)), X - X.mean(axis=0)]
    assert (
        np.abs(psi(residuals / fit.scale, 4.685061) @ centred / np.linalg.norm(centred, axis=0)).max() < 1e-6
    )
    problem, estimate = fit.data()
    first = np.concatenate(problem.rows.sweep(lambda block: [block.residuals(estimate.s_estimate.coef)]))
    rho = 1 - np.clip(1 - (first / fit.scale / 1.54764) ** 2, 0, None) ** 3
    assert rho.sum() == pytest.approx(fit.df_resid / 2, rel=1e-7)


@pytest.mark.parametrize("n", [200, 8000])
@pytest.mark.parametrize("where", ["x", "y"])
def test_a_code_for_missing_is_rejected_whatever_its_size(n, where):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n, 3))
    y = X.sum(axis=1) + rng.standard_normal(n)
    fits = []
    for code in 1e3, 1e12 if where == "x" else 1e99:
        (X if where == "x" else y)[:3] = code
        fits.append(phifit.fit(X, y, loss="mm"))
    np.testing.assert_allclose([fits[1].coef, fits[1].se], [fits[0].coef, fits[0].se], rtol=1e-8)


@pytest.mark.parametrize(("n", "levels"), [(200, 30), (3000, 130)])
def test_every_level_follows_its_majority(n, levels):
    rng = np.random.default_rng(2)
    codes, x, bad = rng.integers(0, levels, n), rng.standard_normal(n), rng.random(n) < 0.15
    truth = 2 * x + 5 * rng.standard_normal(levels)[codes]
    data = {"y": truth + rng.standard_normal(n) + 50 * bad, "x": x, "g": [f"g{code}" for code in codes]}
    majority = (2 * np.bincount(codes, bad) < np.bincount(codes))[codes]
    assert np.abs(phifit.fit("y ~ x + g", data, loss="mm").predict(data) - truth)[majority].max() < 3


@pytest.mark.parametrize("rare", ["a", "z"])
@pytest.mark.parametrize("n", [100, 20_000])
def test_a_rare_level_outvotes_its_outlier_for_every_seed(rare, n):
    rng = np.random.default_rng(3)
    g = np.r_[[rare] * 3, rng.choice(["m", "n"], n - 3)]
    data = {"g": g, "x": rng.standard_normal(n), "y": np.r_[1000, 19, 21, rng.standard_normal(n - 3)]}
    for seed in range(5):
        fit = phifit.fit("y ~ x + g", data, loss="mm", seed=seed)
        assert fit.predict({"g": [rare], "x": [0.0]})[0] == pytest.approx(20, abs=0.5)
    assert any("Rare categories" in note for note in fit.notes)


def test_a_level_with_no_majority_follows_one_row_and_says_so():
    data = {"g": ["a"] * 40 + ["b"] * 2, "y": np.r_[np.random.default_rng(4).standard_normal(40), 10, 60]}
    fit = phifit.fit("y ~ g", data, loss="mm")
    assert min(abs(fit.coef.sum() - 10), abs(fit.coef.sum() - 60)) < 1e-9
    assert any('"g[T.b]" disagree' in note for note in fit.notes)


@pytest.mark.parametrize("efficiency", [0.5, 0.85, 0.95, 0.999])
def test_the_constant_gives_the_efficiency(efficiency):
    c = bisquare_constant(efficiency)
    slope = quad(lambda u: u * psi(u, c) * norm.pdf(u), -c, c)[0]
    assert slope**2 / quad(lambda u: psi(u, c) ** 2 * norm.pdf(u), -c, c)[0] == pytest.approx(
        efficiency, 1e-6
    )


def test_a_warm_start_reaches_the_same_fit_without_a_sample():
    rng = np.random.default_rng(5)
    X = rng.standard_normal((5000, 3))
    problem, estimate = phifit.fit(X, X[:, 0] + rng.standard_t(2, 5000), loss="mm").data()
    again = problem.loss.solve(problem, start=estimate)
    np.testing.assert_allclose(again.coef, estimate.coef, atol=1e-11)
    assert again.solution.iterations < estimate.solution.iterations


@pytest.mark.parametrize("feature", ["rbf(x, 40)", "bs(x, 25)", "poly(x, 12)"])
def test_curves_resist_outliers(feature):
    rng = np.random.default_rng(6)
    x = rng.uniform(0, 10, 1000)
    data = {"x": x, "y": 5 * np.sin(x) + 0.3 * rng.standard_normal(1000) + 20 * (rng.random(1000) < 0.15)}
    assert np.abs(phifit.fit(f"y ~ {feature}", data, loss="mm").predict(data) - 5 * np.sin(x)).max() < 0.6


def test_a_plane_with_the_barest_majority_is_an_exact_fit():
    """Counted in whole numbers: the most rows on any line, against the (n + 2)/2 that make the scale 0."""
    rng = np.random.default_rng(5)
    for run in range(60):
        n = 2 * int(rng.integers(3, 8))
        x = np.r_[0, 5, rng.integers(0, 6, n - 2)]
        y = np.round(x + 0.6 * rng.standard_normal(n))
        pairs = [(a, b) for a in range(n) for b in range(a) if x[a] != x[b]]
        most = max(np.sum((y - y[a]) * (x[b] - x[a]) == (y[b] - y[a]) * (x - x[a])) for a, b in pairs)
        fit = phifit.fit(x / 10 + 2000 * (run % 2), y / 10, loss="mm")
        assert (fit.scale == 0) == (most >= n / 2 + 1)


@pytest.mark.parametrize("seed", range(20))
def test_plane_of_thousands_of_tied_rows_is_found(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(4000, 3)), rng.lognormal(size=4000) * (np.arange(4000) < 1900)
    y[::65] = rng.lognormal()
    y[1:400:2] = 0.0
    assert phifit.fit(X, y, loss="mm", se=None).scale == 0
