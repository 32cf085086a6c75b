"""New data for a model: it is read as the fit's data was, or refused."""

from collections.abc import Mapping, Sequence
from functools import partial

from phifit.data.source import Chunk, ColumnType, Source, Table, has_value
from phifit.errors import DataError

#: What a column can hold, as far as that decides what its floats mean; and how to give one that does.
_REMEDIES = {
    "text": "Give it as text.",
    "plain numbers": "Convert it to numbers, in the units of the fit.",
    "percentages": 'Write them with the sign: 9% in a file, and the text "9%" in Python.',
    "durations": 'Give durations: 36:00:00 in a file, and np.timedelta64(36, "h") in Python.',
    "dates without a time zone": (
        "Give dates on the clock that the fit's were on, with no zone; in a spreadsheet, change the format "
        "of the cells."
    ),
    "dates with a time zone": 'Give dates with their zone, as in "2024-01-31T09:00+01:00".',
}


def select_as(types: Mapping[str, ColumnType], table: Table, keys: Sequence[str] = ()) -> Source:
    """The columns that a model reads, and the columns `keys` as categories."""
    for name, column in types.items():
        if column.heading in table.names and name in table.names:
            raise DataError(
                f'The fit read "{name}" from the column "{column.heading}", and this data has both. '
                "Leave out the one that is not meant."
            )
    keys = [key for key in keys if key not in types]
    labels = [name for name, column in types.items() if column.kind == "label"]
    source = table.expecting(types).select([*types, *keys], labels=[*labels, *keys])
    check_types(types, source)
    return source


def check_types(types: Mapping[str, ColumnType], source: Source) -> None:
    """Refuse a column whose values would not mean what they meant in the fit."""
    for name, fitted in types.items():
        given = source.types[name]
        if given is fitted or fitted.kind == "label" or _agree(fitted, given):
            continue
        # A column of nothing but missing values may come as any type.
        if given.kind == "label" or source.sweep(partial(_values_in, name)):
            raise mismatch(name, fitted, given)


def mismatch(name: str, fitted: ColumnType, given: ColumnType) -> DataError:
    """The error for a column that holds something else than it did in the fit."""
    return DataError(
        f'Column "{name}" holds {held_by(given)}, but the model was fitted to {held_by(fitted)} there. '
        f"{_REMEDIES[held_by(fitted)]}"
    )


def held_by(column: ColumnType) -> str:
    """What the column holds, in words. Columns are read alike if the words are the same."""
    if column.kind == "number":
        return "percentages" if column.percent else "plain numbers"
    if column.kind == "date":
        return f"dates {'with' if column.zoned else 'without'} a time zone"
    return "text" if column.kind == "label" else "durations"


def _agree(fitted: ColumnType, given: ColumnType) -> bool:
    if fitted.loose:
        return fitted.kind == ("number" if given.kind == "duration" else given.kind)
    return held_by(fitted) == held_by(given)


def _values_in(name: str, chunk: Chunk) -> int:
    values = chunk.columns[name]
    return chunk.size if hasattr(values, "nnz") else int(has_value(values).sum())
