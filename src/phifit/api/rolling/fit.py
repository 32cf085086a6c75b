"""`phifit.fit_rolling`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from phifit.api.fit import with_weights
from phifit.api.groups import grouped
from phifit.api.inputs import Inputs
from phifit.api.rolling.gathering import WindowFits, with_rows
from phifit.api.rolling.least_squares import MAX_WIDTH
from phifit.api.rolling.notes import time_notes, window_notes
from phifit.api.rolling.windows import Window, Windows
from phifit.api.task import Options, Task, prepare
from phifit.data.groups import key_positions, spelling
from phifit.data.joining import all_rows
from phifit.data.source import has_value
from phifit.design.base import input_rounding
from phifit.display.formatting import counted
from phifit.errors import DataError, OptionError, bad_option
from phifit.notes import Note, Option
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss
from phifit.progress import showing
from phifit.results.groups.keys import GroupKeys
from phifit.results.groups.rows import checksum
from phifit.results.notes import totals_notes
from phifit.results.rolling import Rolling, RollingTraining
from phifit.rows.rows import Rows, RowTotals
from phifit.warning import unwarned

_WINDOW, _TIME, _LEAST = (Option(name, text=name) for name in ("window", "time", "min_rows"))


def fit_rolling(
    model: Any,
    data: Any = None,
    *,
    window: Any = None,
    time: Any = None,
    by: Any = None,
    min_rows: int | None = None,
    loss: str | Loss = "l2",
    penalty: Penalty | None = None,
    constraints: str | Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    where: Any = None,
    solver: str | GradientDescent = "auto",
    se: str | None = "auto",
    cluster: Any = None,
    lags: int | None = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Rolling:
    """Fit the window that ends at each row, as `phifit.fit` would fit those rows alone.

    Args:
        window: A number of rows; a span of dates, as `"30d"`, `"1h30min"` or a timedelta; a span of a numeric
            time, as `"2.5i"`; or `"expanding"`. A span holds the times after t − span, up to and including t.
        time: The column that orders the rows, or its values. By default they are taken as they stand, and a
            span of dates is measured on a pandas index.
        by: As in `fit_groups`. No window reaches into another group.
        min_rows: Fit every window that has this many complete rows, full or not. By default a window must be
            full, with a complete row for each coefficient. The other options are `fit`'s.

    Examples:
        >>> fit_rolling("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [1, 2, 3, 5, 7]}, window=3).params["x"]
        array([nan, nan, 1. , 1.5, 2. ])
    """
    length = Window.read(window)
    if min_rows is not None and (
        isinstance(min_rows, bool) or not isinstance(min_rows, Integral) or min_rows < 1
    ):
        raise bad_option("min_rows", min_rows, "a whole number from 1 up, or leave it out")
    if min_rows and 0 < length.rows < min_rows:
        raise bad_option("min_rows", min_rows, f"no more than the window's {length.text}")
    if length.span and time is None:
        time = getattr(data, "index", None)
        if getattr(getattr(time, "dtype", None), "kind", "") not in ("M", "m"):
            raise OptionError(
                "no_time", Option("window", length.text), " is a span, so it needs ", _TIME, "."
            )
    task = prepare(model, data, Options.among(locals()), [loss])
    with showing(progress), task.working():
        return _fit_rolling(task, length, min_rows)


def _fit_rolling(task: Task, window: Window, least: int | None) -> Rolling:
    source, formula, time = task.inputs.source, task.inputs.formula, task.inputs.keys.get("time")
    if time and window.span and window.dated == (source.types[time].kind == "number"):
        held, form = ("numbers", "30i") if window.dated else ("dates or durations", "30d")
        fact = f' does not suit "{time}", which holds {held}. Write the span as in "{form}".'
        raise OptionError("bad_option", Option("window", window.text), fact, option="window")
    if source.check_order is not None:
        source.check_order()
    size = source.input_size()
    _check_memory(size, len(task.inputs.matrix.names if task.inputs.matrix else source.types), 0)
    whole, groups, keys = all_rows(source), None, None
    if not source.resident:
        task = with_rows(task, whole)
    if "by" in task.inputs.keys:
        crossed, by, grouping, found = grouped(task)
        groups = key_positions(all_rows(crossed.inputs.source).columns[grouping.by], grouping.keys)
        keys = GroupKeys({name: source.types[name] for name in by}, found)
    times = whole.columns[time] if time else None
    if times is not None and (infinite := np.isinf(times)).any():
        raise DataError("infinite_value", f'"{time}" is infinite at {whole.place(int(infinite.argmax()))}.')
    fits = WindowFits(task, whole, Windows.of(window, whole.size, times, groups), groups, size)
    with unwarned():
        totals, notes = _fit_windows(fits, window, least)
    if groups is not None and (count := int(np.sum(groups < 0))):
        notes.append(Note("keyless_rows", f"Rows without a group are in no window: {count:,}.", count=count))
    stored, values = fits.coefficients(), fits.values
    notes += window_notes(fits, stored, {note.code for note in notes})
    notes += time_notes(window, bool(time) and source.types[time or ""].zoned, times, fits.windows)
    return Rolling(
        formula=None if formula is None else str(formula),
        pandas=source.pandas,
        fit_notes=(*source.notes(), *notes),
        weight_rule=task.inputs.weighting.rule,
        loss=task.loss,
        window=window.text,
        complete=totals.n,
        stored=stored,
        statistics={name: x for name, x in values.items() if name not in ("residuals", "observed")},
        time=None if time is None else time.replace("(time)", "time"),
        time_type=None if time is None else source.types[time],
        times=fits.placed(times),
        by=None if keys is None else ", ".join(keys.headings),
        groups=() if keys is None else tuple(map(spelling, keys.groups)),
        members=fits.placed(groups),
        training=RollingTraining(source, whole, checksum(whole), values, fits.refit, fits.latest),
    )


def _fit_windows(fits: WindowFits, window: Window, least: int | None) -> tuple[RowTotals, list[Note]]:
    """Fit all that are ready, and give the totals and the notes of all the rows."""
    task, (order, starts, stops, full) = fits.task, fits.windows
    inputs, formula = task.inputs, task.inputs.formula
    # A design that has learnt knots, centres or means from all the rows would look ahead.
    shared = formula is None or (formula.linear and not formula.learns)
    at_once = shared and task.batches
    if task.unweighed:
        unweighted = inputs._replace(weighting=inputs.weighting._replace(weights=None, rule=None))
        inputs = with_weights(task).inputs if at_once else unweighted
    if shared:
        rows = _user_rows(inputs)
        totals, notes, width = rows.totals, rows.basis.design.notes, rows.width
    else:
        size = int(np.all([has_value(values) for values in fits.whole.columns.values()], axis=0).sum())
        totals, notes = RowTotals(size, size, size, fits.whole.size - size, 0, [], 0), ()
        width = 1 + len(getattr(formula, "terms", ()))
    needed = least or (1 if task.penalty else width)
    if at_once and width <= MAX_WIDTH:
        _check_memory(fits.size, width, min(window.rows, order.size))
        left = fits.fit_at_once(rows, needed, least is None)
    else:
        left = np.flatnonzero((stops - starts >= needed) & (full | (least is not None)))
        _check_memory(fits.size if left.size else 0, width, 0)
    fits.fit_each(left, least or (needed if shared else None))
    if fits.parts:
        return totals, [*notes, *totals_notes(totals)]
    if fits.failures:
        row, error = fits.failures.popitem()
        raise type(error)(
            error.code, f"No window could be fitted. For row {row}: ", error.note, **error.fields
        )
    fact = f"No {'' if least else 'full '}window has {counted(needed, 'complete row')}"
    longest = f": the longest has {(stops - starts).max(initial=0):,} of the {fits.whole.size:,}. Change "
    raise DataError("too_few_rows", fact, longest, _WINDOW, " or ", _LEAST, ".")


def _user_rows(inputs: Inputs) -> Rows:
    """With columns that are neither centred nor shifted, since no one centre suits every window."""
    design: Any = inputs.design(centre_products=False)
    if design.to_user is not None:
        # Centring magnified the rounding of the inputs.
        errors = (max((design.types[name].precision for name in x), default=0.0) for x in design.sources)
        design = replace(design.uncentred(), precision=np.array([*map(input_rounding, errors)]))
    rows = Rows.open(inputs.source, design, inputs.weighting)
    rows.release()
    rows.basis.centre[0] = 0.0
    return rows


def _check_memory(size: int, width: int, window: int) -> None:
    """The rows, the coefficients and their errors are all held, and a Gram matrix for each of a window's."""
    need = 8 * (size * (3 * width + 12) + window * (width + 2) ** 2)
    if hasattr(os, "sysconf") and need > (have := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        fact = f"Fitting {size:,} windows needs about {need / 1e9:,.0f} GB, of {have / 1e9:,.0f} here."
        raise DataError("too_large", f"{fact} Fit a part of the data at a time, or fewer terms.")
