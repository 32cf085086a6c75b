"""Text in frames, percentages, names and responses: read for a prediction as they were for the fit."""

import datetime as dt

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import phifit
from phifit.errors import DataError

K = np.arange(1, 9)
Y = 1 + 2 * K + 0.01 * np.cos(7 * K)
FRAMES = [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]


def from_file(folder, formula, x, y=Y):
    (path := folder / "old.csv").write_text(
        "x;y\n" + "".join(f"{a};{b}\n" for a, b in zip(x, y, strict=True))
    )
    return phifit.fit(formula, path)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(
    ("spelling", "day", "other"), [("{}/01/2024", 2, "01/31/2024"), ("01/{}/2024", 32, "31/01/2024")]
)
def test_dates_as_text_keep_the_order_of_the_fit(frame, spelling, day, other):
    days = list(range(10, 18))
    fit = phifit.fit("y ~ x", frame({"x": [spelling.format(k) for k in days], "y": days}))
    assert_allclose(fit.predict(frame({"x": ["02/01/2024", "2024-01-05", None]})), [day, 5, np.nan])
    with pytest.raises(DataError, match=other):
        fit.predict(frame({"x": [other]}))


def test_an_order_that_the_fit_never_settled_is_not_guessed():
    fit = phifit.fit("y ~ x", {"x": [f"2024-01-0{k}" for k in K], "y": Y})
    with pytest.raises(DataError, match="ambiguous"):
        fit.predict({"x": ["02/01/2024"]})


def test_one_moment_in_two_zones_is_one_moment():
    fit = phifit.fit(
        "y ~ x", {"x": pd.date_range("2024-01-01 01:00", periods=8, freq="h", tz="Europe/Paris"), "y": K}
    )
    assert_allclose(fit.predict(["2024-01-01T08:00Z", "2024-01-01 03:00-05:00"]), [9, 9])


@pytest.mark.parametrize(
    "x",
    [
        ["2024-01-01T08:00Z", "2024-01-01T09:00"],
        [dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.datetime(2024, 1, 2)],
    ],
)
def test_dates_with_and_without_a_zone_do_not_mix(x):
    with pytest.raises(DataError, match="all of them or to none"):
        phifit.fit("y ~ x", {"x": x, "y": [1, 2]})


