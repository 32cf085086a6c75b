"""Terms such as `C(firm)` with many levels, which are eliminated though their coefficients are listed.

The fit is the one with a column for each level: singletons stay, and the effects count by their rank.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phifit.absorbed.design import AbsorbedDesign, Listed, absorbed_in
from phifit.absorbed.levels import Absorbed, Levels, find_levels
from phifit.absorbed.links import connected_groups
from phifit.absorbed.within import described, within_rows
from phifit.arrays import Floats, Ints
from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.base import Factor
from phifit.data.source import Labels, Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, quoted
from phifit.formula.column_stats import Usable, identifier
from phifit.formula.learn import learn
from phifit.formula.parse import Formula
from phifit.formula.terms import Term
from phifit.notes import Note
from phifit.rows.rows import Rows
from phifit.warning import warn

#: Beside a category that is eliminated, one with more levels than this costs less eliminated too.
SEVERAL_LEVELS = 50
#: How much dearer, for each operation, a factorisation in the levels is than a sweep over dense columns.
_DEARER = 20


def listed_rows(
    formula: Formula, source: Source, weighting: Weighting, lone: list[Factor], many: int
) -> Rows | None:
    """Rows without the `lone` categories, unless none has over `many` levels or columns are quicker."""
    written = [(factor.node.label, (factor.variables[0].value,)) for factor in lone]
    found = find_levels(source, Usable(weighting, formula.columns), written)
    chosen = {f: x for f, x in zip(lone, found.categories, strict=True) if len(x) > min(SEVERAL_LEVELS, many)}
    # Without an intercept, the first category stands for it.
    first = next((term for term in formula.terms if all(f.is_category(source.types) for f in term)), None)
    if found.sizes[0] <= many or not (formula.intercept or [first] == [(factor,) for factor in chosen]):
        return None
    levels = found.only(tuple(chosen.values()))
    if weighting.counts is None and levels.rows[: levels.sizes[0]].max() == 1:
        raise identifier(
            levels.by_size[0].columns[0], f"a different label in each of its {levels.sizes[0]:,} rows"
        )
    terms = tuple(term for term in formula.terms if term[0] not in chosen)
    rest = replace(formula, terms=terms, intercept=True, absorbed=tuple(x.columns for x in chosen.values()))
    inner = learn(rest, source, weighting)
    width, size = len(inner.names), int(levels.rows[: levels.sizes[0]].sum())
    if (
        levels.size + width <= MAX_COLUMNS
        and size * (width**2 - inner.dense_width**2) > _DEARER * levels.size**3
    ):
        return None
    stops = {term.name: term.stop - 1 for term in inner.terms}
    before = (formula.terms[: formula.terms.index((factor,))] for factor in chosen)
    places = tuple(max((stops.get(_name(term), 0) for term in each), default=0) for each in before)
    references = tuple(_reference(factor, category) for factor, category in chosen.items())
    rows = within_rows(source, weighting, inner, levels)
    design = absorbed_in(rows.basis.design)
    rank = _rank(design)
    notes = _unlinked_notes(levels) if rank < levels.size - len(chosen) + 1 else ()
    listed = Listed(places, references, formula.intercept)
    return described(rows, replace(design, absorbed=rank, listed=listed, own_notes=notes + design.own_notes))


def rows_without(rows: Rows, name: str) -> Rows:
    """The rows of the same model without one of its eliminated categories."""
    design = absorbed_in(rows.basis.design)
    if not (others := tuple(each for each in design.levels_of.categories if each.name != name)):
        return Rows.open(rows.source, design.inner, rows.weighting)
    rows = within_rows(rows.source, rows.weighting, design.inner, design.levels_of.only(others))
    design = absorbed_in(rows.basis.design)
    return described(rows, replace(design, absorbed=_rank(design)))


class Contrasts(NamedTuple):
    """The listed coefficients: each is the effect of one of `levels` less that of its reference.

    The intercept, if there is one, is the sum of those at `baseline`, and comes first. `places` says how
    many of the other columns come before each level.
    """

    levels: Ints
    references: Ints
    places: Ints
    baseline: Ints | None

    @classmethod
    def of(cls, design: AbsorbedDesign) -> "Contrasts":
        assert design.listed is not None
        (places, references, intercept), levels = design.listed, design.levels_of
        spans = list(map(levels.span, levels.categories))
        baseline = np.array([span.start + at for span, at in zip(spans, references, strict=True)])
        each = [np.r_[span] for span in spans]
        each = [own[own != base] for own, base in zip(each, baseline, strict=True)] if intercept else each
        counts = list(map(len, each))
        own = np.concatenate(each), np.repeat(baseline, counts), np.repeat(places, counts)
        return cls(*own, np.sort(baseline) if intercept else None)

    def at(self, values: Floats) -> Floats:
        """The coefficients that these effects, or tables of them, stand for."""
        if self.baseline is None:
            return values[self.levels]
        return np.concatenate(
            [[values[self.baseline].sum(axis=0)], values[self.levels] - values[self.references]]
        )

    def among(self, own: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
        """A value for each of these and for each other column, in the order of the formula."""
        return np.insert(others, self.places if self.baseline is None else np.r_[0, self.places], own, axis=0)


def _name(term: Term) -> str:
    return ":".join(factor.node.label for factor in term)


def _reference(factor: Factor, category: Absorbed) -> int:
    if (level := next(iter(getattr(factor, "order", ())), None)) is None:
        return 0
    if (found := int(category.indexes[0].codes(Labels(np.zeros(1, int), (level,)))[0])) < 0:
        text = f'"{category.columns[0]}" has no level "{level}". It has {quoted(category.labels)}.'
        raise DataError("unknown_reference", text, column=category.columns[0])
    return found


def _rank(design: AbsorbedDesign) -> int:
    """That of the levels' columns. Past what can be inverted, three categories may count a few too many."""
    levels, further = design.levels_of, len(design.levels_of.sizes) - 1
    if further > 1 and design.leverage is not None:
        return design.leverage.rank
    return levels.size - (further and further * (int(connected_groups(design.elimination).max()) + 1))


def _unlinked_notes(levels: Levels) -> tuple[Note, ...]:
    terms = tuple(each.name for each in levels.categories)
    text = (
        f"The rows do not link every level of {quoted(terms)} to its reference, so some coefficients are NaN."
    )
    warn(note := Note("redundant", text, terms=terms))
    return (note,)
