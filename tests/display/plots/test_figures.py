"""Figures for print: their scales, their limits, and where their labels lie once they are laid out."""

import pickle
from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from typer.testing import CliRunner

import phifit
from phifit.cli.app import app
from phifit.cli.plot_flags import PlotFlags
from phifit.display.pictures import PICTURES
from phifit.display.plot_options import PlotOptions
from phifit.display.plots.canvas import Canvas

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")

RNG = np.random.default_rng(0)
X, NOISE, Z = np.linspace(0, 10, 40), RNG.normal(size=40), RNG.uniform(1, 3, 40)
MASS, GROUP = np.geomspace(0.01, 1000, 40), np.tile(["a", "b"], 20)
POWER = {"x": MASS, "y": 3 * MASS**0.75 * np.exp(0.2 * NOISE), "z": Z, "g": GROUP}
LINE = {"x": X, "y": 2 + X + 0.4 * NOISE, "z": Z, "g": GROUP}
WILD = LINE | {"y": np.where(np.arange(40) == 13, 9999, LINE["y"])}


def drawn(result, kind="fit", **options):
    """The panels, on a figure of its own that pyplot does not know."""
    canvas = Canvas(None, PlotOptions.of(kind, options))
    PICTURES[kind](canvas, result)
    canvas.finish()
    return canvas.axes + canvas.strips


def cloud(ax):
    return np.asarray(next(one for one in ax.collections if isinstance(one, PathCollection)).get_offsets())


def scales(ax):
    return ax.get_xscale(), ax.get_yscale()


@pytest.mark.parametrize("log", ["log", "log10"])
def test_a_log_log_fit_is_straight_in_the_units_of_the_data(log):
    fit = phifit.fit(f"{log}(y) ~ {log}(x)", POWER)
    slope, intercept = np.polyfit(np.log(MASS), np.log(POWER["y"]), 1)
    for result in fit, pickle.loads(pickle.dumps(fit)):
        (ax,) = drawn(result)
        x, y = ax.lines[0].get_data()
        assert scales(ax) == ("log", "log") and ax.get_ylabel() == "y"
        np.testing.assert_allclose(y, np.exp(intercept) * x**slope)
    np.testing.assert_allclose(cloud(drawn(fit)[0]), np.column_stack([MASS, POWER["y"]]))


@pytest.mark.parametrize(
    ("formula", "data", "options", "expected"),
    [
        ("log(y) ~ log(x)", POWER, {"log": False}, ("linear", "linear")),
        ("log(y) ~ log(x)", POWER, {"log": "y"}, ("linear", "log")),
        ("log(y) ~ log(x)", POWER, {"log": True}, ("log", "log")),
        ("log(y) ~ log(x)", POWER, {"back": False}, ("log", "linear")),
        ("log(y) ~ x", POWER, {}, ("linear", "log")),
        ("y ~ log(z)", POWER, {}, ("log", "linear")),
        ("y ~ z + log(z)", POWER, {}, ("linear", "linear")),
        ("y ~ log(20 - x)", LINE, {}, ("linear", "linear")),
        ("y ~ x", LINE, {}, ("linear", "linear")),
        ("y ~ x", LINE, {"log": "xy"}, ("symlog", "log")),
        ("y = a*x**b", POWER | {"y": 3 * MASS**0.75 + 0.01 * NOISE}, {}, ("log", "log")),
        ("y ~ x", POWER | {"y": 500 + MASS + NOISE}, {}, ("linear", "linear")),
        ("y = a*exp(b*x)", {"x": X, "y": np.exp(X) + 0.05 * NOISE}, {}, ("linear", "log")),
        ("y = gaussian(x) + b", {"x": X, "y": 1 + 900 * np.exp(-((X - 5) ** 2))}, {}, ("linear", "linear")),
    ],
)
def test_which_axes_are_logarithmic(formula, data, options, expected):
    assert scales(drawn(phifit.fit(formula, data), outliers=False, **options)[0]) == expected


def test_every_result_follows_the_logarithms():
    text = "log(y) ~ log(x)"
    for result in (
        phifit.fit_quantiles(text, POWER, [0.2, 0.8], se=None),
        phifit.fit_groups(text, POWER, by="g"),
        phifit.compare(text, POWER, losses=["l2", "l1"]),
        phifit.fit_kernel(text, POWER, bandwidth=2, strength=0.01),
    ):
        fit, under = drawn(result, residuals=True)
        assert scales(fit) == ("log", "log") and scales(under) == ("log", "linear")
        np.testing.assert_allclose(np.sort(cloud(fit)[:, 1]), np.sort(POWER["y"]))


def test_a_band_is_undone_with_the_left_side():
    fit = phifit.fit("sqrt(y) ~ x", LINE)
    (ax,) = drawn(fit, back=True, band="prediction", level=0.8)
    band, ends = ax.collections[0].get_paths()[0].vertices, fit.interval({"x": [10]}, "prediction", 0.8)
    np.testing.assert_allclose(
        np.unique(band[band[:, 0] == 10, 1]), [ends["lower"][0] ** 2, ends["upper"][0] ** 2]
    )


