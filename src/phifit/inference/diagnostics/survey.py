"""A fit's rows as the checks see them: residuals, with the columns and axes along which they may vary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np

from phifit.arrays import Floats, Ints, Mask, dense
from phifit.compiled.hashing import stream, uniform
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk, Labels
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.block import Block
from phifit.rows.keys import key_bits
from phifit.rows.residuals import root_weights, row_counts
from phifit.rows.rows import Rows

#: A wider Φ is stood in for by the fitted value and the inputs, so that no check costs rows · columns².
COLUMNS = 64
#: The numeric inputs that are looked along, beside the fitted value.
INPUTS = 24
#: A sample is made of runs of this many rows, which keeps neighbours together.
RUN = 16
#: A smooth is stood in for by the directions that its penalty leaves at least this share of.
LEAST_FREEDOM = 0.1
#: A few narrow rows, their weights and counts. Those of all blocks are read at once, for the cost of one.
Drawn = tuple[Chunk, Floats | None, Floats | None]


class Survey(NamedTuple):
    """One entry per row. `axes` holds the numeric inputs and, last, the fitted value.

    Rows with equal `keys` are replicates. `residuals` are not weighted: times `roots` they should have one
    spread. `times` and `clusters` are 0 where the fit has none.
    """

    phi: Floats
    axes: Floats
    residuals: Floats
    roots: Floats
    y: Floats
    keys: Floats
    times: Floats
    clusters: Floats
    positions: Ints
    counts: Floats

    @classmethod
    def of(cls, axes: Floats, residuals: Floats, roots: Floats, positions: Ints) -> "Survey":
        """Of rows that have no replicates, with a plane in the `axes` for Φ."""
        ones = np.ones(len(axes))
        phi, keys = np.column_stack([ones, axes]), positions * ones
        return cls(phi, axes, residuals, roots, residuals, keys, 0 * ones, 0 * ones, positions, ones)

    @property
    def size(self) -> int:
        return len(self.y)

    def along(self, direction: Floats) -> Floats:
        """[axes | Φ]·direction."""
        return self.axes @ direction[: self.axes.shape[1]] + self.phi @ direction[self.axes.shape[1] :]

    def take(self, index: Ints | Mask) -> "Survey":
        return self if index.dtype == bool and index.all() else Survey._make(one[index] for one in self)

    def without_copies(self) -> "Survey":
        """Each reading once, if most sets of replicates are copies: those would confirm any chance pattern.

        Where most sets do scatter, equal readings come of rounding, and each is evidence.
        """
        if np.diff(np.sort(self.keys)).all():
            return self
        pairs, first = np.unique(self.keys + 1j * self.y, return_index=True)
        rows, readings = (np.unique(keys, return_counts=True)[1] for keys in (self.keys, pairs.real))
        copies = 2 * np.count_nonzero(readings > 1) < np.count_nonzero(rows > 1)
        return self.take(np.sort(first)) if copies else self


@dataclass(frozen=True, eq=False)
class Surveyor:
    """Reads blocks about the fit `coef`. `turn` takes Φ to well-conditioned columns; None for a wide Φ."""

    coef: Floats
    turn: Floats | None
    inputs: tuple[str, ...]
    #: What residuals and y are divided by, and the weights' roots; None if they are no inverse variances.
    unit: float
    root_unit: float | None
    response: int = 0
    time: str | None = None
    cluster: str | None = None

    @classmethod
    def of(
        cls, rows: Rows, coef: Floats, whiten: Floats | None, *, weighted: bool, response: int = 0
    ) -> "Surveyor":
        design = rows.basis.design
        numeric = [name for name, one in design.types.items() if one.kind != "label"]
        inputs = tuple(name for name in numeric if name not in design.levels)[:INPUTS]
        turn = None
        if whiten is not None and 0 < whiten.shape[1] <= COLUMNS:
            turn = whiten
        elif whiten is None and rows.width <= min(COLUMNS, rows.totals.size / 2):
            turn = np.eye(rows.width)
        # Sizes near 1 keep squares and their ratios in range, and a power of 2 changes no digit.
        unit = 2.0 ** np.frexp(np.abs(rows.preview().residuals(coef, response)).sum())[1]
        root_unit = np.sqrt(rows.totals.total_weight / rows.totals.n) if weighted else None
        return cls(coef, turn, inputs, unit, root_unit, response)

    def __call__(self, block: Block) -> Survey:
        columns, zeros = block.chunk.columns, np.zeros(block.size)
        if block.design.stacked and self.inputs:
            matrix = columns["X"][:, :INPUTS]
            inputs = [dense(matrix)]
        else:
            inputs = [columns[name] for name in self.inputs]
        y, residuals = block.design.response(block.chunk), block.residuals(self.coef, self.response)
        y, keys = y if y.ndim == 1 else y[:, self.response], replicate_keys(block)
        axes = np.column_stack([*inputs, y - residuals])
        return Survey(
            np.column_stack([zeros + 1, axes]) if self.turn is None else block.product(self.turn),
            axes,
            residuals / self.unit,
            zeros + 1 if self.root_unit is None else root_weights(block) / self.root_unit,
            y / self.unit,
            keys,
            zeros if self.time is None else columns[self.time],
            zeros if self.cluster is None else _numbers(columns[self.cluster]),
            block.positions(),
            row_counts(block),
        )

    def sample(self, rows: Rows, size: int, seed: int) -> Survey:
        """All rows, or about `size` of them, in one sweep."""
        return self.joined(rows.sweep(self.drawing(rows, size, seed)), rows, size)

    def drawing(self, rows: Rows, size: int, seed: int) -> Callable[[Block], list[Survey | Drawn]]:
        """The function that `sample` sweeps with."""
        return partial(self._drawn, size / rows.totals.size, stream(seed, "survey"))

    def joined(self, parts: list[Survey | Drawn], rows: Rows, size: int) -> Survey:
        """What was drawn, with each row repeated as its count says."""
        if unread := [one for one in parts if not isinstance(one, Survey)]:
            chunks, *factors = zip(*unread, strict=True)
            weights, counts = (None if one[0] is None else np.concatenate(one) for one in factors)
            rest = joined_chunks(chunks), rows.basis.design, rows.basis.centre
            parts = [self(Block(*rest, fitting=True, weights=weights, counts=counts))]
        found = Survey._make(map(np.concatenate, zip(*parts, strict=True)))
        if rows.weighting.counts is not None:
            ends = np.cumsum(found.counts) * min(size / found.counts.sum(), 1.0)
            found = found.take(np.arange(found.size).repeat(np.diff(ends.round(), prepend=0).astype(int)))
        # y − r keeps the rounding of y, which would put replicates in the order of their residuals.
        _, first, group = np.unique(found.keys, return_index=True, return_inverse=True)
        found.axes[:, -1] = found.axes[first[group], -1]
        return found

    def _drawn(self, chance: float, key: int, block: Block) -> list[Survey | Drawn]:
        if chance >= 1:
            return [self(block)]
        at = np.arange(0)
        if block.size:
            first, last = block.chunk.positions_at(np.array([0, block.size - 1])).tolist()
            runs = np.arange(first // RUN, last // RUN + 1)
            wanted = (RUN * runs[uniform(runs, key) < chance, None] + np.arange(RUN)).ravel()
            gaps = last - first >= block.size
            at = np.searchsorted(block.positions(), wanted) if gaps else np.maximum(wanted - first, 0)
            at = np.minimum(at, block.size - 1)
            at = at[block.chunk.positions_at(at) == wanted]
        if block.width > COLUMNS:
            return [self(block.subset(at))]
        weights, counts = (None if one is None else one[at] for one in (block.weights, block.counts))
        return [(block.chunk.take(at), weights, counts)]


def free_part(rows: Rows, coef: Floats, factor: GramFactorisation | None) -> tuple[Floats, Floats | None]:
    """The fit, and what takes Φ to orthonormal columns, without what a smooth's penalty holds near 0.

    That part of the fit is a share of the noise, so with it the residuals would rise with the fitted value.
    """
    if factor is None or not rows.basis.design.smooth.any():
        return coef, None if factor is None else factor.whiten
    gram = factor.gram[: rows.width, : rows.width]
    shares, vectors = np.linalg.eigh(factor.whiten.T @ gram @ factor.whiten)
    free = shares > LEAST_FREEDOM
    turn = factor.whiten @ vectors[:, free] / np.sqrt(shares[free])
    return turn @ (coef @ gram @ turn), turn


def replicate_keys(block: Block) -> Floats:
    """A number that rows share if they share Φ and the offset, and else only by a chance of about 1e-15."""
    key = stream(0, "replicates")
    levels = () if block.codes is None else (uniform(-1 - x.astype(np.int64), key) for x in block.codes)
    offset = 0.0 if block.offset is None else uniform(key_bits(block.offset), key)
    return sum(levels, block.fitted(uniform(np.arange(block.width), key)) + offset)


def _numbers(column: Floats | Labels) -> Floats:
    """Labels as numbers that do not depend on a chunk's own codes."""
    if not isinstance(column, Labels):
        return column
    return np.array([crc32(column.levels[code].encode()) for code in column.codes.tolist()], float)
