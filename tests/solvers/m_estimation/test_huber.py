"""Huber regression against R, its own equations in plain NumPy, and CVXPY."""

import warnings

import numpy as np
import pytest
from scipy.stats import norm
from support import awkward_cases, classic_cases, in_order, shared

import phifit
from phifit import ElasticNet, Huber, Lasso, Ridge
from phifit.solvers.m_estimation import huber_start
from phifit.solvers.m_estimation.huber import huber_newton, huber_scale
from phifit.solvers.m_estimation.huber_newton import loss_gradient

K = 1.345
GAMMA = norm.expect(lambda u: min(u * u, K * K), lb=-12, ub=12, points=[-K, K], epsabs=1e-14)


def contaminated(n, p, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.lognormal(size=p) + 3
    return rng, X, X[:, :4] @ rng.standard_normal(min(p, 4)) + rng.standard_t(2, n)


@pytest.mark.parametrize("case", classic_cases(lambda case: case["loss"] == "huber"))
def test_matches_rlm(case):
    loss = Huber(scale="mad" if case["scale_method"] == "mad" else "joint")
    fit = phifit.fit(case["formula"], case["path"], loss=loss, se="rlm")
    np.testing.assert_allclose(fit.coef, in_order(fit, case["coef"]), rtol=1e-8)
    np.testing.assert_allclose(fit.se, in_order(fit, case["se"]), rtol=1e-8)
    np.testing.assert_allclose([fit.scale, fit.objective], [case["scale"], case["objective"]], rtol=1e-8)
    assert fit.solution.unique


def test_weights_are_inverse_variances_as_in_r():
    data = np.genfromtxt(shared("reference/classic/engel.csv"), delimiter=",", names=True)
    fit = phifit.fit("foodexp ~ income", data, loss="huber", weights=1 / data["income"])
    np.testing.assert_allclose(fit.coef, [77.4889617, 0.561119775], rtol=1e-8)


@pytest.mark.parametrize(("scale", "sweeps"), [("joint", 3), ("mad", 5)])
@pytest.mark.parametrize("kind", ["normal", "sorted outliers", "weighted", "rare level"])
def test_many_rows_reach_the_same_optimum_from_a_sample(kind, scale, sweeps, monkeypatch):
    rng, n = np.random.default_rng(4), 50_000
    X, options = rng.standard_normal((n, 2)), {"loss": Huber(scale=scale), "se": None}
    errors = rng.standard_normal(n) + (kind != "normal") * 50 * (np.arange(n) < n / 10)
    if kind == "weighted":
        options |= {"weights": rng.uniform(0.5, 2, n), "counts": rng.integers(1, 4, n)}
    if kind == "rare level":
        X[:, 1] = np.arange(n) >= n - 3
    plain = phifit.fit(X, y := X.sum(axis=1) + errors, **options)
    monkeypatch.setattr(huber_start, "LEAST_CELLS", 0)
    fit = phifit.fit(X, y, **options)
    np.testing.assert_allclose([*fit.coef, fit.scale], [*plain.coef, plain.scale], atol=1e-10, rtol=0)
    assert fit.solution.sweeps <= (plain.solution.sweeps if kind == "rare level" else sweeps)


@pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
@pytest.mark.parametrize("scale", ["joint", "mad", "number"])
@pytest.mark.parametrize("generator", awkward_cases())
def test_awkward_inputs_solve_the_equations(generator, scale):
    X, y, _ = generator(120 if generator.__name__ == "p_close_to_n" else 3000, 0)
    spread = np.median(np.abs(y - np.median(y))) or 1.0
    fit = phifit.fit(X, y, loss=Huber(scale=0.01 * spread if scale == "number" else scale), se=None)
    residuals = y - fit.predict(X)
    if fit.scale == 0:
        assert np.median(np.abs(residuals)) < 1e-12 * spread
        return
    psi = np.clip(residuals / fit.scale, -K, K)
    centred = np.c_[np.ones(len(y)), X - X.mean(axis=0)]
    assert np.abs(psi @ centred / np.linalg.norm(centred, axis=0)).max() < 1e-6
    if scale == "joint":
        assert psi @ psi == pytest.approx(fit.df_resid * GAMMA, rel=1e-7)
    elif scale == "mad":
        assert fit.scale == pytest.approx(np.median(np.abs(residuals)) / 0.6745, rel=1e-6)


@pytest.mark.parametrize("code", [1e12, 3.4e38, 1e99])
@pytest.mark.parametrize("scale", ["joint", "mad"])
def test_the_size_of_an_outlier_does_not_matter(code, scale):
    _, X, y = contaminated(200, 3, 0)
    fits = [phifit.fit(X, np.r_[[far] * 3, y[3:]], loss=Huber(scale=scale)) for far in (1e4, code)]
    np.testing.assert_allclose(fits[1].coef, fits[0].coef, rtol=1e-9)


def test_a_close_fit_is_not_called_exact():
    rng, X, _ = contaminated(500, 3, 1)
    noise = rng.standard_t(2, 500)
    close, plain = (phifit.fit(X, y, loss="huber") for y in (X.sum(axis=1) + 1e-10 * noise, noise))
    assert close.scale == pytest.approx(1e-10 * plain.scale, rel=1e-3)


def test_two_distant_rows_of_a_level_leave_the_optimum_open():
    rng = np.random.default_rng(2)
    data = {"g": ["a"] * 40 + ["b"] * 2, "y": np.r_[rng.standard_normal(40), 10, 60]}
    fit = phifit.fit("y ~ g", data, loss="huber")
    assert 10 < fit.coef.sum() < 60
    assert fit.solution.unique is False
    assert any("not unique" in note for note in fit.notes)


def test_a_warm_start_gives_the_same_fit_sooner():
    _, X, y = contaminated(2000, 4, 3)
    problem, estimate = phifit.fit(X, y, loss="huber").data()
    again = problem.loss.solve(problem, start=estimate)
    np.testing.assert_allclose(again.coef, estimate.coef, rtol=1e-11)
    assert again.solution.iterations < estimate.solution.iterations


def test_the_pieces_for_other_solvers_agree_with_the_optimum():
    _, X, y = contaminated(300, 3, 4)
    problem, estimate = phifit.fit(X, y, loss="huber").data()
    gradient = problem.rows.sweep(lambda block: loss_gradient(K, estimate.coef, estimate.scale, block))
    assert np.abs(gradient).max() < 1e-8
    joint, given = (huber_newton(problem, K, rule, estimate.factor) for rule in ("joint", 2.0))
    for guess in None, 1e-9, 1e9:
        assert huber_scale(joint, estimate.coef, guess) == pytest.approx(estimate.scale, rel=1e-10)
    assert huber_scale(given, estimate.coef) == 2.0


def convex_optimum(X, y, weights, counts, penalty, constrained, scale):
    cp = pytest.importorskip("cvxpy")
    (size, width), n, mass = X.shape, counts.sum(), weights * counts
    deviations = np.sqrt(np.average((X - np.average(X, 0, mass)) ** 2, 0, mass))
    slopes, intercept, excess = cp.Variable(width), cp.Variable(), cp.Variable(size)
    s = cp.Variable(nonneg=True) if scale == "joint" else scale
    inside = cp.multiply(np.sqrt(weights), y - intercept - X @ slopes) - excess
    total = cp.quad_over_lin(cp.multiply(np.sqrt(counts), inside), s) / 2 + K * counts @ cp.abs(excess)
    if scale == "joint":
        total += s * max(n - width - 1, n / 2 if penalty else 0) * GAMMA / 2
    total /= np.sqrt(n * mass.sum())
    if penalty:
        standard, ratio = cp.multiply(deviations, slopes), penalty.l1_ratio
        total += penalty.strength * (ratio * cp.norm1(standard) + (1 - ratio) / 2 * cp.sum_squares(standard))
    rules = [slopes[0] >= 0.5, slopes[1] + slopes[2] == 1] if constrained else []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        value = cp.Problem(cp.Minimize(total), rules).solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    return np.r_[intercept.value, slopes.value], value


@pytest.mark.parametrize("scale", ["joint", 0.7])
@pytest.mark.parametrize(
    ("shape", "penalty", "constrained"),
    [
        ((80, 6), None, True),
        ((80, 6), Ridge(0.05), False),
        ((80, 6), Lasso(0.1), False),
        ((80, 6), ElasticNet(0.02, 0.5), True),
        ((20, 40), Lasso(0.2), False),
        ((20, 40), Ridge(0.01), False),
    ],
)
def test_penalties_and_constraints_match_cvxpy(shape, penalty, constrained, scale):
    rng, X, y = contaminated(*shape, 5)
    weights, counts = rng.lognormal(0, 0.5, len(y)), rng.integers(1, 3, len(y)).astype(float)
    rules = ["x0 >= 0.5", "x1 + x2 == 1"] if constrained else None
    options = {"penalty": penalty, "constraints": rules, "weights": weights, "counts": counts}
    fit = phifit.fit(X, y, loss=Huber(scale=scale), se=None, **options)
    coef, value = convex_optimum(X, y, weights, counts, penalty, constrained, scale)
    np.testing.assert_allclose(fit.coef, coef, atol=5e-4)
    if penalty:
        assert fit.objective == pytest.approx(value, rel=1e-7)
    if isinstance(penalty, Lasso):
        assert (fit.coef == 0).any()
        np.testing.assert_array_equal(fit.coef == 0, np.abs(coef) < 1e-6)


def test_a_vanishing_penalty_gives_the_plain_fit():
    _, X, y = contaminated(100, 4, 6)
    plain, light = (phifit.fit(X, y, loss="huber", penalty=penalty) for penalty in (None, Lasso(1e-12)))
    np.testing.assert_allclose([*light.coef, light.scale], [*plain.coef, plain.scale], rtol=1e-8)


def test_an_interpolating_ridge_is_the_interpolant_of_least_norm():
    _, X, y = contaminated(12, 30, 7)
    fit = phifit.fit(X, y, loss="huber", penalty=Ridge(0.01, standardize=False))
    slopes = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert fit.scale == 0
    np.testing.assert_allclose(fit.coef[1:], slopes, atol=1e-7)


def test_a_scale_below_rounding_is_refused():
    _, X, y = contaminated(50, 2, 8)
    with pytest.raises(phifit.PhifitError, match="1e-30 is below the rounding"):
        phifit.fit(X, y, loss=Huber(scale=1e-30))


def test_the_mad_scale_settles_where_the_optimum_is_not_unique():
    rng = np.random.default_rng(6)
    for _ in range(60):
        data = {"y": rng.standard_normal(4), "g": list("qrpp")}
        fit = phifit.fit("y ~ g", data, loss=phifit.Huber(scale="mad"), se=None)
        assert fit.scale == pytest.approx(np.median(np.abs(data["y"] - fit.predict(data))) / 0.6745, rel=1e-8)


def test_steps_do_not_swing_between_mirror_images():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(2, 2)), rng.normal(size=2)
        fit = phifit.fit(X, y, loss="huber", penalty=Ridge(1e3), constraints="x0 + x1 == 3", se=None)
        assert fit.solution.iterations < 30


@pytest.mark.parametrize("strength", [1e-2, 1e-4, 1e-6, 1e-8])
@pytest.mark.parametrize("seed", [1, 5, 89])
def test_light_ridge_on_wide_data_is_the_interpolant_of_least_norm(seed, strength):
    rng = np.random.default_rng(seed)
    X, y = rng.random((15, 30)), rng.integers(0, 3, 15).astype(float)
    least = np.linalg.pinv((X - X.mean(axis=0)) / X.std(axis=0), 1e-10) @ (y - y.mean())
    fit = phifit.fit(X, y, loss="huber", penalty=Ridge(strength))
    assert fit.scale == 0
    np.testing.assert_allclose(fit.coef[1:] * X.std(axis=0), least, atol=1e-7)
    assert fit.objective == pytest.approx(strength * least @ least / 2, rel=1e-6, abs=0)