def test_residuals_lie_under_the_fit_also_on_the_callers_axes():
    above, below = Figure().subplots(2)
    phifit.fit("y ~ x", LINE).plot(ax=[above, below], residuals=True, xlabel="Time", ylabel="Cost")
    np.testing.assert_allclose(cloud(below)[:, 1], LINE["y"] - np.polyval(np.polyfit(X, LINE["y"], 1), X))
    assert above.get_xlim() == below.get_xlim()
    assert (above.get_xlabel(), below.get_xlabel(), above.get_ylabel()) == ("", "Time", "Cost")


def test_a_contour_over_dates_lies_on_them():
    x, days = np.random.default_rng(0).uniform(0, 90, (2, 50)).round()
    data = {"x": x, "when": np.datetime64("2024-01-01") + days.astype(int), "y": x + days + np.sin(x)}
    (ax,) = drawn(phifit.fit("y ~ x + when", data), contour=True)
    np.testing.assert_allclose(ax.get_ylim(), 19723 + np.array([days.min(), days.max()]), atol=3)


def test_a_contour_follows_the_model_on_logarithmic_axes():
    fit = phifit.fit("log(y) ~ log(x) + log(z) + g", POWER)
    (ax,) = drawn(fit, contour=True)
    lines = ax.collections[1]
    x, z = lines.get_paths()[3].vertices.T
    assert scales(ax) == ("log", "log")
    np.testing.assert_allclose(
        np.exp(fit.predict({"x": x, "z": z, "g": ["a"] * x.size})), lines.levels[3], rtol=0.01
    )


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: phifit.fit("y ~ x", WILD, loss="mm"), {"residuals": True}),
        (lambda: phifit.fit("y ~ x", WILD, loss="l1"), {"outliers": False}),
        (lambda: phifit.fit("y ~ x + z + g", WILD, loss="mm"), {}),
        (lambda: phifit.fit("y ~ x", WILD, loss="mm"), {"kind": "diagnostics"}),
        (lambda: phifit.fit_quantiles("y ~ x", WILD, [0.25, 0.75], se=None), {}),
        (lambda: phifit.fit_groups("y ~ x", WILD, by="g"), {}),
        (lambda: phifit.compare("y ~ x", WILD, losses=["l2", "l1"]), {"residuals": True}),
    ],
)
def test_a_gross_outlier_is_marked_at_the_edge_and_flattens_nothing(make, options):
    for ax in drawn(make(), **options):
        (low, high), heights = ax.get_ylim(), np.sort(cloud(ax)[:, 1])
        (arrow,) = (one for one in ax.collections if one.get_gid() == "phifit-far^")
        assert (
            heights.size == 40
            and high - low < 20
            and high - 0.15 * (high - low) < arrow.get_offsets()[0, 1] < high
        )


@pytest.mark.parametrize(
    ("model", "row", "factor"),
    [("y ~ x", 13, 1), ("y ~ x", 13, 1000), ("y ~ poly(x, 6)", 39, 1), ("y ~ s(x)", 39, 1), ("y ~ g", 13, 1)],
)
def test_a_curve_that_an_outlier_drags_flattens_nothing(model, row, factor):
    wild = np.arange(40) == row
    data = LINE | {"x": np.where(wild, factor * X, X), "y": np.where(wild, 9999, LINE["y"])}
    assert np.ptp(drawn(phifit.fit(model, data), residuals=True)[0].get_ylim()) < 3 * np.ptp(LINE["y"])


def test_a_surface_that_an_outlier_drags_flattens_nothing():
    assert np.ptp(drawn(phifit.fit("y ~ x + z", WILD))[0].get_zlim()) < 3 * np.ptp(LINE["y"])


def test_an_outlier_in_an_input_and_on_a_surface():
    (ax,) = drawn(phifit.fit("y ~ x", LINE | {"x": np.where(X[9] == X, 999, X)}, loss="mm"))
    assert ax.get_xlim()[1] < 14 and "Off the scale: ► to 999" in [text.get_text() for text in ax.texts]
    assert drawn(phifit.fit("y ~ x + z", WILD, loss="mm"))[0].get_zlim()[1] < 20


def test_values_that_the_model_follows_are_not_cut():
    y = np.where(np.arange(40) < 30, X, 5000 + 100 * X) + NOISE
    (ax,) = drawn(phifit.fit_groups("y ~ x", {"x": X, "y": y, "g": ["a"] * 30 + ["b"] * 10}, by="g"))
    np.testing.assert_array_equal(cloud(ax)[:, 1], y)


def test_limits_crop_the_input_and_fix_the_response():
    (ax,) = drawn(phifit.fit("y ~ x", LINE), limits={"x": (2, 6), "y": (0, 7)})
    assert ax.get_ylim() == (0, 7) and 1.8 < ax.get_xlim()[0] < ax.get_xlim()[1] < 6.2
    assert len(cloud(ax)) == ((X >= 2) & (X <= 6)).sum() and cloud(ax)[:, 1].max() < 7


