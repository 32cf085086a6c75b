"""What every source of rows offers.

A `Table` is data that has been opened: its column names are known, and nothing else need be.
Selecting columns gives a `Source`, whose one operation is the sweep: apply a pure function to each
`Chunk` of rows, and merge the small results in row order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.notes import Note

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Part_co = TypeVar("Part_co", covariant=True)

PREVIEW_ROWS = 255
#: The ways in which text may write a number and a date.
DECIMALS, DATE_ORDERS = (".", ","), ("dmy", "mdy", "ymd")


@dataclass(frozen=True, slots=True)
class Labels:
    """A stretch of a text or categorical column. Code -1 is a missing value.

    `levels` may hold labels that no row uses, and may differ from chunk to chunk.
    """

    codes: Ints
    levels: tuple[str, ...]

    def __getitem__(self, rows: slice | Ints) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def __len__(self) -> int:
        return len(self.codes)


def has_value(column: Floats | Labels) -> Mask:
    """Which of a column's values are not missing."""
    return column.codes >= 0 if isinstance(column, Labels) else ~np.isnan(column)


class ColumnType(NamedTuple):
    """What a column holds, and how it was read. A model keeps this, to read new data the same way.

    Numbers, dates (days since 1970, UTC) and durations (days) reach a chunk as float64 arrays with NaN
    where a value is missing; booleans are numbers. Labels reach it as `Labels`.

    Attributes:
        precision: The machine epsilon of the type that the values came in.
        order: The order of the levels, where the data declares one.
        zoned: Whether dates came with a time zone.
        percent: Whether numbers were written with a percent sign, and so divided by 100.
        fractions_below: For a fit's percentages, the size below which plain numbers can only be fractions.
        currency: The currency sign that numbers were written with, if any.
        decimal: The decimal mark of numbers that came as text, where the text or an option settled it.
        dates: The order of day, month and year in dates that came as text, likewise. Categories that were
            made of dates have "ymd", which is how their levels are spelt.
        boolean: Whether numbers came as true and false.
        heading: The column's name as the data spelt it, where the fit knows it by another: `" X"` for `x`.
        loose: Whether zone and percent sign are unknown, and a "number" may have been a duration, as in
            version 1 of the model file.
    """

    kind: Literal["number", "date", "duration", "label"]
    precision: float = EPS
    order: tuple[str, ...] | None = None
    zoned: bool = False
    percent: bool = False
    decimal: str | None = None
    dates: str | None = None
    boolean: bool = False
    heading: str | None = None
    loose: bool = False
    fractions_below: float = 0.0
    currency: str | None = None


class Chunk(NamedTuple):
    """Some rows of the selected columns.

    A column is a float64 array (two-dimensional for a matrix of inputs), a SciPy CSR matrix or
    `Labels`. It may be a view of the caller's data, so it is never written to.

    `rows` is the position in the input of the first row, or of each row if they are not consecutive.
    `file_lines` is, in the same two forms, the line on which a file holds them. In a `lenient` chunk,
    a level that the model never saw is a missing value.
    """

    size: int
    columns: Mapping[str, Any]
    rows: int | Ints = 0
    file_lines: int | Ints | None = None
    lenient: bool = False

    def positions(self) -> Ints:
        """The 0-based position in the input of each row."""
        return self.rows if isinstance(self.rows, np.ndarray) else np.arange(self.rows, self.rows + self.size)

    def positions_at(self, index: Ints) -> Ints:
        """As `positions`, for the rows at `index` alone."""
        return _at(self.rows, index)

    def lines(self) -> Ints | None:
        """The line of each row as an editor or spreadsheet shows it, for a file that has lines."""
        return None if self.file_lines is None else _at(self.file_lines, np.arange(self.size))

    def place(self, index: int) -> str:
        """Where row `index` of this chunk is, for a message."""
        if self.file_lines is None:
            return f"row {_at(self.rows, index)}"
        return f"line {_at(self.file_lines, index)}"

    def take(self, index: Ints) -> "Chunk":
        """A copy of the rows at `index`."""
        columns = {name: _rows_at(values, index) for name, values in self.columns.items()}
        return Chunk(len(index), columns, *self.whereabouts(index), self.lenient)

    def whereabouts(self, index: Ints | slice) -> tuple[int | Ints, int | Ints | None]:
        """`rows` and `file_lines` for some of the rows."""
        return _at(self.rows, index), None if self.file_lines is None else _at(self.file_lines, index)


def _at(numbers: int | Ints, index: Any) -> Any:
    if isinstance(numbers, np.ndarray):
        return numbers[index]
    return numbers + (index.start if isinstance(index, slice) else index)


