"""The pieces that a learnt design is made of, and their order."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from phifit.bases.base import Basis
from phifit.bases.powers import Monomial


class Family(NamedTuple):
    """A basis, of the variables with these numbers."""

    variables: tuple[int, ...]
    basis: Basis


class Product(NamedTuple):
    """A monomial times one column from each of the families with these numbers, in every combination."""

    monomial: Monomial
    families: tuple[int, ...] = ()


def width_of(product: Product, families: Sequence[Family]) -> int:
    """The number of columns that `product` makes."""
    return prod([families[number].basis.width for number in product.families])


def precedence(products: Sequence[Product], families: Sequence[Family]) -> list[int]:
    """The products' numbers, in the order in which they are kept where some determine others.

    A category absorbs whatever is constant within its levels. Were a level left out instead, the other column
    would get a coefficient that only compares that level with the reference, and changes with their names.
    So the order is as written, but for products with categories. These come before any numeric multiple of
    what they split by level: `g` before `z`, `x:g` before `x:z`. Among those that split the same thing, fewer
    categories come first, and then more levels.
    """
    numeric, levels = zip(*(_parts(product, families) for product in products), strict=True)
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for number in sorted(range(len(products)), key=lambda k: (len(levels[k]), -prod(levels[k]))):
        alike[numeric[number]].append(number)
    split = sorted((part for part, numbers in alike.items() if levels[numbers[-1]]), key=len)
    order: list[int] = []
    for number, own in enumerate(numeric):
        for part in split:
            if len(part) >= len(own):
                break
            if all(part.count(item) <= own.count(item) for item in part):
                order += alike[part]
        order += alike[own] if levels[number] else [number]
    return list(dict.fromkeys(order))


def _parts(product: Product, families: Sequence[Family]) -> tuple[tuple[int, ...], list[int]]:
    """Its variables and bases (numbered from −1 down), and the number of levels of each of its categories."""
    numeric, levels = [factor.variable for factor in product.monomial], []
    for number in product.families:
        if count := len(families[number].basis.levels):
            levels.append(count)
        else:
            numeric.append(-1 - number)
    return tuple(sorted(numeric)), levels
