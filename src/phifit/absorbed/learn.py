"""From a formula with categories after "|" to its rows."""

from dataclasses import replace

from phifit.absorbed.levels import find_levels, without_singletons
from phifit.absorbed.within import within_rows
from phifit.data.source import Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, quoted
from phifit.formula.column_stats import Usable
from phifit.formula.learn import learn
from phifit.formula.parse import Formula
from phifit.rows.rows import Rows


def absorbed_rows(formula: Formula, source: Source, weighting: Weighting, centre_products: bool) -> Rows:
    """Singletons are left out, and the effects count as in fixest: their levels, less one for each further."""
    inner = learn(replace(formula, intercept=True), source, weighting, centre_products=centre_products)
    usable, written = Usable(weighting, formula.columns), [(":".join(x), x) for x in formula.absorbed]
    levels = without_singletons(source, usable, find_levels(source, usable, written))
    if levels.singletons and not levels.rows.any():
        raise DataError(
            "only_singletons",
            f"No rows are left to fit: each is alone in its level of {quoted(name for name, _ in written)}, or "
            "is so once others are left out. Absorb categories whose levels repeat.",
        )
    used = 1 + sum(levels.count(category) - 1 for category in levels.categories)
    return within_rows(source, weighting, inner, levels, used)
