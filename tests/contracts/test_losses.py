"""What every loss must do, alone and with whatever penalty or constraint it takes."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.errors import OptionError
from phifit.losses.registry import EXAMPLES, as_loss
from phifit.solvers.choose import check_supported

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(201, 3))
Y = 4 + X @ [1, 2, 3] + RNG.standard_t(5, 201)
EXTRAS = {
    "plain": {},
    "lasso": {"penalty": phifit.Lasso(0.05)},
    "ridge": {"penalty": phifit.Ridge(0.05)},
    "slack": {"constraints": ("x0 >= 0",)},
    "binding": {"constraints": ("x1 <= 0",)},
}
#: Losses that are meant to follow a wild y. Any other must not.
FOLLOW_WILD_VALUES = {"l2", "linf"}


def supported():
    for loss in map(as_loss, EXAMPLES):
        for name, extra in EXTRAS.items():
            try:
                check_supported(loss, extra.get("penalty"), extra.get("constraints", ()), "auto")
            except OptionError:
                continue
            yield pytest.param(loss, name, id=f"{loss.name}-{name}")


CASES = list(supported())
every_case = pytest.mark.parametrize(("loss", "extra"), CASES)


def coef(loss, extra, *data, **options):
    return phifit.fit(*data, loss=loss, se=None, **EXTRAS[extra] | options).coef


@cache
def usual(loss, extra):
    return coef(loss, extra, X, Y)


def assert_same(found, expected):
    assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@every_case
def test_a_shift_moves_only_the_intercept(loss, extra):
    shift = np.array([1e5, -300, 0.5])
    found = coef(loss, extra, X + shift, Y - 1e6)
    assert_same([found[0] + found[1:] @ shift + 1e6, *found[1:]], usual(loss, extra))


@every_case
def test_coefficients_follow_the_units_of_the_columns(loss, extra):
    units = np.array([1e-12, 3.0, 1e15])
    assert_same(coef(loss, extra, X * units, Y) * [1, *units], usual(loss, extra))


@every_case
@pytest.mark.parametrize("unit", [1e-15, 1e12])
def test_coefficients_follow_the_unit_of_y(loss, extra, unit):
    options = {}
    if penalty := EXTRAS[extra].get("penalty"):
        # The strength has the unit of the loss over that of the penalty.
        objectives = [phifit.fit(X, Y * k, loss=loss, se=None).objective for k in (1, 2)]
        degree = 2 if objectives[1] > 3 * objectives[0] else 1
        options["penalty"] = type(penalty)(penalty.strength * unit ** (degree - 2 + penalty.l1_ratio))
    assert_same(coef(loss, extra, X, Y * unit, **options) / unit, usual(loss, extra))


@every_case
def test_the_order_of_the_rows_does_not_matter(loss, extra):
    order = np.argsort(Y)
    assert_same(coef(loss, extra, X[order], Y[order]), usual(loss, extra))


@every_case
def test_counts_are_repeated_rows(loss, extra):
    counts = np.random.default_rng(1).integers(0, 4, len(Y))
    counts[0] += counts.sum() % 10 in (0, 2, 4, 5, 6, 8)  # so that no quantile falls between two rows
    repeated = coef(loss, extra, X.repeat(counts, axis=0), Y.repeat(counts))
    assert_same(coef(loss, extra, X, Y, counts=counts), repeated)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    for k, part in enumerate(np.split(np.c_[X, Y], [1, 3, 70])):
        np.savetxt(folder / f"{k}.csv", part, delimiter=",", header="x0,x1,x2,y", comments="")
    return str(folder / "*.csv")


@every_case
def test_rows_may_come_in_blocks(loss, extra, blocks):
    assert_same(coef(loss, extra, "y ~ x0 + x1 + x2", blocks), usual(loss, extra))


@pytest.mark.parametrize(("loss", "extra"), [c for c in CASES if c.values[0].name not in FOLLOW_WILD_VALUES])
@pytest.mark.parametrize("wild", [1e20, -9.96921e36])
def test_a_wild_y_is_no_worse_than_an_outlier(loss, extra, wild):
    mild, found = (
        coef(loss, extra, X, np.r_[Y[:5], value, Y[6:]]) for value in (np.copysign(1e3, wild), wild)
    )
    assert_same(found, mild)
