"""Where many fits are equally close, the penalty decides among them however faint it is, or a tie is said."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array

import phifit
from phifit import ElasticNet, Huber, Lasso, Ridge
from phifit.solvers.least_squares import rooted

LOSSES = ["l2", "huber", Huber(scale="mad"), Huber(scale=1.0)]


def wide(size, width, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((size, width)) * rng.lognormal(size=width) + 2
    return X, X[:, :3] @ [1, 2, 3] + rng.standard_normal(size)


def interpolant(X, y, penalty):
    """The standardised slopes of least penalty among the least-squares fits."""
    left, values, right = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0), full_matrices=False)
    real = values > 1e-9
    target = (y @ left)[real] / values[real]
    if penalty is Ridge:
        return target @ right[real]
    parts = linprog(np.ones(2 * X.shape[1]), A_eq=np.c_[right[real], -right[real]], b_eq=target).x
    return np.subtract(*np.split(parts, 2))


@pytest.mark.parametrize("strength", [1e-12, 1e-14, 1e-40])
@pytest.mark.parametrize("penalty", [Lasso, Ridge])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("shape", [(40, 200), (20, 60)])
def test_a_faint_penalty_picks_its_own_interpolant(shape, loss, penalty, strength):
    X, y = wide(*shape)
    fit, expected = phifit.fit(X, y, loss=loss, penalty=penalty(strength)), interpolant(X, y, penalty)
    np.testing.assert_allclose(fit.coef[1:] * X.std(axis=0), expected, atol=1e-8)
    np.testing.assert_array_equal(fit.coef[1:] == 0, expected == 0)
    assert fit.solution.unique


@pytest.mark.parametrize("penalty", [Lasso, Ridge])
@pytest.mark.parametrize("width", [60, 300])
def test_repeated_rows_that_disagree_do_not_drown_a_faint_penalty(width, penalty):
    X, y = wide(15, width)
    X[1], y[1] = X[0], y[0] + 0.1
    fit = phifit.fit(X, y, penalty=penalty(1e-14))
    np.testing.assert_allclose(fit.coef[1:] * X.std(axis=0), interpolant(X, y, penalty), atol=1e-9)
    # At a scale of 0, Huber's loss is the same anywhere between the two.
    ends = [interpolant(X, np.r_[end, end, y[2:]], penalty) for end in y[:2]]
    best = min(ends, key=lambda slopes: np.linalg.norm(slopes, 1 if penalty is Lasso else 2))
    fit = phifit.fit(X, y, loss="huber", penalty=penalty(1e-14))
    np.testing.assert_allclose(fit.coef[1:] * X.std(axis=0), best, atol=1e-8)


def test_a_close_fit_of_more_than_the_least_penalty_is_refused(monkeypatch):
    X, y = wide(20, 60)
    monkeypatch.setattr(
        rooted, "solve_active_set", lambda root, target, *_: (np.linalg.lstsq(root, target)[0], 0)
    )
    with pytest.raises(phifit.PhifitError, match="missed its optimum"):
        phifit.fit(X, y, penalty=Lasso(1e-13))


@pytest.mark.parametrize("strength", [0.05, 1e-13])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize("shape", [(60, 5), (12, 300)])
def test_a_lasso_on_a_repeated_column_says_that_it_ties(shape, loss, strength):
    X, y = wide(*shape)
    alone = phifit.fit(X, y, loss=loss, penalty=Lasso(strength))
    X = np.c_[X, -2 * X[:, np.abs(alone.coef[1:]).argmax()]]
    twice, net = (phifit.fit(X, y, loss=loss, penalty=kind(strength)) for kind in (Lasso, ElasticNet))
    assert (alone.solution.unique, twice.solution.unique, net.solution.unique) == (True, False, True)
    assert any("not unique" in note for note in twice.notes)


@pytest.mark.parametrize("seed", [151, 164, 178, 240, 243])
def test_empty_cells_that_share_a_constraint_leave_huber_a_fit(seed):
    rng = np.random.default_rng(seed)
    data = {"g": rng.choice(list("abc"), 12), "h": rng.choice(list("uvw"), 12)}
    data |= {"x": rng.standard_normal(12), "y": rng.standard_normal(12)}
    fit = phifit.fit("y ~ g:h + x", data, loss="huber", constraints="sum(slopes) == 0")
    assert abs(fit.coef[1:].sum()) <= 1e-9 * np.abs(fit.coef).sum()
    assert fit.solution.gap < 1e-9
    assert fit.solution.unique is False


@pytest.mark.parametrize(
    ("loss", "penalty", "constraints"),
    [
        *[(Huber(scale=0.5), kind(0.1), None) for kind in (Ridge, Lasso, ElasticNet)],
        (Huber(scale=0.5), Ridge(1e4), None),
        ("l2", ElasticNet(1.0, 0.001), None),
        ("l2", Ridge(0.1), "slopes >= 0"),
    ],
)
def test_very_many_columns_meet_the_conditions_of_optimality(loss, penalty, constraints):
    X, y = wide(20, 25_000)
    fit = phifit.fit(X, y, loss=loss, penalty=penalty, constraints=constraints)
    residuals, slopes = y - fit.predict(X), fit.coef[1:] * X.std(axis=0)
    scores = residuals if loss == "l2" else np.clip(residuals / 0.5, -1.345, 1.345)
    l1 = penalty.strength * penalty.l1_ratio
    pull = scores @ (X / X.std(axis=0)) / 20 - (penalty.strength - l1) * slopes
    np.testing.assert_allclose(pull[slopes != 0], l1 * np.sign(slopes[slopes != 0]), atol=1e-9)
    assert ((pull if constraints else np.abs(pull))[slopes == 0] <= l1 + 1e-9).all()


def test_mostly_zero_responses_do_not_stall_a_growing_working_set():
    X, y = wide(12, 220)[0], np.r_[2.0, -2.0, np.zeros(10)]
    fit = phifit.fit(X, y, loss="huber", penalty=Lasso(1e-3))
    np.testing.assert_allclose(fit.coef[1:] * X.std(axis=0), interpolant(X, y, Lasso), atol=1e-8)


@pytest.mark.parametrize("penalty", [Lasso(0.05), Ridge(0.05)], ids=str)
def test_thousands_of_empty_columns_change_nothing(penalty):
    X, y = wide(20, 30)
    padded = phifit.fit(csr_array(np.c_[X, np.zeros((20, 40_000))]), y, penalty=penalty)
    np.testing.assert_allclose(padded.coef[:31], phifit.fit(X, y, penalty=penalty).coef, atol=1e-9)
    assert not padded.coef[31:].any()


@pytest.mark.parametrize("seed", range(12))
def test_an_elastic_net_shares_each_effect_among_many_copies_of_a_column(seed):
    """With m copies of each column, it is the net on one copy of each with a ridge m times lighter."""
    rng, copies, l1, l2 = np.random.default_rng(seed), 75, 1e-3, 1e-4
    X = rng.standard_normal((30, 20))
    y = X.sum(axis=1) + rng.standard_normal(30)
    fits = [
        phifit.fit(X.repeat(m, axis=1), y, penalty=phifit.ElasticNet(l1 + ridge, l1 / (l1 + ridge)))
        for m, ridge in ((copies, l2), (1, l2 / copies))
    ]
    np.testing.assert_allclose(copies * fits[0].coef[1:], fits[1].coef[1:].repeat(copies), atol=1e-7)


@pytest.mark.parametrize("strength", [1e-5, 1e-8, 1e-11])
def test_a_crowded_elastic_net_fits_the_mean_of_repeated_rows(strength):
    rng = np.random.default_rng(9)
    X, y = rng.standard_normal((12, 900)), rng.standard_normal(12)
    X[1] = X[0]
    fitted = phifit.fit(X, y, penalty=phifit.ElasticNet(strength, 0.01)).predict(X)
    np.testing.assert_allclose(fitted, np.r_[[y[:2].mean()] * 2, y[2:]], atol=10 * strength)


@pytest.mark.parametrize("seed", range(4))
def test_far_out_rows_leave_a_crowded_elastic_net_its_optimum(seed):
    rng, l1, l2 = np.random.default_rng(seed), 3e-5, 5.7e-4
    X, y = rng.standard_normal((10, 600)), rng.standard_normal(10)
    X[:3] += 1e6
    y[:3] -= 30
    fit = phifit.fit(X, y, penalty=phifit.ElasticNet(l1 + l2, l1 / (l1 + l2)))
    slopes = fit.coef[1:] * X.std(axis=0)
    score = (y - fit.predict(X)) @ (X - X.mean(axis=0)) / X.std(axis=0) / 10
    np.testing.assert_allclose(l2 * slopes, score - score.clip(-l1, l1), atol=1e-11)
