"""What the summary of a `Fit` says."""

from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.data.threads import single_threaded_blas
from phifit.design.base import Term
from phifit.errors import PhifitError
from phifit.inference.smooth_record import smooth_columns
from phifit.results.fit_core import FitCore
from phifit.results.weights import weight_setting

if TYPE_CHECKING:
    from phifit.display.text.outline import Listing, Outline

#: A joint test costs the cube of its size, and past this many coefficients a summary would wait for it.
MOST_TESTED = 500


def outline(fit: FitCore, limit: int) -> "Outline":
    from phifit.display import summary
    from phifit.display.formatting import count, counted
    from phifit.display.text import folding, tables
    from phifit.display.text.outline import Outline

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

    def listed(kept: Any) -> "Listing":
        rows = np.broadcast_to(kept, fit.coef.shape).ravel()
        some = {name: np.asarray(values)[rows] for name, values in columns.items()}
        return tables.coefficient_listing(some, limit, str(other.get("se_method", "")))

    folded = folding.folded_terms(design, summary.SHOWN_ROWS)
    kept = ~np.isin(fit.names, list(folding.unlisted(design, summary.SHOWN_ROWS)))
    listings, figures = [listed(kept)] if kept.any() else [], []
    unfolded = [listed(~kept & ~design.smooth)] if folded else []
    if folded:
        rows = [(term.name, term.stop - term.start, *joint_test(fit, term)) for term in folded]
        found = dict(zip(("term", "size", "statistic", "p_value"), zip(*rows, strict=True), strict=True))
        listings.append(tables.category_listing(found, limit))
    if fit.smooth_terms:
        listings.append(tables.smooth_listing(smooth_columns(fit.smooth_terms), limit))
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


def joint_test(fit: FitCore, term: Term) -> tuple[float, float]:
    """F and p for the hypothesis that a category makes no difference; NaN where it has no test.

    With a coefficient for every level, as an equation has, that is that all are equal.
    """
    from phifit.display.text.folding import has_every_level
    from phifit.inference.hypotheses import linear_test

    design, names = fit.model.design, fit.names[term.start : term.stop]
    if len(names) > MOST_TESTED:
        return np.nan, np.nan
    known = [name for name in names if name not in fit.aliased]
    equal = [f"{name} = {known[0]}" for name in known[1:]]
    try:
        with single_threaded_blas():
            test = linear_test(fit, equal if has_every_level(design, term) else [term.name])
    except PhifitError:
        return np.nan, np.nan
    return test.statistic, test.p_value
