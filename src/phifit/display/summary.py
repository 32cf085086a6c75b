"""The summary of a result, for a terminal or a notebook, and the phrases that results make theirs of."""

import math
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from phifit.arrays import Floats
from phifit.display.displayable import Displayable
from phifit.display.formatting import DIGITS, count, measured, moment, number, p_value
from phifit.display.text.latex import as_latex
from phifit.display.text.markdown import as_markdown
from phifit.display.text.outline import ListedColumn, Listing, Outline, as_html, as_text
from phifit.display.text.tables import footer
from phifit.errors import PhifitError, known_word
from phifit.notes import Note
from phifit.objective.penalties import Penalty

#: The rows of a table that a summary shows.
SHOWN_ROWS, SHOWN_FLAGGED = 30, 10
SHARES = {"r2": "R²", "adj_r2": "adjusted R²", "r2_within": "within R²", "pseudo_r2": "pseudo-R²"}
SCALE_DIGITS = 4
STYLES = {"text": as_text, "markdown": as_markdown, "latex": as_latex, "html": as_html}


def summary(
    result: Displayable,
    style: str = "text",
    title: str | None = None,
    wording: Callable[[Note], str] = str,
    further: Sequence[Listing] = (),
) -> str:
    """The outline in a style, with its notes in this `wording`. A paper's table lists no flagged rows."""
    layout = STYLES[known_word(style, STYLES, "summary style", "unknown_style")]
    found = outline(result, flagged=layout is not as_latex, further=further).worded(wording)
    return layout(found._replace(title=title) if title else found)


def outline(
    result: Displayable, limit: int = SHOWN_ROWS, flagged: bool = True, further: Sequence[Listing] = ()
) -> Outline:
    """The result's own outline, with any `further` tables, and its worst flagged rows if it asks for them."""
    found = result.outline(limit)
    found = found._replace(
        roles=found.roles or result.learnt_design.roles(), listings=[*found.listings, *further]
    )
    if not (flagged and found.flagged):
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
    found = [(title, share(known[name])) for name, title in SHARES.items() if name in known]
    for name, title in names.items():
        if name in known:
            found.append((title, number(known[name], DIGITS if name == "objective" else SCALE_DIGITS)))
    if known.keys() >= {"f", "f_df1", "f_df2", "f_p_value"}:
        degrees = f"{number(known['f_df1'], 3)}, {number(known['f_df2'], 3)}"
        found.append((f"F({degrees})", f"{number(known['f'], 4)} (p {p_value(known['f_p_value'])})"))
    if "chi2_p_value" in known:
        chi2 = f"{number(known['chi2'], DIGITS)} (p {p_value(known['chi2_p_value'])})"
        found.append((f"χ²({count(known['df_resid'])})", chi2))
    if "aic" in known:
        found.append(("AIC", f"{known['aic']:.1f}"))
    return found


def share(value: float, decimals: int = 4) -> str:
    """With more decimals, if it takes those to show that a close fit is not a perfect one."""
    if math.isnan(value):
        return number(value)
    if 0.999 < value < 1:
        decimals = min(1 - math.floor(math.log10(1 - value)), 10)
    return f"{value:.{decimals}f}"


def grids(
    coef: Floats,
    se: Floats | None,
    headings: Mapping[int, str],
    limit: int,
    cut: str,
    dates: Container[str] = (),
) -> Sequence[Listing]:
    """The estimates, and their errors if there are any, in the columns that have `headings`."""
    errors = np.full_like(coef, np.nan) if se is None else se

    def grid(caption: str, values: Floats, dates: Container[str] = ()) -> Listing:
        columns = [
            ListedColumn(x, list(map(moment if x in dates else measured, values[:limit, at], errors[:, at])))
            for at, x in headings.items()
        ]
        return Listing(columns, caption + cut, footer(len(values), limit))

    return [grid("Estimates", coef, dates), *([] if se is None else [grid("Standard errors", se)])]
