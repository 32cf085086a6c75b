"""`phifit.fit_groups`."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.api.fit import as_rules, check_seed, fit_inputs, working
from phifit.api.inputs import Inputs, open_inputs
from phifit.data.groups import Grouping, group_sources, in_order, spelling, with_keys
from phifit.data.source import Chunk, Source, add
from phifit.errors import DataError, OptionError, PhifitError, PhifitWarning
from phifit.expressions.arithmetic import LEARNT
from phifit.inference.covariance import check_se
from phifit.losses.registry import as_loss
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.results.group_parts import Part, assembled, part_of_many, part_of_one
from phifit.results.groups import Groups
from phifit.results.notes import totals_notes
from phifit.rows.keys import Keyed, numbered, sum_by_key
from phifit.rows.rows import NAMED_MISSING, RowTotals
from phifit.solvers.choose import check_supported
from phifit.solvers.least_squares.grouped import MAX_WIDTH, solve_grouped

if TYPE_CHECKING:
    from phifit.objective.penalties import Penalty

#: How far a group's own fit may differ from the table's before the data must have changed.
SAME_FIT = 1e-6


def fit_groups(
    model: Any,
    data: Any = None,
    *,
    by: Any = None,
    loss: str | Loss = "l2",
    penalty: "Penalty | None" = None,
    constraints: str | Sequence[str] | None = None,
    weights: Any = None,
    counts: Any = None,
    solver: Any = "auto",
    se: str | None = "auto",
    cluster: Any = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Groups:
    """Fit each group of rows as `phifit.fit` would fit it alone, and give the results in one table.

    A group that cannot be fitted is listed in `failures`, and does not stop the others.

    Args:
        by: The column that makes the groups, or one value per row. The other options are `fit`'s.

    Examples:
        >>> data = {"g": ["a", "a", "a", "b", "b", "b"], "x": [0, 1, 2] * 2, "y": [1, 3, 5, 0, 1, 2]}
        >>> fit_groups("y ~ x", data, by="g").coef
        array([[1., 2.],
               [0., 1.]])
    """
    if by is None or (isinstance(by, list | tuple) and len(by) == 0):
        raise OptionError('fit_groups needs by=: the column that makes the groups, as in by="site".')
    goal = as_loss(loss)
    rules = as_rules(constraints)
    check_seed(seed)
    check_supported(goal, penalty, rules, solver)
    roles = {"weights": weights, "counts": counts, "cluster": cluster, "by": by}
    try:
        inputs = open_inputs(model, data, intercept=intercept, threads=threads, progress=progress, **roles)
    except DataError as error:
        if (
            isinstance(by, list | tuple)
            and all(isinstance(name, str) for name in by)
            and "(by)" in str(error)
        ):
            raise OptionError(
                f"by is a list of {len(by)}, which is not one value per row. Give one column's name as text; "
                "to group by several columns, join them into one."
            ) from None
        raise
    choosing = inputs.formula is not None and bool(inputs.formula.autos)
    check_se(se, goal, penalty, clustered=cluster is not None, choosing=choosing)
    if inputs.responses > 1:
        raise OptionError(
            f"y has {inputs.responses} columns, but groups take one at a time. Fit them one by one."
        )
    options = {"loss": goal, "penalty": penalty, "constraints": rules, "solver": solver, "seed": int(seed)}
    plain = goal.family == "l2" and penalty is None and not rules and solver == "auto" and cluster is None
    at_once = plain and se in (None, "auto", "classical") and _is_alike_in_groups(inputs)
    with working(inputs, progress):
        return _fit_groups(inputs, partial(_fit_one, inputs, se, options), goal, at_once, se is not None)


def _fit_groups(
    inputs: Inputs, fit_one: Callable[[Source], Fit], loss: Loss, at_once: bool, errors: bool
) -> Groups:
    source, grouping = inputs.source, _grouping(inputs.source, inputs.keys["by"])
    parts, seen = _fit_at_once(inputs, grouping, errors) if at_once else ([], None)
    left = np.ones(len(grouping.keys), bool)
    for part in parts:
        left[part.stack.members] = False
    failures: dict[int, PhifitError] = {}
    totals = RowTotals(0, 0, 0, grouping.missing, 0, [], 0)
    with warnings.catch_warnings(action="ignore", category=PhifitWarning):
        for group, rows in group_sources(source, grouping, np.flatnonzero(left).tolist()):
            try:
                fit = fit_one(rows)
            except PhifitError as error:
                failures[group] = error.with_traceback(None)
                continue
            parts.append(part_of_one(fit, group))
            totals = add(totals, fit.data().problem.rows.totals)
            del totals.missing_places[NAMED_MISSING:]
    if not parts:
        first = failures[0]
        raise type(first)(f'No group could be fitted. For "{spelling(grouping.keys[0])}": {first}')
    reasons = {grouping.keys[group]: str(failures[group]) for group in sorted(failures)}
    fields = assembled(parts, grouping.keys, reasons)
    fields["notes"] = (*source.notes(), *totals_notes(seen or totals), *fields["notes"])
    return Groups(
        by=grouping.by,
        groups=grouping.keys,
        failures=reasons,
        formula=None if inputs.formula is None else str(inputs.formula),
        loss=loss,
        pandas=source.pandas,
        refit=partial(_refit, source, grouping, fit_one, fields["coef"].copy(), fields["names"]),
        **fields,
    )


def _grouping(source: Source, by: str) -> Grouping:
    keys, sums = sum_by_key(source, partial(_sizes, by))
    spelt: list[Any] = keys.spelt()
    if not spelt:
        raise DataError(f'No row has a value of "{by}", so there are no groups.')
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


def _is_alike_in_groups(inputs: Inputs) -> bool:
    """Whether a design learnt from all rows serves every group: it has no knots, centres or means."""
    if (formula := inputs.formula) is None:
        return True
    trees = [formula.response, *(factor.node for factor in formula.factors)]
    functions = {node.function for tree in trees if tree is not None for node in tree.walk()}
    return not formula.autos and not functions & {*LEARNT, "bs", "rbf"}


def _fit_at_once(inputs: Inputs, grouping: Grouping, errors: bool) -> tuple[list[Part], RowTotals | None]:
    """The groups that one sweep fits, and what it saw. After a bad value, each group is fitted alone."""
    try:
        # As clusters, the rows without a group are left out and counted.
        rows = inputs._replace(weighting=inputs.weighting._replace(cluster=grouping.by)).rows()
        if rows.width > MAX_WIDTH:
            return [], None
        solved = solve_grouped(rows, grouping.by)
    except PhifitError:
        return [], None
    positions = {key: position for position, key in enumerate(grouping.keys)}
    groups = np.array([positions[key] for key in solved.keys.spelt()])
    return [part_of_many(rows.basis.design, solved, groups, errors)] * bool(
        solved.accurate.any()
    ), rows.totals


def _fit_one(inputs: Inputs, se: str | None, options: dict[str, Any], source: Source) -> Fit:
    return fit_inputs(inputs._replace(source=source), se, **options)


def _refit(
    source: Source,
    grouping: Grouping,
    fit_one: Callable[[Source], Fit],
    coef: Any,
    names: tuple[str, ...],
    group: int,
) -> Fit:
    """One group's whole fit, which must be the one in the table."""
    fit = fit_one(next(group_sources(source, grouping, [group]))[1])
    before = dict(zip(names, coef[group], strict=True))
    expected = np.array([before.get(name, np.nan) for name in fit.names])
    slack = 0.0 if fit.se is None else SAME_FIT * np.nan_to_num(fit.se)
    if not np.isclose(
        fit.coef, expected, SAME_FIT, slack + SAME_FIT**2 * np.nanmax(np.abs(expected), initial=0), True
    ).all():
        raise DataError("The data has changed since the groups were fitted. Fit them again.")
    return fit
