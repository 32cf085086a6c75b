"""The pieces that a learnt design is made of."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from phifit.bases.categorical import Category
from phifit.bases.polynomial import Monomial
from phifit.bases.rbf import Rbf
from phifit.bases.spline import Spline


class Family(NamedTuple):
    """Several columns made of the variables with these numbers."""

    variables: tuple[int, ...]
    feature: Category | Spline | Rbf


class Product(NamedTuple):
    """A monomial times one column from each of the families with these numbers, in every combination."""

    monomial: Monomial
    families: tuple[int, ...] = ()


def width_of(product: Product, families: Sequence[Family]) -> int:
    """The number of columns that `product` makes."""
    return prod([families[number].feature.width for number in product.families])
