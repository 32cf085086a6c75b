"""∂prediction/∂x for any model, by differences whose step each row chooses for itself.

A slope is a weighted sum of predictions, so its error is that of the same sum of their Jacobians. The step
shrinks until the curve is a parabola over it. At a kink, a jump or the edge of a domain it is taken to the
right, or else to the left. A category's or a boolean's slopes are differences from its first level.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Mask, dense
from phifit.data.source import Chunk
from phifit.errors import OptionError
from phifit.expressions.arithmetic import evaluate
from phifit.models.base import Model
from phifit.models.linear import LinearModel
from phifit.rows.block import Block
from phifit.rows.residuals import row_counts

#: Five steps, and the weights that give the derivative from them, exactly for a quartic.
_CENTRAL = np.arange(-2.0, 3), np.array([1, -8, 0, 8, -1]) / 12
_RIGHT = np.arange(5.0), np.array([-25, 48, -36, 16, -3]) / 12
_LEFT = -_RIGHT[0], -_RIGHT[1]
#: The third and the fourth difference, and the share of a step's rise that they may have.
_ROUGHNESS, _TOLERANCE = np.array([[-0.5, 1, 0, -1, 0.5], [1, -4, 6, -4, 1]]), 1e-5
#: The attempts in order, each step as a share of the input's range. Long steps lose least to rounding.
_LADDER = [(2.0**-8, _CENTRAL)] + [
    (2.0**-k, way) for k in range(12, 64, 4) for way in (_CENTRAL, _RIGHT, _LEFT)
]
#: A share of the range that is too small to reach the next category, as a whole step might.
_NUDGE = 2.0**-30
#: The most values in the Jacobians that are held at once.
_STRIP_CELLS = 1 << 22


class Totals(NamedTuple):
    """Sums over rows: of the counts, the slopes and their gradients."""

    size: float
    slope: float
    gradient: Floats


@dataclass(frozen=True, eq=False)
class Slope:
    """Of `model` in the input `name`, which has about the range `width`; or over a `step` between two values.

    The Jacobian of `tangent` times `root` gives the errors, if there are any.
    """

    model: Model
    name: str
    step: tuple[Any, Any] | None
    width: float
    tangent: Model
    root: Floats | None

    def each(self, chunk: Chunk) -> list[Floats]:
        """The slope in each row and its error, as 2 × rows for each strip."""
        found = []
        for _, strip in self._strips(chunk):
            slopes, terms = self._differences(strip)
            errors = np.zeros((strip.size, 1))
            if self.root is not None:
                errors = sum((w[:, None] * block.product(self.root) for w, block in terms), errors)
            found.append(np.array([slopes, np.linalg.norm(errors, axis=1) + 0 * slopes]))
        return found

    def summed(self, held: Mapping[str, Any], block: Block) -> Totals:
        """Over fitted rows, with the inputs in `held` at their one value."""
        everywhere = np.zeros(block.size, np.int64)
        columns = {**block.chunk.columns, **{name: value[everywhere] for name, value in held.items()}}
        counts = row_counts(block)
        total, gradient = 0.0, np.zeros(0 if self.root is None else len(self.root))
        for rows, strip in self._strips(block.chunk._replace(columns=columns)):
            slopes, terms = self._differences(strip)
            total += float(counts[rows] @ slopes)
            for weights, jacobian in terms if self.root is not None else ():
                gradient += jacobian.transposed(counts[rows] * weights)
        return Totals(counts.sum(), total, gradient)

    def _strips(self, chunk: Chunk) -> Iterator[tuple[slice, Chunk]]:
        step = max(
            _STRIP_CELLS // (len(self.model.design.names) if self.root is None else len(self.root)), 16
        )
        for start in range(0, chunk.size, step):
            rows = slice(start, start + step)
            yield rows, chunk if chunk.size <= step else chunk.take(np.arange(chunk.size)[rows])

    def _differences(self, chunk: Chunk) -> tuple[Floats, Iterator[tuple[Floats, Block]]]:
        """The slopes; and the weights and Jacobians whose products sum to their gradients."""
        if self.step is None:
            slopes, points, weights = self._stencils(chunk)
        else:
            points = [value[np.zeros(chunk.size, np.int64)] for value in self.step]
            weights = np.outer([-1.0, 1.0], np.ones(chunk.size))
            (before, _), (after, _) = (self._values(chunk, point) for point in points)
            slopes = after - before
        basis = self.tangent.basis
        moved = ((w, self._moved(chunk, x)) for w, x in zip(weights, points, strict=True) if w.any())
        blocks = ((w, Block(rows, basis.design, basis.centre, fitting=False)) for w, rows in moved)
        return slopes, ((w, self.tangent.jacobian(block)) for w, block in blocks)

    def _stencils(self, chunk: Chunk) -> tuple[Floats, Any, Floats]:
        """The slopes, NaN where no step will do; and the points and weights that give them, as 5 × rows."""
        design = self.model.design
        x = (
            self._matrix(chunk)[:, design.inputs.index(self.name)]
            if design.stacked
            else chunk.columns[self.name]
        )
        slopes, points, weights = np.full(x.size, np.nan), np.tile(x, (5, 1)), np.zeros((5, x.size))
        middle, _ = self._values(chunk, x)
        left = np.flatnonzero(~np.isnan(middle))
        # With a step that is a power of two, x and the step add without rounding.
        width = 2.0 ** np.ceil(np.log2(self.width))
        # A step into a category that the fit never saw is one out of the domain.
        self._check_categories(chunk := chunk._replace(lenient=True), x, ~np.isnan(middle))
        for share, (steps, way) in _LADDER:
            step = share * width
            if not (left := left[np.abs(np.spacing(x[left])) <= step]).size:
                break
            some, near = chunk if left.size == x.size else chunk.take(left), x[left] + step * steps[:, None]
            found = [
                self._values(some, row) if k else (middle[left], False)
                for k, row in zip(steps, near, strict=True)
            ]
            rises = np.array([values for values, _ in found]) - middle[left]
            rise, rounding = way @ rises, 32 * EPS * (np.abs(middle[left]) + self.model.magnitude())
            done = np.abs(_ROUGHNESS @ rises).max(axis=0) <= _TOLERANCE * np.abs(rise) + rounding
            at = left[done]
            slopes[at], points[:, at], weights[:, at] = rise[done] / step, near[:, done], way[:, None] / step
            # A shorter step would only hide that it leaves what the data determines.
            left = left[~(done | found[1][1] | found[3][1])]
        return slopes, points, weights

    def _check_categories(self, chunk: Chunk, x: Floats, known: Mask) -> None:
        """Refuse an input that cannot move either way without leaving the categories made of it."""
        design = self.model.design
        if not any(b.levels and self.name in design.variables[at[0]].columns() for at, b in design.families):
            return
        nudge = np.maximum(_NUDGE * self.width, np.abs(np.spacing(x)))
        (above, _), (below, _) = self._values(chunk, x + nudge), self._values(chunk, x - nudge)
        if (known & np.isnan(above) & np.isnan(below)).any():
            raise OptionError(
                "no_slope",
                f'"{self.name}" has no slope, since the least change in it leaves the categories that the '
                "model makes of it. Put those in a column of their own, whose slopes compare them.",
                name=self.name,
            )

    def _values(self, chunk: Chunk, x: Any) -> tuple[Floats, Mask | bool]:
        """The predictions with the input at `x`: NaN outside the domain, and where marked as undetermined."""
        model, design, moved = self.model, self.model.design, self._moved(chunk, x)
        for variable in filter(None, [*design.variables, design.offset]) if isinstance(x, np.ndarray) else ():
            if variable.kind != "column" and self.name in variable.columns():
                x = np.where(np.isfinite(evaluate(variable, moved, finite=False)), x, np.nan)
                moved = self._moved(chunk, x)
        values = model.predict_chunk(moved)
        if not isinstance(model, LinearModel) or model.estimability is None:
            return values, False
        lost = model.estimability.undetermined(Block(moved, design, model.basis.centre, fitting=False))
        return np.where(lost, np.nan, values), lost

    def _moved(self, chunk: Chunk, x: Any) -> Chunk:
        if not self.model.design.stacked:
            return chunk._replace(columns={**chunk.columns, self.name: x})
        matrix = self._matrix(chunk).copy()
        matrix[:, self.model.design.inputs.index(self.name)] = x
        return chunk._replace(columns={"X": matrix})

    @staticmethod
    def _matrix(chunk: Chunk) -> Floats:
        matrix = chunk.columns["X"]
        return dense(matrix)
