"""Tables in memory give the same chunks whatever holds them."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from phifit.data.open import is_table, open_table
from phifit.data.source import Labels
from phifit.errors import DataError

NAN = np.nan
PARIS = dt.timezone(dt.timedelta(hours=1))
CONTAINERS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars pieces": lambda columns: pl.concat(pl.DataFrame(columns).iter_slices(2), rechunk=False),
    "arrow": pa.table,
    "arrow pieces": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(2)),
    "records": lambda columns: pl.DataFrame(columns).to_dicts(),
}
each_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)


def plain(values):
    if isinstance(values, Labels):
        return [None if code < 0 else values.levels[code] for code in values.codes]
    assert values.dtype == np.float64
    return values.tolist()


def read(data, name="v", **options):
    source = open_table(data).select([name], **options)
    return source.types[name], source.sweep(lambda chunk: plain(chunk.columns[name]))


@each_container
@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1.5, None, -2.0], "number", [1.5, NAN, -2]),
        ([1, None, 3], "number", [1, NAN, 3]),
        ([1, 2, 3], "number", [1, 2, 3]),
        ([True, None, False], "number", [1, NAN, 0]),
        ([True, True, False], "number", [1, 1, 0]),
        ([Decimal("0.10"), None, Decimal("2.35")], "number", [0.1, NAN, 2.35]),
        ([dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)], "date", [2, NAN, -1]),
        ([dt.datetime(1970, 1, 2, 12), None, dt.datetime(1969, 12, 31, 6)], "date", [1.5, NAN, -0.75]),
        ([dt.datetime(1970, 1, 2, 7, tzinfo=PARIS), None, None], "date", [1.25, NAN, NAN]),
        ([dt.timedelta(hours=36), None, dt.timedelta(0)], "duration", [1.5, NAN, 0]),
        ([dt.time(6), None, dt.time(18)], "duration", [0.25, NAN, 0.75]),
    ],
)
def test_values_become_floats(container, values, kind, expected):
    column_type, got = read(container({"v": values}))
    assert column_type.kind == kind
    assert_array_equal(got, expected)


@each_container
@pytest.mark.parametrize("repeats", [1, 700])
def test_na_is_a_label_and_none_is_missing(container, repeats):
    values = ["NA", None, "EU", "NA"] * repeats
    assert read(container({"v": values}))[1] == values


@each_container
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, None, False], ["True", None, "False"]),
        ([True, False], ["True", "False"]),
        ([dt.date(2020, 1, 31), None], ["2020-01-31", None]),
        ([2**60, 2**60 + 1], [str(2**60), str(2**60 + 1)]),
        (["1", "2", "3", "4+"], ["1", "2", "3", "4+"]),
    ],
)
def test_categories_are_spelt_alike_in_every_container(container, values, expected):
    assert read(container({"v": values}), labels=["v"])[1] == expected


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"]),
        pl.Series(["lo", "hi", None], dtype=pl.Enum(["lo", "mid", "hi"])),
        pa.DictionaryArray.from_arrays([0, 2, None], ["lo", "mid", "hi"], ordered=True),
    ],
)
def test_declared_order_is_kept(values):
    column_type, got = read({"v": values})
    assert (column_type.order, got) == (("lo", "mid", "hi"), ["lo", "hi", None])


@pytest.mark.parametrize(
    "data",
    [
        {"v": [1.5, 2, "oops", 4]},
        pd.DataFrame({"v": [1.5, 2, "oops", 4]}),
        pd.DataFrame({"v": ["1.5", "2", "oops", "4"]}),
        pl.DataFrame({"v": ["1.5", "2", "oops", "4"]}),
    ],
)
def test_stray_text_among_numbers_is_an_error(data):
    with pytest.raises(DataError, match='row 2 has "oops"'):
        read(data)


def test_iso_text_is_dates_unless_wanted_as_categories():
    data = {"v": ["1970-01-02", None, "1970-01-03T12:00"]}
    assert_array_equal(read(data)[1], [1, NAN, 2.5])
    assert read(data, labels=["v"])[1] == data["v"]


def test_measurements_held_as_text_are_not_categories_but_codes_are():
    with pytest.raises(DataError, match="numbers as text"):
        read({"v": ["1.5", "2.25", "3.1"]})
    assert read({"v": ["01", "02", "10"]})[1] == ["01", "02", "10"]


@pytest.mark.parametrize("build", [dict, lambda c: pd.DataFrame(c, copy=False), pl.DataFrame, pa.table])
def test_float_columns_are_not_copied(build):
    values = np.arange(10.0)
    chunk = open_table(build({"v": values})).select(["v"]).preview()
    assert np.shares_memory(chunk.columns["v"], values)


@pytest.mark.parametrize("library", ["polars", "arrow"])
@pytest.mark.parametrize("holes", [False, True])
def test_columns_in_many_pieces(library, holes):
    values = np.arange(300_000.0)
    values[7::1000] = NAN if holes else 0
    pieces = [pa.array(part, from_pandas=True) for part in np.split(values, [5, 5, 70_000, 200_001])]
    table = pa.table({"v": pa.chunked_array(pieces)})
    data = pl.from_arrow(table, rechunk=False) if library == "polars" else table
    assert_array_equal(read(data)[1], values)
    preview = open_table(data).select(["v"]).preview()
    assert_array_equal(preview.columns["v"], values[preview.positions()])


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_float32_declares_its_precision(container):
    assert read(container({"v": np.ones(2, np.float32)}))[0].precision == np.finfo(np.float32).eps


def test_numpy_forms():
    rows = np.array([(1, "a", "2020-01"), (2, "b", "NaT")], [("n", "i2"), ("s", "U1"), ("t", "M8[M]")])
    assert [read(rows, name)[1][0] for name in "nst"] == [1, "a", 18262]
    assert_array_equal(read({"v": np.ma.array([1, 2], mask=[0, 1])})[1], [1, NAN])
    assert read({"v": np.ones((2, 1))})[1] == [1, 1]


def test_a_scalar_stands_for_a_column():
    assert read({"x": [1, 2], "v": "a"})[1] == ["a", "a"]
    assert read({"v": 3})[1] == [3]
    assert open_table({"x": [1, 2]}).select([]).size == 2


def test_names():
    assert read({"Temp ": [1]}, "temp")[1] == [1]
    assert read(pd.DataFrame([[5, 6]]), "1")[1] == [6]
    assert read(pd.DataFrame([[5, 6, 7]], columns=["a", "a", "v"]))[1] == [7]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ({"Temperature": [1]}, "Temperture", 'Did you mean "Temperature"'),
        ({"ab": [1], "AB": [2]}, "Ab", '"ab", "AB"'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "a", '2 columns are named "a"'),
        ({"v": np.ones((2, 2))}, "v", r"shape \(2, 2\)"),
        ({"v": [1j]}, "v", "complex"),
        (pl.DataFrame({"v": [[1]]}), "v", "List"),
        (np.ones(3), "v", "no named columns"),
    ],
)
def test_refusals(data, name, message):
    with pytest.raises(DataError, match=message):
        read(data, name)


def test_extra_columns():
    table = open_table({"v": [1, 2]})
    chunk = table.select(["v"], extra={"w": pd.Series([3, 4]), "key": ["a", "b"]}).preview()
    assert [plain(chunk.columns[name]) for name in ("w", "key")] == [[3, 4], ["a", "b"]]
    with pytest.raises(DataError, match="v has 2, w has 3"):
        table.select(["v"], extra={"w": [1, 2, 3]})


def test_what_counts_as_a_table():
    tables = {"x": [1]}, "a.csv", pd.DataFrame(), pl.DataFrame(), pl.LazyFrame(), pa.table({})
    assert all(map(is_table, tables))
    assert not any(map(is_table, (np.ones(2), [1], pd.Series([1]), pl.Series([1]), 3)))


def test_a_dict_loads_no_frame_library():
    code = (
        "import sys; from phifit.data.open import open_table;"
        "open_table({'x': [1], 'g': ['a']}).select(['x', 'g']);"
        "assert not {'pandas', 'polars', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@each_container
def test_dates_left_as_text_are_dates_unless_ambiguous(container):
    def values(*texts):
        source = open_table(container({"v": list(texts)})).select(["v"])
        return source.sweep(lambda chunk: plain(chunk.columns["v"]))

    assert values("1/13/1970", "2/1/1970", "1/13/1970") == [12, 31, 12]
    assert values("Feb 1970", "Mar 1970") == [31, 59]
    with pytest.raises(DataError, match="ambiguous"):
        values("1/2/1970", "2/1/1970")
    with pytest.raises(DataError, match='numbers as text, such as "1,5"'):
        values("1,5", "2,5", "3,25")
    assert values("9:00", "9:00", "14:30", "14:30") == ["9:00", "9:00", "14:30", "14:30"]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_many_identifiers_are_refused_by_their_first_rows(container):
    with pytest.raises(DataError, match="identifier"):
        open_table(container({"id": [f"u{row}" for row in range(200_000)]})).select(["id"])


def test_a_name_in_the_pandas_index_gets_a_hint():
    frame = pd.DataFrame({"Day": [1, 2], "site": [3, 4], "y": [5, 6]})
    for indexed, name in (frame.set_index(["Day", "site"]), "day"), (frame, "index"):
        with pytest.raises(DataError, match=rf'"{name}" is in the index.*reset_index\(\)'):
            open_table(indexed).select(["y", name])
        assert name in open_table(indexed.reset_index()).select([name]).types
    with pytest.raises(DataError, match='No column "z"'):
        open_table(frame.set_index("Day", drop=False)).select(["Day", "z"])


def test_the_private_way_to_a_pandas_column_reads_as_the_public_one(monkeypatch):
    days = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame({"f": [0.5, NAN, 2], "b": [True, False, True], "d": days, "t": days - days[0]})
    frame = frame.assign(z=days.tz_localize("Asia/Tokyo"), p=days.to_period("D"), s=["a", None, "b"])
    frame = frame.assign(c=frame.s.astype("category"), n=pd.array([1, None, 3]))[::-1]
    private = [read(frame, name) for name in frame]
    monkeypatch.setattr("phifit.data.frames._TESTED_PANDAS", ())
    np.testing.assert_equal([read(frame, name) for name in frame], private)
