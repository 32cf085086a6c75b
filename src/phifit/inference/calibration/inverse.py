"""Calibration: the input at which the curve has a measured value, with its inversion interval.

The interval is the stretch of x around the root over which the value lies within the fit's band. For
a straight line that is Fieller's (1954) interval; it is infinite where the slope may be zero.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phifit.arrays import Floats, Ints, Mask
from phifit.data.days import as_dates
from phifit.data.source import Source
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import DataError, OptionError
from phifit.inference.calibration.inputs import Line, Words
from phifit.inference.calibration.roots import GRID, Curve, crossing, domain_limit, find_roots, roots_beyond
from phifit.inference.distributions import check_level
from phifit.inference.intervals import Band
from phifit.inference.ranges import Ranges
from phifit.inference.readings import Readings, lacks_weight
from phifit.notes import Note, Option
from phifit.warning import warn

if TYPE_CHECKING:
    from phifit.expressions.undo import Undo

#: An interval that has not closed this many times the data's range away from it is called infinite.
HORIZON = 2.0**20
SHOWN_ROOTS = 6
#: Steps in each wave of a periodic term, and the most waves that are searched.
WAVE_STEPS, MOST_WAVES = 16, 10_000
_NO_WEIGHT = Note(
    "unknown_weight",
    "This fit has weights, so an interval depends on the new reading's own weight, which is not known. "
    "The limits are NaN. Give that weight, on the scale of the fit's, with ",
    Option("weights"),
    "; or fit with a rule, such as ",
    Option("weights", "1/x**2"),
    ", which the model remembers.",
)
Notes = NDArray[np.object_]


class Calibration(NamedTuple):
    """What the inverse needs of a fit.

    `predict` and `band` take 0 for what the data leaves undetermined. `checked` is NaN there, and is None
    if all is determined. `kind` is that of the interval to give unasked, if it `has_band`.
    """

    design: Design
    ranges: Ranges
    predict: Callable[[Source], Floats]
    checked: Callable[[Source], Floats] | None
    band: Callable[[str, float], Band]
    kind: str
    has_band: bool
    rule: WeightRule | None


def solve(
    fit: Calibration,
    values: Floats,
    kind: str | None = None,
    level: float = 0.95,
    weights: Any = None,
    sigma: Any = None,
    at: Mapping[str, Any] | None = None,
    undo: "Undo | None" = None,
    extrapolate: bool = False,
) -> tuple[Words, dict[str, Any]]:
    """The columns y, x, lower, upper and note, for `Words.table`. A fit without intervals has no limits."""
    check_level(level)
    design = fit.design
    line = Line.of(design, at, values.size, undo, fit.rule, weights, sigma)
    if (span := fit.ranges.get(line.x)) is None:
        raise DataError(
            "data_changed",
            "The range of the input is not known: the data changed after the fit, or it was not saved. "
            "Fit again.",
        )
    # A level that the fit never saw is refused here, where it cannot be taken for a gap in the curve.
    line.curve(fit.predict, np.array([np.nan] if line.held else []))
    wanted = fit.has_band or any(given is not None for given in (kind, weights, sigma))
    ends = fit.band(kind or fit.kind, level) if wanted else None
    words = Words(line.x, undo.column if undo else design.response_name, design.types[line.x])
    x, notes = _roots(fit, line, span, values, words, extrapolate)

    def undetermined(x: Floats) -> Mask:
        finite = np.isfinite(x)
        if fit.checked is None:
            return np.zeros(x.size, bool)
        return finite & np.isnan(line.curve(fit.checked, np.where(finite, x, np.nan)))

    x[lost := undetermined(x)] = np.nan
    notes[lost] = "the data does not determine the curve where it would give this value"
    found = {"x": x}
    if ends is not None:
        new = line.rows(x, slice(None))
        if ends.noise is not None and weights is sigma is None and lacks_weight(ends.rule, design, new):
            warn(_NO_WEIGHT)
            found["lower"], found["upper"] = np.full((2, x.size), np.nan)
            _add_note(notes, ~np.isnan(x), "the interval needs this reading's weight")
        else:
            readings = ends.readings(new, x.size, weights, sigma)
            found["lower"], found["upper"] = _interval(ends, fit, line, span, values, x, readings)
            unknown = np.isnan(readings.spread(design, new, line.left(values, x, slice(None))) + 0 * x)
            _add_note(notes, unknown & ~np.isnan(x), "this reading has no valid weight or sigma")
        for end in found["lower"], found["upper"]:
            end[undetermined(end)] = np.nan
        unbounded = np.isinf(found["upper"] - found["lower"])
        if words.type.kind == "date":
            unbounded = np.isnat(as_dates(found["upper"]) - as_dates(found["lower"]))
            unbounded &= ~np.isnan(found["lower"])
        _add_note(notes, unbounded, "the interval is unbounded: the curve is too flat for its uncertainty")
    return words, {"y": values, **found, "note": notes}


def _add_note(notes: Notes, rows: Mask, text: str) -> None:
    notes[rows] = [f"{note}; {text}" if note else text for note in notes[rows]]


def _roots(
    fit: Calibration, line: Line, span: tuple[float, float], y: Floats, words: Words, extrapolate: bool
) -> tuple[Floats, Notes]:
    if (waves := (span[1] - span[0]) / fit.design.wavelength(words.x)) > MOST_WAVES:
        raise OptionError(
            "too_many_waves",
            f"The curve has {waves:,.0f} waves in the data's range, and one of up to {MOST_WAVES:,} can be "
            "inverted. Fit a shorter stretch.",
        )
    curve, undo = partial(line.curve, fit.predict), line.undo
    x, notes = np.full(y.size, np.nan), np.full(y.size, "", object)
    search = partial(_sole_roots, span=span, steps=max(GRID, int(WAVE_STEPS * waves)), beyond=extrapolate)
    try:
        if undo is None:
            return search(curve, y, words)
        if line.x not in undo.others:
            left = line.left(y, x, slice(None))
            x, notes = search(curve, left, words._replace(left=str(undo.left)))
            notes[np.isnan(left) & ~np.isnan(y)] = f"{undo.left} has no value for this {words.y}"
            return x, notes
        # The left side moves with x, as in log(y/x) ~ x, so it is the curve that is undone.
        others = [line.beside[name] for name in undo.others if name in line.beside]
        _, alike = np.unique(np.array([np.zeros(y.size), *others]), axis=1, return_inverse=True)
        for rows in (np.flatnonzero(alike.ravel() == k) for k in range(alike.max(initial=-1) + 1)):
            x[rows], notes[rows] = search(partial(line.undone, curve, rows[0]), y[rows], words)
        return x, notes
    except DataError:
        raise DataError(
            "undefined_curve",
            f"The curve is not defined everywhere from {words.stretch(span)}, so it cannot be "
            "inverted there. Fit the data on one side of the gap.",
        ) from None


def _sole_roots(
    curve: Curve, y: Floats, words: Words, span: tuple[float, float], steps: int, beyond: bool
) -> tuple[Floats, Notes]:
    """The root for each y that has exactly one in the span, or else `beyond` it; and what to say of each."""
    if (roots := find_roots(curve, span, y, steps)) is None:
        flat = f"the curve is flat, so {words.y} says nothing of {words.x}"
        return np.full(y.size, np.nan), np.full(y.size, flat, object)
    x, outside = roots.x, np.isnan(roots.x).all(axis=0) & ~np.isnan(y)
    notes, stretch = np.full(y.size, "", object), f"the data's range, {words.stretch(span)}"
    none = (
        f"no {words.x} in {stretch}, gives this value: "
        f"there {words.left} runs from {roots.least:.7g} to {roots.greatest:.7g}"
    )
    if beyond and outside.any():
        reach, wanted = (span[1] - span[0]) * HORIZON, np.where(outside, y, np.nan)
        x = np.vstack(
            [roots_beyond(curve, span[0], -reach, wanted), x, roots_beyond(curve, span[1], reach, wanted)]
        )
        notes[outside] = f"extrapolated: {words.x} is outside {stretch}"
        none += ", and beyond it turns, levels off or ends before it gets there"
    counts = np.count_nonzero(~np.isnan(x), axis=0)
    notes[counts == 0] = none
    notes[np.isnan(y)] = f"{words.y} is missing"
    for row in np.flatnonzero(counts > 1).tolist():
        notes[row] = _several(x[:, row], words, "outside" if outside[row] else "in")
    return np.where(counts == 1, np.fmax.reduce(x, axis=0), np.nan), notes


def _several(roots: Floats, words: Words, place: str) -> str:
    shown = [words.value(root) for root in roots[~np.isnan(roots)]]
    more = ", ..." if len(shown) > SHOWN_ROOTS else ""
    listed = ", ".join(shown[:SHOWN_ROOTS]) + more
    return f"{len(shown)} values of {words.x} {place} the data's range give this value: {listed}"


def _interval(
    ends: Band,
    fit: Calibration,
    line: Line,
    span: tuple[float, float],
    y: Floats,
    x: Floats,
    readings: Readings,
) -> list[Floats]:
    """Walk out from each root, in growing steps, until its y leaves the band at that x's own spread."""

    def excess(which: Ints, points: Floats, index: Ints, undefined: float = 0.0) -> Floats:
        """A rule such as 1/x has no weight beyond its pole. The spread there is taken to stay at 0."""
        new = line.rows(points, chosen := which[index])
        fitted, error = ends.curve(new)
        spread = readings.take(chosen).spread(fit.design, new, fitted)
        reach = ends.reach(fitted, error, np.where(np.isnan(spread), undefined, spread))
        return np.abs(fitted - line.left(y[chosen], points, chosen)) - reach

    every = np.arange(y.size)
    rows, width = np.flatnonzero(~np.isnan(excess(every, x, every, np.nan))), span[1] - span[0]
    bounds = []
    for sign, edge in zip((-1.0, 1.0), span, strict=True):
        limit = domain_limit(partial(line.curve, fit.predict), edge, sign * width * HORIZON)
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
