"""A Dask DataFrame as a table."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from phifit.arrays import Ints
from phifit.data.dask.source import (
    DaskSource,
    check_order,
    check_pairing,
    compute,
    cut_arrays,
    is_shuffled,
    picked,
)
from phifit.data.files.agreement import date_orders, leave_order_open, settled_dates
from phifit.data.frames import PandasTable
from phifit.data.labels import NUMBER
from phifit.data.memory import spread
from phifit.data.names import find_columns
from phifit.data.source import PREVIEW_ROWS, ColumnType, Source, Table
from phifit.data.values import NUMBERS
from phifit.errors import DataError

#: What Python's whole numbers and durations look like as text.
_WHOLE_OR_DURATION = re.compile(r"0|-?[1-9]\d*|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")
#: With more distinct values per row than this, categories would fit nearly every row exactly.
_UNIQUE = 0.9


class DaskTable(Table):
    """One survey of all partitions settles how each of them is read."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, tuple(map(str, frame.columns))

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        places = find_columns(names, self.names)
        used = sorted(set(places.values())) or [0]
        frame = self._frame[[self._frame.columns[j] for j in used]]
        if extra or self._expected is not Table._expected:  # new rows get a result each
            check_pairing({"The frame": frame, **(extra or {})})
        parts = given = frame.to_delayed()
        if is_shuffled(parts[0]):
            parts = list(dask.persist(*parts, optimize_graph=False))
        surveys = compute([dask.delayed(_survey)(part, -(-PREVIEW_ROWS // len(parts))) for part in parts])
        sizes = [each.size for each in surveys]
        starts = np.cumsum([0, *sizes])
        positions = np.concatenate([starts[k] + each.positions for k, each in enumerate(surveys)])
        sample = pd.concat(
            [each.sample for each in surveys if each.size] or [surveys[0].sample], ignore_index=True
        )
        beside, few = cut_arrays(extra or {}, sizes, positions)

        columns, fitted = {name: used.index(at) for name, at in places.items()}, self._expected
        # Dask types the columns of text files by the first, and so makes text of them all if that is empty.
        untyped = not sizes[0] and all(dtype.kind in "OSU" for dtype in self._frame.dtypes)
        readings = {
            name: reading
            for name, at in columns.items()
            if name not in labels
            and (reading := _text_reading(frame, sample.iloc[:, at], surveys, fitted.get(name), untyped))
        }
        seen = _open_partition(columns, readings, 1, labels, sample, few)
        texts = [name for name, kind in seen.types.items() if kind.kind == "label"]
        opener = partial(
            _open_partition, columns, {**seen.types, **readings}, threads or 1, (*labels, *texts)
        )
        source = DaskSource(opener, zip(parts, beside, strict=True), sizes, seen, positions)
        source.pandas, source.sweeps, source.index = True, 1, _Index(given, sizes)
        return source


class _Index:
    """The frame's index, which stays on the workers but for the rows that are asked for."""

    def __init__(self, parts: Sequence[Any], sizes: Sequence[int]) -> None:
        self._parts, self._sizes = parts, sizes

    def __getitem__(self, rows: Ints) -> pd.Index:
        check_order("The frame", self._parts[0])
        wanted, back = np.unique(rows, return_inverse=True)
        first, *rest = picked([part.index for part in self._parts], self._sizes, wanted)
        return first.append(rest)[back]

    def __len__(self) -> int:
        return sum(self._sizes)

    def get_indexer_for(self, labels: pd.Index) -> Ints:
        """The positions of all rows that have one of these labels."""
        wanted = dask.delayed(labels)
        found = compute([dask.delayed(np.flatnonzero)(part.index.isin(wanted)) for part in self._parts])
        return np.concatenate(list(map(np.add, found, np.cumsum([0, *self._sizes]))))


class _PartSurvey(NamedTuple):
    """A partition's size, its rows at `positions`, and the orders that its dates in text allow."""

    size: int
    positions: Ints
    sample: pd.DataFrame
    orders: Mapping[str, tuple[str, ...]]


def _survey(frame: pd.DataFrame, share: int) -> _PartSurvey:
    """The sample holds a value of every column of text that has one, however few they are."""
    positions, orders = spread(len(frame), share), {}
    for name, column in frame.items():
        if _may_be_text(column) and (known := np.flatnonzero(column.notna())).size:
            positions = np.union1d(positions, known[:1])
            if leave_order_open(column.iloc[known[spread(known.size, 16)]].tolist()):
                orders[str(name)] = date_orders(column.dropna().unique())
    return _PartSurvey(len(frame), positions, frame.iloc[positions].copy(), orders)


def _text_reading(
    frame: Any, sample: pd.Series, surveys: Sequence[_PartSurvey], fitted: ColumnType | None, untyped: bool
) -> ColumnType | None:
    """How to read a column that is not wanted as categories, if its partitions cannot be left to decide.

    Dask turns every column of Python objects into text, so decimals arrive as "1.50". Whole numbers may
    have been codes, unless the frame is `untyped` or they repeat too little to be categories.
    """
    name = sample.name
    if orders := [each.orders[str(name)] for each in surveys if str(name) in each.orders]:
        return fitted if fitted and fitted.dates else settled_dates(orders)
    if fitted or not isinstance(sample.dtype, pd.StringDtype) or not (texts := sample.dropna().tolist()):
        return fitted
    numeric, size = all(map(NUMBER.fullmatch, texts)), sum(each.size for each in surveys)
    if all(map(_WHOLE_OR_DURATION.fullmatch, texts)):
        if numeric and (untyped or frame[name].nunique_approx().compute() > _UNIQUE * size):
            return NUMBERS
        raise DataError(
            "values_as_text",
            f'Column "{name}" holds text such as "{texts[0]}", which Dask makes of quantities and of codes '
            f"alike. Convert it with astype(), or write C({name}) if it holds categories.",
        )
    return NUMBERS if numeric and not all(map(str.isdigit, texts)) else None


def _open_partition(
    columns: Mapping[str, int],
    expected: Mapping[str, ColumnType],
    threads: int,
    labels: Sequence[str],
    frame: pd.DataFrame,
    extra: Mapping[str, object],
) -> Source:
    """`columns` gives each name's position in `frame`."""
    frame = frame.reset_index(drop=True)
    for name, at in columns.items():
        column, kind = frame.iloc[:, at], expected.get(name)
        if name in labels or kind is None or kind.kind == "label" or not _may_be_text(column):
            continue
        if column.isna().all():
            frame.isetitem(at, np.full(len(frame), np.nan))
        elif kind.kind == "number" and not kind.percent and isinstance(column.dtype, pd.StringDtype):
            frame.isetitem(at, _numbers(name, column))
    table = PandasTable(frame).expecting(expected)
    return table.select(list(columns), labels=labels, extra=extra, threads=threads)


def _may_be_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OSU"


def _numbers(name: str, texts: pd.Series) -> np.ndarray:
    try:
        return texts.to_numpy(object, na_value="nan").astype(np.float64)
    except ValueError:
        stray = next(text for text in texts.dropna() if not NUMBER.fullmatch(text))
        raise DataError(
            "stray_value", f'Column "{name}" holds numbers, but also "{stray}". Correct that value.'
        ) from None
