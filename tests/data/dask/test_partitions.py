"""A Dask collection means what it would mean in memory, however it is cut."""

from decimal import Decimal
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit.data.dask.source import DaskFiles
from phifit.data.files.options import ReadOptions
from phifit.data.files.origin import find_origins
from phifit.data.open import table_of
from phifit.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")
K = np.arange(24.0)
LINE = pd.DataFrame({"x": K, "y": 1 + 2 * K})
DAYS = pd.date_range("2024-01-01", periods=24)


@pytest.fixture(autouse=True)
def without_a_client():
    with dask.config.set(scheduler="synchronous"):
        yield


def of_parts(*parts):
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=parts[0].iloc[:0], verify_meta=False)


def on_workers(pattern):
    origins, open_files = find_origins(pattern), partial(table_of, options=ReadOptions())
    return DaskFiles(open_files(origins), origins, open_files)


def test_results_for_each_row_need_rows_that_keep_their_order():
    keys = dd.from_pandas(pd.DataFrame({"x": K, "z": np.sin(K)}), 3)
    merged = dd.from_pandas(LINE, 4).merge(keys, broadcast=False, shuffle_method="disk")
    fit = phifit.fit("y ~ x + z", merged)
    assert_allclose(fit.coef, [1, 2, 0], atol=1e-12)
    assert "Intercept" in str(fit)
    for per_row in partial(fit.predict, merged), partial(fit.interval, merged), fit.rows:
        with pytest.raises(DataError, match="persist"):
            per_row()
    held = merged.persist()
    assert_allclose(fit.predict(held), held.compute().y)


def test_rows_carry_the_index():
    frame = LINE.assign(y=LINE.y + np.sin(K), x=LINE.x.mask(K == 3)).set_axis(100 + 7 * K)
    rows, expected = phifit.fit("y ~ x", dd.from_pandas(frame, 5)).rows(), phifit.fit("y ~ x", frame).rows()
    assert_array_equal(rows.index, expected.index)
    assert_allclose(rows["residual"], expected["residual"])


@pytest.mark.parametrize("role", ["X", "y", "weights", "counts"])
@pytest.mark.parametrize("lazy", [False, True])
def test_masks_survive(role, lazy):
    arrays = {"X": K, "y": 1 + 2 * K + np.sin(K), "weights": 1 + K, "counts": 1 + K % 3}
    arrays[role] = np.ma.array(np.where(K % 5 == 0, 999.0, arrays[role]), mask=K % 5 == 0)
    X, y, *_ = arrays.values()
    expected = phifit.fit(X, y, weights=arrays["weights"], counts=arrays["counts"]).coef
    for name in ["y" if role == "X" else "X", *[role] * lazy]:
        arrays[name] = da.from_array(arrays[name], 7)
    X, y = arrays.pop("X"), arrays.pop("y")
    assert_allclose(phifit.fit(X, y, **arrays).coef, expected)
    if role != "X":
        assert_allclose(phifit.fit(dd.from_pandas(LINE[["x"]], 3), y, **arrays).coef, expected)


def test_the_same_labels_in_another_order_are_refused():
    X, y, backwards = dd.from_pandas(LINE[["x"]], 3), LINE.y, LINE.y[::-1]
    for inputs in X, X["x"], LINE.x:
        assert_allclose(phifit.fit(inputs, dd.from_pandas(y, 5)).coef, [1, 2])
        with pytest.raises(DataError, match="another order"):
            phifit.fit(inputs, dd.from_pandas(backwards, 5, sort=False))
    for options in {"data": backwards}, {"data": y, "weights": backwards}:
        with pytest.raises(DataError, match="another order"):
            phifit.fit(X, **options)
    assert_allclose(phifit.fit(X, y.set_axis(K + 100)).coef, [1, 2])


def test_decimals_are_numbers_although_dask_makes_text_of_them():
    frame = pd.DataFrame({"x": [Decimal(f"{k % 3}.50") for k in range(24)], "y": 2 + 2 * (K % 3)})
    frame.loc[:7, "x"] = None
    lazy = dd.from_pandas(frame, 3)
    assert_allclose((fit := phifit.fit("y ~ x", lazy)).coef, [1, 2])
    assert_allclose(fit.predict(lazy), frame.y.mask(K < 8))
    assert len(phifit.fit("y ~ C(x)", lazy).coef) == 3


