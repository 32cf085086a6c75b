"""Intervals and inverse predictions for groups, from the arrays that they keep."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np

from phifit.arrays import Ints
from phifit.errors import DataError, OptionError
from phifit.expressions.weight_rule import rule_values
from phifit.inference.calibration.inputs import measured
from phifit.inference.calibration.inverse import solve
from phifit.inference.intervals import Band, check_band
from phifit.inference.readings import is_readable
from phifit.inference.spread_curve import spread_df
from phifit.models.base import Model
from phifit.notes import Note, Option
from phifit.results.accessors import Asked, Columns
from phifit.results.groups.core import GroupCore
from phifit.results.groups.models import evaluate_groups, rows_by_code
from phifit.results.new_rows import undoing
from phifit.results.tables import band_columns
from phifit.warning import warn


def interval(result: GroupCore, new: Any, asked: Asked) -> Columns:
    """Each row by its own group's fit, all at once."""
    rows, rule = result._opened(new, asked.by, asked.unseen), result.weight_rule
    _check(result, asked.kind, asked.level)
    values = evaluate_groups(result.stacks, len(result), *rows, errors=True)
    curve, groups, weights, sigma = values[:, :2].T, values[:, 2].astype(np.int64), asked.weights, asked.sigma
    df, scale = result.df[groups], result.statistics.get("scale")
    if result.rules and rule is not None:
        own = np.full(groups.size, np.nan)
        for at in rows_by_code(groups):
            if (learnt := result._rule_of.get(groups[at[0]])) is not None:
                own[at] = rule_values(learnt, {}, curve[0, at]) if learnt.is_auto else learnt.typical
                if learnt.curve is not None:
                    df[at] = np.minimum(df[at], spread_df(learnt.curve, curve[0, at]))
        if asked.kind == "prediction" and sigma is None and (weights is None or isinstance(weights, Real)):
            if rule.is_auto:
                weights = own if weights is None else own * weights
            elif not is_readable(rule, result.learnt_design, new):
                text = "A new reading's sigma is not known, and was taken to be typical of its group."
                warn(Note("typical_sigma", text, " Give it with ", Option("sigma"), "."))
                sigma = own
    known = rule is not None and rule.option == "sigma"
    noise: Any = None if asked.kind == "confidence" else 1.0 if known or scale is None else scale[groups]
    # Of its model, a band that is given its curve asks only the design.
    band = Band(cast(Model, result.stacks[0]), np.empty((0, 0)), asked.level, cast(float, df), noise, rule)
    return band_columns(result._undone(asked.back, new, band.around(curve, new, weights, sigma), *rows))


def inverse(result: GroupCore, y: Any, asked: Asked) -> Columns:
    """Each y by the curve of its own group."""
    kind, level, weights, sigma, by, back, _, at, extrapolate = asked
    if by is None:
        raise OptionError("no_groups", "Say which group each reading is in: inverse(y, by=keys).")
    one = isinstance(by, tuple) and not np.ndim(by[0]) if result.further_types else not np.ndim(by)
    groups, design = result._key.positions([by] if one else by), result.learnt_design
    values = measured(y, design, undoing(design, back))
    if groups.size not in (1, values.size):
        advice = f"by has {groups.size:,} keys for {values.size:,} readings. Give one, or one for each."
        raise DataError("unequal_lengths", advice)
    if any(given is not None for given in (kind, weights, sigma)):
        _check(result, kind or "confidence", level)
    groups, spare = np.broadcast_to(groups, values.size), min(result._stack_of)
    unfitted = np.array([group not in result._stack_of for group in groups.tolist()], bool)
    # Readings without a curve go through another's as missing ones, and so come out in the same form.
    wanted, own = np.where(unfitted, np.nan, values), np.where(unfitted, spare, groups)
    found: Columns = {}
    for rows in rows_by_code(own) or [np.zeros(0, np.int64)]:
        fit = result._member(int(own[rows[0]]) if rows.size else spare, result._has_bands)._calibration()
        part, undo = partial(_of_readings, rows=rows, size=own.size), undoing(fit.design, back)
        held = {name: part(x) for name, x in at.items()} if isinstance(at, Mapping) else at
        spread = part(weights), part(sigma)
        words, columns = solve(fit, wanted[rows], kind, level, *spread, held, undo, extrapolate)
        for name, column in columns.items():
            found.setdefault(name, np.empty(own.size, column.dtype))[rows] = column
    found["note"][unfitted] = "its group has no fit"
    found["note"][groups < 0] = "its group is missing"
    return words.table(found | {"y": values})


def _check(result: GroupCore, kind: str, level: float) -> None:
    check_band(result.loss, kind, level)
    if result.learnt_design.absorbed:
        fact = "The errors of absorbed effects are known only to each group's own fit."
        raise OptionError(
            "untestable",
            f"{fact} Fit that group alone, with ",
            Option("where"),
            "; or in Python use result[key].interval(new).",
        )
    if not result._has_bands:
        raise OptionError(
            "untestable",
            "These groups have no intervals: they were fitted with ",
            Option("se", "none", "se=None"),
            ", a penalty or a loss that gives none, or their file is from before those were saved. "
            "Fit them again without.",
        )


def _of_readings(given: Any, rows: Ints, size: int) -> Any:
    """What is given for all the readings, or for each, for those at `rows`."""
    if not np.ndim(given):
        return given
    if len(given) != size:
        raise DataError(
            "unequal_lengths", f"There are {len(given):,} values for {size:,} readings. Give one for each."
        )
    return np.asarray(given)[rows]
