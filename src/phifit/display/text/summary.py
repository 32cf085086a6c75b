"""The summary of a result, for a terminal or a notebook."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.display.formatting import DIGITS, count, counted, number, p_value, plain
from phifit.display.text.outline import Column, Listing, Outline, as_html, as_text
from phifit.display.text.tables import ERROR_DIGITS, coefficient_listing, listing, taken
from phifit.errors import PhifitError

if TYPE_CHECKING:
    from phifit.results.comparison import Comparison
    from phifit.results.fit import Fit
    from phifit.results.groups import Groups
    from phifit.results.kernel import KernelFit
    from phifit.results.quantiles import Quantiles

#: The rows of a table that a summary shows.
SHOWN_ROWS, SHOWN_FLAGGED, SHOWN_LEVELS, SHOWN_TERMS = 30, 10, 5, 8
#: Listing flagged rows takes a sweep, which printing should not wait for on more rows than this.
FLAGGED_WITHIN = 500_000
_OBJECTIVES = {"l2": "RSS", "l1": "Σ|r|", "quantile": "check loss", "linf": "max |r|"}
_SHARES = {"r2": "R²", "adj_r2": "adjusted R²", "pseudo_r2": "pseudo-R²"}


def summary_text(result: Any) -> str:
    """The summary in lines of 80 columns."""
    return as_text(outline(result))


def summary_html(result: Any) -> str:
    """The summary as a fragment of HTML."""
    return as_html(outline(result))


def outline(result: Any, limit: int = SHOWN_ROWS, *, flagged: bool = True) -> Outline:
    """What is worth saying of any result, with tables cut at `limit` rows."""
    found = _OUTLINES[result.kind](result, limit)
    return found._replace(listings=[*found.listings, *_flagged(result)]) if flagged else found


def _flagged(result: Any) -> list[Listing]:
    """Whoever asks for a robust fit wants to know which rows it resisted."""
    compared = result.kind == "comparison"
    if not (compared or (result.kind == "fit" and result.loss.family in ("huber", "mm"))):
        return []
    fit = next(iter(result.fits.values())) if compared else result
    if fit.training is None or fit.training.problem.rows.totals.size > FLAGGED_WITHIN:
        return []
    from phifit.display.plots.subjects import subject_of
    from phifit.display.text.flagged import flagged_rows

    caption = "Rows that make the losses differ" if compared else "Flagged as outliers"
    try:
        found = flagged_rows(subject_of(result), SHOWN_FLAGGED, caption)
    except PhifitError:
        # The data has changed or gone since the fit; asking for outliers() says so.
        return []
    return [found] if found else []


def _of_fit(fit: "Fit", limit: int) -> Outline:
    stats = fit.stats(quick=True)
    setting = [counted(fit.n, "row")]
    if (penalty := fit.penalty) is not None:
        mix = f" and L1 ratio {penalty.l1_ratio:g}" if 0 < penalty.l1_ratio < 1 else ""
        setting.append(f"{penalty.title} penalty of strength {number(float(penalty.strength), 4)}{mix}")
    elif not fit.constraints:
        setting.append(f"{count(fit.df_resid)} residual df")
    if fit.se is not None and fit.errors is not None:
        setting.append(f"{fit.errors.method} standard errors")
    if fit.constraints:
        setting.append(f"subject to {'; '.join(fit.constraints)}")
    listings, figures = [_coefficients(fit, limit)], []
    if fit.coef.ndim == 1:
        figures = _figures(fit, stats)
    else:
        each = {_SHARES.get(name, name): stats[name] for name in ("scale", *_SHARES) if name in stats}
        listings.append(listing({"response": range(len(fit.coef)), **each}, limit))
    return Outline(fit.loss.title, fit.formula or "", setting, listings, figures, fit.notes)


def _coefficients(fit: "Fit", limit: int) -> Listing:
    """A long table of a sparse fit shows the terms that are in the model."""
    columns, caption = fit.columns(), ""
    zero = columns["estimate"] == 0
    if zero.size > limit and zero.any() and not zero.all():
        columns, caption = taken(columns, ~zero), f"Not shown: {counted(zero.sum(), 'term')} of exactly 0."
    return coefficient_listing(columns, limit, caption=caption)


def _figures(fit: "Fit", stats: Mapping[str, Any]) -> list[tuple[str, str]]:
    known = {name: value for name, value in stats.items() if not math.isnan(value)}
    figures = [(title, _share(known[name])) for name, title in _SHARES.items() if name in known]
    if "scale" in known:
        figures.append(
            ("residual SD" if fit.loss.family == "l2" else "robust scale", number(known["scale"], 4))
        )
    name = _OBJECTIVES.get(fit.loss.name) or _OBJECTIVES.get(fit.loss.family)
    figures.append((name if name and fit.penalty is None else "objective", number(fit.objective)))
    if known.keys() >= {"f", "f_df1", "f_df2", "f_p_value"}:
        degrees = f"{count(known['f_df1'])}, {count(known['f_df2'])}"
        figures.append((f"F({degrees})", f"{number(known['f'], 4)} (p {p_value(known['f_p_value'])})"))
    if "aic" in known:
        figures.append(("AIC", f"{known['aic']:.1f}"))
    return figures


def _share(value: float) -> str:
    """Four decimals, or as many as it takes to show that a close fit is not a perfect one."""
    decimals = 4 if not 0.999 < value < 1 else min(1 - math.floor(math.log10(1 - value)), 10)
    return f"{value:.{decimals}f}"


def _of_kernel(fit: "KernelFit", limit: int) -> Outline:
    setting = [counted(fit.n, "row")]
    tuned = fit.tuning.tuned if fit.tuning else ()
    for name, value in ("bandwidth", fit.bandwidth), ("strength", fit.strength):
        if value is not None:
            setting.append(f"{name} {number(value, 4)}{' (tuned)' if name in tuned else ''}")
    setting.append(counted(fit.model.coef.size, "centre"))
    figures = [] if math.isnan(fit.r2) else [("R²", _share(fit.r2))]
    figures.append(("RMSE", number(fit.rmse, 4)))
    if fit.tuning:
        figures.append(("leave-one-out RMSE", number(fit.tuning.score, 4)))
    return Outline(fit.title, fit.formula or "", setting, [], figures, fit.notes)


def _of_comparison(comparison: "Comparison", limit: int) -> Outline:
    listings = [listing(comparison.columns(), limit)]
    setting = [counted(next(iter(comparison.fits.values())).n, "row")]
    return Outline("Losses compared", comparison.formula or "", setting, listings, [], comparison.notes)


def _of_quantiles(result: "Quantiles", limit: int) -> Outline:
    """A column per level; of many levels, some that are evenly spread."""
    levels = result.levels
    shown = np.linspace(0, len(levels) - 1, min(len(levels), SHOWN_LEVELS)).round().astype(int)
    setting = [counted(result.n, "row"), counted(len(levels), "level")]
    cut = f" at {len(shown)} of the levels" if len(shown) < len(levels) else ""
    listings = []
    for caption, values, digits in (
        ("Estimates", result.coef, DIGITS),
        ("Standard errors", result.se, ERROR_DIGITS),
    ):
        if values is not None:
            columns = {"term": result.names, **{f"q{levels[at]}": values[at] for at in shown}}
            listings.append(listing(columns, limit, caption=caption + cut, digits=digits))
    return Outline("Quantile regression", result.formula or "", setting, listings, [], result.notes)


def _of_groups(groups: "Groups", limit: int) -> Outline:
    """A row per group and a column per term."""
    terms = groups.names[:SHOWN_TERMS]
    cut = f" of the first {len(terms)} of {len(groups.names):,} terms" if terms != groups.names else ""
    keys = Column(groups.by, list(map(plain, groups.groups[:limit])), text=True)
    sizes = Column("rows", [count(n) for n in np.nan_to_num(groups.statistics["n"][:limit])])
    listings: list[Listing] = []
    for caption, values, digits in (
        ("Estimates", groups.coef, DIGITS),
        ("Standard errors", groups.se, ERROR_DIGITS),
    ):
        if values is not None:
            table = listing(
                dict(zip(terms, values.T, strict=False)), limit, caption=caption + cut, digits=digits
            )
            listings.append(table._replace(columns=[keys, *[sizes] * (not listings), *table.columns]))
    setting = [counted(groups.n, "row"), f"{counted(len(groups.groups), 'group')} by {groups.by}"]
    return Outline(groups.loss.title, groups.formula or "", setting, listings, [], groups.notes)


_OUTLINES: dict[str, Callable[[Any, int], Outline]] = {
    "fit": _of_fit,
    "quantiles": _of_quantiles,
    "groups": _of_groups,
    "kernel": _of_kernel,
    "comparison": _of_comparison,
}
