"""Which terms a table gives one line, so that a long category leaves room for the others."""

from collections.abc import Iterable

import numpy as np

from phifit.design.base import Design, Term

#: A category with more coefficients is long. One with fewer than the least would save no room.
LONG, LEAST = 10, 3


def category_terms(design: Design) -> list[Term]:
    """The terms that have a coefficient for each level of a category."""
    if not design.linear:
        return [term for term in design.terms if term.stop - term.start > 1]
    by_level = np.zeros(len(design.names), bool)
    for span, (_, numbers) in zip(design.spans, design.products, strict=True):
        by_level[span.start : span.stop] = any(design.families[k].basis.levels for k in numbers)
    return [term for term in design.terms if (by_level & ~design.smooth)[term.start : term.stop].any()]


def has_every_level(design: Design, term: Term) -> bool:
    """Whether each level has a coefficient of its own, rather than its difference from a reference."""
    if not design.linear:
        return True
    used = [x.families for span, x in zip(design.spans, design.products, strict=True) if term.start in span]
    return all(design.families[k].basis.width == len(design.families[k].basis.levels) for k in used[0])


def folded_terms(design: Design, limit: int) -> list[Term]:
    """The long categories, unless there is nothing else; and then the widest, until `limit` rows hold all."""
    rows, folded = np.count_nonzero(~design.smooth), []
    for term in sorted(category_terms(design), key=lambda term: term.start - term.stop):
        size = term.stop - term.start
        if len(design.terms) > 1 and (size > LONG or (rows > limit and size >= LEAST)):
            folded.append(term)
            rows -= size
    return sorted(folded, key=lambda term: term.start)


def unlisted(design: Design, limit: int) -> set[str]:
    """The coefficients that a summary does not give one by one: those of smooths and of folded terms."""
    names = set(np.compress(design.smooth, design.names).tolist())
    return names.union(*(design.names[start:stop] for _, start, stop in folded_terms(design, limit)))


def folded_remark(designs: Iterable[Design], limit: int) -> str:
    """For the end of a caption."""
    names = dict.fromkeys(term.name for design in designs for term in folded_terms(design, limit))
    return f", without those of {', '.join(names)}" if names else ""
