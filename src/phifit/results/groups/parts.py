"""Putting the fits of groups, made many at once or one by one, together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.groups import spelling
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import quoted
from phifit.inference.diagnostics.per_row import is_ordinary
from phifit.inference.diagnostics.statistics import explained_share, ordinary_statistics
from phifit.inference.errors.covariance import NO_SPARE_ROWS
from phifit.notes import Note
from phifit.results.fit import Fit
from phifit.results.fit_set import Coefficients
from phifit.results.groups.keys import Group
from phifit.results.groups.models import Stack
from phifit.results.notes import keyed_notes
from phifit.solvers.least_squares.grouped import Grouped
from phifit.warning import warn

SHOWN_NOTES, NAMED_GROUPS = 8, 5
#: The notes of single groups that one note on all the groups stands for.
_SUMMED_UP = "missing_rows", "weightless_rows", "redundant"


class GroupFits(NamedTuple):
    """The fits of a stack's members. `notes` gives the groups that each note is about.

    `rule` is a single group's own, where its fit learnt a part of it.
    """

    stack: Stack
    coefficients: Coefficients
    statistics: dict[str, Floats]
    notes: dict[Note, list[int]]
    rule: WeightRule | None = None


def fits_of_many(design: Design, solved: Grouped, groups: Ints, errors: bool) -> GroupFits:
    """The accurate ones of the `solved` groups, which are at the positions `groups`."""
    at = np.flatnonzero(solved.accurate)
    at = at[np.argsort(groups[at])]
    stack, coef = Stack.of_many(design, groups[at], solved, at), solved.coef[at]
    sums = solved.n[at], np.count_nonzero(~np.isnan(coef), axis=1), solved.rss[at], solved.total[at]
    return squares_fits(stack, coef, solved.unit_se[at] if errors else None, *sums)


def squares_fits(
    stack: Stack, coef: Floats, unit_se: Floats | None, n: Floats, rank: Ints, rss: Floats, total: Floats
) -> GroupFits:
    """Least-squares fits, from their errors and roots at a scale of 1, and their sums of squares."""
    design, members, df_resid = stack.design, stack.members, np.maximum(n - rank, 0.0)
    df = np.where(df_resid > 0, df_resid, np.nan)
    scale, r2 = np.sqrt(rss / df), 1 - rss / np.where(total > 0, total, np.nan)
    with np.errstate(invalid="ignore"):
        se = None if unit_se is None else unit_se * scale[:, None]
        roots = None if se is None or stack.roots is None else stack.roots * scale[:, None, None]
    return GroupFits(
        replace(stack, roots=roots),
        Coefficients(design.names, coef, se, df),
        {"n": n, "df_resid": df_resid, "objective": rss, "scale": scale, "r2": r2},
        {note: members.tolist() for note in design.notes}
        | {NO_SPARE_ROWS: members[(df_resid == 0) & (se is not None)].tolist()},
    )


def fits_of_one(fit: Fit, group: int) -> GroupFits:
    """One group's own fit, without its rows."""
    problem, estimate = fit.data()
    known = {"n": fit.n, "df_resid": fit.df_resid, "objective": fit.objective, "scale": fit.scale}
    if is_ordinary(problem, estimate):
        linear = fit.model.design.linear
        shares = (
            ordinary_statistics(problem.rows, estimate, None, 0) if linear else explained_share(*fit.data())
        )
        known["r2"] = shares.get("r2", np.nan)
    statistics = {name: np.array([value]) for name, value in known.items() if value is not None}
    notes = {note: [group] for note in fit.fit_notes if note.code not in _SUMMED_UP}
    coefficients = Coefficients.of(fit)
    if coefficients.se is not None and fit.errors and fit.errors.unbounded:
        # The table of groups has plain intervals only, so it is the error that makes one endless.
        coefficients.se[:, fit.errors.unbounded] = np.inf
    own = rule if (rule := fit.weight_rule) and (rule.is_auto or rule.option == "sigma") else None
    return GroupFits(Stack.of_one(fit.model, group, fit.errors), coefficients, statistics, notes, own)


def joined_statistics(parts: Sequence[GroupFits], count: int) -> dict[str, Floats]:
    names = dict.fromkeys(name for part in parts for name in part.statistics)
    statistics = {name: np.full(count, np.nan) for name in names}
    for part in parts:
        for name, values in part.statistics.items():
            statistics[name][part.stack.members] = values
    return statistics


