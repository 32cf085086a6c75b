"""Putting the fits of groups, made many at once or one by one, into one `Groups`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.groups import spelling
from phifit.errors import quoted
from phifit.inference.covariance import NO_SPARE_ROWS
from phifit.inference.diagnostics.per_row import is_ordinary
from phifit.inference.diagnostics.statistics import ordinary_statistics
from phifit.results.fit import Fit
from phifit.results.group_models import Stack
from phifit.results.notes import REDUNDANT, totals_notes
from phifit.solvers.least_squares.grouped import Grouped
from phifit.warning import warn

SHOWN_NOTES, SHOWN_GROUPS = 8, 5


class Part(NamedTuple):
    """The fits of a stack's members. `notes` gives the groups that each note is about."""

    stack: Stack
    coef: Floats
    se: Floats | None
    df: Floats
    statistics: dict[str, Floats]
    notes: dict[str, list[int]]


def part_of_many(design: Any, solved: Grouped, groups: Ints, errors: bool) -> Part:
    """The accurate ones of the `solved` groups, which are at the positions `groups`."""
    at = np.flatnonzero(solved.accurate)
    at = at[np.argsort(groups[at])]
    members, coef, n, rss, total = groups[at], solved.coef[at], solved.n[at], solved.rss[at], solved.total[at]
    df_resid = np.maximum(n - np.count_nonzero(~np.isnan(coef), axis=1), 0.0)
    df = np.where(df_resid > 0, df_resid, np.nan)
    scale, r2 = np.sqrt(rss / df), 1 - rss / np.where(total > 0, total, np.nan)
    return Part(
        Stack.of_many(design, members, solved, at),
        coef,
        solved.unit_se[at] * scale[:, None] if errors else None,
        df,
        {"n": n, "df_resid": df_resid, "objective": rss, "scale": scale, "r2": r2},
        {note: members.tolist() for note in design.notes}
        | {NO_SPARE_ROWS: members[(df_resid == 0) & errors].tolist()},
    )


def part_of_one(fit: Fit, group: int) -> Part:
    """One group's own fit, without its rows."""
    errors, rows, stack = fit.errors, fit.data().problem.rows, Stack.of_one(fit.model, group)
    known = {"n": fit.n, "df_resid": fit.df_resid, "objective": fit.objective, "scale": fit.scale}
    if is_ordinary(*fit.data()):
        known["r2"] = ordinary_statistics(rows, fit.data().estimate, None, 0).get("r2", np.nan)
    statistics = {name: np.array([value]) for name, value in known.items() if value is not None}
    df = errors.df if errors is not None and errors.testable and errors.root is not None else np.nan
    told = totals_notes(rows.totals)
    notes = {note: [group] for note in fit.fit_notes if note not in told and not note.startswith(REDUNDANT)}
    return Part(
        stack, fit.coef[None], None if (se := fit.se) is None else se[None], np.array([df]), statistics, notes
    )


def assembled(parts: Sequence[Part], keys: tuple[Any, ...], failures: dict[Any, str]) -> dict[str, Any]:
    """The fields of `Groups` that the parts decide."""
    widest = sorted(parts, key=lambda part: -part.coef.shape[1])
    names = tuple(dict.fromkeys(name for part in widest for name in part.stack.design.names))
    column = {name: j for j, name in enumerate(names)}
    coef, se = np.full((2, len(keys), len(names)), np.nan)
    redundant, df = np.zeros(coef.shape, bool), np.full(len(keys), np.nan)
    statistics = {
        name: df.copy() for name in dict.fromkeys(name for part in parts for name in part.statistics)
    }
    for part in parts:
        members = part.stack.members
        cells = np.ix_(members, np.array([column[name] for name in part.stack.design.names]))
        coef[cells], redundant[cells], df[members] = part.coef, np.isnan(part.coef), part.df
        se[cells] = np.nan if part.se is None else part.se
        for name, values in part.statistics.items():
            statistics[name][members] = values
    notes = [*_failure_notes(failures, len(keys)), *_redundancy_notes(redundant, names, keys)]
    for note in notes:
        warn(note)
    return {
        "names": names,
        "coef": coef,
        "se": None if np.isnan(se).all() else se,
        "df": df,
        "statistics": statistics,
        "stacks": _restacked(parts),
        "notes": (*notes, *_level_notes(parts), *_own_notes(parts, keys)),
    }


def _restacked(parts: Sequence[Part]) -> tuple[Stack, ...]:
    """One stack for each design."""
    alike: dict[int, list[Stack]] = {}
    for part in parts:
        alike.setdefault(id(part.stack.design), []).append(part.stack)
    return tuple(map(Stack.joined, alike.values()))


def _named(keys: Sequence[Any]) -> str:
    return f"{'group' if len(keys) == 1 else 'groups'} {quoted(map(spelling, keys), SHOWN_GROUPS)}"


def _failure_notes(failures: dict[Any, str], count: int) -> list[str]:
    if not failures:
        return []
    key, reason = next(iter(failures.items()))
    first = "" if len(failures) == 1 else f'`failures` says why; for "{spelling(key)}": '
    return [f"{len(failures):,} of {count:,} could not be fitted: {_named(list(failures))}. {first}{reason}"]


def _redundancy_notes(redundant: Any, names: tuple[str, ...], keys: tuple[Any, ...]) -> list[str]:
    if not redundant.any():
        return []
    terms, groups = (np.flatnonzero(redundant.any(axis=axis)) for axis in (0, 1))
    return [
        f"{REDUNDANT} in {_named([keys[k] for k in groups])}, for too few rows or since other "
        f"columns determine them there: {quoted(names[j] for j in terms)}."
    ]


def _level_notes(parts: Sequence[Part]) -> list[str]:
    references: dict[str, set[str]] = {}
    for part in parts:
        for name, levels in part.stack.design.levels.items():
            references.setdefault(name, set()).add(levels[0])
    return [
        f'Some groups lack the first level of "{name}", so their coefficients compare with another level.'
        for name, firsts in references.items()
        if len(firsts) > 1
    ]


def _own_notes(parts: Sequence[Part], keys: tuple[Any, ...]) -> list[str]:
    """The groups' notes, the commonest first."""
    about: dict[str, list[int]] = {}
    for part in parts:
        for note, groups in part.notes.items():
            about.setdefault(note, []).extend(groups)
    fitted = sum(part.stack.members.size for part in parts)
    ranked = sorted((pair for pair in about.items() if pair[1]), key=lambda pair: -len(pair[1]))
    notes = [
        note if len(groups) == fitted else f"In {_named([keys[k] for k in sorted(groups)])}: {note}"
        for note, groups in ranked[:SHOWN_NOTES]
    ]
    rest = len(ranked) - len(notes)
    return notes + [f"{rest:,} more notes are on single groups: see result[key].notes."] * (rest > 0)
