"""The protocols of a basis: a `Factor` is what a formula says of it, and a `Basis` what it is once learnt."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.arguments import AUTO
from phifit.data.source import ColumnType, Labels
from phifit.expressions.building import plus, times
from phifit.expressions.syntax import Node
from phifit.notes import Note

#: The columns that each row touches, or None for all in order, and its values there: both rows × entries.
Entries: TypeAlias = tuple[Ints | None, Floats]
#: Steps of about a quarter: closer ones differ by less than cross-validation can tell.
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 34, 42, 52, 64, 80, 100, 125, 160, 200)


class Basis(Protocol):
    """Columns made of some variables: a frozen dataclass, whose fields are its saved form.

    Subclassing gives the defaults.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    #: Its name in the model file.
    kind: ClassVar[str]
    #: Whether it can take several variables.
    multivariate: ClassVar[bool] = False
    #: The levels, the reference first, if its variable is a category.
    levels: tuple[str, ...] = ()
    #: Whether its knots and its penalty are chosen together with the fit.
    smooth: ClassVar[bool] = False
    #: What the user's columns are less than those of `entries`, if anything. That keeps the latter sparse.
    means: tuple[float, ...] = ()

    def as_written(self) -> "Basis":
        """The basis whose `entries` are the user's columns."""
        return self

    @property
    def width(self) -> int:
        """The number of columns."""

    @property
    def entries_per_row(self) -> int:
        return self.width

    @property
    def wavelength(self) -> float:
        """The shortest stretch of its variable in which a column repeats, which a picture must resolve."""
        return np.inf

    def suffixes(self) -> list[str]:
        """What each column adds to the term's name."""
        return [f"[{number}]" for number in range(1, self.width + 1)]

    def entries(self, *x: Any) -> Entries:
        """The columns, given each variable's values, or a category's `codes`. NaN gives NaN."""

    def expression(self, coef: Floats, *x: Node) -> Node:
        """Σ coef · column as arithmetic on the variables, built by `expressions.building`."""

    def weighted(self, weights: Sequence[Node], *x: Node) -> Node:
        """`expression`, for coefficients that are arithmetic on other variables."""
        return plus(map(times, weights, (self.expression(unit, *x) for unit in np.eye(self.width))))

    def penalty(self) -> Floats | None:
        """The root R of the penalty ‖R · coefficients‖² / 2 that it adds to the mean loss, if any."""
        return None

    def constraints(self) -> Sequence[tuple[Floats, float, bool]]:
        """Each (row, limit, equal) by which row · coefficients ≤ limit, or = limit if `equal`."""
        return ()

    def flaw(self, variables: int) -> str | None:
        """What is wrong with fields that came from a file, beyond their types. Kernels index by them."""

    def codes(self, labels: Labels) -> Ints:
        """Each row's position in `levels`, if it has them."""
        raise TypeError(f"A {self.kind} has no levels.")


class Statistics(Protocol):
    """What the fitted rows show of a factor's `surveyed` variables. `user` is the call that asks."""

    notes: list[Note]
    #: The basis of each smooth.
    chosen: Mapping[Node, Basis]

    def extent(self, variable: Node, user: Node | None = None) -> tuple[float, float]:
        """The least and the greatest value. With a `user` they must differ."""

    def deviation(self, variable: Node, user: Node) -> float:
        """The standard deviation, which must not be 0."""

    def quantiles(self, variable: Node, levels: Floats, distinct: bool = False) -> Floats:
        """Of the rows, or with `distinct` of the values, each once, if they are few enough to list."""

    def tied_values(self, variable: Node) -> Floats | None:
        """The distinct values, if they are few and rows share them."""

    def levels(self, name: str) -> list[str]:
        """The levels of the variable that has this label: as declared, or by value, or alphabetically."""


class Named(NamedTuple):
    """A column's name, and the variables that it is the product of, with repeats, over a divisor."""

    name: str
    variables: tuple[Node, ...]
    divisor: float = 1.0


class Factor:
    """A factor of a term, before any data is seen. A subclass's constructor reads its call.

    It is either learnt, and becomes a `basis`, or is made of `monomials`, which the design centres.
    """

    #: Its name in a formula, and a call on the column x, for the contract tests.
    function: ClassVar[str]
    example: ClassVar[str]
    basis: ClassVar[type[Basis] | None] = None
    categorical: ClassVar[bool] = False
    #: What `auto` calls its size, and how it words one.
    size_name: ClassVar[str] = ""
    size_text: ClassVar[str] = "{} columns"
    #: Whether each column shapes the curve in one place, so that more of them leave a gap much as it was.
    local: ClassVar[bool] = True
    #: Whether its size is a degree. It is then centred under a penalty too, and a smaller size is a part.
    nested: ClassVar[bool] = False

    #: None stands for `auto`.
    size: int | None = 1
    #: A factor that its call asks to be multiplied by.
    by: Node | None = None

    def __init__(self, node: Node) -> None:
        self.node = node
        self.variables: tuple[Node, ...] = (node,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and self.node == other.node

    def __hash__(self) -> int:
        return hash(self.node)

    @property
    def surveyed(self) -> tuple[Node, ...]:
        """The variables whose statistics it needs."""
        return self.variables if self.learns else ()

    @property
    def smooth(self) -> bool:
        return self.basis is not None and self.basis.smooth

    @property
    def learns(self) -> bool:
        """Whether its columns depend on the values in the data, so that each group needs its own."""
        return self.basis is not None and not self.categorical

    def is_category(self, types: Mapping[str, ColumnType]) -> bool:
        """Whether it is one, in data whose columns have these types."""
        return self.categorical or (self.node.kind == "column" and types[self.node.value].kind == "label")

    def monomials(self) -> list[Named]:
        """Its columns, if it has no `basis`."""
        raise NotImplementedError

    def learn(self, stats: Statistics, full: bool = False) -> Basis:
        """`full` asks a category for a column for every level."""
        raise NotImplementedError

    def suffixes(self, basis: Basis, stats: Statistics) -> list[str]:
        """What each column of its learnt basis adds to the term's name."""
        return basis.suffixes()

    def magnification(self, stats: Statistics) -> float:
        """How much of its variables' relative rounding error could hide that a column is redundant."""
        return 0.0

    def width_at(self, size: int) -> int:
        """The number of columns at this size."""
        return size

    def candidates(self) -> Sequence[int]:
        """The sizes that `auto` may try, from the least."""
        return _SIZES

    def sizes(self, most_columns: float) -> list[int]:
        """The candidates that fit, or else the least."""
        sizes = self.candidates()
        return [size for size in sizes if self.width_at(size) <= most_columns] or [sizes[0]]

    def on_distinct(self) -> "Factor | None":
        """The form that the distinct values place, and not the rows, if the call leaves that open."""
        return None

    def steadier(self, width: float) -> "Factor | None":
        """A form that cannot swing across a gap, if the call leaves its form open. Bumps take this width."""
        return None

    def with_size(self, size: int) -> Self:
        """The factor with `size` in the place of `auto`."""
        number, args = Node("number", float(size)), list(self.node.args)
        last = max(index for index, arg in enumerate(args) if AUTO in (arg, *arg.args))
        args[last] = number if args[last] == AUTO else args[last]._replace(args=(number,))
        return type(self)(self.node._replace(args=tuple(args)))

    def note_ties(self, stats: Statistics, width: int) -> None:
        """Say so if tied values left fewer columns than were asked for."""
        if width != self.size:
            text = (
                f"{self.node} has {width} columns: tied values made some {self.size_name} coincide or crowd."
            )
            stats.notes.append(Note("fewer_columns", text, term=str(self.node), columns=width))
