"""Numbers that tell rows apart by what they hold, whatever the order, shift or scale of the data."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.distinct import RESOLUTION, Distinct
from phifit.data.source import Chunk, T
from phifit.linalg.moments import Moments
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis

#: A correlation below this is the rounding of a balanced design's 0.
_UNCORRELATED = 1e-9


class Key(NamedTuple):
    """A number for each row of a chunk, and the values that it takes in the data."""

    of_rows: Callable[[Chunk], Floats]
    distinct: Distinct

    @classmethod
    def learnt(cls, rows: Rows, of_rows: Callable[[Chunk], Floats]) -> "Key":
        return cls(of_rows, Distinct.of(rows, partial(of_chunk, of_rows)))

    def places(self, chunk: Chunk) -> Floats:
        return self.distinct.places(self.of_rows(chunk))


def of_content(rows: Rows, response: Key, variables: Sequence[Key] = ()) -> Callable[[Chunk], Floats]:
    """The place of y among its values, plus each standardised column times its correlation with that place.

    Places stand in for y, so that an outlier counts the same however wild it is. `variables` stand in
    for the columns of bases, which a change of sign does not simply mirror.
    """
    moments, total_weight = Moments.of(rows, None), rows.totals.total_weight
    deviations = moments.deviations(rows.basis)
    units = np.divide(1.0, deviations, out=np.zeros(rows.width), where=deviations > 0)
    products, total = rows.sweep(partial(_with_places, response))
    correlations = (products - total * moments.means) / total_weight * units
    coef = np.where(np.abs(correlations) > _UNCORRELATED, correlations, 1.0) * units
    if variables:
        design = rows.basis.design
        coef *= design.per_column(
            [all(design.families[k].basis.levels for k in each) for _, each in design.products]
        )
    return partial(_content, response, variables, rows.basis, coef, coef @ moments.means)


def of_chunk(of_rows: Callable[[Chunk], T], block: Block) -> T:
    """For a sweep of a function that needs only the inputs."""
    return of_rows(block.chunk)


def _with_places(response: Key, block: Block) -> tuple[Floats, float]:
    weighted = response.places(block.chunk) * (1.0 if block.total_weight is None else block.total_weight)
    return block.transposed(weighted), float(weighted.sum())


def _content(
    response: Key, variables: Sequence[Key], basis: WorkingBasis, coef: Floats, mean: float, chunk: Chunk
) -> Floats:
    """Rounded, so that equal rows have equal keys in whatever order their sums were made."""
    fitted = Block(chunk, basis.design, basis.centre, fitting=True).fitted(coef)
    content = fitted - mean + response.places(chunk)
    for key in variables:
        content = np.abs(content) / math.e + np.abs(key.places(chunk))
    return np.rint(content * RESOLUTION)
