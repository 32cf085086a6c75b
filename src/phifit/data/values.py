"""Columns from NumPy arrays and Python objects. Every kind of frame comes down to these."""

import datetime
import decimal
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.data.days import in_days
from phifit.data.labels import EXACT_INTEGERS, NUMBER, coded, label_of, respelt
from phifit.data.memory import Column, Converted
from phifit.data.source import ColumnType, Labels
from phifit.errors import DataError

NUMBERS, DATES, LABELS = ColumnType("number"), ColumnType("date"), ColumnType("label")
DURATIONS, ZONED_DATES = ColumnType("duration"), ColumnType("date", zoned=True)
BOOLEANS = ColumnType("number", boolean=True)
BOOLEAN_LEVELS = ("False", "True")
ISO = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:([ T])[0-9]{2}:[0-9]{2}(:[0-5][0-9](?:\.[0-9]{1,6})?)?(Z?))?"

#: Distinct texts to look at before concluding that a column holds no numbers.
_LEVELS_PROBED = 64
#: Twice the levels that a category may have. Coding a million labels only to refuse them takes seconds.
IDENTIFIERS = 10_000
#: Text without a digit is no date and no measurement, and need not load the rules for them.
_DIGIT = re.compile(r"\d")
_SORTS: tuple[tuple[Any, str], ...] = (
    (str | bytes, "text"),
    (bool | np.bool_, "boolean"),
    (datetime.timedelta | np.timedelta64 | datetime.time, "duration"),
    (numbers.Real | decimal.Decimal, "number"),
    (datetime.date | np.datetime64, "date"),
    (list | dict | set | np.ndarray | complex, "unusable"),
)


def stray_value(name: object, usual: object, value: object, row: int) -> DataError:
    """The error for a value of another type than the rest of its column."""
    return DataError(
        "stray_value",
        f'Column "{name}" holds {usual}, but row {row} has "{value}". Correct it or make it a missing '
        f"value and convert the column, or write C({name}) if the column holds categories.",
        name=name,
        usual=usual,
        value=value,
        row=row,
    )


def number_type(itemsize: int) -> ColumnType:
    """The type of a column of floats of `itemsize` bytes."""
    return NUMBERS if itemsize >= 8 else ColumnType("number", max(EPS, float(np.finfo(f"f{itemsize}").eps)))


def numpy_column(name: str, values: np.ndarray, label: bool) -> Column:
    """A one-dimensional array of any type. `label` says that it is wanted as categories."""
    kind, size = values.dtype.kind, len(values)
    if kind == "f":
        if label and values.itemsize < 8:  # widened, 0.1 would be spelt 0.10000000149
            return distinct_labels(values, np.isnan(values))
        return Column(values, size, number_type(values.itemsize))
    if label and kind == "b":
        return Column(Labels(values.view(np.int8), BOOLEAN_LEVELS), size, LABELS)
    if kind in "iub":
        if label and size and max(-int(values.min()), int(values.max())) > EXACT_INTEGERS:
            return distinct_labels(values, False)
        return Column(values, size, BOOLEANS if kind == "b" else NUMBERS)
    if label and kind == "M":
        return distinct_labels(values, np.isnat(values))._replace(type=ColumnType("label", dates="ymd"))
    if kind in "Mm":
        return Column(Converted(values, in_days), size, DATES if kind == "M" else DURATIONS)
    if kind in "OUST":
        return object_column(name, values.tolist(), label)
    raise unusable(name, values.dtype)


def in_zone(column: Column, zoned: bool) -> Column:
    """A column of dates, or of categories made of them, marked with whether they came with a time zone."""
    return column._replace(type=column.type._replace(zoned=zoned))


def iso_days(texts: Sequence[str]) -> Floats:
    """The plainest ISO dates, read in bulk, and NaN for other texts; or for all, if a date does not exist."""
    match = re.compile(ISO).fullmatch
    try:
        return in_days(np.array([text.rstrip("Z") if match(text) else "NaT" for text in texts], "M8[us]"))
    except ValueError:
        return np.full(len(texts), np.nan)


