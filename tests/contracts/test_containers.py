"""Whatever held the rows of a fit, and whatever holds the new ones: the same answer, or a refusal.

A new container, result or kind of column is one line in its table.
"""

import datetime as dt
from functools import cache, partial
from itertools import count
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import phifit
from phifit.cli.app import app
from phifit.errors import DataError
from phifit.sklearn import KernelRegressor, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
SERIAL = count()


def written(suffix, write):
    def make(columns, folder):
        write(columns, path := folder / f"{next(SERIAL)}{suffix}")
        return path

    return make


def write_text(separator, spell):
    def write(columns, path):
        rows = [columns, *zip(*columns.values(), strict=True)]
        path.write_text("".join(separator.join(map(spell, row)) + "\n" for row in rows))

    return write


def spelt(value):
    if isinstance(value, dt.timedelta):
        return f"{value // dt.timedelta(hours=1)}:00:00"
    return str(value)


def write_workbook(columns, path):
    book = openpyxl.Workbook()
    for row in list(columns), *zip(*columns.values(), strict=True):
        book.active.append(row)
    book.save(path)


def structured(columns):
    return np.rec.fromarrays([np.array(values) for values in columns.values()], names=list(columns))


def held(make):
    return lambda columns, _: make(columns)


TABLES = {
    "dict": held(dict),
    "records": held(lambda columns: pl.DataFrame(columns).to_dicts()),
    "structured": held(structured),
    "pandas": held(pd.DataFrame),
    "pandas on arrow": held(lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)),
    "polars": held(pl.DataFrame),
    "lazy": held(pl.LazyFrame),
    "arrow": held(pa.table),
    "dask": held(lambda columns: dd.from_pandas(pd.DataFrame(columns), npartitions=2)),
    "csv": written(".csv", write_text(",", spelt)),
    "semicolons": written(".csv", write_text(";", lambda value: spelt(value).replace(".", ","))),
    "parquet": written(".parquet", lambda columns, path: pl.DataFrame(columns).write_parquet(path)),
    "xlsx": written(".xlsx", write_workbook),
}
MATRICES = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "masked": np.ma.masked_invalid,
    "lists": np.ndarray.tolist,
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "dask": lambda X: da.from_array(X, chunks=(-(-len(X) // 2), -1)),
}


def reloaded(result, folder):
    result.save(path := folder / f"{next(SERIAL)}.json")
    return phifit.load(path)


def numbers(table):
    return np.column_stack([table[name] for name in table.columns])


def fitted(**options):
    return lambda case: phifit.fit(*case.given, **options).predict


def with_intervals(case):
    fit = phifit.fit(*case.given)
    return lambda new: numbers(fit.interval(new, "prediction"))


def by_groups(case):
    groups = phifit.fit_groups(*case.given, by=case.by)
    return lambda new: groups.predict(new, by=case.new_by)


#: Each makes a function of new rows.
RESULTS = {
    "least squares": fitted(),
    "l1": fitted(loss="l1"),
    "huber": fitted(loss="huber"),
    "lasso": fitted(penalty=phifit.Lasso(0.01)),
    "interval": with_intervals,
    "design": lambda case: phifit.fit(*case.given).design,
    "quantiles": lambda case: phifit.fit_quantiles(*case.given, [0.31, 0.73], se=None).predict,
    "kernel": lambda case: phifit.fit_kernel(*case.given, bandwidth=2, strength=0.01).predict,
    "groups": by_groups,
    "loaded": lambda case: reloaded(phifit.fit(*case.given), case.folder).predict,
}
ESTIMATORS = {
    "regressor": lambda case: Regressor().fit(*case.given).predict,
    "kernel regressor": lambda case: KernelRegressor(bandwidth=2, strength=0.01).fit(*case.given).predict,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("containers")


def sample(size, seed):
    """Inputs that float32 holds exactly, far enough from zero that a shift left out would show."""
    rng = np.random.default_rng(seed)
    X = rng.integers(200, 2000, (size, 2)) / 16 * (rng.random((size, 2)) > 0.2)
    return X, 1 + X @ [2, 3] + rng.normal(size=size), np.arange(size) % 2


def as_columns(size, seed):
    X, y, keys = sample(size, seed)
    days = [dt.datetime(2024, 1, 1) + dt.timedelta(days=int(b)) for b in X[:, 1]]
    labels = [["u", "v", "w"][row % 3] for row in range(size)]
    return {"a": X[:, 0].tolist(), "day": days, "g": labels, "key": keys.tolist(), "y": y.tolist()}


@cache
def table_of(name, size, folder):
    return TABLES[name](as_columns(size, size), folder)


def table_case(name, folder):
    given = "y ~ a + day + g", table_of(name, 29, folder)
    return SimpleNamespace(given=given, by="key", new_by=None, folder=folder)


def matrix_case(name, folder):
    X, y, keys = sample(29, 0)
    return SimpleNamespace(given=(MATRICES[name](X), y), by=keys, new_by=np.arange(6) % 2, folder=folder)


@pytest.mark.parametrize("result", RESULTS)
def test_every_table_at_fit_with_every_table_at_predict(result, folder):
    expected = RESULTS[result](table_case("dict", folder))(table_of("dict", 6, folder))
    for old in TABLES:
        answer = RESULTS[result](table_case(old, folder))
        for new in TABLES:
            found = answer(table_of(new, 6, folder))
            assert_allclose(found, expected, rtol=1e-7, err_msg=f"{old}, then {new}")


@pytest.mark.parametrize("result", ["interval", "loaded", "groups"])
def test_an_equation_in_every_table(result, folder):
    def answer(name):
        given = "y = c[g] + b*(a + 1)**k + d*(day - 19800)", table_of(name, 29, folder)
        return RESULTS[result](SimpleNamespace(given=given, by="key", new_by=None, folder=folder))

    expected = answer("dict")(table_of("dict", 6, folder))
    for old, new in zip(TABLES, reversed(TABLES), strict=True):
        assert_allclose(answer(old)(table_of(new, 6, folder)), expected, 1e-7, err_msg=f"{old}, then {new}")


@pytest.mark.parametrize("result", [*RESULTS, *ESTIMATORS])
def test_every_matrix_at_fit_with_every_matrix_at_predict(result, folder):
    make, X = (RESULTS | ESTIMATORS)[result], sample(6, 1)[0]
    expected = make(matrix_case("C", folder))(X)
    for old in MATRICES:
        answer = make(matrix_case(old, folder))
        for new, convert in MATRICES.items():
            assert_allclose(answer(convert(X)), expected, rtol=1e-6, err_msg=f"{old}, then {new}")


def test_an_exact_plane_from_sparse_rows():
    X = np.array([[0, 1], [1, 0], [2, 3], [3, 0], [4, 5], [0, 2]])
    assert_allclose(phifit.fit(X, 1 + X @ [2, 3]).predict(sparse.csr_array(X)), [4, 3, 14, 7, 24, 7])


#: The k-th value of each kind of column.
KINDS = {
    "numbers": float,
    "percentages": lambda k: f"{k}%",
    "durations": lambda k: dt.timedelta(hours=k),
    "dates": lambda k: dt.datetime(2024, 1, 1, k),
    "zoned dates": lambda k: dt.datetime(2024, 1, 1, k, tzinfo=dt.UTC),
}
TEXT = "csv", "semicolons", "xlsx"


def holders(kind, fitting):
    """A workbook has no time zones, and only a file's text is fitted as percentages."""
    if kind == "percentages" and fitting:
        return TEXT
    return [name for name in TABLES if (name, kind) != ("xlsx", "zoned dates")]


@cache
def column_in(name, kind, steps, folder):
    columns = {"x": [KINDS[kind](k) for k in steps], "y": [1.0 + 2 * k for k in steps]}
    return TABLES[name](columns | {"key": [k % 2 for k in steps]}, folder)


OLD, NEW = tuple(range(1, 9)), (9, 10, 11)


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_column_means_the_same_in_every_table(kind, folder):
    for old in holders(kind, fitting=True):
        fit = reloaded(phifit.fit("y ~ x", column_in(old, kind, OLD, folder)), folder)
        for new in holders(kind, fitting=False):
            found = fit.predict(column_in(new, kind, NEW, folder))
            assert_allclose(found, [19, 21, 23], rtol=1e-7, err_msg=f"{old}, then {new}")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("result", ["interval", "design", "quantiles", "kernel", "groups", "loaded"])
def test_another_kind_of_column_is_refused(kind, result, folder):
    given = "y ~ x", column_in("csv", kind, OLD, folder)
    answer = RESULTS[result](SimpleNamespace(given=given, by="key", new_by=None, folder=folder))
    assert np.isfinite(answer(column_in("dict", kind, NEW, folder))).all()
    for other in KINDS.keys() - {kind}:
        for new in holders(other, fitting=False) if result == "loaded" else ["dict", "csv"]:
            with pytest.raises(DataError, match='"x"'):
                answer(column_in(new, other, NEW, folder))
                pytest.fail(f"{other} in {new} passed for {kind}")


ARRAYS = {
    "list": list,
    "objects": lambda values: np.array(values, object),
    "numpy": lambda values: pd.Series(values).to_numpy(),
    "pandas": pd.Series,
    "polars": pl.Series,
    "arrow": pa.array,
}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "percentages"])
@pytest.mark.parametrize("old", ARRAYS)
def test_the_kind_of_an_unnamed_column(kind, old, folder):
    fit = phifit.fit(ARRAYS[old]([KINDS[kind](k) for k in OLD]), 1.0 + 2 * np.array(OLD))
    for model in fit, reloaded(fit, folder):
        for convert in ARRAYS.values():
            assert_allclose(model.predict(convert([KINDS[kind](k) for k in NEW])), [19, 21, 23])
            for other in KINDS.keys() - {kind}:
                with pytest.raises(DataError):
                    model.predict(convert([KINDS[other](k) for k in NEW]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("other", KINDS)
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y"])
def test_the_command_line_reads_as_the_fit_did(kind, other, formula, folder, capfd):
    phifit.fit(formula, column_in("csv", kind, OLD, folder)).save(model := folder / "model.json")
    new, inverse = column_in("csv", other, (3, 4), folder), ["--inverse"] * (formula == "x ~ y")
    predict = partial(app, ["predict", str(model), str(new), *inverse], standalone_mode=False)
    if kind == other:
        predict()
        assert_allclose(pl.read_csv(capfd.readouterr().out.encode())[:, 3], [7, 9], rtol=1e-7)
    else:
        with pytest.raises(DataError, match='"x"'):
            predict()
