"""What the data does not determine is NaN and named; inputs far from 0 are fitted rightly or refused."""

import numpy as np
import pytest
from numpy import exp
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit.errors import DataError

X = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, X.size)


def warned(text, data, code, terms, **options):
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(text, data, **options)
    assert [note.fields["terms"] for note in fit.notes if note.code == code] == [terms]
    assert_array_equal(np.isnan(fit.coef), np.isin(fit.names, terms))
    assert fit.aliased == terms
    return fit


@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
def test_a_product_of_parameters_is_named_and_leaves_the_others_alone(loss):
    data = {"x": X, "y": 3 * exp(-X / 2) + 1 + NOISE}
    fit = warned("y = a*b*exp(-k*x) + c", data, "inseparable", ("a", "b"), loss=loss)
    plain = phifit.fit("y = a*exp(-k*x) + c", data, loss=loss)
    assert_allclose([fit.coef[2:], fit.se[2:]], [plain.coef[1:], plain.se[1:]], 1e-6)
    assert_allclose(fit.predict({"x": [0.1, 20]}), plain.predict({"x": [0.1, 20]}), 1e-6)


def test_a_constraint_separates_them():
    data = {"x": X, "y": 3 * exp(-X / 2) + NOISE}
    fit, plain = (
        phifit.fit("y = a*b*exp(-k*x)", data, constraints="a == 2"),
        phifit.fit("y = a*exp(-k*x)", data),
    )
    assert_allclose([fit.coef[1:] * [2, 1], fit.se[1:] * [2, 1]], [plain.coef, plain.se], 1e-8)


def test_two_doses_do_not_determine_the_curve_between_them():
    data = {"x": [0, 0, 0, 1, 1, 1.0], "y": [1, 1.1, 0.9, 2, 2.1, 1.9]}
    fit = warned("y = exponential(x)", data, "inseparable", ("amplitude", "rate", "offset"))
    with pytest.warns(phifit.PhifitWarning):
        assert_allclose(fit.predict({"x": [0, 0.5, 1]}), [1, np.nan, 2])


@pytest.mark.parametrize("loss", ["l2", "l1", "huber"])
def test_a_curve_that_never_saturates_has_no_maximum_but_predicts_as_its_limit(loss, tmp_path):
    data = {"x": X, "y": 2 * X + 0.02 * X**2 + NOISE}
    fit = warned(
        "y = michaelis_menten(x)", data, "no_finite_optimum", ("vmax", "km"), loss=loss, constraints="km >= 0"
    )
    fit.save(tmp_path / "m.json")
    new = {"x": [0.3, 9.9]}
    for model in fit, phifit.load(tmp_path / "m.json"):
        assert_allclose(model.predict(new), phifit.fit("y ~ x - 1", data, loss=loss).predict(new), 1e-5)
        assert np.isnan(model.table().drop("term").to_numpy()).all()


def test_a_peak_that_a_bound_removes_has_no_place():
    data = {"x": X, "y": -1 - X}
    warned("y = gaussian(x)", data, "inseparable", ("centre", "width"), constraints="height >= 0")


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"loss": "huber"}])
def test_a_curve_that_is_no_better_than_a_constant_has_no_finite_interval(options):
    data = {"x": X, "y": 0.03 * exp(-X / 3) + 0.05 * (-1) ** np.arange(40) * np.sin(np.pi * X / 10)}
    table = phifit.fit("y = exponential(x)", data, **options).table().filter(term="rate")
    assert_array_equal(np.isfinite([table[name][0] for name in ("estimate", "lower", "upper")]), [1, 0, 0])


@pytest.mark.parametrize("loss", ["l1", "huber", "mm"])
def test_a_wild_value_counts_as_any_other_outlier(loss):
    data = [{"x": X, "y": 3 * exp(-X / 2) + NOISE + far * (np.arange(40) == 7)} for far in (5, 1e30)]
    near, wild = (phifit.fit("y = exponential(x)", one, loss=loss) for one in data)
    assert_allclose(wild.coef, near.coef, 1e-7)
    assert np.isfinite(wild.table()["upper"].to_numpy()).all()
    assert wild.outliers()["row"].to_list() == [7]


def test_a_step_has_a_height_but_no_steepness():
    y = np.where(X > 5, 3.0, 0.0) + np.where(np.abs(X - 5) < 0.2, 0.2 * np.sign(X - 5), NOISE)
    fit = warned("y = logistic(x)", {"x": X, "y": y}, "no_finite_optimum", ("rate", "centre"))
    assert_allclose(fit.coef[0], y[X > 5].mean())


