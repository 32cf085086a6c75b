"""Which comparisons of several fits hold: AIC among fits of the same data, and F tests of nested ones."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from phifit.errors import PhifitError
from phifit.expressions.syntax import Node
from phifit.inference.diagnostics.checks import UNREADABLE
from phifit.inference.distributions import f_tail
from phifit.inference.hypotheses import Test, linear_test, named_directions
from phifit.notes import Note, Option
from phifit.results.anova import has_classical_errors, same_rows, within_span
from phifit.results.fit import Fit
from phifit.results.fit.outline import absorbed_levels

#: The share of its coefficients by which the smaller fit may miss the restriction that is tested.
RESTRICTED = 1e-6


class NestedTest(NamedTuple):
    """The test that `model` adds nothing to `against`: from their sums of squares ("F"), or "Wald"."""

    model: str
    against: str
    test: str
    statistic: float
    df1: int
    df2: float
    p_value: float


class Comparable(NamedTuple):
    aic: dict[str, float]
    tests: tuple[NestedTest, ...]
    #: Why there is no more.
    notes: tuple[Note, ...]


def comparable(fits: Mapping[str, Fit]) -> Comparable:
    """Each fit is tested against the nearest that is nested in it, looking back first."""
    if len(fits) < 2:
        return Comparable({}, (), ())
    try:
        sets = _alike(fits)
        smaller = {key: _smaller(key, keys, fits) for keys in sets for key in keys}
        tests = {key: _first_test(key, others, fits) for key, others in smaller.items()}
        aic = max((_aic(keys, fits) for keys in sets), key=len)
    except UNREADABLE:
        text = "There is no AIC or F test: a fit's data has changed, or is not known to its saved model."
        return Comparable({}, (), (Note("not_comparable", text),))
    subsamples = len({fit.formula or key for key, fit in fits.items()}) == 1
    notes: tuple[Note, ...] = (_unlike_note(sets, fits),) if len(sets) > 1 and not subsamples else ()
    rowless = {key for key, fit in fits.items() if not fit.training}
    if blind := [key for key, x in smaller.items() if x and not tests[key] and rowless & {key, *x}]:
        text = (
            f"There is no test for {', '.join(blind)}. A loaded fit has no rows, so it is known to be nested "
            "only where the larger formula adds coefficients to the smaller. Compare them on the data."
        )
        notes += (Note("untested_without_rows", text, models=blind),)
    return Comparable(aic if len(aic) > 1 else {}, tuple(filter(None, tests.values())), notes)


def _alike(fits: Mapping[str, Fit]) -> list[list[str]]:
    """The fits in sets that share their rows, response and weights, and whether those are a known spread."""
    known, sets = np.array([fit.chi2 is not None for fit in fits.values()]), dict[int, list[str]]()
    for key, same in zip(fits, same_rows(*fits.values()) & (known[:, None] == known), strict=True):
        sets.setdefault(int(same.argmax()), []).append(key)
    return list(sets.values())


def _aic(keys: list[str], fits: Mapping[str, Fit]) -> dict[str, float]:
    """AIC takes the rows to be independent, which errors for clusters or for a series deny."""
    found = {key: _own_aic(fits[key]) for key in keys if not _is_dependent(fits[key])}
    return {key: value for key, value in found.items() if np.isfinite(value)}


def _own_aic(fit: Fit) -> float:
    """Only plain least squares has an AIC, and other fits need no sweep to find that out."""
    plain = fit.training is None or fit.checks.ordinary
    return float(fit.statistics(False, tests=False).get("aic", np.nan)) if plain else np.nan


def _is_dependent(fit: Fit) -> bool:
    """A loaded fit does not know whether its bootstrap drew clusters."""
    method = fit.errors.method if fit.errors else ""
    clustered = fit.training.problem.rows.weighting.cluster if fit.training else "bootstrap" in method
    return bool(clustered) or method.startswith(("CR", "HAC"))


def _unlike_note(sets: list[list[str]], fits: Mapping[str, Fit]) -> Note:
    each, named = [fits[keys[0]] for keys in sets], "; ".join(map(", ".join, sets))
    remedy: tuple[str, ...] = ()
    if len({"".join(fit.model.design.response_name.split()) for fit in each}) > 1:
        cause = "responses"
    elif len({fit.n for fit in each}) > 1 or not any(fit.weighted for fit in each):
        cause = "rows"
        if all(fit.training for fit in fits.values()):
            remedy = _same_rows_advice([[fits[key] for key in keys] for keys in sets])
    else:
        cause = "weights or rows"
    text = f"The fits differ in their {cause}, so R², AIC and F tests do not compare across these sets: "
    return Note("not_comparable", f"{text}{named}.", *remedy, sets=sets)


def _same_rows_advice(sets: list[list[Fit]]) -> tuple[str, ...]:
    """The holes are in columns that all the fits of a set read, and no fit that has kept every row."""
    read = [set.intersection(*(set(fit.model.design.inputs) for fit in fits)) for fits in sets]
    whole = (x.model.design.inputs for fits in sets for x in fits if not x.totals.missing)
    names = sorted(set.union(*read).difference(set.intersection(*read), *whole))
    rule = " and ".join(f"notna({Node('column', name)})" for name in names)
    return (" To fit all to the same rows, use ", Option("where", rule), ".") if rule else ()


def _smaller(key: str, keys: list[str], fits: Mapping[str, Fit]) -> dict[str, int]:
    """The fits that it could be tested against if they are nested in it, with the degrees of freedom."""
    at, large = keys.index(key), fits[key]
    others = (x for x in [*reversed(keys[:at]), *keys[at + 1 :]] if fits[x].loss == large.loss)
    gaps = {x: round(fits[x].df_resid - large.df_resid) for x in others if _is_testable(fits[x])}
    return {other: df for other, df in gaps.items() if df > 0 and _is_testable(large)}


def _first_test(key: str, smaller: Mapping[str, int], fits: Mapping[str, Fit]) -> NestedTest | None:
    for other, df in smaller.items():
        small, large = fits[other], fits[key]
        classical = np.isfinite(_own_aic(small) + _own_aic(large)) and has_classical_errors(large)
        if test := (_f_test if classical else _wald_test)(small, large, df):
            figures = test.statistic, test.df1, float(test.df2), test.p_value
            return NestedTest(key, other, "F" if classical else "Wald", *figures)
    return None


def _is_testable(fit: Fit) -> bool:
    """A model that was chosen or shrunk by the data has no F distribution."""
    penalised = fit.training.problem.penalised if fit.training else fit.penalty or fit.smooth_terms
    return not (fit.selection or penalised) and fit.solution.converged


def _f_test(small: Fit, large: Fit, df: int) -> Test | None:
    if not (large.df_resid > 0 and large.objective > 0):
        return None
    statistic = float(max(small.objective - large.objective, 0.0) / df / (large.objective / large.df_resid))
    if small.training and large.training:
        nested = within_span(small, large) is not None
    else:
        # Without rows: if the added coefficients are all that differs, their Wald statistic is this one.
        test = _wald_test(small, large, df, checked=False)
        nested = test is not None and math.isclose(test.statistic, statistic, rel_tol=RESTRICTED)
    return Test(statistic, df, large.df_resid, f_tail(statistic, df, large.df_resid)) if nested else None


def _wald_test(small: Fit, large: Fit, df: int, checked: bool = True) -> Test | None:
    """The test that the added coefficients are 0; `checked`, only if that gives the smaller model."""
    known = {*small.names, *large.aliased}
    added = [name for name in large.names if name not in known]
    if not large.model.design.linear or small.constraints or large.constraints or len(added) != df:
        return None
    try:
        test, directions = linear_test(large, added), named_directions(large, added)
    except PhifitError:
        return None
    if not checked:
        return test
    if not (small.training and large.training):
        return test if _shares_columns(small, large) else None
    if (coef := within_span(small, large)) is None or not coef.size:
        return None
    missed = np.linalg.norm(directions @ coef) / np.linalg.norm([coef, large.model.working])
    return None if missed > RESTRICTED else test


def _shares_columns(small: Fit, large: Fit) -> bool:
    """Whether all that the smaller fit has is in the larger too, by what saved models keep.

    On the same rows, a coefficient's name says what its column is, if the inputs are the same. Those are
    known by their names and ranges. The columns of an array have only positions, which prove nothing.
    """
    one, other = small.model.design, large.model.design
    numbers = [name for name, column in one.types.items() if column.kind != "label"]
    return (
        not (one.stacked or other.stacked)
        and one.linear
        and set(small.names) <= set(large.names)
        and set(small.aliased) == set(large.aliased) & set(small.names)
        and (str(one.offset), absorbed_levels(small)) == (str(other.offset), absorbed_levels(large))
        and all(name in small.ranges and small.ranges[name] == large.ranges.get(name) for name in numbers)
    )
