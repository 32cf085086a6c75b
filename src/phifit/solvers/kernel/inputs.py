"""From blocks of rows to the points that a kernel compares."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.kernel import Kernel
from phifit.compiled.hashing import stream, uniform
from phifit.errors import DataError
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: Values of a block that are made dense at once.
SLAB_CELLS = 1 << 20
INPUT_RANGE = 1e-100, 1e100


class Points(NamedTuple):
    """Rows as a kernel sees them. `x` is inputs × rows, and `y` is shifted as the basis shifts it."""

    x: Floats
    y: Floats
    total_weight: Floats
    counts: Floats

    @property
    def size(self) -> int:
        return len(self.y)

    def take(self, index: Ints | slice) -> "Points":
        return Points(*(np.ascontiguousarray(part[..., index]) for part in self))

    def joined(self, *others: "Points") -> "Points":
        return Points(*(np.concatenate(parts, axis=-1) for parts in zip(self, *others, strict=True)))


@dataclass(frozen=True, eq=False)
class Scaling:
    """A point is (the working columns after the intercept − shift) · scale."""

    shift: Floats
    scale: Floats

    def inputs(self, block: Block, index: Ints) -> Floats:
        """The rows at `index`, as inputs × rows."""
        return self._scaled(block, _dense(block, index))

    def points(self, block: Block, index: Ints) -> Points:
        """The rows at `index` of a block that is being fitted."""
        dense = _dense(block, index)
        total_weight, counts = (
            np.ones(len(index)) if v is None else v[index] for v in (block.total_weight, block.counts)
        )
        return Points(self._scaled(block, dense), dense[-1].copy(), total_weight, counts)

    def _scaled(self, block: Block, dense: Floats) -> Floats:
        x = dense[int(block.design.intercept) : block.width] - self.shift[:, None]
        x *= self.scale[:, None]
        return x


class Moments(NamedTuple):
    """Of each working column after the intercept, and last of y. `squares` is Σ mass·(value − mean)²."""

    total_weight: float
    mean: Floats
    squares: Floats
    least: Floats
    greatest: Floats

    @property
    def constant(self) -> Mask:
        return self.least == self.greatest

    @property
    def deviation(self) -> Floats:
        return np.where(self.constant, 0.0, np.sqrt(self.squares / self.total_weight))


def slabs(block: Block, width: int = 0) -> Iterator[Ints]:
    """The block's rows, in runs that stay small when each row becomes its columns and `width` more values."""
    step = max(SLAB_CELLS // (block.full_width + width), 16)
    return (np.arange(start, min(start + step, block.size)) for start in range(0, block.size, step))


def moments(rows: Rows) -> Moments:
    """Means and spreads, in one sweep."""
    found = rows.sweep(_block_moments, _pooled)
    assert found is not None
    return found


def scaling(rows: Rows, seen: Moments, kernel: Kernel, standardize: bool) -> Scaling:
    """Centre wherever that leaves the fit as it is, since distances and products are then accurate."""
    first = int(rows.basis.design.intercept)
    shift, scale = rows.basis.shift[first:], rows.basis.scale[first:]
    centred = kernel.is_radial or (first if kernel.is_linear else standardize)
    mean = np.where(seen.constant, seen.least, seen.mean)[:-1]
    spread = np.where(seen.constant[:-1] | (not standardize), scale, seen.deviation[:-1])
    reach = float((seen.deviation[:-1] / spread).max())
    if reach and not INPUT_RANGE[0] < reach < INPUT_RANGE[1]:
        raise DataError(
            f"The inputs vary by about {reach:.0e}, and their squares would not fit in a float64. "
            "Use standardize=True, or express them in other units."
        )
    return Scaling(mean if centred else -shift * scale, 1 / spread)


def sample(rows: Rows, inputs: Scaling, size: int, seed: int) -> Points:
    """Every row, in order, if there are at most `size`; else about that many, at random."""
    share = size / rows.totals.size
    first, *rest = rows.sweep(partial(_block_sample, inputs, share, stream(seed, "kernel sample")))
    return first.joined(*rest) if rest else first


def _block_sample(inputs: Scaling, share: float, key: int, block: Block) -> list[Points]:
    index = np.arange(block.size) if share >= 1 else np.flatnonzero(uniform(block.positions(), key) < share)
    return [inputs.points(block, index)]


def _dense(block: Block, index: Ints) -> Floats:
    return np.ascontiguousarray(block.full_rows(index).T)


def _block_moments(block: Block) -> Moments | None:
    total = None
    for index in slabs(block):
        values = _dense(block, index)[int(block.design.intercept) :]
        total_weight = np.ones(len(index)) if block.total_weight is None else block.total_weight[index]
        whole = float(total_weight.sum())
        mean = values @ total_weight / whole
        squares = np.square(values - mean[:, None]) @ total_weight
        total = _pooled(total, Moments(whole, mean, squares, values.min(axis=1), values.max(axis=1)))
    return total


def _pooled(left: Moments | None, right: Moments | None) -> Moments | None:
    if left is None or right is None:
        return right if left is None else left
    total_weight, step = left.total_weight + right.total_weight, right.mean - left.mean
    share = right.total_weight / total_weight
    return Moments(
        total_weight,
        left.mean + share * step,
        left.squares + right.squares + left.total_weight * share * step**2,
        np.minimum(left.least, right.least),
        np.maximum(left.greatest, right.greatest),
    )
