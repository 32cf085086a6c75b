"""Effects of levels that lie within single clusters, which clustered errors do not count as parameters.

A cluster's sum of residuals loses nothing to them, so counting them would inflate the errors: by √2 where
each level has two rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.sums import Tally, tallied
from phifit.arrays import Ints, Mask
from phifit.bases.base import Basis
from phifit.compiled.hashing import uniform
from phifit.expressions.syntax import Node
from phifit.formula.design import level_codes
from phifit.rows.block import Block
from phifit.rows.keys import key_bits
from phifit.rows.rows import Rows

#: Each cluster draws two whole numbers below this, whose sums of squares are then exact.
_DRAWN = 1 << 10


class _Category(NamedTuple):
    columns: tuple[str, ...]
    size: int
    codes: Callable[[Block], Ints]
    parameters: int
    #: Its columns of the design; none if it is absorbed.
    span: range = range(0)


class Nested(NamedTuple):
    """The parameters of the categories that are nested in a column of clusters: how many of them are
    absorbed, how many there are in all, and the columns of those that are not absorbed.
    """

    effects: int = 0
    parameters: int = 0
    columns: tuple[int, ...] = ()


def nested_levels(rows: Rows, kept: Mask) -> Nested:
    design = rows.basis.design
    if not (design.absorbed or (design.linear and design.indicators)):
        return Nested()
    keys = list(filter(None, [rows.weighting.cluster, rows.weighting.second_cluster]))
    nested = [
        category
        for category in _categories(rows, kept)
        if any(key in category.columns for key in keys)
        or any(_is_nested(rows, category, key) for key in keys)
    ]
    columns, effects = (sum(x.parameters for x in nested if bool(x.span) == kind) for kind in (True, False))
    # Listed categories count by their rank, which is less than the sum where one lies within another.
    effects = min(effects, max(design.absorbed - 1, 0))
    return Nested(effects, effects + columns, tuple(j for category in nested for j in category.span))


def _categories(rows: Rows, kept: Mask) -> Iterator[_Category]:
    """Those that are absorbed, and those that are columns. One level in all stands for the constant."""
    design = rows.basis.design
    constant = design.intercept or design.absorbed
    for span, (monomial, numbers) in (
        zip(design.spans, design.products, strict=True) if design.families else ()
    ):
        families = [design.families[number] for number in numbers]
        if families and not monomial and all(basis.levels for _, basis in families):
            nodes, bases = zip(*((design.variables[at[0]], basis) for at, basis in families), strict=True)
            names = tuple(node.value for node in nodes if node.kind == "column")
            size, count = int(np.prod([len(basis.levels) for basis in bases])), int(kept[span].sum())
            parameters = max(count - (not constant), 0)
            yield _Category(names, size, partial(_crossed, nodes, bases), parameters, span)
            constant = True
    if design.absorbed:
        levels = absorbed_in(design).levels_of
        for k, each in enumerate(levels.by_size):
            yield _Category(each.columns, levels.size, partial(_absorbed, k), levels.count(each) - 1)


def _crossed(nodes: tuple[Node, ...], bases: tuple[Basis, ...], block: Block) -> Ints:
    codes = [level_codes(node, basis, block.chunk, True) for node, basis in zip(nodes, bases, strict=True)]
    return np.ravel_multi_index(codes, [len(basis.levels) for basis in bases])


def _absorbed(number: int, block: Block) -> Ints:
    assert block.codes is not None
    return block.codes[number]


def _is_nested(rows: Rows, category: _Category, key: str) -> bool:
    """Whether numbers that the clusters draw are constant in each level. A few rows may show they vary."""
    some, resident = rows.preview(), rows.source.resident
    codes, clusters = category.codes(some).tolist(), key_bits(some.chunk.columns[key], resident).tolist()
    if len(set(zip(codes, clusters, strict=True))) > len(set(codes)):
        return False
    sums = tallied(rows, partial(_draws, category, key, resident))
    counts, means = sums[:, :1], np.round(sums[:, 1:3] / np.maximum(sums[:, :1], 1))
    return bool((counts * np.hstack([means, np.square(means)]) == sums[:, 1:]).all())


def _draws(category: _Category, key: str, resident: bool, block: Block) -> Tally:
    draws = np.divmod(np.floor(uniform(key_bits(block.chunk.columns[key], resident), 3) * _DRAWN**2), _DRAWN)
    values = np.array([np.ones(block.size), *draws, *np.square(draws)])
    return Tally.of(category.size, category.codes(block)[None], None, values)
