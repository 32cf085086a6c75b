"""`phifit.fit_groups`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from phifit.api.fit import fit_task, with_weights
from phifit.api.inputs import Inputs
from phifit.api.task import Options, Task, prepare
from phifit.arrays import Floats
from phifit.data.groups import (
    CELL,
    MOST_COLUMNS,
    Crossed,
    Grouping,
    group_sources,
    in_order,
    key_positions,
    key_roles,
    spelling,
    with_keys,
    without_groups,
)
from phifit.data.source import Chunk, Source, add, has_value
from phifit.errors import DataError, OptionError, PhifitError
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.conditions import typed
from phifit.expressions.syntax import Node
from phifit.linalg.whitening import scaled
from phifit.notes import Option
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.results.fit_set import Coefficients
from phifit.results.groups import Groups
from phifit.results.groups.core import GroupTraining, OwnRule
from phifit.results.groups.models import Stack
from phifit.results.groups.parts import (
    GroupFits,
    fits_of_many,
    fits_of_one,
    group_notes,
    joined_stacks,
    joined_statistics,
)
from phifit.results.groups.rows import CHANGED, GroupRows
from phifit.results.notes import totals_notes
from phifit.rows.block import Block
from phifit.rows.keys import Keyed, numbered, sum_by_key
from phifit.rows.rows import NAMED_MISSING, RowTotals
from phifit.solvers.least_squares.grouped import MAX_WIDTH, solve_grouped
from phifit.warning import unwarned

if TYPE_CHECKING:
    from phifit.nonlinear.reading.equation import Equation

#: How far a group's own fit may differ from the table's before the data must have changed.
SAME_FIT = 1e-6


def fit_groups(
    model: Any,
    data: Any = None,
    *,
    by: Any = None,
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
    time: Any = None,
    lags: int | None = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Groups:
    """Fit each group of rows as `phifit.fit` would fit it alone, and give the results in one table.

    A group that cannot be fitted is listed in `failures`, and does not stop the others.

    Args:
        by: The column that makes the groups, or one value per row; or a list of several such, which
            makes the keys tuples. The other options are `fit`'s.

    Examples:
        >>> data = {"g": ["a", "a", "a", "b", "b", "b"], "x": [0, 1, 2] * 2, "y": [1, 3, 5, 0, 1, 2]}
        >>> fit_groups("y ~ x", data, by="g").coef
        array([[1., 2.],
               [0., 1.]])
    """
    if by is None or (isinstance(by, list | tuple) and len(by) == 0):
        need = "fit_groups needs ", Option("by"), ": the column that makes the groups, as in "
        raise OptionError("bad_option", *need, Option("by", "site"), ".")
    options = Options.among(locals())
    task = prepare(model, data, options, [loss])
    with task.working():
        return groups_of_task(task, threads)


def grouped(task: Task) -> tuple[Task, list[str], Grouping, tuple[Any, ...]]:
    """The task with one column that makes its groups; the columns of `by`; the groups; and their keys."""
    source = task.inputs.source
    by = [task.inputs.keys[role] for role in key_roles(MOST_COLUMNS) if role in task.inputs.keys]
    grouping = _grouping(source, by[0])
    if not by[1:]:
        return task, by, grouping, grouping.keys
    source = Crossed(source, [grouping, *(_grouping(source, name) for name in by[1:])])
    task, grouping = task.having(source=source), _grouping(source, CELL)
    return task, by, grouping, source.keys(grouping.keys)


def groups_of_task(task: Task, threads: int | None) -> Groups:
    task, by, grouping, keys = grouped(task)
    source = task.inputs.source
    types = [source.types[name]._replace(order=None) for name in by]
    inputs, formula = task.inputs, task.inputs.formula
    if at_once := task.batches:
        inputs = with_weights(task).inputs
    parts, seen = _together(task, inputs, grouping, threads) if at_once else ([], None)
    spoilt = _spoilt_groups(inputs, grouping) if at_once and seen is None else set()
    if 0 < len(spoilt) < len(grouping.keys):
        sound = without_groups(inputs.source, grouping, spoilt)
        parts, seen = _together(task, inputs._replace(source=sound), grouping, threads)
    left = np.ones(len(grouping.keys), bool)
    for part in parts:
        left[part.stack.members] = False
    failures: dict[int, PhifitError] = {}
    totals = seen or RowTotals(0, 0, 0, grouping.missing, 0, [], 0)
    with unwarned():
        for group, rows in group_sources(source, grouping, np.flatnonzero(left).tolist()):
            try:
                fit = _fit_one(task, rows)
            except PhifitError as error:
                failures[group] = error.with_traceback(None)
                continue
            parts.append(fits_of_one(fit, group))
            if seen is None or group in spoilt:
                totals = add(totals, fit.totals)
                del totals.missing_places[NAMED_MISSING:]
    if not parts:
        start = f'No group could be fitted. For "{spelling(keys[0])}": '
        raise type(failures[0])(failures[0].code, start, failures[0].note, **failures[0].fields)
    reasons, count = {group: failures[group].note for group in sorted(failures)}, len(grouping.keys)
    stored = Coefficients.joined([(part.stack.members, part.coefficients) for part in parts], count)
    notes = group_notes(parts, keys, reasons)
    statistics, stacks = joined_statistics(parts, count), joined_stacks(parts)
    refit = partial(_refit, task, grouping, stored.coef.copy(), stored.names)
    if at_once and formula is not None and not formula.linear:
        refit = partial(_refit_equation, task, grouping, stacks, statistics["objective"].copy())
    return Groups(
        formula=None if formula is None else str(formula),
        pandas=source.pandas,
        fit_notes=(*source.notes(), *totals_notes(totals), *notes),
        weight_rule=inputs.weighting.rule,
        loss=task.loss,
        by=tuple(by) if by[1:] else by[0],
        by_type=types[0],
        further_types=tuple(types[1:]),
        groups=keys,
        stored=stored,
        statistics=statistics,
        failed=tuple(reasons.items()),
        stacks=stacks,
        rules=tuple(OwnRule(int(part.stack.members[0]), part.rule) for part in parts if part.rule),
        training=GroupTraining(refit, GroupRows.of(source, grouping, task.inputs.weighting)),
    )


def _grouping(source: Source, by: str) -> Grouping:
    keys, sums = sum_by_key(source, partial(_sizes, by))
    spelt: list[Any] = keys.spelt()
    if not spelt:
        lacking = "every column of the key" if by == CELL else f'"{by}"'
        raise DataError("no_groups", f"No row has a value of {lacking}, so there are no groups.")
    order = in_order(spelt, source.types[by].order)
    if (
        keys.levels is None
        and (keys.values == np.floor(keys.values)).all()
        and np.abs(keys.values).max() < 2**63
    ):
        spelt = keys.values.astype(np.int64).tolist()
    total = source.size if source.size is not None else source.sweep(_size)
    sizes = sums[order, 0].astype(np.int64)
    return Grouping(by, tuple(spelt[at] for at in order), sizes, total - int(sizes.sum()))


def _sizes(by: str, chunk: Chunk) -> Keyed:
    index, keys = numbered(with_keys(by, chunk).columns[by])
    return Keyed(keys, np.bincount(index)[:, None].astype(float))


def _size(chunk: Chunk) -> int:
    return chunk.size


def _spoilt_groups(inputs: Inputs, grouping: Grouping) -> set[int]:
    """The groups that have an infinite value, or a row where the left side has no value."""
    if inputs.formula is None or (response := inputs.formula.response) is None:
        return set()
    if any(inputs.source.types[name].kind == "label" for name in response.columns()):
        return set()
    response = response.rewritten(partial(typed, inputs.source.types))
    return set(inputs.source.sweep(partial(_spoilt_in, grouping, response))) - {-1}


def _spoilt_in(grouping: Grouping, response: Node, chunk: Chunk) -> list[int]:
    given = np.all([has_value(chunk.columns[name]) for name in response.columns()], axis=0)
    infinite = [np.isinf(column) for column in chunk.columns.values() if isinstance(column, np.ndarray)]
    bad = np.any([given & ~np.isfinite(evaluate(response, chunk, finite=False)), *infinite], axis=0)
    return (
        np.unique(key_positions(chunk.columns[grouping.by], grouping.keys)[bad]).tolist() if bad.any() else []
    )


def _together(
    task: Task, inputs: Inputs, grouping: Grouping, threads: int | None
) -> tuple[list[GroupFits], RowTotals | None]:
    """The groups that are fitted at once, and what that saw: nothing, after a bad value."""
    try:
        # As clusters, the rows without a group are left out and counted.
        rows = inputs._replace(weighting=inputs.weighting._replace(cluster=grouping.by)).rows()
    except PhifitError:
        return [], None
    if not rows.basis.design.linear:
        from phifit.api.equation_groups import equations_at_once

        return equations_at_once(task, rows, grouping, threads)
    if rows.width > MAX_WIDTH or rows.basis.design.blocks or rows.basis.design.constraints:
        return [], None
    try:
        solved = solve_grouped(rows, grouping.by)
    except PhifitError:
        return [], None
    positions = {key: position for position, key in enumerate(grouping.keys)}
    groups = np.array([positions[key] for key in solved.keys.spelt()])
    parts = (
        [fits_of_many(rows.basis.design, solved, groups, task.se is not None)]
        if solved.accurate.any()
        else []
    )
    return parts, rows.totals


def _fit_one(task: Task, source: Source) -> Fit:
    return fit_task(task.having(source=source))


def _refit(task: Task, grouping: Grouping, coef: Floats, names: tuple[str, ...], group: int) -> Fit:
    """One group's whole fit, which must be the one in the table."""
    fit = _fit_one(task, next(group_sources(task.inputs.source, grouping, [group]))[1])
    before = dict(zip(names, coef[group], strict=True))
    expected = np.array([before.get(name, np.nan) for name in fit.names])
    slack = 0.0 if fit.se is None else SAME_FIT * np.nan_to_num(fit.se)
    if not np.isclose(
        fit.coef, expected, SAME_FIT, slack + SAME_FIT**2 * np.nanmax(np.abs(expected), initial=0), True
    ).all():
        raise DataError(CHANGED)
    return fit


