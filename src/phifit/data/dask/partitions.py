"""The partitions of a Dask DataFrame: what each tells of itself, and how their text is to be read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phifit.arrays import Ints
from phifit.data.dask.source import spread
from phifit.data.files.agreement import date_orders, leave_order_open, settled_dates
from phifit.data.frames import PandasTable
from phifit.data.labels import NUMBER
from phifit.data.source import ColumnType, Source
from phifit.data.values import NUMBERS
from phifit.errors import DataError

#: What Python's whole numbers and durations look like as text.
_WHOLE_OR_DURATION = re.compile(r"0|-?[1-9]\d*|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")
#: With more distinct values per row than this, categories would fit nearly every row exactly.
_UNIQUE = 0.9


class PartSurvey(NamedTuple):
    """A partition's size, its rows at `positions`, and the orders that its dates in text allow."""

    size: int
    positions: Ints
    sample: pd.DataFrame
    orders: Mapping[str, tuple[str, ...]]


def survey(frame: pd.DataFrame, share: int) -> PartSurvey:
    """The sample holds a value of every column of text that has one, however few they are."""
    positions, orders = spread(len(frame), share), {}
    for name, column in frame.items():
        if _may_be_text(column) and (known := np.flatnonzero(column.notna())).size:
            positions = np.union1d(positions, known[:1])
            if leave_order_open(column.iloc[known[spread(known.size, 16)]].tolist()):
                orders[str(name)] = date_orders(column.dropna().unique())
    return PartSurvey(len(frame), positions, frame.iloc[positions].copy(), orders)


def text_reading(
    frame: Any, sample: pd.Series, surveys: Sequence[PartSurvey], fitted: ColumnType | None, untyped: bool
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


def open_partition(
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
