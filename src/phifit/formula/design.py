"""A formula with its state learnt: the design that turns a chunk of named inputs into columns of Φ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.base import Basis, Entries, Factor
from phifit.bases.categorical import MISSING, UNSEEN, labels_of
from phifit.bases.powers import Powers
from phifit.data.alignment import shared_index
from phifit.data.expected import select_as
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, ColumnType, Source
from phifit.design.base import Columns, Design, SparseRows, Term
from phifit.design.products import Family, Product, width_of
from phifit.errors import DataError, quoted
from phifit.expressions.arithmetic import evaluate, inputs_at
from phifit.expressions.syntax import Node
from phifit.formula.centring import conversion
from phifit.notes import Note


@dataclass(frozen=True, eq=False)
class FormulaDesign(Design):
    """`variables` and `outcome` are plain arithmetic: `center` and `scale` have become numbers.

    `types` describes each input. One that is used only as a category is a label, with its levels as `order`.
    """

    formula: str
    response_name: str
    outcome: Node | None
    types: Mapping[str, ColumnType]
    response_types: Mapping[str, ColumnType]
    variables: tuple[Node, ...]
    families: tuple[Family, ...]
    products: tuple[Product, ...]
    intercept: bool
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    precision: Floats | float
    notes: tuple[Note, ...]
    #: The variables as the formula has them. A loaded design has none.
    written: tuple[Node, ...] = ()
    offset: Node | None = None

    def variable_numbers(self, factor: Factor) -> list[int]:
        """Where the factor's variables are among the design's."""
        return [self.written.index(variable.unwrapped) for variable in factor.variables]

    @cached_property
    def dense_width(self) -> int:  # type: ignore[override]
        return sum(prod(self.families[k].basis.entries_per_row for k in each) for _, each in self.products)

    @cached_property
    def to_user(self) -> tuple[Floats, Floats] | None:  # type: ignore[override]
        return conversion(self.products, self.families, self.intercept)

    def uncentred(self) -> "FormulaDesign":
        """The design whose columns are the user's: raw powers and products."""
        raw = (each._replace(monomial=tuple(x.as_written for x in each.monomial)) for each in self.products)
        families = tuple(each._replace(basis=each.basis.as_written()) for each in self.families)
        return replace(self, products=tuple(raw), families=families)

    def response(self, chunk: Chunk) -> Floats:
        if self.outcome is None:
            return np.zeros(chunk.size)
        if self.outcome.kind == "column":
            return chunk.columns[self.outcome.value]
        return evaluate(self.outcome, chunk)

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        views, computed = self._split
        dense = [(start, chunk.columns[name]) for start, name in views]
        offset = None if self.offset is None else evaluate(self.offset, chunk)
        if not computed:
            return Columns(dense, offset=offset)
        evaluation = _Evaluation(self, chunk, fitting, exact)
        with np.errstate(over="ignore", invalid="ignore"):
            for start, product in computed:
                evaluation.add(start, product)
        dense = sorted(dense + evaluation.dense, key=lambda pair: pair[0])
        return Columns(
            dense, _compressed(evaluation.sparse), evaluation.missing, evaluation.low or None, offset
        )

    def open(self, new: Any, keys: Sequence[str] = ()) -> Source:
        """`new` has named columns. A model with one input also takes that column's values alone.

        `keys` are further columns to select, as categories.
        """
        return open_named(self.types, new, keys)

    @cached_property
    def _split(self) -> tuple[list[tuple[int, str]], list[tuple[int, Product]]]:
        """The products that are input columns as they stand, and the others."""
        views, computed = [], []
        for span, product in zip(self.spans, self.products, strict=True):
            lone = not product.families and len(product.monomial) == 1 and product.monomial[0].is_raw
            if lone and (node := self.variables[product.monomial[0].variable]).kind == "column":
                views.append((span.start, node.value))
            else:
                computed.append((span.start, product))
        return views, computed


def open_named(types: Mapping[str, ColumnType], new: Any, keys: Sequence[str] = ()) -> Source:
    """`Design.open` for inputs that have names."""
    if isinstance(new, Source):
        return new
    if len(types) == 1 and not is_table(new):
        (name,), index = types, shared_index({"new": new})
        if index is not None and index.inferred_type == "string" and name in index:
            raise DataError(
                "series_is_a_row",
                f'The Series has the label "{name}", so it is a row. Pass dict(row), or a frame.',
            )
        new = {name: new.toarray() if hasattr(new, "toarray") else new}
    return select_as(types, open_table(new), keys)


