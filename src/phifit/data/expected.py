"""New data for a model: it is read as the fit's data was, or refused."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from phifit.data.source import Chunk, ColumnType, Source, Table, has_value
from phifit.errors import DataError

_NOUNS = {"number": "numbers", "date": "dates", "duration": "durations", "label": "text"}
_REMEDIES = {
    "numbers": "Convert it to numbers, in the units of the fit.",
    "percentages": 'Write them with the sign: 9% in a file, and ["9%"] in Python.',
    "durations": 'Give durations: 36:00:00 in a file, and np.timedelta64(36, "h") in Python.',
    "dates": "Convert it to dates; in a spreadsheet, change the format of its cells.",
    "dates without a time zone": "Convert them to the clock that the fit's were on, and remove the zone.",
    "dates with a time zone": 'Give them their zone, as in "2024-01-31T09:00+01:00".',
}


def types_for_fit(source: Source, names: Sequence[str]) -> tuple[ColumnType, ...]:
    """The types of these columns, as a model keeps them. Only percentages cost a sweep."""
    types = source.types
    return tuple([_bounded(source, name) if types[name].percent else types[name] for name in names])


def _bounded(source: Source, name: str) -> ColumnType:
    """A plain number is a fraction only if it is then near the fit's values, and as a percentage below all.

    Unless the fit went past 100%, a number from 1 up is never one.
    """
    sizes = np.array(source.sweep(partial(_sizes, name)))
    least, most = sizes.min(initial=np.inf), sizes.max(initial=0.0)
    return source.types[name]._replace(fractions_below=float(min(2 * most, max(most, 1), 100 * least)))


def _sizes(name: str, chunk: Chunk) -> list[float]:
    """The least and the greatest size among the values that are not zero."""
    sizes = np.abs(chunk.columns[name])
    return [sizes.min(), sizes.max()] if (sizes := sizes[sizes > 0]).size else []


def select_as(types: Mapping[str, ColumnType], table: Table, keys: Sequence[str] = ()) -> Source:
    """The columns that a model reads, and the columns `keys` as categories."""
    table = table.expecting(types)
    for name, column in types.items():
        if column.heading and column.heading in table.names and name in table.names:
            raise DataError(
                "ambiguous_column",
                f'The fit read "{name}" from the column "{column.heading}", and this data has both. '
                "Leave out the one that is not meant.",
            )
    keys = [key for key in keys if key not in types]
    labels = [name for name, column in types.items() if column.kind == "label"]
    source = table.select([*types, *keys], labels=[*labels, *keys])
    check_types(types, source)
    return source


def check_types(types: Mapping[str, ColumnType], source: Source) -> None:
    """Refuse a column whose values would not mean what they meant in the fit."""
    for name, fitted in types.items():
        given = source.types[name]
        if given is fitted or (fitted.kind == "label" and not (fitted.dates and given.dates)):
            continue
        wanted, found = held_by(fitted, given), held_by(given, fitted)
        plain = fitted.percent and found == "numbers" and not given.currency
        if plain and max(source.sweep(partial(_sizes, name)), default=0) < fitted.fractions_below:
            continue
        # A column of nothing but missing values may come as any type.
        if found != wanted and (given.kind == "label" or source.sweep(partial(values_in, name))):
            remedy = _REMEDIES.get(wanted) or f"Convert them to {fitted.currency}, with or without the sign."
            raise DataError(
                "type_mismatch",
                f'Column "{name}" holds {found}, but the model was fitted to {wanted} there. {remedy}',
            )


def held_by(column: ColumnType, other: ColumnType) -> str:
    """What the column holds, in words that are the same for `other` if its floats mean the same."""
    if column.loose or other.loose:
        return _NOUNS["number" if column.kind == "duration" else column.kind]
    if column.kind == other.kind and column.kind in ("date", "label"):
        return f"dates {'with' if column.zoned else 'without'} a time zone"
    if column.currency and other.currency:  # A plain number may be in any currency.
        return f"amounts in {column.currency}"
    return "percentages" if column.percent else _NOUNS[column.kind]


def values_in(name: str, chunk: Chunk) -> int:
    """How many of the column's values are not missing."""
    values = chunk.columns[name]
    return chunk.size if hasattr(values, "nnz") else int(has_value(values).sum())
