"""Every kind of result as pictures see it: curves over a space of inputs, and perhaps rows of data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from phifit.arrays import Floats
from phifit.design.base import Design
from phifit.display.plots.sample import Points, sample
from phifit.display.plots.space import Space
from phifit.errors import DataError
from phifit.expressions.undo import Undo
from phifit.rows.rows import Rows
from phifit.warning import unwarned

Predict: TypeAlias = Callable[[Any], Floats]


@dataclass(frozen=True)
class PlotData:
    """`predict` gives rows × `labels` for what `space.new` makes, and `band` gives rows × (lower, upper).

    `levels` are the ascending quantiles that the curves follow, if they are a fan. `ranges` holds what
    a model remembers of its inputs, for when it has no data to `draw`.
    """

    space: Space
    response: str
    title: str
    labels: tuple[str, ...]
    predict: Predict
    draw: Callable[[], Points] | None = None
    band: Callable[[Any, str, float], Floats] | None = None
    band_kinds: tuple[str, ...] = ()
    #: Whether the spread at the inputs is unknown, so that a prediction band is only for a typical row.
    weighted: bool = False
    levels: Sequence[float] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: What a legend and a heading call the flagged rows, and what the points' fitted values are called.
    flag: str = "flagged outlier"
    flag_heading: str = "Flagged rows"
    fitted: str = "fitted"
    #: The category that colours the picture unless another is asked for.
    by: str | None = None
    #: What of the result is left out.
    remark: str = ""
    #: The inputs with no effect to show, which are held unless they are asked for.
    incidental: frozenset[str] = frozenset()
    #: Whether the left side is more than a column; and its inverse, if it has one and reads no other.
    transformed: bool = False
    undo: Undo | None = None

    @classmethod
    def of(
        cls, design: Design, title: str, formula: str | None, labels: Sequence[str], predict: Predict
    ) -> "PlotData":
        """A model's curves alone."""
        space, title = Space.of(design), titled(title, formula)
        plain = cls(space, design.response_name, title, tuple(labels), predict, by=_splitting(design))
        if design.offset is not None:
            used = {name for variable in design.variables for name in variable.columns()}
            plain = replace(plain, incidental=frozenset(design.offset.columns()) - used)
        if (left := getattr(design, "outcome", None)) is None or left.unwrapped.kind == "column":
            return plain
        undo = Undo.of(left, design.inputs)
        return replace(plain, transformed=True, undo=None if undo is None or undo.others else undo)

    @cached_property
    def log_response(self) -> bool:
        """Whether even steps of the left side multiply its column, as those of any logarithm do."""
        first, second, third = self.undo.values(np.arange(3.0)) if self.undo else np.zeros(3)
        return bool(0 < first < second and np.isclose(second / first, third / second))

    def over(self, rows: Rows, response: int = 0) -> "PlotData":
        """The same, with a sample of `rows`. Only that is predicted, since predictions may be dear."""

        def draw() -> Points:
            points = sample(rows, self.space, None, response)
            fitted = self.curves(points.inputs)[:, len(self.levels) // 2]
            figures = {**points.figures, "fitted": fitted, "residual": points.figures["y"] - fitted}
            return points._replace(figures=figures).standardized()

        return replace(self, draw=draw)

    @cached_property
    def points(self) -> Points | None:
        return None if self.draw is None else self.draw()

    def rows(self) -> Points:
        """The points, for a picture that cannot do without."""
        if self.points is None:
            raise DataError(
                "no_rows", "A saved model does not hold its training rows, so it has no residuals. Fit again."
            )
        return self.points

    def curves(self, inputs: Floats) -> Floats:
        """Rows × labels."""
        return where_defined(lambda rows: self.predict(self.space.new(rows)), inputs, len(self.labels))

    def limits(self, inputs: Floats, kind: str, level: float) -> Floats:
        """Rows × (lower, upper)."""
        band = self.band
        assert band is not None
        return where_defined(lambda rows: band(self.space.new(rows), kind, level), inputs, 2)


def titled(title: str, formula: str | None) -> str:
    return f"{title}: {formula}" if formula else title


def where_defined(function: Callable[[Floats], Floats], inputs: Floats, width: int) -> Floats:
    """The function's values, NaN where it has none: a grid can reach the pole of `1/x` when no row does."""
    try:
        with unwarned():
            return np.reshape(function(inputs), (len(inputs), width))
    except DataError:
        if len(inputs) == 1:
            return np.full((1, width), np.nan)
        return np.concatenate([where_defined(function, half, width) for half in np.array_split(inputs, 2)])


def _splitting(design: Design) -> str | None:
    """The category that gives a smooth a curve for each level."""
    for product in design.products if design.families else ():
        families = [design.families[number] for number in product.families]
        if any(basis.smooth for _, basis in families):
            splits = (design.variables[at[0]] for at, basis in families if basis.levels)
            for split in (one for one in splits if one.kind == "column"):
                return str(split.value)
    return None