def level_codes(variable: Node, category: Basis, chunk: Chunk, fitting: bool) -> Ints:
    """Each row's level of the variable. One that the fit never saw is an error, unless fitting or lenient."""
    codes, name = category.codes(labels := labels_of(variable, chunk)), variable.value
    if not (fitting or chunk.lenient) and codes.min(initial=0) == UNSEEN:
        row = int(codes.argmin())
        if variable.kind != "column":
            fact = f"At {chunk.place(row)}, {inputs_at(variable, chunk, row)}, which falls in no category"
            raise DataError("unseen_level", f"{fact} that the fit saw.", column=variable.columns()[0])
        raise DataError(
            "unseen_level",
            f'Column "{name}" has "{labels.levels[labels.codes[row]]}" at {chunk.place(row)}, a '
            f"category that the fit never saw. The known levels are {quoted(category.levels)}.",
            column=name,
        )
    return codes


class _Evaluation:
    """The columns of one chunk, gathered a product at a time."""

    def __init__(self, design: FormulaDesign, chunk: Chunk, fitting: bool, exact: bool) -> None:
        self.design, self.chunk, self.fitting, self.exact = design, chunk, fitting, exact
        self.values = cache(lambda variable: evaluate(design.variables[variable], chunk))
        self.powers = Powers(self.values)
        self.known: dict[int, Entries] = {}
        self.dense: list[tuple[int, Floats]] = []
        self.sparse: list[tuple[int, Ints, Floats]] = []
        self.low: dict[int, Floats] = {}
        self.missing: Mask | None = None

    def add(self, start: int, product: Product) -> None:
        monomial = product.monomial
        if product.families:
            columns, values = self.crossed(product.families)
            if monomial:
                values = values * self.powers.rounded(monomial)[:, None]
            if columns is None:
                self.dense.append((start, values))
            elif width_of(product, self.design.families):
                self.sparse.append((start, columns, values))
        elif self.exact and not (len(monomial) == 1 and monomial[0].is_raw):
            high, self.low[start] = self.powers.exact(monomial)
            self.dense.append((start, high))
        else:
            self.dense.append((start, self.powers.rounded(monomial)))

    def crossed(self, families: tuple[int, ...]) -> Entries:
        """The row-by-row products of the families' columns."""
        columns, values = self.entries(families[0])
        stride = self.design.families[families[0]].basis.width
        for number in families[1:]:
            next_columns, next_values = self.entries(number)
            shape = self.chunk.size, values.shape[1] * next_values.shape[1]
            if columns is not None or next_columns is not None:
                slow, fast = _spelt_out(next_columns, next_values), _spelt_out(columns, values)
                columns = (slow[:, :, None] * stride + fast[:, None, :]).reshape(shape)
            values = (next_values[:, :, None] * values[:, None, :]).reshape(shape)
            stride *= self.design.families[number].basis.width
        return columns, values

    def entries(self, number: int) -> Entries:
        if number not in self.known:
            variables, basis = self.design.families[number]
            x = (self.codes(each, basis) if basis.levels else self.values(each) for each in variables)
            self.known[number] = basis.entries(*x)
        return self.known[number]

    def codes(self, variable: int, category: Basis) -> Ints:
        codes = level_codes(self.design.variables[variable], category, self.chunk, self.fitting)
        if codes.min(initial=0) <= MISSING:
            self.missing = codes < 0 if self.missing is None else self.missing | (codes < 0)
        return codes


def _spelt_out(columns: Ints | None, values: Floats) -> Ints:
    if columns is None:
        return np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)
    return columns


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    """`np.hstack`, but with each part's row copied as one item: on short rows that is much quicker."""
    kind = np.result_type(*parts)
    out, at = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), kind), 0
    for part in parts:
        item, stop = f"V{part.shape[1] * kind.itemsize}", at + part.shape[1]
        out[:, at:stop].view(item)[:], at = np.ascontiguousarray(part, kind).view(item), stop
    return out


def _compressed(parts: list[tuple[int, Ints, Floats]]) -> SparseRows | None:
    """The products' entries side by side. Every row has the same number of them."""
    if not parts:
        return None
    columns, values = parts[0][1] + np.int32(parts[0][0]), parts[0][2]
    if len(parts) > 1:
        columns = _side_by_side([columns, *(each + np.int32(start) for start, each, _ in parts[1:])])
        values = _side_by_side([each for _, _, each in parts])
    rows, entries = values.shape
    return SparseRows(np.arange(0, (rows + 1) * entries, entries), columns.ravel(), values.ravel())
