"""The columns that say how much each row counts."""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk, Source, has_value
from phifit.errors import DataError

#: Within these, weight × count, its sum over any number of rows, and the square of n all stay finite.
LARGEST = {"weight": 1e200, "count": 1e50}
#: Single values may underflow, as they add nothing. The largest must leave room below it for all its digits.
SMALLEST = 1e-280


class Weighting(NamedTuple):
    """The names, in the source, of the weights, the counts and the clusters.

    `second_cluster` makes the clusters two-way. `time` orders the rows for errors that reach over `lags`.
    """

    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None
    second_cluster: str | None = None
    time: str | None = None
    lags: int | None = None

    def apply(self, chunk: Chunk) -> tuple[Chunk, int]:
        """The rows that carry weight and have their clusters and time, and how many were left out for a zero."""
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
