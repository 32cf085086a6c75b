"""Calibration: the input at which the curve has a measured value, with its inversion interval.

The interval is the stretch of x around the root over which the value lies within the fit's band. For
a straight line that is Fieller's (1954) interval; it is infinite where the slope may be zero.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.arrays import array_column
from phifit.data.columns import column_of
from phifit.data.days import as_dates, date_text
from phifit.data.expected import check_types, select_as
from phifit.data.memory import MemorySource, already_read
from phifit.data.open import open_table
from phifit.data.source import ColumnType, Labels, Source, has_value
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, quoted
from phifit.inference.distributions import check_level
from phifit.inference.fitted import Fitted, check_one_response
from phifit.inference.intervals import Band, band, why_no_band
from phifit.inference.readings import Readings
from phifit.inference.roots import GRID, Curve, crossing, domain_limit, find_roots
from phifit.models.base import Model
from phifit.notes import Option

#: An interval that has not closed this many times the data's range away from it is called infinite.
HORIZON = 2.0**20
SHOWN_ROOTS = 6
#: Steps in each wave of a periodic term, and the most waves that are searched.
WAVE_STEPS, MOST_WAVES = 16, 10_000


class _Words(NamedTuple):
    """What the user calls x and y, and what x holds."""

    x: str
    y: str
    type: ColumnType

    def value(self, x: float) -> str:
        return date_text(x) if self.type.kind == "date" else f"{x:.7g}"

    def as_given(self, x: Floats) -> Any:
        """The values in the type that `predict` takes."""
        if self.type.kind == "duration":
            return as_dates(x) - np.datetime64(0, "us")
        if self.type.kind != "date":
            return x
        moments = as_dates(x)
        return [at and at.replace(tzinfo=UTC) for at in moments.tolist()] if self.type.zoned else moments

    def stretch(self, span: tuple[float, float]) -> str:
        return " to ".join(map(self.value, span))


class _Line(NamedTuple):
    """The input that is solved for, and one row of the others."""

    x: str
    held: Mapping[str, Floats | Labels]

    def rows(self, model: Model, x: Floats) -> Source:
        """Values as the fit holds them: the search may pass beyond the calendar."""
        x = np.atleast_1d(x)
        if model.basis.design.stacked:
            return already_read({"X": x[:, None]}, x.size)
        held = {name: column[np.zeros(x.size, np.int64)] for name, column in self.held.items()}
        return already_read({self.x: x, **held}, x.size)

    def curve(self, model: Model, x: Floats) -> Floats:
        return model.predict(self.rows(model, x))


def invert(
    fit: Fitted,
    y: Any,
    kind: str | None = None,
    level: float = 0.95,
    weights: Any = None,
    sigma: Any = None,
    at: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The columns y, x, lower, upper and note; without lower and upper if the fit has no intervals."""
    check_level(level)
    design = fit.model.basis.design
    line, span = _line(fit, at)
    values, words = _measured(y, design), _Words(line.x, design.response_name, design.types[line.x])
    dated, curve = words.type.kind == "date", partial(line.curve, fit.model.unchecked())
    usual = "prediction" if fit.loss.has_scale else "confidence"
    wanted = kind is not None or weights is not None or sigma is not None or why_no_band(fit, usual) is None
    ends = replace(band(fit, kind or usual, level), model=fit.model.unchecked()) if wanted else None
    if (waves := (span[1] - span[0]) / design.wavelength(words.x)) > MOST_WAVES:
        raise OptionError(
            "too_many_waves",
            f"The curve has {waves:,.0f} waves in the data's range, and one of up to {MOST_WAVES:,} can be "
            "inverted. Fit a shorter stretch.",
        )
    steps = max(GRID, int(WAVE_STEPS * waves))
    try:
        x, notes = _sole_roots(curve, span, values, words, steps)
    except DataError:
        raise DataError(
            "undefined_curve",
            f"The curve is not defined everywhere from {words.stretch(span)}, so it cannot be "
            "inverted there. Fit the data on one side of the gap.",
        ) from None
    if fit.model.estimability is not None:
        # The curve was searched with 0 for what is undetermined, so only a determined root is one.
        lost = np.isnan(line.curve(fit.model, x)) & ~np.isnan(x)
        x[lost] = np.nan
        for row in np.flatnonzero(lost).tolist():
            notes[row] = "the data does not determine the curve where it would give this value"
    found = {"x": x}
    if ends is not None:
        readings = ends.readings(line.rows(ends.model, x), x.size, weights, sigma)
        found["lower"], found["upper"] = _interval(ends, line, span, values, x, readings)
        for end in (found["lower"], found["upper"]) if fit.model.estimability is not None else ():
            finite = np.isfinite(end)
            end[finite & np.isnan(line.curve(fit.model, np.where(finite, end, np.nan)))] = np.nan
        unbounded = np.isinf(found["upper"] - found["lower"])
        if dated:
            unbounded = np.isnat(as_dates(found["upper"]) - as_dates(found["lower"]))
            unbounded &= ~np.isnan(found["lower"])
        for row in np.flatnonzero(unbounded).tolist():
            notes[row] = "the interval is unbounded: the curve is too flat for its uncertainty"
    return {"y": values, **{name: words.as_given(column) for name, column in found.items()}, "note": notes}


