"""The summary of a result, for a terminal or a notebook, and the phrases that results make theirs of."""

import math
from collections.abc import Mapping, Sequence

from phifit.arrays import Floats
from phifit.display.displayable import Displayable
from phifit.display.formatting import DIGITS, count, number, p_value
from phifit.display.text.outline import Listing, Outline
from phifit.display.text.tables import ERROR_DIGITS, listing
from phifit.errors import PhifitError
from phifit.objective.penalties import Penalty

#: The rows of a table that a summary shows.
SHOWN_ROWS, SHOWN_FLAGGED = 30, 10
SHARES = {"r2": "R²", "adj_r2": "adjusted R²", "pseudo_r2": "pseudo-R²"}


def outline(result: Displayable) -> Outline:
    """The result's own outline, with its worst flagged rows if it asks for them."""
    found = result.outline(SHOWN_ROWS)._replace(roles=result.learnt_design.roles())
    if not found.flagged:
        return found
    from phifit.display.text.flagged import flagged_rows

    try:
        rows = flagged_rows(result.plot_data(), SHOWN_FLAGGED, found.flagged)
    except PhifitError:
        # The data has changed or gone since the fit; asking for outliers() says so.
        return found
    return found._replace(listings=[*found.listings, rows]) if rows else found


def penalty_phrase(penalty: Penalty) -> str:
    mix = f" and L1 ratio {penalty.l1_ratio:g}" if 0 < penalty.l1_ratio < 1 else ""
    return f"{penalty.title} penalty of strength {number(float(penalty.strength), 4)}{mix}"


def figures(stats: Mapping[str, float], names: Mapping[str, str]) -> list[tuple[str, str]]:
    """The statistics that say how well a model fits: the usual ones, and those that have `names`."""
    known = {name: value for name, value in stats.items() if not math.isnan(value)}
    found = [(title, _share(known[name])) for name, title in SHARES.items() if name in known]
    for name, title in names.items():
        if name in known:
            found.append((title, number(known[name], DIGITS if name == "objective" else ERROR_DIGITS)))
    if known.keys() >= {"f", "f_df1", "f_df2", "f_p_value"}:
        degrees = f"{count(known['f_df1'])}, {count(known['f_df2'])}"
        found.append((f"F({degrees})", f"{number(known['f'], 4)} (p {p_value(known['f_p_value'])})"))
    if "chi2_p_value" in known:
        chi2 = f"{number(known['chi2'], DIGITS)} (p {p_value(known['chi2_p_value'])})"
        found.append((f"χ²({count(known['df_resid'])})", chi2))
    if "aic" in known:
        found.append(("AIC", f"{known['aic']:.1f}"))
    return found


def _share(value: float) -> str:
    """Four decimals, or as many as it takes to show that a close fit is not a perfect one."""
    decimals = 4 if not 0.999 < value < 1 else min(1 - math.floor(math.log10(1 - value)), 10)
    return f"{value:.{decimals}f}"


def grids(
    coef: Floats, se: Floats | None, headings: Mapping[int, str], limit: int, cut: str
) -> Sequence[Listing]:
    """The estimates, and their errors if there are any, in the columns that have `headings`."""
    both = ("Estimates", coef, DIGITS), ("Standard errors", se, ERROR_DIGITS)
    return [
        listing({name: values[:, at] for at, name in headings.items()}, limit, caption + cut, digits)
        for caption, values, digits in both
        if values is not None
    ]