def _rows_at(values: Any, index: Ints) -> Any:
    """`take` copies whole rows at once, but would first copy an array that is not contiguous."""
    whole_rows = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(index, axis=0) if whole_rows else values[index]


def add(left: Any, right: Any) -> Any:
    """The default merge: numbers and arrays add, lists join, tuples merge item by item, None is nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        items = map(add, left, right)
        return left._make(items) if hasattr(left, "_make") else tuple(items)
    return left + right


class Sweepable(Protocol[Part_co]):
    """Anything that can be swept: a source and its chunks, or the design matrix and its blocks."""

    def sweep(self, function: Callable[[Part_co], T], merge: Callable[[T, T], T] = add) -> T: ...


class Source(ABC):
    """Selected columns, as chunks of rows."""

    types: Mapping[str, ColumnType]
    #: The number of rows, where it is known without a sweep.
    size: int | None = None
    #: Whether chunks are views of this process's memory, so that what is built on them may be kept.
    resident: bool = False
    #: Whether tables go back to the caller as pandas.
    pandas: bool = False
    #: The labels of the rows, by position, where they came from pandas.
    index: "pd.Index | None" = None
    #: Where the rows may come in another order each time that the caller reads them, what then raises.
    check_order: Callable[[], None] | None = None
    #: How many threads of this process may work on its rows; None for all cores.
    threads: int | None = 1
    #: The source of all the input's rows, where this has only some or has changed them.
    origin: "Source | None" = None
    #: Set by a caller who means to sweep more than once, so that the first sweep keeps what is slow to read.
    revisited: bool = False
    #: Sweeps made so far.
    sweeps: int = 0

    @abstractmethod
    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        """Apply `function` to every chunk, and merge the results in row order.

        `merge` is associative, but need not commute. Both functions are pure and can be pickled
        (module-level, or `functools.partial` of such), since they may run on threads or in other
        processes. There is at least one chunk, and any chunk may be empty. `width` is the number of
        values that `function` makes of each row, if that is more than the columns: chunks are cut so
        that they stay in cache. The cuts depend on the data and on `width`, never on the threads.
        """

    @abstractmethod
    def preview(self) -> Chunk:
        """About `PREVIEW_ROWS` rows, spread through the data as far as that can be done without a sweep."""

    def notes(self) -> tuple[Note, ...]:
        """What the user should know about how the data was read. Complete after the first sweep."""
        return ()

    def belongs_to(self, whole: "Source") -> None:
        """Give results for these rows as the whole, in which they have their positions, would."""
        self.pandas, self.index, self.check_order = whole.pandas, whole.index, whole.check_order
        self.origin = whole.origin or whole

    def input_size(self) -> int:
        """The number of rows of the input, in which these have their positions."""
        whole = self.origin or self
        return whole.sweep(attrgetter("size")) if whole.size is None else whole.size


class MappedSource(Source):
    """What `change`, which is as pure as a sweep's function, makes of each chunk of the whole."""

    def __init__(self, whole: Source, change: Callable[[Chunk], Chunk]) -> None:
        self._whole, self._change, self.types = whole, change, whole.types
        self.belongs_to(whole)

    def sweep(self, function: Callable[[Chunk], T], merge: Callable[[T, T], T] = add, width: int = 0) -> T:
        self.sweeps += 1
        return self._whole.sweep(partial(_of_changed, function, self._change), merge, width)

    def preview(self) -> Chunk:
        return self._change(self._whole.preview())


def _of_changed(function: Callable[[Chunk], T], change: Callable[[Chunk], Chunk], chunk: Chunk) -> T:
    return function(change(chunk))


class Table(ABC):
    """Data with named columns, opened but not yet read."""

    names: tuple[str, ...]
    #: Those of `names` that only label the rows, and so are no part of a formula's ".".
    row_labels: tuple[str, ...] = ()
    _expected: Mapping[str, ColumnType] = {}

    def having(self, names: Sequence[str]) -> "Table":
        """This table; or, of a workbook with several sheets, the one that has these columns."""
        return self

    def expecting(self, types: Mapping[str, ColumnType]) -> Self:
        """This table, reading whatever its text leaves ambiguous as these columns were read for a fit."""
        table = object.__new__(type(self))  # copy.copy would add a tenth to a small prediction
        vars(table).update(vars(self), _expected=types)
        return table

    @abstractmethod
    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        """The columns `names`, keyed as the caller spelt them; a missing one is an error that names it.

        Those also in `labels` are wanted as categories, so text among their numbers is no error.
        `extra` holds the caller's arrays, one value per row, to serve as further columns.
        """