@pytest.mark.parametrize("convert", [Decimal, int, lambda hours: pd.Timedelta(hours=hours)])
def test_text_that_may_be_quantities_or_codes_is_refused(convert):
    lazy = dd.from_pandas(LINE.assign(x=pd.Series([convert(k % 3) for k in range(24)], dtype=object)), 3)
    with pytest.raises(DataError, match="astype"):
        phifit.fit("y ~ x", lazy)
    assert len(phifit.fit("y ~ C(x)", lazy).coef) == 3


def test_whole_decimals_that_hardly_repeat_are_numbers():
    lazy = dd.from_pandas(LINE.assign(x=list(map(Decimal, range(24)))), 3)
    assert_allclose(phifit.fit("y ~ x", lazy).coef, [1, 2])


def test_an_empty_first_csv_that_dask_reads_decides_nothing(tmp_path):
    (tmp_path / "0.csv").write_text("x,g,y\n")
    (tmp_path / "1.csv").write_text("x,g,y\n" + "1,a,3\n2,a,5\n1,b,7\n3,b,11\n" * 5)
    assert_allclose(phifit.fit("y ~ x + g", dd.read_csv(tmp_path / "*.csv")).coef, [1, 2, 4])


def test_all_partitions_settle_the_order_of_day_and_month():
    frame = LINE.assign(x=DAYS.strftime("%d/%m/%Y"))
    fit = phifit.fit("y ~ x", dd.from_pandas(frame, 4))
    assert_allclose(fit.predict({"x": DAYS}), LINE.y)
    assert_allclose(fit.predict(dd.from_pandas(frame[:12], 2)), LINE.y[:12])
    rare = pd.DataFrame({"x": ["02/01/2024"] * 999 + ["13/01/2024"], "y": [3.0] * 999 + [25.0]})
    assert_allclose(phifit.fit("y ~ x", dd.from_pandas(rare, 2)).coef[1], 2)
    with pytest.raises(DataError, match="01/13/2024"):
        phifit.fit("y ~ x", of_parts(frame, LINE.assign(x=DAYS.strftime("%m/%d/%Y"))[12:13]))


@pytest.mark.parametrize("other", [DAYS.tz_localize("UTC"), DAYS - DAYS[0], K])
def test_partitions_must_agree(other):
    with pytest.raises(DataError, match='Column "x"'):
        phifit.fit("y ~ x", of_parts(LINE.assign(x=DAYS), LINE.assign(x=other)))


@pytest.mark.parametrize("x", [DAYS.tz_localize("Asia/Tokyo"), DAYS, DAYS - DAYS[0]])
def test_times_are_reported_as_in_memory(x):
    lazy = dd.from_pandas(LINE.assign(x=x), 3)
    for fit, new in (phifit.fit("y ~ x", lazy), {"x": x}), (phifit.fit(lazy["x"], lazy["y"]), x):
        assert_allclose(fit.predict(new), LINE.y, atol=1e-8)
        with pytest.raises(DataError, match="was fitted to"):
            fit.predict(K)


def test_a_partition_without_values_has_no_say():
    frame = LINE.assign(g=["a", "b"] * 12, x=DAYS)
    empty = frame.assign(g=None, x=None)
    assert_allclose(
        phifit.fit("y ~ x", of_parts(LINE, LINE.assign(x=pd.Categorical([None] * 24)))).coef, [1, 2]
    )
    expected = phifit.fit("y ~ x + g", frame).coef
    assert_allclose(phifit.fit("y ~ x + g", of_parts(empty, frame)).coef, expected, atol=1e-8)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_empty_first_file_decides_nothing(tmp_path, suffix):
    frame = LINE.assign(g=["a", "b"] * 12, x=DAYS.strftime("%d/%m/%Y"))
    for number, part in enumerate([frame[:0].astype(float), frame[:12], frame[12:]]):
        getattr(part, f"to_{suffix}")(tmp_path / f"{number}.{suffix}", index=False)
    assert_allclose(phifit.fit("y ~ x + g", on_workers(tmp_path / "*")).coef[1:], [2, 0], atol=1e-9)


def test_workers_keep_folders_apart(tmp_path):
    for number, version in enumerate(["1.1", "1.10"]):
        (tmp_path / f"v={version}").mkdir()
        LINE.assign(y=LINE.y + 5 * number).to_parquet(tmp_path / f"v={version}" / "a.parquet")
    assert_allclose(phifit.fit("y ~ .", on_workers(tmp_path)).coef, [1, 2, 5])
