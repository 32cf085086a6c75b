"""Looking at a fitted curve between the data's values, where no held-out row can."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk, Labels
from phifit.expressions.syntax import Node
from phifit.formula.design import FormulaDesign
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.tuning.keys import Key

#: Where a gap is looked at, both ends included. A basis made for the rows beside it swings close to them.
_EDGE = 2.0 ** -np.arange(4.0, 14, 2)
_STOPS = np.sort([*np.linspace(0, 1, 9), *_EDGE, *(1 - _EDGE)])
#: Where the values are too many to list, a gap counts from one part in twice this many of their bulk.
_BINS = 40 * np.pi
#: The widest so many gaps are looked at.
_MOST_GAPS = 128
_PROBE = Node("column", "\0probe")


class Gaps(NamedTuple):
    """Rows that cross each gap in the design's variable with this number, while all else stands still."""

    variable: int
    probes: Chunk

    @classmethod
    def of(cls, rows: Rows, variable: int, key: Key, partners: list[str]) -> "Gaps":
        """`partners` are the inputs that the variable interacts with. Each level has gaps of its own."""
        groups = [name for name in partners if name in rows.basis.design.levels]
        borders = partial(_borders, key, groups, [name for name in partners if name not in groups])
        chunk = rows.sweep(partial(_of_block, borders), partial(_of_both, borders))
        values, cells = key.of_rows(chunk), _cells(key, groups, chunk)
        changes = np.diff(cells) != 0
        left = np.flatnonzero(changes[0] & ~changes[1:].any(axis=0))
        widths = values[left + 1] - values[left]
        if left.size > _MOST_GAPS:
            left = left[widths >= np.sort(widths)[-_MOST_GAPS]]
        stops = values[left, None] * (1 - _STOPS) + values[left + 1, None] * _STOPS
        probes = chunk.take(left.repeat(_STOPS.size))
        return cls(variable, probes._replace(columns={**probes.columns, _PROBE.value: stops.ravel()}))

    def curve(self, basis: WorkingBasis, coef: Floats) -> Floats:
        """The prediction, as gaps × stops."""
        design, at = basis.design, self.variable
        assert isinstance(design, FormulaDesign)
        design = replace(design, variables=(*design.variables[:at], _PROBE, *design.variables[at + 1 :]))
        fitted = Block(self.probes, design, basis.centre, fitting=True).fitted(coef)
        return (fitted + basis.response_shift[0]).reshape(-1, _STOPS.size)


def overshoot(curve: Floats) -> Floats:
    """How far the curve is, at each stop, outside the range of its values at the two ends of that gap."""
    ends = curve[:, [0, -1]]
    return np.abs(curve - curve.clip(ends.min(axis=1, keepdims=True), ends.max(axis=1, keepdims=True)))


def _cells(key: Key, groups: list[str], chunk: Chunk) -> Floats:
    """The variable's bin and the level of each of the categories `groups`, × rows."""
    levels = [x.codes if isinstance(x := chunk.columns[name], Labels) else x for name in groups]
    return np.array([key.distinct.steps(key.of_rows(chunk), _BINS), *levels])


def _borders(key: Key, groups: list[str], others: list[str], chunk: Chunk) -> Chunk:
    """The first and the last row of each cell, in order. The inputs `others` break ties."""
    values, cells = key.of_rows(chunk), _cells(key, groups, chunk)
    keys = [*(chunk.columns[name] for name in others), values, *cells[1:]]
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(values)
    edges = np.count_nonzero(np.diff(cells[:, order], prepend=np.nan, append=np.nan), axis=0) > 0
    return chunk.take(order[edges[:-1] | edges[1:]]) if chunk.size else chunk


def _of_block(borders: partial[Chunk], block: Block) -> Chunk:
    return borders(block.chunk)


def _of_both(borders: partial[Chunk], left: Chunk, right: Chunk) -> Chunk:
    return borders(joined_chunks([left, right]))
