"""The design of a fit with absorbed categories: its columns are what the levels leave of them.

By the theorem of Frisch, Waugh and Lovell, least squares on these columns has the slopes and residuals of the
fit with a column for every level. A row's share of each level is looked up, so the data is never copied.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phifit.absorbed.elimination import Elimination
from phifit.absorbed.levels import Levels
from phifit.absorbed.sums import subtract_levels
from phifit.arrays import EPS, Floats, Mask
from phifit.data.source import Chunk, ColumnType, Source, has_value
from phifit.design.base import Columns, Design, Term
from phifit.formula.design import FormulaDesign, open_named
from phifit.notes import Note
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis


@dataclass(frozen=True, eq=False)
class AbsorbedDesign(Design):
    """The columns of `inner` after its intercept, less their fit by the levels. That of y is the offset.

    Attributes:
        inner: The design of the other terms. Its `types` has the categories' columns too.
        tables: Each level's effect on each column and on y, as levels × (columns + 1).
        negligible: For a column that the levels determine, the size up to which what is left is rounding.
    """

    inner: FormulaDesign
    levels_of: Levels
    tables: Floats
    elimination: Elimination | None = None
    absorbed: int = 1
    negligible: Floats | None = None
    precision: Floats | float = EPS
    own_notes: tuple[Note, ...] = ()

    intercept = False

    def __post_init__(self) -> None:
        inner = self.inner
        shared = "response_name", "response_types", "variables", "families", "products"
        vars(self).update({name: getattr(inner, name) for name in shared})
        vars(self).update(
            names=inner.names[1:],
            terms=tuple(Term(name, start - 1, stop - 1) for name, start, stop in inner.terms),
            to_user=inner.to_user and tuple(part[1:, 1:].copy() for part in inner.to_user),
            dense_width=len(inner.names) + len(self.levels_of.sizes),
            notes=inner.notes + self.own_notes,
        )

    @cached_property
    def types(self) -> Mapping[str, ColumnType]:  # type: ignore[override]
        """A column that only names levels is read as labels."""
        numeric = {name for node in self.variables for name in node.columns()}
        return {
            name: column if name in numeric else column._replace(kind="label", precision=EPS)
            for name, column in self.inner.types.items()
        }

    def response(self, chunk: Chunk) -> Floats:
        return self.inner.response(chunk)

    def raw(self, chunk: Chunk) -> Floats:
        """[Φ | y] before the levels are taken out, as columns × rows."""
        return Block(chunk, self.inner, self._unshifted, fitting=True).dense().T[1:]

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        block, levels = Block(chunk, self.inner, self._unshifted, fitting=fitting), self.levels_of
        codes, missing = levels.codes(chunk, fitting)
        values = np.empty((block.width, chunk.size))
        values[:-1], values[-1] = block.dense().T[1 : block.width], 0.0
        subtract_levels(codes, self.tables, values)
        within, offset = values[:-1], np.negative(values[-1], out=values[-1])
        if block.offset is not None:
            offset += block.offset
        for column in () if self.negligible is None else np.flatnonzero(self.negligible):
            assert self.negligible is not None
            within[column, np.abs(within[column]) <= (np.inf if fitting else self.negligible[column])] = 0.0
        for more in block.missing, levels.are_empty(codes) if fitting and levels.singletons else None:
            missing = missing if more is None else more if missing is None else missing | more
        return Columns([(0, within.T)] if len(within) else [], None, missing, None, offset, codes)

    def unused(self, chunk: Chunk) -> Mask | None:
        if not self.levels_of.singletons:
            return None
        codes, _ = self.levels_of.codes(chunk)
        complete = [has_value(chunk.columns[name]) for name in (*self.types, *self.response_types)]
        return self.levels_of.are_empty(codes) & np.all(complete, axis=0)

    def open(self, new: Any, keys: tuple[str, ...] = ()) -> Source:
        return open_named(self.types, new, keys)

    @cached_property
    def _unshifted(self) -> Floats:
        return WorkingBasis.unshifted(self.inner, 1).centre
