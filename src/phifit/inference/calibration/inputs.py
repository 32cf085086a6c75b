"""What `inverse` is given: the measured values, the input to solve for, and what `at` holds."""

from collections.abc import Callable, Mapping
from datetime import UTC
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.arrays import array_column
from phifit.data.columns import column_of
from phifit.data.days import as_dates, date_text
from phifit.data.expected import check_types, select_as
from phifit.data.memory import MemorySource, already_read
from phifit.data.open import open_table
from phifit.data.source import ColumnType, Labels, Source, has_value
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, quoted
from phifit.inference.calibration.roots import Curve
from phifit.notes import Option

if TYPE_CHECKING:
    from phifit.expressions.undo import Undo

_AT, _ANY = Option("at", text="at"), Option("at", text="at={...}")
_EXAMPLE = Option("at", "plate=A", 'at={"plate": "A"}')


class Words(NamedTuple):
    """What the user calls x and y, what x holds, and what the curve's values are."""

    x: str
    y: str
    type: ColumnType
    left: str = "the curve"

    def value(self, x: float) -> str:
        return date_text(x) if self.type.kind == "date" else f"{x:.7g}"

    def table(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """What `solve` found, as users get it."""
        inputs = {name: self._as_given(columns[name]) for name in ("x", "lower", "upper") if name in columns}
        return {"y": columns["y"], **inputs, "note": columns["note"].tolist()}

    def _as_given(self, x: Floats) -> Any:
        """The values in the type that `predict` takes."""
        if self.type.kind == "duration":
            return as_dates(x) - np.datetime64(0, "us")
        if self.type.kind != "date":
            return x
        moments = as_dates(x)
        return [at and at.replace(tzinfo=UTC) for at in moments.tolist()] if self.type.zoned else moments

    def stretch(self, span: tuple[float, float]) -> str:
        return " to ".join(map(self.value, span))


class Line(NamedTuple):
    """The input that is solved for, and one row of the others.

    `beside` has, for each reading, the columns that only its weight or the left side reads.
    """

    x: str
    held: Mapping[str, Floats | Labels]
    beside: Mapping[str, Floats]
    stacked: bool
    undo: "Undo | None"

    @classmethod
    def of(
        cls, design: Design, at: Any, size: int, undo: "Undo | None", rule: WeightRule | None, *spreads: Any
    ) -> "Line":
        """The input that `at` leaves free. `spreads` are `weights` and `sigma`, which may be names."""
        at, further = {} if at is None else at, dict(rule.columns if rule and rule.text else {})
        if not isinstance(at, Mapping) or any(np.ndim(at[name]) for name in design.inputs if name in at):
            raise OptionError(
                "bad_option", _AT, " takes one value for each other input, as in ", _EXAMPLE, "."
            )
        further |= {name: design.response_types[name] for name in (undo.others if undo else ())}
        further |= {name: ColumnType("number") for name in spreads if isinstance(name, str)}
        if unknown := [name for name in at if name not in design.types and name not in further]:
            text = f" names {quoted(unknown)}, but the model reads {quoted(design.inputs) or 'nothing'}."
            raise OptionError("bad_option", _AT, text)
        free, held = [name for name in design.inputs if name not in at], {}
        if len(free) != 1 or free[0] in design.levels or (design.stacked and len(design.inputs) > 1):
            hold = () if design.stacked else (", or give each of the others a value in ", _ANY)
            raise OptionError(
                "not_a_curve",
                Option("inverse", None, "inverse()"),
                " needs one numeric input and no categories to be free, but this model reads "
                f"{quoted(design.inputs) or 'nothing'}. Fit a curve in one input alone",
                *hold,
                ".",
            )
        if undo and (lacking := [name for name in undo.others if name not in at and name not in free]):
            text = (
                f"{undo.left} needs {quoted(lacking)} too. Give it in at={{...}}, for all readings or each."
            )
            raise OptionError("missing_column", text)
        beside = {}
        for name, given in at.items():
            column = _read(name, design.types.get(name) or further[name], given)
            if name not in design.types:
                if np.ndim(given) and len(column) != size:
                    text = (
                        f'at has {len(column):,} values of "{name}" for {size:,} readings. Give one for each.'
                    )
                    raise DataError("unequal_lengths", text)
                beside[name] = np.broadcast_to(column, size)
            elif has_value(column).all():
                held[name] = column
            else:
                raise OptionError("bad_option", _AT, f" has a missing value for {quoted([name])}. Give one.")
        return cls(free[0], held, beside, design.stacked, undo)

    def columns(self, x: Floats, readings: Ints | slice | None = None) -> dict[str, Any]:
        """Values as the fit holds them: the search may pass beyond the calendar."""
        columns = {name: column[np.zeros(x.size, np.int64)] for name, column in self.held.items()}
        if readings is not None:
            columns |= {name: column[readings] for name, column in self.beside.items()}
        return columns | ({"X": x[:, None]} if self.stacked else {self.x: x})

    def rows(self, x: Floats, readings: Ints | slice | None = None) -> Source:
        return already_read(self.columns(x, readings), x.size)

    def curve(self, predict: Callable[[Source], Floats], x: Floats) -> Floats:
        return predict(self.rows(np.atleast_1d(x)))

    def left(self, y: Floats, x: Floats, readings: Ints | slice) -> Floats:
        """The left side for these readings of y, were the input x."""
        return y if self.undo is None else self.undo.forward(y, self.columns(x, readings))

    def undone(self, curve: Curve, reading: int, x: Floats) -> Floats:
        """The curve in the units of y, for one reading's other columns."""
        assert self.undo is not None
        return self.undo.values(curve(x), self.columns(x, np.full(x.size, reading)))


def _read(name: str, column: ColumnType, given: Any) -> Any:
    source = select_as({name: column}, open_table({name: given if np.ndim(given) else [given]}))
    parts = source.sweep(lambda chunk: [chunk.columns[name]])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def measured(y: Any, design: Design, undo: "Undo | None") -> Floats:
    """y as the response's own column would be read; or plain numbers, as `predict` gives them."""
    fitted = design.response_types.get(undo.column if undo else design.response_name, ColumnType("number"))
    y = y if np.ndim(y) else [y]
    column = column_of("y", y, expected=fitted) if fitted.percent else array_column("y", y)
    if not fitted.loose and (column.type.kind != "number" or column.type.percent):
        check_types({"y": fitted}, MemorySource({"y": column}))
    if column.width != 1:
        raise DataError("bad_shape", f"y has {column.width} columns. Give a number, or one list of them.")
    values = column.values[:].astype(float)
    if (bad := np.flatnonzero(np.isinf(values))).size:
        raise DataError(
            "infinite_value", f"y is infinite at row {bad[0]}. Correct the value, or make it missing."
        )
    return values