def test_a_straight_line_is_no_exponential():
    warned(
        "y = exponential(x)", {"x": X, "y": 2 * X + 1}, "no_finite_optimum", ("amplitude", "rate", "offset")
    )


@pytest.mark.parametrize("loss", ["l2", "l1", "huber", "mm", "linf"])
def test_an_exact_peak_at_zero_is_determined_and_has_no_outliers(loss):
    fit = phifit.fit("y = gaussian(x)", {"x": X - 5, "y": 2 * exp(-0.5 * (X - 5) ** 2)}, loss=loss)
    assert_allclose(fit.coef, [2, 0, 1], atol=1e-12)
    assert len(fit.outliers()) == 0


def test_a_rival_is_named_only_if_it_is_about_as_good():
    for height, expected in (0.99, [2.0]), (0.3, []):
        y = height * exp(-2 * (X - 2) ** 2) + exp(-2 * (X - 8) ** 2)
        fit = phifit.fit("y = gaussian(x)", {"x": X, "y": y})
        rivals = [note.fields["values"]["centre"] for note in fit.notes if note.code == "rival_optimum"]
        assert_allclose([fit.coef[1], *rivals], [8, *expected], 1e-3)


def test_an_optimum_on_the_edge_of_the_domain_has_a_value_but_no_error():
    y = 2 * np.sqrt(X) + NOISE - 0.5 * (X == 0)
    fit = phifit.fit("y = a*sqrt(x - b)", {"x": X, "y": y})
    assert_allclose(fit.coef, [np.sqrt(X) @ y / X.sum(), 0], atol=1e-9)
    assert "domain_edge" in [note.code for note in fit.notes]
    assert_array_equal(np.isnan(fit.se), [False, True])


def test_a_row_outside_the_domain_is_named():
    with pytest.raises(DataError, match="row 0") as caught:
        phifit.fit("y = a*log(x - 1) + b", {"x": X, "y": X})
    assert caught.value.code == "undefined_value"


@pytest.mark.parametrize(
    ("right", "y", "origin"),
    [
        ("a*exp(-b*x) + c", 3 * exp(-X / 10) + 1, 2000),
        ("sine(x)", np.sin(2 * X + 1), 1.7e9),
        ("gaussian(x)", exp(-((X - 4) ** 2)), 1.7e9),
        ("a/(1 + exp(b - c*x))", 2 / (1 + exp(5 - X)), 1.7e9),
    ],
)
@pytest.mark.parametrize("loss", ["l2", "l1"])
def test_the_curve_does_not_depend_on_where_time_starts(right, y, origin, loss):
    x = X + origin
    far, near = (phifit.fit(f"y = {right}", {"x": t, "y": y + NOISE / 5}, loss=loss) for t in (x, x - origin))
    assert_allclose(far.predict({"x": x + 0.125}), near.predict({"x": x - origin + 0.125}), atol=1e-5)
    assert np.isfinite(far.coef).all()


def test_a_decay_in_unix_time_is_refused_with_a_remedy_that_works():
    data = {"t": 1.7e9 + 3600 * X, "y": 3 * exp(-X / 2) + 1}
    with pytest.raises(DataError, match=r"Write \(t - 1700000000\)"):
        phifit.fit("y = a*exp(-b*t) + c", data)
    assert_allclose(phifit.fit("y = a*exp(-b*(t - 1700000000)) + c", data).coef, [3, 1 / 7200, 1], 1e-8)


def test_a_steep_rise_at_the_end_of_a_long_record_is_refused_with_its_origin():
    t = np.arange(1001.0)
    with pytest.raises(DataError, match=r"Write \(t - 1000\)"):
        phifit.fit("y = a*exp(b*t) + c", {"t": t, "y": 3 * exp((t - 1000) / 2) + 1})


@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
@pytest.mark.parametrize(
    ("curve", "y"), [("michaelis_menten", 2 * X), ("exponential", 1 + 2 * X), ("sine", 1 + X**2)]
)
def test_what_the_search_leaves_of_an_exact_limit_is_no_pattern(curve, y, loss):
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit(f"y = {curve}(x)", {"x": X, "y": y}, loss=loss)
    assert not fit.check()


def test_a_misfit_beside_a_limit_is_still_noted():
    with pytest.warns(phifit.PhifitWarning):
        fit = phifit.fit("y = exponential(x)", {"x": X, "y": X + 0.1 * np.cos(4 * np.pi * X / 10) * (X - 5)})
    assert "wrong_shape" in [note.code for note in fit.check()]
