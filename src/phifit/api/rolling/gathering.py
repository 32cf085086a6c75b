"""Fitting every window: all at once under least squares, and else one after another."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phifit import progress
from phifit.api.fit import fit_task
from phifit.api.groups import groups_of_task
from phifit.api.rolling.least_squares import solve_exactly, solve_rolling
from phifit.api.rolling.windows import Windows
from phifit.api.task import Task
from phifit.arrays import Floats, Ints
from phifit.compiled.rolling import VALUES, Rolled
from phifit.data.groups import held_rows
from phifit.data.joining import all_rows
from phifit.data.source import Chunk
from phifit.errors import OptionError, PhifitError
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.results.fit import Fit
from phifit.results.fit_set import Coefficients
from phifit.results.groups import Groups
from phifit.results.groups.parts import GroupFits, fits_of_many, fits_of_one
from phifit.results.groups.rows import weighed
from phifit.results.rolling import check_effort
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve


class WindowFits:
    """Gathers the fits by the position in the input of each window's row. `whole` has the task's rows."""

    def __init__(self, task: Task, whole: Chunk, windows: Windows, groups: Ints | None, size: int) -> None:
        self.task, self.whole, self.windows, self.groups, self.size = task, whole, windows, groups, size
        self.places = windows.order if whole.size == size else whole.positions_at(windows.order)
        self.parts: list[tuple[Any, Coefficients]] = []
        self.values: dict[str, Floats] = defaultdict(partial(np.full, size, np.nan))
        self.failures: dict[int, PhifitError] = {}
        #: The first note of each kind, with its row; and the windows that have that kind.
        self.notes: dict[str, tuple[Note, int, int]] = {}

    def coefficients(self) -> Coefficients:
        """Those of all the windows. Their parts are let go, since the result keeps this to fit again."""
        parts, self.parts = self.parts, []
        whole = len(parts) == 1 and len(parts[0][1].coef) == self.size
        return parts[0][1] if whole else Coefficients.joined(parts, self.size)

    def placed(self, values: Floats | Ints | None) -> Floats | None:
        """Values of the task's rows, at their positions in the input."""
        if values is None:
            return None
        placed = np.full(self.size, np.nan)
        placed[slice(None) if self.whole.size == self.size else self.whole.positions()] = values
        return placed

    def refit(self, row: int) -> Fit:
        """The whole fit of the window of the row at this position in the input."""
        chunk = self.whole.take(self.windows.rows_of(int(np.argmax(self.places == row))))
        index, task = self.task.inputs.source.index, _alone(self.task, chunk)
        task.inputs.source.index = None if index is None else index[chunk.positions()]
        return fit_task(task)

    def latest(self) -> Fit | Groups:
        """The last window that has a fit, or that of each group."""
        numbers = np.flatnonzero(~np.isnan(self.values["n"][self.places]))
        if self.groups is None:
            return self.refit(self.places[numbers[-1]])
        lasts = numbers[np.diff(self.groups[self.windows.order[numbers]], append=-1) != 0]
        index = np.sort(np.concatenate([self.windows.rows_of(k) for k in lasts]))
        return groups_of_task(with_rows(self.task, self.whole.take(index)), None)

    def fit_at_once(self, rows: Rows, least: int, only_full: bool) -> Ints:
        """Least squares where a window has `least` complete rows. It gives those left for their own fits."""
        order, starts, stops, full = self.windows
        whole = all_rows(rows.source) if self.task.unweighed else self.whole
        design, errors = rows.basis.design, self.task.se is not None
        in_order = order.size == whole.size and (order[1:] > order[:-1]).all()
        own = order if in_order else np.arange(order.size)
        if rows.totals.size < whole.size:
            used = np.isin(self.places, np.concatenate(rows.sweep(_positions)))
            before = np.r_[0, np.cumsum(used)]
            order, starts, stops, own = (
                order[used],
                before[starts],
                before[stops],
                np.where(used, before[:-1], -1),
            )
        ready = (stops - starts >= least) & full if only_full else stops - starts >= least
        if not ready.any():
            return np.empty(0, np.int64)
        at = slice(first, None) if ready[(first := ready.argmax()) :].all() else np.flatnonzero(ready)
        ends = [each[at] for each in (starts, stops, own, self.places)]
        held = whole if in_order and order.size == whole.size else whole.take(order)
        shapes = (self.size, rows.width), (self.size * errors, rows.width), (len(VALUES), self.size)
        out = Rolled(*map(np.empty, shapes))
        doubtful = solve_rolling(rows, held, ends, out)
        blank = np.ones(self.size, bool)
        blank[ends[3]], blank[ends[3][doubtful]] = False, True
        blanks = np.flatnonzero(blank)
        out.coef[blanks], out.se[blanks[: blanks.size * errors]], out.values[:, blanks] = (np.nan,) * 3
        self.values.update(zip(VALUES, out.values, strict=True))
        df = np.where(self.values["df_resid"] > 0, self.values["df_resid"], np.nan)
        self.parts.append(
            (range(self.size), Coefficients(design.names, out.coef, out.se if errors else None, df))
        )
        left, numbers = [doubtful[:0]], np.flatnonzero(ready)[doubtful] if doubtful.size else doubtful
        for some, solved in solve_exactly(rows, held, ends[0][doubtful], ends[1][doubtful]):
            left.append(numbers[some][~solved.accurate])
            if solved.accurate.any():
                self._add(fits_of_many(design, solved, numbers[some], errors))
        return np.concatenate(left)

    def fit_each(self, numbers: Ints, least: int | None) -> None:
        """Each of these windows as `fit` would fit it, if it has `least` rows, or by default one a term."""
        starts, stops, fit, ends = self.windows.starts, self.windows.stops, None, None
        check_effort((stops[numbers] - starts[numbers]) * (np.diff(stops[numbers], prepend=0) > 0))
        for done, k in enumerate(numbers.tolist()):
            progress.report(done, numbers.size)
            try:
                if fit is None or ends != (starts[k], stops[k]):  # Tied times share a window.
                    task = _alone(self.task, self.whole.take(self.windows.rows_of(k)))
                    fit, ends = fit_task(task, partial(_solve_after, fit)), (starts[k], stops[k])
            except OptionError:
                raise
            except PhifitError as error:
                if error.code != "no_complete_rows":
                    self.failures[int(self.places[k])] = error.with_traceback(None)
                continue
            if fit.totals.size >= (least or (1 if fit.data().problem.penalised else len(fit.names))):
                self._add(part := fits_of_one(fit, k))
                for note in part.notes:
                    first, row, count = self.notes.get(note.code, (note, int(self.places[k]), 0))
                    self.notes[note.code] = first, row, count + 1

    def _add(self, part: GroupFits) -> None:
        """Fits whose members are windows, with the residual of each one's own row."""
        stack, places = part.stack, self.places[part.stack.members]
        self.parts.append((places, part.coefficients))
        for name, values in part.statistics.items():
            self.values[name][places] = values
        own = self.whole.take(self.windows.order[stack.members])._replace(rows=stack.members)
        own = weighed(self.task.inputs.weighting, own)._replace(lenient=True)
        observed, at = stack.design.response(own), self.places[own.positions()]
        self.values["residuals"][at] = observed - stack.predict(own, own.positions())[:, 0]
        if (formula := self.task.inputs.formula) is not None and formula.learns:
            self.values["observed"][at] = observed


def with_rows(task: Task, chunk: Chunk) -> Task:
    return task.having(source=held_rows(task.inputs.source, chunk))


def _alone(task: Task, chunk: Chunk) -> Task:
    """With these rows as the whole input, since samples, folds and the breaking of ties go by position."""
    task = with_rows(task, chunk._replace(rows=0))
    task.inputs.source.origin = task.inputs.source.index = None
    return task


def _positions(block: Block) -> list[Ints]:
    return [block.positions()]


def _solve_after(before: Fit | None, problem: Problem) -> Estimate:
    """From the fit of the window before, unless the answer could then depend on the start."""
    basis, design = problem.rows.basis, problem.rows.basis.design
    plain = problem.solver == "auto" and design.to_user is None and not design.absorbed
    if not (before and plain and problem.loss.convex and before.names == design.names):
        return solve(problem)
    coef = np.nan_to_num(before.coef)
    coef[0] += (basis.shift @ coef - basis.response_shift[0]) * design.intercept
    # A robust scale's equation may have several roots, so the scale is not carried over.
    found = solve(
        problem, replace(before.data().estimate, coef=coef / basis.scale, coef_low=None, scale=None)
    )
    return solve(problem) if found.solution.unique is False else found
