"""The working basis, in which fits are computed and predictions made, and the way back to the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.compensated import add_matrix_product
from phifit.data.source import Chunk
from phifit.design.base import Design
from phifit.rows.block import Block
from phifit.rows.screening import incomplete_rows


@dataclass(eq=False)
class WorkingBasis:
    """The design's columns less `shift`, times `scale`; and y less its own shift.

    `centre` is (shift, scale) × columns of [Φ | y]. Scales are powers of two. Sparse columns and the
    intercept are left as they are, and without an intercept nothing is shifted. `coarseness` multiplies
    the design's precision, once the rows have been looked at for values that are coarser than their type.
    """

    design: Design
    centre: Floats
    coarseness: Floats | None = None

    @classmethod
    def unshifted(cls, design: Design, responses: int = 0) -> "WorkingBasis":
        """The design's columns, and so many responses, as they are."""
        centre = np.zeros((2, len(design.names) + responses))
        centre[1] = 1.0
        return cls(design, centre)

    def __post_init__(self) -> None:
        self.width = len(self.design.names)

    @property
    def shift(self) -> Floats:
        return self.centre[0, : self.width]

    @property
    def scale(self) -> Floats:
        return self.centre[1, : self.width]

    @property
    def response_shift(self) -> Floats:
        """The shift of each response."""
        return self.centre[0, self.width :]

    @property
    def precision(self) -> Floats | float:
        """The relative rounding error that the inputs bring to each column, or to all."""
        return self.design.precision if self.coarseness is None else self.design.precision * self.coarseness

    def user_coef(self, coef: Floats, low: Floats | None = None, response: int = 0) -> Floats:
        """Working coefficients in the user's units, converted in double-double since this cancels."""
        width, centre = self.width, self.centre
        pair = np.zeros((2, width))
        pair[0] = coef
        if low is not None:
            pair[1] = low
        pair *= centre[1, :width]
        if self.design.intercept:
            unshift, intercept = np.zeros((2, 1, width)), np.zeros((2, 1))
            unshift[0, 0] = -centre[0, :width]
            unshift[0, 0, 0], intercept[0] = 1.0, centre[0, width + response]
            add_matrix_product(unshift, pair, intercept)
            pair[:, :1] = intercept
        if (to_user := self.design.to_user) is None:
            return pair[0] if (origin := self.design.origin) is None else origin + pair[0]
        user = np.zeros((2, width))
        add_matrix_product(np.array(to_user), pair, user)
        return user[0]

    def user_errors(self, root: Floats) -> Floats:
        """The standard errors in the user's units, from a root of the working covariance."""
        return np.hypot.reduce(self.user_directions(root), axis=1, initial=0.0)

    def user_directions(self, directions: Floats) -> Floats:
        """The linear part of `user_coef`, applied to each column: for a covariance's root, say."""
        out = directions * self.scale[:, None]
        if self.design.intercept:
            out[0] -= self.shift.dot(out)
        return out if (to_user := self.design.to_user) is None else to_user[0] @ out

    def precedence(self) -> Ints:
        """The columns in the order in which they are kept: one is redundant if earlier ones determine it.

        A centred column follows those it expands into. Only then is a column that is redundant in the
        working basis so in the user's as well.
        """
        columns = self.design.precedence
        if (to_user := self.design.to_user) is None:
            return columns
        order: dict[int, None] = {}

        def place(column: int) -> None:
            for parent in columns[to_user[0][columns, column] != 0].tolist():
                if parent != column and parent not in order:
                    place(parent)
            order.setdefault(column)

        for column in columns.tolist():
            place(column)
        return np.array(list(order))

    def evaluate(self, function: Callable[[Block], Floats], new: Any) -> Floats:
        """`function`, a value or a row of values per row, of new inputs; NaN where one is missing."""
        visit = partial(_evaluate, self, function)
        parts = self.design.open(new).sweep(visit, width=self.design.dense_width)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def evaluate_chunk(self, function: Callable[[Block], Floats], chunk: Chunk) -> Floats:
        """As `evaluate`, for one chunk."""
        block = Block(chunk, self.design, self.centre, fitting=False)
        with np.errstate(invalid="ignore", over="ignore"):
            values = function(block)
        if block.missing is not None or not np.isfinite(values).all():
            values[incomplete_rows(block)] = np.nan
        return values


def _evaluate(basis: WorkingBasis, function: Callable[[Block], Floats], chunk: Chunk) -> list[Floats]:
    return [basis.evaluate_chunk(function, chunk)]
