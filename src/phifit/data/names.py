"""Finding a column by the name that the user typed."""

import unicodedata
from collections.abc import Sequence

from phifit.errors import DataError, quoted, suggestion


def find_column(name: str, names: Sequence[str]) -> int:
    """The position of `name`, or of the only name that differs from it in letter case or padding.

    >>> find_column("temp", ["Time", "Temp"])
    1
    """
    count = names.count(name)
    if count == 1:
        return names.index(name)
    if count > 1:
        raise DataError(
            "ambiguous_column",
            f'{count} columns are named "{name}". Rename them so that each name occurs once.',
        )
    close = [position for position, other in enumerate(names) if folded(other) == folded(name)]
    if len(close) == 1:
        return close[0]
    if close:
        raise DataError(
            "ambiguous_column",
            f'No column "{name}", but there are {quoted(names[i] for i in close)}. Spell one exactly.',
        )
    hint = suggestion(name, names, "columns") if names else "The data has no columns."
    raise DataError("missing_column", f'No column "{name}". {hint}')


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The position of each wanted name, in time that stays linear for thousands of columns."""
    exact = {name: position for position, name in enumerate(names)}
    if len(exact) < len(names):
        exact = {}
    return {name: exact[name] if name in exact else find_column(name, names) for name in wanted}


def folded(name: str) -> str:
    """The name without what a reader would not see as a difference: case, padding, composed accents."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
