"""The pieces that a learnt design is made of."""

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
