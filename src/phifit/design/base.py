"""What a design is: learnt state that turns a chunk of inputs into columns of Φ."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from phifit.arrays import EPS, Floats, Mask
from phifit.data.source import Chunk, ColumnType, Source

#: Float64 columns are allowed ten roundings, for the arithmetic and the decimal digits that they went
#: through. In a narrower type that much would swallow real variation, so it gets this share of them.
_NARROW_SHARE = 1 / 8


def input_rounding(epsilon: float) -> float:
    """The `precision` of a column that came in a type with this machine epsilon."""
    return max(EPS, _NARROW_SHARE * epsilon)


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
    took from a dense column.
    """

    dense: Sequence[tuple[int, Floats]]
    sparse: SparseRows | None = None
    missing: Mask | None = None
    low: Mapping[int, Floats] | None = None


class Term(NamedTuple):
    """A term of the model, and the columns of Φ that it makes."""

    name: str
    start: int
    stop: int


class Design(Protocol):
    """Frozen, picklable, and free of training rows.

    `columns` gives Φ in the *design's basis*, which may centre powers and products for accuracy.
    `to_user` is then the matrix, as high and low parts, that takes coefficients from that basis to
    the user's. It is None where the two are the same.
    """

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""

    @property
    def intercept(self) -> bool:
        """Whether column 0 is the intercept."""

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms, without the intercept."""

    @property
    def response_name(self) -> str: ...

    @property
    def types(self) -> Mapping[str, ColumnType]:
        """How each column of the right side was read."""

    @property
    def response_types(self) -> Mapping[str, ColumnType]:
        """How each column of the left side was read."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of `types`."""

    @property
    def levels(self) -> Mapping[str, tuple[str, ...]]:
        """The levels of each input that is used as a category, the reference first."""

    @property
    def dense_width(self) -> int:
        """About how many values `columns` holds per row."""

    @property
    def precision(self) -> Floats | float:
        """The relative rounding error that the inputs bring to each column, or to all."""

    @property
    def to_user(self) -> tuple[Floats, Floats] | None: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the columns: that dates count in days, say."""

    def response(self, chunk: Chunk) -> Floats:
        """The left side: one value per row, or rows × responses."""

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        """The right side. `exact` asks for `low`.

        An unseen category is an error, except when `fitting`: the levels were learnt from the
        complete rows, so such a row is incomplete, and is marked missing.
        """

    def open(self, new: Any) -> Source:
        """The inputs that `columns` needs, from whatever the user passed to `predict`.

        They are read as the fit's were, or refused. A `Source` has been read already, and is taken as it is.
        """

    def uncentred(self) -> "Design":
        """The design whose `columns` are the user's, as `names` reads."""
