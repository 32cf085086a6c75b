"""Telling a parameter from a column's name that was mistyped."""

import re
from collections.abc import Sequence

from phifit.data.names import folded

#: Shorter names are parameters, whatever they resemble.
LEAST_LETTERS = 3
#: From this length a name may be wrong in its first letter ("rate" is not "date"), and from that, twice.
LONG, VERY_LONG = 6, 9


def misspelt_column(name: str, columns: Sequence[str]) -> str | None:
    """The column that `name` differs from by letter case, spacing, a unit in brackets or a slip of the hand.

    >>> [misspelt_column(name, ["conc (mM)", "date"]) for name in ("Conc", "cnoc", "rate")]
    ['conc (mM)', 'conc (mM)', None]
    """
    if sum(map(str.isalpha, name)) < LEAST_LETTERS:
        return None
    word, allowed = _letters(name), 1 + (len(name) >= VERY_LONG)
    slips = {
        column: _slips(word, other)
        for column in columns
        if abs(len(other := _letters(column)) - len(word)) <= allowed
        and (other[:1] == word[:1] or len(word) >= LONG or sorted(other) == sorted(word))
    }
    return min((column for column in slips if slips[column] <= allowed), key=slips.__getitem__, default=None)


def run_together(names: Sequence[str], columns: Sequence[str]) -> str | None:
    """The product that one of the `names` is, if it is a letter or a numbered letter and then a column.

    >>> run_together(["a", "kt"], ["t"])
    'k*t'
    """
    splits = ((name.removesuffix(x), x) for name in names for x in columns if name.endswith(x))
    return next((f"{factor}*{x}" for factor, x in splits if re.fullmatch(r"\w\d?", factor)), None)


def _letters(name: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]$|[\W_]", "", folded(name))


def _slips(a: str, b: str) -> int:
    """The fewest letters to add, drop, change or swap with a neighbour: the optimal string alignment."""
    table = [list(range(len(b) + 1))]
    for i, letter in enumerate(a, 1):
        table.append(row := [i])
        for j, other in enumerate(b, 1):
            cost = min(table[-2][j] + 1, row[-1] + 1, table[-2][j - 1] + (letter != other))
            swapped = i > 1 and j > 1 and a[i - 2 : i] == other + b[j - 2]
            row.append(min(cost, table[-3][j - 2] + 1) if swapped else cost)
    return table[-1][-1]
