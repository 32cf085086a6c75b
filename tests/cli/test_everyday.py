"""Chosen rows, derived values, inverses and tables, against NumPy and a second reader of workbooks."""

import io
import json
import shlex
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose

X = np.tile([1.0, 2, 4, 8], 8)
PLATE, DAY = np.repeat(["a", "b, c"], 16), np.tile(np.repeat([1, 2], 8), 2)
Y = np.exp(0.2 * X * DAY + (PLATE == "a") + np.random.default_rng(0).normal(0, 0.02, 32))
CHOSEN = (PLATE == "a") & (DAY == 2)
SLOPE, INTERCEPT = np.polyfit(X[CHOSEN], np.log(Y[CHOSEN]), 1)
WHERE = """--where "Plate (id) == 'a' and day == 2" """


@pytest.fixture
def shell(run):
    pl.DataFrame({"Plate (id)": PLATE, "day": DAY, "x": X, "y": Y}).write_csv("d.csv")
    return lambda line, code=0: run(*shlex.split(line), code=code)


def table(done):
    return pl.read_csv(io.StringIO(done.out))


def cells(path):
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_derived_values_of_a_fresh_and_a_saved_fit(shell):
    asked = '--estimate "level=log(2)/x" --slope x --at 1,3'
    fresh = json.loads(shell(f'fit d.csv "log(y) ~ x" {WHERE} {asked} --json --save m.json').out)
    saved = json.loads(shell(f"show m.json {asked} --json --table t.csv").out)
    for result in fresh, saved:
        (estimate,), slopes = result["estimates"], result["slopes"]
        assert estimate["term"] == "level" and [row["x"] for row in slopes] == [1, 3]
        assert_allclose([row["estimate"] for row in (estimate, *slopes)], [np.log(2) / SLOPE, SLOPE, SLOPE])
    assert pl.read_csv("t.csv")["kind"].to_list() == ["coefficient"] * 2 + ["estimate"] + ["slope"] * 2
    for style, name in ("text", "a_b"), ("markdown", "| a_b"), ("latex", r"a\_b"), ("html", "a_b"):
        shown = shell(f"show m.json --estimate a_b=x --level 0.9 --style {style}").out
        assert name in shown and "90" in shown.partition("Derived values")[2]


def test_slopes_stand_beside_their_own_groups_and_places(shell):
    line = 'fit d.csv "y ~ poly(x, 2)" --by "Plate (id)" --by day --slope x --at x=2,5 --json'
    slopes = json.loads(shell(line).out)["slopes"]
    assert len(slopes) == 8
    for row in slopes:
        own = (row["Plate (id)"] == PLATE) & (int(row["day"]) == DAY)
        assert_allclose(row["estimate"], np.polyval(np.polyder(np.polyfit(X[own], Y[own], 2)), row["x"]))


def test_groups_by_two_columns_predict_and_invert(shell):
    shell('fit d.csv "log(y) ~ x" --by "Plate (id)" --by day --save m.json')
    Path("new.csv").write_text("Plate (id),day,x\na,2,3\nz,2,3\n")
    assert "--unseen nan" in shell("predict m.json new.csv", 1).err
    assert "of log(y). Add --back for y." in shell("predict m.json new.csv --unseen nan").err
    found = table(shell("predict m.json new.csv --unseen nan --back --interval prediction"))
    assert_allclose(found["fit"], [np.exp(INTERCEPT + 3 * SLOPE), np.nan])
    assert found["lower"][0] < found["fit"][0] < found["upper"][0]
    found = table(shell("predict m.json d.csv --inverse --extrapolate --recovery")).filter(CHOSEN)
    assert_allclose(found["x_phifit"], x := (np.log(Y[CHOSEN]) - INTERCEPT) / SLOPE)
    assert_allclose(found["recovery"], 100 * x / X[CHOSEN])


def test_the_inverse_holds_other_inputs(shell):
    shell('fit d.csv "log(y) ~ x*Plate (id)" --where day==2 --save m.json')
    assert "a value in --at." in shell("predict m.json d.csv --inverse", 1).err
    done = shell('predict m.json d.csv --inverse --extrapolate --at "plate (id)=a"')
    assert_allclose(table(done)["x_phifit"], (np.log(Y) - INTERCEPT) / SLOPE)
    assert "whatever the file has" in done.err


def test_fitted_values_pass_over_empty_rows_totals_and_rows_left_out(run):
    Path("a.csv").write_text("id,x,y\nA,1,2\n,,\nB,2,\nC,3,5\nD,,\nE,4,90\nF,5,7\nG,6,11\nTotal,21,115\n")
    run("fit", "a.csv", "y ~ x", "--where", "y < 50", "--fitted", "f.csv")
    found = pl.read_csv("f.csv").drop_nulls("fitted")
    assert found["id"].to_list() == ["A", "C", "F", "G"]
    assert_allclose(found["fitted"], np.polyval(np.polyfit([1, 3, 5, 6], [2, 5, 7, 11], 1), [1, 3, 5, 6]))
    assert_allclose(found["residual"], found["y"] - found["fitted"])


