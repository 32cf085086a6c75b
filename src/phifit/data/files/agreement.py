"""A table in several files or partitions, each read alone, must mean the same by a column throughout."""

import re
from collections.abc import Iterable, Sequence

from phifit.data.expected import held_by
from phifit.data.source import DATE_ORDERS, ColumnType
from phifit.errors import DataError

_DAY_AND_MONTH = re.compile(r"\s*(?:[A-Za-z]+,?\s)?\d\d?[-/.]\d\d?[-/.]\d")
_PROBED = 64


def agree(one: ColumnType, other: ColumnType) -> bool:
    """Whether equal floats in the two columns mean the same."""
    return held_by(one, other) == held_by(other, one)


def disagreement(name: str, usual: ColumnType, odd: ColumnType, place: str) -> DataError:
    """The error for a part that holds something else than the others."""
    return DataError(
        "type_mismatch",
        f'Column "{name}" holds {held_by(odd, usual)} in {place}, but {held_by(usual, odd)} elsewhere. '
        "Give it one type throughout.",
    )


def leave_order_open(texts: Sequence[object]) -> bool:
    """Whether a column's first values are dates in text that may start with the day or with the month."""
    probed = [text.strip() for text in texts[:_PROBED] if isinstance(text, str)]
    if not any(map(_DAY_AND_MONTH.match, probed)):
        return False
    from phifit.data.cells.sorts import column_sort

    return column_sort(probed) == "date"


def date_orders(texts: Iterable[object]) -> tuple[str, ...]:
    """The orders of day, month and year that the texts allow."""
    from phifit.data.cells.sorts import narrowed

    return narrowed("date", DATE_ORDERS, (text.strip() for text in texts if isinstance(text, str)))


def settled_dates(parts: Iterable[tuple[str, ...]]) -> ColumnType | None:
    """Dates in the first order that the parts' `date_orders` single out. Any others then fail to be read."""
    orders = set(DATE_ORDERS)
    for allowed in parts:
        if len(orders := orders.intersection(allowed) or orders) == 1:
            return ColumnType("date", dates=orders.pop())
    return None