def _line(fit: Fitted, at: Mapping[str, Any] | None) -> tuple[_Line, tuple[float, float]]:
    """The input that `at` leaves free, and its range in the data."""
    design, at = fit.model.basis.design, {} if at is None else at
    check_one_response(fit.model, "The inverse is")
    if not isinstance(at, Mapping) or any(np.ndim(value) for value in at.values()):
        raise OptionError("bad_option", 'at takes one value for each other input, as in at={"plate": "A"}.')
    if unknown := [name for name in at if name not in design.inputs]:
        text = f"at names {quoted(unknown)}, but the model reads {quoted(design.inputs) or 'nothing'}."
        raise OptionError("bad_option", text)
    free = [name for name in design.inputs if name not in at]
    if len(free) != 1 or free[0] in design.levels or (at and design.stacked):
        hold = "" if design.stacked else ", or in Python give each of the others a value in at={...}"
        raise OptionError(
            "not_a_curve",
            Option("inverse", None, "inverse()"),
            " needs one numeric input and no categories to be free, but this model reads "
            f"{quoted(design.inputs) or 'nothing'}. Fit a curve in one input alone{hold}.",
        )
    if (span := fit.ranges.get(free[0])) is None:
        raise DataError(
            "data_changed",
            "The range of the input is not known: the data changed after the fit, or it was not saved. "
            "Fit again.",
        )
    if not at:
        return _Line(free[0], {}), span
    table = open_table({name: [value] for name, value in at.items()})
    held = select_as({name: design.types[name] for name in at}, table).preview().columns
    if missing := [name for name in at if not has_value(held[name]).all()]:
        raise OptionError("bad_option", f"at has a missing value for {quoted(missing)}. Give one.")
    # A level that the fit never saw is refused here, where it cannot be taken for a gap in the curve.
    (line := _Line(free[0], held)).curve(fit.model.unchecked(), np.array([np.nan]))
    return line, span


def _measured(y: Any, design: Design) -> Floats:
    """y as the response's own column would be read; or plain numbers, as `predict` gives them."""
    fitted = design.response_types.get(design.response_name, ColumnType("number"))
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


def _sole_roots(
    curve: Curve, span: tuple[float, float], y: Floats, words: _Words, steps: int
) -> tuple[Floats, list[str]]:
    """The root for each y that has exactly one in the span, and what to say of the others."""
    if (roots := find_roots(curve, span, y, steps)) is None:
        flat = f"the curve is flat, so {words.y} says nothing of {words.x}"
        return np.full(y.size, np.nan), [flat] * y.size
    counts = np.count_nonzero(~np.isnan(roots.x), axis=0)
    notes = [""] * y.size
    none = (
        f"no {words.x} in the data's range, {words.stretch(span)}, gives this value: "
        f"there the curve runs from {roots.least:.7g} to {roots.greatest:.7g}"
    )
    for row in np.flatnonzero(counts != 1).tolist():
        if np.isnan(y[row]):
            notes[row] = f"{words.y} is missing"
        else:
            notes[row] = _several(roots.x[:, row], words) if counts[row] else none
    return np.where(counts == 1, np.fmax.reduce(roots.x, axis=0), np.nan), notes


def _several(roots: Floats, words: _Words) -> str:
    shown = [words.value(root) for root in roots[~np.isnan(roots)]]
    more = ", ..." if len(shown) > SHOWN_ROOTS else ""
    listed = ", ".join(shown[:SHOWN_ROOTS]) + more
    return f"{len(shown)} values of {words.x} in the data's range give this value: {listed}"


def _interval(
    ends: Band, line: _Line, span: tuple[float, float], y: Floats, x: Floats, readings: Readings
) -> list[Floats]:
    """Walk out from each root, in growing steps, until its y leaves the band at that x's own spread."""

    def excess(which: Ints, points: Floats, index: Ints, undefined: float = 0.0) -> Floats:
        """A rule such as 1/x has no weight beyond its pole. The spread there is taken to stay at 0."""
        chosen, new = which[index], line.rows(ends.model, points)
        fitted, error = ends.curve(new)
        spread = readings.take(chosen).spread(ends.model.design, new, fitted)
        reach = ends.reach(fitted, error, np.where(np.isnan(spread), undefined, spread))
        return np.abs(fitted - y[chosen]) - reach

    every = np.arange(y.size)
    rows, width = np.flatnonzero(~np.isnan(excess(every, x, every, np.nan))), span[1] - span[0]
    bounds = []
    for sign, edge in zip((-1.0, 1.0), span, strict=True):
        limit = domain_limit(partial(line.curve, ends.model), edge, sign * width * HORIZON)
        inside, outside, bound = x[rows], x[rows], np.full(y.size, np.nan)
        index, step, closed = np.arange(rows.size), width / 256, np.zeros(rows.size, bool)
        while index.size:
            inside[index] = outside[index]
            outside[index] = sign * np.minimum(sign * outside[index] + step, sign * limit)
            closed[index] = ~(excess(rows, outside[index], index) <= 0)
            index, step = index[~closed[index] & (outside[index] != limit)], step * 1.5
        bound[rows] = sign * np.inf if limit == edge + sign * width * HORIZON else limit
        bound[rows[closed]] = crossing(partial(excess, rows[closed]), inside[closed], outside[closed])
        bounds.append(bound)
    return bounds
