"""On the text that its fit read, an exported equation gives the right number or none."""

import numpy as np
import pandas as pd
import pytest
from equation_runners import in_excel, in_python, in_sqlite

import phifit

STEPS = range(1, 10)
#: How step k is written, in a file between semicolons.
SPELLINGS = {
    "compact dates": "2024011{}",
    "short years": "2{}-01-15",
    "month names": "2024-Jan-1{}",
    "unpadded dates": "2024-1-{}",
    "unpadded hours": "2024-01-31 {}:45",
    "afternoons": "{}:45 PM",
    "minutes": "2{}:30.5",
    "decimal commas": "{},5",
    "dollars": "${}",
    "thousands": "{},200.5",
    "points for thousands": "{}.200",
    "spaces for thousands": "{} 200",
    "brackets": "({})",
    "percent with commas": "{},5%",
    "thousands of percent": "{},200.5%",
    "points in percent": "{}.200%",
    "spaces in percent": "{} 200%",
}


def fitted(spelling, folder):
    texts = [SPELLINGS[spelling].format(step) for step in STEPS]
    (path := folder / "data.csv").write_text("date;y\n" + "".join(f"{x};{k}\n" for k, x in enumerate(texts)))
    options = {"decimal": ","} if "points" in spelling else {"dates": "dmy"} if "short" in spelling else {}
    fit = phifit.fit("y ~ date", phifit.read(path, **options))
    assert len(fit.coef) == 2
    return fit, texts, path


def assert_right_or_none(found):
    assert (np.isnan(found) | np.isclose(found, np.arange(len(STEPS)), atol=1e-6)).all(), found


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_sql_and_python_on_text(spelling, tmp_path):
    fit, texts, _ = fitted(spelling, tmp_path)
    assert_right_or_none(in_sqlite(fit.equation("sql"), {"date": texts}))
    try:
        found = in_python(fit.equation("python"), {"date": texts})
    except ValueError:
        return
    assert_right_or_none(found)


def test_compact_dates_that_were_read_as_numbers(tmp_path):
    fit, _, path = fitted("compact dates", tmp_path)
    frame = pd.read_csv(path, sep=";")
    np.testing.assert_allclose(in_python(fit.equation("python"), frame), frame["y"], atol=1e-9)
    assert np.isnan(in_python(fit.equation("python"), {"date": [2024, 45301.0]})).all()
    assert np.isnan(in_excel(fit.equation("excel"), [frame["date"].tolist()])).all()


def test_sql_reads_plain_numbers_in_text_and_no_empty_text():
    equation = phifit.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).equation("sql")
    found = in_sqlite(equation, {"x": ["1.5", 2**60 + 1, "", None]})
    np.testing.assert_allclose(found, [4, 2.0**61, np.nan, np.nan])


def test_percentages_may_be_fractions_as_for_predict(tmp_path):
    fit, texts, _ = fitted("percent with commas", tmp_path)
    for run, style in (in_python, "python"), (in_sqlite, "sql"):
        np.testing.assert_allclose(run(fit.equation(style), {"date": texts[2:4]}), [2, 3])
        np.testing.assert_allclose(run(fit.equation(style), {"date": [0.035, 3.5]}), [2, np.nan])
