"""A formula with its state learnt: the design that turns a chunk of inputs into columns of Φ.

Φ is the intercept followed by *products*. A product is one monomial of the numeric variables times any
number of *families* (a category's indicators, splines, radial functions), and has one column for each
way to take a column from every family, the first family's changing fastest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.categorical import MISSING, UNSEEN, Category, as_labels
from phifit.bases.polynomial import Powers
from phifit.bases.rbf import Rbf
from phifit.bases.spline import Spline
from phifit.data.alignment import shared_index
from phifit.data.expected import select_as
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, ColumnType, Labels, Source
from phifit.design.base import Columns, SparseRows, Term
from phifit.errors import DataError, quoted
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.formula.centring import conversion
from phifit.formula.products import Family, Product, width_of

#: The columns that each row touches, or None for all in order, and its values there: both rows × entries.
_Entries = tuple[Ints | None, Floats]


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    """A `Design`. `variables` and `outcome` are plain arithmetic: `center` and `scale` have become numbers.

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
    notes: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the right side reads."""
        return tuple(self.types)

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The levels of each input that is used as a category, the reference first."""
        return {
            self.variables[variables[0]].value: feature.levels
            for variables, feature in self.families
            if isinstance(feature, Category)
        }

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """The first column of each product."""
        widths = [width_of(product, self.families) for product in self.products]
        return tuple(accumulate(widths, initial=int(self.intercept)))[:-1]

    @cached_property
    def dense_width(self) -> int:
        return sum(self._entries_per_row(product) for product in self.products)

    @cached_property
    def to_user(self) -> tuple[Floats, Floats] | None:
        return conversion(self.products, self.families, self.intercept)

    def uncentred(self) -> "FormulaDesign":
        """The design whose columns are the user's: raw powers and products."""
        raw = (each._replace(monomial=tuple(x.as_written for x in each.monomial)) for each in self.products)
        return replace(self, products=tuple(raw))

    def response(self, chunk: Chunk) -> Floats:
        if self.outcome is None:
            return np.zeros(chunk.size)
        if self.outcome.kind == "column":
            return chunk.columns[self.outcome.value]
        return evaluate(self.outcome, chunk)

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        views, computed = self._split
        dense = [(start, chunk.columns[name]) for start, name in views]
        if not computed:
            return Columns(dense)
        evaluation = _Evaluation(self, chunk, fitting, exact)
        with np.errstate(over="ignore", invalid="ignore"):
            for start, product in computed:
                evaluation.add(start, product)
        dense = sorted(dense + evaluation.dense, key=lambda pair: pair[0])
        return Columns(dense, _compressed(evaluation.sparse), evaluation.missing, evaluation.low or None)

    def open(self, new: Any, keys: Sequence[str] = ()) -> Source:
        """`new` has named columns. A model with one input also takes that column's values alone.

        `keys` are further columns to select, as categories.
        """
        if isinstance(new, Source):
            return new
        if len(self.types) == 1 and not is_table(new):
            (name,), index = self.inputs, shared_index({"new": new})
            if index is not None and index.inferred_type == "string" and name in index:
                raise DataError(
                    f'The Series has the label "{name}", so it is a row. Pass dict(row), or a frame.'
                )
            new = {name: new.toarray() if hasattr(new, "toarray") else new}
        return select_as(self.types, open_table(new), keys)

    @cached_property
    def _split(self) -> tuple[list[tuple[int, str]], list[tuple[int, Product]]]:
        """The products that are input columns as they stand, and the others."""
        views, computed = [], []
        for start, product in zip(self.starts, self.products, strict=True):
            lone = not product.families and len(product.monomial) == 1 and product.monomial[0].is_raw
            if lone and (node := self.variables[product.monomial[0].variable]).kind == "column":
                views.append((start, node.value))
            else:
                computed.append((start, product))
        return views, computed

    def _entries_per_row(self, product: Product) -> int:
        entries = 1
        for feature in (self.families[number].feature for number in product.families):
            if not isinstance(feature, Category):
                entries *= feature.degree + 1 if isinstance(feature, Spline) else feature.width
        return entries


class _Values(dict[int, Floats]):
    """The variables of one chunk, each computed when it is first needed."""

    def __init__(self, variables: tuple[Node, ...], chunk: Chunk) -> None:
        self.variables, self.chunk = variables, chunk

    def __missing__(self, variable: int) -> Floats:
        return self.setdefault(variable, evaluate(self.variables[variable], self.chunk))


class _Evaluation:
    """The columns of one chunk, gathered a product at a time."""

    def __init__(self, design: FormulaDesign, chunk: Chunk, fitting: bool, exact: bool) -> None:
        self.design, self.chunk, self.fitting, self.exact = design, chunk, fitting, exact
        self.values = _Values(design.variables, chunk)
        self.powers = Powers(self.values.__getitem__)
        self.entries: dict[int, _Entries] = {}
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

    def crossed(self, families: tuple[int, ...]) -> _Entries:
        """The row-by-row products of the families' columns."""
        columns, values = self.family(families[0])
        stride = self.design.families[families[0]].feature.width
        for number in families[1:]:
            next_columns, next_values = self.family(number)
            shape = self.chunk.size, values.shape[1] * next_values.shape[1]
            if columns is not None or next_columns is not None:
                slow, fast = _spelt_out(next_columns, next_values), _spelt_out(columns, values)
                columns = (slow[:, :, None] * stride + fast[:, None, :]).reshape(shape)
            values = (next_values[:, :, None] * values[:, None, :]).reshape(shape)
            stride *= self.design.families[number].feature.width
        return columns, values

    def family(self, number: int) -> _Entries:
        if number not in self.entries:
            variables, feature = self.design.families[number]
            if isinstance(feature, Category):
                self.entries[number] = feature.entries(self.codes(variables[0], feature))
            elif isinstance(feature, Spline):
                self.entries[number] = feature.entries(self.values[variables[0]])
            else:
                assert isinstance(feature, Rbf)
                self.entries[number] = None, feature.columns([self.values[each] for each in variables])
        return self.entries[number]

    def codes(self, variable: int, category: Category) -> Ints:
        name = self.design.variables[variable].value
        column = self.chunk.columns[name]
        labels = column if isinstance(column, Labels) else as_labels(self.values[variable])
        codes = category.codes(labels)
        lowest = codes.min(initial=0)
        if lowest == UNSEEN and not self.fitting:
            row = int(codes.argmin())
            raise DataError(
                f'Column "{name}" has "{labels.levels[labels.codes[row]]}" at {self.chunk.place(row)}, a '
                f"category that the fit never saw. The known levels are {quoted(category.levels)}."
            )
        if lowest <= MISSING:
            self.missing = codes < 0 if self.missing is None else self.missing | (codes < 0)
        return codes


def _spelt_out(columns: Ints | None, values: Floats) -> Ints:
    if columns is None:
        return np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)
    return columns


def _compressed(parts: list[tuple[int, Ints, Floats]]) -> SparseRows | None:
    """The products' entries side by side. Every row has the same number of them."""
    if not parts:
        return None
    columns, values = parts[0][1] + np.int32(parts[0][0]), parts[0][2]
    if len(parts) > 1:
        columns = np.hstack([columns, *(each + np.int32(start) for start, each, _ in parts[1:])])
        values = np.hstack([each for _, _, each in parts])
    rows, entries = values.shape
    return SparseRows(np.arange(0, (rows + 1) * entries, entries), columns.ravel(), values.ravel())