def test_an_offset_is_held_and_taken_out_of_the_points():
    (ax,) = drawn(phifit.fit("y ~ x + offset(5*z)", LINE))
    np.testing.assert_allclose(cloud(ax)[:, 1], LINE["y"] - 5 * (Z - np.median(Z)))


@pytest.mark.parametrize("count", [3, 10])
def test_a_wild_group_does_not_flatten_the_coefficients_of_the_rest(count):
    groups, wild = phifit.fit_groups("y ~ x", WILD | {"g": np.arange(40) % count}, by="g"), 13 % count
    (ax,) = drawn(groups, "coefficients", terms="Intercept")
    uppers = np.delete(groups.columns()["upper"][::2], wild)
    assert uppers.max() < ax.lines[0].get_ydata()[wild] < ax.get_ylim()[1] < 10


def test_a_step_is_a_gap_and_a_steep_curve_is_not():
    data = {"x": X, "y": 2.0 * (X > 3) + 0.1 * NOISE}
    x, y = drawn(phifit.fit("y ~ I(x > 3)", data))[0].lines[0].get_data()
    assert np.nanmax(np.abs(np.diff(y))) < 1e-9 and x[np.isnan(y)] == pytest.approx([3], abs=0.05)
    assert np.isfinite(drawn(phifit.fit("y ~ tanh(30*(x - 3))", data))[0].lines[0].get_ydata()).all()


@pytest.mark.parametrize("size", [None, "column"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: phifit.fit("y = sine(x)", {"x": X, "y": np.sin(2 * X) + 0.05 * NOISE + 0.9 * (X[17] == X)}),
        lambda: phifit.fit("y ~ x*g", WILD | {"y": np.where(GROUP == "a", 14 - X, WILD["y"])}, loss="mm"),
        lambda: phifit.compare("y ~ x", phifit.example("lecture")),
    ],
)
def test_no_label_lies_across_a_curve_or_another_label(make, size):
    (ax,) = drawn(make(), size=size)
    FigureCanvasAgg(ax.figure).draw()
    assert_clear(ax, [*ax.texts, *filter(None, [ax.get_legend()]), *ax.figure.legends])


def test_four_tiny_panels_keep_their_remarks_and_names_clear():
    rng = np.random.default_rng(23)
    x = rng.uniform(0, 10, rng.choice([12, 25, 40, 200]))
    y = 2 + x + 0.4 * rng.normal(size=x.size)
    y[3] += rng.choice([-1, 1]) * 10 ** rng.uniform(1.3, 4)
    axes = drawn(phifit.fit("y ~ x", {"x": x, "y": y}, loss="huber"), "diagnostics", size=(3, 2.5))
    FigureCanvasAgg(figure := axes[0].figure).draw()
    for ax in axes:
        assert_clear(ax, [*ax.texts, *figure.texts, *(one.yaxis.label for one in axes)])


def assert_clear(ax, labels):
    boxes = [label.get_window_extent() for label in labels if label.get_visible()]
    assert len(boxes) >= 2
    for box in boxes:
        assert box.count_overlaps(boxes) == 1 and all(ax.figure.bbox.contains(*at) for at in box.corners())
        for line in ax.lines:
            path = Path(line.get_transform().transform(line.get_xydata()))
            assert not (len(path) and path.intersects_bbox(box, filled=False))


def test_a_column_wide_pdf_with_the_callers_words(tmp_path):
    ax = phifit.fit("y ~ x", WILD).plot(
        size="column", title="$5 and $6", xlabel="$_$", outliers=False, legend=False, file=tmp_path / "a.pdf"
    )
    page = (tmp_path / "a.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 252 " in page and b"/Type3" not in page
    assert (ax.get_title(), ax.get_xlabel(), ax.get_legend()) == (r"\$5 and \$6", r"\$_\$", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": "z"}, "log is 'z'"),
        ({"log": "y"}, '"y" runs from -'),
        ({"size": (90, 60)}, "inches"),
        ({"title": 3}, "title is 3"),
        ({"contour": True}, "two inputs"),
        ({"contour": True, "residuals": True}, "does not go with"),
        ({"size": "column", "ax": Figure().subplots()}, "ax has its own"),
        ({"residuals": True, "ax": Figure().subplots()}, "2 panels"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(phifit.PhifitError, match=message):
        phifit.fit("y ~ x", LINE | {"y": NOISE}).plot(**options)


def test_the_command_line_has_each_option(tmp_path):
    # A file has one response.
    flags = {each.name.removeprefix("plot_") for each in fields(PlotFlags)} | {"response"}
    assert flags == {each.name for each in fields(PlotOptions)} | {"plot", "kind"}
    pl.DataFrame(POWER).write_csv(data := tmp_path / "data.csv")
    words = ["fit", str(data), "y ~ x", "--plot", str(picture := tmp_path / "a.svg"), "--plot-size", "4x3"]
    words += ["--plot-title", "Of $1", "--plot-limits", "x=1,50", "--plot-band", "none", "--no-plot-outliers"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert 'width="288pt"' in (page := picture.read_text()) and "Of $1" in page and "confidence" not in page
