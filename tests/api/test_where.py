"""`where` gives the fit to the chosen rows alone, from every source, and keeps their places."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import phifit
from phifit.data.files import table as files
from phifit.data.files.text import blocks
from phifit.errors import PhifitError, PhifitWarning

rng = np.random.default_rng(11)
N = 600
DATA = pd.DataFrame(
    {
        "x": rng.uniform(1, 9, N).round(3),
        "run": np.repeat([0, 1, 2], N // 3),
        "site": rng.choice(["north", "south"], N),
        "ok": rng.random(N) < 0.9,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 20, N), "D"),
    }
)
DATA["y"] = (np.log(DATA.x) + (DATA.site == "north") + 0.1 * rng.normal(size=N)).round(4)
# The rows to be left out have a level of their own, and values outside the knots and the domain.
DATA.loc[:199, ["x", "site"]] = -50.0, "lab"
CONDITION = "run > 0 and ok and day >= '2024-01-03' and site != 'lab' and row != 300"
KEPT = (DATA.run > 0) & DATA.ok & (DATA.day >= "2024-01-03") & (DATA.index != 300)
FORMULA = "y ~ bs(log(x), 5) + site"


def note_of(fit):
    return next(note for note in fit.notes if note.code == "excluded_rows")


@pytest.mark.parametrize("source", ["pandas", "polars", "lazy", "csv", "stream", "parquet", "dask"])
def test_every_source(source, tmp_path, monkeypatch):
    if source in ("stream", "lazy"):
        monkeypatch.setattr(files, "RESIDENT_BYTES", 0)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
        monkeypatch.setattr(blocks, "FIRST_BYTES", 4000)
    DATA.to_csv(csv := tmp_path / "data.csv", index=False)
    DATA.to_parquet(parquet := tmp_path / "data.parquet")
    data = {
        "pandas": lambda: DATA,
        "polars": lambda: pl.from_pandas(DATA),
        "lazy": lambda: pl.scan_parquet(parquet),
        "csv": lambda: csv,
        "stream": lambda: csv,
        "parquet": lambda: parquet,
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=4),
    }[source]()
    fit, alone = phifit.fit(FORMULA, data, where=CONDITION), phifit.fit(FORMULA, DATA[KEPT])
    assert fit.names == alone.names and note_of(fit).fields["count"] == (~KEPT).sum()
    assert_allclose([fit.coef, fit.se], [alone.coef, alone.se], 1e-8)
    assert list(np.flatnonzero(~np.isnan(np.asarray(fit.residuals)))) == list(np.flatnonzero(KEPT))
    assert_allclose(np.asarray(fit.fitted), pd.Series(alone.fitted).reindex(DATA.index), 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda data, **where: phifit.fit("y ~ s(x)", data, weights="1/x", cluster="day", **where),
        lambda data, **where: phifit.fit("y = a[site] + b*log(x)", data, loss="l1", se=None, **where),
        lambda data, **where: phifit.fit("y ~ x + C(run) + C(day)", data, **where),
        lambda data, **where: phifit.fit_groups("y ~ log(x)", data, by="run", **where),
        lambda data, **where: phifit.fit_quantiles("y ~ log(x)", data, [0.33, 0.67], se=None, **where),
        lambda data, **where: phifit.fit_kernel("y ~ x", data, bandwidth=1.0, strength=1e-3, **where),
        lambda data, **where: phifit.compare("y ~ log(x)", data, ["l2", "huber"], **where),
    ],
)
def test_every_function(function, tmp_path):
    fit, new = function(DATA, where=CONDITION), DATA[KEPT][:20]
    assert_allclose(np.asarray(fit.predict(new)), np.asarray(function(DATA[KEPT]).predict(new)), 1e-7)
    fit.save(tmp_path / "model.json")
    assert f"left out {(~KEPT).sum()} of {N} rows" in note_of(phifit.load(tmp_path / "model.json"))


def test_arrays_and_truth_values():
    X, y = DATA[["x", "run"]].to_numpy(), DATA.y.to_numpy()
    expected = np.linalg.lstsq(np.c_[np.ones(N), X][200:], y[200:])[0]
    for matrix in X, sparse.csr_array(X):
        for where in "x0 > 0", "row >= 200", X[:, 1] > 0:
            assert_allclose(phifit.fit(matrix, y, where=where).coef, expected, 1e-8)
    assert_allclose(phifit.fit("y ~ x + run", DATA, where=DATA.run > 0).coef, expected)
    assert_allclose(phifit.fit(DATA[["x", "run"]], DATA.y, where="run in [1, 2]").coef, expected)


def test_an_outlier_is_left_out_by_the_line_that_names_it(tmp_path):
    spoilt = DATA[200:240].assign(y=lambda d: 2 * d.x + 0.01 * d.y + 9 * (d.index == 222))
    (path := tmp_path / "data.csv").write_text("# a caption\n" + spoilt.to_csv(index=False))
    (line,) = phifit.fit("y ~ x", path).outliers()["line"]
    assert_allclose(
        phifit.fit("y ~ x", path, where=f"line != {line}").coef, phifit.fit("y ~ x", spoilt.drop(222)).coef
    )
    assert phifit.fit("y ~ x", spoilt.assign(Line=[1, 2] * 20), where="line == 2").n == 20


def test_a_missing_value_counts_only_where_it_could_decide():
    data = {"y": [1, 2, 3, 4, 5], "a": [1, 1, 0, 0, None], "g": ["u", None, None, "v", "v"]}
    for where, rows, undecided in [
        ("a == 1 or g == 'u'", [0, 1], 2),
        ("g != 'u'", [3, 4], 2),
        ("not (a == 1 and g == 'u')", [2, 3, 4], 1),
        ("is.na(g) | a.isna()", [1, 2, 4], 0),
    ]:
        fit = phifit.fit("y ~ 1", data, where=where)
        assert (
            list(np.flatnonzero(~np.isnan(np.asarray(fit.residuals)))) == rows
            and note_of(fit).fields["undecided"] == undecided
        )


def test_a_label_that_no_row_has_is_named():
    with pytest.warns(PhifitWarning, match='No row of "site" has "Lab". Did you mean "lab"'):
        phifit.fit("y ~ x", DATA, where="site != 'Lab'")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("run = 1", '"=="'),
        ("run > 5", "none of the 600 rows"),
        ("site == 'nort'", 'Did you mean "north"'),
        ("site == north", "Text goes in quotes"),
        ("site > 3", "needs numbers"),
        ("line != 3", 'Use "row"'),
        ("x + 1", "no condition"),
        ("run", "neither True nor False"),
        ("x > mean(x)", "Write its value"),
        ([True, False], "length|values"),
        (lambda data: data.x > 0, "Give a condition"),
    ],
)
def test_mistakes(where, message):
    with pytest.raises(PhifitError, match=message):
        phifit.fit("y ~ x", DATA, where=where)