def joined_stacks(parts: Sequence[GroupFits]) -> tuple[Stack, ...]:
    """One stack for each design."""
    alike: dict[int, list[Stack]] = {}
    for part in parts:
        alike.setdefault(id(part.stack.design), []).append(part.stack)
    return tuple(map(Stack.joined, alike.values()))


def group_notes(
    parts: Sequence[GroupFits], keys: Sequence[Group], failures: Mapping[int, Note]
) -> list[Note]:
    """What failed and what is redundant, which are warned of too; then how the groups differ."""
    notes = [*_failure_notes(failures, keys), *_redundancy_notes(parts, keys)]
    for note in notes:
        warn(note)
    return [*notes, *_unbounded_notes(parts, keys), *_level_notes(parts), *_own_notes(parts, keys)]


def _named(keys: Sequence[Group], positions: Sequence[int]) -> str:
    named = quoted((spelling(keys[at]) for at in sorted(positions)), NAMED_GROUPS)
    return f"{'group' if len(positions) == 1 else 'groups'} {named}"


def _failure_notes(failures: Mapping[int, Note], keys: Sequence[Group]) -> list[Note]:
    if not failures:
        return []
    count, first = len(failures), min(failures)
    text = f"{count:,} of {len(keys):,} could not be fitted: {_named(keys, list(failures))}. "
    text += "" if count == 1 else f'`failures` says why; for "{spelling(keys[first])}": '
    return [Note("failed_groups", text, failures[first], count=count)]


def _redundancy_notes(parts: Sequence[GroupFits], keys: Sequence[Group]) -> list[Note]:
    groups: list[int] = []
    terms: dict[str, None] = {}
    for part in parts:
        redundant = np.isnan(part.coefficients.coef)
        groups += part.stack.members[redundant.any(axis=1)].tolist()
        terms |= dict.fromkeys(part.coefficients.names[j] for j in np.flatnonzero(redundant.any(axis=0)))
    if not groups:
        return []
    if not parts[0].stack.design.linear:
        text = (
            f"The data does not determine {quoted(terms)} in {_named(keys, groups)}: there is no finite "
            "optimum there, or the parameters trade against each other. They are NaN."
        )
        return [Note("undetermined_parameters", text, terms=tuple(terms), count=len(groups))]
    text = (
        f"Left out as redundant in {_named(keys, groups)}, for too few rows or since other columns "
        f"determine them there: {quoted(terms)}."
    )
    return [Note("redundant", text, terms=tuple(terms))]


def _unbounded_notes(parts: Sequence[GroupFits], keys: Sequence[Group]) -> list[Note]:
    errors = ((part.stack.members, part.coefficients.se) for part in parts)
    groups = [at for own, se in errors if se is not None for at in own[np.isinf(se).any(axis=1)].tolist()]
    text = f"In {_named(keys, groups)} a flat curve fits about as well, so some errors are infinite."
    return [Note("unbounded_parameters", text, count=len(groups))] * bool(groups)


def _level_notes(parts: Sequence[GroupFits]) -> list[Note]:
    references: dict[str, set[str]] = {}
    for part in (part for part in parts if part.stack.design.linear):
        # Absorbed levels have no coefficients, and so no reference.
        for name, levels in getattr(part.stack.design, "inner", part.stack.design).levels.items():
            references.setdefault(name, set()).add(levels[0])
    text = 'Some groups lack the first level of "{}", so their coefficients compare with another level.'
    differing = [name for name, firsts in references.items() if len(firsts) > 1]
    return [Note("other_reference", text.format(name), column=name) for name in differing]


def _own_notes(parts: Sequence[GroupFits], keys: Sequence[Group]) -> tuple[Note, ...]:
    """The groups' notes, the commonest first."""
    about: dict[Note, list[int]] = {}
    for part in parts:
        for note, groups in part.notes.items():
            about.setdefault(note, []).extend(groups)
    fitted = sum(part.stack.members.size for part in parts)
    ranked = sorted((pair for pair in about.items() if pair[1]), key=lambda pair: -len(pair[1]))
    notes = keyed_notes(dict(ranked[:SHOWN_NOTES]), fitted, lambda some: f"In {_named(keys, some)}")
    if rest := len(ranked) - len(notes):
        notes += (Note("more_notes", f"{rest:,} more notes are on single groups: see result[key].notes."),)
    return notes