def test_effects_and_outliers_are_written(shell):
    shell('fit d.csv "y ~ 1 | day" --by "Plate (id)" --effects e.csv')
    assert_allclose(pl.read_csv("e.csv")["effect"], Y.reshape(4, 8).mean(axis=1))
    Path("a.csv").write_text("x,y\n" + "".join(f"{x},{x + x % 3 / 10 + 9 * (x == 7)}\n" for x in range(20)))
    shell("fit a.csv --outliers o.csv")
    assert pl.read_csv("o.csv")["line"].to_list() == [9]


def test_a_workbook_types_the_cells_of_a_text_file(shell):
    shell('fit d.csv "y ~ x" --save m.json')
    texts = ["=1+1", "{=A1}", "<r>x</r>", "mailto:nobody"]
    rows = zip(texts, ["1,5", "2", "1.000,5", "n/a"], [1, 2, 3, 13], strict=True)
    body = "".join(f"{text};{x};{day:02}/02/2024;0{day}/02/24;00{day};{day}%\n" for text, x, day in rows)
    Path("new.csv").write_text("=name;x;day;unclear;code;share\n" + body.replace("013/", "04/"))
    shell("predict m.json new.csv -o new.xlsx")
    head, *rows = cells("new.xlsx")
    assert [(row[0].value, row[0].data_type) for row in (head, *rows)] == [
        (x, "s") for x in ["=name", *texts]
    ]
    assert not any(row[0].hyperlink for row in rows)
    assert [cell.value for cell in rows[0][1:6]] == [1.5, datetime(2024, 2, 1), "01/02/24", "001", 0.01]
    assert [row[1].value for row in rows[2:]] == [1000.5, "n/a"] and rows[3][6].value is None
    assert_allclose(rows[0][6].value, np.polyval(np.polyfit(X, Y, 1), 1.5))


def test_a_workbook_loses_nothing_of_typed_columns(shell):
    shell('fit d.csv "y ~ x" --save m.json')
    kept = {"x": 1.0, "X ": True, "moment": datetime(2024, 1, 2, 3, 4, 5), "span": timedelta(hours=36)}
    spelt = {
        "id": 10**17 + 1,
        "old": date(1850, 1, 2),
        "zoned": datetime(2024, 1, 2, tzinfo=UTC),
        "far": np.inf,
    }
    pl.DataFrame([kept | spelt]).write_parquet("new.parquet")
    shell("predict m.json new.parquet -o new.xlsx")
    texts = ["100000000000000001", "1850-01-02", "2024-01-02T00:00:00+00:00", "inf"]
    assert [cell.value for cell in cells("new.xlsx")[1][:-1]] == [*kept.values(), *texts]


def test_a_workbook_too_long_is_refused_and_a_long_run_shows_progress(shell, monkeypatch):
    shell('fit d.csv "y ~ x" --save m.json')
    pl.DataFrame({"x": np.ones(1_048_576)}).write_parquet("long.parquet")
    monkeypatch.setattr("phifit.progress.PATIENCE", 0)
    told = shell("predict m.json long.parquet -o long.xlsx --progress", 1).err
    assert "1,048,575 rows" in told and not Path("long.xlsx").exists()
    assert "\rRows" in told and "Sweep" not in told
    assert "\r" not in shell("predict m.json d.csv -o short.csv").err


def test_check_takes_the_place_of_its_own_hint(shell, monkeypatch):
    monkeypatch.setattr("phifit.inference.diagnostics.checks.Checks.is_quick", False)
    notes = [json.loads(shell(f'fit d.csv "y ~ x" --json {x}').out)["notes"] for x in ("", "--check")]
    assert (
        "Use --check" in notes[0][-1]
        and "not checked" not in notes[1][-1]
        and "Each residual" in notes[1][-1]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --at x=1", "--at does not apply without --slope"),
        ("fit absent.csv --level 0.9", "--level does not apply"),
        ("fit absent.csv --estimate x --level 95", "write 0.95"),
        ("fit absent.csv --table t.xls", 'Cannot write ".xls"'),
        ("fit absent.csv y~x --effects e.csv", "without absorbed"),
        ("fit absent.csv --kernel rbf --estimate x", "to --kernel"),
        ("fit d.csv y~x --fitted d.csv", "is an input"),
        ("fit d.csv y~x+day --slope x --at x=1,2 --at day=1,2,3", "unequal numbers"),
        ("fit d.csv y~x --slope x --at x=", "Give a column and its value"),
        ("show absent.json --fitted f.csv", "no rows"),
        ("predict absent.json d.csv --recovery", "without --inverse"),
        ("predict absent.json d.csv --inverse --unseen nan", "to --inverse"),
    ],
)
def test_refusals(shell, line, message):
    assert message in shell(line, 1).err
