"""From a formula with categories after "|" to its rows."""

from dataclasses import replace

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.levels import find_levels, without_singletons
from phifit.absorbed.within import described, within_rows
from phifit.data.source import Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, quoted
from phifit.formula.column_stats import Usable
from phifit.formula.learn import learn
from phifit.formula.parse import Formula
from phifit.notes import Note
from phifit.rows.rows import Rows


def absorbed_rows(formula: Formula, source: Source, weighting: Weighting, centre_products: bool) -> Rows:
    """Singletons are left out. The effects count as in fixest: one for each level but the first, and one."""
    inner = learn(replace(formula, intercept=True), source, weighting, centre_products=centre_products)
    usable, written = Usable(weighting, formula.columns), [(":".join(x), x) for x in formula.absorbed]
    levels = without_singletons(source, usable, find_levels(source, usable, written))
    names = quoted(name for name, _ in written)
    if levels.singletons and not levels.rows.any():
        fact = f"No rows are left to fit: each is alone in its level of {names}, or becomes so."
        raise DataError("only_singletons", f"{fact} Absorb categories whose levels repeat.")
    count, rows = levels.singletons, within_rows(source, weighting, inner, levels)
    text = "1 row was" if count == 1 else f"{count:,} rows were"
    text += f" left out as singletons: a row that is alone in its level of {names} says nothing of the rest."
    used = 1 + sum(levels.count(category) - 1 for category in levels.categories)
    notes = (Note("singletons", text, count=count),) * bool(count)
    design = absorbed_in(rows.basis.design)
    return described(rows, replace(design, absorbed=used, own_notes=notes + design.own_notes))
