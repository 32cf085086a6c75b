"""Which comparisons of several fits hold: AIC among fits of the same data, and F tests of nested ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from phifit.errors import PhifitError
from phifit.expressions.syntax import Node
from phifit.inference.diagnostics.checks import UNREADABLE
from phifit.inference.distributions import f_tail
from phifit.inference.hypotheses import linear_test, named_directions
from phifit.notes import Note, Option
from phifit.results.anova import is_classical, same_rows, within_span
from phifit.results.fit import Fit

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
        tests = [_first_test(key, keys, fits) for keys in sets for key in keys]
        aic = max((_aic(keys, fits) for keys in sets), key=len)
    except UNREADABLE:
        text = (
            "There is no AIC or F test, as those need the rows, and a fit was loaded or its data has changed."
        )
        return Comparable({}, (), (Note("not_comparable", text),))
    subsamples = len({fit.formula or key for key, fit in fits.items()}) == 1
    notes = (_unlike_note(sets, fits),) if len(sets) > 1 and not subsamples else ()
    return Comparable(aic if len(aic) > 1 else {}, tuple(filter(None, tests)), notes)


def _alike(fits: Mapping[str, Fit]) -> list[list[str]]:
    """The fits in sets that share their rows, response and weights, and whether those are a known spread."""
    known, sets = np.array([fit.chi2 is not None for fit in fits.values()]), dict[int, list[str]]()
    for key, same in zip(fits, same_rows(*fits.values()) & (known[:, None] == known), strict=True):
        sets.setdefault(int(same.argmax()), []).append(key)
    return list(sets.values())


def _aic(keys: list[str], fits: Mapping[str, Fit]) -> dict[str, float]:
    """AIC takes the rows to be independent, which errors for clusters or for a series deny."""
    found = {}
    for key in keys:
        fit = fits[key]
        dependent = fit.data().problem.rows.weighting.cluster or (fit.errors and fit.errors.method == "HAC")
        if fit.checks.ordinary and not dependent:
            found[key] = fit.statistics(False, tests=False).get("aic", np.nan)
    return {key: float(value) for key, value in found.items() if np.isfinite(value)}


def _unlike_note(sets: list[list[str]], fits: Mapping[str, Fit]) -> Note:
    each, named = [fits[keys[0]] for keys in sets], "; ".join(map(", ".join, sets))
    remedy: tuple[str, ...] = ()
    if len({"".join(fit.model.design.response_name.split()) for fit in each}) > 1:
        cause = "responses"
    elif len({fit.n for fit in each}) > 1 or not any(fit.weighted for fit in each):
        cause = "rows"
        remedy = _same_rows_advice([[fits[key] for key in keys] for keys in sets])
    else:
        cause = "weights or rows"
    text = (
        f"The fits differ in their {cause}, so R², AIC and F tests do not compare across these sets: {named}."
    )
    return Note("not_comparable", text, *remedy, sets=sets)


def _same_rows_advice(sets: list[list[Fit]]) -> tuple[str, ...]:
    """The holes are in columns that all the fits of a set read, and no fit that has kept every row."""
    read = [set.intersection(*(set(fit.model.design.inputs) for fit in fits)) for fits in sets]
    whole = (fit.model.design.inputs for fits in sets for fit in fits if not fit.totals.missing)
    names = sorted(set.union(*read).difference(set.intersection(*read), *whole))
    rule = " and ".join(f"notna({Node('column', name)})" for name in names)
    return (" To fit all to the same rows, use ", Option("where", rule), ".") if rule else ()


def _first_test(key: str, keys: list[str], fits: Mapping[str, Fit]) -> NestedTest | None:
    at, large = keys.index(key), fits[key]
    for other in [*reversed(keys[:at]), *keys[at + 1 :]]:
        small = fits[other]
        df = round(small.df_resid - large.df_resid)
        if df > 0 and small.loss == large.loss and _is_testable(small) and _is_testable(large):
            classical = is_classical(large) and small.checks.ordinary
            if found := (_f_test if classical else _wald_test)(small, large, df):
                return NestedTest(key, other, "F" if classical else "Wald", *found)
    return None


def _is_testable(fit: Fit) -> bool:
    """A model that was chosen or shrunk by the data has no F distribution."""
    return not (fit.selection or fit.data().problem.penalised) and fit.solution.converged


def _f_test(small: Fit, large: Fit, df: int) -> tuple[float, int, float, float] | None:
    if not (large.df_resid > 0 and large.objective > 0) or within_span(small, large) is None:
        return None
    statistic = float(max(small.objective - large.objective, 0.0) / df / (large.objective / large.df_resid))
    return statistic, df, float(large.df_resid), f_tail(statistic, df, large.df_resid)


def _wald_test(small: Fit, large: Fit, df: int) -> tuple[float, int, float, float] | None:
    """The test that the added coefficients are 0, if setting them so is what gives the smaller model."""
    known = {*small.names, *large.aliased}
    added = [name for name in large.names if name not in known]
    if not large.model.design.linear or small.constraints or large.constraints or len(added) != df:
        return None
    try:
        test, directions = linear_test(large, added), named_directions(large, added)
    except PhifitError:
        return None
    coef = within_span(small, large)
    if (
        coef is None
        or not coef.size
        or np.linalg.norm(directions @ coef) > RESTRICTED * np.linalg.norm([coef, large.model.working])
    ):
        return None
    return test.statistic, test.df1, float(test.df2), test.p_value
