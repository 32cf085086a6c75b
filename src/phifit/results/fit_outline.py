"""What the summary of a `Fit` says."""

from typing import TYPE_CHECKING

from phifit.inference.smooth_record import smooth_columns
from phifit.results.fit_core import FitCore
from phifit.results.weights import weight_setting

if TYPE_CHECKING:
    from phifit.display.text.outline import Outline


def outline(fit: FitCore, limit: int) -> "Outline":
    from phifit.display import summary
    from phifit.display.formatting import count, counted
    from phifit.display.text import tables
    from phifit.display.text.outline import Outline

    loss, stats, setting = fit.loss, fit.statistics(True, tests=False), [counted(fit.n, "row")]
    if fit.penalty is not None:
        setting.append(summary.penalty_phrase(fit.penalty))
    elif not fit.constraints:
        setting.append(f"{count(fit.df_resid)} residual df")
    setting += weight_setting(fit.weight_rule, fit.weighted)
    if fit.se is not None and fit.errors is not None:
        setting.append(f"{fit.errors.method} standard errors")
    if fit.constraints:
        setting.append(f"subject to {'; '.join(fit.constraints)}")
    notes = fit.notes
    listings, figures = [tables.coefficient_listing(fit.shown_columns(), limit, notes)], []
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
    return Outline(loss.title, fit.formula or "", setting, listings, figures, notes, flagged)
