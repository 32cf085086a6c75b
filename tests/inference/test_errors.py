"""Sandwich and bootstrap errors against their definitions, and where they degenerate."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit import Lasso, PhifitError

SANDWICHES = ["HC0", "HC1", "HC2", "HC3"]


def sample(n, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return rng, X, 1 + X.sum(axis=1) + np.exp(X[:, 0] / 2) * rng.standard_normal(n)


def by_definition(X, y, w, method, groups=None):
    phi = np.column_stack([np.ones(len(y)), X]) * np.sqrt(w)[:, None]
    n, p = phi.shape
    inverse = np.linalg.pinv(phi)
    r = y * np.sqrt(w) - phi @ (inverse @ (y * np.sqrt(w)))
    if groups is not None:
        _, index = np.unique(groups, return_inverse=True)
        sums = np.array([np.bincount(index, row) for row in inverse * r])
        return sums @ sums.T * sums.shape[1] / (sums.shape[1] - 1) * (n - 1) / (n - p)
    free = 1 - np.einsum("ij,ji->i", phi, inverse)
    factor = {"HC0": 1, "HC1": n / (n - p), "HC2": 1 / free, "HC3": 1 / free**2}[method]
    return (inverse * r**2 * factor) @ inverse.T


def assert_same_covariance(actual, expected, tolerance=1e-9):
    sizes = np.sqrt(expected.diagonal())
    assert_allclose(actual / np.outer(sizes, sizes), expected / np.outer(sizes, sizes), 0, tolerance)


@pytest.mark.parametrize("method", SANDWICHES)
def test_sandwich_over_many_blocks(method):
    rng, X, y = sample(70_000)
    w = rng.uniform(0.1, 3, len(y))
    assert_same_covariance(phifit.fit(X, y, weights=w, se=method).cov, by_definition(X, y, w, method))


@pytest.mark.parametrize("spell", [lambda g: g, lambda g: g * -0.5, lambda g: g.astype(str)])
@pytest.mark.parametrize("clusters", [50, 40_000])
def test_clusters_that_span_blocks(spell, clusters):
    rng, X, y = sample(150_000)
    groups, w = rng.integers(0, clusters, len(y)), rng.uniform(0.1, 3, len(y))
    fit = phifit.fit(X, y, weights=w, cluster=spell(groups))
    assert_same_covariance(fit.cov, by_definition(X, y, w, "CR1", groups))


@pytest.mark.parametrize("method", [*SANDWICHES, "CR1"])
def test_sparse_columns_and_counts_as_repeated_rows(method):
    rng, X, y = sample(300)
    X = np.column_stack([X, rng.integers(0, 4, (300, 1)) == np.arange(1, 4)])
    counts, w, groups = rng.integers(0, 4, 300), rng.uniform(0.5, 2, 300), rng.integers(0, 40, 300)
    at, clustered = np.repeat(np.arange(300), counts), method == "CR1"
    options = {"cluster": groups} if clustered else {}
    fit = phifit.fit(scipy.sparse.csr_array(X), y, weights=w, counts=counts, se=method, **options)
    assert_same_covariance(
        fit.cov, by_definition(X[at], y[at], w[at], method, groups[at] if clustered else None)
    )


@pytest.mark.parametrize("method", ["HC3", "CR1", "bootstrap"])
def test_nearly_collinear_and_shifted_columns_keep_their_digits(method):
    rng, X, y = sample(200, 2)
    X = np.round(X * 1024) / 1024
    options = {"se": method, "cluster": rng.integers(0, 40, 200) if method == "CR1" else None}
    plain = phifit.fit(X, y, **options)
    awkward = phifit.fit(np.column_stack([X[:, 0] + 1.7e9, X[:, 0] + X[:, 1] * 2.0**-14]), y, **options)
    assert_allclose(awkward.se[2] * 2.0**-14, plain.se[2], 1e-7)


@pytest.mark.parametrize("method", ["classical", "HC3", "CR1", "bootstrap"])
def test_several_responses_are_each_their_own(method):
    rng, X, y = sample(100)
    Y = np.column_stack([y, rng.standard_normal(100)])
    options = {"se": method, "cluster": rng.integers(0, 35, 100) if method == "CR1" else None}
    both = phifit.fit(X, Y, **options)
    for k in range(2):
        alone = phifit.fit(X, Y[:, k], **options)
        assert_allclose(both.table().filter(response=k)["p_value"], alone.table()["p_value"], 1e-8)
        assert {name: np.broadcast_to(v, 2)[k] for name, v in both.stats().items()} == pytest.approx(
            alone.stats()
        )
    for refused in both.rows, lambda: both.interval(X), lambda: both.test("x0 = 0"), lambda: both.inverse(1):
        with pytest.raises(PhifitError, match="one response at a time"):
            refused()


def test_bootstrap_agrees_with_the_sandwich_and_repeats():
    _, X, y = sample(50_000)
    fit = phifit.fit(X, y, se="bootstrap")
    assert_allclose(fit.se, phifit.fit(X, y, se="HC1").se, 0.2)
    assert_array_equal(fit.se, phifit.fit(X, y, se="bootstrap", threads=1).se)
    assert (fit.se != phifit.fit(X, y, se="bootstrap", seed=1).se).all()


def test_bootstrap_in_one_sweep_is_the_bootstrap_by_refitting():
    _, X, y = sample(80)
    loose = phifit.fit(X, y, se="bootstrap", constraints="x0 <= 1000")
    assert_allclose(loose.se, phifit.fit(X, y, se="bootstrap").se, 1e-7)


@pytest.mark.parametrize("count", [0.25, 9])
def test_bootstrap_counts_are_repeated_rows(count):
    _, X, y = sample(2000)
    fit = phifit.fit(X, y, counts=np.full(2000, count), se="bootstrap")
    assert_allclose(fit.se, phifit.fit(X, y, se="HC1").se / np.sqrt(count), 0.2)


@pytest.mark.parametrize("loss", ["l2", "q0.7", "huber", "mm"])
def test_bootstrap_by_cluster_sees_through_copies(loss):
    _, X, y = sample(300, 1)
    once = phifit.fit(X, y, loss=loss, se="bootstrap")
    at = np.repeat(np.arange(300), 4)
    copied = phifit.fit(X[at], y[at], loss=loss, se="bootstrap", cluster=at.astype(str))
    assert_allclose(copied.se, once.se, 0.3)


@pytest.mark.parametrize("options", [{"penalty": Lasso(0.1)}, {"constraints": "x0 <= 0.5"}, {"loss": "linf"}])
def test_no_tests_where_they_do_not_hold(options):
    _, X, y = sample(60)
    assert phifit.fit(X, y, **options).table().columns == ["term", "estimate"]
    fit = phifit.fit(X, y, se="bootstrap", **options)
    assert fit.table().columns == ["term", "estimate", "se"]
    assert not {"f", "aic"} & fit.stats().keys()
    with pytest.raises(PhifitError, match="no tests or intervals"):
        fit.interval(X)


def test_a_constraint_that_does_not_bind_changes_nothing():
    _, X, y = sample(60)
    assert_allclose(phifit.fit(X, y, constraints="x0 >= 0").se, phifit.fit(X, y).se, 1e-10)
    assert '"x0 <= 0"' in " ".join(phifit.fit(X, y, constraints=["x1 >= 0", "x0 <= 0"]).notes)


def test_a_descent_that_stopped_short_has_no_errors():
    _, X, y = sample(60)
    fit = phifit.fit(X, y, solver=phifit.GradientDescent(step=1e-4, iterations=5))
    assert fit.se is None
    assert "stopped short" in " ".join(fit.notes)
    assert_allclose(phifit.fit(X, y, solver="gd").se, phifit.fit(X, y).se, 1e-6)


@pytest.mark.parametrize("method", ["HC0", "HC3"])
def test_a_row_of_leverage_one_takes_the_average_spread(method):
    data = {"g": ["a"] * 5 + ["b"], "y": [1, 2, 3, 4, 5, 10]}
    fit = phifit.fit("y ~ g - 1", data, se=method)
    assert_allclose(fit.se[1], np.sqrt(2.5))
    assert "1 row has leverage 1" in " ".join(fit.notes)


@pytest.mark.parametrize("se", ["auto", "bootstrap"])
@pytest.mark.parametrize(
    ("formula", "cluster", "words"),
    [
        ("y ~ x", "one", "one cluster"),
        ("y ~ g", "g", "no standard errors"),
        ("y ~ poly(x, 5)", None, "no rows are left"),
    ],
)
def test_degenerate_errors_are_withheld(formula, cluster, words, se):
    data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 7], "g": list("aabbcc"), "one": [1] * 6}
    fit = phifit.fit(formula, data, cluster=cluster, se=se)
    assert fit.se is None
    assert words in " ".join(fit.notes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"se": "HC33"}, 'Did you mean "HC3"'),
        ({"se": True}, "no method"),
        ({"se": "nid"}, 'for the loss "l2"'),
        ({"se": "HC3", "loss": "l1"}, 'for the loss "l1"'),
        ({"se": "rlm", "loss": "mm"}, "lmrob"),
        ({"se": "CR1"}, "cluster="),
        ({"se": "HC1", "cluster": "g"}, "independent"),
        ({"se": None, "cluster": "g"}, "change nothing"),
        ({"loss": "linf", "cluster": "g"}, "change nothing"),
        ({"se": "classical", "penalty": Lasso(0.1)}, "penalty biases"),
    ],
)
def test_refusals_come_before_any_work(options, words):
    with pytest.raises(PhifitError, match=words):
        phifit.fit("y ~ x", "no such file.csv", **options)


@pytest.mark.parametrize("loss", ["q0.7", "huber", "mm"])
def test_bootstrap_measures_the_spread_over_fresh_samples(loss):
    fresh = [phifit.fit(*sample(400, 1, seed)[1:], loss=loss, se=None).coef for seed in range(150)]
    errors = [phifit.fit(*sample(400, 1, seed)[1:], loss=loss, se="bootstrap").se for seed in range(3)]
    assert_allclose(np.mean(errors, axis=0), np.std(fresh, axis=0), 0.35)
