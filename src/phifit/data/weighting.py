"""The columns that say how much each row counts."""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk, ColumnType, Source, has_value
from phifit.errors import DataError

#: Within these, weight × count, its sum over any number of rows, and the square of n all stay finite.
LARGEST = {"weight": 1e200, "count": 1e50}
#: Single values may underflow, as they add nothing. The largest must leave room below it for all its digits.
SMALLEST = 1e-280
#: The name, in a source, of weights that are worked out from a rule.
COMPUTED = "(computed weights)"


class SpreadCurve(NamedTuple):
    """A variance that is a positive quadratic in the fitted value, from `low` to `high`.

    With t running from 0 to 1 there, it is (s₀(1 − t) − s₁t)² + 4·e^`bulge`·s₀s₁·t(1 − t). `start` and
    `end` are log s₀ and log s₁. With no bulge, the standard deviation is a straight line.
    `covariance` is that of the estimates of (start, end, bulge), row by row.
    """

    low: float
    high: float
    start: float
    end: float
    bulge: float
    covariance: tuple[float, ...]


class WeightRule(NamedTuple):
    """What `weights` or `sigma` was given as, so that new rows get their spread in the same way.

    Attributes:
        text: A column's name, arithmetic or "auto"; empty where values were passed.
        columns: Those that it reads, and how each was read.
        curve: What "auto" found; None if that was a constant spread.
        typical: The value that is taken for a new row whose own cannot be known.
    """

    option: Literal["weights", "sigma"]
    text: str = ""
    columns: Mapping[str, ColumnType] = {}
    curve: SpreadCurve | None = None
    typical: float = 1.0

    @property
    def is_column(self) -> bool:
        """Whether its values stand in the data."""
        return not self.text or self.text in self.columns

    @property
    def is_auto(self) -> bool:
        return self.text == "auto" and not self.columns


class Weighting(NamedTuple):
    """The names, in the source, of the weights, the counts and the clusters.

    `second_cluster` makes the clusters two-way. `time` orders the rows for errors that reach over `lags`.
    `rule` is where the weights come from.
    """

    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None
    second_cluster: str | None = None
    time: str | None = None
    lags: int | None = None
    rule: WeightRule | None = None

    @property
    def known_spread(self) -> bool:
        """Whether the weights come from `sigma`, so that their scale is not to be estimated."""
        return self.rule is not None and self.rule.option == "sigma"

    def apply(self, chunk: Chunk) -> tuple[Chunk, int]:
        """The rows that carry weight and have their clusters and time, and how many had a zero."""
        keep = zero = None
        for name, what in (self.weights, "weight"), (self.counts, "count"):
            if name is None or not chunk.size:
                continue
            if not ((values := chunk.columns[name]).min() > 0 and values.max() <= LARGEST[what]):
                _refuse_impossible(values, what, chunk)
                keep = values > 0 if keep is None else keep & (values > 0)
                zero = values == 0 if zero is None else zero | (values == 0)
        for name in self.cluster, self.second_cluster, self.time:
            if name is not None and not (known := has_value(chunk.columns[name])).all():
                keep = known if keep is None else keep & known
        if keep is None:
            return chunk, 0
        return chunk.take(np.flatnonzero(keep)), 0 if zero is None else int(np.count_nonzero(zero))


def check_size(source: Source, name: str, role: str) -> None:
    """Refuse weights or counts that are all too small to compute with. Only suspects cost a sweep."""
    largest = partial(_largest, name)
    if 0 < largest(source.preview()) < SMALLEST and (found := source.sweep(largest, max)) < SMALLEST:
        raise DataError(
            "bad_weight", f"The {role} are at most {found:.0e}, and would underflow. Scale the {role} up."
        )


def _largest(name: str, chunk: Chunk) -> float:
    return float(np.fmax.reduce(chunk.columns[name], initial=0.0))


def _refuse_impossible(values: Floats, what: str, chunk: Chunk) -> None:
    bad = np.flatnonzero((values < 0) | (values > LARGEST[what]))
    if bad.size:
        raise DataError(
            "bad_weight",
            f"The {what} at {chunk.place(int(bad[0]))} is {values[bad[0]]:g}. "
            f"A {what} must be finite and not negative, and at most {LARGEST[what]:g}; 0 leaves the row out.",
        )
