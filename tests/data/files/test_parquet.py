"""Parquet and Arrow files are read as the frames that they were written from."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit.data.files import columnar
from phifit.data.open import open_table
from phifit.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
K = np.arange(12.0)
LINE = pd.DataFrame({"x": K, "y": 1 + 2 * K})


def save(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(frame)
    frame.to_feather(path) if path.suffix == ".arrow" else frame.to_parquet(path)
    return path


def values(data, name):
    source = open_table(data).select([name])
    return source.sweep(lambda chunk: chunk.columns[name].tolist()), source.types[name]


def test_a_folder_never_replaces_a_column_and_joins_the_dot_only_from_within(tmp_path):
    path = save(tmp_path / "x=5" / "run=3" / "a.parquet", LINE)
    for data in path, path.parent, path.parent / "*.parquet":
        fit = phifit.fit("y ~ .", data)
        assert fit.names == ("Intercept", "x")
        assert_allclose(fit.coef, [1, 2])
        assert_allclose(phifit.fit("y ~ 0 + x + run", data).coef, [2, 1 / 3])
    assert phifit.read(tmp_path).names == phifit.read(tmp_path / "*/*/*").names == ("x", "y", "run")


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["1.1", "1.10"], "label"),
        (["01", "1"], "label"),
        (["1", "a%20b"], "label"),
        (["2.5", "10"], "number"),
        (["false", "true"], "number"),
        (["2020-01-01", "2020-01-02"], "date"),
        (["2020-01-01 06%3A00%3A00", "2020-01-02 06%3A00%3A00"], "date"),
    ],
)
def test_folders_that_differ_stay_apart(tmp_path, texts, kind):
    for number, text in enumerate(["__HIVE_DEFAULT_PARTITION__", *texts]):
        save(tmp_path / f"v={text}" / "a.parquet", LINE.assign(y=LINE.y + 10 * number))
    assert phifit.read(tmp_path).kinds()["v"] == kind
    for formula in "y ~ x + v", "y ~ x + C(v)":
        residuals = phifit.fit(formula, tmp_path).rows()["residual"].to_numpy()
        assert_allclose(residuals[~np.isnan(residuals)], np.zeros(24), atol=1e-8)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("index", [None, "id"])
def test_the_index_of_pandas_is_read_only_by_name(tmp_path, name, index):
    path = save(tmp_path / name, LINE.set_index(pd.Index(K**2, name=index)))
    assert phifit.fit("y ~ .", path).names == ("Intercept", "x")
    stored = index or "__index_level_0__"
    assert phifit.fit(f"y ~ . - {stored}", path).names == ("Intercept", "x")
    assert_allclose(phifit.fit(f"y ~ . + {stored}", path).predict(path), LINE.y)


@pytest.mark.parametrize(
    "mark", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"]
)
def test_a_table_that_keeps_deleted_files_is_refused(tmp_path, mark):
    path = save(tmp_path / "table" / "year=1" / "a.parquet", LINE)
    (tmp_path / "table" / mark).parent.mkdir()
    (tmp_path / "table" / mark).write_text("{}")
    for data in tmp_path, tmp_path / "table", path.parent, tmp_path / "table/*/*.parquet":
        with pytest.raises(DataError, match="deleted rows"):
            phifit.read(data)
    assert_allclose(phifit.fit("y ~ x", path).coef, [1, 2])


def test_files_come_in_natural_order_without_their_writers_bookkeeping(tmp_path):
    for k in range(12):
        save(tmp_path / "a" / f"part.{k}.parquet", LINE[k : k + 1])
        save(tmp_path / "b" / f"_day={k}" / "000000_0", LINE[k : k + 1])
        LINE[k : k + 1].to_csv(tmp_path / f"run{k}.csv", index=False)
    (tmp_path / "a" / "part.5.parquet").rename(tmp_path / "a" / "part.5.parquet.gzip")
    save(tmp_path / "a" / "_temporary" / "part.0.parquet", LINE)
    (tmp_path / "b" / "README").write_text("Loads")
    for name in "a", "a/**/*.parquet*", "b", "*.csv":
        assert values(tmp_path / name, "x")[0] == K.tolist()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("ordered", [True, False])
def test_categories_keep_their_order(tmp_path, name, ordered):
    dose = pd.Categorical(["mid", "high", "low", None] * 3, ["low", "unused", "mid", "high"], ordered)
    frame = LINE.assign(dose=dose)
    assert phifit.fit("y ~ dose", save(tmp_path / name, frame)).names == phifit.fit("y ~ dose", frame).names
    early = frame[:2].assign(dose=dose[:2].remove_unused_categories())
    save(tmp_path / "parts" / f"1{name}", early), save(tmp_path / "parts" / f"2{name}", frame[2:])
    assert phifit.fit("y ~ dose", tmp_path / "parts/*").names == phifit.fit("y ~ dose", frame).names


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms"]
)
def test_a_period_is_its_first_moment(tmp_path, frequency):
    periods = pd.period_range("1968-11-20", periods=30, freq=frequency).insert(3, pd.NaT)
    path = save(tmp_path / "a.parquet", {"p": periods})
    for data in path, pl.scan_parquet(path):
        assert_array_equal(values(data, "p")[0], values({"p": periods}, "p")[0])
        assert values(data, "p")[1].kind == "date"


DAYS = pd.date_range("2024-01-01", periods=12)
KINDS = {"zoned": DAYS.tz_localize("Asia/Tokyo"), "dates": DAYS, "durations": DAYS - DAYS[0], "numbers": K}


@pytest.mark.parametrize("first", KINDS)
@pytest.mark.parametrize("second", KINDS)
def test_files_must_agree_on_what_a_column_holds(tmp_path, first, second):
    save(tmp_path / "0.parquet", LINE.assign(x=None))
    one = save(tmp_path / "1.parquet", LINE.assign(x=KINDS[first]))
    two = save(tmp_path / "2.parquet", LINE.assign(x=KINDS[second]))
    if first == second:
        assert_allclose(phifit.fit("y ~ x", tmp_path).predict({"x": KINDS[first]}), LINE.y, atol=1e-8)
        return
    with pytest.raises(DataError, match=r"2\.parquet, but .* elsewhere"):
        phifit.fit("y ~ x", tmp_path)
    with pytest.raises(DataError, match="was fitted to"):
        phifit.fit("y ~ x", one).predict(two)


@pytest.mark.parametrize("name", ["run[1].parquet", "run[1].arrow"])
def test_a_name_may_look_like_a_pattern(tmp_path, name):
    assert values(save(tmp_path / name, LINE), "x")[0] == K.tolist()


def test_a_column_may_start_with_many_missing_values(tmp_path):
    path = save(tmp_path / "a.parquet", {"day": [None] * 1500 + ["1970-01-03"]})
    assert values(path, "day")[0][-1] == 2


def test_all_rows_settle_the_order_of_day_and_month(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 5)
    first = save(tmp_path / "1.parquet", LINE.assign(x=DAYS.strftime("%d/%m/%Y")))
    save(tmp_path / "2.parquet", {"x": ["13/01/2024"], "y": [25.0]})
    assert_allclose(phifit.fit("y ~ x", tmp_path).predict(first), LINE.y)
    save(tmp_path / "3.parquet", {"x": ["01/14/2024"], "y": [27.0]})
    with pytest.raises(DataError, match="01/14/2024"):
        phifit.fit("y ~ x", tmp_path)


def test_the_coarsest_file_gives_the_precision(tmp_path):
    save(tmp_path / "1.parquet", LINE), save(tmp_path / "2.parquet", LINE.astype("f4"))
    assert values(tmp_path, "x")[1].precision == np.finfo("f4").eps


def test_any_lazy_frame_is_fitted_and_one_with_an_order_keeps_it():
    lazy = pl.from_pandas(LINE).lazy()
    keys = lazy.select("x", z=pl.col("x").sin())
    unordered = lazy.join(keys, on="x"), lazy.group_by("x").mean(), lazy.unique()
    for query in unordered:
        assert_allclose((fit := phifit.fit("y ~ x", query)).coef, [1, 2])
        with pytest.raises(DataError, match="another order each time"):
            fit.rows()
    for query in (
        *(query.sort("x", descending=True) for query in unordered),
        lazy.join(keys, on="x", how="left", maintain_order="left"),
        lazy.join_asof(keys, on="x"),
        lazy.unique(maintain_order=True),
        pl.concat([lazy, lazy]),
    ):
        assert_allclose(fit.predict(query), query.collect()["y"])
        assert_allclose(phifit.fit("y ~ x", query).rows()["fitted"], query.collect()["y"])
