"""Every basis, under every loss and on every kind of column, predicts alike once saved and once exported."""

import datetime as dt
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np
import pandas as pd
import polars as pl
import pytest
from equation_runners import in_excel, in_python, in_sqlite, postgresql

import phifit
from phifit.bases.registry import FACTORS
from phifit.data.source import ColumnType
from phifit.display.equations.write import STYLES
from phifit.losses.registry import EXAMPLES as ALL_LOSSES

pytestmark = pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning")

#: Each column takes these steps, in its own way.
STEPS = np.arange(60) * 7 % 12
Y = np.sin(STEPS / 2) + np.random.default_rng(0).normal(0, 0.1, STEPS.size)
SHOWN = 12
TERMS = {"": "x"} | {factor.function: factor.example for factor in FACTORS}
BASES = list(TERMS)


class Case(NamedTuple):
    """A column as Python holds it, as a database does (its type and values), and as a spreadsheet does."""

    values: Any
    type: str
    stored: list
    cells: list
    bases: tuple = tuple(BASES)
    heading: str = "x"


def plain(values, type, bases=tuple(BASES), heading="x"):
    listed = np.asarray(values).tolist()
    return Case(values, type, listed, listed, bases, heading)


def timed(values, type, times, stored=None, bases=tuple(BASES)):
    """`times` are pandas' own for the same values."""
    if isinstance(times, pd.DatetimeIndex):
        serial = (times.tz_convert(None) if times.tz else times) - pd.Timestamp("1899-12-30")
    else:
        serial = times
    return Case(values, type, stored or list(map(str, times)), (serial / pd.Timedelta("1D")).tolist(), bases)


