"""The design of a fit with absorbed categories: its columns are what the levels leave of them.

By the theorem of Frisch, Waugh and Lovell, least squares on these columns has the slopes and residuals of the
fit with a column for every level. A row's share of each level is looked up, so the data is never copied.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phifit.absorbed.elimination import LANES, Elimination
from phifit.absorbed.levels import Levels
from phifit.absorbed.leverage import TOO_MANY, Leverage
from phifit.absorbed.links import Links
from phifit.absorbed.sums import subtract_levels
from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.data.source import Chunk, ColumnType, Source, has_value
from phifit.design.base import Columns, Design, Term
from phifit.errors import OptionError
from phifit.formula.design import FormulaDesign, open_named
from phifit.notes import Note
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.warning import warn

#: The new rows up to which each one's variance may be found by conjugate gradients.
SOLVED_ROWS = 100
_UNDETERMINED = Note(
    "undetermined_prediction",
    "The data does not determine the prediction for some of the new rows: a level was left out with the "
    "singletons, or no fitted rows connect the levels. It is NaN there.",
)


class Listed(NamedTuple):
    """Categories that were written as terms, so that their levels are listed among the coefficients.

    Each comes after `places` of the other columns, and has a level among `references`. Without an `intercept`
    there is one category, and no level is left out.
    """

    places: tuple[int, ...]
    references: tuple[int, ...]
    intercept: bool


@dataclass(frozen=True, eq=False)
class AbsorbedDesign(Design):
    """The columns of `inner` after its intercept, less their fit by the levels. That of y is the offset.

    Attributes:
        inner: The design of the other terms. Its `types` has the categories' columns too.
        tables: Each level's effect on each column and on y, as levels × (columns + 1). Empty until found.
        origins: Shaped like `tables`, and taken off first, where one float64 cannot hold a column's effects.
        total_squares: The weighted sum of y's squares about its mean.
        known_links: Those of a loaded design, whose tables are normalised, and which may have no cells.
        negligible: For a column that the levels determine, the size up to which what is left is rounding.
        negligible_y: The same for y, if they determine that.
    """

    inner: FormulaDesign
    levels_of: Levels
    tables: Floats
    elimination: Elimination
    absorbed: int = 1
    negligible: Floats | None = None
    negligible_y: float = 0.0
    precision: Floats | float = EPS
    own_notes: tuple[Note, ...] = ()
    total_squares: float = 0.0
    listed: Listed | None = None
    known_links: Links | None = None
    origins: Floats | None = None

    intercept = False
    #: What is left of a category's columns is no longer 0 or 1.
    indicators = ()

    def __post_init__(self) -> None:
        inner = self.inner
        shared = (
            "response_name",
            "outcome",
            "response_types",
            "variables",
            "families",
            "products",
            "offset",
        )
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
        numeric = {name for node in filter(None, [*self.variables, self.offset]) for name in node.columns()}
        return {
            name: column
            if name in numeric or column.kind != "number"
            else column._replace(kind="label", precision=EPS)
            for name, column in self.inner.types.items()
        }

    @cached_property
    def levels(self) -> Mapping[str, tuple[str, ...]]:
        pairs = (pair for x in self.levels_of.categories for pair in zip(x.columns, x.indexes, strict=True))
        return {name: index.category.levels for name, index in pairs} | dict(self.inner.levels)

    @cached_property
    def links(self) -> Links:
        return self.known_links or Links.of(self.levels_of, self.elimination)

    @cached_property
    def leverage(self) -> Leverage | None:
        return Leverage.of(self.elimination)

    @property
    def effects(self) -> Floats:
        """The `tables` with their `origins`."""
        return self.tables if self.origins is None else self.tables + self.origins

    def absorbed_leverage(self, codes: Ints | None) -> Floats | float:
        """NaN where it is too dear to find."""
        return np.nan if self.leverage is None or codes is None else self.leverage.at(codes)

    def variances(self, codes: Ints) -> Floats:
        """Those of the sums of effects at new rows, at a scale of one. Few rows are solved for one by one."""
        elimination, few = self.elimination, codes.shape[1] <= SOLVED_ROWS
        if self.leverage is not None:
            return self.leverage.at(codes)
        if elimination.cells is None:
            fact = "This model was saved without its combinations of levels, since they were so many"
            raise OptionError("too_large", f"{fact}, and intervals need them. Fit it to the data again.")
        if not few:
            fact = f"Intervals for more than {SOLVED_ROWS} rows need their leverage, {TOO_MANY}."
            raise OptionError("too_large", f"{fact} Ask for fewer rows at a time.")
        out = np.zeros(codes.shape[1])
        known = np.flatnonzero(~(self.links.undetermined(codes) | self.levels_of.are_empty(codes)))
        for some in np.split(known, range(LANES, known.size, LANES)):
            rows, at = np.zeros((self.levels_of.size, some.size)), (codes[:, some], np.arange(some.size))
            rows[at] = 1.0
            out[some] = elimination.solve(rows)[at].sum(axis=0)
        return out

    def response(self, chunk: Chunk) -> Floats:
        return self.inner.response(chunk)

    def raw(self, chunk: Chunk) -> Floats:
        """[Φ | y] before the `tables` are taken out, as columns × rows."""
        values = Block(chunk, self.inner, self._unshifted, fitting=True).dense().T[1:]
        if self.origins is not None:
            subtract_levels(self.levels_of.codes(chunk, True)[0], self.origins, values)
        return values

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        plain, levels = self._plain(chunk, fitting), self.levels_of
        codes, missing = levels.codes(chunk, fitting)
        unknown = levels.are_empty(codes) if levels.singletons else None
        if not fitting:
            unknown = self._undetermined(codes, unknown, missing)
        for more in plain.missing, unknown:
            missing = missing if more is None else more if missing is None else missing | more
        if not (tables := [x for x in (self.origins, self.tables) if x is not None and x.size]):
            return plain._replace(missing=missing, codes=codes)
        values = np.empty((len(self.inner.names), chunk.size))
        values[-1] = 0.0 if plain.offset is None else -plain.offset
        for at, piece in plain.dense:
            values[at : at + (piece.shape[1] if piece.ndim > 1 else 1)] = piece.T
        for table in tables:
            subtract_levels(codes, table, values)
        within, offset = values[:-1], np.negative(values[-1], out=values[-1])
        for column in () if self.negligible is None else np.flatnonzero(self.negligible):
            assert self.negligible is not None
            within[column, np.abs(within[column]) <= (np.inf if fitting else self.negligible[column])] = 0.0
        if fitting and self.negligible_y:
            np.copyto(offset, y := self.response(chunk), where=np.abs(y - offset) <= self.negligible_y)
        return Columns([(0, within.T)] if len(within) else [], None, missing, None, offset, codes)

    def unused(self, chunk: Chunk) -> Mask | None:
        if not self.levels_of.singletons:
            return None
        codes, _ = self.levels_of.codes(chunk)
        complete = [has_value(chunk.columns[name]) for name in (*self.types, *self.response_types)]
        return self.levels_of.are_empty(codes) & np.all(complete, axis=0)

    def uncentred(self) -> "AbsorbedDesign":
        none = np.zeros_like(self.tables)
        return replace(self, inner=self.inner.uncentred(), tables=none, negligible=None, origins=None)

    def open(self, new: Any, keys: tuple[str, ...] = ()) -> Source:
        return open_named(self.types, new, keys)

    def _plain(self, chunk: Chunk, fitting: bool) -> Columns:
        """The columns as they are, all dense."""
        found = self.inner.columns(chunk, fitting=fitting)
        dense = [(at - 1, piece) for at, piece in found.dense]
        if found.sparse is not None:
            dense = [(0, _dense_of(found, chunk.size, len(self.inner.names))[:, 1:])]
        return Columns(dense, None, found.missing, None, found.offset)

    def _undetermined(self, codes: Ints, empty: Mask | None, missing: Mask | None) -> Mask | None:
        found = self.links.undetermined(codes) | (empty is not None and empty)
        if not (found := found if missing is None else found & ~missing).any():
            return None
        warn(_UNDETERMINED)
        return found

    @cached_property
    def _unshifted(self) -> Floats:
        return WorkingBasis.unshifted(self.inner, 1).centre


def absorbed_in(design: Design) -> AbsorbedDesign:
    """The design, which has `absorbed` effects."""
    assert isinstance(design, AbsorbedDesign)
    return design


def _dense_of(columns: Columns, size: int, width: int) -> Floats:
    from scipy.sparse import csr_array

    assert columns.sparse is not None
    out = csr_array(columns.sparse[::-1], shape=(size, width)).toarray(order="F")
    for at, piece in columns.dense:
        out[:, at : at + (piece.shape[1] if piece.ndim > 1 else 1)] = piece.reshape(size, -1) if size else 0.0
    return np.asarray(out)