@pytest.mark.parametrize("frame", FRAMES)
def test_dates_as_categories_keep_their_zone(frame):
    hours = [dt.datetime(2024, 1, 1, k) for k in (1, 2, 3)]
    zoned = [hour.replace(tzinfo=dt.UTC) for hour in hours]
    for old, new in (hours, zoned), (zoned, hours):
        fit = phifit.fit("y ~ C(x)", frame({"x": old * 2, "y": [1, 2, 3, 3, 4, 5]}))
        assert_allclose(fit.predict(old), [2, 3, 4])
        with pytest.raises(DataError, match="time zone"):
            fit.predict(frame({"x": new}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("unit", ["M8[ms]", "m8[ms]"])
def test_a_frame_does_not_slip_times_into_a_fit_to_an_array(frame, unit):
    fit = phifit.fit(np.column_stack([K, K**2]), Y)
    assert_allclose(fit.predict(frame({"a": K, "b": K**2})), Y, atol=0.02)
    with pytest.raises(DataError):
        fit.predict(frame({"a": K.astype(unit), "b": K**2}))


def test_a_row_is_not_taken_for_the_sole_column():
    data = pd.DataFrame({"x": K, "y": Y})
    fit = phifit.fit("y ~ x", data)
    with pytest.raises(DataError, match="it is a row"):
        fit.predict(data.iloc[0])
    assert fit.predict(dict(data.iloc[0])) == fit.predict(sparse.csr_array([[1.0]])) == fit.predict(1)


def test_groups_keep_the_decimal_mark(tmp_path):
    rows = "750;1,501", "1.000;2,001", "1.250;2,501"
    (tmp_path / "old.csv").write_text("x;y;g\n" + "".join(f"{row};{g}\n" for row in rows for g in "ab"))
    (tmp_path / "new.csv").write_text("x\tg\n1.250\ta\n")
    groups = phifit.fit_groups("y ~ x", tmp_path / "old.csv", by="g")
    assert_allclose(groups.predict(tmp_path / "new.csv"), [2.501])


def test_limits_and_overlays_respect_durations_and_dates():
    matplotlib.use("Agg")
    waits = phifit.fit("y ~ x", {"x": K.astype("m8[h]"), "y": Y})
    ends = np.array([0, 12], "m8[h]").astype("m8[ns]")
    assert max(line.get_xdata().max() for line in waits.plot(limits={"x": ends}).lines) == 0.5
    with pytest.raises(phifit.PhifitError, match="a date in one fit"):
        phifit.plot([waits, phifit.fit("y ~ x", {"x": K.astype("M8[D]"), "y": Y})])


def test_percentages_are_given_as_text(tmp_path):
    fit = from_file(tmp_path, "y ~ x", [f"{k},0%" for k in K], 1 + 2 * K)
    assert_allclose(fit.predict(["9%", "9,5 %", "9.5%", None]), [19, 20, 20, np.nan])
    for unclear in 9, 0.9, ["9%", "10"], ["1.250%"]:
        with pytest.raises(DataError, match="percentages"):
            fit.predict(unclear)


@pytest.mark.parametrize(
    ("percents", "fractions", "unclear"),
    [
        (K, [0.09, -0.01, 0], [0.5, 1, 9, [0.05, 5]]),
        (K / 10, [0.009], [0.05, 0.5]),
        (100 * K / 8, [0.5, 0.99], [1, 1.5, 50]),
        (50 * K, [0.5, 3.5], [5, 50]),
        (10 / 3.0**K, [0.001], [0.01, 3]),
    ],
)
def test_plain_numbers_are_fractions_only_where_they_cannot_be_percentages(
    tmp_path, percents, fractions, unclear
):
    fit = from_file(tmp_path, "y ~ x", [f"{percent:.5f}%" for percent in percents], percents.round(5))
    fit.save(tmp_path / "m.json")
    for model in fit, phifit.load(tmp_path / "m.json"):
        assert_allclose(model.predict(fractions), 100 * np.array(fractions), atol=1e-9)
        for new in unclear:
            with pytest.raises(DataError, match="percentages"):
                model.predict(new)


def test_inverse_takes_the_response_as_it_was_read_or_as_it_is_predicted(tmp_path):
    fit = from_file(tmp_path, "y ~ x", K, [f"{10 * k}%" for k in K])
    for y in "30%", ["30%"], 0.3, fit.predict(3):
        assert_allclose(fit.inverse(y)["x"], [3])
    waits = phifit.fit("y ~ x", {"x": K, "y": K.astype("m8[h]")})
    for y in np.timedelta64(3, "h"), dt.timedelta(hours=3), waits.predict(3):
        assert_allclose(waits.inverse(y)["x"], [3])
    for model, y in (fit, np.timedelta64(3, "h")), (waits, np.datetime64("2024-01-01")):
        with pytest.raises(DataError, match="was fitted to"):
            model.inverse(y)


@pytest.mark.parametrize("spelling", ["{}%", "{}:00:00", "2024-01-0{} 09:00+01:00"])
def test_pictures_and_inverse_work_in_the_units_of_the_fit(spelling, tmp_path):
    matplotlib.use("Agg")
    fit = from_file(tmp_path, "y ~ x", map(spelling.format, K))
    curves = [line.get_ydata() for line in fit.plot().lines]
    assert any(np.allclose([curve[0], curve[-1]], [3, 17], atol=0.05) for curve in curves)
    assert not fit.inverse(9)["x"].is_null().any() and fit.inverse(9)["note"][0] == ""


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("spelling", ["{}kg", "{}k", "1/{}", "${}.2M", "R$ {}00", "{}.5*", "{}%"])
def test_measurements_as_text_are_no_categories(frame, spelling):
    data = frame({"x": [spelling.format(k) for k in (2, 3, 4) * 4], "y": list(range(12))})
    with pytest.raises(DataError, match=r"C\(x\)"):
        phifit.fit("y ~ x", data)
    assert len(phifit.fit("y ~ C(x)", data).coef) == 3


@pytest.mark.parametrize("levels", [["1st", "2nd"], ["A1", "B2"], ["18-24", "25-34"], ["1", "2"]])
def test_names_with_digits_are_categories(levels):
    assert phifit.fit("y ~ x", {"x": levels * 4, "y": Y}).names[1] == f"x[T.{levels[1]}]"


def test_a_column_without_values_may_have_any_type():
    fit = phifit.fit("y ~ x", {"x": K.astype("m8[h]"), "y": Y})
    assert np.isnan(fit.predict([None, np.nan])).all()
    sparse = np.full(5000, np.nan)
    sparse[1] = 10
    with pytest.raises(DataError, match="durations"):
        fit.predict(sparse)


def test_a_name_that_was_matched_loosely_does_not_move_to_another_column():
    fit = phifit.fit("y ~ x", {"X": K, "y": Y})
    assert fit.predict({"X": [1]}) == fit.predict({"x": [1]})
    with pytest.raises(DataError, match="has both"):
        fit.predict({"X": [1], "x": [2]})


@pytest.mark.parametrize("frame", [*FRAMES, lambda columns: pd.DataFrame(columns).convert_dtypes()])
def test_truth_values_are_recorded_and_may_be_given_as_numbers(frame):
    fit = phifit.fit("y ~ x", frame({"x": [False, True] * 2, "y": [1, 5, 3, 7]}))
    assert fit.model.basis.design.types["x"].boolean
    assert_allclose(fit.predict([0, 1]), [2, 6])


def test_nullable_float32_makes_the_categories_that_float32_does():
    x = pd.array([0.1, 0.7, 0.1, 0.7, None], "Float32")
    fit = phifit.fit("y ~ C(x)", {"x": x, "y": [1, 5, 3, 7, 9]})
    assert_allclose(fit.predict(np.float32([0.1, 0.7])), [2, 6])


@pytest.mark.parametrize("base", [0, 2**100])
def test_128_bit_integers_as_categories(base):
    frame = pl.DataFrame({"g": pl.Series([base, base + 1] * 2, dtype=pl.Int128), "y": [1, 5, 3, 7]})
    assert_allclose(phifit.fit("y ~ C(g)", frame).predict(frame), [2, 6, 2, 6])