def _refit_equation(task: Task, grouping: Grouping, stacks: Sequence[Stack], rss: Floats, group: int) -> Fit:
    """One group's search may end elsewhere than that of all, so the table's curve is checked and tried."""
    source = next(group_sources(task.inputs.source, grouping, [group]))[1]
    fit = _fit_one(task, source)
    if (stack := next((one for one in stacks if group in one.members), None)) is None:
        raise DataError(CHANGED)
    found, squares = fit.data().problem.rows.sweep(partial(_squares, stack, group))
    slack = SAME_FIT * rss[group] + SAME_FIT**4 * squares
    if not abs(found - rss[group]) <= slack:
        raise DataError(CHANGED)
    if fit.objective <= found + slack:
        return fit
    start = zip(stack.design.names, stack.slopes[np.searchsorted(stack.members, group)].tolist(), strict=True)
    equation = replace(cast("Equation", task.inputs.formula), start=tuple(start))
    return _fit_one(task.having(formula=equation), source)


def _squares(stack: Stack, group: int, block: Block) -> tuple[float, float]:
    """Σ w·r² about the table's curve, and Σ w·y²."""
    y, fitted = (
        block.design.response(block.chunk),
        stack.predict(block.chunk, np.full(block.size, group))[:, 0],
    )
    residual, whole = scaled(np.square([y - fitted, y]), block.total_weight).sum(axis=1)
    return residual, whole
