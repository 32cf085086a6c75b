"""`--estimate` and `--slope`: tables of values that follow from a fit."""

import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from phifit.cli.at import read_at
from phifit.cli.options import flag, free_name
from phifit.errors import OptionError

if TYPE_CHECKING:
    from phifit.display.text.outline import Listing
    from phifit.results.base import Result

Columns = dict[str, Any]
Texts = list[str] | None
_derived = partial(flag, "Derived values")
#: A sign inside brackets belongs to a term, as that of `period=7` does.
_NAMED = re.compile(r"(?<![<>=!])=(?!=)(?![^(]*\))(?![^\[]*\])")
#: The rows that a summary shows of them.
SHOWN_ROWS = 200


@dataclass
class DerivedFlags:
    estimate: Annotated[
        Texts, _derived("TEXT", 'Arithmetic on coefficients: "a/b" or "half_life=log(2)/k". Repeatable.')
    ] = None
    slope: Annotated[Texts, _derived("COLUMN", "The prediction's derivative in an input. Repeatable.")] = None
    at: Annotated[
        Texts, _derived("NAME=VALUES", "For --slope: dose=1,10. Repeatable. Default: the rows' average.")
    ] = None
    level: Annotated[float | None, _derived("NUMBER", "Of their intervals and --table's. Default: 0.95.")] = (
        None
    )

    @property
    def confidence(self) -> float:
        return 0.95 if self.level is None else self.level

    def derived(self, result: "Result") -> dict[str, Columns]:
        """The tables "estimate" and "slope", of those that are asked for."""
        tables = {"estimate": _estimates(result, self.estimate, self.confidence)} if self.estimate else {}
        if self.slope:
            at = read_at(self.at or [], result.learnt_design, self.slope[0] if len(self.slope) == 1 else None)
            each = [_slopes(result, name, at, self.confidence) for name in self.slope]
            tables["slope"] = {name: [x for one in each for x in one[name]] for name in each[0]}
        return tables

    def listings(self, tables: dict[str, Columns]) -> list["Listing"]:
        """Those tables as a summary shows them."""
        import numpy as np

        from phifit.display.text.tables import coefficient_listing

        slopes = "Slopes" if self.at else "Slopes, averaged over the rows"
        found = []
        for kind, table in tables.items():
            columns = {name: np.asarray(values) for name, values in table.items()}
            listing = coefficient_listing(columns, SHOWN_ROWS, level=self.confidence)
            found.append(listing._replace(caption=slopes if kind == "slope" else "Derived values"))
        return found


def halves(text: str) -> list[str]:
    """What stands before and after the first equals sign outside brackets; or the whole text."""
    return [half.strip() for half in _NAMED.split(text, maxsplit=1)]


def _estimates(result: "Result", texts: list[str], level: float) -> Columns:
    """They go in by number, since a name may be any text, "level" included."""
    pairs = list(map(halves, texts))
    table = result.estimate_columns(level=level, **{str(k): pair[-1] for k, pair in enumerate(pairs)})
    return table | {"term": [pairs[int(k)][0] or pairs[int(k)][-1] for k in table["term"]]}


def _slopes(result: "Result", name: str, at: dict[str, list[Any]], level: float) -> Columns:
    """With the values of `at` beside each row."""
    if len(sizes := {len(values) for values in at.values()} - {1}) > 1:
        counts = ", ".join(f'{len(values)} of "{key}"' for key, values in at.items())
        raise OptionError(
            "bad_option", f"--at has values in unequal numbers: {counts}. Give one, or as many."
        )
    at = {key: values * (max(sizes, default=1) // len(values)) for key, values in at.items()}
    columns = list((table := result.slope_columns(name, at or None, level)).items())
    taken, rows, after = set(map(str.lower, table)), len(table["term"]), list(table).index("term") + 1
    places = [(free_name(key, taken), values * (rows // len(values))) for key, values in at.items()]
    return dict([*columns[:after], *places, *columns[after:]])