def unusable(name: str, what: object) -> DataError:
    """The error for a column that is neither numbers, dates nor labels."""
    return DataError(
        "unusable_type", f'Column "{name}" holds {what} values. Convert it to real numbers, dates or text.'
    )


def identifiers(name: str) -> DataError:
    """The error for text with too many different labels to be categories."""
    return DataError(
        "too_many_levels",
        f'Column "{name}" has more than {IDENTIFIERS:,} different labels. It looks like an identifier, and '
        f'cannot serve as a category. Leave it out, as in "y ~ . - {name}"; or write C({name}) if it is one.',
    )


def object_column(name: str, values: Sequence[Any], label: bool) -> Column:
    """Python objects, of which None, NaN and pandas' markers are missing."""
    sorts = {_sort_of(kind) for kind in set(map(type, values))}
    if "unusable" in sorts:
        row = next(row for row, value in enumerate(values) if _sort_of(type(value)) == "unusable")
        raise unusable(name, f"{type(values[row]).__name__} (at row {row})")
    if sorts <= {"number", "missing"} and not label:
        return _numbers(name, [None if _is_marker(type(value)) else value for value in values])
    codes, distinct = coded(values)
    distinct = [None if _is_marker(type(value)) or value != value else value for value in distinct]
    sorts = {_sort_of(type(value)) for value in distinct} - {"missing"}
    if sorts in ({"date"}, {"duration"}):
        unit = "M8[us]" if sorts == {"date"} else "m8[us]"
        column = numpy_column(name, np.array([_in_numpy(value) for value in distinct], unit)[codes], label)
        zones = {value: getattr(value, "tzinfo", None) is not None for value in distinct if value is not None}
        return in_zone(column, sorts == {"date"} and _date_type(name, zones).zoned)
    if sorts <= {"number"} and all(value is None or abs(value) <= EXACT_INTEGERS for value in distinct):
        return _numbers(name, distinct, codes)
    if not label and sorts <= {"number", "boolean"}:
        return _numbers(name, distinct, codes)._replace(type=BOOLEANS if sorts == {"boolean"} else NUMBERS)
    if not label and not sorts <= {"text", "other"}:
        raise _mixed(name, codes, distinct)
    labels = respelt(codes, [None if value is None else label_of(value) for value in distinct])
    return text_column(name, labels, label)


def text_column(name: str, labels: Labels, label: bool) -> Column:
    """Text as categories, unless it is dates, or measurements that were left as text."""
    probed = labels.levels[:_LEVELS_PROBED]
    if not label and any(map(_DIGIT.search, probed)):
        from phifit.data.cells.sorts import column_sort, first_quantity

        if (sort := column_sort(probed, len(labels))) == "date":
            return spelt_column(name, labels, DATES)
        if any(map(NUMBER.fullmatch, probed)):
            _refuse_numbers_as_text(name, labels)
        if (quantity := first_quantity(probed, len(labels))) is not None:
            raise _as_text(name, "numbers", quantity)
        if sort == "number" and not any(map(NUMBER.fullmatch, probed)):
            raise _as_text(name, "numbers", probed[0])
        # A few times that repeat name slots or shifts.
        if sort == "time" and 2 * len(labels.levels) > len(labels):
            raise _as_text(name, "times", probed[0])
    return Column(labels, len(labels), LABELS)


def categorical_column(codes: Ints, categories: Sequence[Any], ordered: bool = True) -> Column:
    """Declared categories. `ordered` says that their order is meant, and no accident of reading."""
    labels = respelt(codes, [None if value is None else label_of(value) for value in categories])
    return Column(labels, len(codes), ColumnType("label", order=labels.levels) if ordered else LABELS)


def distinct_labels(values: np.ndarray, missing: Any) -> Column:
    """Each distinct value as a category, except in the rows marked `missing`."""
    distinct, codes = np.unique(values, return_inverse=True)
    return categorical_column(np.where(missing, -1, codes), list(distinct), ordered=False)


def _numbers(name: str, values: Sequence[Any], rows: Ints | slice = slice(None)) -> Column:
    try:
        floats = np.array(values, np.float64)[rows]
    except OverflowError:
        raise DataError(
            "overflow", f'Column "{name}" holds a number too large for float64. Rescale it.'
        ) from None
    return Column(floats, len(floats), NUMBERS)


