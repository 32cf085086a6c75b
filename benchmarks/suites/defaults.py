"""The calls that users make by default, so with standard errors, beside peers that mostly skip them."""

from functools import partial

from harness import Case, linear_data
from suites import quantile, robust, rolling

import phifit


def by_default(contenders, data, loss):
    """The peers that `contenders` has, and our default call on the same data."""
    X, y = data()

    def ours():
        fit = phifit.fit(X, y, loss=loss)
        return fit.coef if fit.se is not None else None

    return ours, contenders()[1]


def median(X, y, tau):
    return by_default(partial(quantile.one_level, X, y, tau), lambda: (X, y), "l1")


def windows(rows):
    X, y = linear_data(rows, rolling.COLUMNS)

    def ours():
        fits = phifit.fit_rolling(X, y, window=rolling.WINDOW)
        return fits.coef if fits.se is not None else None

    return ours, rolling.coefficients(rows)[1]


def cases():
    yield quantile.case("L1, 1M×10", partial(quantile.gaussian, 10**6, 10, 0.5), median, 2)
    for name, n, peers, tolerance in (
        ("Huber, 1M×10", 10**6, robust.huber, robust.HUBER_TOLERANCE),
        ("MM, 100k×10", 10**5, robust.mm, robust.MM_TOLERANCE),
    ):
        make = partial(by_default, partial(peers, n, 10), partial(robust.contaminated, n, 10), peers.__name__)
        yield Case(name, make, 2, tolerance)
    yield Case("Window of 250, 1M×5", partial(windows, 10**6), score=rolling.full_windows)
