"""What the summary of a `Fit` says."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from phifit.data.threads import single_threaded_blas
from phifit.display import summary
from phifit.display.formatting import cells, count, counted
from phifit.display.text import folding, tables
from phifit.display.text.outline import ListedColumn, Listing, Outline
from phifit.errors import PhifitError
from phifit.inference.distributions import f_tail
from phifit.inference.hypotheses import linear_test
from phifit.results.fit.core import FitCore
from phifit.results.notes import moments
from phifit.results.weights import weight_setting
from phifit.smooths.record import smooth_columns
from phifit.solvers.choose import solve

#: A joint test costs the cube of its size, and past this many coefficients a summary would wait for it.
MOST_TESTED = 500


def outline(fit: FitCore, limit: int) -> Outline:
    loss, stats, setting = fit.loss, fit.statistics(True, tests=False), [counted(fit.n, "row")]
    if fit.penalty is not None:
        setting.append(summary.penalty_phrase(fit.penalty))
    elif not fit.constraints:
        setting.append(f"{count(fit.df_resid)} residual df")
    setting += weight_setting(fit.weight_rule, fit.weighted)
    if absorbed := absorbed_levels(fit):
        phrases = (f"{name} ({counted(size, 'level')})" for name, size in absorbed.items())
        setting.append(f"absorbing {' and '.join(phrases)}")
    if fit.se is not None and fit.errors is not None:
        setting.append(f"{fit.errors.method} standard errors")
    if fit.constraints:
        setting.append(f"subject to {'; '.join(fit.constraints)}")
    notes, design, columns = fit.notes, fit.model.design, fit.columns()
    other = next((note.fields for note in notes if "se_method" in note.fields), {})
    columns |= {"other": other["se"]} if other else {}

    def listed(kept: Any) -> Listing:
        rows = np.broadcast_to(kept, fit.coef.shape).ravel()
        some = {name: np.asarray(values)[rows] for name, values in columns.items()}
        return tables.coefficient_listing(
            some, limit, str(other.get("se_method", "")), dates=moments(fit.fit_notes)
        )

    folded, hidden = folded_categories(fit), unlisted(fit)
    kept = np.array([name not in hidden for name in fit.names], bool)
    listings, figures = [listed(kept)] if kept.any() else [], []
    long = [name for term in folding.folded_terms(design, summary.SHOWN_ROWS) for name in folded[term.name]]
    unfolded = [listed(np.isin(fit.names, long))] if long else []
    if folded:
        f, p = np.transpose([joint_test(fit, term) for term in folded])
        sizes = ListedColumn("coefficients", [count(len(names)) for names in folded.values()])
        found = {"term": list(folded), "statistic": f, "p_value": p}
        listings.append(tables.tested_listing("category", found, limit, sizes))
    if fit.smooth_terms:
        found = smooth_columns(fit.smooth_terms)
        edf = ListedColumn("edf", [f"{max(x.edf, 0):.2f}" for x in fit.smooth_terms])
        sizes = ListedColumn("of", cells(found["size"]), spare=True)
        listings.append(tables.tested_listing("smooth", found, limit, edf, sizes))
    if fit.coef.ndim == 1:
        objective = "objective" if fit.penalty or fit.smooth_terms else loss.objective_name
        figures = summary.figures(stats, {"scale": loss.scale_name, "objective": objective})
    else:
        titles = {"scale": "scale"} | summary.SHARES
        each = {title: stats[name] for name, title in titles.items() if name in stats}
        listings.append(tables.listing({"response": range(len(fit.coef)), **each}, limit))
    flagged = "Flagged as outliers" if fit.is_listable and fit.checks.found_outliers else ""
    return Outline(loss.title, fit.formula or "", setting, listings, figures, notes, flagged, (), unfolded)


def absorbed_levels(fit: FitCore, listed: bool = False) -> dict[str, int]:
    """How many levels each category after the formula's "|" has; or each `listed` one, eliminated unasked."""
    if not fit.model.design.absorbed:
        return {}
    from phifit.absorbed.design import absorbed_in

    design = absorbed_in(fit.model.design)
    levels = design.levels_of
    return {one.name: levels.count(one) for one in levels.categories if bool(design.listed) == listed}


def term_names(fit: FitCore) -> dict[str, tuple[str, ...]]:
    """The coefficients of each term. The model holds none for a category that was eliminated."""
    found = {name: fit.model.names[start:stop] for name, start, stop in fit.model.design.terms}
    for name in absorbed_levels(fit, listed=True):
        found[name] = tuple(each for each in fit.names if each.startswith(f"{name}["))
    return found


def folded_categories(fit: FitCore, every: bool = False) -> dict[str, tuple[str, ...]]:
    """The coefficients of the categories that take one line: the long ones, or `every` one."""
    design, names = fit.model.design, term_names(fit)
    long = folding.category_terms(design) if every else folding.folded_terms(design, summary.SHOWN_ROWS)
    return {x: names[x] for x in (*(term.name for term in long), *absorbed_levels(fit, listed=True))}


def unlisted(fit: FitCore) -> set[str]:
    """The coefficients that a table does not give one by one."""
    return set(np.compress(fit.model.design.smooth, fit.model.names)).union(*folded_categories(fit).values())


def joint_test(fit: FitCore, name: str) -> tuple[float, float]:
    """F and p for the hypothesis that a category makes no difference; NaN where it has no test.

    With a coefficient for every level, as an equation has, that is that all are equal.
    """
    design = fit.model.design
    if (term := next((term for term in design.terms if term.name == name), None)) is None:
        return _eliminated_test(fit, name)
    if len(names := design.names[term.start : term.stop]) > MOST_TESTED:
        return np.nan, np.nan
    known = [name for name in names if name not in fit.aliased]
    equal = [f"{name} = {known[0]}" for name in known[1:]]
    try:
        with single_threaded_blas():
            test = linear_test(fit, equal if folding.has_every_level(design, term) else [term.name])
    except PhifitError:
        return np.nan, np.nan
    return test.statistic, test.p_value


def _eliminated_test(fit: FitCore, name: str) -> tuple[float, float]:
    """An eliminated category's covariance is dear, but the classical F needs only the fit without it."""
    from phifit.absorbed.listed import rows_without

    classical = fit.errors and fit.errors.method == "classical" and fit.df_resid > 0 and fit.objective > 0
    quick = fit.training is None or fit.checks.is_quick
    if not (classical and fit.training and quick):
        with suppress(PhifitError):
            if quick and fit.coef.size <= MOST_TESTED:
                return joint_test(fit.spelt_out, name)
        return np.nan, np.nan
    problem, estimate = fit.training
    try:
        small = solve(replace(problem, rows=(rows := rows_without(problem.rows, name))))
    except PhifitError:
        return np.nan, np.nan
    if rows.totals.n != fit.n or (df := round(estimate.df - small.df)) < 1:
        return np.nan, np.nan
    statistic = max(small.objective / fit.objective - 1, 0.0) * fit.df_resid / df
    return statistic, f_tail(statistic, df, fit.df_resid)
