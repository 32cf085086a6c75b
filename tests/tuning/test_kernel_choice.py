"""What `fit_kernel` chooses, judged against the functions that made the data."""

import numpy as np
import pytest

import phifit
from phifit import PhifitError, fit_kernel
from phifit.bases.kernel import Kernel


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def wave(X):
    return np.sin(6 * X[:, 0]) * (0.5 + X[:, -1])


def sample(n, p, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.random((n, p))
    return X, wave(X) + noise * rng.standard_normal(n), rng.random((400, p))


@pytest.mark.parametrize("name", ["rbf", "matern1.5", "laplacian"])
def test_slopes_in_the_bandwidths_match_differences(name):
    rng, kernel = np.random.default_rng(0), Kernel(name, 1.3)
    x, multipliers = rng.standard_normal((3, 20)), np.tril(rng.standard_normal((20, 20)))

    def values(logs):
        z = x / np.exp(logs)[:, None]
        return kernel.matrix(z, z)

    expected = np.array([(values(step) - values(-step)) / 2e-6 for step in 1e-6 * np.eye(3)])
    coef = rng.standard_normal(20)
    sums, images = kernel.slopes(x, kernel.matrix(x, x), multipliers.copy(), coef)
    assert sums == pytest.approx((expected * multipliers).sum(axis=(1, 2)), rel=1e-6)
    assert images == pytest.approx(expected @ coef, abs=1e-7)


def test_irrelevant_inputs_cost_little_and_are_shown_as_such():
    X, y, new = sample(300, 8)
    fit, informed = fit_kernel(X, y), fit_kernel(X[:, [0, -1]], y)
    errors = rms(fit.predict(new) - wave(new)), rms(informed.predict(new[:, [0, -1]]) - wave(new))
    assert np.hypot(errors[0], 0.3) < 1.03 * np.hypot(errors[1], 0.3)
    table = fit.importance()
    assert table["term"][:2].to_list() == ["x0", "x7"]
    # Var E[f | x7] is 0, and E Var[f | x0] is (1/12) / (13/12) of the whole.
    assert table["importance"].to_numpy() == pytest.approx([1, 1 / 13, *[0] * 6], rel=0.1, abs=0.03)
    assert "importance" in repr(fit)


def test_the_kernel_follows_the_smoothness():
    rng = np.random.default_rng(0)
    X, noise = rng.random((250, 2)), 0.02 * rng.standard_normal(250)
    assert fit_kernel(X, wave(X) + noise).kernel == "rbf"
    assert fit_kernel(X, np.floor(3 * X).sum(axis=1) + noise).kernel == "laplacian"
    given = fit_kernel(X, np.floor(3 * X).sum(axis=1), bandwidth=0.5)
    assert (given.kernel, given.bandwidths) == ("rbf", {"x0": 0.5, "x1": 0.5})


def test_the_chosen_settings_repeat_the_fit():
    X, y, new = sample(100, 3)
    fit = fit_kernel(X, y)
    for widths in fit.bandwidths, list(fit.bandwidths.values()):
        again = fit_kernel(X, y, kernel=fit.kernel, bandwidth=widths, strength=fit.strength)
        assert again.predict(new) == pytest.approx(fit.predict(new), abs=1e-7)
        assert again.bandwidth == pytest.approx(fit.bandwidth)


@pytest.mark.parametrize(
    ("gap", "others", "options"),
    [
        (1, 0, {}),
        (0, 0, {}),
        (120, 0, {}),
        (1, 2, {}),
        (1, 0, {"kernel": "rbf"}),
        (1, 0, {"kernel": "laplacian"}),
    ],
)
def test_readings_that_share_their_noise_are_not_interpolated(gap, others, options):
    rng, hours = np.random.default_rng(1), 3600.0 * np.arange(150)
    t, new = (hours[:, None] + gap * np.arange(3)).ravel(), rng.uniform(0, hours[-1], 300)
    y = 10 * np.sin(t / 40_000) + np.repeat(3 * rng.standard_normal(150), 3) + 0.01 * rng.standard_normal(450)
    fit = fit_kernel(np.column_stack([t + 1.7e9, rng.random((450, others))]), y, **options)
    errors = fit.predict(np.column_stack([new + 1.7e9, rng.random((300, others))])) - 10 * np.sin(
        new / 40_000
    )
    assert rms(errors) < 1.4
    assert fit.tuning.score == pytest.approx(np.hypot(3, rms(errors)), rel=0.2)


@pytest.mark.parametrize(
    ("minutes", "jitter", "own", "effect"),
    [([0, 10, 20], 0, 0.01, 0), ([0, 20], 0, 3, 0), ([0, 0, 0], 30, 0.3, 0), ([0, 10, 20], 0, 0.3, 10)],
)
def test_loose_clumps_that_share_their_noise_are_not_interpolated(minutes, jitter, own, effect):
    rng, each = np.random.default_rng(2), len(minutes)
    hours = (np.arange(150)[:, None] + (minutes + jitter * rng.random((150, each))) / 60).ravel()
    X, new = np.column_stack([hours, rng.random(hours.size)]), rng.random((400, 2)) * [150, 1]

    def truth(X):
        return 10 * np.sin(X[:, 0] / 11) + effect * np.sin(6 * X[:, 1])

    y = truth(X) + np.repeat(3 * rng.standard_normal(150), each) + own * rng.standard_normal(hours.size)
    inputs = slice(2 if effect else 1)
    fit = fit_kernel(X[:, inputs], y)
    error = rms(fit.predict(new[:, inputs]) - truth(new))
    assert error < 1.8
    assert fit.tuning.score == pytest.approx(np.sqrt(9 + own**2 + error**2), rel=0.25)
    assert fit_kernel(X[::-1, inputs], y[::-1]).tuning.score == pytest.approx(fit.tuning.score)


def test_a_category_does_not_cut_clumps_apart():
    rng, hours = np.random.default_rng(0), (np.arange(150)[:, None] + np.arange(3) / 6).ravel()
    south = rng.random(450) < 0.5
    truth = 8 * np.sin(hours / 12) + 4 * south
    y = truth + np.repeat(2 * rng.standard_normal(150), 3) + 0.2 * rng.standard_normal(450)
    table = {"hours": hours, "site": np.where(south, "south", "north"), "y": y}
    fit = fit_kernel("y ~ hours + site", table)
    assert rms(fit.predict(table) - truth) < 0.9
    assert not len(fit.outliers())


def test_clumps_in_a_plane_that_nearly_touch_are_not_interpolated():
    rng = np.random.default_rng(0)
    X, new = (
        np.repeat(rng.random((100, 2)), 4, 0) + 0.008 * rng.standard_normal((400, 2)),
        rng.random((400, 2)),
    )
    fit = fit_kernel(
        X, 5 * wave(X) + np.repeat(2 * rng.standard_normal(100), 4) + 0.2 * rng.standard_normal(400)
    )
    error = rms(fit.predict(new) - 5 * wave(new))
    assert error < 1.2
    assert fit.tuning.score == pytest.approx(np.hypot(2, error), rel=0.25)


def test_the_summary_names_an_outlier_and_suggests_a_robust_loss():
    X, y, _ = sample(100, 2)
    assert not fit_kernel(X, y).notes
    fit = fit_kernel(X, y + 10 * (np.arange(100) == 7))
    assert "Flagged as outliers" in repr(fit)
    (note,) = fit.detached().notes
    assert "row 7. " in str(note)
    assert "huber" in str(note)


def test_detail_within_clumps_is_kept():
    rng = np.random.default_rng(0)
    days, walk = np.arange(420.0), rng.standard_normal(420).cumsum()
    weekdays = days % 7 < 5
    assert fit_kernel(days[weekdays], walk[weekdays]).tuning.score < 1
    t = (np.arange(40)[:, None] + np.arange(8) / 12).ravel()
    fit = fit_kernel(t, np.sin(2 * np.pi * t) + 0.05 * rng.standard_normal(t.size))
    assert rms(fit.predict(t) - np.sin(2 * np.pi * t)) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_the_dense_end_of_a_skewed_input_is_no_clump(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=300)
    fit = fit_kernel(x, np.sin(6 * x) + 0.05 * rng.standard_normal(300))
    assert rms((fit.predict(x) - np.sin(6 * x))[x < 2]) < 0.03


def test_minimax_reaches_its_optimum_and_suits_bounded_noise():
    import cvxpy as cp

    rng = np.random.default_rng(0)
    x = rng.random(80)
    y = np.sin(6 * x) + rng.uniform(-0.5, 0.5, 80)
    fit = fit_kernel(x, y, loss="linf", kernel="laplacian", bandwidth=1, strength=0.1, standardize=False)
    root, theta, offset = np.linalg.cholesky(np.exp(-np.abs(x - x[:, None]))), cp.Variable(80), cp.Variable()
    best = cp.Problem(cp.Minimize(cp.norm_inf(y - offset - root @ theta) + 0.05 * cp.sum_squares(theta)))
    assert fit.objective == pytest.approx(best.solve(), rel=1e-5)
    tuned = fit_kernel(x, y, loss="linf")
    assert rms(tuned.predict(x) - np.sin(6 * x)) < 0.12
    assert 0.45 < tuned.tuning.score < 0.8


def test_a_quantile_band_follows_the_spread():
    rng = np.random.default_rng(0)
    x = rng.random(400)
    band = fit_kernel(x, np.sin(6 * x) + (0.1 + x) * rng.standard_normal(400), loss="q0.9").interval(
        [0.2, 0.8]
    )
    narrow, wide = band["upper"] - band["lower"]
    assert 2 < wide / narrow < 4


@pytest.mark.parametrize("intercept", [True, False])
def test_a_held_out_fold_matches_a_fit_without_it(intercept):
    X, y, _ = sample(3_200, 2, noise=0.02)
    fit = fit_kernel(X, y, kernel="laplacian", bandwidth=3, intercept=intercept)
    held = fit.data().held
    out = np.isin(np.arange(len(y)), held.sites.rows.positions)
    settings = {"bandwidth": list(3 * X.std(axis=0)), "strength": fit.strength / (~out).mean()}
    rest = fit_kernel(
        X[~out], y[~out], kernel="laplacian", standardize=False, intercept=intercept, **settings
    )
    expected = (y - rest.predict(X))[held.sites.rows.positions]
    assert rms(held.residuals - expected) < 0.1 * rms(expected)


def test_a_few_near_copies_change_little():
    X, y, new = sample(150, 3)
    fit = fit_kernel(np.vstack([X, X[:20] + 1e-5]), np.append(y, y[:20] + 1e-4))
    assert rms(fit.predict(new) - fit_kernel(X, y).predict(new)) < 0.05


@pytest.mark.parametrize("seed", range(8))
def test_one_outlier_leaves_the_bandwidth_alone(seed):
    X, y, _ = sample(80, 1, seed)
    spoilt = fit_kernel(X, y + 10 * (np.arange(80) == 0))
    assert 0.7 < spoilt.bandwidth / fit_kernel(X[1:], y[1:]).bandwidth < 1.4
    assert 0 in spoilt.outliers()["row"]


@pytest.mark.parametrize(("share", "size"), [(0.2, 9), (0.01, 1e9)])
@pytest.mark.parametrize("loss", ["huber", "l1"])
def test_a_robust_loss_resists_outliers(loss, share, size):
    X, y, new = sample(200, 2)
    count = int(share * len(y))
    y[:count] += size * (-1) ** np.arange(count)
    fit = fit_kernel(X, y, loss=loss)
    assert rms(fit.predict(new) - wave(new)) < 0.2
    assert fit.outliers()["row"][:count].to_list() == list(range(count))
    assert len(fit.outliers()) <= count + 1


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_narrow_peak_is_no_outlier(loss):
    x = np.linspace(0, 1, 250)
    peak = 5 * np.exp(-np.square((x - 0.5) / 0.012))
    fit = fit_kernel(x, peak + 0.05 * np.random.default_rng(0).standard_normal(250), loss=loss)
    assert np.abs(fit.predict(x) - peak).max() < 0.25


def test_a_quantile_follows_a_spread_that_the_mean_does_not_show():
    rng, new = np.random.default_rng(0), np.linspace(0.02, 0.98, 50)
    x = rng.random(400)
    fit = fit_kernel(x, (1.2 + np.sin(6 * x)) * rng.standard_normal(400), loss="q0.9")
    assert rms(fit.predict(new) - 1.2816 * (1.2 + np.sin(6 * new))) < 0.4


@pytest.mark.parametrize("loss", ["huber", "q0.8", "l1.5", "e0.8"])
def test_tuning_under_any_loss_follows_units_and_order(loss):
    X, y, new = sample(90, 2)
    moved = fit_kernel(1e5 * X[::-1, ::-1] + 7, 1e-9 * (y[::-1] + 3), loss=loss)
    expected = fit_kernel(X, y, loss=loss).predict(new)
    assert 1e9 * moved.predict(1e5 * new[:, ::-1] + 7) - 3 == pytest.approx(expected, abs=1e-5)


def test_the_reported_error_allows_for_the_tuning():
    reported, true = [], []
    for seed in range(12):
        X, y, new = sample(50, 8, seed)
        fit = fit_kernel(X, y)
        reported.append(fit.tuning.score)
        true.append(np.hypot(0.3, rms(fit.predict(new) - wave(new))))
    assert 0.9 < np.mean(reported) / np.mean(true) < 1.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mm"}, "needs a convex loss"),
        ({"bandwidth": [1, 2, 3]}, 'one for each of "x0"'),
        ({"bandwidth": {"x0": 1, "z": 2}}, 'one for each of "x0"'),
        ({"bandwidth": [1, 0]}, "positive numbers"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(PhifitError, match=message):
        fit_kernel(*sample(20, 2)[:2], **options)


def test_an_equation_is_refused():
    with pytest.raises(PhifitError, match="no equation"):
        fit_kernel("y = a*x", phifit.example("lecture"))


@pytest.mark.parametrize("shared", [True, False])
def test_overlapping_clumps_count_as_one_row_only_if_they_share_noise(shared):
    rng, new = np.random.default_rng(3), np.linspace(0, 1, 500)
    x = np.repeat(rng.random(150), 2) + 0.001 * rng.standard_normal(300)

    def truth(x):
        return 3 * np.sin(7 * x) + (not shared) * np.sin(150 * x)

    y = truth(x) + shared * np.repeat(rng.standard_normal(150), 2) + 0.1 * rng.standard_normal(300)
    assert rms(fit_kernel(x, y).predict(new) - truth(new)) < 0.3


@pytest.mark.parametrize("even", [True, False])
def test_a_random_walk_is_not_taken_for_clumps(even):
    errors = []
    for rng in map(np.random.default_rng, range(30)):
        x = np.linspace(0, 1, 100) if even else np.sort(rng.random(100))
        walk = 5 * np.cumsum(rng.standard_normal(100) * np.sqrt(np.diff(x, prepend=0)))
        errors.append(rms(fit_kernel(x, walk + 0.1 * rng.standard_normal(100)).predict(x) - walk))
    assert np.count_nonzero(np.array(errors) > 0.3) <= 1


def with_levels():
    x, y, _ = sample(90, 1)
    g = np.arange(90) % 3
    return {"x": x[:, 0], "g": np.array(["a", "b", "c"])[g], "y": y + np.array([1.0, 0.0, -0.3])[g]}


@pytest.mark.parametrize("options", [{}, {"kernel": "polynomial"}, {"bandwidth": 1, "loss": "huber"}])
@pytest.mark.parametrize("terms", ["x + {}", "x * {}"])
def test_the_reference_level_does_not_matter(terms, options):
    formulas = ("y ~ " + terms.format(f'C(g, reference="{level}")') for level in "ac")
    first, second = (fit_kernel(formula, with_levels(), **options) for formula in formulas)
    np.testing.assert_allclose(first.fitted, second.fitted, atol=1e-6)


@pytest.mark.parametrize("bandwidth", [[1, 2, 3], {"x": 1, "g[T.b]": 2, "g[T.c]": 3}])
def test_bandwidths_that_leave_out_a_level_make_it_the_reference(bandwidth):
    data = with_levels()
    X = np.column_stack([data["x"], data["g"] == "b", data["g"] == "c"])
    expected = fit_kernel(X, data["y"], bandwidth=[1, 2, 3], strength=0.01)
    fit = fit_kernel("y ~ x + g", data, bandwidth=bandwidth, strength=0.01)
    np.testing.assert_allclose(fit.fitted, expected.fitted, atol=1e-9)
