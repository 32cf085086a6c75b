"""How the categories in each term are coded, so that the terms span their model with no column to spare.

A term with categories spans one piece of the model for each subset of them: the product of their
contrasts, times its other factors. It is given the pieces that no earlier term has. Two pieces that differ
by one contrast are then joined into one, in which that category has a column for every level.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from phifit.bases.base import Factor
from phifit.formula.terms import Term

#: The categories of a piece, and whether each has a column for every level.
Coding = dict[Factor, bool]


def codings(terms: Sequence[Term], intercept: bool) -> Iterator[list[Coding]]:
    """For each term, the pieces that it adds."""
    spanned: dict[frozenset[Factor], set[frozenset[Factor]]] = defaultdict(set)
    if intercept:
        spanned[frozenset()].add(frozenset())
    for term in terms:
        categories = [factor for factor in term if factor.categorical]
        known = spanned[frozenset(term).difference(categories)]
        subsets = (subset for size in range(len(categories) + 1) for subset in combinations(categories, size))
        new = [subset for subset in subsets if frozenset(subset) not in known]
        known.update(map(frozenset, new))
        yield _joined([dict.fromkeys(subset, False) for subset in new])


def _joined(pieces: list[Coding]) -> list[Coding]:
    joined: dict[frozenset[tuple[Factor, bool]], Coding] = {}
    for piece in pieces:
        while (factor := _joinable(piece, joined)) is not None:
            del joined[frozenset(piece.items() - {(factor, False)})]
            piece = piece | {factor: True}
        joined[frozenset(piece.items())] = piece
    return list(joined.values())


def _joinable(piece: Coding, earlier: dict[frozenset[tuple[Factor, bool]], Coding]) -> Factor | None:
    """The contrast without which `piece` is an earlier one; of several, the one that gives the earliest."""
    items = frozenset(piece.items())
    options = {items - {(factor, False)}: factor for factor, full in piece.items() if not full}
    if not any(rest in earlier for rest in options):
        return None
    return next(options[rest] for rest in earlier if rest in options)