DAYS = pd.Timestamp("2023-12-20") + pd.to_timedelta(STEPS * 71, "D")
HOURS = pd.Timestamp("2024-03-09") + pd.to_timedelta(STEPS * 18_030_250, "ms")
ZONED = HOURS.tz_localize("UTC").tz_convert("America/St_Johns")
MONTHS = pd.period_range("2023-08", periods=12, freq="M")[STEPS]
SPANS = pd.to_timedelta((STEPS - 3) * 28_800_500, "ms")
CLOCK = [dt.time(2 * step, step) for step in STEPS]
NUMERIC, CATEGORY = tuple(basis for basis in BASES if basis != "C"), ("", "C")
CASES = {
    "floats": plain(STEPS / 3, "float8"),
    "float32": plain((STEPS / 10).astype("f4"), "real")._replace(bases=NUMERIC),
    "float32 levels": Case(
        (STEPS / 10).astype("f4"), "real", (STEPS / 10).astype("f4").tolist(), (STEPS / 10).tolist(), ("C",)
    ),
    "integers": plain(STEPS * 100_000_000 - 300_000_000, "integer"),
    "booleans": plain(STEPS > 4, "boolean", CATEGORY),
    "Polars booleans": plain(pl.Series(STEPS > 4), "boolean", CATEGORY),
    "words": plain(np.array(["O'Neil", 'a "b"', "a", "A", "None", "1"])[STEPS // 2], "text", CATEGORY),
    "digits": plain(STEPS.astype(str), "text", CATEGORY),
    "padded digits": plain(np.char.zfill(STEPS.astype(str), 3), "text", CATEGORY),
    "another letter case": plain(STEPS / 3, "float8", heading="X"),
    "spaces around the name": plain(STEPS / 3, "float8", heading=" x "),
    "dates": timed(DAYS.to_numpy("M8[D]"), "date", DAYS, DAYS.strftime("%F").tolist()),
    "Python dates": timed(list(DAYS.date), "date", DAYS, DAYS.strftime("%F").tolist()),
    "times": timed(pd.Series(HOURS), "timestamp", HOURS, [each.isoformat() for each in HOURS]),
    "zoned times": timed(pd.Series(ZONED), "timestamptz", ZONED),
    "Polars zoned times": timed(pl.Series(list(ZONED.to_pydatetime())), "timestamptz", ZONED),
    "months": timed(pd.Series(MONTHS), "text", MONTHS.to_timestamp(), list(map(str, MONTHS))),
    "durations": timed(pd.Series(SPANS), "interval", SPANS, bases=NUMERIC),
    "Python durations": timed(list(SPANS.to_pytimedelta()), "interval", SPANS, bases=NUMERIC),
    "times of day": timed(
        CLOCK, "time", pd.to_timedelta(list(map(str, CLOCK))), list(map(str, CLOCK)), NUMERIC
    ),
    "percentages": Case(
        [f"{x}.5%" for x in STEPS],
        "text",
        [f"{x}.5%" for x in STEPS],
        (STEPS / 100 + 0.005).tolist(),
        NUMERIC,
    ),
}


@pytest.fixture(scope="module")
def in_postgresql():
    with postgresql() as evaluate:
        yield evaluate


def fitted(case, basis, loss, folder):
    """The fit's predictions, and the model that its file gives back."""
    data = {case.heading: case.values, "y": Y}
    source = data
    if str(case.stored[0]).endswith("%"):  # Only a file holds percentages.
        pl.DataFrame(data).write_csv(source := folder / "data.csv")
    fit = phifit.fit("y ~ " + TERMS[basis], source, loss=loss, se=None)
    fit.save(folder / "model.json")
    loaded, expected = phifit.load(folder / "model.json"), fit.predict(data)
    np.testing.assert_array_equal(loaded.predict(data), expected)
    assert np.ptp(expected) > 0.01 and all(loaded.equation(style) == fit.equation(style) for style in STYLES)
    return loaded, expected[:SHOWN]


#: How each style is run on a case. Those that are only read have None.
RUNNERS = {
    "text": None,
    "latex": None,
    "python": lambda equation, case: in_python(equation, {case.heading: case.values})[:SHOWN],
    "sql": lambda equation, case: in_sqlite(equation, {case.heading: case.stored[:SHOWN]}),
    "excel": lambda equation, case: in_excel(equation, [case.cells[:SHOWN]]),
}
#: Every loss meets every basis on plain numbers, and the losses take turns on the other columns.
CROSSED = [("floats", basis, loss) for basis in BASES for loss in ALL_LOSSES] + [
    (name, basis, ALL_LOSSES[(row + column) % len(ALL_LOSSES)])
    for row, (name, case) in enumerate(list(CASES.items())[1:])
    for column, basis in enumerate(case.bases)
]


@pytest.mark.parametrize(("name", "basis", "loss"), CROSSED)
def test_a_model_predicts_alike_once_saved_and_exported(name, basis, loss, tmp_path):
    model, expected = fitted(case := CASES[name], basis, loss, tmp_path)
    for style in STYLES:
        if (run := RUNNERS[style]) is not None:
            np.testing.assert_allclose(run(model.equation(style), case), expected, atol=1e-10, err_msg=style)


@pytest.mark.parametrize(("name", "basis"), [(name, x) for name, case in CASES.items() for x in case.bases])
def test_sql_runs_on_postgresql(name, basis, in_postgresql, tmp_path):
    model, expected = fitted(case := CASES[name], basis, "l2", tmp_path)
    found = in_postgresql(model.equation("sql"), {case.heading: (case.type, [*case.stored[:SHOWN], None])})
    np.testing.assert_allclose(found, [*expected, np.nan], atol=1e-10)


def test_far_bumps_do_not_underflow_on_postgresql(in_postgresql):
    x = np.linspace(0, 20, 400)
    fit = phifit.fit("y ~ rbf(x, 60) + exp(-x**3)", {"x": x, "y": 1e-9 * np.sin(x)})
    found = in_postgresql(fit.equation("sql"), {"x": ("float8", x.tolist())})
    np.testing.assert_allclose(found, fit.predict(x), atol=1e-19)


def test_every_kind_of_column_has_a_case(tmp_path):
    models = [fitted(case, case.bases[0], "l2", tmp_path)[0] for case in CASES.values()]
    kinds = {model.model.basis.design.types["x"].kind for model in models}
    assert kinds == set(get_args(get_type_hints(ColumnType)["kind"]))


@pytest.mark.parametrize("name", ["dates", "Python dates", "times", "durations"])
def test_a_fit_to_an_array_of_times(name):
    case = CASES[name]
    fit = phifit.fit(case.values, Y)
    np.testing.assert_allclose(in_python(fit.equation("python"), case.values), fit.predict(case.values))
    for style in "sql", "excel":
        np.testing.assert_allclose(
            RUNNERS[style](fit.equation(style), case), fit.predict(case.values)[:SHOWN]
        )


@pytest.mark.parametrize(
    ("name", "basis", "value"),
    [("percentages", "", 9), ("durations", "", 10), ("dates", "", 2024),
     ("zoned times", "", "2024-03-09 12:00"), ("times", "", "2024-03-09 12:00+01:00"),
     ("digits", "", "none"), ("booleans", "C", "maybe")],
)  # fmt: skip
def test_sql_gives_no_number_for_what_predict_refuses(name, basis, value, tmp_path):
    model, _ = fitted(CASES[name], basis, "l2", tmp_path)
    with pytest.raises(phifit.errors.PhifitError):
        model.predict({"x": [value]})
    assert np.isnan(in_sqlite(model.equation("sql"), {"x": [value]}))
