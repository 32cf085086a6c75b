"""What a design is: learnt state that turns a chunk of inputs into columns of Φ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.bases.base import Basis
from phifit.data.source import Chunk, ColumnType, Source
from phifit.design.products import Family, Product, precedence, width_of
from phifit.design.restrictions import BlockPenalty, Constraint
from phifit.errors import DataError
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.notes import Note

#: Float64 columns are allowed ten roundings, for the arithmetic and the decimal digits that they went
#: through. In a narrower type that much would swallow real variation, so it gets this share of them.
_NARROW_SHARE = 1 / 8


def input_rounding(epsilon: float) -> float:
    """The `precision` of a column that came in a type with this machine epsilon."""
    return max(EPS, _NARROW_SHARE * epsilon)


def _outside_logs(node: Node) -> Iterator[str]:
    """The columns that it reads other than through their logarithm, or that of them plus a number."""
    if node.function in ("log", "log2", "log10", "log1p"):
        inner = node.args[0].unwrapped
        if inner.kind != "sum" or ("-" not in inner.value and len(inner.columns()) == 1):
            return
    yield from [node.value] if node.kind == "column" else chain(*map(_outside_logs, node.args))


class SparseRows(NamedTuple):
    """Compressed rows: row i holds `values[k]` in column `columns[k]` of Φ for starts[i] ≤ k < starts[i+1].

    All three are contiguous and writable. Zeros may be stored, and a row may name a column twice.
    """

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats


class Columns(NamedTuple):
    """A chunk's part of Φ, without the intercept.

    `dense` pairs a position in Φ with a float64 column, or a rows × columns matrix in any layout, that
    starts there; views of the inputs are not copied. Every other position is in `sparse`. A row is
    missing if it holds a NaN or is marked in `missing`. `low` holds, by position, what rounding
    took from a dense column. `offset` is a part of the fitted value that has no coefficient.
    """

    dense: Sequence[tuple[int, Floats]]
    sparse: SparseRows | None = None
    missing: Mask | None = None
    low: Mapping[int, Floats] | None = None
    offset: Floats | None = None
    #: The levels of absorbed categories, as categories × rows.
    codes: Ints | None = None


class Term(NamedTuple):
    """A term of the model, and the columns of Φ that it makes."""

    name: str
    start: int
    stop: int


class Design(ABC):
    """Frozen, picklable, and free of training rows.

    Φ is the intercept followed by `products`. A product is one monomial of the `variables` times any number
    of `families`, and has one column for each way to take a column from every family, the first family's
    changing fastest. Monomials may be centred for accuracy. `to_user` is then the matrix, as high and low
    parts, that takes their coefficients to those of the user's columns; otherwise it is None.
    """

    #: Whether the inputs are the columns of one matrix, "X". If not, a chunk has each under its name.
    stacked: ClassVar[bool] = False

    #: Whether the fitted value is linear in the coefficients. An equation's is taken not to be.
    linear: ClassVar[bool] = True
    #: Where the columns are derivatives, the coefficients at which they are taken. A fit steps from there.
    origin: Floats | None = None
    #: The degrees of freedom of the effects that were taken out of its columns.
    absorbed: int = 0
    #: The arithmetic in a formula's `offset()`.
    offset: Node | None = None

    #: The name of each coefficient, and whether the first is the intercept.
    names: tuple[str, ...]
    intercept: bool
    #: The terms, without the intercept.
    terms: tuple[Term, ...]
    response_name: str
    #: The left side as arithmetic, with what it learnt as numbers. None for arrays.
    outcome: Node | None
    #: How each column of the right side was read, and each of the left.
    types: Mapping[str, ColumnType]
    response_types: Mapping[str, ColumnType]
    #: Arithmetic on the inputs.
    variables: tuple[Node, ...]
    families: tuple[Family, ...]
    products: tuple[Product, ...]
    to_user: tuple[Floats, Floats] | None
    #: About how many values `columns` holds per row.
    dense_width: int
    #: The relative rounding error that the inputs bring to each column, or to all.
    precision: Floats | float
    #: What the user should know about the columns: that dates count in days, say.
    notes: tuple[Note, ...]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of `types`."""
        return tuple(self.types)

    @cached_property
    def levels(self) -> Mapping[str, tuple[str, ...]]:
        """The levels of each input or expression that is used as a category, the reference first."""
        return {self.variables[at[0]].label: basis.levels for at, basis in self.families if basis.levels}

    @cached_property
    def spans(self) -> tuple[range, ...]:
        """The columns of each product."""
        widths = [width_of(product, self.families) for product in self.products]
        return tuple(starmap(range, pairwise(accumulate(widths, initial=int(self.intercept)))))

    def per_column(self, values: Sequence[Any], intercept: Any = False) -> NDArray[Any]:
        """One value for each product, and the intercept's, as one for each column."""
        return np.repeat([intercept, *values], [int(self.intercept), *map(len, self.spans)])

    @cached_property
    def degrees(self) -> Ints:
        """The degree of each column's monomial."""
        return self.per_column([len(product.monomial) for product in self.products], 0)

    @cached_property
    def sources(self) -> Sequence[frozenset[str]]:
        """For each column, the numeric inputs that it is computed from."""
        found = [frozenset[str]()] * self.intercept
        for span, (monomial, numbers) in zip(self.spans, self.products, strict=True):
            used = [x.variable for x in monomial]
            used += [
                k for at, basis in map(self.families.__getitem__, numbers) if not basis.levels for k in at
            ]
            found += [frozenset(name for k in used for name in self.variables[k].columns())] * len(span)
        return found

    @cached_property
    def plain(self) -> Mask:
        """Which columns are one numeric variable: no power, product or basis."""
        return self.per_column([len(monomial) == 1 and not others for monomial, others in self.products])

    @cached_property
    def smooth(self) -> Mask:
        """Which columns belong to a smooth."""
        found = np.zeros(len(self.names), bool)
        for columns, basis in self.runs():
            found[columns] |= basis.smooth
        return found

    @cached_property
    def indicators(self) -> tuple[range, ...]:
        """The columns of each product of categories alone. A row has 1 in at most one of each, and else 0."""
        return tuple(
            span
            for span, (monomial, numbers) in self._with_families()
            if span and not monomial and all(self.families[number].basis.levels for number in numbers)
        )

    @cached_property
    def precedence(self) -> Ints:
        """The columns in the order in which they are kept where some determine others.

        A smooth's come last. Its penalty decides them, and would seem to decide any column that they span.
        """
        columns = np.arange(len(self.names))
        if self.levels:
            spans = (self.spans[number] for number in precedence(self.products, self.families))
            columns = np.fromiter(chain(range(self.intercept), *spans), int)
        return columns[self.smooth[columns].argsort(kind="stable")]

    @cached_property
    def blocks(self) -> tuple[BlockPenalty, ...]:
        """The bases' own penalties. In a product, each holds at every column of the other families."""
        roots = ((columns, basis.penalty()) for columns, basis in self.runs())
        return tuple(BlockPenalty(columns, root, 1.0) for columns, root in roots if root is not None)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The bases' own constraints, likewise."""
        return tuple(
            Constraint(self.names[columns[0]], dict(zip(columns, row.tolist(), strict=True)), limit, equal)
            for columns, basis in self.runs()
            for row, limit, equal in basis.constraints()
        )

    def wavelength(self, name: str) -> float:
        """The shortest wavelength of the bases in this input's units, if they take it shifted or scaled."""
        lengths = [np.inf]
        for (number, *_), basis in self.families:
            if basis.wavelength < np.inf and self.variables[number].columns() == (name,):
                with suppress(DataError):
                    step = np.ptp(evaluate(self.variables[number], Chunk(2, {name: np.array([1.0, 2.0])})))
                    lengths += [basis.wavelength / step] if step else []
        return min(lengths)

    def is_logarithmic(self, name: str) -> bool:
        """Whether the model is a function of this input's logarithm, as a dose response is."""
        return name in self._logarithmic

    @cached_property
    def _logarithmic(self) -> set[str]:
        every = Node("list", args=(*self.variables, *filter(None, [self.offset])))
        return {*every.columns()} - {*_outside_logs(every)}

    def unused(self, chunk: Chunk) -> Mask | None:
        """The rows that `columns` marks as missing though they are complete, as singletons are."""
        return None

    def absorbed_leverage(self, codes: Ints | None) -> Floats | float:
        """What absorbed levels add to the leverage of a row of weight one."""
        return 0.0

    def roles(self) -> tuple[str, ...]:
        """Lines for a summary, where the text alone does not say how its names were read."""
        return ()

    def _with_families(self) -> list[tuple[range, Product]]:
        pairs = zip(self.spans, self.products, strict=True) if self.families else ()
        return [(span, product) for span, product in pairs if product.families]

    def runs(self) -> Iterator[tuple[range, Basis]]:
        """Each set of columns that runs through one basis, while the product's other families stand still."""
        for span, product in self._with_families():
            step = 1
            for basis in (self.families[number].basis for number in product.families if span):
                length = step * basis.width
                for start in span[::length]:
                    yield from ((range(start + k, start + length, step), basis) for k in range(step))
                step = length

    @abstractmethod
    def response(self, chunk: Chunk) -> Floats:
        """The left side: one value per row, or rows × responses."""

    def explained(self, chunk: Chunk) -> Floats:
        """What the terms are fitted to: the left side, less a formula's offset."""
        y = self.response(chunk)
        return y if self.offset is None else y - evaluate(self.offset, chunk)

    @abstractmethod
    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        """The right side. `exact` asks for `low`.

        An unseen category is an error, except when `fitting`: the levels were learnt from the
        complete rows, so such a row is incomplete, and is marked missing.
        """

    @abstractmethod
    def open(self, new: Any) -> Source:
        """The inputs that `columns` needs, from whatever the user passed to `predict`.

        They are read as the fit's were, or refused. A `Source` has been read already, and is taken as it is.
        """

    def uncentred(self) -> "Design":
        """The design whose `columns` are the user's, as `names` reads."""
        return self
