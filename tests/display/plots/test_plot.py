import io
import pickle
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from matplotlib.collections import PathCollection, PolyCollection

import phifit
from phifit.display.pictures import PICTURES
from phifit.display.plot import save_plot
from phifit.display.plot_options import KINDS
from phifit.display.plots.canvas import COLOURS

HOUSES = pl.read_csv(phifit.example("houses"), try_parse_dates=True)
LECTURE = pl.read_csv(phifit.example("lecture"))


@pytest.fixture(autouse=True)
def _no_figures_left():
    yield
    plt.close("all")


def clouds(ax):
    return [np.asarray(one.get_offsets()) for one in ax.collections if isinstance(one, PathCollection)]


def bands(ax):
    return [one.get_paths()[0].vertices for one in ax.collections if isinstance(one, PolyCollection)]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def written(drawn):
    """The text that a reader sees."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        drawn.figure.savefig(buffer, format="svg")
    texts = ElementTree.fromstring(buffer.getvalue()).iter("{http://www.w3.org/2000/svg}text")
    return [(text.text or "").lstrip("\u200b") for text in texts]


def test_a_line_with_its_points_outliers_and_bands():
    fit = phifit.fit("y ~ x", LECTURE)
    ax = fit.plot(band="prediction", level=0.9)
    x, y = ax.lines[0].get_data()
    assert (x.min(), x.max()) == (0.1, 4.9)
    np.testing.assert_allclose(y, 709693 / 567560 + 23705 / 56756 * x)
    np.testing.assert_array_equal(clouds(ax)[0], LECTURE.to_numpy())
    np.testing.assert_array_equal(clouds(ax)[1], [[0.5, 3.9], [3.8, 0.3]])
    for band, kind in zip(bands(ax), ["prediction", "confidence"], strict=True):
        ends = fit.interval({"x": [4.9]}, kind, 0.9)
        assert set(band[band[:, 0] == 4.9, 1].round(9)) == {
            round(ends[end][0], 9) for end in ("lower", "upper")
        }


def test_each_category_has_its_own_line():
    ax = phifit.fit("price ~ area * district", HOUSES).plot(outliers=False)
    assert legend(ax) == ["centre", "north", "river", "95% confidence"]
    for line in ax.lines:
        own = HOUSES.filter(pl.col("district") == line.get_label())
        expected = np.polyval(np.polyfit(own["area"], own["price"], 1), line.get_xdata())
        np.testing.assert_allclose(line.get_ydata(), expected)


def test_categories_alone_show_their_means():
    ax = phifit.fit("price ~ district", HOUSES).plot()
    means = HOUSES.group_by("district").agg(pl.col("price").mean()).sort("district")
    assert [label.get_text() for label in ax.get_xticklabels()] == means["district"].to_list()
    np.testing.assert_allclose(ax.lines[0].get_ydata()[::3], means["price"])


def test_dates_are_dates_and_a_transformed_response_is_named():
    ax = phifit.fit("log(price) ~ sold", HOUSES).plot(back=False)
    assert {"2023", "2024", "log(price)"} <= set(written(ax))
    np.testing.assert_allclose(clouds(ax)[0][:, 1], np.log(HOUSES["price"]))


def test_two_inputs_give_a_surface_or_on_flat_axes_a_map():
    fit = phifit.fit("price ~ area + age", HOUSES)
    solid = fit.plot()
    assert (solid.name, solid.get_xlabel(), solid.get_zlabel()) == ("3d", "area", "price")
    flat = plt.subplots()[1]
    assert fit.plot(ax=flat) is flat
    np.testing.assert_array_equal(clouds(flat)[0], HOUSES["area", "age"].to_numpy())


def test_effect_panels_hold_partial_residuals_of_the_strongest_inputs():
    X = np.random.default_rng(0).normal(size=(80, 14))
    y = 3 * X[:, 13] + np.random.default_rng(1).normal(size=80)
    for matrix in X, scipy.sparse.csr_array(X):
        fit = phifit.fit(matrix, y)
        figure = fit.plot(outliers=False)
        ax = figure.axes[-1]
        assert len(figure.axes) == 9 and ax.get_xlabel() == "x13"
        x, heights = clouds(ax)[0].T
        np.testing.assert_allclose(
            heights - np.interp(x, *ax.lines[0].get_data()), y - fit.predict(X), atol=1e-9
        )
    assert fit.plot(ax=plt.subplots()[1], outliers=False).get_xlabel() == "x13"


def test_a_curve_has_a_gap_where_it_is_undefined():
    x = np.array([-3, -2, -1, 1, 2, 3.0])
    line = phifit.fit("y ~ sqrt(x**2 - 1)", {"x": x, "y": x**2}).plot().lines[0]
    np.testing.assert_array_equal(np.isnan(line.get_ydata()), np.abs(line.get_xdata()) < 1)


def test_several_fits_share_their_points_and_are_told_apart():
    fits = [phifit.fit("y ~ x", LECTURE[:13]), phifit.fit("y ~ x", LECTURE)]
    ax = phifit.plot(fits, outliers=False)
    assert legend(ax) == ["13 rows", "15 rows"] and len(clouds(ax)[0]) == 15
    for line, fit in zip(ax.lines, fits, strict=True):
        np.testing.assert_allclose(line.get_ydata(), fit.predict(line.get_xdata()))
    again = fits[1].plot(ax=fits[0].plot(), data=False)
    assert [line.get_color() for line in again.lines] == list(COLOURS[:2])


def test_a_comparison_rings_the_rows_that_make_the_losses_differ():
    ax = phifit.compare("y ~ x", LECTURE).plot()
    assert len(ax.lines) == 4
    np.testing.assert_array_equal(clouds(ax)[1], [[0.5, 3.9], [3.8, 0.3]])


def test_the_fan_and_the_coefficients_against_level():
    result = phifit.fit_quantiles("price ~ area", HOUSES, [0.1, 0.5, 0.9])
    lines = result.plot().lines
    curves = np.column_stack([line.get_ydata() for line in lines])
    np.testing.assert_allclose(curves, result.predict(lines[0].get_xdata()))
    slopes = result.plot("coefficients", terms="area").lines[0]
    np.testing.assert_array_equal(slopes.get_xydata(), np.column_stack([[0.1, 0.5, 0.9], result.coef[:, 1]]))


def test_groups_have_a_line_each():
    groups = phifit.fit_groups("price ~ area", HOUSES, by="district")
    ax = groups.plot(outliers=False)
    assert len(ax.lines) == 3 and len(clouds(ax)[0]) == len(HOUSES)
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), groups[line.get_label()].predict(line.get_xdata()))
    np.testing.assert_allclose(
        groups.plot("coefficients", terms="area").lines[0].get_ydata(), groups.coef[:, 1]
    )


def test_loaded_groups_are_drawn_over_given_limits():
    groups = phifit.fit_groups("price ~ area", HOUSES, by="district")
    lines = pickle.loads(pickle.dumps(groups)).plot(limits={"area": (0, 100)}).lines
    np.testing.assert_allclose([line.get_ydata()[0] for line in lines], groups.coef[:, 0])


def test_a_figure_that_is_a_cells_value_is_not_shown_again(monkeypatch):
    figure = phifit.fit("y ~ x", LECTURE).plot("diagnostics")
    figure._repr_html_()
    assert plt.fignum_exists(figure.number)
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "inline")
    figure._repr_html_()
    assert not plt.fignum_exists(figure.number)


def test_one_of_several_responses():
    x = np.arange(6.0)
    ax = phifit.fit(x, np.column_stack([x, 5 - 2 * x])).plot(response=1)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 5 - 2 * ax.lines[0].get_xdata(), atol=1e-12)
    np.testing.assert_array_equal(clouds(ax)[0][:, 1], 5 - 2 * x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: phifit.fit("price ~ poly(area, 2) + district", HOUSES),
        lambda: phifit.fit_kernel("price ~ area", HOUSES),
        lambda: phifit.fit_quantiles("price ~ area", HOUSES, [0.25, 0.75]),
    ],
)
def test_a_loaded_model_draws_its_curve_without_data(make, tmp_path):
    make().save(tmp_path / "model.json")
    ax = phifit.load(tmp_path / "model.json").plot()
    x = ax.lines[0].get_xdata()
    assert (x.min(), x.max()) == (HOUSES["area"].min(), HOUSES["area"].max()) and not clouds(ax)


@pytest.mark.parametrize("loss", ["l2", "l1", "q0.8", "linf", "huber", "mm"])
def test_diagnostics_for_every_loss(loss):
    fit = phifit.fit("y ~ x", LECTURE, loss=loss)
    residuals, qq, spread, leverage = (clouds(ax)[0] for ax in fit.plot("diagnostics").axes)
    x, fitted = LECTURE["x"].to_numpy(), fit.predict(LECTURE)
    np.testing.assert_allclose(residuals, np.column_stack([fitted, LECTURE["y"] - fitted]), atol=1e-12)
    np.testing.assert_allclose(qq[:, 0], scipy.stats.norm.ppf((np.arange(15) + 0.5) / 15), atol=1e-12)
    np.testing.assert_allclose(np.sort(spread[:, 1] ** 2), np.sort(np.abs(qq[:, 1])), atol=1e-12)
    np.testing.assert_allclose(leverage[:, 0], 1 / 15 + (x - x.mean()) ** 2 / (15 * x.var()))


@pytest.mark.parametrize("y", [[7.0] * 5, [1.0, 3, 5, 7, 9], [1.0, 3], [1.0, 3, 5, 7, 100]])
@pytest.mark.parametrize("loss", ["l2", "l1", "mm"])
def test_exact_fits_can_be_drawn(y, loss):
    fit = phifit.fit(np.arange(len(y)), y, loss=loss)
    assert len(clouds(fit.plot())[0]) == len(y)
    assert len(clouds(fit.plot("diagnostics").axes[0])[0]) == len(y)


def test_gross_outliers_do_not_flatten_the_other_residuals():
    x = np.arange(30.0)
    fit = phifit.fit(x, x + 0.01 * np.cos(x) + 50 * (x == 7), loss="mm")
    ax = fit.plot("residuals")
    assert ax.get_ylim()[1] < 0.05 and len(clouds(ax)[0]) == 30
    assert any("▲ to 50" in text.get_text() for text in ax.texts)


def test_coefficients_and_their_intervals():
    fit = phifit.fit("price ~ area + age", HOUSES)
    ax, table = fit.plot("coefficients", level=0.5), fit.table(0.5)[1:]
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), table["estimate"])
    np.testing.assert_array_equal(
        np.array(ax.collections[0].get_segments())[:, :, 0], table["lower", "upper"]
    )


def test_the_descent_crosses_contours_of_the_loss():
    fit = phifit.fit("y ~ x", LECTURE[:13], solver=phifit.GradientDescent(step=0.001, iterations=1000))
    ax = fit.plot("descent")
    np.testing.assert_allclose(ax.lines[0].get_xydata()[[0, -1]], [[0, 0], [0.6527841868, 0.6713801429]])
    x, y = LECTURE[:13].to_numpy().T
    intercept, slope = ax.collections[0].get_paths()[5].vertices.T[:, :, None]
    losses = ((intercept + slope * x - y) ** 2).sum(axis=1)
    np.testing.assert_allclose(losses, ax.collections[0].levels[5], rtol=0.01)


def test_the_path_and_the_selection_curve():
    fit = phifit.fit("price ~ area + age", HOUSES, penalty=phifit.Lasso())
    ax = fit.plot("path")
    assert legend(ax) == ["area", "age", "this fit"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), fit.path().coef[:, 2])
    scores, *_, chosen = fit.plot("selection").lines
    assert tuple(scores.get_ydata()) == fit.selection.curves[0].scores
    assert chosen.get_xdata()[0] == fit.penalty.strength
    tuning = phifit.fit_kernel("price ~ area", HOUSES).plot("selection")
    assert [ax.get_xlabel() for ax in tuning.axes] == ["bandwidth", "strength"]


def test_many_rows_become_a_sample_that_keeps_the_extremes():
    rng, n = np.random.default_rng(0), 300_000
    x, y, g = rng.normal(size=n), rng.normal(size=n), np.zeros(n, int)
    y[[5, 200_000]], g[123_456] = [40, 30], 1
    fit = phifit.fit("y ~ x + C(g)", {"x": x, "y": y, "g": g})
    points = fit.plot_data(outliers=False).points
    assert 4_500 < points.size < 5_500
    assert {5, 200_000, 123_456, x.argmin(), x.argmax(), y.argmin()} <= set(points.figures["row"])
    np.testing.assert_array_equal(points.figures["y"], y[points.figures["row"]])
    qq = clouds(fit.plot("qq", outliers=False))[0]
    assert qq[0, 0] == pytest.approx(scipy.stats.norm.ppf(0.5 / n), abs=0.02)
    assert np.abs(np.diff(qq[:-2]))[np.abs(qq[:-2, 0]) < 2].max() < 0.1


def test_names_are_plain_text():
    data = {"$y^$": [1, 3, 2, 5, 4, 7], "_$x$": range(6), "_g": ["_a", r"$\b$"] * 3}
    fit = phifit.fit("`$y^$` ~ `_$x$` + _g", data)
    assert {"$y^$", "_$x$", "_g", "_a", r"$\b$"} <= set(written(fit.plot()))
    assert {"_$x$", "_g[T._a]"} <= set(written(fit.plot("coefficients")))


def test_global_state_is_left_alone(tmp_path):
    fit, settings = phifit.fit("y ~ x", LECTURE), dict(matplotlib.rcParams)
    for name, start in ("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF"):
        save_plot(fit, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert plt.get_fignums() == []
    figure = fit.plot("diagnostics")
    assert plt.get_fignums() == [figure.number]
    assert dict(matplotlib.rcParams) | {"backend": None} == settings | {"backend": None}
    assert len(pickle.loads(pickle.dumps(figure)).axes) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot("residual"), 'Did you mean "residuals"'),
        (lambda fit: fit.plot(bands=None), 'Did you mean "band"'),
        (lambda fit: fit.plot(band="wide"), "band is 'wide'"),
        (lambda fit: fit.plot(level=95), "95"),
        (lambda fit: fit.plot(x="X1"), 'no input "X1"'),
        (lambda fit: fit.plot(by="x"), "cannot colour"),
        (lambda fit: fit.plot(limits={"x": (3, 1)}), "low, high"),
        (lambda fit: fit.plot(response=1), "response is 1"),
        (lambda fit: fit.plot(ax="left"), "ax is a str"),
        (lambda fit: fit.plot("coefficients", terms=["z"]), 'no term "z"'),
        (lambda fit: fit.plot("descent"), "GradientDescent"),
        (lambda fit: fit.plot("path"), "no penalty"),
        (lambda fit: fit.plot("selection"), "auto"),
        (lambda fit: phifit.plot([]), "nothing to plot"),
        (lambda fit: phifit.plot(fit.coef), "ndarray cannot be plotted"),
        (lambda fit: phifit.plot([fit, fit], "qq"), "one fit"),
        (lambda fit: phifit.plot([fit, phifit.fit("x ~ y", LECTURE)]), "different responses"),
        (lambda fit: pickle.loads(pickle.dumps(fit)).plot("qq"), "training rows"),
        (lambda fit: save_plot(fit, "fit.txt"), ".png"),
    ],
)
def test_refusals_name_the_cause_and_leave_no_figure(call, message):
    with pytest.raises(phifit.PhifitError, match=message):
        call(phifit.fit("y ~ x", LECTURE))
    assert plt.get_fignums() == []


def test_every_kind_has_a_picture():
    assert list(PICTURES) == list(KINDS)


def test_names_lose_their_backticks():
    data = {"Load (N)": LECTURE["x"], "a`b c": LECTURE["y"]}
    fit = phifit.fit("sqrt(`a``b c`) ~ `Load (N)`", data)
    assert fit.plot().get_title() == "Least squares: sqrt(a`b c) ~ Load (N)"
    assert fit.plot().get_ylabel() == "sqrt(a`b c)"


def test_each_level_has_its_own_fan_with_named_quantiles():
    fans = phifit.fit_quantiles("price ~ area * district", HOUSES, [0.1, 0.5, 0.9])
    for ax, (district, rows) in zip(
        fans.plot().axes, HOUSES["district"].value_counts().sort("district").rows(), strict=True
    ):
        assert ax.get_title() == f"district: {district}" and len(clouds(ax)[0]) == rows
        assert {"0.1", "0.9"} <= {text.get_text() for text in ax.texts}
    assert (
        len(fans.plot(by="district", ax=plt.subplots()[1]).get_legend().texts)
        == HOUSES["district"].n_unique()
    )