def _is_marker(kind: type) -> bool:
    return kind.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant")


def _sort_of(kind: type) -> str:
    if _is_marker(kind):
        return "missing"
    return next((sort for bases, sort in _SORTS if issubclass(kind, bases)), "other")


def _in_numpy(value: Any) -> Any:
    """The value as NumPy takes it: in UTC without a zone, or as the time since midnight."""
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def _date_type(name: str, zoned: Mapping[Any, bool]) -> ColumnType:
    """The type of dates, given whether each has a time zone."""
    examples = {has_zone: value for value, has_zone in zoned.items()}
    if len(examples) > 1:
        raise DataError(
            "mixed_zones",
            f'Column "{name}" has dates with a time zone, such as "{examples[True]}", and without, such as '
            f'"{examples[False]}". Give a zone to all of them or to none.',
        )
    return ZONED_DATES if True in examples else DATES


def _mixed(name: str, codes: Ints, distinct: Sequence[Any]) -> DataError:
    sorts = [_sort_of(type(value)) for value in distinct]
    usual = next(sort for sort in sorts if sort not in ("text", "other", "missing"))
    odd = next(code for code, sort in enumerate(sorts) if sort not in (usual, "missing"))
    return stray_value(name, f"{usual}s", distinct[odd], int(np.argmax(codes == odd)))


def _as_text(name: str, what: str, example: str) -> DataError:
    return DataError(
        "values_as_text",
        f'Column "{name}" holds {what} as text, such as "{example}". Convert the column, or write C({name}) '
        "if it holds categories.",
    )


def spelt_column(name: str, labels: Labels, like: ColumnType) -> Column:
    """Text as dates or percentages, by the rules for a file, and as far as it says in the way of `like`."""
    from phifit.data.cells.dates import is_zoned
    from phifit.data.cells.sorts import READERS, narrowed, unsigned

    texts, what = [text.strip() for text in labels.levels], "percentages" if like.percent else "dates"
    conventions: tuple[str, ...]
    if like.percent:
        # Python writes a point, whatever the fit's file did.
        read, conventions = READERS["number"][0], (like.decimal or ".", ".")
        texts = [unsigned(text, "%") if "%" in text else "" for text in texts]
        values = np.full(len(texts), np.nan)
    else:
        (read, orders), values = READERS["date"], iso_days(texts)
        others = [texts[code] for code in np.flatnonzero(np.isnan(values))]
        conventions = (like.dates,) if like.dates else narrowed("date", orders, others)
    for code in np.flatnonzero(np.isnan(values)):
        found = {value for each in conventions if (value := read(texts[code], each)) is not None}
        if len(found) > 1:
            raise _as_text(name, f"ambiguous {what}", labels.levels[code])
        values[code] = found.pop() if found else np.nan
    if (strays := np.append(np.isnan(values), False)[labels.codes]).any():
        row, order = int(np.argmax(strays)), f' in the order "{like.dates}"' if like.dates else ""
        raise stray_value(name, what + order, labels.levels[labels.codes[row]], row)
    if not like.percent:
        like = _date_type(name, {text: is_zoned(text) for text in texts})
        like = like._replace(dates=conventions[0] if len(conventions) == 1 else None)
    return Column(np.append(values, np.nan)[labels.codes], len(labels), like)


def _refuse_numbers_as_text(name: str, labels: Labels) -> None:
    """Codes such as "1" and "2" are categories; mostly numbers, or fractions that hardly repeat, are not."""
    numeric = np.array([NUMBER.fullmatch(level) is not None for level in labels.levels])
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(numeric))
    strays = np.append(~numeric, False)[labels.codes]
    mostly = strays.sum() < counts[numeric].sum() or 2 * numeric.sum() > len(numeric) + 1
    if strays.any() and mostly:
        row = int(np.argmax(strays))
        raise stray_value(name, "numbers", labels.levels[labels.codes[row]], row)
    if not strays.any() and 2 * np.count_nonzero(counts) > counts.sum():
        fraction = next((level for level in labels.levels if not float(level).is_integer()), None)
        if fraction is not None:
            raise _as_text(name, "numbers", fraction)
